//! A fake Docker engine on a fake host. It outlives the agent, and can be down.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use containerizer::docker::{Call, Docker, Engine, EngineError, Inspection, Remembered, Remote, Target};
use containerizer::host::Program;
use futures::future::ready;
use futures::{FutureExt, TryFutureExt};
use isolator::Subject;
use isolator::gpu::{Device, GpuAllocator};
use process::Pid;
use process::time::Instant;
use protocol::ContainerId;
use protocol::v1::ResourceStatistics;

use super::host::{Host, SIGKILL};
use super::outage::Outage;
use crate::sim::Step;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Short, so that a run sees its containers go.
const REMOVE_DELAY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct FakeEngine {
    host: Host,
    /// The agent's record of its containers, with when each was retired.
    records: Rc<RefCell<BTreeMap<ContainerId, Option<Instant>>>>,
    outage: Rc<Outage>,
}

impl FakeEngine {
    pub fn new(host: Host) -> Self {
        Self { host, records: Rc::default(), outage: Rc::default() }
    }

    pub fn containerizer(&self, gpus: Option<Pid<GpuAllocator>>) -> Docker {
        let engine = Rc::new(self.clone());
        Docker { engine, gpus, timeout: TIMEOUT, remove_delay: REMOVE_DELAY, kills_orphans: true, is_alone: false }
    }

    /// Its containers end with it.
    pub fn stop(&self, until: Instant) {
        self.outage.extend(until);
        self.records.borrow().keys().for_each(|id| self.end(id));
    }

    pub fn heal(&self) {
        self.outage.end();
    }

    pub fn leftover(&self) -> Option<ContainerId> {
        self.records.borrow().keys().next().cloned()
    }

    fn end(&self, id: &ContainerId) {
        self.host
            .process(id)
            .iter()
            .filter(|it| it.has_started.get())
            .for_each(|it| it.end_at(Instant::now(), SIGKILL));
    }

    /// A step that fails is a refusal.
    fn call<T: 'static>(
        &self,
        step: Step,
        id: &ContainerId,
        effect: impl FnOnce(&Self, &ContainerId) -> Option<T> + 'static,
    ) -> Call<T> {
        let this = self.clone();
        let answer = self.host.step(step, id, move |_, id| {
            if this.outage.is_on() {
                return Err(EngineError::Silent("the engine is down".to_owned()));
            }
            effect(&this, id).ok_or_else(|| EngineError::Refused("the container is not running".to_owned()))
        });
        answer.unwrap_or_else(|fault: io::Error| Err(EngineError::Refused(fault.to_string()))).boxed_local()
    }
}

fn remote(target: Target) -> Remote {
    Remote { socket: "simulated".into(), target, timeout: TIMEOUT }
}

fn at_once<T: 'static>(value: T) -> Call<T> {
    ready(Ok(value)).boxed_local()
}

impl Engine for FakeEngine {
    fn recover(&self) -> Call<Vec<Remembered>> {
        let recall = |(id, retired): (&ContainerId, &Option<Instant>)| Remembered {
            id: id.clone(),
            networks: Vec::new(),
            retired: retired.map(|at| at.elapsed()),
        };
        at_once(self.records.borrow().iter().map(recall).collect())
    }

    /// Nobody else uses this engine.
    fn sweep(&self) -> Call<()> {
        self.call(Step::DockerRemove, &ContainerId::default(), |_, _| Some(()))
    }

    fn pull(&self, container: &Subject) -> Call<()> {
        self.call(Step::DockerPull, &container.id, |_, _| Some(()))
    }

    fn create(&self, container: &Subject, program: &Program, gpus: &[Device]) -> Call<Remote> {
        self.records.borrow_mut().insert(container.id.clone(), None);
        let (granted, gpus, mut program) = (container.resources.clone(), gpus.to_vec(), program.clone());
        program.environment.append(&mut program.defaults);
        self.call(Step::DockerCreate, &container.id, move |this, id| {
            this.host.change(id, |remains| (remains.granted, remains.gpus) = (granted, gpus));
            this.host.fork(id, &program);
            this.host.change(id, |remains| remains.is_docker = true);
            Some(remote(Target::Container(id.to_string())))
        })
    }

    fn start(&self, id: &ContainerId) -> Call<()> {
        self.call(Step::DockerStart, id, |this, id| this.host.exec(id).then_some(()))
    }

    fn inspect(&self, container: &Subject, _: Vec<String>) -> Call<Inspection> {
        let inspect = |this: &Self, id: &ContainerId| {
            Some(Inspection { pid: this.host.process(id)?.pid, ..Inspection::default() })
        };
        self.call(Step::DockerInspect, &container.id, inspect)
    }

    fn create_command(&self, id: &ContainerId, program: &Program, _: Option<String>) -> Call<Remote> {
        let program = program.clone();
        self.call(Step::DockerCreate, id, move |this, id| {
            this.host.process(&id.top()).filter(|container| container.is_running())?;
            this.host.fork(id, &program);
            Some(remote(Target::Command(id.to_string())))
        })
    }

    fn pid_of_command(&self, id: &ContainerId, _: &Remote) -> Call<u32> {
        self.call(Step::DockerInspect, id, |this, id| {
            this.host.process(id).filter(|_| this.host.exec(id)).map(|it| it.pid)
        })
    }

    fn update(&self, container: &Subject) -> Call<()> {
        let granted = container.resources.clone();
        self.call(Step::Resize, &container.id, |this, id| {
            this.host.change(id, |remains| remains.granted = granted);
            Some(())
        })
    }

    fn usage(&self, _: &Subject, _: u32) -> Call<ResourceStatistics> {
        at_once(ResourceStatistics::default())
    }

    fn kill(&self, id: &ContainerId) -> Call<()> {
        self.call(Step::DockerKill, id, |this, id| {
            this.end(id);
            Some(())
        })
    }

    fn retire(&self, id: &ContainerId) -> Call<()> {
        self.records.borrow_mut().insert(id.clone(), Some(Instant::now()));
        at_once(())
    }

    fn remove(&self, id: &ContainerId) -> Call<()> {
        self.call(Step::DockerRemove, id, |this, id| {
            this.end(id);
            this.records.borrow_mut().remove(id);
            Some(())
        })
    }
}

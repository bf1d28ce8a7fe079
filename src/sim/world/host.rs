//! A fake kernel: processes that do as their supervisors would have them, and steps that can fail or hang.
//!
//! It outlives its agent.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use agent::Agent;
use containerizer::host::{HostStep, Program};
use futures::FutureExt;
use process::Pid;
use process::time::{self, Instant};
use protocol::resources::Kind;
use protocol::{ContainerId, Resources, TaskKey};
use rand::RngExt;

use super::executor::Executor;
use super::outage::Outage;
use super::processes::{Part, Process};
use super::{Outside, Switchboard};
use crate::sim::watch::Watch;
use crate::sim::{Behaviour, Random, Step};

/// Wait statuses of processes that signals have ended.
pub const SIGKILL: i32 = 9;
const SIGSEGV: i32 = 11;
const SIGTERM: i32 = 15;
const FIRST_PID: u32 = 100;
/// The one part of a container that is on disk.
pub const ROOTFS: &str = "rootfs";
/// How long a step waits for the kill that a fault has sent.
const KILL_WINDOW: Duration = Duration::from_millis(100);

/// What all hosts share.
pub struct Surroundings {
    pub watch: Rc<Watch>,
    pub switchboard: Switchboard,
    pub outside: Outside,
    pub commands: Rc<dyn Fn(&str) -> Behaviour>,
    pub longest_step: Duration,
    pub random: RefCell<Random>,
}

#[derive(Clone)]
pub struct Host(Rc<Shared>);

struct Shared {
    surroundings: Rc<Surroundings>,
    capacity: Resources,
    containers: RefCell<BTreeMap<ContainerId, Remains>>,
    /// Of volumes and of disks, each with a mark that tells which.
    stored: RefCell<BTreeSet<(Stored, PathBuf)>>,
    next_pid: Cell<u32>,
    boots: Cell<u32>,
    troubles: RefCell<BTreeMap<Step, Rc<Trouble>>>,
    deaf_to_sigterm: Outage,
    agent: RefCell<Option<Pid<Agent>>>,
    agent_lost: Cell<Option<Instant>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stored {
    Volume,
    Disk,
}

#[derive(Default)]
struct Trouble {
    failing: Outage,
    hanging: Outage,
    kills_next: Cell<bool>,
}

/// All that the host has of one container.
#[derive(Default)]
pub struct Remains {
    pub task: Option<TaskKey>,
    /// What its isolators allow it.
    pub granted: Resources,
    /// What its tasks use while it runs, but for those in nested containers.
    pub load: Resources,
    /// Who has made something for it: the provisioner, and isolators.
    pub parts: BTreeSet<&'static str>,
    pub process: Option<Rc<Process>>,
    /// Those that it can open.
    pub gpus: Vec<isolator::gpu::Device>,
    /// The engine runs it, and signals go through that.
    pub is_docker: bool,
    /// The folders of its volumes, and whether each is shared.
    pub volumes: Vec<(PathBuf, bool)>,
}

impl Remains {
    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.is_running())
    }
}

/// The host knows nothing of reservations. Volumes are checked apart.
fn unconverted(resources: &Resources) -> Resources {
    resources.filter(|kind| kind.disk.is_none()).map_kinds(|kind| Kind::named(kind.name))
}

impl Host {
    pub fn new(surroundings: Rc<Surroundings>, capacity: Resources) -> Self {
        Self(Rc::new(Shared {
            surroundings,
            capacity,
            containers: RefCell::default(),
            stored: RefCell::default(),
            next_pid: Cell::new(FIRST_PID),
            boots: Cell::new(0),
            troubles: RefCell::default(),
            deaf_to_sigterm: Outage::default(),
            agent: RefCell::default(),
            agent_lost: Cell::new(None),
        }))
    }

    /// Takes the step's time, suffers whatever fault is on, and then has its `effect`.
    pub fn step<T: 'static>(
        &self,
        step: Step,
        id: &ContainerId,
        effect: impl FnOnce(&Self, &ContainerId) -> T + 'static,
    ) -> HostStep<T> {
        let (host, id, Surroundings { longest_step, random, .. }) = (self.clone(), id.clone(), &*self.0.surroundings);
        let delay = Duration::from_millis(
            random.borrow_mut().random_range(0..=u64::try_from(longest_step.as_millis()).unwrap_or(0)),
        );
        async move {
            if !delay.is_zero() {
                time::sleep(delay).await;
            }
            let trouble = host.0.troubles.borrow().get(&step).cloned();
            if let Some(trouble) = trouble {
                Box::pin(host.suffer(&trouble, step, &id)).await?;
            }
            Ok(effect(&host, &id))
        }
        .boxed_local()
    }

    async fn suffer(&self, trouble: &Trouble, step: Step, id: &ContainerId) -> io::Result<()> {
        let task = self.0.containers.borrow().get(id).and_then(|remains| remains.task.clone());
        if let Some(task) = task.filter(|_| trouble.kills_next.take()) {
            self.0.surroundings.switchboard.kill(task).await;
            time::sleep(KILL_WINDOW).await;
        }
        trouble.hanging.over().await;
        if trouble.failing.is_on() {
            Err(io::Error::other(format!("a fault was injected into {step:?}")))
        } else {
            Ok(())
        }
    }

    pub fn change<T>(&self, id: &ContainerId, change: impl FnOnce(&mut Remains) -> T) -> T {
        change(self.0.containers.borrow_mut().entry(id.clone()).or_default())
    }

    pub fn process(&self, id: &ContainerId) -> Option<Rc<Process>> {
        self.0.containers.borrow().get(id)?.process.clone()
    }

    pub fn containers_where(&self, fits: impl Fn(&Remains) -> bool) -> Vec<ContainerId> {
        self.0.containers.borrow().iter().filter(|(_, remains)| fits(remains)).map(|(id, _)| id.clone()).collect()
    }

    pub fn stored(&self) -> RefMut<'_, BTreeSet<(Stored, PathBuf)>> {
        self.0.stored.borrow_mut()
    }

    pub fn violate(&self, invariant: &'static str, detail: String) {
        self.0.surroundings.watch.violate(invariant, detail);
    }

    pub fn leftovers(&self) -> Vec<ContainerId> {
        self.containers_where(|remains| remains.process.is_some() || !remains.parts.is_empty())
    }

    pub fn behaviour_of(&self, line: &str) -> Behaviour {
        (self.0.surroundings.commands)(line)
    }

    pub fn uuid(&self) -> [u8; 16] {
        self.0.surroundings.random.borrow_mut().random()
    }

    pub fn agent(&self) -> Option<Pid<Agent>> {
        self.0.agent.borrow().clone()
    }

    pub fn set_agent(&self, agent: Option<Pid<Agent>>) {
        self.0.agent.replace(agent);
    }

    pub fn is_deaf(&self) -> bool {
        self.0.deaf_to_sigterm.is_on()
    }

    pub fn fork(
        &self,
        id: &ContainerId,
        Program { arguments, path, orphan_limit, environment, is_idle, .. }: &Program,
    ) -> u32 {
        let line = if path == "/bin/sh" { arguments.last().cloned().unwrap_or_default() } else { arguments.join(" ") };
        let behaviour = if *is_idle { Behaviour::runs_for(time::FOREVER) } else { self.behaviour_of(&line) };
        let variable = |name| environment.get(name).cloned().unwrap_or_default();
        let part = match id.parent() {
            Some(_) => Part::Nested,
            None if *is_idle => Part::Idle,
            None if environment.contains_key("MESOS_ALLOCATION_ROLE") => Part::CommandTask,
            None => Part::Executor((variable("MESOS_FRAMEWORK_ID").into(), variable("MESOS_EXECUTOR_ID").into())),
        };
        let pid = self.0.next_pid.replace(self.0.next_pid.get() + 1);
        self.change(id, |remains| remains.process = Some(Rc::new(Process::new(pid, behaviour, *orphan_limit, part))));
        pid
    }

    /// Returns whether the process was still there to start.
    pub fn exec(&self, id: &ContainerId) -> bool {
        let Some(process) = self.process(id).filter(|process| process.status().is_none()) else { return false };
        self.check_volumes_of(id);
        process.has_started.set(true);
        let (granted, is_docker) = self.change(id, |remains| (remains.granted.clone(), remains.is_docker));
        match &process.part {
            Part::CommandTask if is_docker => self.load(id, granted),
            Part::CommandTask => self.load(id, granted - &agent::executor_allowance()),
            Part::Nested => self.load(id, granted),
            Part::Executor(key) if process.behaviour.is_executor => {
                let (executor, process) = (Executor::new(self.clone(), id.clone(), key.clone()), process.clone());
                self.0.surroundings.outside.run(async move {
                    tokio::select! {
                        biased;
                        _ = process.ended() => {}
                        () = executor.play() => process.end_at(Instant::now(), 0),
                    }
                });
            }
            Part::Idle | Part::Executor(_) => {}
        }
        process.end_at(time::deadline(process.behaviour.run_time), i32::from(process.behaviour.exit_code) << 8);
        true
    }

    /// The tasks that run in a container have come to use `load`, for which there must be room.
    pub fn load(&self, id: &ContainerId, load: Resources) {
        let has_gpus = self.change(id, |remains| {
            remains.load = load;
            !remains.gpus.is_empty() || !remains.load.amount("gpus").is_zero()
        });
        if has_gpus {
            self.check_gpus();
        }
        let (containers, top) = (self.0.containers.borrow(), id.top());
        let running = || containers.iter().filter(|(_, remains)| remains.is_running());
        let (all, granted) = (running().map(|(_, remains)| &remains.load).sum(), &containers[&top].granted);
        if !unconverted(&self.0.capacity).contains(&unconverted(&all)) {
            self.violate("no host is overcommitted", format!("with container {id}, its tasks use {all:?}"));
        }
        let within = running()
            .filter(|(other, _)| other.as_str().starts_with(top.as_str()))
            .map(|(_, remains)| &remains.load)
            .sum();
        if !granted.contains(&within) {
            self.violate(
                "a container has room for its tasks",
                format!("{top} has {granted:?}, and they use {within:?}"),
            );
        }
    }

    pub fn terminate(&self, id: &ContainerId, grace: Duration) {
        match self.process(id) {
            _ if self.refuses_signals(id) => {}
            Some(deaf) if deaf.behaviour.ignores_sigterm || self.0.deaf_to_sigterm.is_on() => {
                deaf.end_at(time::deadline(grace), SIGKILL)
            }
            Some(process) => process.end_at(Instant::now(), SIGTERM),
            None => {}
        }
    }

    /// A supervisor respects the engine's refusal. It does without an engine that does not answer.
    fn refuses_signals(&self, id: &ContainerId) -> bool {
        self.0.containers.borrow().get(id).is_some_and(|remains| remains.is_docker)
            && self.0.troubles.borrow().get(&Step::DockerKill).is_some_and(|trouble| trouble.failing.is_on())
    }

    pub fn release(&self, id: &ContainerId, part: &'static str) {
        let was_held = self.change(id, |remains| remains.parts.remove(part));
        let containers = self.0.containers.borrow();
        let mut within = containers.range(id..).take_while(|(other, _)| other.as_str().starts_with(id.as_str()));
        if was_held
            && within.any(|(_, remains)| remains.process.as_ref().is_some_and(|process| process.status().is_none()))
        {
            self.violate("nothing is released under a live process", format!("{part} of container {id}"));
        }
    }

    pub fn forget(&self, id: &ContainerId) {
        let mut containers = self.0.containers.borrow_mut();
        if containers.get(id).is_some_and(|remains| {
            remains.parts.is_empty() && remains.process.as_ref().is_none_or(|process| process.status().is_some())
        }) {
            containers.remove(id);
        }
    }

    /// Supervisors end at once what is not checkpointed or has not started, and leave no word of it.
    pub fn lose_agent(&self) {
        self.0.agent.take();
        self.0.agent_lost.set(Some(Instant::now()));
        for remains in self.0.containers.borrow_mut().values_mut() {
            let ended = remains.process.take_if(|process| process.orphan_limit.is_zero() || !process.has_started.get());
            ended.inspect(|process| process.end_at(Instant::now(), SIGKILL));
        }
    }

    /// The others they have ended by now, if the agent was away for too long.
    pub fn regain_agent(&self) {
        let Some(lost) = self.0.agent_lost.take() else { return };
        let containers = self.0.containers.borrow();
        let overdue = containers
            .values()
            .flat_map(|remains| &remains.process)
            .filter(|process| process.orphan_limit <= lost.elapsed());
        overdue.for_each(|process| process.end_at(lost + process.orphan_limit, SIGKILL));
    }

    /// Only what is on disk is left, and the same pids are given out again.
    pub fn reboot(&self) {
        self.0.boots.update(|boots| boots + 1);
        self.0.next_pid.set(FIRST_PID);
        self.0.containers.borrow_mut().retain(|_, remains| {
            remains.process.take().inspect(|process| process.end_at(Instant::now(), SIGKILL));
            remains.parts.retain(|part| *part == ROOTFS);
            !remains.parts.is_empty()
        });
    }

    pub fn boot_id(&self) -> String {
        self.0.boots.get().to_string()
    }

    pub fn crash_a_task(&self) {
        let running = self.containers_where(Remains::is_running);
        let pick = self.0.surroundings.random.borrow_mut().random_range(0..running.len().max(1));
        running.get(pick).and_then(|id| self.process(id)).inspect(|process| process.end_at(Instant::now(), SIGSEGV));
    }

    pub fn ignore_sigterm(&self, until: Instant) {
        self.0.deaf_to_sigterm.extend(until);
    }

    pub fn fail(&self, step: Step, until: Instant) {
        self.trouble(step).failing.extend(until);
    }

    pub fn hang(&self, step: Step, until: Instant) {
        self.trouble(step).hanging.extend(until);
    }

    pub fn kill_during(&self, step: Step) {
        self.trouble(step).kills_next.set(true);
    }

    fn trouble(&self, step: Step) -> Rc<Trouble> {
        self.0.troubles.borrow_mut().entry(step).or_default().clone()
    }

    pub fn heal(&self) {
        self.0.deaf_to_sigterm.end();
        for trouble in self.0.troubles.take().into_values() {
            trouble.failing.end();
            trouble.hanging.end();
        }
    }
}

//! A host whose every step is scripted.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, pending, ready};
use isolator::{Isolation, IsolatorError, Limitation, Subject};
use mesolith_containerizer::host::{
    Fetcher, Heritage, HostStep, Identity, Launcher, Papers, Premises, Program, Survivor,
};
use mesolith_containerizer::{Config, Containerizer, Parts};
use process::observer::{Delivery, Observer};
use process::{Node, Pid, Recipient, time};
use protocol::v1::task_status::Reason;
use protocol::{ContainerId, v1};
use provisioner::{ProvisionError, Rootfs};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Fail,
    /// For ten seconds.
    Dawdle,
    /// Fails after ten seconds.
    Falter,
    Hang,
    /// Its message is dropped.
    Discard,
    /// Raises a limitation on the container `c`, as the step ends.
    Alarm,
}

/// Plays every part of the host, and writes down each step as it ends.
#[derive(Clone, Default)]
pub struct Host {
    name: &'static str,
    pub script: Rc<RefCell<BTreeMap<String, Act>>>,
    pub log: Rc<RefCell<Vec<String>>>,
    alarm: Rc<RefCell<Option<Recipient<Limitation>>>>,
    killed: Rc<RefCell<BTreeMap<ContainerId, CancellationToken>>>,
    pub programs: Rc<RefCell<BTreeMap<ContainerId, Program>>>,
    pub survivors: Rc<RefCell<Vec<Found>>>,
}

/// A survivor's id, and the sandbox that its papers name if it has any.
type Found = (&'static str, Option<&'static str>);

pub fn limitation(reason: Reason) -> Limitation {
    Limitation { container: "c".into(), resources: Default::default(), reason, message: String::new() }
}

impl Host {
    fn act(&self, step: &str) -> Option<Act> {
        self.script.borrow().get(step).copied()
    }

    pub fn killed(&self, id: &ContainerId) -> CancellationToken {
        self.killed.borrow_mut().entry(id.clone()).or_default().clone()
    }

    fn step<T: 'static>(&self, what: &str, value: T) -> HostStep<T> {
        let (step, log) = (format!("{}{what}", self.name), self.log.clone());
        let (act, alarm) = (self.act(&step), self.alarm.borrow().clone());
        async move {
            match act {
                Some(Act::Dawdle | Act::Falter) => time::sleep(Duration::from_secs(10)).await,
                Some(Act::Hang) => pending().await,
                Some(Act::Alarm) => alarm.iter().for_each(|alarm| alarm.tell(limitation(Reason::ContainerLimitation))),
                _ => {}
            }
            log.borrow_mut().push(step.clone());
            if matches!(act, Some(Act::Fail | Act::Falter)) {
                Err(io::Error::other(format!("{step} broke")))
            } else {
                Ok(value)
            }
        }
        .boxed_local()
    }

    fn isolator_step<T: 'static>(&self, what: &'static str, value: T) -> isolator::Step<T> {
        self.step(what, value)
            .map(|result| result.map_err(|cause| IsolatorError { action: what.into(), cause }))
            .boxed_local()
    }

    fn provisioner_step<T: 'static>(&self, what: &str, value: T) -> provisioner::Step<T> {
        self.step(what, value)
            .map(|result| result.map_err(|cause| ProvisionError::Io { path: "/root".into(), cause }))
            .boxed_local()
    }

    pub fn take_log(&self) -> String {
        self.log.take().join(" ")
    }
}

impl Launcher for Host {
    fn recover(&self) -> HostStep<Vec<Survivor>> {
        let papers = |sandbox: &str| Box::new(Papers::of(&Subject { sandbox: sandbox.into(), ..Subject::default() }));
        let survivors = self.survivors.take().into_iter();
        let survivors = survivors.map(|(id, at)| Survivor { id: id.into(), started: Some(1), papers: at.map(papers) });
        ready(Ok(survivors.collect())).boxed_local()
    }
    fn fork(&self, id: &ContainerId, program: Program) -> HostStep<u32> {
        self.programs.borrow_mut().insert(id.clone(), program);
        self.step("fork", 7)
    }
    fn has_started(&self, id: &ContainerId) -> bool {
        self.programs.borrow()[id].needs_no_hold()
    }
    fn exec(&self, _: &ContainerId) -> HostStep<()> {
        self.step("exec", ())
    }
    fn wait(&self, id: &ContainerId) -> LocalBoxFuture<'static, Option<ExitStatus>> {
        if self.act("reap") == Some(Act::Hang) {
            return pending().boxed_local();
        }
        self.killed(id).cancelled_owned().map(|()| Some(ExitStatus::from_raw(9))).boxed_local()
    }
    fn terminate(&self, _: &ContainerId, _: Duration) {}
    fn signal(&self, id: &ContainerId, signal: i32) {
        self.log.borrow_mut().push(format!("signal({id}, {signal})"));
    }
    fn heritage(&self, id: &ContainerId) -> HostStep<Heritage> {
        ready(Ok(self.programs.borrow()[id].clone().into_heritage())).boxed_local()
    }
    fn kill(&self, id: &ContainerId) -> HostStep<()> {
        let killed = self.killed(id);
        self.step("kill", ()).map(move |result| result.map(|()| killed.cancel())).boxed_local()
    }
    fn forget(&self, id: &ContainerId) -> LocalBoxFuture<'static, ()> {
        self.killed.borrow_mut().remove(id);
        self.step(&format!("forget({id})"), ()).map(drop).boxed_local()
    }
}

impl Premises for Host {
    fn identify(&self, _: &str) -> HostStep<Identity> {
        ready(Ok(Identity { uid: 2, gid: 2, groups: Vec::new() })).boxed_local()
    }
    fn make_sandbox(&self, sandbox: &Path, _: Option<&Identity>) -> HostStep<()> {
        self.step(&format!("mkdir({})", sandbox.display()), ())
    }
    fn remove_sandbox(&self, sandbox: &Path) -> HostStep<()> {
        self.step(&format!("rm({})", sandbox.display()), ())
    }
}

impl Fetcher for Host {
    fn fetch(&self, _: &[v1::command_info::Uri], _: &Path, _: Option<&Identity>) -> HostStep<()> {
        self.step("fetch", ())
    }
}

impl Isolation for Host {
    fn recover(&mut self, _: &[(Subject, u32)], alarm: Recipient<Limitation>) -> isolator::Step<Vec<ContainerId>> {
        if self.act(&format!("{}recover", self.name)) == Some(Act::Alarm) {
            alarm.tell(limitation(Reason::ContainerLimitation));
        }
        self.alarm.replace(Some(alarm));
        isolator::done(Vec::new())
    }
    fn prepare(&mut self, _: &Subject, setup: isolator::Setup) -> isolator::Step<isolator::Setup> {
        self.isolator_step("prepare", setup)
    }
    fn isolate(&mut self, _: &ContainerId, _: u32) -> isolator::Step<()> {
        self.isolator_step("isolate", ())
    }
    fn update(&mut self, _: &Subject) -> isolator::Step<()> {
        self.isolator_step("update", ())
    }
    fn cleanup(&mut self, _: &ContainerId) -> isolator::Step<()> {
        self.isolator_step("cleanup", ())
    }
}

impl provisioner::Backend for Host {
    fn recover(&mut self) -> provisioner::Step<Vec<ContainerId>> {
        ready(Ok(Vec::new())).boxed_local()
    }
    fn provision(&mut self, _: &ContainerId, _: Option<&v1::Image>) -> provisioner::Step<Option<Rootfs>> {
        self.provisioner_step("provision", None)
    }
    fn destroy(&mut self, _: &ContainerId) -> provisioner::Step<()> {
        self.provisioner_step("rootfs", ())
    }
}

pub fn start(node: &Node, script: &[(&str, Act)]) -> (Host, Pid<Containerizer>) {
    let host = Host::default();
    host.script.borrow_mut().extend(script.iter().map(|(step, act)| ((*step).to_owned(), *act)));
    let isolator =
        |name: &'static str| (name[..1].to_owned(), Box::new(Host { name, ..host.clone() }) as Box<dyn Isolation>);
    let parts = Parts {
        launcher: Rc::new(host.clone()),
        fetcher: Rc::new(host.clone()),
        premises: Rc::new(host.clone()),
        isolators: vec![isolator("a."), isolator("b.")],
        root_filesystems: Box::new(host.clone()),
        docker: None,
    };
    node.observe(Rc::new(host.clone()));
    (host, Containerizer::spawn(node, Config::default(), parts))
}

impl Observer for Host {
    fn admit(&self, Delivery { span, .. }: &Delivery<'_>) -> bool {
        let step = match (span.actor.as_str(), span.name) {
            ("isolator(a)", "Cleanup") => "a.cleanup",
            ("isolator(b)", "Cleanup") => "b.cleanup",
            ("provisioner", "Destroy") => "rootfs",
            _ => return true,
        };
        self.act(step) != Some(Act::Discard)
    }
}

//! The launch and destroy chains on virtual time, with every step scripted.

mod nesting;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, pending, ready};
use isolator::{Isolation, IsolatorError, Limitation};
use mesolith_containerizer::host::{
    Fetcher, Heritage, HostStep, Identity, Launcher, Papers, Premises, Program, Survivor,
};
use mesolith_containerizer::messages::{Destroy, Forget, Launch, Recover, Subject, Wait};
use mesolith_containerizer::{Config, Containerizer, LaunchError, Outcome, Parts, Termination};
use process::testing::{advance, drop_message, on_node, settle};
use process::{Node, Pid, Recipient, time};
use protocol::v1::task_status::Reason;
use protocol::{ContainerId, v1};
use provisioner::{ProvisionError, Rootfs};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy)]
enum Act {
    Fail,
    /// For ten seconds.
    Dawdle,
    Hang,
}

/// Plays every part of the host, and writes down each step as it ends.
#[derive(Clone, Default)]
struct Host {
    name: &'static str,
    script: Rc<RefCell<BTreeMap<String, Act>>>,
    log: Rc<RefCell<Vec<String>>>,
    killed: Rc<RefCell<BTreeMap<ContainerId, CancellationToken>>>,
    programs: Rc<RefCell<BTreeMap<ContainerId, Program>>>,
    survivors: Rc<RefCell<Vec<Found>>>,
}

/// A survivor's id, and the sandbox that its papers name if it has any.
type Found = (&'static str, Option<&'static str>);

impl Host {
    fn killed(&self, id: &ContainerId) -> CancellationToken {
        self.killed.borrow_mut().entry(id.clone()).or_default().clone()
    }

    fn step<T: 'static>(&self, what: &str, value: T) -> HostStep<T> {
        let (step, log) = (format!("{}{what}", self.name), self.log.clone());
        let act = self.script.borrow().get(&step).copied();
        async move {
            match act {
                Some(Act::Dawdle) => time::sleep(Duration::from_secs(10)).await,
                Some(Act::Hang) => pending().await,
                _ => {}
            }
            log.borrow_mut().push(step.clone());
            if matches!(act, Some(Act::Fail)) { Err(io::Error::other(format!("{step} broke"))) } else { Ok(value) }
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

    fn take_log(&self) -> String {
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
    fn exec(&self, _: &ContainerId) -> HostStep<()> {
        self.step("exec", ())
    }
    fn wait(&self, id: &ContainerId) -> LocalBoxFuture<'static, Option<ExitStatus>> {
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
    fn recover(&mut self, _: &[(Subject, u32)], _: Recipient<Limitation>) -> isolator::Step<Vec<ContainerId>> {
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

fn start(node: &Node, script: &[(&str, Act)]) -> (Host, Pid<Containerizer>) {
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
    };
    (host, Containerizer::spawn(node, Config::default(), parts))
}

fn launch() -> Launch {
    let program = Program { path: "true".into(), ..Program::default() };
    Launch { subject: Subject { id: "c".into(), ..Subject::default() }, program, uris: Vec::new() }
}

async fn destroy(containerizer: &Pid<Containerizer>) -> Arc<Termination> {
    containerizer.tell(Destroy("c".into()));
    containerizer.ask(Wait("c".into())).await.ok().flatten().expect("the container is known")
}

const LAUNCH: &str = "provision a.prepare b.prepare fork a.isolate b.isolate fetch exec";
const DESTROY: &str = "kill b.cleanup a.cleanup rootfs";

#[test]
fn the_chain_runs_once_however_many_ask() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[]);
        assert_eq!(containerizer.ask(launch()).await, Ok(Ok(7)));
        let (first, second) = futures::join!(destroy(&containerizer), destroy(&containerizer));
        assert!(Arc::ptr_eq(&first, &second) && first.report.is_clean());
        assert_eq!((first.started, first.exit.and_then(|exit| exit.signal())), (Some(7), Some(9)));
        assert_eq!(host.take_log(), format!("{LAUNCH} {DESTROY}"));
    });
}

#[test]
fn a_destroy_cancels_or_waits_for_the_stage_under_way() {
    for (slow, before_destroy) in [
        ("provision", ""),
        ("a.prepare", "provision a.prepare "),
        ("fork", "provision a.prepare b.prepare fork a.isolate b.isolate "),
        ("a.isolate", "provision a.prepare b.prepare fork b.isolate a.isolate "),
        ("fetch", "provision a.prepare b.prepare fork a.isolate b.isolate "),
    ] {
        on_node(async |node| {
            let (host, containerizer) = start(&node, &[(slow, Act::Dawdle)]);
            let launched = containerizer.ask(launch());
            settle().await;
            let end = destroy(&containerizer).await;
            assert_eq!(launched.await, Ok(Err(LaunchError::Destroyed)), "{slow}");
            assert!(end.report.is_clean() && end.started.is_none() && end.launch_error.is_none(), "{slow}");
            assert_eq!(host.take_log(), format!("{before_destroy}{DESTROY}"), "{slow}");
        });
    }
}

#[test]
fn a_failed_launch_cleans_up_and_names_its_cause() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[("b.prepare", Act::Fail)]);
        containerizer.tell(launch());
        let end = containerizer.ask(Wait("c".into())).await.unwrap().unwrap();
        assert_eq!(end.launch_error.as_ref().unwrap().to_string(), "b: prepare: b.prepare broke");
        assert_eq!(host.take_log(), format!("provision a.prepare b.prepare {DESTROY}"));
    });
}

#[test]
fn every_failure_is_reported_and_what_is_unsafe_is_deferred() {
    let isolators = "Failed to clean up an isolator when destroying container";
    for (script, outcomes, text) in [
        (
            &[("a.cleanup", Act::Fail), ("b.cleanup", Act::Hang)][..],
            "...FF-",
            format!("{isolators}: b: timed out after 60s; a: cleanup: a.cleanup broke"),
        ),
        (&[("kill", Act::Fail)], ".F----", "Failed to kill all processes in the container: kill broke".to_owned()),
        (
            &[("rootfs", Act::Fail)],
            ".....F",
            "Failed to destroy the provisioned rootfs when destroying container: /root: rootfs broke".to_owned(),
        ),
        (
            &[("b.isolate", Act::Hang)],
            "F..---",
            "Failed to stop the launch when destroying container: timed out after 60s".to_owned(),
        ),
    ] {
        on_node(async |node| {
            let (_, containerizer) = start(&node, script);
            containerizer.tell(launch());
            settle().await;
            let report = &destroy(&containerizer).await.report;
            let mark = |outcome: &Outcome| match outcome {
                Outcome::Done => '.',
                Outcome::Deferred => '-',
                _ => 'F',
            };
            assert_eq!(report.steps.iter().map(|step| mark(&step.outcome)).collect::<String>(), outcomes);
            assert_eq!(report.to_string(), text);
        });
    }
}

#[test]
fn a_dropped_reply_is_discarded_and_the_destroy_is_retried_until_nothing_is_left() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[("a.cleanup", Act::Fail)]);
        containerizer.ask(launch()).await.unwrap().unwrap();
        let _dropped = drop_message(&node, |_: &isolator::Cleanup| true);
        assert!(
            destroy(&containerizer)
                .await
                .report
                .to_string()
                .ends_with("container: discarded; a: cleanup: a.cleanup broke")
        );
        let mut forgotten = Box::pin(containerizer.ask(Forget("c".into())));
        advance(Duration::from_secs(100)).await;
        assert!(forgotten.as_mut().now_or_never().is_none() && !host.take_log().contains("rootfs"));
        host.script.borrow_mut().clear();
        forgotten.await.unwrap();
        assert_eq!(host.take_log(), format!("{DESTROY} forget(c)"));
    });
}

#[test]
fn every_limitation_is_kept() {
    on_node(async |node| {
        let (_, containerizer) = start(&node, &[("kill", Act::Dawdle)]);
        containerizer.ask(launch()).await.unwrap().unwrap();
        let reasons = [Reason::ContainerLimitationMemory, Reason::ContainerLimitationDisk];
        for reason in reasons {
            containerizer.tell(Limitation {
                container: "c".into(),
                resources: Default::default(),
                reason,
                message: String::new(),
            });
            advance(Duration::from_secs(1)).await;
        }
        let end = containerizer.ask(Wait("c".into())).await.unwrap().unwrap();
        assert_eq!(end.limitations.iter().map(|limitation| limitation.reason).collect::<Vec<_>>(), reasons);
    });
}

#[test]
fn recovery_destroys_orphans_children_first() {
    on_node(async |node| {
        let (host, containerizer) = start(&node, &[]);
        host.survivors.replace(vec![("orphan", None), ("orphan.child", Some("/child"))]);
        assert_eq!(containerizer.ask(Recover(Vec::new())).await.unwrap().unwrap(), []);
        settle().await;
        assert_eq!(host.take_log(), format!("{DESTROY} {DESTROY} forget(orphan.child) forget(orphan)"));
    });
}

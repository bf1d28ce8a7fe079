//! The fake kernel, behind each of the traits through which an agent reaches its host.

use std::io;
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use agent::host::{Prober, Sandboxes};
use containerizer::host::{Fetcher, Heritage, HostStep, Identity, Launcher, Premises, Program, Survivor};
use futures::future::{LocalBoxFuture, ready};
use futures::{FutureExt, TryFutureExt};
use isolator::{Isolation, IsolatorError, Limitation, Setup, Subject};
use process::Recipient;
use process::time::Instant;
use protocol::{ContainerId, v1};
use provisioner::{ProvisionError, Rootfs};

use super::host::{Host, ROOTFS, SIGKILL};
use crate::sim::Step;

/// Those that need no actor of their own.
pub fn containerizer_parts(host: &Host) -> containerizer::Parts {
    let isolator = |name: &'static str| {
        (name.to_owned(), Box::new(FakeIsolator { host: host.clone(), name }) as Box<dyn Isolation>)
    };
    containerizer::Parts {
        launcher: Rc::new(host.clone()),
        fetcher: Rc::new(host.clone()),
        premises: Rc::new(host.clone()),
        isolators: vec![isolator("sim/cpu"), isolator("sim/mem")],
        docker: None,
        root_filesystems: Box::new(host.clone()),
    }
}

/// The part of a sandbox's path that is this far from its end.
pub fn part_of(sandbox: &Path, from_end: usize) -> &str {
    sandbox.iter().nth_back(from_end).and_then(|part| part.to_str()).unwrap_or_default()
}

impl Sandboxes for Host {
    fn create(&self, sandbox: &Path, _: Option<&str>) -> HostStep<Option<Identity>> {
        let id = part_of(sandbox, 0).into();
        self.change(&id, |remains| remains.task = Some((part_of(sandbox, 4).into(), part_of(sandbox, 2).into())));
        self.step(Step::Sandbox, &id, |_, _| None)
    }

    fn link(&self, sandbox: &Path, _: &Path, _: &Path) -> HostStep<()> {
        self.step(Step::Sandbox, &part_of(sandbox, 0).into(), |_, _| ())
    }
}

impl Prober for Host {
    fn get(&self, id: &ContainerId, _: u32, _: &str) -> HostStep<u16> {
        self.step(Step::Check, id, |_, _| 200)
    }

    fn connect(&self, id: &ContainerId, _: u32, _: SocketAddr) -> HostStep<()> {
        self.step(Step::Check, id, |_, _| ())
    }
}

impl Premises for Host {
    fn identify(&self, _: &str) -> HostStep<Identity> {
        ready(Ok(Identity { uid: 1000, gid: 1000, groups: Vec::new() })).boxed_local()
    }

    fn make_sandbox(&self, _: &Path, _: Option<&Identity>) -> HostStep<()> {
        ready(Ok(())).boxed_local()
    }

    fn remove_sandbox(&self, _: &Path) -> HostStep<()> {
        ready(Ok(())).boxed_local()
    }
}

impl Fetcher for Host {
    fn fetch(&self, _: &[v1::command_info::Uri], sandbox: &Path, _: Option<&Identity>) -> HostStep<()> {
        self.step(Step::Fetch, &part_of(sandbox, 0).into(), |_, _| ())
    }
}

impl Launcher for Host {
    fn recover(&self) -> HostStep<Vec<Survivor>> {
        self.regain_agent();
        let survivor =
            |id: ContainerId| Survivor { started: self.process(&id).map(|process| process.pid), id, papers: None };
        ready(Ok(self.containers_where(|remains| remains.process.is_some()).into_iter().map(survivor).collect()))
            .boxed_local()
    }

    fn fork(&self, id: &ContainerId, program: Program) -> HostStep<u32> {
        self.step(Step::Fork, id, move |host, id| match program.remote {
            Some(_) => containerizer::docker::UNSEEN,
            None => host.fork(id, &program),
        })
    }

    fn adopt(&self, id: &ContainerId, _: u32) -> HostStep<()> {
        self.step(Step::Exec, id, |_, _| ())
    }

    fn exec(&self, id: &ContainerId) -> HostStep<()> {
        let started = self.step(Step::Exec, id, Self::exec);
        started
            .and_then(|started| ready(if started { Ok(()) } else { Err(io::Error::other("the process is gone")) }))
            .boxed_local()
    }

    fn wait(&self, id: &ContainerId) -> LocalBoxFuture<'static, Option<ExitStatus>> {
        let process = self.process(id);
        async move { Some(ExitStatus::from_raw(process?.ended().await)) }.boxed_local()
    }

    fn terminate(&self, id: &ContainerId, grace: Duration) {
        Self::terminate(self, id, grace);
    }

    fn signal(&self, id: &ContainerId, signal: i32) {
        self.process(id).inspect(|process| process.end_at(Instant::now(), signal));
    }

    fn heritage(&self, id: &ContainerId) -> HostStep<Heritage> {
        let heritage = self.process(id).map(|it| Heritage { orphan_limit: it.orphan_limit, ..Heritage::default() });
        ready(heritage.ok_or_else(|| io::Error::other("the process is gone"))).boxed_local()
    }

    fn kill(&self, id: &ContainerId) -> HostStep<()> {
        self.step(Step::Kill, id, |host, id| {
            host.process(id).iter().for_each(|process| process.end_at(Instant::now(), SIGKILL))
        })
    }

    fn forget(&self, id: &ContainerId) -> LocalBoxFuture<'static, ()> {
        Self::forget(self, id);
        ready(()).boxed_local()
    }
}

impl provisioner::Backend for Host {
    fn recover(&mut self) -> provisioner::Step<Vec<ContainerId>> {
        ready(Ok(self.containers_where(|remains| remains.parts.contains(ROOTFS)))).boxed_local()
    }

    /// Like each launch step here, it holds something from its start, so that one that fails must be cleaned up too.
    fn provision(&mut self, id: &ContainerId, _: Option<&v1::Image>) -> provisioner::Step<Option<Rootfs>> {
        self.change(id, |remains| remains.parts.insert(ROOTFS));
        self.step(Step::Provision, id, |_, _| None).map_err(in_rootfs).boxed_local()
    }

    fn destroy(&mut self, id: &ContainerId) -> provisioner::Step<()> {
        self.step(Step::Rootfs, id, |host, id| host.release(id, ROOTFS)).map_err(in_rootfs).boxed_local()
    }
}

fn in_rootfs(cause: io::Error) -> ProvisionError {
    ProvisionError::Io { path: ROOTFS.into(), cause }
}

struct FakeIsolator {
    host: Host,
    name: &'static str,
}

impl FakeIsolator {
    /// A step that ends late, after its container was cleaned up, would leave something behind.
    fn hold(&self, step: Step, id: &ContainerId) -> isolator::Step<()> {
        let name = self.name;
        self.host.change(id, |remains| remains.parts.insert(name));
        isolator_step(
            self.host.step(step, id, move |host, id| _ = host.change(id, |remains| remains.parts.insert(name))),
        )
    }
}

fn isolator_step(step: HostStep<()>) -> isolator::Step<()> {
    step.map_err(|cause| IsolatorError { action: "simulated".to_owned(), cause }).boxed_local()
}

impl Isolation for FakeIsolator {
    fn recover(&mut self, _: &[(Subject, u32)], _: Recipient<Limitation>) -> isolator::Step<Vec<ContainerId>> {
        isolator::done(self.host.containers_where(|remains| remains.parts.contains(self.name)))
    }

    fn prepare(&mut self, container: &Subject, setup: Setup) -> isolator::Step<Setup> {
        self.host.change(&container.id, |remains| remains.granted = container.resources.clone());
        self.hold(Step::Prepare, &container.id).map_ok(|()| setup).boxed_local()
    }

    fn isolate(&mut self, id: &ContainerId, _: u32) -> isolator::Step<()> {
        self.hold(Step::Isolate, id)
    }

    fn update(&mut self, container: &Subject) -> isolator::Step<()> {
        let granted = container.resources.clone();
        isolator_step(
            self.host
                .step(Step::Resize, &container.id, |host, id| host.change(id, |remains| remains.granted = granted)),
        )
    }

    fn cleanup(&mut self, id: &ContainerId) -> isolator::Step<()> {
        let name = self.name;
        isolator_step(self.host.step(Step::Cleanup, id, move |host, id| host.release(id, name)))
    }
}

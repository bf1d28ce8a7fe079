//! What the containerizer needs of its host. A daemon plugs in the real things, a simulation fakes.

use std::io;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, LocalBoxFuture, ready};
use futures::stream::BoxStream;
use protocol::ContainerId;
use protocol::v1::command_info::Uri;

pub use crate::program::{Heritage, Identity, Input, Output, Program, Rotation, Streams, WindowSize};
pub use crate::recovery::Papers;

pub type HostStep<T> = LocalBoxFuture<'static, io::Result<T>>;

/// A container's output from now on. It ends with an error if some was missed.
pub type OutputStream = BoxStream<'static, io::Result<Output>>;

/// The way to a container's input, which one client has at a time.
pub trait InputSink: Send {
    /// Resolves when there is room for more.
    fn send(&mut self, input: Input) -> BoxFuture<'_, io::Result<()>>;

    /// Resolves once the container takes no more input.
    fn closed(&mut self) -> BoxFuture<'_, ()>;

    /// Resolves when all that was sent is delivered, and another client may attach.
    fn finish(self: Box<Self>) -> BoxFuture<'static, ()>;
}

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    #[error("the container is not running")]
    NotRunning,
    #[error("only a session or a container with a terminal can be attached to")]
    NotAttachable,
    #[error("the container has as many clients attached as it takes")]
    Busy,
    #[error("cannot reach the container's supervisor: {0}")]
    Io(#[from] io::Error),
}

pub type Attaching<T> = LocalBoxFuture<'static, Result<T, AttachError>>;

/// A container that a launcher still knows after a restart of the agent.
pub struct Survivor {
    pub id: ContainerId,
    /// Its first process, if that had begun to run the command. It may have ended since.
    pub started: Option<u32>,
    /// Those of its program.
    pub papers: Option<Box<Papers>>,
}

/// Starts and ends the processes of containers. For a container that it does not know, there is nothing to do.
pub trait Launcher {
    fn recover(&self) -> HostStep<Vec<Survivor>>;

    /// Makes the first process and returns its pid, but holds it back from running the program, unless that
    /// [needs no hold](Program::needs_no_hold).
    fn fork(&self, id: &ContainerId, program: Program) -> HostStep<u32>;

    /// Whether `fork` has started the program as well.
    fn has_started(&self, _: &ContainerId) -> bool {
        false
    }

    /// Lets the first process go on.
    fn exec(&self, id: &ContainerId) -> HostStep<()>;

    /// In place of `exec`, for a program with a `remote`: the Docker engine has started this process.
    fn adopt(&self, _: &ContainerId, _pid: u32) -> HostStep<()> {
        ready(Err(io::ErrorKind::Unsupported.into())).boxed_local()
    }

    /// How the first process ended, once it has. `None` if that cannot be known.
    fn wait(&self, id: &ContainerId) -> LocalBoxFuture<'static, Option<ExitStatus>>;

    /// Sends SIGTERM, and SIGKILL after `grace`, even if the agent dies in between.
    fn terminate(&self, id: &ContainerId, grace: Duration);

    /// Sends a signal to the first process, unless that has ended.
    fn signal(&self, id: &ContainerId, signal: i32);

    /// What the container was started with, even if by an earlier agent.
    fn heritage(&self, id: &ContainerId) -> HostStep<Heritage>;

    fn attach_output(&self, _: &ContainerId) -> Attaching<OutputStream> {
        ready(Err(AttachError::NotAttachable)).boxed_local()
    }

    fn attach_input(&self, _: &ContainerId) -> Attaching<Box<dyn InputSink>> {
        ready(Err(AttachError::NotAttachable)).boxed_local()
    }

    /// Resolves once no process of the container is left.
    fn kill(&self, id: &ContainerId) -> HostStep<()>;

    /// Lets go of the exit status, which is kept until now.
    fn forget(&self, id: &ContainerId) -> LocalBoxFuture<'static, ()>;
}

/// The users and sandboxes of nested and standalone containers. Those of executors are the agent's concern.
pub trait Premises {
    fn identify(&self, user: &str) -> HostStep<Identity>;

    /// The sandbox may be there already.
    fn make_sandbox(&self, sandbox: &Path, owner: Option<&Identity>) -> HostStep<()>;

    /// Lets `user` pass through the `depth` sandboxes around this one, which may be other users'.
    fn open_the_way(&self, _sandbox: &Path, _depth: usize, _user: &Identity) -> HostStep<()> {
        ready(Ok(())).boxed_local()
    }

    /// The sandbox may be gone already.
    fn remove_sandbox(&self, sandbox: &Path) -> HostStep<()>;
}

/// Puts a task's files in its sandbox.
pub trait Fetcher {
    /// Dropping the future cancels the work.
    fn fetch(&self, uris: &[Uri], sandbox: &Path, user: Option<&Identity>) -> HostStep<()>;
}

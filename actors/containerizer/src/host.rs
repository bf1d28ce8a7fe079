//! What the containerizer needs of its host. A daemon plugs in the real things, a simulation fakes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;
use std::{fmt, io};

use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use protocol::ContainerId;
use protocol::v1::command_info::Uri;
use serde::{Deserialize, Serialize};

pub type HostStep<T> = LocalBoxFuture<'static, io::Result<T>>;

/// A container's first process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    /// Looked up in the `PATH` of `environment`, unless it has a slash.
    pub path: String,
    /// The whole of `argv`.
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// The working directory, which also gets the files `stdout` and `stderr`.
    pub sandbox: PathBuf,
    /// `None` keeps the agent's user.
    pub user: Option<Identity>,
    /// How long the container may outlive the agent.
    pub orphan_limit: Duration,
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("path", &self.path).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// A container that a launcher still knows after a restart of the agent.
pub struct Survivor {
    pub id: ContainerId,
    /// Its first process, if that had begun to run the command. It may have ended since.
    pub started: Option<u32>,
}

/// Starts and ends the processes of containers. For a container that it does not know, there is nothing to do.
pub trait Launcher {
    fn recover(&self) -> HostStep<Vec<Survivor>>;

    /// Makes the first process and returns its pid, but holds it back from running the program.
    fn fork(&self, id: &ContainerId, program: Program) -> HostStep<u32>;

    /// Lets the first process go on.
    fn exec(&self, id: &ContainerId) -> HostStep<()>;

    /// How the first process ended, once it has. `None` if that cannot be known.
    fn wait(&self, id: &ContainerId) -> LocalBoxFuture<'static, Option<ExitStatus>>;

    /// Sends SIGTERM, and SIGKILL after `grace`, even if the agent dies in between.
    fn terminate(&self, id: &ContainerId, grace: Duration);

    /// Resolves once no process of the container is left.
    fn kill(&self, id: &ContainerId) -> HostStep<()>;

    /// Lets go of the exit status, which is kept until now.
    fn forget(&self, id: &ContainerId) -> LocalBoxFuture<'static, ()>;
}

/// Puts a task's files in its sandbox.
pub trait Fetcher {
    /// Dropping the future cancels the work.
    fn fetch(&self, uris: &[Uri], sandbox: &Path, user: Option<&Identity>) -> HostStep<()>;
}

/// Fails any task that has something to fetch.
pub struct NoFetcher;

impl Fetcher for NoFetcher {
    fn fetch(&self, uris: &[Uri], _: &Path, _: Option<&Identity>) -> HostStep<()> {
        let unsupported = || io::Error::new(io::ErrorKind::Unsupported, "'command.uris' is not supported");
        ready(if uris.is_empty() { Ok(()) } else { Err(unsupported()) }).boxed_local()
    }
}

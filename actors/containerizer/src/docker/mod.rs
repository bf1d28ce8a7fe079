//! The Docker containerizer. Its containers go through the same actor, stages, supervisor, report and ledger as ours,
//! with an [`Engine`] in the place of the isolators and the provisioner.

mod chains;
mod client;
mod inspection;
mod limits;
mod parameters;
mod records;
mod spec;
mod values;

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use isolator::Subject;
use isolator::gpu::{Device, GpuAllocator};
use process::Pid;
use protocol::ContainerId;
use protocol::v1::{NetworkInfo, ResourceStatistics};
use serde::{Deserialize, Serialize};

pub(crate) use self::chains::went_down_with_parent;
pub use self::client::{Client, Settings};
use crate::host::Program;

/// The pid of a process that had ended before we could look, or that is not in the agent's pid namespace.
pub const UNSEEN: u32 = 0;
/// The exit code that the engine gives for SIGKILL.
pub const KILLED: i32 = 137;

/// What the Docker containerizer is built from.
pub struct Docker {
    pub engine: Rc<dyn Engine>,
    pub gpus: Option<Pid<GpuAllocator>>,
    /// How long the engine has to answer a call. A pull has as long as its launch.
    pub timeout: Duration,
    pub remove_delay: Duration,
    pub kills_orphans: bool,
    /// The agent runs nothing outside Docker.
    pub is_alone: bool,
}

/// How far the engine may have got with a container, whatever it has answered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    #[default]
    Nothing,
    Created,
    Started,
}

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// The task asks for what Docker cannot do, or we cannot translate.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Refused(String),
    /// It may have done what was asked all the same.
    #[error("no answer from the Docker engine: {0}")]
    Silent(String),
    #[error(transparent)]
    Host(#[from] io::Error),
}

pub type Call<T> = LocalBoxFuture<'static, Result<T, EngineError>>;

/// Something in the engine, for a supervisor to follow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remote {
    pub socket: PathBuf,
    pub target: Target,
    pub timeout: Duration,
}

/// By the engine's own id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    Container(String),
    /// What `docker exec` would run.
    Command(String),
}

/// A container that has just been started.
#[derive(Default)]
pub struct Inspection {
    pub pid: u32,
    pub networks: Vec<NetworkInfo>,
    /// What `docker inspect` would print.
    pub description: Option<Vec<u8>>,
}

/// A container that an earlier agent created, and that has not been removed.
pub struct Remembered {
    pub id: ContainerId,
    pub networks: Vec<NetworkInfo>,
    /// How long ago it was retired, if it was.
    pub retired: Option<Duration>,
}

/// The Docker engine, and the agent's record of what it has made there. Dropping a call cancels it, as far as that can be.
pub trait Engine {
    /// It needs no answer from the engine.
    fn recover(&self) -> Call<Vec<Remembered>>;

    /// Removes the containers that are named as Mesos names its own, but for ours that are not retired and those of
    /// other agents.
    fn sweep(&self) -> Call<()>;

    /// Unless the engine has the image, and the pull is not forced.
    fn pull(&self, container: &Subject) -> Call<()>;

    fn create(&self, container: &Subject, program: &Program, gpus: &[Device]) -> Call<Remote>;

    fn start(&self, id: &ContainerId) -> Call<()>;

    /// The values of the `hidden` variables are left out.
    fn inspect(&self, container: &Subject, hidden: Vec<String>) -> Call<Inspection>;

    /// Readies a command inside the top container of `id`. Its supervisor starts it.
    fn create_command(&self, id: &ContainerId, program: &Program, user: Option<String>) -> Call<Remote>;

    fn pid_of_command(&self, id: &ContainerId, command: &Remote) -> Call<u32>;

    fn update(&self, container: &Subject) -> Call<()>;

    /// It needs no answer from the engine.
    fn usage(&self, container: &Subject, pid: u32) -> Call<ResourceStatistics>;

    /// Succeeds once the container does not run, also if there is none.
    fn kill(&self, id: &ContainerId) -> Call<()>;

    /// Notes that only its removal is left to do. It needs no answer from the engine.
    fn retire(&self, id: &ContainerId) -> Call<()>;

    /// Succeeds once there is no such container, even if it ran.
    fn remove(&self, id: &ContainerId) -> Call<()>;
}

//! What the agent needs of its host, beyond what its containerizer does.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use containerizer::host::{HostStep, Identity};
use protocol::resources::{Resource, SourceType};
use protocol::{AgentId, ContainerId, FrameworkId};

pub trait Sandboxes {
    /// Makes a sandbox that belongs to `user`, and points `latest` beside it there. Returns who the task must become,
    /// which is nobody else if there is no user or the agent already is that user.
    fn create(&self, sandbox: &Path, user: Option<&str>) -> HostStep<Option<Identity>>;

    /// Makes `path`, in a sandbox that tasks may be at work in, a link to `target`.
    fn link(&self, sandbox: &Path, path: &Path, target: &Path) -> HostStep<()>;
}

/// Persistent volumes, and the disks of resource providers. Each step can be done again after it was cut short.
pub trait Disks {
    fn change_volume(&self, change: &VolumeChange) -> HostStep<()>;

    /// Makes volumes appear in a sandbox, for its owner to write to. Its tasks may be at work in it.
    fn attach(&self, sandbox: &Path, volumes: Vec<Attachment>) -> HostStep<()>;

    fn detach(&self, sandbox: &Path, volumes: Vec<Attachment>) -> HostStep<()>;

    /// Where a new disk of a pool will be mounted, or have its device.
    fn place_of(&self, pool: &Resource, target: SourceType, id: &str) -> io::Result<PathBuf>;

    fn create_disk(&self, disk: &Resource) -> HostStep<()>;

    /// Makes a disk usable again, as after a reboot.
    fn restore_disk(&self, disk: &Resource) -> HostStep<()>;

    fn destroy_disk(&self, disk: &Resource) -> HostStep<()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeChange {
    Create {
        folder: PathBuf,
    },
    Move {
        from: PathBuf,
        to: PathBuf,
    },
    /// A volume that is a whole MOUNT disk is only emptied.
    Destroy {
        folder: PathBuf,
        keeps_folder: bool,
    },
}

impl fmt::Display for VolumeChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create { folder } => write!(f, "create the volume {}", folder.display()),
            Self::Move { from, to } => write!(f, "move the volume {} to {}", from.display(), to.display()),
            Self::Destroy { folder, .. } => write!(f, "delete the volume {}", folder.display()),
        }
    }
}

pub struct Attachment {
    pub folder: PathBuf,
    /// Relative to the sandbox, and inside it.
    pub path: PathBuf,
    pub is_shared: bool,
    pub is_read_only: bool,
}

/// Where Mesos puts the sandbox of an executor. A command task's has the task's name.
pub fn sandbox_path(
    work_dir: &Path,
    agent: &AgentId,
    framework: &FrameworkId,
    name: &str,
    run: &ContainerId,
) -> PathBuf {
    work_dir.join(format!("slaves/{agent}/frameworks/{framework}/executors/{name}/runs/{run}"))
}

/// Reaches a task's ports from inside its own network, and starts no process.
pub trait Prober {
    /// The status of the answer to a GET, after any redirects. Certificates are not verified.
    fn get(&self, container: &ContainerId, pid: u32, url: &str) -> HostStep<u16>;

    fn connect(&self, container: &ContainerId, pid: u32, address: SocketAddr) -> HostStep<()>;
}

//! What the agent asks of the containerizer.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

pub use isolator::{Limits, Subject};
use process::{Recipient, message};
use protocol::v1::command_info::Uri;
use protocol::v1::{CommandInfo, NetworkInfo, ResourceStatistics};
use protocol::{ContainerId, tags};

use crate::host::{AttachError, InputSink, OutputStream, Program};
pub use crate::recovery::RecoveryError;
use crate::{LaunchError, Ledger, Termination};

/// The first message. The containers named are taken up again, whatever is left of them. So are standalone ones, and
/// those nested in any of these, but for debug containers. All others are destroyed.
///
/// The reply has those whose command had started, with the pid of each.
pub struct Recover(pub Vec<Subject>);

/// Answered once [`Recover`] has taken the containers up. Nothing said of a container holds before that.
pub struct Ready;

/// Answered with the pid once the command runs. A launch that fails destroys its container.
///
/// A nested container needs a running parent, whose user and `orphan_limit` it has. Its sandbox is chosen and made
/// here. If it is refused, there is nothing to wait for.
pub struct Launch {
    pub subject: Subject,
    pub program: Program,
    pub uris: Vec<Uri>,
}

/// Like [`Launch`], but it finds the command's user and makes the sandbox, and may reuse the id of a container that
/// has ended.
///
/// With no parent the container is standalone: it outlives any absence of the agent, and is forgotten once its end
/// has been told to a waiter, or after an hour. A debug container is a session, whose output waits for a reader.
pub struct LaunchCommand {
    pub subject: Subject,
    pub command: CommandInfo,
    /// The command's own variables go over these.
    pub environment: BTreeMap<String, String>,
}

/// Runs a command in a debug container with this nested id, and leaves nothing of it: no output, folder or record.
/// [`Destroy`] cancels it.
pub struct Run(pub ContainerId, pub CommandInfo);

/// Gives a container new resources, limits and volumes.
pub struct Update(pub Subject);

/// Signals the first process, or destroys a container that is still launching. Answers whether it had not yet ended.
pub struct Signal(pub ContainerId, pub i32);

/// Forgets a container that has ended, and deletes its sandbox. That is at this path if the container is standalone.
pub struct Remove(pub ContainerId, pub PathBuf);

/// Answered with whether the container has been launched, and its destroy has not begun.
pub struct IsRunning(pub ContainerId);

/// Answered with the containers that have not ended.
pub struct List;

pub struct AttachOutput(pub ContainerId);
pub struct AttachInput(pub ContainerId);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub id: ContainerId,
    pub is_standalone: bool,
    /// Of its command, once that runs.
    pub pid: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UpdateError {
    #[error("the container is not running")]
    NotRunning,
    #[error("{}", .0.join("; "))]
    Isolators(Vec<String>),
    #[error("docker: {0}")]
    Docker(String),
}

#[derive(Debug, thiserror::Error)]
pub enum RemoveError {
    #[error("the container has not terminated yet")]
    NotEnded,
    #[error("its parent container is not known")]
    NoParent,
    #[error("it is neither a nested nor a standalone container")]
    OfAnExecutor,
    #[error("cannot remove its sandbox: {0}")]
    Sandbox(#[from] io::Error),
}

/// Answered once the container has been destroyed, whatever the reason, and at once if it is not known.
pub struct Wait(pub ContainerId);

/// Asks the command to end, and ends it after the grace period. A container that is still launching is destroyed.
pub struct Terminate(pub ContainerId, pub Duration);

/// Destroys the container now. However often it is sent, the chain runs once.
pub struct Destroy(pub ContainerId);

/// Destroys a container and drops all record of it, and of those nested in it. It is answered when nothing is left,
/// which after a failed destroy is when a retry has succeeded.
pub struct Forget(pub ContainerId);

/// Answered with `None` unless the container is running.
pub struct Usage(pub ContainerId);

/// Sent before [`Recover`], to be told where containers are [`Attached`].
pub struct WatchNetworks(pub Recipient<Attached>);

/// A container is on these named networks. This comes before the answer to its launch, or to [`Recover`]. At the
/// launch of a Docker container it also has the engine's description of that.
pub struct Attached(pub ContainerId, pub Vec<NetworkInfo>, pub Option<Vec<u8>>);

/// Answered with what failed destroys have left behind.
pub struct Leaks;

/// Tries at once to destroy what is left of a container and those nested in it, or of all. Answered after that try.
pub struct Retry(pub Option<ContainerId>);

message!(WatchNetworks);
message!(Attached, about | it | tags!(it.0));
message!(Leaks => Ledger);
message!(Retry, about | it | tags!(it.0));
message!(Recover => Result<Vec<(ContainerId, u32)>, RecoveryError>);
message!(Launch => Result<u32, LaunchError>, about |it| tags!(it.subject.id));
message!(Wait => Option<Arc<Termination>>, about |it| tags!(it.0));
message!(Terminate, about | it | tags!(it.0));
message!(Destroy, about | it | tags!(it.0));
message!(Forget, about | it | tags!(it.0));
message!(Usage => Option<ResourceStatistics>, about |it| tags!(it.0));
message!(LaunchCommand => Result<u32, LaunchError>, about |it| tags!(it.subject.id));
message!(Run => Result<ExitStatus, LaunchError>, about |it| tags!(it.0));
message!(Update => Result<(), UpdateError>, about |it| tags!(it.0.id));
message!(Signal => bool, about |it| tags!(it.0));
message!(Remove => Result<(), RemoveError>, about |it| tags!(it.0));
message!(Ready);
message!(IsRunning => bool, about |it| tags!(it.0));
message!(List => Vec<Listed>);
message!(AttachOutput => Result<OutputStream, AttachError>, about |it| tags!(it.0));
message!(AttachInput => Result<Box<dyn InputSink>, AttachError>, about |it| tags!(it.0));

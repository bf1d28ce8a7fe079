//! What the agent asks of the containerizer.

use std::sync::Arc;
use std::time::Duration;

pub use isolator::Subject;
use process::message;
use protocol::v1::ResourceStatistics;
use protocol::v1::command_info::Uri;
use protocol::{ContainerId, tags};

use crate::host::Program;
pub use crate::recovery::RecoveryError;
use crate::{LaunchError, Termination};

/// The first message. The containers named are taken up again, whatever is left of them, and all others destroyed.
///
/// The reply has those whose command had started, with the pid of each.
pub struct Recover(pub Vec<Subject>);

/// Answered with the pid once the command runs. A launch that fails destroys its container.
pub struct Launch {
    pub subject: Subject,
    pub program: Program,
    pub uris: Vec<Uri>,
}

/// Answered once the container has been destroyed, whatever the reason, and at once if it is not known.
pub struct Wait(pub ContainerId);

/// Asks the command to end, and ends it after the grace period. A container that is still launching is destroyed.
pub struct Terminate(pub ContainerId, pub Duration);

/// Destroys the container now. However often it is sent, the chain runs once.
pub struct Destroy(pub ContainerId);

/// Drops all record of a destroyed container. It is answered when nothing is left of it, which after a failed
/// destroy is when a retry has succeeded.
pub struct Forget(pub ContainerId);

/// Answered with `None` unless the container is running.
pub struct Usage(pub ContainerId);

message!(Recover => Result<Vec<(ContainerId, u32)>, RecoveryError>);
message!(Launch => Result<u32, LaunchError>, about |it| tags!(it.subject.id));
message!(Wait => Option<Arc<Termination>>, about |it| tags!(it.0));
message!(Terminate, about | it | tags!(it.0));
message!(Destroy, about | it | tags!(it.0));
message!(Forget, about | it | tags!(it.0));
message!(Usage => Option<ResourceStatistics>, about |it| tags!(it.0));

//! Isolators: each is an actor that confines or measures one aspect of every container.
//!
//! This crate is internal to mesolith. To add an isolator, implement [`Isolation`] in a file of its own and add a
//! line to [`create`].

mod actor;
mod posix;
mod setup;
mod subject;

use std::io;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use process::{Recipient, message};
use protocol::v1::ResourceStatistics;
use protocol::v1::task_status::Reason;
use protocol::{ContainerId, Resources, tags};

pub use actor::{Cleanup, Isolate, Isolator, Prepare, Recover, Update, Usage};
pub use setup::Setup;
pub use subject::{Limits, PersistentVolume, Subject};

/// The isolator that `--isolation` calls `name`.
pub fn create(name: &str) -> Option<Box<dyn Isolation>> {
    Some(match name {
        "posix/cpu" => Box::new(posix::Meter::new(posix::cpu)),
        "posix/mem" => Box::new(posix::Meter::new(posix::memory)),
        _ => return None,
    })
}

#[derive(Debug, thiserror::Error)]
#[error("{action}: {cause}")]
pub struct IsolatorError {
    pub action: String,
    pub cause: io::Error,
}

pub type Step<T> = LocalBoxFuture<'static, Result<T, IsolatorError>>;

pub fn done<T: 'static>(value: T) -> Step<T> {
    ready(Ok(value)).boxed_local()
}

/// A container has broken a limit, and must be destroyed.
#[derive(Clone, Debug, PartialEq)]
pub struct Limitation {
    pub container: ContainerId,
    pub resources: Resources,
    pub reason: Reason,
    pub message: String,
}
message!(Limitation, about | it | tags!(it.container));

/// The life of a container, as one isolator sees it: `prepare`, `isolate`, and always `cleanup`.
pub trait Isolation {
    /// Takes up the containers that outlived the agent, and returns every one for which it holds anything.
    fn recover(&mut self, running: &[(Subject, u32)], alarm: Recipient<Limitation>) -> Step<Vec<ContainerId>>;

    /// Called before the container has a process. It adds to what the isolators before it want of the launch.
    fn prepare(&mut self, _container: &Subject, setup: Setup) -> Step<Setup> {
        done(setup)
    }

    /// Called while the container's first process is held, before it runs the command.
    fn isolate(&mut self, container: &ContainerId, pid: u32) -> Step<()>;

    /// The resources, limits or volumes of a container that was prepared or recovered have changed.
    fn update(&mut self, _container: &Subject) -> Step<()> {
        done(())
    }

    /// The figures that this isolator measures. The others are left unset.
    fn usage(&mut self, _container: &ContainerId) -> Step<ResourceStatistics> {
        done(ResourceStatistics::default())
    }

    /// Releases whatever is held for the container. It is retried if it fails, and succeeds if nothing is held.
    fn cleanup(&mut self, container: &ContainerId) -> Step<()>;
}

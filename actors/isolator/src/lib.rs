//! Isolators: each is an actor that confines or measures one aspect of every container.
//!
//! An isolator holds what must be cleaned up, such as a cgroup, and writes all else into a [`Setup`]. The container's
//! first process [`enact`]s that on itself, so its mounts and namespaces end with it and cannot leak.
//!
//! This crate is internal to mesolith. To add an isolator, describe it as a `Kind` in a file of its own and add a line
//! to the list in `catalogue.rs`.

mod actor;
mod catalogue;
mod cgroups;
mod disk;
mod docker;
pub mod enact;
mod error;
mod filesystem;
pub mod gpu;
mod linux;
mod namespaces;
mod network;
mod paths;
mod posix;
pub mod settings;
mod setup;
mod subject;
mod sys;
mod volume;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use process::{Recipient, message};
use protocol::v1::task_status::Reason;
use protocol::v1::{NetworkInfo, ResourceStatistics};
use protocol::{ContainerId, Resources, tags};

pub use actor::{Cleanup, Isolate, Isolator, Networks, Prepare, Recover, Update, Usage};
pub use catalogue::{Isolators, Selection, SelectionError, Unmet, check_demands};
pub use cgroups::foreign::measure_by_pid;
pub use cgroups::{Cgroup, Hierarchy};
pub use error::IsolatorError;
pub use network::ports::ports_in;
pub use settings::Settings;
pub use setup::Setup;
pub use subject::{Image, Limits, PersistentVolume, Subject};

type Result<T, E = IsolatorError> = std::result::Result<T, E>;

pub type Step<T> = LocalBoxFuture<'static, Result<T>>;

pub fn done<T: 'static>(value: T) -> Step<T> {
    at_once(Ok(value))
}

fn at_once<T: 'static>(result: Result<T>) -> Step<T> {
    ready(result).boxed_local()
}

fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Step<T> {
    process::briefly(work).boxed_local()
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

/// The life of a container, as one isolator sees it: `prepare`, `isolate`, any `update`s, and always `cleanup`. A
/// parent is prepared before its nested containers, and cleaned up after them.
pub trait Isolation {
    /// Takes up the containers that outlived the agent, and returns every one for which it holds anything.
    fn recover(&mut self, _running: &[(Subject, u32)], _alarm: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        done(Vec::new())
    }

    /// Called before the container has a process. It adds to what the isolators before it want of the launch.
    fn prepare(&mut self, _container: &Subject, setup: Setup) -> Step<Setup> {
        done(setup)
    }

    /// Called while the container's first process is held, in its namespaces but before it runs the command.
    fn isolate(&mut self, _container: &ContainerId, _pid: u32) -> Step<()> {
        done(())
    }

    /// The resources, limits or volumes of a container that was prepared or recovered have changed.
    fn update(&mut self, _container: &Subject) -> Step<()> {
        done(())
    }

    /// The figures that this isolator measures. The others are left unset.
    fn usage(&mut self, _container: &ContainerId) -> Step<ResourceStatistics> {
        done(ResourceStatistics::default())
    }

    /// The networks to which this isolator has attached the container, with its addresses.
    fn networks(&self, _container: &ContainerId) -> Vec<NetworkInfo> {
        Vec::new()
    }

    /// Releases whatever is held for the container. It is retried if it fails, and succeeds if nothing is held.
    fn cleanup(&mut self, _container: &ContainerId) -> Step<()> {
        done(())
    }
}

/// An isolator that holds nothing and does no I/O: it only has a say in the launch.
fn rule(say: impl Fn(&Subject, &mut Setup) -> Result<()> + 'static) -> Result<Box<dyn Isolation>> {
    struct Rule<F>(F);

    impl<F: Fn(&Subject, &mut Setup) -> Result<()>> Isolation for Rule<F> {
        fn prepare(&mut self, container: &Subject, mut setup: Setup) -> Step<Setup> {
            at_once(self.0(container, &mut setup).map(|()| setup))
        }
    }

    Ok(Box::new(Rule(say)))
}

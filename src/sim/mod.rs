//! A whole cluster in one thread, on virtual time.
//!
//! The master, allocator, agents and containerizers are the real ones. The network, disks and kernels are fakes that
//! can fail on command. One seed gives one run, and the cluster's invariants are checked throughout.
//!
//! ```
//! use std::time::Duration;
//!
//! use mesolith::client::{Event, v1};
//! use mesolith::sim::{Fault, Simulation};
//!
//! Simulation::new(7).agents(1, "cpus:4;mem:4096").run(async |cluster| {
//!     let mut scheduler = cluster.client().subscribe(v1::FrameworkInfo::default()).await.unwrap();
//!     assert!(matches!(scheduler.next_event().await, Ok(Event::Offers(_))));
//!
//!     cluster.inject(Fault::Partition { agent: 0, lasting: Duration::from_secs(600) });
//!     cluster.advance(Duration::from_secs(120)).await;
//!     assert!(matches!(scheduler.next_event().await, Ok(Event::Rescind(_))));
//! })?;
//! # Ok::<(), mesolith::sim::Error>(())
//! ```

#![warn(missing_docs)]

mod behaviour;
mod cast;
mod faults;
mod invariants;
mod operator;
mod players;
pub(crate) mod replay;
pub(crate) mod report;
#[cfg(test)]
mod rig;
pub(crate) mod scenario;
mod simulation;
#[cfg(test)]
mod tests;
mod watch;
pub(crate) mod workload;
mod world;

pub use behaviour::Behaviour;
pub use faults::{Fault, Step};
pub use simulation::{Cluster, Error, Simulation};
pub use watch::Violation;

/// Everything that a simulation draws comes from one of these.
pub(crate) type Random = rand::rngs::Xoshiro256PlusPlus;

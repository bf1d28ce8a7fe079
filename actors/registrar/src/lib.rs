//! The registry, which is what the master must still know after a restart, and the election of the one master that
//! may write it. A change is durable before it takes effect.
//!
//! This crate is internal to mesolith.

mod actor;
pub mod backup;
mod leadership;
mod punctual;
mod registry;
pub mod zookeeper;

pub use actor::{Change, GetMetrics, GetRecords, Recovered, Registrar};
pub use leadership::{Leadership, Standing};
pub use punctual::{Overdue, punctual};
pub use registry::{AgentEntry, FORMAT, Maintenance, Registry, RegistryError};

//! What mesolith's parts and clients say to each other: Mesos's v1 schema in JSON and protobuf, ids, roles,
//! resources, and the messages between master and agent.
//!
//! This crate is internal to mesolith, and does no I/O.

pub mod attributes;
pub mod authorization;
pub mod duration;
pub mod environment;
mod executor;
pub mod exit;
mod framework;
pub mod ids;
pub mod link;
pub mod metrics;
pub mod operation;
pub mod quota;
pub mod resources;
mod role;
pub mod secrets;
mod shared_text;
mod status;
mod task;
pub mod wire;

pub use executor::{Executor, ExecutorKey};
pub use framework::{Capabilities, Capability, Framework, FrameworkError};
pub use ids::{AgentId, ContainerId, ExecutorId, FrameworkId, OfferId, TaskId};
pub use resources::{Quantities, Resources, Scalar};
pub use role::{Role, RoleError};
pub use status::Status;
pub use task::{Task, TaskDetails, TaskEncoder, TaskKey};
pub use wire::generated::mesos::{v0, v1};

/// The release of Mesos whose behaviour clients get. They parse it, so it is digits and dots only.
pub const MESOS_VERSION: &str = "1.11.0";

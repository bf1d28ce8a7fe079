//! Who is offered what: hierarchical, weighted dominant resource fairness, driven by events rather than ticks.
//!
//! This crate is internal to mesolith, and does no I/O.

mod actor;
mod agents;
mod books;
mod config;
mod constraints;
mod decision;
mod explain;
mod filters;
pub mod messages;
mod metrics;
mod policy;
mod quota;
mod round;
#[cfg(test)]
mod tests;
mod tree;

pub use actor::Allocator;
pub use config::{Config, Minimum};
pub use constraints::{ConstraintError, Constraints};
pub use explain::{Explanation, Obstacle};

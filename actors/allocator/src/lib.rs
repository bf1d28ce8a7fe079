//! Who is offered what: hierarchical, weighted dominant resource fairness, driven by events rather than ticks.
//!
//! This crate is internal to mesolith, and does no I/O.

mod actor;
mod agents;
mod books;
mod config;
mod decision;
mod filters;
pub mod messages;
mod quota;
mod round;
mod tree;

pub use actor::Allocator;
pub use config::{Config, Minimum};
pub use quota::Quota;

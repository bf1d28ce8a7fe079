//! Mesos's v0 protocol, which the drivers in libmesos speak, as an adapter over [`crate::api`].
//!
//! A message is a POST to a named process. Its answer is another POST, on a connection that we open to the sender.
//! The adapter turns messages into v1 calls and v1 events into messages, and decides nothing about the cluster.

mod executors;
pub mod frame;
mod message;
mod pid;
mod port;
mod post;
mod schedulers;

pub use self::frame::opens_with_message;
pub use self::port::Port;
#[cfg(test)]
pub use self::{post::Post, schedulers::Authentication};

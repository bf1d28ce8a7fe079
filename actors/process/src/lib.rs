//! mesolith's libprocess: actors on actix that behave the same on a real clock and on a virtual one.
//!
//! This crate is internal to mesolith, and knows nothing of clusters.
//!
//! A [`Node`] is one daemon. Its actors implement [`Handle`] for each [`Message`] they take, and are reached through
//! a [`Pid`]. Every message travels in an envelope that keeps order, carries the sender's [trace](trace::Context),
//! and is handled even if the sender has stopped waiting.

mod actor;
pub mod encoding;
pub mod link;
mod mailbox;
mod message;
mod node;
pub mod observer;
pub mod recorder;
pub mod runtime;
pub mod store;
mod task;
pub mod testing;
pub mod time;
pub mod trace;

pub use actor::{Context, Timer};
pub use mailbox::{Discarded, Pid, Recipient};
pub use message::{Answer, Handle, Later, Message};
pub use node::Node;
pub use task::{Guard, blocking, briefly, detach, spawn};

/// A hash map whose order depends only on the insertions and removals made, so that a run can be replayed.
pub type Map<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;

/// The set that goes with [`Map`].
pub type Set<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;

//! The supervisor: a small process beside each container, which holds what must outlive the agent.
//!
//! It is forked from the agent's nursery, and runs no async runtime. It starts the container, adopts and reaps its
//! processes, carries a kill through from SIGTERM to SIGKILL, and keeps the exit status until an agent has stored it.
//! If the agent stays away too long, it ends the container. It also holds terminals, rotates logs, and serves the clients
//! that attach through the agent. For a Docker container it does the same through the engine.

mod attach;
mod child;
mod daemon;
mod family;
mod files;
mod follower;
mod gate;
mod launcher;
mod limits;
mod linux;
mod log;
mod nursery;
mod relay;
mod stdio;
mod supply;
mod vfork;
mod wire;

pub use files::Folders;
pub use launcher::Supervisors;
pub use limits::raise_descriptor_limit;
pub use nursery::{NAME, main};

//! The isolators that give a container its own view of processes, and of what they share.

pub mod ipc;
pub mod pid;

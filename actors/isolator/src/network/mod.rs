//! The isolators for networks: one gives a container its own, the other watches those on the host's.

pub mod cni;
pub mod ports;

//! The isolators that need neither root nor the Linux launcher.

pub mod meter;
pub mod rlimits;

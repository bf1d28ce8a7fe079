//! What the fetcher and the provisioner have in common: downloading, and unpacking archives that nobody vouches for.
//!
//! This crate is internal to mesolith.

mod archive;
mod flights;
pub mod testing;
mod tree;
pub mod unverified;
pub mod web;

pub use archive::{Attributes, Kind, Member, UnpackError, decompress, member_path, read_tar};
pub use flights::Flights;
pub use tree::{Fidelity, Tree};

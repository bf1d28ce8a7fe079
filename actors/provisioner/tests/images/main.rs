//! The real provisioner, on a scratch folder, with a registry on loopback or a folder of archives.

#![allow(clippy::unwrap_used, clippy::disallowed_methods, reason = "these are tests, on the real clock")]

mod archives;
mod layers;
mod registry;
mod rig;
mod store;

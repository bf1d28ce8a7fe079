//! The isolators that limit what a task may ask of the kernel.

pub mod capabilities;
pub mod devices;
pub mod nnp;
pub mod seccomp;

use crate::Result;
use crate::error::refusal;

fn require_root() -> Result<()> {
    if rustix::process::geteuid().is_root() { Ok(()) } else { Err(refusal("the agent", "it is not root")) }
}

//! NVIDIA GPUs: which there are, who holds each, and the `gpu/nvidia` isolator.

mod allocator;
mod discovery;
mod driver;
mod gate;
mod nvidia;
mod register;

use std::fmt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use process::Pid;
use protocol::Resources;

pub use self::allocator::{Allocate, Audit, GpuAllocator, Held, Holders, Register, Release};
pub use self::discovery::{Choice, Inventory};
pub use self::driver::Driver;
pub(crate) use self::gate::KIND;
pub use self::nvidia::{Gate, Nvidia};
pub use self::register::RegisterFile;
use crate::Result;
use crate::error::{at_path, refusal};

pub const NAME: &str = "gpu/nvidia";

/// A character device: a GPU, or one through which the driver is reached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device {
    pub path: PathBuf,
    pub number: u64,
}

impl Device {
    fn at(path: PathBuf) -> Result<Self> {
        let found = path.metadata().map_err(at_path("find the device", &path))?;
        if !found.file_type().is_char_device() {
            return Err(refusal(path.display(), "it is not a character device"));
        }
        Ok(Self { path, number: found.rdev() })
    }
}

/// An agent's GPUs, as both of its containerizers see them.
#[derive(Clone)]
pub struct Pool {
    pub allocator: Pid<GpuAllocator>,
    pub inventory: Arc<Inventory>,
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inventory.fmt(f)
    }
}

/// How many GPUs there are among these resources.
pub fn count_in(resources: &Resources) -> usize {
    resources.amount("gpus").thousandths().div_ceil(1000).try_into().unwrap_or(usize::MAX)
}

//! Making a writable root from layers, and taking it away. All of it blocks.
//!
//! Each root has a folder of its own, which holds `rootfs` and whatever else its backend needs.

mod copy;
mod overlay;
mod remove;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::remove::remove_tree;
use crate::ProvisionError;
use crate::error::{PathError, at};

const ROOTFS: &str = "rootfs";

/// How layers become one tree. Mesos calls this the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layering {
    Overlay,
    Copy,
}

impl Layering {
    pub fn name(self) -> &'static str {
        match self {
            Self::Overlay => "overlay",
            Self::Copy => "copy",
        }
    }

    /// An overlay if one can be mounted in `folder`. Kernel, rights and filesystem all have a say, so it is tried.
    pub(crate) fn best(folder: &Path) -> Result<Self, PathError> {
        let empty = folder.join("empty");
        remove(folder)?;
        fs::create_dir_all(&empty).map_err(at(&empty))?;
        let trial = Self::Overlay.make(folder, &[empty], &CancellationToken::new());
        remove(folder)?;
        Ok(if trial.is_ok() { Self::Overlay } else { Self::Copy })
    }

    /// `layers` go from the bottom up. Returns the root.
    pub(crate) fn make(
        self,
        folder: &Path,
        layers: &[PathBuf],
        unwanted: &CancellationToken,
    ) -> Result<PathBuf, ProvisionError> {
        let root = folder.join(ROOTFS);
        make_open(&root)?;
        match self {
            Self::Overlay => overlay::mount(folder, layers)?,
            Self::Copy => layers.iter().try_for_each(|layer| copy::apply(layer, &root, unwanted))?,
        }
        Ok(root)
    }
}

/// It does not matter which backend made it, or how far that came.
pub fn remove(folder: &Path) -> Result<(), PathError> {
    overlay::unmount(&folder.join(ROOTFS))?;
    remove_tree(folder)
}

/// Whatever the agent's umask, every user of the container must get through its root.
fn make_open(folder: &Path) -> Result<(), PathError> {
    fs::create_dir(folder).and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755))).map_err(at(folder))
}

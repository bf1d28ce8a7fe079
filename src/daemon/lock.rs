//! One daemon to a work dir.

use std::fs::{File, TryLockError};
use std::path::Path;

use super::{DaemonError, cannot};

/// The kernel lets go of it when the process ends, however that is.
#[must_use = "dropping it unlocks the work dir"]
pub struct WorkDirLock {
    _folder: File,
}

impl WorkDirLock {
    /// The folder itself is locked, so there is no file to leave behind, or to delete from under a daemon.
    pub fn take(work_dir: &Path) -> Result<Self, DaemonError> {
        let action = format!("lock the work dir {}", work_dir.display());
        let folder = File::open(work_dir).map_err(cannot(&action))?;
        match folder.try_lock() {
            Ok(()) => Ok(Self { _folder: folder }),
            Err(TryLockError::WouldBlock) => Err(DaemonError::SharedWorkDir(work_dir.to_owned())),
            Err(TryLockError::Error(cause)) => Err(cannot(action)(cause)),
        }
    }
}

//! The overlay backend: the store's layers, with a folder on top that takes the container's writes.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::mount::{self, MntFlags, MsFlags};
use nix::sched::{CloneFlags, unshare};

use super::{ROOTFS, make_open};
use crate::ProvisionError;
use crate::error::{PathError, at};
use crate::layer::OPAQUE_ATTRIBUTE;

pub fn mount(folder: &Path, layers: &[PathBuf]) -> Result<(), ProvisionError> {
    ["upper", "work"].iter().try_for_each(|name| make_open(&folder.join(name)))?;
    // overlayfs does not heed the attribute on a layer's own root.
    let bottom = layers.iter().rposition(|layer| matches!(xattr::get(layer, OPAQUE_ATTRIBUTE), Ok(Some(_))));
    // All options must fit in one page, so each layer goes by a link with a short name, relative to `folder`.
    let mut names = Vec::new();
    for (number, layer) in layers.iter().enumerate().skip(bottom.unwrap_or(0)).rev() {
        symlink(layer, folder.join(number.to_string())).map_err(at(folder))?;
        names.push(number.to_string());
    }
    // No root outlives a crash of the host, so nothing need be synced. Otherwise each unmount would sync the whole disk.
    let options = format!("lowerdir={},upperdir=upper,workdir=work,volatile", names.join(":"));
    let mount = || {
        // This thread alone changes its working directory.
        unshare(CloneFlags::CLONE_FS)?;
        nix::unistd::chdir(folder)?;
        io::Result::Ok(mount::mount(Some("overlay"), ROOTFS, Some("overlay"), MsFlags::empty(), Some(&*options))?)
    };
    let mounted = std::thread::scope(|scope| {
        std::thread::Builder::new()
            .spawn_scoped(scope, mount)?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    mounted.map_err(|cause| ProvisionError::Mount { path: folder.join(ROOTFS), cause })
}

/// It succeeds if nothing is mounted there. An agent that may not unmount has mounted nothing.
pub fn unmount(root: &Path) -> Result<(), PathError> {
    match mount::umount2(root, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
        Ok(()) | Err(Errno::EINVAL | Errno::ENOENT | Errno::EPERM) => Ok(()),
        Err(error) => Err(at(root)(error)),
    }
}

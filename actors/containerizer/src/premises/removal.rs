//! Removing a tree that a task has made, and nothing outside it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// A folder that is being emptied.
struct Level {
    folder: Dir,
    name: OsString,
    /// What is still to be removed from it.
    entries: Vec<OsString>,
}

/// Removes `name` from `parent`, with all below it. Links are removed, not followed, and whatever has something
/// mounted on it is left alone. It removes all that it can, and then returns the first error.
pub fn remove_tree(parent: &File, name: &OsStr) -> io::Result<()> {
    let (mut levels, mut outcome) = (Vec::<Level>::new(), Ok(()));
    let mut next = Some(name.to_owned());
    loop {
        let emptied = if next.is_none() { levels.pop() } else { None };
        let above = levels.last().map_or(parent.as_fd(), |level| level.folder.as_fd());
        let (name, step) = match (next, emptied) {
            (Some(name), _) => (name.clone(), remove_or_enter(above, name)),
            (None, Some(Level { name, .. })) => {
                let removed = unlinkat(above, name.as_os_str(), UnlinkatFlags::RemoveDir);
                (name, removed.map(|()| None))
            }
            (None, None) => return outcome,
        };
        match step {
            Ok(entered) => levels.extend(entered),
            Err(Errno::ENOENT) => {}
            Err(cause) => outcome = outcome.and_then(|()| Err(explain(&name, cause))),
        }
        next = levels.last_mut().and_then(|level| level.entries.pop());
    }
}

/// The kernel refuses to remove a mount point before it looks whether that is empty. So a folder of which it says
/// "not empty" has nothing mounted on it, not even from the same filesystem.
fn remove_or_enter(parent: impl AsFd + Copy, name: OsString) -> nix::Result<Option<Level>> {
    let removed = match unlinkat(parent, name.as_os_str(), UnlinkatFlags::NoRemoveDir) {
        Err(Errno::EISDIR) => unlinkat(parent, name.as_os_str(), UnlinkatFlags::RemoveDir),
        removed => removed,
    };
    match removed {
        Err(Errno::ENOTEMPTY | Errno::EEXIST) => enter(parent, name).map(Some),
        removed => removed.map(|()| None),
    }
}

/// An agent that is not root owns its tasks' folders, but they may have taken its rights to them away.
fn enter(parent: impl AsFd + Copy, name: OsString) -> nix::Result<Level> {
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let open = || Dir::openat(parent, name.as_os_str(), flags, Mode::empty());
    let mut folder = match open() {
        Err(Errno::EACCES) => {
            fchmodat(parent, name.as_os_str(), Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink).and_then(|()| open())?
        }
        opened => opened?,
    };
    // If this was needed and failed, the removals will say so.
    let _ = fchmod(&folder, Mode::S_IRWXU);
    let names = folder.iter().map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    let mut entries = names.collect::<nix::Result<Vec<_>>>()?;
    entries.retain(|name| name != "." && name != "..");
    Ok(Level { folder, name, entries })
}

fn explain(name: &OsStr, cause: Errno) -> io::Error {
    let why = if cause == Errno::EBUSY { "something is mounted there" } else { cause.desc() };
    io::Error::new(io::Error::from(cause).kind(), format!("cannot remove {name:?}: {why}"))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn locked_and_deep_folders_go_but_what_links_lead_to_stays() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        for path in ["volume/data", "sandbox/locked/inner", &format!("sandbox/{}", "d/".repeat(200))] {
            fs::create_dir_all(at(path)).unwrap();
        }
        symlink(at("volume"), at("sandbox/locked/link")).unwrap();
        fs::set_permissions(at("sandbox/locked"), Permissions::from_mode(0o000)).unwrap();

        for _ in 0..2 {
            remove_tree(&File::open(folder.path()).unwrap(), "sandbox".as_ref()).unwrap();
            assert!(!at("sandbox").exists() && at("volume/data").exists());
        }
    }
}

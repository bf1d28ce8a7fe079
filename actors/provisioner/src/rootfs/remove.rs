//! Removing a tree that a container has had its way with.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::error::{PathError, at};

/// It follows no link and crosses no mount, and no depth exhausts its stack or its descriptors. Nothing else may be
/// changing the tree. One that is gone already is no error.
pub fn remove_tree(path: &Path) -> Result<(), PathError> {
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
    match File::open(parent).and_then(|parent| remove_in(parent.into(), name.to_owned())) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            Err(at(path)(io::Error::other("something is still mounted in it")))
        }
        outcome => outcome.map_err(at(path)),
    }
}

fn remove_in(mut here: OwnedFd, name: OsString) -> io::Result<()> {
    let how = OpenHow::new()
        .flags(OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_XDEV | ResolveFlag::RESOLVE_NO_SYMLINKS);
    // What is left in this folder; and for each above it, the name that we came down by and what is left there.
    let (mut left, mut above) = (vec![name], Vec::new());
    loop {
        if let Some(name) = left.pop() {
            match unlinkat(&here, &*name, UnlinkatFlags::NoRemoveDir) {
                Err(Errno::EISDIR) => {
                    here = openat2(&here, &*name, how)?;
                    let entries = fs::read_dir(format!("/proc/self/fd/{}", here.as_raw_fd()))?;
                    let names = entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
                    above.push((name, std::mem::replace(&mut left, names)));
                }
                outcome => outcome?,
            }
        } else if let Some((name, rest)) = above.pop() {
            (here, left) = (openat2(&here, "..", how)?, rest);
            unlinkat(&here, &*name, UnlinkatFlags::RemoveDir)?;
        } else {
            return Ok(());
        }
    }
}

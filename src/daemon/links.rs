//! Symbolic links in a sandbox that tasks may be at work in. No link of theirs is ever followed on the way.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};

/// Makes `path` a link, in place of any link that is there. New folders on the way belong to the sandbox's owner.
pub fn make(sandbox: &Path, path: &Path, target: &Path) -> io::Result<()> {
    let (folder, name) = descend(sandbox, path)?;
    remove_in(&folder, name)?;
    Ok(symlinkat(target, &folder, name)?)
}

/// Anything but a link is left alone.
pub fn remove(sandbox: &Path, path: &Path) -> io::Result<()> {
    descend(sandbox, path).and_then(|(folder, name)| remove_in(&folder, name))
}

fn remove_in(folder: &File, name: &OsStr) -> io::Result<()> {
    if readlinkat(folder, name).is_ok() {
        unlinkat(folder, name, UnlinkatFlags::NoRemoveDir)?;
    }
    Ok(())
}

/// The folder that holds `path`, which has only plain names, and its name in there.
fn descend<'a>(sandbox: &Path, path: &'a Path) -> io::Result<(File, &'a OsStr)> {
    let (mut folder, name) = (File::open(sandbox)?, path.file_name().ok_or(io::ErrorKind::InvalidInput)?);
    let owner = folder.metadata()?;
    for part in path.parent().into_iter().flatten() {
        let is_new = match mkdirat(&folder, part, Mode::from_bits_truncate(0o755)) {
            Err(Errno::EEXIST) => false,
            made => made.map(|()| true)?,
        };
        folder =
            openat(&folder, part, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?.into();
        if is_new {
            fchown(&folder, Some(owner.uid()), Some(owner.gid()))?;
        }
    }
    Ok((folder, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_never_made_through_another_or_over_a_file() {
        let [sandbox, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let make = |path: &str, target: &Path| make(sandbox.path(), path.as_ref(), target);
        make("a/b", "first".as_ref()).unwrap();
        make("a/b", outside.path()).unwrap();
        assert_eq!(sandbox.path().join("a/b").read_link().unwrap(), outside.path());
        assert!(make("a/b/c/d", "x".as_ref()).is_err() && outside.path().read_dir().unwrap().next().is_none());

        std::fs::write(sandbox.path().join("file"), "kept").unwrap();
        assert!(make("file", "x".as_ref()).is_err());
        ["file", "a/b"].iter().for_each(|path| remove(sandbox.path(), path.as_ref()).unwrap());
        assert!(sandbox.path().join("file").exists() && !sandbox.path().join("a/b").exists());
    }
}

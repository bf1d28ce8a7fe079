//! Paths through folders that a task or an image controls, and in which any part may be a symbolic link.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Folder,
    File,
}

/// Where an absolute path leads, whether or not there is anything. Links are followed by their text alone, so the
/// magic ones in `/proc` cannot lead out of this process's root.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let (mut resolved, mut rest, mut links) = (PathBuf::from("/"), path.to_owned(), 0);
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { return Ok(resolved) };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::ParentDir => _ = resolved.pop(),
            Component::CurDir => {}
            part => resolved.push(part),
        }
        match resolved.read_link() {
            Ok(_) if links == MOST_LINKS => return Err(Errno::LOOP.into()),
            Ok(text) => {
                resolved.pop();
                (after, links) = (text.join(after), links + 1);
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidInput) => {}
            Err(error) => return Err(error),
        }
        rest = after;
    }
}

/// Opens a resolved path, and fails if a link has been slipped into it since.
pub fn open_exact(path: &Path) -> io::Result<OwnedFd> {
    Ok(fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// Like [`open_exact`], but makes what is missing. Each new part belongs to the owner of the folder that it is in.
pub fn open_or_make(path: &Path, shape: Shape) -> io::Result<OwnedFd> {
    let (folder, name) = match (open_exact(path), path.parent().zip(path.file_name())) {
        (Err(error), Some(place)) if error.kind() == ErrorKind::NotFound => place,
        (opened, _) => return opened,
    };
    let folder = open_or_make(folder, Shape::Folder)?;
    let made = match shape {
        Shape::Folder => fs::mkdirat(&folder, name, Mode::from(0o755)),
        Shape::File => fs::mknodat(&folder, name, fs::FileType::RegularFile, Mode::from(0o644), 0),
    };
    match made {
        // Another task of the group was quicker.
        Err(Errno::EXIST) => return open_exact(path),
        made => made?,
    }
    let made = open_exact(path)?;
    let (owner, maker) = (fs::fstat(&folder)?, fs::fstat(&made)?);
    if owner.st_uid != maker.st_uid {
        let (user, group) = (Uid::from_raw(owner.st_uid), Gid::from_raw(owner.st_gid));
        fs::chownat(&made, "", Some(user), Some(group), AtFlags::EMPTY_PATH)?;
    }
    Ok(made)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_even_to_what_is_not_there() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        std::fs::create_dir(top.join("a")).unwrap();
        symlink("../b/c", top.join("a/relative")).unwrap();
        symlink(top.join("a"), top.join("absolute")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        assert_eq!(resolve(&top.join("absolute/./relative/../d")).unwrap(), top.join("b/d"));
        assert_eq!(resolve(Path::new("/../..")).unwrap(), Path::new("/"));
        assert_eq!(resolve(&top.join("loop")).unwrap_err().raw_os_error(), Some(libc::ELOOP));
    }

    #[test]
    fn nothing_is_made_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        open_or_make(&top.join("a/b/file"), Shape::File).unwrap();
        symlink("a", top.join("link")).unwrap();
        assert!(top.join("a/b/file").is_file());
        assert!(open_or_make(&top.join("link/new"), Shape::Folder).is_err() && !top.join("a/new").exists());
    }
}

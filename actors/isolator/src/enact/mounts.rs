//! A container's mounts. Each source is first opened as a detached tree, while the host's paths can be reached. Each
//! target is looked up only after the change of root, so no link in an image can lead it out.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::thread::{UnshareFlags, move_into_link_name_space};

use super::{join, open_process, root};
use crate::error::{at_path, cannot};
use crate::paths::{self, Shape};
use crate::setup::{Mount, Source};
use crate::{Result, Setup, sys};

/// A mount, and its source ready to be attached.
pub type Opened<'a> = (&'a Mount, OwnedFd);

/// Opens the sources that only the parent container has, by paying its mount namespace a visit.
pub fn borrow_from_parent(setup: &Setup, visit: impl FnOnce() -> Result<()>) -> Result<Vec<Opened<'_>>> {
    let is_parents = |source: &Source| matches!(source, Source::Parent(_));
    if !setup.mounts.iter().any(|mount| is_parents(&mount.source)) {
        return Ok(Vec::new());
    }
    let home = File::open("/proc/self/ns/mnt").map_err(cannot("open the host's mount namespace"))?;
    visit()?;
    let opened = open_all(&setup.mounts, Path::new("/"), is_parents)?;
    move_into_link_name_space(home.as_fd(), None).map_err(cannot("return to the host's mount namespace"))?;
    Ok(opened)
}

/// To be called in a new mount namespace.
pub fn mount_all<'a>(setup: &'a Setup, sandbox: &Path, mut opened: Vec<Opened<'a>>) -> Result<()> {
    // What is opened before the namespace stops propagating to the host goes on doing so.
    opened.extend(open_all(&setup.mounts, sandbox, |source| matches!(source, Source::Bidirectional(_)))?);
    mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .map_err(cannot("keep the container's mounts from the host"))?;
    let is_left = |source: &Source| !matches!(source, Source::Bidirectional(_) | Source::Parent(_));
    opened.extend(open_all(&setup.mounts, sandbox, is_left)?);
    if let Some(root) = &setup.root {
        root::change_to(root, &setup.devices)?;
    }
    let own_ground = if setup.root.is_some() { Path::new("/") } else { sandbox };
    // Outer mounts first, or they would hide the inner ones.
    opened.sort_by_key(|(mount, _)| mount.target.components().count());
    opened.iter().try_for_each(|(mount, tree)| attach(tree, &mount.target, own_ground))
}

/// Changes the mounts of a container that is running. Their sources must be the host's.
pub fn amend(pid: u32, added: &[Mount], removed: &[Mount], own_ground: &Path) -> Result<()> {
    let visit = || {
        let opened = open_all(added, own_ground, |_| true)?;
        let enter = sys::unshare(UnshareFlags::FS).and_then(|()| join(&open_process(pid)?, UnshareFlags::NEWNS));
        enter.map_err(cannot("enter the container's mount namespace"))?;
        for Mount { target, .. } in removed {
            let unmount = |path| Ok(mount::unmount(path, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?);
            paths::resolve(target).and_then(unmount).map_err(at_path("unmount", target))?;
        }
        opened.iter().try_for_each(|(mount, tree)| attach(tree, &mount.target, own_ground))
    };
    // On a thread of its own, which takes the namespace with it when it ends.
    std::thread::scope(|scope| scope.spawn(visit).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn open_all<'a>(mounts: &'a [Mount], sandbox: &Path, is_due: impl Fn(&Source) -> bool) -> Result<Vec<Opened<'a>>> {
    let due = mounts.iter().filter(|mount| is_due(&mount.source));
    due.map(|mount| Ok((mount, open(mount, sandbox)?))).collect()
}

pub fn open(mount: &Mount, sandbox: &Path) -> Result<OwnedFd> {
    let open = || {
        let tree = match &mount.source {
            Source::Host(path) | Source::Bidirectional(path) => {
                clone_tree(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.as_fd())
            }
            Source::Exact(path) => clone_tree(paths::open_exact(path)?.as_fd()),
            Source::Parent(path) => clone_tree(paths::open_exact(&paths::resolve(path)?)?.as_fd()),
            Source::Filesystem { kind, options } => new_filesystem(kind, options),
            Source::Secret(content) => file_in_memory(content, sandbox),
        }?;
        if mount.is_read_only {
            sys::make_read_only(tree.as_fd())?;
        }
        io::Result::Ok(tree)
    };
    open().map_err(at_path("open what is to be mounted at", &mount.target))
}

pub fn clone_tree(place: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    Ok(mount::open_tree(place, "", flags | OpenTreeFlags::AT_EMPTY_PATH)?)
}

fn new_filesystem(kind: &str, options: &[String]) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    let mut attributes = MountAttrFlags::MOUNT_ATTR_NOSUID;
    mount::fsconfig_set_string(&context, "source", kind)?;
    for option in options {
        match option.split_once('=') {
            Some((name, value)) => mount::fsconfig_set_string(&context, name, value)?,
            None if option == "nodev" => attributes |= MountAttrFlags::MOUNT_ATTR_NODEV,
            None if option == "noexec" => attributes |= MountAttrFlags::MOUNT_ATTR_NOEXEC,
            None => mount::fsconfig_set_flag(&context, option.as_str())?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

fn file_in_memory(content: &[u8], sandbox: &Path) -> io::Result<OwnedFd> {
    // Only what is attached somewhere can be cloned. Any folder that no task can touch will do for a moment.
    const STAGE: &str = "/proc";
    let (memory, owner) = (new_filesystem("tmpfs", &["nodev".to_owned()])?, fs::metadata(sandbox)?);
    let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(&memory, "secret", flags, Mode::from(0o600))?);
    file.write_all(content)?;
    fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    mount::move_mount(&memory, "", CWD, STAGE, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    let tree = clone_tree(file.as_fd())?;
    mount::unmount(STAGE, UnmountFlags::DETACH)?;
    Ok(tree)
}

/// A mount point that is missing is made only on the container's own ground, and never elsewhere on the host.
pub fn attach(tree: &OwnedFd, target: &Path, own_ground: &Path) -> Result<()> {
    let attach = || {
        let is_folder = FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir();
        let place = match paths::resolve(target)? {
            place if place.parent().is_none() => return Err(io::Error::other("it is the root")),
            place if !place.starts_with(own_ground) => paths::open_exact(&place)?,
            place => paths::open_or_make(&place, if is_folder { Shape::Folder } else { Shape::File })?,
        };
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        Ok(mount::move_mount(tree, "", place, "", flags)?)
    };
    attach().map_err(at_path("mount", target))
}

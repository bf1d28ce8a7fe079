//! Sandboxes on the real disk, and the host's users.
//!
//! A nested sandbox lies in a folder that a task can write, so the way down to it never follows a link.

mod passage;
mod removal;

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use futures::FutureExt;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{Gid, Uid, User, getgrouplist};
use process::blocking;
use protocol::ContainerId;

pub use self::removal::remove_tree;
use crate::host::{HostStep, Identity, Premises};

const NEST: &str = "containers";

/// Where Mesos puts the sandbox of a nested container, or below a work dir that of a standalone one.
pub fn nested_sandbox(parent: &Path, id: &ContainerId) -> PathBuf {
    parent.join(NEST).join(id.name())
}

/// The inverse of [`nested_sandbox`].
fn split_nested(sandbox: &Path) -> Option<(&Path, &OsStr)> {
    let nest = sandbox.parent().filter(|nest| nest.ends_with(NEST))?;
    nest.parent().zip(sandbox.file_name())
}

pub fn at_path(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

pub fn open_sandbox(sandbox: &Path) -> io::Result<File> {
    match split_nested(sandbox) {
        Some((parent, name)) => enter(&enter(&open_sandbox(parent)?, NEST.as_ref())?, name),
        None => File::open(sandbox),
    }
}

fn enter(parent: &File, name: &OsStr) -> io::Result<File> {
    Ok(openat(parent, name, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?.into())
}

fn make_and_enter(parent: &File, name: &OsStr, mode: u32) -> io::Result<File> {
    match mkdirat(parent, name, Mode::from_bits_truncate(mode)) {
        Ok(()) | Err(Errno::EEXIST) => enter(parent, name),
        Err(error) => Err(error.into()),
    }
}

fn make_nested(sandbox: &Path, owner: Option<&Identity>) -> io::Result<()> {
    let (parent, name) = split_nested(sandbox).ok_or(io::ErrorKind::InvalidInput)?;
    let made = make_and_enter(&make_and_enter(&open_sandbox(parent)?, NEST.as_ref(), 0o755)?, name, 0o750)?;
    give(&made, owner)
}

fn remove_nested(sandbox: &Path) -> io::Result<()> {
    let (parent, name) = split_nested(sandbox).ok_or(io::ErrorKind::InvalidInput)?;
    match open_sandbox(parent).and_then(|parent| enter(&parent, NEST.as_ref())) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        nest => remove_tree(&nest?, name),
    }
}

/// Makes `owner` the owner, unless that is who we are.
pub fn give(file: impl std::os::fd::AsFd, owner: Option<&Identity>) -> io::Result<()> {
    owner.filter(|owner| !owner.is_ours()).map_or(Ok(()), |owner| fchown(file, Some(owner.uid), Some(owner.gid)))
}

impl Identity {
    /// Fails unless this process can become that user.
    pub fn of(name: &str) -> io::Result<Self> {
        let unknown = || io::Error::other(format!("the agent's host has no user {name:?}"));
        let user = User::from_name(name)?.ok_or_else(unknown)?;
        if user.uid != Uid::effective() && !Uid::effective().is_root() {
            return Err(io::Error::other(format!(
                "only an agent that is root can run a task as user {name:?}; see --no-switch_user"
            )));
        }
        let mut identity = Self { uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups: Vec::new() };
        // Only a change of user needs them, and to find them takes every source of groups that the host has.
        if !identity.is_ours() {
            identity.groups = getgrouplist(&CString::new(name)?, user.gid)?.into_iter().map(Gid::as_raw).collect();
        }
        Ok(identity)
    }

    pub fn is_ours(&self) -> bool {
        self.uid == Uid::effective().as_raw()
    }
}

pub struct LocalPremises;

impl Premises for LocalPremises {
    fn identify(&self, user: &str) -> HostStep<Identity> {
        let user = user.to_owned();
        blocking(move || Identity::of(&user)).boxed_local()
    }

    fn make_sandbox(&self, sandbox: &Path, owner: Option<&Identity>) -> HostStep<()> {
        let (sandbox, owner) = (sandbox.to_owned(), owner.cloned());
        blocking(move || make_nested(&sandbox, owner.as_ref()).map_err(at_path(&sandbox))).boxed_local()
    }

    fn open_the_way(&self, sandbox: &Path, depth: usize, user: &Identity) -> HostStep<()> {
        let (sandbox, uid) = (sandbox.to_owned(), user.uid);
        blocking(move || {
            let mut around =
                std::iter::successors(split_nested(&sandbox), |(parent, _)| split_nested(parent)).take(depth);
            around.try_for_each(|(parent, _)| {
                open_sandbox(parent).and_then(|it| passage::grant(&it, uid)).map_err(at_path(parent))
            })
        })
        .boxed_local()
    }

    fn remove_sandbox(&self, sandbox: &Path) -> HostStep<()> {
        let sandbox = sandbox.to_owned();
        blocking(move || remove_nested(&sandbox).map_err(at_path(&sandbox))).boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_in_place_of_a_nested_sandbox_is_not_followed() {
        let (parent, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::create_dir(elsewhere.path().join("child")).unwrap();
        symlink(elsewhere.path(), parent.path().join(NEST)).unwrap();
        let sandbox = nested_sandbox(parent.path(), &"parent.child".into());

        assert!(make_nested(&sandbox, None).is_err() && open_sandbox(&sandbox).is_err());
        assert!(remove_nested(&sandbox).is_err() && elsewhere.path().join("child").exists());
    }
}

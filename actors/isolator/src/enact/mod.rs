//! Carrying out a [`Setup`], in the process that is to become the container's first: an [`Entry`], [`restrict`] and,
//! with nothing left to do but `exec`, [`seal`].

#![expect(unsafe_code, reason = "forking")]

pub(crate) mod mounts;
mod privileges;
mod root;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::process::{self, DumpableBehavior, Pid, PidfdFlags, Signal};
use rustix::thread::{CapabilitySet, ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces};

pub use self::privileges::{restrict, seal};
use crate::error::{at_path, cannot};
use crate::paths::{self, Shape};
use crate::setup::Namespace;
use crate::sys::{self, Birth};
use crate::{Cgroup, Result, Setup};

/// The way into a container.
pub struct Entry<'a> {
    setup: &'a Setup,
    /// Held from the start, because in a pid namespace its pid means something else.
    parent: Option<OwnedFd>,
}

impl<'a> Entry<'a> {
    pub fn new(setup: &'a Setup) -> Result<Self> {
        let parent = setup.parent.filter(|_| !setup.joined.is_empty()).map(open_process).transpose();
        Ok(Self { setup, parent: parent.map_err(cannot("find the parent container"))? })
    }

    /// Makes the process that is to [`enter`](Self::enter). Returns its pid to the caller, and `None` to itself. The
    /// caller stays outside the container.
    ///
    /// # Safety
    ///
    /// The calling process must have one thread.
    pub unsafe fn fork(&self) -> Result<Option<u32>> {
        let Setup { joined, created, leash, .. } = self.setup;
        if !joined.is_empty() || !created.is_empty() {
            // Until it runs the command, the child has the host's root and descriptors, and perhaps neighbours.
            process::set_dumpable_behavior(DumpableBehavior::NotDumpable).map_err(cannot("hide from the container"))?;
        }
        // This moves only our children.
        self.join_parent(flags(joined) & UnshareFlags::NEWPID)?;
        let leash = leash.as_ref().filter(|leash| leash.is_unified()).map(Cgroup::home);
        let cgroup = leash.map(|path| File::open(&path).map_err(at_path("open", &path))).transpose()?;
        // SAFETY: the caller has vouched for it.
        unsafe { sys::fork(Birth::Child { cgroup: cgroup.as_ref().map(File::as_fd) }) }.map_err(cannot("fork"))
    }

    /// Moves into the container's cgroups, namespaces and root.
    ///
    /// A new pid namespace takes in only new processes. So with one, this process ends and the call returns in a
    /// sibling.
    ///
    /// # Safety
    ///
    /// The calling process must have one thread.
    pub unsafe fn enter(self, sandbox: &Path, switch_user: impl FnOnce() -> io::Result<()>) -> Result<()> {
        let setup = self.setup;
        join_cgroups(setup)?;
        let borrowed = mounts::borrow_from_parent(setup, || self.join_parent(UnshareFlags::NEWNS))?;
        self.join_parent(flags(&setup.joined) - UnshareFlags::NEWPID)?;
        create(&setup.created)?;
        if let Some(hostname) = &setup.hostname {
            rustix::system::sethostname(hostname.as_bytes()).map_err(cannot("set the hostname"))?;
        }
        if setup.created.contains(&Namespace::Network) {
            sys::raise_loopback().map_err(cannot("bring the loopback interface up"))?;
        }
        if setup.created.contains(&Namespace::Pid) {
            // SAFETY: the caller has vouched for it.
            unsafe { move_into_pid_namespace(switch_user) }.map_err(cannot("start the pid namespace"))?;
        }
        if setup.has_own_mounts() { mounts::mount_all(setup, sandbox, borrowed) } else { Ok(()) }
    }

    fn join_parent(&self, namespaces: UnshareFlags) -> Result<()> {
        let joined = match &self.parent {
            _ if namespaces.is_empty() => Ok(()),
            Some(parent) => join(parent, namespaces),
            None => Err(io::ErrorKind::NotFound.into()),
        };
        joined.map_err(cannot("enter the namespaces of the parent container"))
    }
}

fn join_cgroups(setup: &Setup) -> Result<()> {
    let leash = setup.leash.as_ref().filter(|leash| !leash.is_unified()).map(Cgroup::home);
    // A thread that moves itself through `tasks` does not wait for the lock that `cgroup.procs` takes.
    for cgroup in leash.iter().chain(&setup.cgroups) {
        fs::write(cgroup.join("tasks"), "0").map_err(at_path("join", cgroup))?;
    }
    let adjust = |score: u64| fs::write("/proc/self/oom_score_adj", score.to_string());
    setup.oom_score_adjustment.map_or(Ok(()), adjust).map_err(cannot("adjust the OOM score"))
}

fn flags(namespaces: &BTreeSet<Namespace>) -> UnshareFlags {
    let flag = |namespace: &Namespace| match namespace {
        Namespace::Mount => UnshareFlags::NEWNS,
        Namespace::Pid => UnshareFlags::NEWPID,
        Namespace::Ipc => UnshareFlags::NEWIPC,
        Namespace::Network => UnshareFlags::NEWNET,
        Namespace::Uts => UnshareFlags::NEWUTS,
    };
    namespaces.iter().map(flag).collect()
}

fn create(namespaces: &BTreeSet<Namespace>) -> Result<()> {
    if namespaces.is_empty() { Ok(()) } else { sys::unshare(flags(namespaces)).map_err(cannot("make namespaces")) }
}

fn open_process(pid: u32) -> io::Result<OwnedFd> {
    Ok(process::pidfd_open(Pid::from_raw(pid.cast_signed()).ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?)
}

fn join(process: &OwnedFd, namespaces: UnshareFlags) -> io::Result<()> {
    Ok(move_into_thread_name_spaces(process.as_fd(), ThreadNameSpaceType::from_bits_retain(namespaces.bits()))?)
}

/// The command is not pid 1, which would ignore SIGTERM and leave orphans unreaped. Both it and pid 1 are children of
/// the supervisor, which so learns the command's true exit status.
///
/// # Safety
///
/// The calling process must have one thread.
unsafe fn move_into_pid_namespace(switch_user: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // `pivot_root` takes along whoever is at the old root, and so leaves pid 1 with no way back to the host.
    process::chdir("/")?;
    // SAFETY: the caller has vouched for it.
    if unsafe { sys::fork(Birth::Sibling) }?.is_none() {
        // If it ends, the kernel kills all in its namespace.
        if disarm(switch_user).is_err() {
            std::process::exit(1);
        }
        sys::idle();
    }
    // SAFETY: as above.
    if unsafe { sys::fork(Birth::Sibling) }?.is_some() {
        std::process::exit(0);
    }
    Ok(())
}

/// Leaves pid 1 with nothing that a task could gain by taking it over.
fn disarm(switch_user: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    rustix::thread::set_name(c"mesolith-init")?;
    switch_user()?;
    privileges::hold(CapabilitySet::empty(), CapabilitySet::empty())?;
    rustix::thread::set_no_new_privs(true)?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Opens a folder of the image that is now the root, and makes it if it is missing. No link can lead it to the host.
pub fn open_in_image(folder: &Path) -> io::Result<File> {
    paths::open_or_make(&paths::resolve(folder)?, Shape::Folder).map(File::from)
}

/// A read-only view of a program. A process that is run from it gives a container no way to write to the file through
/// `/proc`, yet shares its pages with the others, which a copy would not.
pub fn read_only_view(program: &Path) -> Result<OwnedFd> {
    let view = || {
        let tree = mounts::clone_tree(File::open(program)?.as_fd())?;
        sys::make_read_only(tree.as_fd()).map(|()| tree)
    };
    view().map_err(at_path("make a read-only mount of", program))
}

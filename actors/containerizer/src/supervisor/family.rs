//! Finding and signalling a container's processes.

use std::collections::BTreeMap;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs::ProcResult;
use procfs::process::{Process, Stat, all_processes};
use protocol::ContainerId;
use serde::{Deserialize, Serialize};

use super::wire::VERSION;
use crate::host::{Heritage, Identity};

/// Tells a process from any other that has had, or will have, its pid.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Birth {
    version: u32,
    #[serde(default)]
    id: ContainerId,
    pub pid: u32,
    boot_id: String,
    ticks_since_boot: u64,
}

impl Birth {
    pub fn of(id: &ContainerId, pid: u32) -> ProcResult<Self> {
        let ticks_since_boot = Process::new(pid.cast_signed())?.stat()?.starttime;
        Ok(Self {
            version: VERSION,
            id: id.clone(),
            pid,
            boot_id: procfs::sys::kernel::random::boot_id()?,
            ticks_since_boot,
        })
    }

    /// Kills what is left of the session that this process led. Returns whether there was anything.
    ///
    /// The kernel does not reuse a pid while a session bears it. So if another process has this pid, ours is all gone.
    pub fn kill_session(&self) -> bool {
        let is_same_boot = procfs::sys::kernel::random::boot_id().is_ok_and(|boot_id| boot_id == self.boot_id);
        if !is_same_boot || Self::of(&self.id, self.pid).is_ok_and(|now| now.ticks_since_boot != self.ticks_since_boot)
        {
            return false;
        }
        let members = everyone().filter(|stat| stat.session == self.pid.cast_signed() && stat.state != 'Z');
        members.filter(|stat| kill(Pid::from_raw(stat.pid), Signal::SIGKILL).is_ok()).count() > 0
    }
}

/// Signals everything below this process, parents first.
pub fn signal_descendants(signal: Signal) {
    let mut children = BTreeMap::<i32, Vec<i32>>::new();
    everyone().for_each(|stat| children.entry(stat.ppid).or_default().push(stat.pid));
    let mut parents = vec![Pid::this().as_raw()];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            // It may have ended since we looked.
            let _ = kill(Pid::from_raw(child), signal);
            parents.push(child);
        }
    }
}

/// A supervisor of version 1 cannot say what it started a container with, but the first process shows most of it.
pub fn heritage_of(pid: u32) -> ProcResult<Heritage> {
    let first = Process::new(pid.cast_signed())?;
    let variables = first.environ()?.into_iter();
    let environment: BTreeMap<_, _> =
        variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect();
    let status = first.status()?;
    let user = Some(Identity { uid: status.ruid, gid: status.rgid, groups: status.groups });
    Ok(Heritage { environment, directory: first.cwd()?, user, ..Heritage::default() })
}

fn everyone() -> impl Iterator<Item = Stat> {
    all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok())
}

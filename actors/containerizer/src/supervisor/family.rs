//! Finding and signalling a container's processes.

use std::collections::BTreeMap;

use isolator::Cgroup;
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

/// A container's processes, as its supervisor finds them: in a cgroup if there is one, and otherwise by descent.
pub struct Family {
    leash: Option<Cgroup>,
    kills: u32,
}

impl Family {
    /// Root can leave its cgroup. After this many kills have not done, it is worth reading all of `/proc`.
    const PATIENCE: u32 = 20;

    pub fn new(leash: Option<Cgroup>) -> Self {
        Self { leash, kills: 0 }
    }

    pub fn terminate(&self) {
        if self.leash.as_ref().is_none_or(|leash| leash.terminate().is_err()) {
            signal_descendants(Signal::SIGTERM);
        }
    }

    pub fn kill(&mut self) {
        self.kills = self.kills.saturating_add(1);
        if !self.kill_leashed() || self.kills > Self::PATIENCE {
            signal_descendants(Signal::SIGKILL);
        }
    }

    /// It also reaches orphans that the pid 1 of a parent container has adopted. Returns whether it could be done.
    pub fn kill_leashed(&self) -> bool {
        self.leash.as_ref().is_some_and(|leash| leash.kill().is_ok())
    }
}

/// Signals everything below this process, parents first.
fn signal_descendants(signal: Signal) {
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

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_pid_that_another_process_has_come_to_have_is_left_alone_8125() {
        let leader = || {
            let mut shell = Command::new("setsid");
            shell.args(["sh", "-c", "echo; read line"]).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = shell.spawn().unwrap();
            std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
            (Birth::of(&"c".into(), child.id()).unwrap(), child)
        };
        let outcome = |change: fn(&mut Birth)| {
            let (mut birth, mut child) = leader();
            change(&mut birth);
            (birth.kill_session(), child.wait().unwrap().signal())
        };
        assert_eq!(outcome(|birth| birth.boot_id.push('x')), (false, None));
        assert_eq!(outcome(|birth| birth.ticks_since_boot -= 1), (false, None));
        assert_eq!(outcome(|_| ()), (true, Some(9)));
    }
}

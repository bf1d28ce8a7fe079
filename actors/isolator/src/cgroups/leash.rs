//! The Linux launcher's share of isolation: a cgroup for every container, nested ones too, that no process can leave or
//! outrun. It is prepared first and cleaned up last.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use process::Recipient;
use protocol::ContainerId;
use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};
use rustix::process::{Pid, Signal, kill_process};

use super::{Cgroup, Hierarchy};
use crate::catalogue::Kind;
use crate::error::{at_path, refusal, unless_absent};
use crate::setup::Namespace;
use crate::{Isolation, Limitation, Result, Settings, Setup, Step, Subject, off_thread};

pub const NAME: &str = "launcher/linux";
pub const KIND: Kind = Kind::new(NAME, create).brings(&["network/cni"]);

/// A process that is stuck in the kernel may never freeze. It cannot fork either, so the kill goes ahead.
const FREEZE_TRIES: u32 = 200;
const FREEZE_PAUSE: Duration = Duration::from_millis(1);

/// Names the agent whose containers are below a root cgroup.
const OWNER: &str = "trusted.mesolith.owner";

struct Leashes {
    hierarchy: Hierarchy,
    _claim: File,
}

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    if !rustix::process::geteuid().is_root() {
        return Err(refusal("the Linux launcher", "it needs root"));
    }
    let hierarchy = Hierarchy::for_leashes(settings)?;
    if hierarchy.root().is_unified() && !hierarchy.root().path().join("cgroup.kill").exists() {
        return Err(refusal("the Linux launcher", "it needs Linux 5.14 or later"));
    }
    Ok(Box::new(Leashes { _claim: claim(&hierarchy, settings.state_dir.as_os_str().as_bytes())?, hierarchy }))
}

/// Whatever an agent finds below its root cgroup and does not know, it kills as an orphan. So it must have the root to
/// itself: a lock keeps out an agent that runs, and a mark protects the containers of one that is down.
fn claim(hierarchy: &Hierarchy, owner: &[u8]) -> Result<File> {
    let (root, path) = (hierarchy.root().open(".")?, hierarchy.root().path());
    let mut mark = vec![0; owner.len() + 1];
    let is_ours = fgetxattr(&root, OWNER, &mut mark[..]).is_ok_and(|length| mark[..length] == *owner);
    if root.try_lock().is_err() || !is_ours && !hierarchy.containers()?.is_empty() {
        return Err(refusal(path.display(), "another agent uses it; give each its own --cgroups_root"));
    }
    fsetxattr(&root, OWNER, owner, XattrFlags::empty()).map_err(at_path("mark", path))?;
    Ok(root)
}

impl Isolation for Leashes {
    fn recover(&mut self, _: &[(Subject, u32)], _: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        let hierarchy = self.hierarchy.clone();
        off_thread(move || hierarchy.containers())
    }

    fn prepare(&mut self, container: &Subject, mut setup: Setup) -> Step<Setup> {
        if container.is_debug {
            setup.joined.extend([Namespace::Mount, Namespace::Pid, Namespace::Ipc, Namespace::Network, Namespace::Uts]);
        }
        let leash = self.hierarchy.of(&container.id);
        off_thread(move || leash.at(leash.home()).create().map(|()| Setup { leash: Some(leash), ..setup }))
    }

    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        let leash = self.hierarchy.of(container);
        off_thread(move || leash.at(leash.home()).remove().and_then(|()| leash.remove()))
    }
}

/// These block, and take a cgroup that is gone for an empty one.
impl Cgroup {
    /// Whether any process is left, nested containers included.
    pub fn is_populated(&self) -> Result<bool> {
        if self.is_unified() {
            Ok(unless_absent(self.table("cgroup.events"))?.get("populated") == Some(&1))
        } else {
            Ok(!self.members("cgroup.procs")?.is_empty())
        }
    }

    /// Sends SIGTERM to the container's own processes.
    pub fn terminate(&self) -> Result<()> {
        self.at(self.home()).own_members("cgroup.procs").map(|pids| signal(&pids, Signal::TERM))
    }

    /// Sends SIGKILL to every process at once, nested containers included.
    pub fn kill(&self) -> Result<()> {
        unless_absent(if self.is_unified() { self.write("cgroup.kill", 1) } else { self.freeze_and_kill() })
    }

    /// Version 1 has no kill of its own. The cgroup is thawed whatever happens, for the frozen cannot die.
    fn freeze_and_kill(&self) -> Result<()> {
        let killed = self.freeze().and_then(|()| self.members("cgroup.procs")).map(|pids| signal(&pids, Signal::KILL));
        let thaw = |member: &Self| unless_absent(member.write("freezer.state", "THAWED"));
        thaw(self).and_then(|()| self.family()?.iter().try_for_each(thaw)).and(killed)
    }

    fn freeze(&self) -> Result<()> {
        self.write("freezer.state", "FROZEN")?;
        for _ in 0..FREEZE_TRIES {
            if self.read("freezer.state")?.trim() != "FREEZING" {
                break;
            }
            std::thread::sleep(FREEZE_PAUSE);
        }
        Ok(())
    }
}

/// A process may have ended since it was listed.
fn signal(pids: &[i32], signal: Signal) {
    pids.iter().copied().filter_map(Pid::from_raw).for_each(|pid| _ = kill_process(pid, signal));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_that_fails_leaves_nothing_frozen() {
        let files = [("freezer.state", ""), ("cgroup.procs/unreadable", ""), ("below/freezer.state", "FROZEN")];
        let (_folder, leash) = Cgroup::fake(false, &files);
        assert!(leash.kill().unwrap_err().to_string().contains("cgroup.procs"));
        assert_eq!(["freezer.state", "below/freezer.state"].map(|file| leash.read(file).unwrap()), ["THAWED"; 2]);
    }

    #[test]
    fn what_is_gone_is_dead() {
        for is_unified in [false, true] {
            let (_, leash) = Cgroup::fake(is_unified, &[]);
            assert!(leash.kill().is_ok() && leash.terminate().is_ok() && !leash.is_populated().unwrap());
        }
    }
}

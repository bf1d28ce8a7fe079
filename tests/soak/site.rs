//! A master and three agents, in a folder and a cgroup of their own.

use std::cell::RefCell;
use std::fs::{self, File, Permissions};
use std::io;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, Uid};
use procfs::process::{Process, Stat};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::Result;

/// What each agent offers.
pub const RESOURCES: [(&str, f64); 3] = [("cpus", 64.0), ("mem", 16384.0), ("disk", 16384.0)];
pub const UNREACHABLE_AFTER: Duration = Duration::from_secs(4);
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Histories are short, so that they are full long before anything is measured.
const MASTER: &str = "master --trace_buffer=2000 --max_completed_frameworks=5 --max_completed_tasks_per_framework=20
    --max_unreachable_tasks_per_framework=20 --agent_ping_timeout=1secs --max_agent_ping_timeouts=4";
const AGENT: &str = "agent --trace_buffer=2000 --max_completed_executors_per_framework=2 --gc_delay=5secs
    --gc_disk_headroom=0 --disk_watch_interval=2secs --registration_backoff_factor=100ms --recovery_timeout=1mins
    --container_log_max_size=8KB --container_log_rotations=1";
const LINUX: &str = "--isolation=cgroups/all,filesystem/linux,namespaces/pid,namespaces/ipc,volume/secret,disk/du";
const CGROUPS: &str = "/sys/fs/cgroup";

pub struct Daemon {
    pub name: &'static str,
    /// It is restarted to the very end.
    pub is_restless: bool,
    pub address: String,
    pub work_dir: PathBuf,
    command: RefCell<Command>,
    child: RefCell<Option<Child>>,
    /// The same port on another loopback address, so that no connection is given it between two runs.
    _port: TcpListener,
}

impl Daemon {
    fn new(binary: &Path, folder: &Path, name: &'static str, flags: &str) -> Result<Self> {
        let (reserved, work_dir) = (TcpListener::bind("127.0.0.2:0")?, folder.join(name));
        let port = reserved.local_addr()?.port();
        let mut command = Command::new(binary);
        command.args(flags.split_whitespace()).arg("--work_dir").arg(&work_dir);
        command.args(["--ip=127.0.0.1".to_owned(), format!("--port={port}"), format!("--hostname={name}")]);
        let log = File::options().append(true).create(true).open(folder.join(format!("{name}.log")))?;
        command.current_dir(folder).stdin(Stdio::null()).stderr(log);
        let (address, command, child) = (format!("127.0.0.1:{port}"), command.into(), RefCell::default());
        Ok(Self { name, is_restless: false, address, work_dir, command, child, _port: reserved })
    }

    pub fn start(&self) -> Result {
        self.child.replace(Some(self.command.borrow_mut().spawn()?));
        Ok(())
    }

    /// `None` while it is meant to be down, and an error if it has ended by itself.
    pub fn pid(&self) -> Result<Option<i32>> {
        let mut child = self.child.borrow_mut();
        let Some(child) = child.as_mut() else { return Ok(None) };
        match child.try_wait()? {
            Some(status) => Err(format!("{} has ended by itself, with {status}", self.name).into()),
            None => Ok(Some(child.id().cast_signed())),
        }
    }

    pub async fn stop(&self, signal: Signal) -> Result {
        let (Some(pid), Some(mut child)) = (self.pid()?, self.child.take()) else { return Ok(()) };
        kill(Pid::from_raw(pid), signal)?;
        let exit = async {
            while matches!(child.try_wait(), Ok(None)) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        if timeout(PATIENCE, exit).await.is_err() {
            self.child.replace(Some(child));
            return Err(format!("{} does not end on {signal}", self.name).into());
        }
        Ok(())
    }
}

pub struct Site {
    pub master: Daemon,
    pub agents: [Daemon; 3],
    pub folder: PathBuf,
    pub http: reqwest::Client,
    cgroups_root: String,
}

impl Site {
    pub fn start(binary: &Path) -> Result<Self> {
        // So that no process can leave the family unseen.
        nix::sys::prctl::set_child_subreaper(true)?;
        Process::myself()?.task_main_thread()?.children().map_err(|error| format!("cannot list processes: {error}"))?;
        let binary = binary.canonicalize().map_err(|error| format!("{}: {error}", binary.display()))?;
        let folder = tempfile::Builder::new().prefix("mesolith-soak-").tempdir()?.keep().canonicalize()?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        let cgroups_root = format!("mesolith-soak-{}", std::process::id());

        let master = Daemon::new(&binary, &folder, "master", MASTER)?;
        let resources = RESOURCES.map(|(name, amount)| format!("{name}:{amount}")).join(";");
        let agent = |name, more: &str| {
            Daemon::new(
                &binary,
                &folder,
                name,
                &format!("{AGENT} --master={} --resources={resources} {more}", master.address),
            )
        };
        let second = if Uid::effective().is_root() {
            agent("linux", &format!("{LINUX} --cgroups_root={cgroups_root}"))?
        } else {
            agent("posix2", "")?
        };
        let agents = [agent("posix", "")?, second, Daemon { is_restless: true, ..agent("restless", "")? }];

        let http = transfer::web::direct_client().timeout(PATIENCE).build()?;
        let site = Self { master, agents, folder, http, cgroups_root };
        site.daemons().try_for_each(Daemon::start)?;
        Ok(site)
    }

    pub fn daemons(&self) -> impl Iterator<Item = &Daemon> {
        std::iter::once(&self.master).chain(&self.agents)
    }

    pub async fn get(&self, daemon: &Daemon, path: &str) -> Result<Value> {
        let answer = self.http.get(format!("http://{}{path}", daemon.address)).send().await?.error_for_status()?;
        Ok(serde_json::from_slice(&answer.bytes().await?)?)
    }

    fn pids(&self) -> Vec<i32> {
        self.daemons().filter_map(|daemon| daemon.pid().ok()?).collect()
    }

    /// All that descends from the soak, zombies too, but for the daemons and their nurseries.
    pub fn processes(&self) -> Vec<Stat> {
        let permanent: Vec<_> = self.pids().into_iter().flat_map(with_nursery).collect();
        let mut found = offspring(Pid::this().as_raw());
        let mut visited = 0;
        while let Some(process) = found.get(visited) {
            found.extend(offspring(process.pid));
            visited += 1;
        }
        found.retain(|process| !permanent.contains(&process.pid));
        found
    }

    /// Does what init would for the supervisors whose agent has died.
    pub fn reap_orphans(&self) {
        let daemons = self.pids();
        for child in offspring(Pid::this().as_raw()).iter().filter(|child| !daemons.contains(&child.pid)) {
            let _ = waitpid(Pid::from_raw(child.pid), Some(WaitPidFlag::WNOHANG));
        }
    }

    fn root_cgroups(&self) -> impl Iterator<Item = PathBuf> {
        let hierarchies = children(Path::new(CGROUPS)).chain([CGROUPS.into()]).filter(|path| !path.is_symlink());
        hierarchies.map(|hierarchy| hierarchy.join(&self.cgroups_root)).filter(|root| root.is_dir())
    }

    /// Those of containers, children first.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        self.root_cgroups().flat_map(|root| below(&root)).filter(|path| path.is_dir()).collect()
    }

    pub fn remove(self) -> io::Result<()> {
        let folder = self.folder.clone();
        drop(self);
        fs::remove_dir_all(folder)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for mut child in self.daemons().filter_map(|daemon| daemon.child.take()) {
            let _ = child.kill().and_then(|()| child.wait());
        }
        for _ in 0..100 {
            self.reap_orphans();
            let (processes, cgroups) = (self.processes(), [self.cgroups(), self.root_cgroups().collect()].concat());
            if processes.is_empty() && cgroups.is_empty() {
                return;
            }
            processes.iter().for_each(|process| _ = kill(Pid::from_raw(process.pid), Signal::SIGKILL));
            cgroups.iter().for_each(|cgroup| _ = fs::remove_dir(cgroup));
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

/// A daemon, and the one process of an agent's that forks its supervisors.
pub fn with_nursery(daemon: i32) -> Vec<i32> {
    let nursery = offspring(daemon).into_iter().find(|child| child.comm == "mesolith-nurse");
    std::iter::once(daemon).chain(nursery.map(|nursery| nursery.pid)).collect()
}

fn offspring(parent: i32) -> Vec<Stat> {
    let threads = Process::new(parent).and_then(|process| process.tasks()).into_iter().flatten().flatten();
    let pids = threads.flat_map(|thread| thread.children().unwrap_or_default());
    pids.filter_map(|pid| Process::new(pid.cast_signed()).ok()?.stat().ok()).collect()
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// All that lies below a folder, children first. No link is followed.
pub fn below(folder: &Path) -> Vec<PathBuf> {
    let family = |child: PathBuf| {
        let mut family = if child.symlink_metadata().is_ok_and(|it| it.is_dir()) { below(&child) } else { Vec::new() };
        family.push(child);
        family
    };
    children(folder).flat_map(family).collect()
}

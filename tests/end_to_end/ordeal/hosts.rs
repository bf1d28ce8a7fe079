//! Hosts on a bridge, each a network namespace with one daemon that is started again when it exits.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::confined::shell;
use crate::ensemble::server_arguments;
use crate::rig::{Process, processes_in, signal};

/// The test's own address is outside it, so that the test still reaches a host that is cut off from the others.
const HOSTS: &str = "10.77.0.0/25";

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    Freeze,
    CutOff,
}

pub struct Host {
    pub name: String,
    pub ip: String,
    command: Vec<String>,
    log: PathBuf,
    daemon: RefCell<Option<Process>>,
    is_down: Cell<bool>,
}

impl Host {
    /// `command` gets the host's folder and address.
    fn new(site: &Path, name: String, number: u8, command: impl FnOnce(&Path, &str) -> Vec<String>) -> Self {
        let (folder, ip) = (site.join(&name), format!("10.77.0.{number}"));
        fs::create_dir(&folder).unwrap();
        shell(&format!(
            "ip netns add {name}; ip link add {name} up master site type veth peer name eth0 netns {name}
             ip -n {name} address add {ip}/24 dev eth0; ip -n {name} link set eth0 up; ip -n {name} link set lo up"
        ));
        let (command, log) = (command(&folder, &ip), folder.join("log"));
        Self { name, ip, command, log, daemon: RefCell::default(), is_down: Cell::new(false) }
    }

    fn keep_running(&self) {
        let mut daemon = self.daemon.borrow_mut();
        if !self.is_down.get() && daemon.as_mut().is_none_or(|daemon| daemon.0.try_wait().unwrap().is_some()) {
            let log = File::options().append(true).create(true).open(&self.log).unwrap();
            let mut command = Command::new("nsenter");
            command.arg(format!("--net=/run/netns/{}", self.name)).args(&self.command).stdin(Stdio::null()).stderr(log);
            *daemon = Some(Process(command.spawn().unwrap()));
        }
    }

    fn signal(&self, which: Signal) {
        self.keep_running();
        self.daemon.borrow().iter().for_each(|daemon| signal(daemon.0.id(), which));
    }

    pub fn suffer(&self, fault: Fault) {
        match fault {
            Fault::Kill => {
                self.is_down.set(true);
                self.daemon.take();
            }
            Fault::Freeze => self.signal(Signal::SIGSTOP),
            Fault::CutOff => drop(shell(&format!("ip -n {} route add blackhole {HOSTS}", self.name))),
        }
    }

    pub fn recover(&self, fault: Fault) {
        match fault {
            Fault::Kill => self.is_down.set(false),
            Fault::Freeze => self.signal(Signal::SIGCONT),
            Fault::CutOff => drop(shell(&format!("ip -n {} route delete blackhole {HOSTS}", self.name))),
        }
    }

    /// Whether it is part of a quorum.
    pub async fn serves_zookeeper(&self) -> bool {
        let ask = async {
            let (mut connection, mut answer) = (TcpStream::connect((&*self.ip, 2181)).await?, String::new());
            connection.write_all(b"srvr").await?;
            connection.read_to_string(&mut answer).await.map(|_| answer.contains("Mode: "))
        };
        matches!(timeout(Duration::from_secs(1), ask).await, Ok(Ok(true)))
    }
}

pub struct Datacentre {
    pub servers: [Host; 3],
    pub masters: [Host; 3],
    pub agents: [Host; 3],
    pub url: String,
    folder: TempDir,
}

impl Datacentre {
    /// Its daemons run once it is [supervised](Self::supervise).
    pub fn start() -> Self {
        shell("ip link add site up type bridge; ip address add 10.77.0.129/24 dev site");
        let folder = tempfile::tempdir().unwrap();
        let url = "zk://10.77.0.11:2181,10.77.0.12:2181,10.77.0.13:2181/mesos".to_owned();
        let three = |kind: &str, tens: u8, command: &dyn Fn(u8, &Path, &str) -> Vec<String>| {
            [1, 2, 3].map(|n| Host::new(folder.path(), format!("{kind}{n}"), tens + n, |dir, ip| command(n, dir, ip)))
        };
        let daemon = |flags: String, dir: &Path, ip: &str| {
            let common = format!("{flags} --ip={ip} --hostname={ip} --zk_session_timeout=3secs");
            let own = [env!("CARGO_BIN_EXE_mesolith")].into_iter().chain(common.split_whitespace()).map(str::to_owned);
            own.chain([format!("--work_dir={}", dir.display())]).collect()
        };
        let servers = three("zookeeper", 10, &|number, dir, _| {
            fs::write(dir.join("myid"), number.to_string()).unwrap();
            let peers = [1, 2, 3].map(|peer| format!("server.{peer}=10.77.0.1{peer}:2888:3888\n")).concat();
            let settings = format!("clientPort=2181\ninitLimit=10\nsyncLimit=3\ncnxTimeout=1000\n{peers}");
            [vec!["java".to_owned()], server_arguments(dir, &settings)].concat()
        });
        let masters = three("master", 20, &|_, dir, ip| {
            let pace = "--allocation_interval=50ms --agent_ping_timeout=500ms --max_agent_ping_timeouts=3";
            daemon(format!("master --zk={url} --quorum=2 {pace}"), dir, ip)
        });
        let agents = three("agent", 30, &|_, dir, ip| {
            let flags = "--launcher=posix --resources=cpus:1;mem:1024 --registration_backoff_factor=50ms";
            daemon(format!("agent --master={url} {flags}"), dir, ip)
        });
        Self { servers, masters, agents, url, folder }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.servers.iter().chain(&self.masters).chain(&self.agents)
    }

    /// Does what a service manager would, for ever.
    pub async fn supervise(&self) {
        loop {
            self.hosts().for_each(Host::keep_running);
            sleep(Duration::from_millis(100)).await;
        }
    }
}

/// The namespaces go with the test's own mounts.
impl Drop for Datacentre {
    fn drop(&mut self) {
        self.hosts().for_each(|host| drop(host.daemon.take()));
        processes_in(self.folder()).into_iter().for_each(|pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
        for host in self.hosts().filter(|_| std::thread::panicking()) {
            let log = fs::read_to_string(&host.log).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("The end of the log of {}:\n{}", host.name, lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

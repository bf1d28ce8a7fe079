//! Daemons in a scratch folder, and a framework to drive them.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use mesolith::client::v1::{self, TaskState, TaskStatus};
use mesolith::client::{Budget, Client, Event, Scheduler, shell_task};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use tempfile::TempDir;

/// Only a test that has already failed waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn mesolith() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mesolith"));
    command.stdin(Stdio::null());
    command
}

pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// A process that is killed when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct Daemon {
    pub process: Process,
    pub address: String,
}

impl Daemon {
    /// Returns once its log has said where it listens, and then `ready`.
    pub fn start(command: &mut Command, ready: &str) -> Self {
        let mut process =
            Process(command.args(["--ip=127.0.0.1", "--hostname=localhost"]).stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(process.0.stderr.take().unwrap())
            .lines()
            .map_while(Result::ok)
            .inspect(|line| eprintln!("{line}"));
        let listening = lines.find(|line| line.contains("listening at ")).expect("the daemon did not start");
        assert!(
            listening.contains(ready) || lines.any(|line| line.contains(ready)),
            "the daemon ended before {ready:?}"
        );
        std::thread::spawn(move || lines.for_each(drop));
        let address =
            listening.split("listening at ").nth(1).unwrap().split([',', '"', ' ']).next().unwrap().to_owned();
        Self { process, address }
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    /// Sends a signal, if one is given, and waits for the exit code.
    pub async fn exit(mut self, cause: Option<Signal>) -> Option<i32> {
        let Process(child) = &mut self.process;
        cause.into_iter().for_each(|cause| signal(child.id(), cause));
        until(async || child.try_wait().unwrap()).await.code()
    }

    pub async fn get(&self, path: &str) -> reqwest::Response {
        http().get(format!("http://{}{path}", self.address)).send().await.unwrap()
    }

    pub async fn json(&self, path: &str) -> serde_json::Value {
        serde_json::from_slice(&self.get(path).await.bytes().await.unwrap()).unwrap()
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> (u16, String) {
        let request = http().post(format!("http://{}{path}", self.address)).header("Content-Type", "application/json");
        let response = request.body(body.to_string()).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }
}

pub fn http() -> reqwest::Client {
    transfer::web::direct_client().timeout(PATIENCE).build().unwrap()
}

/// A master and one agent.
pub struct Cluster {
    pub master: Daemon,
    pub agent: Option<Daemon>,
    /// The agent needs the same port after a restart. Ours is on another loopback address, so it stays ours meanwhile.
    agent_port: TcpListener,
    /// Where the agent looks for the master, if not at its address.
    masters: Option<String>,
    folder: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(|_| ())
    }

    /// `prepare` is applied to the command of each daemon.
    pub fn with(prepare: impl Fn(&mut Command)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut master = mesolith();
        master
            .args(["master", "--port=0", "--allocation_interval=10ms", "--work_dir"])
            .arg(folder.path().join("master"));
        prepare(&mut master);
        let (master, agent_port) = (Daemon::start(&mut master, ""), TcpListener::bind("127.0.0.2:0").unwrap());
        let mut cluster = Self { master, agent: None, agent_port, masters: None, folder };
        cluster.start_agent_with(prepare);
        cluster
    }

    /// With a master that leads those at the URL `masters`.
    pub fn under(master: Daemon, masters: &str) -> Self {
        let (agent_port, folder) = (TcpListener::bind("127.0.0.2:0").unwrap(), tempfile::tempdir().unwrap());
        let mut cluster = Self { master, agent: None, agent_port, masters: Some(masters.to_owned()), folder };
        cluster.start_agent();
        cluster
    }

    pub fn start_agent(&mut self) {
        self.start_agent_with(|_| ());
    }

    pub fn start_agent_with(&mut self, prepare: impl Fn(&mut Command)) {
        let mut agent = self.agent_command();
        prepare(&mut agent);
        self.agent = Some(Daemon::start(&mut agent, "registered as agent"));
    }

    pub fn agent_command(&self) -> Command {
        let mut agent = mesolith();
        agent.args([
            "agent",
            "--resources=cpus:2;mem:1024;disk:1024",
            "--registration_backoff_factor=20ms",
            "--recovery_timeout=1mins",
        ]);
        agent.args([
            "--master",
            self.masters.as_ref().unwrap_or(&self.master.address),
            "--port",
            &self.agent_port.local_addr().unwrap().port().to_string(),
        ]);
        agent.arg("--work_dir").arg(self.path("agent"));
        agent
    }

    pub fn agent(&self) -> &Daemon {
        self.agent.as_ref().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn client(&self) -> Client {
        Client::new(&self.master.address).unwrap()
    }

    pub async fn framework(&self, checkpoint: bool) -> Framework {
        let info =
            v1::FrameworkInfo { user: user(), name: "test".into(), checkpoint: Some(checkpoint), ..Default::default() };
        self.subscribe(info).await
    }

    pub async fn subscribe(&self, info: v1::FrameworkInfo) -> Framework {
        Framework::new(self.client().subscribe(info).await.unwrap())
    }
}

/// Tasks outlive their agent. This cluster's own work in its folder, and so do their supervisors.
impl Drop for Cluster {
    fn drop(&mut self) {
        self.agent = None;
        for pid in processes_in(self.folder.path()) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

pub fn everyone_in(folder: &Path) -> Vec<i32> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let ours = entries.filter(|entry| entry.path().join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(folder)));
    ours.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// All but the nursery, which lasts as long as its agent.
pub fn processes_in(folder: &Path) -> Vec<i32> {
    let is_nursery =
        |pid: &i32| std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"mesolith-nurse\n");
    everyone_in(folder).into_iter().filter(|pid| !is_nursery(pid)).collect()
}

pub fn user() -> String {
    User::from_uid(Uid::effective()).unwrap().unwrap().name
}

/// For what announces itself in no other way, such as a file or the end of a process that is not our child.
pub async fn until<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            if let Some(found) = probe().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, poll).await.expect("it never happened")
}

pub async fn dies(pid: u32) {
    until(async || std::fs::read_link(format!("/proc/{pid}/cwd")).err()).await;
}

pub struct Framework {
    pub scheduler: Scheduler,
    offers: Vec<v1::Offer>,
}

impl Framework {
    pub fn new(scheduler: Scheduler) -> Self {
        Self { scheduler, offers: Vec::new() }
    }

    /// The next update, if that is what comes next.
    async fn step(&mut self) -> Option<TaskStatus> {
        match tokio::time::timeout(PATIENCE, self.scheduler.next_event()).await.expect("no event came").unwrap() {
            Event::Offers(offers) => self.offers.extend(offers),
            Event::Rescind(id) => self.offers.retain(|offer| offer.id != id),
            Event::Update(status) => return self.scheduler.acknowledge(&status).await.map(|()| *status).ok(),
            _ => {}
        }
        None
    }

    pub async fn offer(&mut self) -> v1::Offer {
        while self.offers.is_empty() {
            self.step().await;
        }
        self.offers.remove(0)
    }

    pub async fn launch(&mut self, id: &str, line: &str) {
        self.launch_with(id, line, |_| ()).await;
    }

    pub async fn launch_with(&mut self, id: &str, line: &str, change: impl FnOnce(&mut v1::TaskInfo)) {
        let offer = self.offer().await;
        let mut task = shell_task(id, &offer, Budget::of(&offer).take(&[("cpus", 0.1), ("mem", 32.0)]).unwrap(), line);
        change(&mut task);
        self.scheduler.launch(&offer, vec![task]).await.unwrap();
    }

    pub async fn status(&mut self, fits: impl Fn(TaskState) -> bool) -> TaskStatus {
        loop {
            if let Some(status) = self.step().await.filter(|status| fits(status.state())) {
                return status;
            }
        }
    }

    /// The pid of the next task to run.
    pub async fn running(&mut self) -> u32 {
        self.status(|state| state == TaskState::TaskRunning).await.container_status.unwrap().executor_pid()
    }

    pub async fn end(&mut self) -> (TaskState, String) {
        let status = self.status(TaskState::is_terminal).await;
        (status.state(), status.message().to_owned())
    }
}

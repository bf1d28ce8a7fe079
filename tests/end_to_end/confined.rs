//! A cluster whose agent uses the Linux launcher, in cgroups, mounts and a network of the test's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use mesolith::client::v1::{TaskState, TaskStatus};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use protocol::wire::{from_json_value, to_json_value};
use serde_json::{Value, json};

use crate::rig::{Cluster, Framework, until, user};

pub const CGROUPS: &str = "/sys/fs/cgroup";
/// Waits for [`Confined::release`].
pub const GATE: &str = "until [ -e go ]; do sleep 0.05; done";

pub fn shell(line: &str) -> String {
    let output = Command::new("sh").args(["-ec", line]).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A script that prints `name=yes` or `name=no`, by whether each command succeeds.
pub fn tries(commands: &[(&str, &str)]) -> String {
    let each =
        |(name, command): &(&str, &str)| format!("({command}) >/dev/null 2>&1 && echo {name}=yes || echo {name}=no");
    commands.iter().map(each).collect::<Vec<_>>().join("; ")
}

pub fn scalar(name: &str, value: f64) -> Value {
    json!({"name": name, "type": "SCALAR", "scalar": {"value": value}})
}

/// A task's `container`, with these members.
pub fn container(mut members: Value) -> Value {
    members["type"] = json!("MESOS");
    json!({"container": members})
}

/// A shell task with 0.1 cpus and 32 MB, unless `more` has other members.
pub fn task(id: &str, line: &str, mut more: Value) -> Value {
    let usual = json!({"name": id, "task_id": {"value": id}, "command": {"value": line},
        "resources": [scalar("cpus", 0.1), scalar("mem", 32.0)]});
    for (name, value) in usual.as_object().unwrap() {
        more.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    more
}

/// Moves this thread, and so all that the test starts, away from the host's mounts and network.
pub fn leave_the_host() {
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET).unwrap();
    // Plugins and iptables keep their locks in /run.
    shell("mount --make-rprivate /; mount -t tmpfs tmpfs /run; ip link set lo up");
}

pub struct Confined {
    pub framework: Framework,
    pub cluster: Cluster,
    pub root: Root,
    flags: Vec<String>,
}

impl Confined {
    pub async fn start(isolation: &str, flags: &[&str]) -> Self {
        leave_the_host();
        Self::start_here(isolation, flags).await
    }

    /// For a test that has left the host already.
    pub async fn start_here(isolation: &str, flags: &[&str]) -> Self {
        let root = Root(format!("mesolith-test-{}-{}", std::process::id(), nix::unistd::gettid()));
        let own =
            ["--launcher=linux".to_owned(), format!("--isolation={isolation}"), format!("--cgroups_root={}", root.0)];
        let flags: Vec<_> = own.into_iter().chain(flags.iter().map(|flag| (*flag).to_owned())).collect();
        let cluster = Cluster::with(|command| {
            if command.get_args().any(|word| word == "agent") {
                command.args(&flags);
            }
        });
        shell(&format!("chmod 755 {}", cluster.path("").display()));
        let info = json!({"user": user(), "name": "test", "checkpoint": true, "roles": ["db"],
            "capabilities": [{"type": "MULTI_ROLE"}, {"type": "GPU_RESOURCES"}]});
        Self { framework: cluster.subscribe(from_json_value(&info).unwrap()).await, cluster, root, flags }
    }

    pub fn restart_agent(&mut self) {
        self.cluster.agent = None;
        self.cluster.start_agent_with(|agent| _ = agent.args(&self.flags));
    }

    /// Accepts the next offer that `make` has an operation for.
    pub async fn accept(&mut self, make: impl Fn(&Value) -> Option<Value>) {
        loop {
            let offer = to_json_value(&self.framework.offer().await);
            let operations: Vec<_> = make(&offer).into_iter().collect();
            let accept =
                json!({"offer_ids": [offer["id"]], "operations": operations, "filters": {"refuse_seconds": 0}});
            let call = json!({"type": "ACCEPT", "framework_id": offer["framework_id"], "accept": accept});
            self.framework.scheduler.call(from_json_value(&call).unwrap()).await.unwrap();
            if !operations.is_empty() {
                return;
            }
        }
    }

    pub async fn launch(&mut self, tasks: &[Value]) {
        self.accept(|offer| Some(json!({"type": "LAUNCH", "launch": {"task_infos": placed(tasks, offer)?}}))).await;
    }

    /// Under a default executor called `pod`, which has the members of `more`.
    pub async fn launch_group(&mut self, more: Value, tasks: &[Value]) {
        self.accept(|offer| {
            let mut executor = json!({"type": "DEFAULT", "executor_id": {"value": "pod"}, "framework_id": offer["framework_id"],
                "resources": [scalar("cpus", 0.1), scalar("mem", 32.0), scalar("disk", 32.0)]});
            executor.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            let group = json!({"executor": executor, "task_group": {"tasks": placed(tasks, offer)?}});
            Some(json!({"type": "LAUNCH_GROUP", "launch_group": group}))
        })
        .await;
    }

    pub async fn ended(&mut self) -> TaskStatus {
        self.framework.status(TaskState::is_terminal).await
    }

    /// What a task that must finish has printed, with spaces between the lines.
    pub async fn output(&mut self, id: &str, line: &str, more: Value) -> String {
        self.launch(&[task(id, line, more)]).await;
        self.finished(id).await
    }

    pub async fn finished(&mut self, id: &str) -> String {
        let status = self.ended().await;
        let errors = self.find_sandbox(id).and_then(|sandbox| fs::read_to_string(sandbox.join("stderr")).ok());
        assert_eq!(status.state(), TaskState::TaskFinished, "{id}: {} {errors:?}", status.message());
        self.printed(id)
    }

    /// Why the launch of a task fails.
    pub async fn refusal(&mut self, id: &str, more: Value) -> String {
        self.launch(&[task(id, "true", more)]).await;
        let status = self.ended().await;
        assert_eq!(status.reason().as_str_name(), "REASON_CONTAINER_LAUNCH_FAILED", "{id}: {}", status.message());
        status.message().to_owned()
    }

    fn find_sandbox(&self, id: &str) -> Option<PathBuf> {
        let only =
            |folder: PathBuf| folder.read_dir().ok()?.flatten().find(|it| !it.path().is_symlink()).map(|it| it.path());
        let executors = only(only(self.cluster.path("agent/slaves"))?.join("frameworks"))?.join("executors");
        let places = [executors.join(id).join("runs/latest"), executors.join("pod/runs/latest/tasks").join(id)];
        places.into_iter().find(|place| place.exists())
    }

    pub fn sandbox(&self, id: &str) -> PathBuf {
        self.find_sandbox(id).unwrap()
    }

    pub fn printed(&self, id: &str) -> String {
        let text = self.find_sandbox(id).and_then(|sandbox| fs::read_to_string(sandbox.join("stdout")).ok());
        text.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub async fn first_words(&self, id: &str) -> String {
        until(async || Some(self.printed(id)).filter(|words| !words.is_empty())).await
    }

    pub fn release(&self, id: &str) {
        fs::write(self.sandbox(id).join("go"), "").unwrap();
    }

    pub async fn kill(&mut self, id: &str) {
        self.framework.scheduler.kill(&id.into()).await.unwrap();
    }

    /// Those of the first container.
    pub async fn statistics(&self) -> Value {
        self.cluster.agent().json("/monitor/statistics").await[0]["statistics"].clone()
    }

    /// Those in the test's folder.
    pub fn mounts(&self) -> Vec<String> {
        let (table, folder) = (fs::read_to_string("/proc/thread-self/mounts").unwrap(), self.cluster.path("agent"));
        table.lines().filter(|line| line.contains(folder.to_str().unwrap())).map(str::to_owned).collect()
    }
}

pub fn amount(resources: &[Value], name: &str) -> f64 {
    resources.iter().filter(|it| it["name"] == name).map(|it| it["scalar"]["value"].as_f64().unwrap()).sum()
}

/// The tasks for this offer's agent, if it has the cpus, the GPUs and any volume that they need.
fn placed(tasks: &[Value], offer: &Value) -> Option<Vec<Value>> {
    let resources = |of: &Value| of["resources"].as_array().cloned().unwrap();
    let has_volume = |all: &[Value]| all.iter().any(|it| it["disk"]["persistence"].is_object());
    let (needed, offered): (Vec<_>, _) = (tasks.iter().flat_map(resources).collect(), resources(offer));
    let has_room = |(name, spare)| amount(&needed, name) + spare <= amount(&offered, name);
    let fits = [("cpus", 0.5), ("gpus", 0.0)].into_iter().all(has_room) && has_volume(&needed) <= has_volume(&offered);
    let place = |mut task: Value| {
        task["agent_id"] = offer["agent_id"].clone();
        task
    };
    fits.then(|| tasks.iter().cloned().map(place).collect())
}

/// The name of the agent's root cgroup. It is removed from every hierarchy when this is dropped.
pub struct Root(pub String);

impl Root {
    fn folders(&self) -> Vec<PathBuf> {
        let hierarchies = fs::read_dir(CGROUPS).unwrap().flatten().map(|entry| entry.path()).chain([CGROUPS.into()]);
        hierarchies.filter(|it| !it.is_symlink()).map(|it| it.join(&self.0)).filter(|folder| folder.is_dir()).collect()
    }

    /// Every cgroup below it, children first.
    pub fn cgroups(&self) -> Vec<PathBuf> {
        self.folders().iter().flat_map(|root| below(root)).collect()
    }
}

fn below(folder: &Path) -> Vec<PathBuf> {
    let children =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path()).filter(|path| path.is_dir());
    children.flat_map(|child| [below(&child), vec![child]].concat()).collect()
}

impl Drop for Root {
    fn drop(&mut self) {
        for _ in 0..500 {
            for cgroup in [self.cgroups(), self.folders()].concat() {
                let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
                members.lines().flat_map(str::parse).for_each(|pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
                let _ = fs::remove_dir(cgroup);
            }
            if self.folders().is_empty() {
                return;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

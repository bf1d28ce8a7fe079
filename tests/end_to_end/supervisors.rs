//! Supervisors and their nursery: their death, their reuse, and starts that go wrong.

use std::fs;

use mesolith::client::v1::{self, TaskState};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::rig::{Cluster, dies, everyone_in, processes_in, signal, until};
use crate::sandboxes::cluster_with;
use crate::tasks::{exit_as_told, pid_in};

#[tokio::test]
async fn a_task_does_not_outlive_its_supervisor() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(true).await;
    let supervisor = cluster.path("supervisor");
    framework.launch("t", &format!("sleep 600 & echo $PPID > {}; wait", supervisor.display())).await;
    framework.running().await;
    signal(pid_in(&supervisor).await, Signal::SIGKILL);
    let (state, message) = framework.end().await;
    assert!(state == TaskState::TaskFailed && message.contains("supervisor died"), "{message}");
    assert_eq!(processes_in(&cluster.path("agent")), [0; 0]);
}

fn parent_of(pid: u32) -> u32 {
    procfs::process::Process::new(pid.cast_signed()).unwrap().stat().unwrap().ppid.cast_unsigned()
}

#[tokio::test]
async fn the_death_of_the_nursery_costs_no_task() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(true).await;
    framework.launch("before", &exit_as_told(&cluster.path("code"))).await;
    let nursery = parent_of(parent_of(framework.running().await));
    signal(nursery, Signal::SIGKILL);
    dies(nursery).await;
    framework.launch("after", "true").await;
    assert_eq!(framework.end().await.0, TaskState::TaskFinished);
    fs::write(cluster.path("code"), "3").unwrap();
    assert_eq!(framework.end().await, (TaskState::TaskFailed, "Command exited with status 3".into()));
}

#[tokio::test]
async fn a_supervisor_takes_nothing_of_one_task_to_the_next_and_leaves_when_none_comes() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(true).await;
    let (mut supervisors, mut inheritances) = (Vec::new(), Vec::new());
    while supervisors.last_chunk().is_none_or(|[one, next]| one != next) {
        let name = format!("t{}", supervisors.len());
        let [parent, found] = ["parent", "found"].map(|kind| cluster.path(&format!("{name}-{kind}")));
        let look = "grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd";
        framework.launch(&name, &format!("echo $PPID > {}; ({look}) > {}", parent.display(), found.display())).await;
        assert_eq!(framework.end().await.0, TaskState::TaskFinished);
        supervisors.push(pid_in(&parent).await);
        inheritances.push(fs::read_to_string(found).unwrap());
    }
    assert!(inheritances.iter().all(|found| *found == inheritances[0]), "{inheritances:?}");
    assert!(
        inheritances[0].starts_with("SigBlk:\t0000000000000000\n") && inheritances[0].ends_with("0000\n0\n1\n2\n3\n")
    );
    dies(supervisors[supervisors.len() - 1]).await;
    assert_eq!(cluster.path("agent/run/containers").read_dir().unwrap().count(), 0);
}

struct Stopped(u32);

impl Stopped {
    fn new(pid: u32) -> Self {
        signal(pid, Signal::SIGSTOP);
        Self(pid)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        signal(self.0, Signal::SIGCONT);
    }
}

#[tokio::test]
async fn a_launch_that_reaches_its_supervisor_after_the_agents_death_starts_nothing() {
    let mut cluster = Cluster::start();
    let mut framework = cluster.framework(true).await;
    framework.launch("before", "exec sleep 600").await;
    let nursery = parent_of(parent_of(framework.running().await));
    let (agent, processes) = (cluster.agent().pid(), processes_in(&cluster.path("agent")));
    let sockets = || {
        let targets = fs::read_dir(format!("/proc/{agent}/fd")).unwrap().flat_map(|entry| entry?.path().read_link());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    };
    let before = sockets();
    let stopped = Stopped::new(nursery);
    framework.launch("late", &format!("touch {}; exec sleep 600", cluster.path("ran").display())).await;
    until(async || (sockets() > before).then_some(())).await;
    // By its answer the agent has written the assignment to the new socket.
    cluster.agent().get("/health").await;
    cluster.agent = None;
    cluster.start_agent();
    assert_eq!(framework.end().await.0, TaskState::TaskLost);

    drop(stopped);
    dies(nursery).await;
    until(async || (everyone_in(&cluster.path("agent")) == processes).then_some(())).await;
    assert!(!cluster.path("ran").exists());
}

#[tokio::test]
async fn a_command_whose_pid_cannot_be_stored_leaves_no_process() {
    let cluster = Cluster::start();
    fs::create_dir(cluster.path("agent/run/containers/c.pid")).unwrap();
    let resources = [("cpus", 0.1), ("mem", 32.0)]
        .map(|(name, value)| json!({"name": name, "type": "SCALAR", "scalar": {"value": value}}));
    let launch =
        json!({"container_id": {"value": "c"}, "command": {"value": "sleep 600 & wait"}, "resources": resources});
    let (status, why) =
        cluster.agent().post("/api/v1", json!({"type": "LAUNCH_CONTAINER", "launch_container": launch})).await;
    assert!(status >= 400 && why.contains("c.pid"), "{status} {why}");
    until(async || processes_in(&cluster.path("agent")).is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_path_that_would_fill_the_pipe_of_a_rotated_log_fails_its_task() {
    let cluster = cluster_with(&["--container_log_max_size=4KB"]);
    let mut framework = cluster.framework(false).await;
    let command = v1::CommandInfo { shell: Some(false), value: Some("/é".repeat(100_000)), ..Default::default() };
    framework.launch_with("t", "", |task| task.command = Some(command)).await;
    assert_eq!(framework.end().await, (TaskState::TaskFailed, "Command exited with status 126".into()));
}

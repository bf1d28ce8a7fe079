//! Agents that leave, and the ways back for them.

use std::fs;
use std::os::unix::fs::symlink;

use mesolith::client::v1::TaskState;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::rig::{Cluster, Framework, processes_in, until};
use crate::run::outcome;

async fn with_a_stubborn_task() -> (Cluster, Framework, Value) {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(true).await;
    let policy = json!({"grace_period": {"nanoseconds": 100_000_000}});
    let policy = protocol::wire::from_json_value(&policy).ok();
    framework.launch_with("t", "trap '' TERM; sleep 600 & sleep 600", |task| task.kill_policy = policy).await;
    framework.running().await;
    let id = agent_id(&cluster).await;
    (cluster, framework, id)
}

async fn agent_id(cluster: &Cluster) -> Value {
    cluster.agent().json("/state").await["id"].take()
}

/// Runs the agent until it exits by itself. Returns its code and its log.
fn run_agent(cluster: &Cluster, flags: &[&str]) -> (i32, String) {
    let (code, _, log) = outcome(cluster.agent_command().args(["--ip=127.0.0.1", "--hostname=localhost"]).args(flags));
    (code, log)
}

#[tokio::test]
async fn a_refusal_to_start_names_the_difference_and_a_remedy_that_works_1739() {
    let (mut cluster, mut framework, id) = with_a_stubborn_task().await;
    cluster.agent = None;
    let (code, log) = run_agent(&cluster, &["--attributes=rack:r1"]);
    assert!(code == 1 && log.contains(r#"from "" to "rack:r1""#) && log.contains("--recover=cleanup"), "{log}");
    assert_ne!(processes_in(&cluster.path("agent")), [0; 0]);

    assert_eq!(run_agent(&cluster, &["--attributes=rack:r1", "--recover=cleanup"]).0, 0);
    until(async || processes_in(&cluster.path("agent")).is_empty().then_some(())).await;
    cluster.start_agent_with(|agent| _ = agent.arg("--attributes=rack:r1"));
    assert_ne!(agent_id(&cluster).await, id);
    assert_eq!(framework.end().await.0, TaskState::TaskLost);
}

#[tokio::test]
async fn after_sigusr1_nothing_is_left_and_the_agent_can_come_back_as_itself() {
    let (mut cluster, mut framework, id) = with_a_stubborn_task().await;
    assert_eq!(cluster.agent.take().unwrap().exit(Some(Signal::SIGUSR1)).await, Some(0));
    assert_eq!(processes_in(&cluster.path("agent")), [0; 0]);
    assert_eq!(framework.end().await, (TaskState::TaskLost, "The agent has unregistered".to_owned()));
    cluster.start_agent();
    assert_eq!(agent_id(&cluster).await, id);
}

#[tokio::test]
async fn an_agent_that_is_gone_stays_out_until_it_is_cleaned_up() {
    let (mut cluster, _framework, id) = with_a_stubborn_task().await;
    let gone = json!({"type": "MARK_AGENT_GONE", "mark_agent_gone": {"agent_id": {"value": id}}});
    assert_eq!(cluster.master.post("/api/v1", gone).await.0, 200);
    assert_eq!(cluster.agent.take().unwrap().exit(None).await, Some(0));
    assert_eq!(processes_in(&cluster.path("agent")), [0; 0]);
    let (code, log) = run_agent(&cluster, &[]);
    assert!(code == 0 && log.contains("marked gone") && log.contains("--recover=cleanup"), "{log}");
    assert_eq!(run_agent(&cluster, &["--recover=cleanup"]).0, 0);
    cluster.start_agent();
    assert_ne!(agent_id(&cluster).await, id);
}

#[tokio::test]
async fn recovery_gets_past_what_a_crash_has_left_half_done_7471() {
    let (mut cluster, mut framework, id) = with_a_stubborn_task().await;
    cluster.agent = None;
    let executors = format!("agent/slaves/{}/frameworks/{}/executors", id.as_str().unwrap(), framework.scheduler.id());
    let runs = cluster.path(&executors).join("collected/runs");
    fs::create_dir_all(&runs).unwrap();
    symlink("nowhere", runs.join("latest")).unwrap();
    fs::create_dir(cluster.path(&executors).join("emptied")).unwrap();
    fs::write(cluster.path("agent/meta/exits/cut-short.exit"), b"\x86\xa7vers").unwrap();
    fs::write(cluster.path("agent/run/containers/empty.pid"), "").unwrap();
    cluster.start_agent();
    framework.scheduler.kill(&"t".into()).await.unwrap();
    assert_eq!(framework.end().await, (TaskState::TaskKilled, "Command terminated with signal Killed".to_owned()));
}

#[tokio::test]
async fn a_schedule_is_read_from_a_file_as_people_save_it_and_bad_ones_change_nothing() {
    let cluster = Cluster::start();
    let machines = json!([{"hostname": "elsewhere"}]);
    let schedule = json!({"windows": [{"machine_ids": machines, "unavailability": {"start": {"nanoseconds": 1}}}]});
    let saved = format!("\u{feff}{schedule:#}\n\n").replace('\n', "\r\n");
    assert_eq!(cluster.master.post("/master/maintenance/schedule", saved).await.0, 200);
    for (path, body, cause) in [
        ("/maintenance/schedule", r#"{"windows": [{}]}"#, "'windows.unavailability' is required"),
        ("/maintenance/schedule", "", "invalid JSON"),
        ("/machine/down", r#"{"hostname": "elsewhere"}"#, "invalid JSON"),
        ("/machine/down", r#"[{"hostname": "elsewhere"}, {"ip": "10.0.0.1"}]"#, "10.0.0.1 is not in the"),
        ("/machine/up", r#"[{"hostname": "elsewhere"}]"#, "is not down"),
    ] {
        let (status, text) = cluster.master.post(path, body).await;
        assert!(status == 400 && text.contains(cause), "{path} {body}: {text}");
    }
    assert_eq!(cluster.master.get("/machine/down").await.status(), 405);
    assert_eq!(cluster.master.json("/maintenance/schedule").await, schedule);
    assert_eq!(cluster.master.json("/maintenance/status").await, json!({"draining_machines": [{"id": machines[0]}]}));
}

#[tokio::test]
async fn one_who_may_not_mark_agents_gone_cannot_do_it_by_a_drain() {
    let acls = json!({"mark_agents_gone": [{"principals": {"type": "ANY"}, "agents": {"type": "NONE"}}]});
    let cluster = Cluster::with(|daemon| _ = daemon.arg(format!("--acls={acls}")));
    let id = json!({"value": agent_id(&cluster).await});
    for (mark_gone, status) in [(true, 403), (false, 200)] {
        let drain = json!({"type": "DRAIN_AGENT", "drain_agent": {"agent_id": id, "mark_gone": mark_gone}});
        assert_eq!(cluster.master.post("/api/v1", drain).await.0, status);
    }
}

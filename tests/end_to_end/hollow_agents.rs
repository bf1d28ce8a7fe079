//! `mesolith hollow-agents`.

use std::io::Read;
use std::net::TcpListener;

use mesolith::client::v1::TaskState;
use mesolith::client::{Client, v1};
use nix::sys::signal::Signal;
use protocol::wire::Encoding;
use serde_json::{Value, json};

use crate::ensemble::ZooKeeper;
use crate::hollow::{TASKS_PER_AGENT, crowded_master};
use crate::rig::{Daemon, Framework, Process, http, mesolith, signal, until};
use crate::run::outcome;

async fn holds(master: &Daemon, agents: f64, tasks: f64) {
    let fits = |metrics: Value| {
        [&metrics["master/slaves_active"], &metrics["master/tasks_running"]] == [&json!(agents), &json!(tasks)]
    };
    until(async || fits(master.json("/metrics/snapshot").await).then_some(())).await;
}

#[tokio::test]
async fn hollow_agents_report_their_tasks_and_bring_them_to_a_restarted_master() {
    // The port stays ours on another loopback address.
    let (folder, reserved) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.2:0").unwrap());
    let port = format!("--port={}", reserved.local_addr().unwrap().port());
    let start = || Daemon::start(mesolith().args(["master", &port, "--work_dir"]).arg(folder.path()), "");
    let master = start();
    let flags = ["hollow-agents", "--count=7", "--per-connection=3", "--resources=cpus:1;mem:64", "--master"];
    let _fleet = Process(mesolith().args(flags).arg(&master.address).spawn().unwrap());
    holds(&master, 7.0, 0.0).await;

    let (client, witness) = (Client::new(&master.address).unwrap(), folder.path().join("ran"));
    let mut info = v1::FrameworkInfo { failover_timeout: Some(3600.0), ..Default::default() };
    let mut framework = Framework::new(client.subscribe(info.clone()).await.unwrap());
    for id in ["a", "b"] {
        framework.launch(id, &format!("touch {}", witness.display())).await;
        framework.status(|state| state == TaskState::TaskRunning).await;
    }
    info.id = Some(framework.scheduler.id().clone());
    drop(master);

    let master = start();
    holds(&master, 7.0, 2.0).await;
    let mut framework = Framework::new(Client::new(&master.address).unwrap().subscribe(info).await.unwrap());
    framework.scheduler.kill(&"a".into()).await.unwrap();
    assert_eq!(framework.end().await.0, TaskState::TaskKilled);
    holds(&master, 7.0, 1.0).await;
    assert!(!witness.exists() && master.json("/metrics/snapshot").await["master/slave_registrations"] == 0.0);
}

#[tokio::test]
#[ignore = "needs Debian's zookeeper"]
async fn hollow_agents_leave_a_frozen_leader_for_the_one_that_zookeeper_names() {
    let (zookeeper, folder) = (ZooKeeper::start(), tempfile::tempdir().unwrap());
    let url = zookeeper.url("/mesos");
    let start = |name, ready| {
        let flags = ["master", "--port=0", "--quorum=2", "--zk_session_timeout=5secs", "--zk", &url, "--work_dir"];
        Daemon::start(mesolith().args(flags).arg(folder.path().join(name)), ready)
    };
    let (old, new) = (start("old", "elected as the leading master"), start("new", "the leader is"));
    let flags = ["hollow-agents", "--count=7", "--per-connection=3", "--master", &url];
    let _fleet = Process(mesolith().args(flags).spawn().unwrap());
    holds(&old, 7.0, 0.0).await;
    signal(old.pid(), Signal::SIGSTOP);
    holds(&new, 7.0, 0.0).await;
    assert_eq!(new.json("/metrics/snapshot").await["master/slave_reregistrations"], 7.0);
}

#[tokio::test]
async fn a_large_state_is_the_same_in_every_encoding() {
    let master = crowded_master(20).await;
    let mut states = Vec::new();
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        for coding in ["identity", "gzip"] {
            let request = http().post(format!("http://{}/api/v1", master.address)).body(r#"{"type": "GET_STATE"}"#);
            let request = request.header("Content-Type", "application/json").header("Accept", encoding.media_type());
            let mut bytes =
                request.header("Accept-Encoding", coding).send().await.unwrap().bytes().await.unwrap().to_vec();
            if coding == "gzip" {
                flate2::read::GzDecoder::new(&*std::mem::take(&mut bytes)).read_to_end(&mut bytes).unwrap();
            }
            let state: v1::master::Response = encoding.decode(&bytes).unwrap();
            assert!(encoding == Encoding::Json || encoding.encode(&state) == bytes);
            states.push(Encoding::Json.encode(&state));
            assert!(encoding == Encoding::Protobuf || states[states.len() - 1] == bytes);
            assert_eq!(state.get_state.unwrap().get_tasks.unwrap().tasks.len(), 20 * TASKS_PER_AGENT);
        }
    }
    assert!(states.iter().all(|state| *state == states[0]));
}

#[test]
fn a_fleet_that_the_master_refuses_says_why() {
    let domain = r#"--domain={"fault_domain": {"region": {"name": "r"}, "zone": {"name": "z"}}}"#;
    let flags = ["master", "--port=0", "--registry=in_memory", "--require_agent_domain", domain];
    let master = Daemon::start(mesolith().args(flags), "");
    let (code, _, complaint) = outcome(mesolith().args(["hollow-agents", "--count=2", "--master", &master.address]));
    assert!(code == 1 && complaint.contains("--require_agent_domain"), "{complaint}");
}

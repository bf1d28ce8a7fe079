//! `mesolith hollow-agents`.

use std::net::TcpListener;

use mesolith::client::v1::TaskState;
use mesolith::client::{Client, v1};
use serde_json::{Value, json};

use crate::rig::{Daemon, Framework, Process, mesolith, until};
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

#[test]
fn a_fleet_that_the_master_refuses_says_why() {
    let domain = r#"--domain={"fault_domain": {"region": {"name": "r"}, "zone": {"name": "z"}}}"#;
    let flags = ["master", "--port=0", "--registry=in_memory", "--require_agent_domain", domain];
    let master = Daemon::start(mesolith().args(flags), "");
    let (code, _, complaint) = outcome(mesolith().args(["hollow-agents", "--count=2", "--master", &master.address]));
    assert!(code == 1 && complaint.contains("--require_agent_domain"), "{complaint}");
}

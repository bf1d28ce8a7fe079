//! Credentials of operators, frameworks, agents and executors.

use std::path::Path;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::rig::{Cluster, Daemon, http, mesolith, until};
use crate::run::outcome;

/// Every secret has this in it, so that one search finds any of them.
pub const MARKER: &str = "mArKeR-of-a-secret";

/// A folder with the files that `harden` names.
pub fn secrets() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let entry = |principal: &str, secret: &str| json!({"principal": principal, "secret": format!("{secret}:{MARKER}")});
    for (name, content) in [
        ("credentials", json!({"credentials": [entry("ann", "a"), entry("agent", "b")]})),
        ("ann", entry("ann", "a")),
        ("agent", entry("agent", "b")),
        ("impostor", entry("agent", "a")),
        ("key", json!(MARKER)),
    ] {
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
    }
    folder
}

/// The flags of docs/security.md.
pub fn harden(daemon: &mut Command, folder: &Path) {
    let is_master = daemon.get_args().next().unwrap() == "master";
    let manual = include_str!("../../docs/security.md").replace("\\\n", "");
    let start = if is_master { "mesolith master " } else { "mesolith agent " };
    let line = manual.lines().find_map(|line| line.strip_prefix(start)).unwrap();
    let flags = line.split_whitespace().filter(|flag| !flag.starts_with("--work_dir") && !flag.starts_with("--master"));
    daemon.args(flags.map(|flag| flag.replace("/etc/mesolith", folder.to_str().unwrap())));
}

#[tokio::test]
async fn a_guarded_cluster_serves_only_those_whom_it_knows() {
    let files = secrets();
    let cluster = Cluster::with(|daemon| harden(daemon, files.path()));
    for (daemon, realm) in [(&cluster.master, "mesos-master-readonly"), (cluster.agent(), "mesos-agent-readonly")] {
        let refusal = daemon.get("/metrics/snapshot").await;
        assert_eq!(refusal.status(), 401);
        assert_eq!(refusal.headers()["www-authenticate"], format!("Basic realm=\"{realm}\""));
        assert_eq!(daemon.post("/api/v1", json!({"type": "GET_HEALTH"})).await.0, 401);
        assert_eq!(daemon.get("/health").await.status(), 200);
    }

    let run = |prepare: &dyn Fn(&mut Command) -> &mut Command| {
        outcome(prepare(mesolith().args(["run", "--master", &cluster.master.address])).args(["--", "echo", "hello"]))
    };
    let (code, _, complaint) = run(&|command| command);
    assert!(code == 1 && complaint.contains("401"), "{complaint}");
    assert!(run(&|command| command.arg("--credential").arg(files.path().join("impostor"))).2.contains("401"));
    assert_eq!(run(&|command| command.arg("--credential").arg(files.path().join("ann"))).1, "hello\n");
    let secret = format!("a:{MARKER}");
    assert_eq!(run(&|command| command.env("MESOS_PRINCIPAL", "ann").env("MESOS_SECRET", &secret)).1, "hello\n");
}

#[test]
fn an_agent_joins_only_with_its_own_secret() {
    let (files, folder) = (secrets(), tempfile::tempdir().unwrap());
    let mut master = mesolith();
    harden(master.args(["master", "--port=0", "--registry=in_memory"]), files.path());
    let master = Daemon::start(&mut master, "");
    let agent = || {
        let mut agent = mesolith();
        agent.args(["agent", "--port=0", "--master", &master.address, "--work_dir"]).arg(folder.path());
        agent
    };
    let (code, _, log) = outcome(agent().arg("--ip=127.0.0.1").arg("--credential").arg(files.path().join("impostor")));
    assert!(code == 1 && log.contains("does not know \"agent\"") && !log.contains(MARKER), "{log}");
    drop(Daemon::start(&mut agent(), "wants a --credential"));
}

#[tokio::test]
async fn a_token_is_good_only_for_its_own_executor_and_what_is_nested_in_it() {
    let files = secrets();
    let cluster = Cluster::with(|agent| {
        if agent.get_args().next().unwrap() == "agent" {
            agent.args(["--authenticate_http_executors", "--authenticate_http_readwrite"]);
            agent.arg("--jwt_secret_key").arg(files.path().join("key"));
            agent.arg("--http_credentials").arg(files.path().join("credentials"));
        }
    });
    let mut framework = cluster.framework(false).await;
    let mut tokens = Vec::new();
    for name in ["one", "two"] {
        let file = files.path().join(name);
        let line = format!("echo $MESOS_EXECUTOR_AUTHENTICATION_TOKEN > {}; sleep 600", file.display());
        let on_executor = |task: &mut mesolith::client::v1::TaskInfo| {
            let command =
                task.command.take().map(|command| mesolith::client::v1::CommandInfo { value: Some(line), ..command });
            let executor =
                mesolith::client::v1::ExecutorInfo { executor_id: name.into(), command, ..Default::default() };
            task.executor = Some(Box::new(executor));
        };
        framework.launch_with(name, "", on_executor).await;
        tokens.push(until(async || Some(std::fs::read_to_string(&file).ok()?.strip_suffix('\n')?.to_owned())).await);
    }
    let post = async |path: &str, token: &str, call: serde_json::Value| {
        let request = http().post(format!("http://{}{path}", cluster.agent().address)).bearer_auth(token);
        request.header("Content-Type", "application/json").body(call.to_string()).send().await.unwrap()
    };

    let id = json!({"value": framework.scheduler.id()});
    let subscribe = json!({"type": "SUBSCRIBE", "framework_id": id, "executor_id": {"value": "one"}, "subscribe": {}});
    assert_eq!(post("/api/v1/executor", "forged", subscribe.clone()).await.status(), 401);
    assert_eq!(post("/api/v1/executor", &tokens[1], subscribe.clone()).await.status(), 403);
    let mut events = post("/api/v1/executor", &tokens[0], subscribe).await;
    let first = String::from_utf8(events.chunk().await.unwrap().unwrap().into()).unwrap();
    let subscribed: serde_json::Value = serde_json::from_str(first.split_once('\n').unwrap().1).unwrap();

    let launch = |id| json!({"type": "LAUNCH_CONTAINER", "launch_container": {"container_id": id, "command": {"value": "true"}}});
    let nested = json!({"value": "child", "parent": subscribed["subscribed"]["container_id"]});
    assert_eq!(post("/api/v1", &tokens[1], launch(nested.clone())).await.status(), 403);
    assert_eq!(post("/api/v1", &tokens[0], launch(json!({"value": "standalone"}))).await.status(), 403);
    assert_eq!(post("/api/v1", &tokens[0], launch(nested)).await.status(), 200);
}

#[tokio::test]
async fn a_page_that_has_pointed_its_own_name_at_a_master_reaches_no_open_realm() {
    let (files, mut master) = (secrets(), mesolith());
    master.args(["master", "--port=0", "--registry=in_memory", "--authenticate_http_readwrite", "--credentials"]);
    let master = Daemon::start(master.arg(files.path().join("credentials")), "");
    let subscribe = json!({"type": "SUBSCRIBE", "subscribe": {"framework_info": {"user": "", "name": ""}}});
    for (path, status) in [("/api/v1", 401), ("/api/v1/scheduler", 403), ("/api/v1//%73cheduler/", 403)] {
        let request = http().post(format!("http://{}{path}", master.address)).body(subscribe.to_string());
        let request = request.header("Host", "rebound.example").header("Origin", "http://rebound.example");
        assert_eq!(request.header("Content-Type", "application/json").send().await.unwrap().status(), status, "{path}");
    }
}

#[tokio::test]
async fn a_page_of_another_site_changes_nothing() {
    let cluster = Cluster::start();
    let call = json!({"type": "UPDATE_WEIGHTS", "update_weights": {"weight_infos": [{"role": "r", "weight": 2}]}});
    let own = format!("http://{}", cluster.master.address);
    for (origin, status) in [("http://127.0.0.1:1", 403), (own.as_str(), 200)] {
        let request = http().post(format!("{own}/api/v1")).header("Origin", origin).body(call.to_string());
        assert_eq!(request.header("Content-Type", "application/json").send().await.unwrap().status(), status);
        let weights = cluster.master.post("/api/v1", json!({"type": "GET_WEIGHTS"})).await.1;
        assert_eq!(weights.contains("\"r\""), status == 200);
    }
}

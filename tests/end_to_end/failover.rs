//! Several masters on loopback, with a real ZooKeeper.

use std::path::Path;
use std::process::Command;

use mesolith::client::v1::{self, TaskState};
use mesolith::client::{Client, Error};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::authentication::{MARKER, harden, secrets};
use crate::browser::Browser;
use crate::ensemble::ZooKeeper;
use crate::registry::{SAMPLE, export, import, set_weight, weights};
use crate::rig::{Daemon, Framework, PATIENCE, mesolith, signal, until, user};
use crate::run::outcome;
use crate::tls::{bearing, certify};

const ELECTED: &str = "elected as the leading master";
const FOLLOWING: &str = "the leader is";
const PASSWORD: &str = "hunter2";

fn master(url: &str, folder: &Path) -> Command {
    let (mut master, work_dir) = (mesolith(), tempfile::tempdir_in(folder).unwrap().keep());
    master.args(["master", "--port=0", "--quorum=2", "--zk", url, "--work_dir"]).arg(work_dir);
    master
}

async fn location(master: &Daemon, path: &str) -> (u16, Option<String>) {
    let http = transfer::web::direct_client().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let response = http.get(format!("http://{}{path}", master.address)).send().await.unwrap();
    (response.status().as_u16(), response.headers().get("Location").map(|value| value.to_str().unwrap().to_owned()))
}

#[tokio::test]
#[ignore = "needs Debian's zookeeper"]
async fn a_follower_sends_everyone_to_the_leader_and_takes_over_when_that_stops() {
    let (zookeeper, folder) = (ZooKeeper::start(), tempfile::tempdir().unwrap());
    let url = zookeeper.url("/clusters/east");
    let mut leader = Daemon::start(&mut master(&url, folder.path()), ELECTED);
    let follower = Daemon::start(&mut master(&url, folder.path()), FOLLOWING);
    let base = leader.address.replace("127.0.0.1", "//localhost");
    assert_eq!(location(&follower, "/master/api/v1?x=%20").await, (307, Some(format!("{base}/master/api/v1?x=%20"))));
    assert_eq!(location(&leader, "/redirect").await, (307, Some(base)));
    assert_eq!(location(&follower, "/redirect/more").await, (404, None));
    assert_eq!(follower.json("/metrics/snapshot").await["master/elected"], 0.0);

    let mut agent = mesolith();
    agent.args(["agent", "--port=0", "--master", &follower.address, "--work_dir"]).arg(folder.path().join("agent"));
    let _agent = Daemon::start(&mut agent, "registered as agent");
    let client = Client::new(&follower.address).unwrap();
    set_weight(&client, "kept").await.unwrap();

    signal(leader.pid(), Signal::SIGTERM);
    assert!(leader.process.0.wait().unwrap().success());
    // The first call may go out on the connection that has just been closed, and is then not repeated.
    set_weight(&client, "later").await.ok();
    set_weight(&client, "later").await.unwrap();
    assert_eq!(weights(&client).await, ["kept", "later"]);
    assert_eq!(outcome(mesolith().args(["run", "--master", &url, "--", "echo", "hello"])).1, "hello\n");
}

#[tokio::test]
#[ignore = "needs Debian's zookeeper"]
async fn a_frozen_leader_is_left_by_agent_and_framework_and_exits_when_it_wakes() {
    let (zookeeper, folder) = (ZooKeeper::start(), tempfile::tempdir().unwrap());
    let url = zookeeper.url("/mesos");
    let start = |ready| Daemon::start(master(&url, folder.path()).arg("--zk_session_timeout=5secs"), ready);
    let (mut old, _new) = (start(ELECTED), start(FOLLOWING));
    let mut agent = mesolith();
    agent.args(["agent", "--port=0", "--master", &url, "--work_dir"]).arg(folder.path().join("agent"));
    let _agent = Daemon::start(&mut agent, "registered as agent");
    let client = Client::new(&url).unwrap();
    let info = v1::FrameworkInfo { user: user(), failover_timeout: Some(600.0), ..Default::default() };
    let mut framework = Framework::new(client.subscribe(info.clone()).await.unwrap());
    let gate = folder.path().join("gate");
    framework.launch("t", &format!("until [ -e {} ]; do sleep 0.05; done", gate.display())).await;
    framework.running().await;

    signal(old.pid(), Signal::SIGSTOP);
    let end = until(async || framework.scheduler.next_event().await.err()).await;
    assert!(matches!(end, Error::Disconnected), "{end}");
    let info = v1::FrameworkInfo { id: Some(framework.scheduler.id().clone()), ..info };
    let mut framework = Framework::new(client.subscribe(info).await.unwrap());
    std::fs::write(gate, "").unwrap();
    assert_eq!(framework.end().await.0, TaskState::TaskFinished);

    let stale = Client::new(&old.address).unwrap();
    let wake = async {
        tokio::task::yield_now().await;
        signal(old.pid(), Signal::SIGCONT);
    };
    assert!(
        tokio::time::timeout(PATIENCE, async { futures::join!(set_weight(&stale, "late"), wake).0 })
            .await
            .unwrap()
            .is_err()
    );
    assert_eq!(old.process.0.wait().unwrap().code(), Some(1));
    assert!(weights(&client).await.is_empty());
}

#[tokio::test]
#[ignore = "needs Debian's zookeeper"]
async fn with_a_password_anyone_finds_the_leader_but_only_masters_stand_or_read_the_registry() {
    let (zookeeper, folder) = (ZooKeeper::start(), tempfile::tempdir().unwrap());
    let with = |password| zookeeper.url("/mesos").replace("zk://", &format!("zk://mesos:{password}@"));
    let log = folder.path().join("log");
    let leader = Daemon::start(
        master(&with(PASSWORD), folder.path()).arg("--logging_level=DEBUG").arg("--log_dir").arg(&log),
        ELECTED,
    );
    set_weight(&Client::new(&zookeeper.url("/mesos")).unwrap(), "role").await.unwrap();
    assert_eq!(export(&["--zk", &with(PASSWORD)])["weights"], json!({"role": 2.0}));
    for url in [zookeeper.url("/mesos"), with("hunter3")] {
        let mut export = mesolith();
        export.args(["registry", "export", "--zk", &url]);
        for command in [master(&url, folder.path()).arg("--ip=127.0.0.1"), &mut export] {
            let (code, _, error) = outcome(command);
            assert!(code == 1 && error.contains("access is denied") && !error.contains("hunter"), "{error}");
        }
    }
    let shown = leader.get("/flags").await.text().await.unwrap()
        + &std::fs::read_to_string(log.join("mesolith-master.log")).unwrap();
    assert!(shown.contains(ELECTED) && !shown.contains(PASSWORD));
}

#[tokio::test]
#[ignore = "needs Debian's zookeeper"]
async fn a_cluster_with_credentials_and_tls_fails_over_and_stays_shut() {
    let (zookeeper, files) = (ZooKeeper::start(), certify(secrets()));
    let (folder, url) = (files.path(), zookeeper.url("/mesos").replace("zk://", &format!("zk://mesos:{MARKER}@")));
    let start = |mut daemon: Command, name: &str, ready| {
        harden(bearing(&mut daemon, folder, "good"), folder);
        Daemon::start(daemon.arg("--logging_level=DEBUG").arg("--log_dir").arg(folder.join("logs").join(name)), ready)
    };
    let leader = start(master(&url, folder), "leader", ELECTED);
    let follower = start(master(&url, folder), "follower", FOLLOWING);
    let mut agent = mesolith();
    agent.args(["agent", "--port=0", "--master", &url, "--work_dir"]).arg(folder.join("work"));
    let _agent = start(agent, "agent", "registered as agent");

    let run = |masters: &str, who: &str| {
        let mut command = mesolith();
        bearing(&mut command, folder, "good").env("MESOS_CREDENTIAL", folder.join(who));
        outcome(command.args(["run", "--master", masters, "--", "echo", "hello"]))
    };
    let admits_only_ann = |masters: &str| {
        let (code, output, complaint) = run(masters, "ann");
        assert!(code == 0 && output == "hello\n" && !complaint.contains(MARKER), "{complaint}");
        let (code, _, complaint) = run(masters, "impostor");
        assert!(code == 1 && complaint.contains("401") && !complaint.contains(MARKER), "{complaint}");
    };
    admits_only_ann(&url);
    admits_only_ann(&follower.address);
    assert_eq!(leader.exit(Some(Signal::SIGTERM)).await, Some(0));
    admits_only_ann(&url);

    let logs = crate::confined::shell(&format!("cat {}/logs/*/*", folder.display()));
    assert!(logs.matches(ELECTED).count() == 2 && !logs.contains(MARKER), "{logs}");
}

#[tokio::test]
#[ignore = "needs Debian's zookeeper"]
async fn fifty_thousand_agents_move_into_zookeeper_and_out_again() {
    let (zookeeper, folder) = (ZooKeeper::start(), tempfile::tempdir().unwrap());
    let (url, mut document) = (zookeeper.url("/mesos"), serde_json::from_str::<Value>(SAMPLE).unwrap());
    for id in (0..50_000).map(|number| format!("5a1f2c9e-7b3d-4e8a-9c6f-0d2e4b6a8c1e-S{number}")) {
        let info = json!({"id": {"value": id}, "hostname": format!("{id}.{}", "example.".repeat(20)), "port": 5051});
        document["agents"][&id] = json!({"admitted": info});
    }
    assert_eq!(import(&["--zk", &url], &document.to_string()).0, 0);

    let leader = Daemon::start(&mut master(&url, folder.path()), ELECTED);
    assert!(leader.json("/metrics/snapshot").await["registrar/registry_size_bytes"].as_f64() > Some(1e7));
    set_weight(&Client::new(&url).unwrap(), "later").await.unwrap();
    let (code, _, error) = import(&["--zk", &url, "--force"], SAMPLE);
    assert!(code == 1 && error.contains("masters are running"), "{error}");
    document["weights"]["later"] = json!(2.0);
    assert!(export(&["--zk", &url]) == document);
}

#[tokio::test]
#[ignore = "needs Debian's zookeeper and chromium-driver"]
async fn a_link_to_a_page_of_a_follower_opens_that_of_the_leader() {
    let (zookeeper, folder, browser) = (ZooKeeper::start(), tempfile::tempdir().unwrap(), Browser::start().await);
    let start = |ready| Daemon::start(&mut master(&zookeeper.url("/mesos"), folder.path()), ready);
    let (leader, follower) = (start(ELECTED), start(FOLLOWING));
    browser.open(&format!("http://{}/#/agents", follower.address)).await;
    browser.sees(&["No agent has registered."]).await;
    assert_eq!(browser.evaluate("location.host").await, leader.address.replace("127.0.0.1", "localhost"));
}

//! One marker, used as every kind of secret, and sought wherever a daemon shows or leaves anything.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use mesolith::client::{Client, v1};
use protocol::wire::from_json_value;
use serde_json::json;

use crate::authentication::{MARKER, harden, secrets};
use crate::rig::{Cluster, Framework, http, processes_in, until, user};

const ON_BOTH: &str = "/state /flags /metrics /metrics/snapshot /mesolith/trace /mesolith/actors /files/debug";
const ON_MASTER: &str = "/state-summary /frameworks /tasks /slaves /roles";
const ON_AGENT: &str = "/containers /monitor/statistics /mesolith/leaks /mesolith/pulls";
const CALLS: &str = "GET_STATE GET_FLAGS GET_TASKS GET_EXECUTORS GET_FRAMEWORKS";

fn assert_clean(place: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(!text.is_empty(), "{place} is empty");
    // Base64 gives three spellings, by where the marker starts.
    let encoded =
        [0, 1, 2].map(|skipped| BASE64.encode(&MARKER.as_bytes()[skipped..][..(MARKER.len() - skipped) / 3 * 3]));
    for spelling in encoded.iter().map(String::as_str).filter(|it| it.len() >= 8).chain([MARKER]) {
        assert!(!text.contains(spelling), "{place}: {text}");
    }
}

fn start(folder: &Path) -> Cluster {
    let config = json!({"auths": {"registry.example": {"auth": BASE64.encode(format!("me:{MARKER}"))}}});
    fs::write(folder.join("docker.json"), config.to_string()).unwrap();
    fs::write(folder.join("environment.json"), json!({"KEY": MARKER}).to_string()).unwrap();
    Cluster::with(|daemon| {
        harden(daemon.arg("--logging_level=DEBUG").arg("--log_dir").arg(folder.join("logs")), folder);
        if daemon.get_args().next().unwrap() == "agent" {
            daemon.arg(format!("--docker_config=file://{}/docker.json", folder.display()));
            daemon.arg(format!("--executor_environment_variables=file://{}/environment.json", folder.display()));
        }
    })
}

#[tokio::test]
async fn no_secret_shows_in_a_log_a_trace_an_endpoint_or_a_command_line() {
    let (files, password) = (secrets(), format!("a:{MARKER}"));
    let cluster = start(files.path());
    let client = Client::with_credential(&cluster.master.address, "ann", &password).unwrap();
    let mut framework =
        Framework::new(client.subscribe(v1::FrameworkInfo { user: user(), ..Default::default() }).await.unwrap());

    let secret = json!({"type": "VALUE", "value": {"data": BASE64.encode(MARKER)}});
    let environment = json!({"variables": [{"name": "HIDDEN", "type": "SECRET", "secret": secret}]});
    let told = files.path().join("told");
    let line = format!("echo $KEY $HIDDEN $MESOS_EXECUTOR_AUTHENTICATION_TOKEN > {}; sleep 600", told.display());
    let command: v1::CommandInfo = from_json_value(&json!({"value": line, "environment": environment})).unwrap();
    let executor = v1::ExecutorInfo { executor_id: "e".into(), command: Some(command.clone()), ..Default::default() };
    framework.launch_with("custom", "", |task| (task.command, task.executor) = (None, Some(executor.into()))).await;
    let told = until(async || fs::read_to_string(&told).ok().filter(|text| text.ends_with('\n'))).await;
    let token = told.trim().strip_prefix(&format!("{MARKER} {MARKER} ")).unwrap();
    framework.launch_with("plain", "", |task| task.command = Some(command)).await;
    framework.running().await;
    // These fail, and their statuses say why.
    let login = json!({"name": "app", "config": secret, "credential": {"principal": "me", "secret": MARKER}});
    for (id, container) in [
        (
            "volume",
            json!({"type": "MESOS", "volumes": [{"mode": "RO", "container_path": "s", "source": {"type": "SECRET", "secret": secret}}]}),
        ),
        ("image", json!({"type": "MESOS", "mesos": {"image": {"type": "DOCKER", "docker": login}}})),
    ] {
        framework
            .launch_with(id, "true", |task| task.container = Some(Box::new(from_json_value(&container).unwrap())))
            .await;
        assert_clean(id, framework.end().await.1.as_bytes());
    }

    let check = |place: &str, bytes: &[u8]| {
        assert_clean(place, bytes);
        assert!(!String::from_utf8_lossy(bytes).contains(token), "{place} has the token");
    };
    for (daemon, own) in [(&cluster.master, ON_MASTER), (cluster.agent(), ON_AGENT)] {
        let url = |path| format!("http://{}{path}", daemon.address);
        let pages = ON_BOTH.split(' ').chain(own.split(' ')).map(|path| (path, http().get(url(path))));
        let post = |call| {
            http()
                .post(url("/api/v1"))
                .header("Content-Type", "application/json")
                .body(json!({"type": call}).to_string())
        };
        for (place, request) in pages.chain(CALLS.split(' ').map(|call| (call, post(call)))) {
            let answer = request.basic_auth("ann", Some(&password)).send().await.unwrap();
            assert_eq!(answer.status(), 200, "{place}");
            check(place, &answer.bytes().await.unwrap());
        }
    }
    for daemon in ["master", "agent"] {
        check(daemon, &fs::read(files.path().join(format!("logs/mesolith-{daemon}.log"))).unwrap());
    }
    let daemons = [cluster.master.pid(), cluster.agent().pid()].map(u32::cast_signed);
    for pid in processes_in(&cluster.path("agent")).into_iter().chain(daemons) {
        let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        check("a command line", &[&words[..], b"."].concat());
    }
}

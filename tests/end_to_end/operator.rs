//! What operators and their tools read: the older endpoints, the event stream and metrics.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use mesolith::client::v1;
use serde_json::{Value, json};

use crate::hollow::{TASKS_PER_AGENT, crowded_master};
use crate::rig::{Cluster, Daemon, PATIENCE, http, until, user};

/// The events of the operator API's stream.
pub struct Subscriber {
    response: reqwest::Response,
    unread: Vec<u8>,
}

impl Subscriber {
    pub async fn with(request: reqwest::RequestBuilder) -> Self {
        let request = request.header("Content-Type", "application/json").body(r#"{"type": "SUBSCRIBE"}"#);
        Self { response: request.send().await.unwrap().error_for_status().unwrap(), unread: Vec::new() }
    }

    async fn of(master: &Daemon) -> Self {
        Self::with(http().post(format!("http://{}/api/v1", master.address))).await
    }

    /// `None` once the stream has ended.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            if let Some(record) = self.unread.iter().position(|byte| *byte == b'\n').and_then(|at| {
                let end = at + 1 + str::from_utf8(&self.unread[..at]).unwrap().parse::<usize>().unwrap();
                (end <= self.unread.len()).then(|| self.unread.drain(..end).skip(at + 1).collect::<Vec<_>>())
            }) {
                return Some(serde_json::from_slice(&record).unwrap());
            }
            self.unread.extend(self.response.chunk().await.unwrap()?);
        }
    }
}

async fn ask(daemon: &Daemon, kind: &str) -> Value {
    let answer: Value = serde_json::from_str(&daemon.post("/api/v1", json!({"type": kind})).await.1).unwrap();
    answer[kind.to_lowercase()].clone()
}

fn ids(tasks: &Value) -> Vec<&str> {
    tasks.as_array().unwrap().iter().map(|task| task["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn the_older_endpoints_answer_on_the_paths_that_clients_use() {
    let cluster = Cluster::start();
    let (master, mut framework) = (&cluster.master, cluster.framework(false).await);
    for id in ["first", "second"] {
        framework.launch(id, "sleep 600").await;
        framework.running().await;
    }
    let state = master.json("/master/state").await;
    assert_eq!(state["leader"], state["pid"]);
    assert_eq!(state["slaves"][0]["used_resources"], json!({"cpus": 0.2, "disk": 0.0, "gpus": 0.0, "mem": 64.0}));
    assert_eq!(ids(&state["frameworks"][0]["tasks"]), ["first", "second"]);
    assert_eq!(master.json("/state-summary").await["frameworks"][0]["TASK_RUNNING"], 2);
    assert_eq!(master.json("/roles").await["roles"][0]["allocated"], json!({"cpus": 0.2, "mem": 64.0}));
    assert_eq!(master.json("/slaves/any-id").await["slaves"][0]["id"], state["slaves"][0]["id"]);
    assert_eq!(master.json("/master/frameworks/?framework_id=none").await["frameworks"], json!([]));
    for (query, expected) in [("", "second first"), ("order=asc&limit=-1", "first second"), ("task_id=first", "first")]
    {
        assert_eq!(ids(&master.json(&format!("/tasks/?{query}")).await["tasks"]).join(" "), expected);
    }
    assert_eq!(master.post("/tasks", "").await.0, 200);
    assert_eq!(cluster.agent().json("/slave(1)/containers/?executor_id=first").await[0]["source"], "first");
    assert_eq!(cluster.agent().json("/slave%281%29/state").await["master_hostname"], "127.0.0.1");

    assert_eq!(master.get("/teardown").await.status(), 405);
    assert_eq!(master.post("/teardown", format!("frameworkId={}", framework.scheduler.id())).await.0, 200);
    assert_eq!(
        master.json("/frameworks").await["completed_frameworks"][0]["completed_tasks"][0]["state"],
        "TASK_KILLED"
    );
}

#[tokio::test]
async fn forms_reserve_and_make_volumes_and_quota_can_be_nested() {
    let cluster = Cluster::start();
    let master = &cluster.master;
    let agent = master.json("/slaves").await["slaves"][0]["id"].as_str().unwrap().to_owned();
    let disk = json!({"name": "disk", "type": "SCALAR", "scalar": {"value": 8}, "role": "a/b", "reservation": {}});
    let mut volume = disk.clone();
    volume["disk"] = json!({"persistence": {"id": "v"}, "volume": {"container_path": "data", "mode": "RW"}});
    for (path, field, resource, volume_id) in [
        ("/reserve", "resources", &disk, Value::Null),
        ("/create-volumes", "volumes", &volume, json!("v")),
        ("/destroy-volumes", "volumes", &volume, Value::Null),
    ] {
        assert_eq!(master.post(path, format!("slaveId={agent}&{field}=[{resource}]")).await.0, 202, "{path}");
        let reserved = &master.json("/slaves").await["slaves"][0]["reserved_resources_full"]["a/b"][0];
        assert_eq!((&reserved["name"], &reserved["disk"]["persistence"]["id"]), (&json!("disk"), &volume_id));
    }
    let cpus = json!({"name": "cpus", "type": "SCALAR", "scalar": {"value": 1}});
    assert_eq!(master.post("/quota", json!({"role": "a/b", "guarantee": [cpus]})).await.0, 200);
    let role = &master.json("/roles").await["roles"][1];
    assert_eq!((&role["quota"]["limit"], &role["quota"]["consumed"]), (&json!({"cpus": 1.0}), &json!({"disk": 8.0})));
    assert_eq!(
        http().delete(format!("http://{}/master/quota/a/b", master.address)).send().await.unwrap().status(),
        200
    );
    assert_eq!(master.json("/quota").await, json!({}));
    assert_eq!(master.post("/unreserve", format!("slaveId={agent}&resources=[{disk}]")).await.0, 202);
    assert_eq!(master.post("/unreserve", format!("slaveId={agent}&resources={{")).await.0, 400);
}

#[tokio::test]
async fn mesos_9000_one_who_subscribes_while_tasks_change_misses_nothing() {
    let cluster = Cluster::start();
    let (mut framework, mut subscribers) = (cluster.framework(false).await, Vec::new());
    for number in 0..5 {
        let id = format!("t{number}");
        subscribers.push(tokio::join!(framework.launch(&id, "true"), Subscriber::of(&cluster.master)).1);
    }
    let all_done =
        async || Some(ask(&cluster.master, "GET_TASKS").await).filter(|it| it["completed_tasks"][4] != json!(null));
    tokio::select! {
        _ = until(all_done) => {}
        _ = framework.status(|_| false) => {}
    }
    framework.scheduler.teardown().await.unwrap();

    for mut subscriber in subscribers {
        let first = subscriber.next().await.unwrap();
        let lists = first["subscribed"]["get_state"]["get_tasks"].as_object().unwrap().values();
        let entry = |task: &Value, state: &Value| (task["task_id"]["value"].to_string(), state.clone());
        let mut states: std::collections::BTreeMap<_, _> =
            lists.flat_map(|list| list.as_array().unwrap()).map(|task| entry(task, &task["state"])).collect();
        while let Some(event) = subscriber.next().await.filter(|event| event["type"] != "FRAMEWORK_REMOVED") {
            if let Some(task) = event.pointer("/task_added/task") {
                let (id, state) = entry(task, &task["state"]);
                assert_eq!(states.insert(id, state), None);
            } else if let Some(update) = event.get("task_updated") {
                let (id, state) = entry(&update["status"], &update["state"]);
                assert!(states.insert(id, state).is_some());
            }
        }
        assert_eq!(Vec::from_iter(states.into_values()), ["TASK_FINISHED"; 5]);
    }
}

#[tokio::test]
async fn mesos_9258_a_subscriber_that_never_closes_makes_room_for_a_new_one() {
    let flags = ["master", "--port=0", "--registry=in_memory", "--max_operator_event_stream_subscribers=1"];
    let master = Daemon::start(crate::rig::mesolith().args(flags), "");
    let (mut old, _new) = (Subscriber::of(&master).await, Subscriber::of(&master).await);
    while old.next().await.is_some() {}
    assert_eq!(master.json("/metrics/snapshot").await["master/operator_event_stream_subscribers"], 1.0);
}

#[tokio::test]
async fn mesos_9122_many_who_poll_a_large_state_and_read_slowly_hold_up_nobody() {
    let master = crowded_master(100).await;
    let url = format!("http://{}/state", master.address);
    // Each of these answers is more than a socket holds, and none is read yet.
    let polls = ["gzip", "identity", "identity", "identity", "identity"]
        .map(|it| http().get(&url).header("Accept-Encoding", it));
    let mut unread = futures::future::join_all(polls.map(|poll| poll.send())).await.into_iter().map(Result::unwrap);
    assert_eq!(master.get("/health").await.status(), 200);
    let client = mesolith::client::Client::new(&master.address).unwrap();
    let mut scheduler = client.subscribe(v1::FrameworkInfo::default()).await.unwrap();
    while !matches!(scheduler.next_event().await.unwrap(), mesolith::client::Event::Offers(_)) {}

    let (packed, plain) = (unread.next().unwrap(), unread.next().unwrap().bytes().await.unwrap());
    assert_eq!(packed.headers()["content-encoding"], "gzip");
    let mut unpacked = Vec::new();
    flate2::read::GzDecoder::new(&*packed.bytes().await.unwrap()).read_to_end(&mut unpacked).unwrap();
    assert!(unpacked == plain);
    let state: Value = serde_json::from_slice(&plain).unwrap();
    let tasks = state["frameworks"].as_array().unwrap().iter().map(|framework| ids(&framework["tasks"]).len());
    assert_eq!(tasks.sum::<usize>(), 100 * TASKS_PER_AGENT);
}

/// The answer to it ends with the id, which the master does not know.
fn revive_request(framework_id: &str) -> String {
    let call = json!({"type": "REVIVE", "framework_id": {"value": framework_id}}).to_string();
    let head = "POST /api/v1/scheduler HTTP/1.1\r\nHost: h\r\nContent-Type: application/json\r\nContent-Length:";
    format!("{head} {}\r\n\r\n{call}", call.len())
}

#[tokio::test]
async fn calls_that_are_pipelined_by_the_ten_thousand_are_answered_in_order() {
    const CALLS: usize = 20_000;
    let master = Daemon::start(crate::rig::mesolith().args(["master", "--port=0", "--registry=in_memory"]), "");
    let stream = TcpStream::connect(&master.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut writer = stream.try_clone().unwrap();
    std::thread::spawn(move || {
        for number in 0..CALLS {
            writer.write_all(revive_request(&format!("<{number}>")).as_bytes()).unwrap();
        }
    });
    let mut answers = BufReader::new(stream).split(b'>');
    for number in 0..CALLS {
        assert!(answers.next().unwrap().unwrap().ends_with(format!("framework <{number}").as_bytes()), "{number}");
    }
}

#[test]
fn a_pipelined_call_may_arrive_in_pieces() {
    let master = Daemon::start(crate::rig::mesolith().args(["master", "--port=0", "--registry=in_memory"]), "");
    let mut stream = TcpStream::connect(&master.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let calls = ["<first>", "<second>"].map(revive_request);
    let (calls, mut answers) = (calls.concat(), BufReader::new(stream.try_clone().unwrap()).split(b'>'));
    let (early, late) = calls.split_at(calls.len() - 5);
    for (piece, id) in [(early, "<first"), (late, "<second")] {
        stream.write_all(piece.as_bytes()).unwrap();
        let answer = String::from_utf8(answers.next().unwrap().unwrap()).unwrap();
        assert!(answer.ends_with(id) && !answer.contains("connection: close"), "{answer}");
    }
}

#[tokio::test]
async fn mesos_6917_a_malformed_uuid_path_or_accept_header_is_a_client_s_error() {
    let cluster = Cluster::start();
    let (master, info) = (&cluster.master, json!({"user": "u", "name": "n"}));
    let post = |path: &str, call: Value| {
        http()
            .post(format!("http://{}{path}", master.address))
            .header("Content-Type", "application/json")
            .body(call.to_string())
    };
    let subscribe = json!({"type": "SUBSCRIBE", "subscribe": {"framework_info": info}});
    let stream = post("/api/v1/scheduler", subscribe).send().await.unwrap();
    let id = master.json("/frameworks").await["frameworks"][0]["id"].clone();
    let acknowledge = json!({"agent_id": {"value": "a"}, "task_id": {"value": "t"}, "uuid": "AAAA"});
    let call = json!({"type": "ACKNOWLEDGE", "framework_id": {"value": id}, "acknowledge": acknowledge});
    let refusal = post("/api/v1/scheduler", call).header("Mesos-Stream-Id", &stream.headers()["mesos-stream-id"]);
    assert!(refusal.send().await.unwrap().text().await.unwrap().contains("not a UUID"));

    for accept in [";", ",;q=", "/", "text/html;q=x"] {
        let status =
            post("/api/v1", json!({"type": "GET_HEALTH"})).header("Accept", accept).send().await.unwrap().status();
        assert_eq!(status, 406, "{accept}");
    }
    for (daemon, target) in [master, cluster.agent()].into_iter().flat_map(|daemon| {
        ["state", "*", "/%", "/%ff%00", "/../state", "/files/read?path=%ff%00&offset=x", "/metrics/x"]
            .map(|it| (daemon, it))
    }) {
        let (mut stream, mut status) = (TcpStream::connect(&daemon.address).unwrap(), [0; 10]);
        stream.write_all(format!("GET {target} HTTP/1.1\r\nHost: h\r\n\r\n").as_bytes()).unwrap();
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 4", "{target}");
        assert_eq!(daemon.get("/health").await.status(), 200);
    }
}

#[tokio::test]
async fn mesos_3771_bytes_that_are_not_utf8_leave_every_answer_json() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    let script = r#"printf '\377\376' | tee "$(printf 'a\377')"; touch ready; sleep 600"#;
    framework.launch_with("t", script, |task| (task.data, task.name) = (Some(vec![0xff, 0]), "\"\\\n\0é".into())).await;
    let (sandbox, agent) =
        (format!("/frameworks/{}/executors/t/runs/latest", framework.scheduler.id()), cluster.agent());
    framework.running().await;
    until(async || agent.get(&format!("/files/read?path={sandbox}/ready")).await.error_for_status().ok()).await;
    assert_eq!(agent.json(&format!("/files/browse?path={sandbox}")).await[0]["path"], format!("{sandbox}/a\u{fffd}"));
    assert_eq!(agent.json(&format!("/files/read?path={sandbox}/stdout&offset=0")).await["data"], "\u{fffd}\u{fffd}");
    assert_eq!(cluster.master.json("/tasks").await["tasks"][0]["name"], "\"\\\n\0é");
    assert_eq!(agent.json("/state").await["frameworks"][0]["executors"][0]["tasks"][0]["name"], "\"\\\n\0é");
    assert_eq!(ask(&cluster.master, "GET_TASKS").await["tasks"][0]["name"], "\"\\\n\0é");
}

#[tokio::test]
async fn no_link_or_dots_lead_out_of_a_sandbox_or_from_the_log_to_its_neighbours() {
    let logs = tempfile::tempdir().unwrap();
    std::fs::write(logs.path().join("private"), "not for tasks").unwrap();
    let cluster = Cluster::with(|daemon| _ = daemon.arg("--log_dir").arg(logs.path()));
    let mut framework = cluster.framework(false).await;
    let (folder, up) = (logs.path().display(), "../".repeat(20));
    framework
        .launch("t", &format!("ln -s {folder} far; ln -s {up}{folder} climbing; ln -s /proc/self/root magic"))
        .await;
    framework.end().await;
    let sandbox = format!("/frameworks/{}/executors/t/runs/latest", framework.scheduler.id());
    let ways = ["far".to_owned(), "climbing".to_owned(), format!("magic{folder}"), format!("{up}{folder}")];
    for way in
        ways.map(|way| format!("{sandbox}/{way}")).into_iter().chain([folder.to_string(), "/slave/log/..".into()])
    {
        for route in ["files/read", "files/download", "mesolith/log"] {
            let status = cluster.agent().get(&format!("/{route}?offset=0&path={way}/private")).await.status();
            assert!(status == 400 || status == 404, "{route} {way}: {status}");
        }
        assert!(cluster.agent().get(&format!("/files/browse?path={way}")).await.status().is_client_error(), "{way}");
    }
    assert!(cluster.agent().json("/files/debug").await[&sandbox].is_string());

    assert_eq!(cluster.master.get("/logging/toggle?level=1&duration=1hrs").await.status(), 200);
    assert_eq!(ask(&cluster.master, "GET_LOGGING_LEVEL").await["level"], 1);
    let log = cluster.master.get("/files/download?path=/master/log").await.text().await.unwrap();
    assert!(log.contains("master listening at") && log.contains("DEBUG POST /api/v1"), "{log}");
}

/// One task has failed, one was refused and one runs, in a role with quota.
async fn measured_cluster() -> (Cluster, crate::rig::Framework) {
    let cluster = Cluster::start();
    let quota = json!({"role": "a/b", "guarantees": {"cpus": {"value": 1}}, "limits": {"cpus": {"value": 1.5}}});
    let call = json!({"type": "UPDATE_QUOTA", "update_quota": {"quota_configs": [quota]}});
    assert_eq!(cluster.master.post("/api/v1", call).await.0, 200);
    let info = json!({"user": user(), "name": "my \"shop\"/1", "role": "a/b", "principal": "ann"});
    let mut framework = cluster.subscribe(protocol::wire::from_json_value(&info).unwrap()).await;
    for id in ["failing", "not/valid"] {
        framework.launch(id, "false").await;
        framework.end().await;
    }
    framework.launch("t", "sleep 600").await;
    framework.running().await;
    (cluster, framework)
}

#[tokio::test]
async fn metrics_count_what_has_happened() {
    let (cluster, framework) = measured_cluster().await;
    let metrics = cluster.master.json("/metrics/snapshot?timeout=100ms").await;
    let own = format!("master/frameworks/my%20%22shop%22%2F1/{}", framework.scheduler.id());
    for (name, value) in [
        ("master/tasks_failed".to_owned(), 1.0),
        ("master/task_error/source_master/reason_task_invalid".to_owned(), 1.0),
        ("allocator/mesos/quota/roles/a/b/resources/cpus/limit".to_owned(), 1.5),
        (format!("{own}/calls/accept"), 3.0),
        (format!("{own}/offers/accepted"), 3.0),
        (format!("{own}/operations/launch"), 3.0),
        (format!("{own}/events/subscribed"), 1.0),
        (format!("{own}/tasks/active/task_running"), 1.0),
        (format!("{own}/tasks/terminal/task_failed"), 1.0),
        (format!("{own}/roles/a/b/suppressed"), 0.0),
    ] {
        assert_eq!(metrics[&name], value, "{name}");
    }
    assert_eq!(metrics["frameworks/ann/messages_processed"], metrics[format!("{own}/calls")]);
    let text = cluster.master.get("/metrics").await.text().await.unwrap();
    assert!(text.contains("\nmesos_master_ended_tasks_total{state=\"failed\"} 1\n"), "{text}");
    let text = cluster.agent().get("/metrics").await.text().await.unwrap();
    assert!(text.contains("\nmesos_agent_tasks{state=\"running\"} 1\n"), "{text}");
}

#[tokio::test]
#[ignore = "needs promtool, which tests/system/run installs"]
async fn promtool_finds_no_fault_in_the_metrics() {
    let (cluster, _framework) = measured_cluster().await;
    for daemon in [&cluster.master, cluster.agent()] {
        let text = daemon.get("/metrics").await.text().await.unwrap();
        let series: Vec<_> =
            text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap().0).collect();
        assert_eq!(series.len(), std::collections::BTreeSet::from_iter(&series).len(), "a series is there twice");
        let mut promtool = Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().unwrap();
        promtool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        assert!(promtool.wait().unwrap().success());
    }
}

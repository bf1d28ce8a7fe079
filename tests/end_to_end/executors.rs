//! Custom executors, task groups and checks on real processes, also across the death of the agent.

use std::io::Write;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use mesolith::client::v1::{TaskState, TaskStatus};
use protocol::wire::{from_json_value, recordio};
use serde_json::{Value, json};
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;
use transfer::testing::Server;

use crate::rig::{Cluster, Framework, dies, http, until};

const PATH: &str = "/api/v1/executor";
const GATE: &str = "until [ -e go ]; do sleep 0.02; done";

fn resources() -> Value {
    let scalar = |(name, value)| json!({"name": name, "type": "SCALAR", "scalar": {"value": value}});
    [("cpus", 0.1), ("mem", 32.0), ("disk", 1.0)].map(scalar).into()
}

/// Applies the operation that `make` builds from a maker of tasks, which takes an id and the task's other fields.
async fn accept(framework: &mut Framework, make: impl FnOnce(&dyn Fn(&str, Value) -> Value) -> Value) {
    let offer = framework.offer().await;
    let operation = make(&|id, mut task| {
        let fields = json!({"name": id, "task_id": {"value": id}, "agent_id": {"value": offer.agent_id}, "resources": resources()});
        task.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        task
    });
    let accept =
        json!({"offer_ids": [{"value": offer.id}], "operations": [operation], "filters": {"refuse_seconds": 0}});
    framework.scheduler.call(from_json_value(&json!({"type": "ACCEPT", "accept": accept})).unwrap()).await.unwrap();
}

async fn launch(framework: &mut Framework, id: &str, fields: Value) {
    accept(framework, |task| json!({"type": "LAUNCH", "launch": {"task_infos": [task(id, fields)]}})).await;
}

async fn sandbox(cluster: &Cluster) -> std::path::PathBuf {
    until(async || {
        Some(cluster.agent().json("/state").await["frameworks"][0]["executors"][0]["directory"].as_str()?.into())
    })
    .await
}

/// The test plays the executor, while the process that the agent has started for it only waits.
struct Executor {
    ids: Value,
    events: BoxStream<'static, Value>,
}

impl Executor {
    async fn subscribe(cluster: &Cluster, framework: &Framework) -> Self {
        let mut executor = Self {
            ids: json!({"framework_id": {"value": framework.scheduler.id()}, "executor_id": {"value": "e"}}),
            events: futures::stream::empty().boxed(),
        };
        let url = format!("http://{}{PATH}", cluster.agent().address);
        let body = executor.call("SUBSCRIBE", json!({})).to_string();
        let answer = http().post(url).header("Content-Type", "application/json").body(body).send().await.unwrap();
        let records =
            FramedRead::new(StreamReader::new(answer.bytes_stream().map_err(std::io::Error::other)), recordio::Decoder);
        executor.events = records.map(|record| serde_json::from_slice(&record.unwrap()).unwrap()).boxed();
        executor.take("SUBSCRIBED").await;
        executor
    }

    fn call(&self, kind: &str, body: Value) -> Value {
        let mut call = self.ids.clone();
        (call["type"], call[kind.to_lowercase()]) = (kind.into(), body);
        call
    }

    /// `letter` makes its uuid.
    fn update(&self, task: &str, state: &str, letter: &str) -> Value {
        let uuid = format!("{}A==", letter.repeat(21));
        self.call(
            "UPDATE",
            json!({"status": {"task_id": {"value": task}, "state": state, "source": "SOURCE_EXECUTOR", "uuid": uuid}}),
        )
    }

    async fn take(&mut self, kind: &str) -> Value {
        let mut event = self.events.next().await.unwrap();
        assert_eq!(event["type"], kind);
        event[kind.to_lowercase()].take()
    }
}

#[tokio::test]
async fn a_custom_executor_carries_on_through_a_restart_and_keeps_its_secrets() {
    let mut cluster = Cluster::start();
    let mut framework = cluster.framework(true).await;
    let token = json!({"name": "TOKEN", "type": "SECRET", "secret": {"type": "VALUE", "value": {"data": "bWFya2Vy"}}});
    let command =
        json!({"value": format!("[ $TOKEN = marker ] && touch up; {GATE}"), "environment": {"variables": [token]}});
    let on_executor =
        json!({"executor": {"executor_id": {"value": "e"}, "command": command, "resources": resources()}});
    launch(&mut framework, "first", on_executor.clone()).await;
    let sandbox = sandbox(&cluster).await;
    until(async || sandbox.join("up").exists().then_some(())).await;
    let mut executor = Executor::subscribe(&cluster, &framework).await;
    executor.take("LAUNCH").await;
    assert_eq!(cluster.agent().post(PATH, executor.update("first", "TASK_RUNNING", "a")).await.0, 202);
    let pid = framework.running().await;

    cluster.agent = None;
    cluster.start_agent_with(|agent| _ = agent.arg("--executor_reregistration_timeout=1mins"));
    let mut executor = Executor::subscribe(&cluster, &framework).await;
    // Its answer comes after the rescinding of the offers from before the restart.
    framework.scheduler.reconcile(Vec::new()).await.unwrap();
    until_status(&mut framework, |status| status.uuid.is_none()).await;
    launch(&mut framework, "second", on_executor).await;
    assert_eq!(executor.take("LAUNCH").await["task"]["name"], "second");
    assert_eq!(cluster.agent().json("/monitor/statistics").await[0]["statistics"]["cpus_limit"], 0.3);
    for daemon in [&cluster.master, cluster.agent()] {
        let (_, state) = daemon.post("/api/v1", json!({"type": "GET_STATE"})).await;
        assert!(state.contains("TOKEN") && !state.contains("bWFya2Vy"));
    }
    let checkpoints =
        ["redb", "log"].map(|kind| std::fs::read(cluster.path(&format!("agent/meta/agent.{kind}"))).unwrap()).concat();
    assert!(!checkpoints.windows(8).any(|bytes| bytes == b"\x0a\x06marker"));

    // As an executor does that exits without waiting for the answer.
    let body = executor.update("first", "TASK_FINISHED", "b").to_string();
    let request = format!(
        "POST {PATH} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    std::net::TcpStream::connect(&cluster.agent().address).unwrap().write_all(request.as_bytes()).unwrap();
    std::fs::write(sandbox.join("go"), "").unwrap();
    // The first task's end may have to wait for an acknowledgement that the restart lost.
    let mut ends = [framework.end().await, framework.end().await];
    ends.sort();
    assert_eq!(
        ends,
        [
            (TaskState::TaskFinished, String::new()),
            (TaskState::TaskFailed, "Executor terminated: Command exited with status 0".into())
        ]
    );
    dies(pid).await;
}

#[tokio::test]
async fn a_group_that_fails_while_the_agent_is_dead_is_ended_when_it_is_back() {
    let mut cluster = Cluster::start();
    let mut framework = cluster.framework(true).await;
    accept(&mut framework, |task| {
        let lines = [("failing", format!("{GATE}; exit 3")), ("other", "sleep 600".to_owned())];
        let tasks = lines.map(|(id, line)| task(id, json!({"command": {"value": line}})));
        let executor = json!({"executor_id": {"value": "pod"}, "type": "DEFAULT", "resources": resources()});
        json!({"type": "LAUNCH_GROUP", "launch_group": {"executor": executor, "task_group": {"tasks": tasks}}})
    })
    .await;
    let is_running = |state| state == TaskState::TaskRunning;
    let running = [framework.status(is_running).await, framework.status(is_running).await];
    let failing = running.iter().find(|status| status.task_id.as_str() == "failing").unwrap();
    let sandbox = sandbox(&cluster).await;

    cluster.agent = None;
    std::fs::write(sandbox.join("tasks/failing/go"), "").unwrap();
    dies(failing.container_status.as_ref().unwrap().executor_pid()).await;
    cluster.start_agent();
    let mut ends = [framework.end().await, framework.end().await];
    ends.sort();
    let killed = (TaskState::TaskKilled, "Command terminated with signal Terminated".into());
    assert_eq!(ends, [(TaskState::TaskFailed, "Command exited with status 3".into()), killed]);
    until(async || crate::rig::processes_in(&cluster.path("agent")).is_empty().then_some(())).await;
}

/// MESOS-7975 and MESOS-10007.
#[tokio::test]
async fn a_killed_task_is_killed_whatever_its_code_and_a_brief_one_keeps_its_own() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    framework.launch("polite", "trap 'exit 0' TERM; touch up; while :; do sleep 0.02; done").await;
    let sandbox = sandbox(&cluster).await;
    until(async || sandbox.join("up").exists().then_some(())).await;
    framework.scheduler.kill(&"polite".into()).await.unwrap();
    assert_eq!(framework.end().await, (TaskState::TaskKilled, "Command exited with status 0".into()));
    for code in 1..10 {
        framework.launch(&format!("brief{code}"), &format!("exit {code}")).await;
        assert_eq!(framework.end().await.1, format!("Command exited with status {code}"));
    }
}

async fn until_status(framework: &mut Framework, fits: impl Fn(&TaskStatus) -> bool) {
    while !fits(&framework.status(|_| true).await) {}
}

#[tokio::test]
async fn checks_follow_redirects_take_any_certificate_and_time_out() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    let (server, _): (Server, _) = crate::fetcher::secure_server_of(|exchange| match exchange.target.as_str() {
        "/health" => exchange.answer(302, &[("Location", "/well")], ""),
        "/well" => exchange.answer(204, &[], ""),
        _ => exchange.answer(404, &[], ""),
    });
    let http = json!({"scheme": "https", "port": server.address.port(), "path": "/health"});
    let health_check = json!({"type": "HTTP", "http": http, "delay_seconds": 0, "interval_seconds": 0.05});
    let line = "[ -e stuck ] && exec sleep 600; exit $CODE";
    let check = json!({"type": "COMMAND", "command": {"command": {"value": line}}, "delay_seconds": 0, "interval_seconds": 0.05, "timeout_seconds": 1});
    let command = json!({"value": "sleep 600", "environment": {"variables": [{"name": "CODE", "value": "7"}]}});
    launch(&mut framework, "t", json!({"command": command, "health_check": health_check, "check": check})).await;
    let code = |status: &TaskStatus| status.check_status.as_ref()?.command?.exit_code;
    until_status(&mut framework, |status| status.healthy == Some(true) && code(status) == Some(7)).await;
    assert!(server.requests("/well") > 0);
    std::fs::write(sandbox(&cluster).await.join("stuck"), "").unwrap();
    until_status(&mut framework, |status| code(status).is_none()).await;
    framework.scheduler.kill(&"t".into()).await.unwrap();
    assert_eq!(framework.end().await.0, TaskState::TaskKilled);
    assert_eq!(crate::rig::processes_in(&cluster.path("agent/slaves")), [0; 0]);
}

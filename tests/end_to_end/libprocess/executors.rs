//! The test plays an executor's driver, while the process that the agent has started for it only waits.

use base64::prelude::{BASE64_STANDARD, Engine};
use protocol::v0;
use serde_json::{Value, json};

use super::driver::{Driver, launch, scalar, task};
use super::{link, listen, scheduler};
use crate::rig::{Cluster, until};

const AGENT: &str = "slave(1)";

struct Rig {
    cluster: Cluster,
    scheduler: Driver,
    info: Value,
    executor: Driver,
    ids: Value,
}

fn with(base: &Value, more: Value) -> Value {
    let (Value::Object(mut all), Value::Object(more)) = (base.clone(), more) else { panic!("these are objects") };
    all.extend(more);
    all.into()
}

impl Rig {
    /// With task `t` running.
    async fn start() -> Self {
        let cluster = Cluster::start();
        let (mut scheduler, info) = scheduler(&cluster.master).await;
        let (offer, started) = (scheduler.offer().await, cluster.path("started"));
        let line = format!("touch {}; until [ -e {0}.stop ]; do sleep 0.02; done", started.display());
        let executor =
            json!({"executor_id": {"value": "e"}, "command": {"value": line}, "resources": [scalar("cpus", 0.1)]});
        let task = with(&task("t", &offer, ""), json!({"command": null, "executor": executor}));
        scheduler.accept(&info, &offer, launch(&task)).await;
        until(async || started.exists().then_some(())).await;

        let ids = json!({"framework_id": info["id"], "executor_id": {"value": "e"}, "agent_id": offer["agent_id"]});
        let mut rig = Self { executor: listen("executor(1)").await, cluster, scheduler, info, ids };
        link(&mut rig.executor, AGENT, rig.cluster.agent()).await;
        rig.executor.send::<v0::RegisterExecutorMessage>(rig.ids.clone()).await;
        assert_eq!(rig.executor.take::<v0::ExecutorRegisteredMessage>().await["agent_info"]["checkpoint"], true);
        assert_eq!(rig.executor.take::<v0::RunTaskMessage>().await["task"]["task_id"]["value"], "t");
        rig.report("TASK_RUNNING", 0).await;
        rig.executor.take::<v0::StatusUpdateAcknowledgementMessage>().await;
        rig.scheduler.status("TASK_RUNNING").await;
        rig
    }

    fn update(&self, state: &str, serial: u8) -> Value {
        let status = json!({"task_id": {"value": "t"}, "state": state});
        with(&self.ids, json!({"status": status, "timestamp": 1, "uuid": BASE64_STANDARD.encode([serial; 16])}))
    }

    async fn report(&mut self, state: &str, serial: u8) {
        self.executor.send::<v0::StatusUpdateMessage>(json!({"update": self.update(state, serial)})).await;
    }

    fn message(&self, text: &str) -> Value {
        with(&self.ids, json!({"data": BASE64_STANDARD.encode(text)}))
    }
}

#[tokio::test]
async fn a_restarted_agent_calls_its_executor_and_takes_what_it_missed() {
    let mut rig = Rig::start().await;
    rig.cluster.agent = None;
    rig.cluster.start_agent_with(|agent| {
        agent.args(["--executor_reregistration_timeout=1mins", "--executor_reregistration_retry_interval=50ms"]);
    });
    for _ in 0..2 {
        assert_eq!(rig.executor.take::<v0::ReconnectExecutorMessage>().await["agent_id"], rig.ids["agent_id"]);
    }

    let (mut impostor, missed) = (listen("executor(1)").await, rig.update("TASK_FINISHED", 1));
    for driver in [&mut impostor, &mut rig.executor] {
        link(driver, AGENT, rig.cluster.agent()).await;
    }
    impostor.send::<v0::ReregisterExecutorMessage>(rig.ids.clone()).await;
    impostor.take::<v0::ShutdownExecutorMessage>().await;
    rig.executor.send::<v0::ReregisterExecutorMessage>(with(&rig.ids, json!({"updates": [missed]}))).await;
    rig.executor.take::<v0::ExecutorReregisteredMessage>().await;
    assert_eq!(rig.executor.take::<v0::StatusUpdateAcknowledgementMessage>().await["uuid"], missed["uuid"]);
    let status = rig.scheduler.status("TASK_FINISHED").await;
    assert_eq!((&status["source"], &status["uuid"]), (&json!("SOURCE_EXECUTOR"), &missed["uuid"]));
}

#[tokio::test]
async fn only_the_executor_and_its_scheduler_are_heard() {
    let (mut rig, mut stranger) = (Rig::start().await, listen("stranger").await);
    link(&mut stranger, AGENT, rig.cluster.agent()).await;
    stranger.send::<v0::StatusUpdateMessage>(json!({"update": rig.update("TASK_FAILED", 1)})).await;
    stranger.send::<v0::ExecutorToFrameworkMessage>(rig.message("forged")).await;
    stranger.send::<v0::FrameworkToExecutorMessage>(rig.message("forged")).await;
    stranger.send::<v0::RegisterExecutorMessage>(rig.ids.clone()).await;
    stranger.take::<v0::ShutdownExecutorMessage>().await;

    let (ping, pong) = (rig.message("ping"), rig.message("pong"));
    stranger.send_as::<v0::FrameworkToExecutorMessage>(&rig.scheduler.pid, &rig.executor.to, ping.clone()).await;
    assert_eq!(rig.executor.take::<v0::FrameworkToExecutorMessage>().await, ping);
    rig.executor.send::<v0::ExecutorToFrameworkMessage>(pong.clone()).await;
    assert_eq!(rig.scheduler.take::<v0::ExecutorToFrameworkMessage>().await, pong);
    assert!(!rig.scheduler.drain().contains(&"StatusUpdate".to_owned()));
    assert_eq!(rig.cluster.agent().json("/metrics/snapshot").await["slave/dropped_messages"], 3.0);
    assert_eq!(
        rig.cluster.master.json("/metrics/snapshot").await["master/invalid_framework_to_executor_messages"],
        1.0
    );
}

#[tokio::test]
async fn an_agent_that_wants_tokens_sends_a_driver_away() {
    let mut rig = Rig::start().await;
    let files = crate::authentication::secrets();
    rig.cluster.agent = None;
    rig.cluster.start_agent_with(|agent| {
        agent.arg("--authenticate_http_executors").arg("--jwt_secret_key").arg(files.path().join("key"));
    });
    link(&mut rig.executor, AGENT, rig.cluster.agent()).await;
    rig.executor.send::<v0::ReregisterExecutorMessage>(rig.ids.clone()).await;
    rig.executor.take::<v0::ShutdownExecutorMessage>().await;
}

#[tokio::test]
async fn an_executor_that_reports_and_exits_at_once_has_the_last_word() {
    let mut rig = Rig::start().await;
    rig.scheduler.call(&rig.info, "KILL", json!({"task_id": {"value": "t"}})).await;
    assert_eq!(rig.executor.take::<v0::KillTaskMessage>().await["task_id"]["value"], "t");
    for serial in 1..100 {
        rig.report("TASK_RUNNING", serial).await;
    }
    rig.report("TASK_KILLED", 100).await;
    std::fs::write(rig.cluster.path("started.stop"), "").unwrap();
    assert_eq!(rig.scheduler.status("TASK_KILLED").await["source"], "SOURCE_EXECUTOR");
    assert_eq!(rig.scheduler.take::<v0::ExitedExecutorMessage>().await, with(&rig.ids, json!({"status": 0})));
}

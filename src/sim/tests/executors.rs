//! Executors, groups and checks on virtual time. The numbers are tickets of Mesos, in which these went wrong.

use agent::{ExecutorCall, ExecutorError, SubscribeExecutor};
use futures::stream::LocalBoxStream;
use futures::{FutureExt, StreamExt};
use process::testing::advance;
use protocol::v1::{TaskStatus, executor};
use protocol::wire::{from_json_value, to_json_value};
use serde_json::{Value, json};

use crate::sim::rig::{FOREVER, Rig, SECOND, on_rig, scalars};
use crate::sim::{Fault, Step};

pub(super) fn custom(line: &str) -> Value {
    json!({"executor_id": {"value": "e"}, "command": {"value": line}, "resources": scalars(&[("cpus", 1.0)])})
}

impl Rig {
    /// The test plays executor `e` from here on.
    async fn subscribe(&self) -> LocalBoxStream<'static, executor::Event> {
        let subscribe = SubscribeExecutor((self.scheduler.id().clone(), "e".into()), Default::default());
        self.agent().ask(subscribe).await.unwrap().unwrap().into_stream().boxed_local()
    }

    /// Launches a task on an executor that does nothing by itself, and subscribes in its name.
    async fn play_executor(&mut self) -> LocalBoxStream<'static, executor::Event> {
        self.launch("t", json!({"executor": custom(FOREVER)})).await;
        self.pass(1).await;
        self.subscribe().await
    }

    fn update(&self, task: &str, state: &str, serial: u128) -> impl Future<Output = Result<(), ExecutorError>> + use<> {
        let status =
            from_json_value(&json!({"task_id": {"value": task}, "state": state, "source": "SOURCE_EXECUTOR"})).unwrap();
        let status = TaskStatus { uuid: Some(serial.to_be_bytes().into()), ..status };
        let call = executor::Call {
            framework_id: self.scheduler.id().clone(),
            executor_id: "e".into(),
            r#type: Some(executor::call::Type::Update.into()),
            update: Some(executor::call::Update { status }),
            ..Default::default()
        };
        self.agent().ask(ExecutorCall(call)).map(Result::unwrap)
    }
}

/// The types of the events that have come so far.
fn kinds(events: &mut LocalBoxStream<'static, executor::Event>) -> String {
    let ready = std::iter::from_fn(|| events.next().now_or_never()?);
    ready.map(|event| to_json_value(&event)["type"].as_str().unwrap().to_owned()).collect::<Vec<_>>().join(" ")
}

#[test]
fn updates_keep_their_order_and_the_executors_own_end_is_the_only_one_4671_9887() {
    on_rig(async |rig| {
        let mut events = rig.play_executor().await;
        let states = ["TASK_STARTING", "TASK_RUNNING", "TASK_RUNNING", "TASK_FAILED", "TASK_FINISHED"];
        // The third is the second sent again.
        states.into_iter().zip([1, 2, 2, 3, 4]).for_each(|(state, serial)| drop(rig.update("t", state, serial)));
        rig.world.inject(&Fault::TaskCrash { agent: 0 });
        rig.pass(5).await;
        assert_eq!((rig.story("t").as_str(), &rig.failures[..]), ("STARTING RUNNING FAILED", &[11][..]));
        assert_eq!(kinds(&mut events), format!("SUBSCRIBED LAUNCH{}", " ACKNOWLEDGED".repeat(5)));
    });
}

#[test]
fn a_task_that_is_killed_in_the_queue_is_never_delivered_and_its_executor_leaves_7744_5380() {
    on_rig(async |rig| {
        rig.launch("t", json!({"executor": custom(FOREVER)})).await;
        rig.pass(1).await;
        rig.kill("t").await;
        rig.pass(1).await;
        assert_eq!((rig.story("t").as_str(), rig.offered_cpus()), ("KILLED(TaskKilledDuringLaunch)", 7.0));
        assert_eq!(kinds(&mut rig.subscribe().await), "SHUTDOWN");
        rig.pass(6).await;
        assert_eq!((rig.offered_cpus(), &rig.failures[..]), (8.0, &[9][..]));
    });
}

#[test]
fn a_kill_cancels_the_fetch_of_an_executor_that_has_no_other_task() {
    on_rig(async |rig| {
        rig.world.inject(&Fault::StepHangs { agent: 0, step: Step::Fetch, lasting: 1000 * SECOND });
        rig.launch("t", json!({"executor": custom("executor")})).await;
        rig.pass(1).await;
        rig.kill("t").await;
        rig.pass(1).await;
        assert_eq!((rig.story("t").as_str(), rig.offered_cpus()), ("KILLED(TaskKilledDuringLaunch)", 8.0));
    });
}

#[test]
fn a_group_is_killed_even_behind_a_stalled_launch_and_one_that_ignores_sigterm_8679() {
    on_rig(async |rig| {
        rig.launch_group(&[("deaf", "trap '' TERM; sleep infinity"), ("plain", FOREVER)]).await;
        rig.pass(1).await;
        rig.world.inject(&Fault::StepHangs { agent: 0, step: Step::Fetch, lasting: 1000 * SECOND });
        rig.launch_group(&[("stalled", FOREVER), ("beside", FOREVER)]).await;
        rig.pass(1).await;
        rig.kill("stalled").await;
        rig.pass(1).await;
        assert_eq!(["stalled", "beside"].map(|id| rig.story(id)), ["STARTING KILLED(TaskKilledDuringLaunch)"; 2]);
        assert_eq!(rig.story("plain"), "STARTING RUNNING");
        rig.kill("plain").await;
        rig.pass(4).await;
        assert_eq!(["deaf", "plain"].map(|id| rig.story(id)), ["STARTING RUNNING KILLED"; 2]);
        assert_eq!((rig.offered_cpus(), &rig.failures[..]), (8.0, &[0][..]));
    });
}

#[test]
fn updates_that_wait_for_a_framework_are_dropped_with_it_9434() {
    on_rig(async |rig| {
        rig.acknowledges = false;
        rig.launch("t", json!({"executor": custom("executor"), "data": "dHJ1ZQ=="})).await;
        rig.pass(5).await;
        assert_eq!(rig.snapshot().await.runs.len(), 1);
        rig.scheduler.teardown().await.unwrap();
        advance(SECOND).await;
        let snapshot = rig.snapshot().await;
        assert!(snapshot.runs.is_empty() && snapshot.executors.is_empty());
    });
}

#[test]
fn an_executor_that_floods_or_speaks_for_others_harms_only_its_own_tasks() {
    on_rig(async |rig| {
        rig.acknowledges = false;
        let _events = rig.play_executor().await;
        rig.launch("other", json!({"command": {"value": FOREVER}})).await;
        rig.pass(1).await;
        rig.update("other", "TASK_FAILED", 0).await.unwrap();
        assert!(matches!(rig.update("t", "TASK_STAGING", 0).await, Err(ExecutorError::Invalid(_))));
        let answers = futures::future::join_all((0..1000).map(|serial| rig.update("t", "TASK_RUNNING", serial))).await;
        assert_eq!(answers.iter().filter(|answer| matches!(answer, Err(ExecutorError::Flooded))).count(), 744);
        rig.update("t", "TASK_FINISHED", 1000).await.unwrap();
        let states: Vec<_> = rig.snapshot().await.runs.iter().map(|run| run.task.state.as_str_name()).collect();
        assert_eq!(states, ["TASK_FINISHED", "TASK_RUNNING"]);
    });
}

#[test]
fn after_a_restart_an_executor_must_come_back_and_say_which_tasks_it_has() {
    for (comes_back, story) in [(true, "DROPPED(AgentRestarted)"), (false, "GONE(ExecutorReregistrationTimeout)")] {
        on_rig(async |rig| {
            let _events = rig.play_executor().await;
            rig.pass(1).await;
            rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: 9 * SECOND });
            rig.pass(10).await;
            let _events = if comes_back { Some(rig.subscribe().await) } else { None };
            rig.pass(10).await;
            assert_eq!((rig.story("t").as_str(), rig.failures.is_empty()), (story, comes_back));
        });
    }
}

#[test]
fn checks_and_deadlines_go_on_after_a_restart() {
    on_rig(async |rig| {
        let check = json!({"type": "TCP", "tcp": {"port": 80}, "delay_seconds": 0, "consecutive_failures": 2});
        rig.launch("sick", json!({"command": {"value": FOREVER}, "health_check": check})).await;
        rig.pass(1).await;
        let limit = json!({"nanoseconds": 100_000_000_000_u64});
        rig.launch("slow", json!({"command": {"value": FOREVER}, "max_completion_time": limit})).await;
        rig.pass(30).await;
        rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: 30 * SECOND });
        rig.pass(45).await;
        rig.world.inject(&Fault::StepFails { agent: 0, step: Step::Check, lasting: 1000 * SECOND });
        rig.pass(24).await;
        let health: Vec<_> = rig.heard.iter().filter_map(|status| status.healthy).collect();
        assert!(health == [true, false, false, false] && rig.story("sick").ends_with("KILLED"), "{health:?}");
        assert_eq!(rig.story("slow"), "STARTING RUNNING");
        rig.pass(2).await;
        assert_eq!(rig.story("slow"), "STARTING RUNNING FAILED(MaxCompletionTimeReached)");
    });
}

#[test]
fn an_executor_whose_container_cannot_grow_is_destroyed() {
    on_rig(async |rig| {
        let _events = rig.play_executor().await;
        rig.world.inject(&Fault::StepFails { agent: 0, step: Step::Resize, lasting: 10 * SECOND });
        rig.launch("more", json!({"executor": custom(FOREVER)})).await;
        rig.pass(2).await;
        assert_eq!(["t", "more"].map(|id| rig.story(id)), ["GONE(ContainerUpdateFailed)"; 2]);
    });
}

#[test]
fn a_group_whose_executor_dies_fails_with_it() {
    on_rig(async |rig| {
        rig.launch_group(&[("a", FOREVER), ("b", FOREVER)]).await;
        rig.pass(1).await;
        let container = rig.snapshot().await.executors[0].container.clone();
        rig.world.machines[0].host.process(&container).unwrap().end_at(process::time::Instant::now(), 9);
        rig.pass(1).await;
        assert_eq!(["a", "b"].map(|id| rig.story(id)), ["STARTING RUNNING FAILED(ExecutorTerminated)"; 2]);
        assert_eq!(rig.failures, [9]);
    });
}

#[test]
fn a_check_that_cannot_be_run_fails_and_a_limit_of_no_time_is_none() {
    on_rig(async |rig| {
        let check = json!({"type": "COMMAND", "command": {"value": "true"}, "grace_period_seconds": 0});
        rig.launch(
            "t",
            json!({"command": {"value": FOREVER}, "health_check": check, "max_completion_time": {"nanoseconds": 0}}),
        )
        .await;
        rig.pass(1).await;
        rig.world.inject(&Fault::StepFails { agent: 0, step: Step::Fork, lasting: 1000 * SECOND });
        rig.pass(60).await;
        assert_eq!(
            rig.story("t"),
            format!("STARTING RUNNING {}KILLED", "RUNNING(TaskHealthCheckStatusUpdated) ".repeat(3))
        );
    });
}

#[test]
fn a_message_to_a_framework_that_only_its_agent_has_told_of_is_dropped_9419() {
    on_rig(async |rig| {
        let _events = rig.play_executor().await;
        rig.world.inject(&Fault::MasterRestart { lasting: SECOND });
        advance(30 * SECOND).await;
        let ids = json!({"framework_id": {"value": rig.scheduler.id()}, "executor_id": {"value": "e"}});
        let call = executor::Call {
            r#type: Some(executor::call::Type::Message.into()),
            message: Some(executor::call::Message { data: b"anyone?".to_vec() }),
            ..from_json_value(&ids).unwrap()
        };
        rig.agent().ask(ExecutorCall(call)).await.unwrap().unwrap();
        advance(SECOND).await;
        assert_eq!(rig.metric("master/invalid_executor_to_framework_messages").await, 1.0);
    });
}

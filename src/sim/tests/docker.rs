//! Docker containers and GPUs on virtual time. The numbers are tickets of Mesos, in which these went wrong.

use std::time::Duration;

use serde_json::{Value, json};

use super::executors::custom;
use crate::sim::rig::{Rig, on_rig, scalars};
use crate::sim::{Fault, Step};

const HOUR: Duration = Duration::from_secs(3600);

fn container() -> Value {
    json!({"type": "DOCKER", "docker": {"image": "any"}})
}

/// A Docker task that takes both of the agent's GPUs.
fn boxed(line: &str) -> Value {
    json!({"command": {"value": line}, "container": container(), "resources": scalars(&[("cpus", 1.0), ("gpus", 2.0)])})
}

impl Rig {
    fn last_message(&self) -> &str {
        self.heard.last().unwrap().message()
    }

    /// Whether the GPUs are both on offer and to be had.
    async fn runs_another(&mut self) -> bool {
        self.world.heal();
        self.pass(1).await;
        self.launch("next", json!({"command": {"value": "true"}, "resources": scalars(&[("gpus", 2.0)])})).await;
        self.pass(1).await;
        self.story("next") == "STARTING RUNNING FINISHED"
    }
}

#[test]
fn a_launch_that_fails_at_any_step_frees_its_gpus() {
    for step in Step::IN_DOCKER {
        on_rig(async |rig| {
            rig.world.inject(&Fault::StepFails { agent: 0, step, lasting: HOUR });
            rig.launch("t", boxed("sleep infinity")).await;
            rig.pass(1).await;
            assert!(rig.story("t").contains("FAILED") && rig.last_message().ends_with(&format!("{step:?}")));
            assert!(rig.runs_another().await, "{step:?}");
        });
    }
}

#[test]
fn a_launch_that_hangs_at_any_step_can_be_killed_or_else_ends_by_itself_8573_8574() {
    for (step, is_killed) in Step::IN_DOCKER.into_iter().flat_map(|step| [(step, true), (step, false)]) {
        on_rig(async |rig| {
            rig.world.inject(&Fault::StepHangs { agent: 0, step, lasting: HOUR });
            rig.launch("t", boxed("sleep infinity")).await;
            rig.pass(1).await;
            if is_killed {
                rig.kill("t").await;
            }
            rig.pass(if is_killed { 11 } else { 60 }).await;
            assert!(rig.story("t").starts_with(if is_killed { "KILLED" } else { "FAILED" }), "{}", rig.story("t"));
            assert!(rig.runs_another().await, "{step:?}");
        });
    }
}

#[test]
fn a_kill_that_is_refused_leaks_the_gpus_until_the_container_ends() {
    on_rig(async |rig| {
        rig.launch("t", boxed("sleep 700")).await;
        rig.pass(1).await;
        rig.world.inject(&Fault::StepFails { agent: 0, step: Step::DockerKill, lasting: HOUR });
        rig.kill("t").await;
        rig.pass(11).await;
        let leak = "; Failed to kill the Docker container: a fault was injected into DockerKill, 2 GPUs leaked";
        assert!(rig.last_message().ends_with(leak), "{}", rig.last_message());
        rig.world.inject(&Fault::AgentRestart { agent: 0, lasting: Duration::from_secs(1) });
        rig.pass(680).await;
        assert_eq!(rig.offered("gpus"), 0.0);
        rig.pass(10).await;
        assert_eq!(rig.offered("gpus"), 2.0);
        assert!(rig.runs_another().await);
    });
}

#[test]
fn a_kill_that_never_ends_is_a_discarded_future() {
    on_rig(async |rig| {
        rig.launch("t", boxed("sleep infinity")).await;
        rig.world.inject(&Fault::StepFails { agent: 0, step: Step::DockerStart, lasting: HOUR });
        rig.world.inject(&Fault::StepHangs { agent: 0, step: Step::Kill, lasting: HOUR });
        rig.pass(61).await;
        assert!(rig.last_message().ends_with("; Failed to kill the Docker container: discarded future, 2 GPUs leaked"));
    });
}

#[test]
fn a_gpu_task_launches_just_as_an_executors_task_ends_8038() {
    on_rig(async |rig| {
        let resources = scalars(&[("cpus", 1.0), ("gpus", 2.0)]);
        // "sleep 5"
        rig.launch("t", json!({"executor": custom("executor"), "data": "c2xlZXAgNQ==", "resources": resources})).await;
        rig.pass(4).await;
        rig.world.inject(&Fault::StepHangs { agent: 0, step: Step::Devices, lasting: Duration::from_secs(6) });
        // The task's end waits a second for its executor's container to shrink.
        rig.pass(3).await;
        rig.launch("next", boxed("true")).await;
        rig.pass(2).await;
        assert_eq!([rig.story("t"), rig.story("next")], ["RUNNING FINISHED", ""]);
        rig.pass(4).await;
        assert_eq!(rig.story("next"), "STARTING RUNNING FINISHED");
    });
}

#[test]
fn the_task_of_an_executor_in_docker_cannot_add_a_gpu() {
    on_rig(async |rig| {
        let mut executor = custom("executor");
        executor["container"] = container();
        rig.launch("first", json!({"executor": executor})).await;
        rig.pass(1).await;
        rig.launch("t", json!({"executor": executor, "resources": scalars(&[("gpus", 1.0)])})).await;
        rig.pass(1).await;
        assert_eq!(rig.story("t"), "GONE(ContainerUpdateFailed)");
        assert!(rig.last_message().contains("the GPUs of a running container cannot change"));
    });
}

//! Tasks on separate daemons, also across the death of the agent.

use std::path::Path;
use std::time::Duration;

use mesolith::client::v1::{self, TaskState};

use crate::example;
use crate::rig::{Cluster, dies, processes_in, until, user};

/// A shell line that waits for `file`, and exits with the code in it.
pub fn exit_as_told(file: &Path) -> String {
    format!("until [ -s {0} ]; do sleep 0.02; done; exit $(cat {0})", file.display())
}

pub async fn pid_in(file: &Path) -> u32 {
    until(async || std::fs::read_to_string(file).ok()?.trim().parse().ok()).await
}

#[tokio::test]
async fn the_example_framework_runs_more_than_fits_at_once() {
    let cluster = Cluster::start();
    let commands: Vec<_> = (0..9).map(|number| format!("exit {}", number / 8)).collect();
    let states = example::run_batch(&cluster.client(), &user(), &commands).await.unwrap();
    assert_eq!(states, [vec![TaskState::TaskFinished; 8], vec![TaskState::TaskFailed]].concat());
}

#[tokio::test]
async fn nothing_outlives_a_task_that_daemonises() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    framework
        .launch("t", "setsid sh -c 'trap \"\" TERM; touch up; exec sleep 600' & until [ -e up ]; do sleep 0.02; done")
        .await;
    assert_eq!(framework.end().await, (TaskState::TaskFinished, "Command exited with status 0".into()));
    assert_eq!(processes_in(&cluster.path("agent/slaves")), [0; 0]);
}

#[tokio::test]
async fn a_kill_is_carried_through_while_the_agent_is_dead() {
    let mut cluster = Cluster::start();
    let mut framework = cluster.framework(true).await;
    let (ready, termed) = (cluster.path("ready"), cluster.path("termed"));
    let line = format!(
        "trap 'echo $$ > {}' TERM; echo $$ > {}; while :; do sleep 0.02; done",
        termed.display(),
        ready.display()
    );
    let grace_period = Some(Duration::from_secs(2).into());
    framework.launch_with("t", &line, |task| task.kill_policy = Some(v1::KillPolicy { grace_period })).await;
    pid_in(&ready).await;
    framework.scheduler.kill(&"t".into()).await.unwrap();
    let pid = pid_in(&termed).await;
    cluster.agent = None;
    dies(pid).await;
    cluster.start_agent();
    assert_eq!(framework.end().await, (TaskState::TaskKilled, "Command terminated with signal Killed".into()));
}

#[tokio::test]
async fn checkpointed_tasks_are_found_again_with_their_true_status() {
    let mut cluster = Cluster::start();
    let mut framework = cluster.framework(true).await;
    let (early, late) = (cluster.path("early"), cluster.path("late"));
    framework.launch("early", &exit_as_told(&early)).await;
    let pid = framework.running().await;
    framework.launch("late", &exit_as_told(&late)).await;
    framework.running().await;

    cluster.agent = None;
    std::fs::write(early, "7").unwrap();
    dies(pid).await;
    cluster.start_agent();
    assert_eq!(framework.end().await, (TaskState::TaskFailed, "Command exited with status 7".into()));
    std::fs::write(late, "0").unwrap();
    assert_eq!(framework.end().await.0, TaskState::TaskFinished);
    let is_empty = |folder| cluster.path(folder).read_dir().unwrap().next().is_none();
    until(async || (is_empty("agent/run/containers") && is_empty("agent/meta/exits")).then_some(())).await;
}

#[tokio::test]
async fn a_task_that_does_not_checkpoint_dies_with_its_agent() {
    let mut cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    framework.launch("t", "trap '' TERM; sleep 600 & sleep 600").await;
    framework.running().await;
    cluster.agent = None;
    assert_eq!(framework.end().await.0, TaskState::TaskLost);
    until(async || processes_in(&cluster.path("agent")).is_empty().then_some(())).await;
}

#[tokio::test]
async fn usage_is_measured_and_limits_include_the_executors_allowance() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    framework.launch("t", "while :; do :; done").await;
    framework.running().await;
    let statistics = async || cluster.agent().json("/monitor/statistics").await[0]["statistics"].take();
    let usage =
        until(async || Some(statistics().await).filter(|usage| usage["cpus_user_time_secs"].as_f64() > Some(0.0)))
            .await;
    assert!(usage["mem_rss_bytes"].as_u64() > Some(0));
    assert_eq!((usage["cpus_limit"].as_f64(), usage["mem_limit_bytes"].as_u64()), (Some(0.2), Some(64 << 20)));
}

#[tokio::test]
async fn a_task_that_names_an_image_is_told_why_it_failed() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    let docker = Some(v1::image::Docker { name: "busybox".into(), ..Default::default() });
    let mesos = Some(v1::container_info::MesosInfo {
        image: Some(v1::Image { r#type: v1::image::Type::Docker.into(), docker, ..Default::default() }),
    });
    let container = v1::ContainerInfo { r#type: v1::container_info::Type::Mesos.into(), mesos, ..Default::default() };
    framework.launch_with("t", "true", |task| task.container = Some(container.into())).await;
    let (state, message) = framework.end().await;
    assert!(
        state == TaskState::TaskFailed && message.contains("An image needs the isolator docker/runtime"),
        "{message}"
    );
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_task_runs_as_its_user_in_a_sandbox_of_its_own() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    let as_user =
        |name: &'static str| move |task: &mut v1::TaskInfo| task.command.as_mut().unwrap().user = Some(name.into());
    framework
        .launch_with("t", "[ $(id -un) = nobody ] && [ $(id -G | wc -w) = 1 ] && touch file stdout", as_user("nobody"))
        .await;
    assert_eq!(framework.end().await.0, TaskState::TaskFinished);
    framework.launch_with("u", "true", as_user("no-such-user")).await;
    assert!(framework.end().await.1.contains("has no user \"no-such-user\""));
}

#[tokio::test]
async fn why_names_the_framework_and_the_host_that_it_is_not_offered() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    framework.offer().await;
    let why = |name| crate::rig::mesolith().args(["why", name, "--master", &cluster.master.address]).output().unwrap();
    let text = String::from_utf8(why("test").stdout).unwrap();
    assert!(text.starts_with("Framework \"test\"") && text.contains("localhost"), "{text}");
    assert!(!why("nobody").status.success());
}

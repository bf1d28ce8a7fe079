//! Rotated logs, `mesolith logs`, and the removal of old sandboxes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use mesolith::client::v1::TaskState;

use crate::containers::Scene;
use crate::rig::{Cluster, Process, mesolith, until};
use crate::run::outcome;

pub fn cluster_with(agent_flags: &[&str]) -> Cluster {
    Cluster::with(|daemon| {
        if daemon.get_args().any(|word| word == "agent") {
            daemon.args(agent_flags);
        }
    })
}

fn logs(scene: &Scene) -> Command {
    let mut command = mesolith();
    command.args(["logs", "--master", &scene.cluster.master.address, "t"]);
    command
}

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

#[tokio::test]
async fn logs_are_rotated_and_followed_while_the_agent_is_away() {
    let cluster = cluster_with(&["--container_log_max_size=4KB", "--container_log_rotations=20"]);
    let line = "echo 1; until [ -e go ]; do sleep 0.02; done; seq 2 9000; echo done > done; \
                until [ -e stop ]; do sleep 0.02; done";
    let mut scene = Scene::with(cluster, line, |_| ()).await;
    let mut follower = Process(logs(&scene).arg("-f").stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines().map(|line| line.unwrap() + "\n");
    let first = lines.next().unwrap();

    scene.cluster.agent = None;
    fs::write(scene.sandbox.join("go"), "").unwrap();
    scene.text_of("done").await;
    until(async || scene.sandbox.join("stdout.10").exists().then_some(())).await;
    scene.cluster.start_agent();
    fs::write(scene.sandbox.join("stop"), "").unwrap();

    assert_eq!(scene.framework.end().await.0, TaskState::TaskFinished);
    assert_eq!(first + &lines.collect::<String>(), numbers(9000));
    assert!(follower.0.wait().unwrap().success());
}

#[test]
fn run_follows_its_task_through_rotations() {
    let cluster = cluster_with(&["--container_log_max_size=4KB", "--container_log_rotations=20"]);
    let mut run = mesolith();
    run.args(["run", "--master", &cluster.master.address, "--", "seq", "9000"]);
    let (code, output, error) = outcome(&mut run);
    assert_eq!((code, output), (0, numbers(9000)), "{error}");
}

#[tokio::test]
async fn a_follower_who_is_refused_is_told_at_once() {
    let cluster = cluster_with(&[r#"--firewall_rules={"disabled_endpoints": {"paths": ["/mesolith/log"]}}"#]);
    let scene = Scene::with(cluster, "exec sleep 600", |_| ()).await;
    let (code, _, error) = outcome(logs(&scene).arg("-f"));
    assert!(code == 1 && error.contains("(status 403)"), "{error}");
}

#[tokio::test]
async fn a_noisy_task_keeps_only_the_end_of_its_output() {
    let cluster = cluster_with(&["--container_log_max_size=4KB", "--container_log_rotations=1"]);
    let mut scene = Scene::with(cluster, "seq 100000; echo oops > /dev/stderr", |_| ()).await;
    scene.framework.end().await;
    let (all, output) = (numbers(100_000), logs(&scene).output().unwrap());
    assert_eq!(String::from_utf8(output.stdout).unwrap(), all[all.len() - 4096 - all.len() % 4096..]);
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), &b"oops\n"[..]));
    assert_eq!(fs::read_dir(&scene.sandbox).unwrap().count(), 3);
}

#[tokio::test]
async fn a_restarted_agent_removes_old_sandboxes_but_none_in_use() {
    let mut scene = Scene::with(cluster_with(&["--gc_disk_headroom=0"]), "exec sleep 600", |_| ()).await;
    let (executors, kept) = (scene.sandbox.ancestors().nth(3).unwrap().to_owned(), scene.cluster.path("kept"));
    fs::create_dir_all(kept.join("data")).unwrap();
    scene.framework.launch("old", &format!("ln -s {} link", kept.display())).await;
    scene.framework.end().await;
    assert!(executors.join("old/runs/latest/link/data").exists());

    scene.cluster.agent = None;
    scene.cluster.start_agent_with(|agent| _ = agent.arg("--gc_delay=10ms"));
    let removals = async |count: f64| {
        let metrics = scene.cluster.agent().json("/metrics/snapshot").await;
        (metrics["gc/path_removals_succeeded"] == count).then_some(())
    };
    // The old task's end may be sent, and so acknowledged, once more.
    tokio::select! {
        biased;
        () = until(async || removals(1.0).await) => {}
        _ = scene.framework.status(|_| false) => {}
    }
    assert_eq!(fs::read_dir(&executors).unwrap().count(), 1);
    assert!(scene.sandbox.join("stdout").exists() && kept.join("data").exists());

    scene.framework.scheduler.kill(&"t".into()).await.unwrap();
    scene.framework.status(|state| state == TaskState::TaskKilled).await;
    until(async || removals(2.0).await).await;
    assert!(!executors.exists());
}

/// Unmounted when dropped.
struct BindMount(std::path::PathBuf);

impl Drop for BindMount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(&self.0).status();
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_removal_stops_at_a_mount_and_is_finished_later() {
    let cluster = cluster_with(&["--gc_delay=10ms", "--disk_watch_interval=20ms"]);
    let mut scene = Scene::with(cluster, "exec sleep 600", |_| ()).await;
    let (volume, target) = (scene.cluster.path("volume"), scene.sandbox.join("deep/target"));
    [&volume.join("data"), &target].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    assert!(Command::new("mount").arg("--bind").args([&volume, &target]).status().unwrap().success());
    let mount = BindMount(target);

    scene.framework.scheduler.kill(&"t".into()).await.unwrap();
    scene.framework.end().await;
    let failures = async || scene.cluster.agent().json("/metrics/snapshot").await["gc/path_removals_failed"].as_f64();
    until(async || failures().await.filter(|count| *count > 0.0)).await;
    assert!(volume.join("data").exists() && !scene.sandbox.join("stdout").exists());
    drop(mount);
    until(async || (!scene.sandbox.exists()).then_some(())).await;
    assert!(volume.join("data").exists());
}

//! The commands that look at a cluster and change it.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use mesolith::client::v1::TaskState;
use serde_json::{Value, json};

use crate::rig::{Cluster, Process, mesolith};
use crate::run::outcome;

fn command(cluster: &Cluster, words: &str) -> Command {
    let mut command = mesolith();
    command.args(words.split(' ')).env("MESOS_MASTER", &cluster.master.address);
    command
}

/// The output, with its columns one space apart.
fn done(cluster: &Cluster, words: &str) -> String {
    let (code, output, error) = outcome(&mut command(cluster, words));
    assert_eq!(code, 0, "{words}: {error}");
    output.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

fn shows(cluster: &Cluster, words: &str, expected: &str) {
    let output = done(cluster, words);
    assert!(output.contains(expected), "{words}: {output}");
}

fn refused(cluster: &Cluster, words: &str, cause: &str) {
    let (code, _, error) = outcome(&mut command(cluster, words));
    assert!(code == 1 && error.contains(cause), "{words}: {error}");
}

fn listed(cluster: &Cluster, words: &str) -> Value {
    serde_json::from_str(&done(cluster, &format!("{words} --json"))).unwrap()
}

#[tokio::test]
async fn a_framework_is_watched_listed_and_torn_down() {
    let cluster = Cluster::start();
    let mut watcher = Process(command(&cluster, "events").stdout(Stdio::piped()).spawn().unwrap());
    let mut events = BufReader::new(watcher.0.stdout.take().unwrap()).lines().map_while(Result::ok);
    assert!(events.next().unwrap().ends_with("agents: 1, frameworks: 0, tasks: 0"));

    let mut framework = cluster.framework(false).await;
    framework.launch("once", "exit 3").await;
    framework.end().await;
    framework.launch_with("web.1", "sleep 600", |task| task.name = "red\x1b[31m".into()).await;
    framework.running().await;

    shows(&cluster, "agents S0", "-S0 localhost active 0.1/2 32M/1G 0/1G - -\n");
    shows(&cluster, "frameworks", "-0000 test active * 0.1 32M - - ");
    shows(&cluster, "tasks --agent localhost", "MEM\nweb.1 red\u{fffd}[31m running ");
    shows(&cluster, "roles", "\n* 1 1 ");
    let ids = |words| {
        listed(&cluster, words).as_array().unwrap().iter().map(|it| it["task_id"]["value"].clone()).collect::<Value>()
    };
    assert_eq!(ids("tasks --all"), json!(["once", "web.1"]));
    assert_eq!(
        [ids("tasks --state TASK_FAILED,lost"), ids("tasks -a nce --framework 0000")],
        [json!(["once"]), json!(["once"])]
    );
    refused(&cluster, "tasks --state asleep", "no state of a task");
    refused(&cluster, "teardown other", "knows no framework \"other\"");

    // Each ends in a word that is empty, as from an unset variable.
    refused(&cluster, "why ", "was not found");
    refused(&cluster, "logs ", "knows no task");

    for (words, code) in [("tasks", 0), ("trace web.1", 141), ("why test", 141)] {
        let (_, unread) = std::io::pipe().unwrap();
        let output = command(&cluster, words).stdout(unread).output().unwrap();
        assert_eq!((output.status.code(), String::from_utf8(output.stderr).unwrap()), (Some(code), String::new()));
    }

    shows(&cluster, "teardown test", "Removed framework \"test\"");
    assert_eq!(listed(&cluster, "frameworks"), json!([]));
    shows(&cluster, "frameworks --all", "test removed");
    for expected in ["framework added test", "task failed once of test on localhost: ", "framework removed test"] {
        assert!(
            events.any(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").contains(expected)),
            "{expected}"
        );
    }
    drop(cluster);
    assert_eq!(watcher.0.wait().unwrap().code(), Some(1));
}

#[test]
fn quota_and_weights_are_set_in_part_and_removed() {
    let cluster = Cluster::start();
    shows(&cluster, "quota set eng/web --guarantee cpus:1;mem:64", "eng/web cpus:1;mem:64 -\n");
    shows(&cluster, "quota set eng/web --limit cpus:2;gpus:0", "eng/web cpus:1;mem:64 cpus:2;gpus:0\n");
    refused(&cluster, "quota set eng/web --guarantee cpus:3", "above its limit");
    refused(&cluster, "quota set big --guarantee cpus:9", "the cluster has only");
    refused(&cluster, "quota set big --limit ports:[1-2]", "only plain amounts");
    shows(&cluster, "quota set big --guarantee cpus:9 --force", "big cpus:9 -\n");
    shows(&cluster, "weights set eng=3 big=0.5", "big 0.5\neng 3\n");
    refused(&cluster, "weights set eng=0", "positive number");
    shows(&cluster, "roles", "eng 3 0 0.0% - - - - - -\neng/web 1 0 0.0% - - - - cpus:1;mem:64 cpus:2;gpus:0\n");
    done(&cluster, "quota remove eng/web");
    refused(&cluster, "quota remove eng/web", "has no quota");
    assert_eq!(listed(&cluster, "quota"), json!([{"role": "big", "guarantees": {"cpus": 9.0}, "limits": {}}]));
}

#[test]
fn a_volume_lives_on_a_reservation() {
    let cluster = Cluster::start();
    refused(&cluster, "reserve localhost db cpus:2.5", "it lacks cpus:0.5");
    refused(&cluster, "volumes create localhost db pg 64", "see `mesolith reserve`");
    done(&cluster, "reserve localhost db cpus:1;disk:512 --label owner=me");
    done(&cluster, "reserve localhost db/replica cpus:0.25 --from db");
    shows(&cluster, "reserve", "localhost db dynamic cpus:0.75; disk:512 - owner=me\n");

    done(&cluster, "volumes create localhost db pg 64");
    for (size, shown) in [("0.25G", "256M"), ("128", "128M")] {
        done(&cluster, &format!("volumes resize pg {size}"));
        shows(&cluster, "volumes", &format!("pg db {shown} free localhost"));
    }
    refused(&cluster, "reserve localhost db disk:512 --release", "it lacks disk:128");
    refused(&cluster, "volumes destroy p", "no such volume");
    assert_eq!(listed(&cluster, "volumes destroy pg"), json!([]));

    done(&cluster, "reserve localhost db/replica cpus:0.25 --release");
    refused(&cluster, "reserve localhost db cpus:1 --release --label owner=you", "it lacks cpus:1");
    assert_eq!(listed(&cluster, "reserve localhost db cpus:1;disk:512 --release"), json!([]));
}

#[tokio::test]
async fn an_agent_is_drained_and_put_back() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    framework.launch("stubborn", "trap '' TERM; sleep 600").await;
    framework.running().await;
    done(&cluster, "drain localhost --keep-tasks");
    shows(&cluster, "agents", "deactivated 0.1/2");

    let mut drain = Process(command(&cluster, "drain S0 --grace 10ms --wait").spawn().unwrap());
    assert_eq!(framework.end().await.0, TaskState::TaskKilled);
    assert!(drain.0.wait().unwrap().success());
    shows(&cluster, "agents", "drained 0/2");
    done(&cluster, "drain localhost --undo");
    framework.offer().await;
    refused(&cluster, "drain elsewhere", "elsewhere");
}

#[tokio::test]
async fn a_simulation_starts_from_the_saved_state() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    framework.launch("web", "sleep 600").await;
    framework.running().await;
    let (state, jobs) = (cluster.path("state.json"), cluster.path("jobs.csv"));
    std::fs::write(&state, format!("\u{feff}{:#}", cluster.master.json("/state").await).replace('\n', "\r\n")).unwrap();
    std::fs::write(&jobs, "submit,duration,cpus\n0,100,1\n0,100,1\n").unwrap();

    // Both jobs would fit at once, but for the task that is running.
    let run = listed(&cluster, &format!("sim --state {} --workload {}", state.display(), jobs.display()));
    assert_eq!((&run["agents"], &run["jobs"]["finished"]), (&json!(1), &json!(2)));
    assert_eq!(run["roles"]["*"]["wait_seconds"]["p99"].as_f64().unwrap().round(), 100.0);
    refused(
        &cluster,
        &format!("sim --state {}", jobs.display()),
        "jobs.csv: this is not what a master's /state answers",
    );
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"eval "$("$0" completions bash)"
        try() {
            COMP_WORDS=(mesolith "$@") COMP_CWORD=$#
            _mesolith mesolith "${!#}" "${COMP_WORDS[-2]}"
            echo "${COMPREPLY[@]}"
        }
        try tear; try quota set --gu"#;
    let (_, completed, error) = outcome(Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_mesolith")]));
    assert_eq!(completed, "teardown\n--guarantee\n", "{error}");
}

//! `mesolith run` and `mesolith local`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;

use crate::rig::{Cluster, Process, mesolith, processes_in, signal};

/// The exit code, standard output and standard error.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn run(words: &[&str]) -> (i32, String, String) {
    let scratch = tempfile::tempdir().unwrap();
    let outcome = outcome(mesolith().arg("run").args(words).env("TMPDIR", scratch.path()));
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0, "something was left behind");
    outcome
}

#[test]
fn words_output_and_exit_code_pass_through() {
    assert_eq!(
        run(&["--", "printf", "%s|", "a b", "$HOME;*", "--cpus"]),
        (0, "a b|$HOME;*|--cpus|".into(), String::new())
    );
    assert_eq!(run(&["--env", "A=x=y", "--", "sh", "-c", "echo $A >&2; exit 3"]), (3, String::new(), "x=y\n".into()));
    assert_eq!(run(&["--", "sh", "-c", "kill -9 $$"]).0, 137);
    assert_eq!(run(&["--", "seq", "500000"]).1.lines().count(), 500_000);
    let (code, _, error) = run(&["--", "no-such-program"]);
    assert!(code == 127 && error.contains("could not run \"no-such-program\""), "{error}");
}

#[test]
fn a_task_may_use_huge_pages_if_its_agents_parent_may() {
    let look = ["grep", "THP_enabled", "/proc/self/status"];
    assert_eq!(run(&[&["--"], &look[..]].concat()), outcome(Command::new(look[0]).args(&look[1..])));
}

#[test]
fn instances_take_turns_on_another_master() {
    let cluster = Cluster::start();
    let (code, output, _) = run(&[
        "--master",
        &cluster.master.address,
        "--cpus=1",
        "--instances=3",
        "--",
        "sh",
        "-c",
        "printf $MESOLITH_INSTANCE",
    ]);
    let mut lines: Vec<_> = output.lines().collect();
    lines.sort_unstable();
    assert_eq!((code, lines), (0, vec!["[0] 0", "[1] 1", "[2] 2"]));
}

#[test]
fn it_says_when_it_cannot_run() {
    let (code, _, error) = run(&["--cpus", "100000", "--", "true"]);
    assert!(
        code == 1 && error.starts_with("mesolith: no agent could ever fit this task: it needs cpus:100000"),
        "{error}"
    );
    let (code, _, error) = run(&["--master", "127.0.0.1:1", "--", "true"]);
    assert!(code == 1 && error.starts_with("mesolith: no answer from 127.0.0.1:1"), "{error}");
}

#[test]
fn ctrl_c_kills_the_task() {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = mesolith();
    command.args(["run", "--", "sh", "-c", "echo up; sleep 600"]).env("TMPDIR", scratch.path());
    let mut run = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(run.0.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "up");
    signal(run.0.id(), Signal::SIGINT);
    assert_eq!(run.0.wait().unwrap().code(), Some(130));
    assert_eq!((processes_in(scratch.path()).len(), scratch.path().read_dir().unwrap().count()), (0, 0));
}

#[test]
fn a_local_cluster_runs_tasks_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let mut command = mesolith();
    command.args(["local", "--agents=2", "--port=0"]).env("TMPDIR", scratch.path());
    let mut local = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(local.0.stdout.take().unwrap()).lines();
    let suggestion = lines.nth(1).unwrap().unwrap();
    assert_eq!(outcome(mesolith().args(suggestion.split_whitespace().skip(1))).1, "hello\n");
    signal(local.0.id(), Signal::SIGTERM);
    assert!(local.0.wait().unwrap().success());
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

//! The Docker containerizer against the host's engine. The numbers are tickets of Mesos, in which these went wrong.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use mesolith::client::v1::TaskState;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::confined::{Confined, GATE, scalar, shell, task};
use crate::engine::{Engine, Trouble};
use crate::images::real_registry;
use crate::rig::{Cluster, Process, dies, mesolith, signal, until};
use crate::run::outcome;

async fn start(flags: &[&str]) -> (Engine, Confined) {
    let engine = Engine::start();
    let host = engine.agent("posix/cpu", flags).await;
    (engine, host)
}

fn with(mut fields: Value, more: Value) -> Value {
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

#[tokio::test]
async fn an_engine_that_is_absent_costs_only_its_tasks() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("absent.sock");
    let cluster = Cluster::with(|command| {
        if command.get_args().any(|word| word == "agent") {
            command.args(["--containerizers=docker,mesos", "--docker_socket"]).arg(&socket);
        }
    });
    let mut framework = cluster.framework(false).await;
    let container = protocol::wire::parse_json(r#"{"type": "DOCKER", "docker": {"image": "any"}}"#).unwrap();
    framework.launch_with("boxed", "true", |task| task.container = Some(Box::new(container))).await;
    let (state, message) = framework.end().await;
    let cause = format!("no answer from the Docker engine: {}: No such file", socket.display());
    assert!(state == TaskState::TaskFailed && message.contains(&cause), "{message}");
    framework.launch("plain", "true").await;
    assert_eq!(framework.end().await.0, TaskState::TaskFinished);
}

#[tokio::test]
#[ignore = "needs Docker"]
async fn run_leaves_nothing_of_its_own_and_a_strangers_container_alone() {
    let engine = Engine::start();
    let stranger = format!("mesos-{}", fs::read_to_string("/proc/sys/kernel/random/uuid").unwrap().trim());
    shell(&format!("docker run --detach --network=none --name={stranger} {} sleep 600", engine.image));
    let run = |words: &[&str]| {
        let mut command = mesolith();
        command.args(["run", "--docker", &engine.image, "--"]).args(words).env("DOCKER_HOST", engine.socket());
        command
    };
    let line = "echo $EDITION \"$0\"; echo two >&2; exit 7";
    assert_eq!(outcome(&mut run(&["sh", "-c", line, "a  b"])), (7, "first a  b\n".into(), "two\n".into()));
    assert_eq!(outcome(&mut run(&["sh", "-c", "yes | head -c 5000000"])).1.len(), 5_000_000);
    let (code, _, complaint) = outcome(&mut run(&["/no/such"]));
    assert!(code == 125 && complaint.contains("Failed to run docker container: "), "{complaint}");
    assert_eq!(engine.states(), ["running"]);

    let scratch = tempfile::tempdir().unwrap();
    let mut doomed = run(&["sh", "-c", "echo up; sleep 600"]);
    let mut doomed = Process(doomed.env("TMPDIR", scratch.path()).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(doomed.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    drop(doomed);
    until(async || (engine.states() == ["running"]).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs root and Docker"]
async fn exec_runs_inside_the_container_and_ends_with_its_client() {
    let (engine, mut host) = start(&[]).await;
    host.launch(&[task("t", "echo kept >/mark; sleep 600", engine.inside(json!({})))]).await;
    let first = host.framework.running().await;
    let exec = |flags: &[&str], line: &str| -> Command {
        let mut command = mesolith();
        command.arg("exec").args(flags).args(["--master", &host.cluster.master.address, "t", "--", "sh", "-c", line]);
        command
    };
    let line = "until [ -s /mark ]; do sleep 0.01; done; cat /mark; echo $EDITION >&2; exit 3";
    assert_eq!(outcome(&mut exec(&[], line)), (3, "kept\n".into(), "first\n".into()));
    let line = "until [ \"$(stty size)\" = '24 80' ]; do sleep 0.01; done 2>/dev/null; echo $TERM";
    assert_eq!(outcome(exec(&["-t"], line).env("TERM", "vt100")).1, "vt100\r\n");
    assert_eq!(outcome(&mut exec(&["-u", "65534"], "echo >/mark")).0, 1);

    let mut counting = exec(&["-i"], "wc -c").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    counting.stdin.take().unwrap().write_all(&vec![0; 1 << 20]).unwrap();
    assert_eq!(counting.wait_with_output().unwrap().stdout, b"1048576\n");

    let mut lingering = Process(exec(&[], "sleep 601 & echo up; wait").stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(lingering.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let lingers = || shell(&format!("cat /proc/{first}/root/proc/[0-9]*/cmdline || true")).contains("601");
    assert!(lingers());
    drop(lingering);
    until(async || (!lingers()).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs root and Docker"]
async fn an_engine_that_never_answers_8573_8574_8605_6743() {
    let (engine, mut host) = start(&["--docker_timeout=8secs"]).await;
    let quick = json!({"kill_policy": {"grace_period": {"nanoseconds": 0}}});
    for (id, call) in [("pull", "GET /images/"), ("inspect", "GET /containers/")] {
        engine.suffer(&[(call, Trouble::Hangs)]);
        let refusal = host.refusal(id, engine.inside(json!({}))).await;
        assert!(
            refusal.contains("no answer from the Docker engine") && !refusal.contains("Failed to kill"),
            "{refusal}"
        );
    }
    assert_eq!(engine.states(), [""; 0]);

    engine.suffer(&[("/stop", Trouble::Hangs), ("/kill", Trouble::Hangs), ("/wait", Trouble::Stalls)]);
    host.launch(&[task("stop", "sleep 600", with(engine.inside(json!({})), quick))]).await;
    let pid = host.framework.running().await;
    host.kill("stop").await;
    assert_eq!(host.framework.end().await, (TaskState::TaskKilled, "Container exited with status 137".into()));
    dies(pid).await;
}

#[tokio::test]
#[ignore = "needs root and Docker"]
async fn an_exit_that_is_never_reported_and_a_logger_that_dies_8488_7386() {
    let (engine, mut host) = start(&["--docker_timeout=8secs", "--docker_remove_delay=0secs"]).await;
    let unknown = (TaskState::TaskFailed, "Failed to get exit status of container".to_owned());
    engine.suffer(&[("/wait", Trouble::Stalls)]);
    host.launch(&[task("unreported", GATE, engine.inside(json!({})))]).await;
    host.framework.running().await;
    host.release("unreported");
    assert_eq!(host.framework.end().await, unknown);

    engine.suffer(&[]);
    let supervisors = || crate::rig::processes_in(&host.cluster.path("agent/run"));
    until(async || supervisors().is_empty().then_some(())).await;
    host.launch(&[task("unwatched", "sleep 600", engine.inside(json!({})))]).await;
    host.framework.running().await;
    signal(crate::rig::processes_in(&host.cluster.path("agent/run"))[0].cast_unsigned(), Signal::SIGKILL);
    assert_eq!(host.framework.end().await.0, TaskState::TaskFailed);
    until(async || engine.states().is_empty().then_some(())).await;
}

#[tokio::test]
#[ignore = "needs root and Docker"]
async fn a_container_outlasts_an_engine_and_an_agent_that_restart_together() {
    let (engine, mut host) = start(&[]).await;
    let line = "until [ -e go ]; do [ -e speak ] && echo again; sleep 0.05; done; exit 4";
    host.launch(&[task("t", line, engine.inside(json!({"network": "BRIDGE"})))]).await;
    let networks = host.framework.status(|state| state == TaskState::TaskRunning).await.container_status.unwrap();
    engine.set_down(true);
    host.restart_agent();
    assert!(host.statistics().await["mem_rss_bytes"].is_u64());

    engine.set_down(false);
    fs::write(host.sandbox("t").join("speak"), "").unwrap();
    assert!(host.first_words("t").await.starts_with("again"));
    host.release("t");
    let end = host.ended().await;
    assert_eq!(end.message(), "Container exited with status 4");
    assert_eq!(end.container_status.unwrap().network_infos, networks.network_infos);
}

#[tokio::test]
#[ignore = "needs root and Docker"]
async fn a_custom_executor_runs_in_a_container_that_grows_with_its_tasks() {
    let (engine, mut host) = start(&[]).await;
    let command = json!({"value": "echo $MESOS_EXECUTOR_ID $MESOS_SANDBOX $MESOS_AGENT_ENDPOINT; sleep 600"});
    let own = json!({"executor_id": {"value": "e"}, "command": command, "resources": [scalar("cpus", 0.4), scalar("mem", 64.0)]});
    let fields = json!({"command": null, "executor": with(engine.inside(json!({})), own)});
    host.launch(&[task("first", "", fields.clone())]).await;
    assert_eq!(host.first_words("e").await, format!("e /mnt/mesos/sandbox {}", host.cluster.agent().address));

    host.launch(&[task("second", "", fields)]).await;
    let name = host.sandbox("e").canonicalize().unwrap().file_name().unwrap().display().to_string();
    let limits = format!("docker inspect -f '{{{{.HostConfig.CpuShares}}}} {{{{.HostConfig.Memory}}}}' mesos-{name}");
    until(async || (shell(&limits).trim() == format!("614 {}", 128 << 20)).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs root, Docker and docker-registry"]
async fn an_image_is_pulled_with_a_login_when_it_is_missing_or_the_pull_is_forced() {
    let ((engine, mut host), folder) = (start(&[]).await, tempfile::tempdir().unwrap());
    let (_registry, address) = real_registry(folder.path());
    let (image, logins) = (format!("{address}/app"), json!({"auths": {&address: {"auth": "bWU6aHVudGVyMg=="}}}));
    for file in ["config.json", ".dockercfg"] {
        fs::write(folder.path().join(file), logins.to_string()).unwrap();
    }
    engine.import(&image, "ENV EDITION=pushed");
    shell(&format!("docker --config {} push {image}; docker rmi {image}", folder.path().display()));
    let fields = |is_forced: bool| {
        let command = json!({"value": "echo $EDITION", "uris": [{"value": folder.path().join(".dockercfg")}]});
        with(engine.inside(json!({"image": image, "force_pull_image": is_forced})), json!({"command": command}))
    };

    let refusal = host.refusal("anonymous", engine.inside(json!({"image": image}))).await;
    assert!(refusal.contains("cannot pull the image: ") && refusal.contains("auth"), "{refusal}");
    assert_eq!(host.output("missing", "", fields(false)).await, "pushed");
    engine.import(&image, "ENV EDITION=local");
    assert_eq!(host.output("present", "", fields(false)).await, "local");
    assert_eq!(host.output("forced", "", fields(true)).await, "pushed");
}

#[tokio::test]
#[ignore = "needs root and Docker"]
async fn a_secret_reaches_the_container_and_not_its_description() {
    let (engine, mut host) = start(&[]).await;
    let secret =
        json!({"name": "KEY", "type": "SECRET", "secret": {"type": "VALUE", "value": {"data": "aHVudGVyMg=="}}});
    let command = json!({"command": {"value": "echo $KEY", "environment": {"variables": [secret]}}});
    host.launch(&[task("t", "", with(engine.inside(json!({})), command))]).await;
    let data = host.framework.status(|state| state == TaskState::TaskRunning).await.data.unwrap();
    let description = String::from_utf8(data).unwrap();
    assert!(description.contains(r#""KEY=""#) && !description.contains("hunter2"), "{description}");
    assert_eq!(host.finished("t").await, "hunter2");
}

//! Namespaces, volumes and privileges on the real kernel.

use std::fs;
use std::path::Path;

use mesolith::client::v1::TaskState;
use mesolith::client::v1::task_status::Reason;
use protocol::wire::from_json_value;
use serde_json::{Value, json};

use crate::confined::{Confined, GATE, container, scalar, shell, task, tries};
use crate::rig::{Cluster, mesolith, until};

fn linux(info: Value) -> Value {
    container(json!({"linux_info": info}))
}

fn as_nobody(line: &str, mut more: Value) -> Value {
    more["command"] = json!({"value": line, "user": "nobody"});
    more
}

pub fn host_volume(host: &Path, path: &str, mode: &str) -> Value {
    json!({"host_path": host, "container_path": path, "mode": mode})
}

#[tokio::test]
async fn with_no_flags_a_task_that_asks_for_isolation_does_not_run() {
    let cluster = Cluster::start();
    let mut framework = cluster.framework(false).await;
    let info = from_json_value(&linux(json!({"effective_capabilities": {}}))["container"]).unwrap();
    framework.launch_with("t", "true", |task| task.container = Some(Box::new(info))).await;
    let (state, message) = framework.end().await;
    assert!(state == TaskState::TaskFailed && message.contains("needs the isolator linux/capabilities"), "{message}");
}

#[test]
fn an_agent_does_not_start_with_less_isolation_than_its_flags_ask_for() {
    for (flags, complaint) in [
        (&["--isolation=disk/xfs"][..], r#""disk/xfs" is not supported"#),
        (&["--isolation=namespaces/pid", "--launcher=posix"], "namespaces/pid needs the Linux launcher"),
        (&["--enforce_container_disk_quota"], "--enforce_container_disk_quota needs disk/du"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut agent = mesolith();
        agent.args(["agent", "--ip=127.0.0.1", "--port=0", "--master=127.0.0.1:1", "--work_dir"]).arg(folder.path());
        let output = agent.args(flags).output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(complaint), "{output:?}");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn pid_1_reaps_orphans_and_offers_nothing() {
    let mut host = Confined::start("namespaces/pid,linux/capabilities", &[]).await;
    let orphan = "pid=$(sh -c 'true & echo $!'); while [ -e /proc/$pid ]; do sleep 0.05; done";
    let line = format!("echo $$ $(cat /proc/1/comm); ls /proc/$$/fd /proc/1/fd; {orphan}; grep CapPrm /proc/1/status");
    let expected = "2 mesolith-init /proc/1/fd: /proc/2/fd: 0 1 2 CapPrm: 0000000000000000";
    assert_eq!(host.output("look", &line, json!({})).await, expected);
    let reach = tries(&[("read", "head -c1 /proc/1/exe"), ("change", "touch -c /proc/1/exe")]);
    assert_eq!(host.output("root", &reach, json!({})).await, "read=yes change=no");
    let bounded = linux(json!({"effective_capabilities": {"capabilities": ["DAC_OVERRIDE"]}}));
    assert_eq!(host.output("bounded", &reach, bounded).await, "read=no change=no");

    host.launch(&[task("signalled", "exec sleep 600", json!({}))]).await;
    host.framework.running().await;
    host.kill("signalled").await;
    assert_eq!(host.ended().await.message(), "Command terminated with signal Terminated");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_group_shares_what_its_tasks_ask_to_and_a_check_sees_what_its_task_does() {
    let mut host = Confined::start("namespaces/pid,namespaces/ipc,linux/capabilities", &[]).await;
    let line = format!("readlink /proc/self/ns/pid /proc/self/ns/ipc >ns; stat -c %d /dev/shm >>ns; echo up; {GATE}");
    let shares = linux(json!({"share_pid_namespace": true, "ipc_mode": "SHARE_PARENT"}));
    let mut apart = linux(json!({"ipc_mode": "PRIVATE", "shm_size": 3, "effective_capabilities": {}}));
    let same = "[ $(readlink /proc/self/ns/pid) = $(head -1 ns) ] && [ $(stat -c %d /dev/shm) = $(tail -1 ns) ]";
    let check = format!("{same} && grep -q 'CapEff:.0*$' /proc/self/status && df -k /dev/shm | grep -q ' 3072 '");
    apart["health_check"] =
        json!({"type": "COMMAND", "command": {"value": check}, "delay_seconds": 0, "interval_seconds": 0.1});
    let tasks = [task("a", &line, shares.clone()), task("b", &line, shares), task("apart", &line, apart)];
    host.launch_group(linux(json!({"ipc_mode": "PRIVATE"})), &tasks).await;
    loop {
        let status = host.framework.status(|_| true).await;
        assert!(!status.state().is_terminal(), "{}", status.message());
        if status.healthy() {
            break;
        }
    }
    let mut seen = Vec::new();
    for id in ["a", "b", "apart"] {
        host.first_words(id).await;
        seen.push(fs::read_to_string(host.sandbox(id).join("ns")).unwrap());
    }
    let ours = shell("readlink /proc/self/ns/pid /proc/self/ns/ipc; stat -c %d /dev/shm");
    let differ = |a: &str, b: &str| a.lines().zip(b.lines()).all(|(a, b)| a != b);
    assert!(seen[0] == seen[1] && differ(&seen[0], &seen[2]) && seen.iter().all(|it| differ(it, &ours)), "{seen:?}");

    host.restart_agent();
    for id in ["a", "b", "apart"] {
        host.release(id);
        assert_eq!(host.finished(id).await, "up");
    }
    until(async || host.root.cgroups().is_empty().then_some(())).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn volumes_are_mounted_in_the_container_alone() {
    let mut host = Confined::start("filesystem/linux,volume/secret", &[]).await;
    let data = host.cluster.path("data");
    shell(&format!(
        "mkdir -p {0}/below; mount -t tmpfs tmpfs {0}/below; chmod 777 {0}; ln -s .. {0}/up",
        data.display()
    ));
    let secret = json!({"type": "SECRET", "secret": {"type": "VALUE", "value": {"data": "b3BlbiBzZXNhbWU="}}});
    let volumes = json!([host_volume(&data, "rw", "RW"), host_volume(&data, "in/ro", "RO"),
        {"source": secret, "container_path": "keys/token", "mode": "RO"}]);
    let writes =
        [("rw", "touch rw/a"), ("ro", "touch in/ro/b"), ("below", "touch in/ro/below/c"), ("beside", "touch in/d")];
    let line = format!("tr a-z A-Z <keys/token; echo; {}", tries(&writes));
    let output = host.output("t", "", as_nobody(&line, container(json!({"volumes": volumes})))).await;
    assert_eq!(output, "OPEN SESAME rw=yes ro=no below=no beside=yes");
    assert!(host.mounts().is_empty() && data.join("a").exists());
    let folder = host.cluster.path("").display().to_string();
    assert_eq!(shell(&format!("grep -rlsE 'open sesame|b3BlbiBzZXNhbWU' {folder} || true")), "");
    assert!(!host.cluster.agent().json("/state").await.to_string().contains("b3BlbiBzZXNhbWU"));

    // A link in one volume must not get the mount point of another made on the host.
    let through_link = json!({"volumes": [host_volume(&data, "v", "RW"), host_volume(&data, "v/root/made", "RW")]});
    std::os::unix::fs::symlink(host.cluster.path(""), data.join("root")).unwrap();
    assert!(host.refusal("link", container(through_link)).await.contains("v/root/made: No such file"));
    assert!(!host.cluster.path("made").exists());
    shell(&format!("umount {}/below", data.display()));
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_mount_reaches_the_host_only_through_a_bidirectional_volume() {
    let mut host = Confined::start("filesystem/linux", &[]).await;
    let shared = host.cluster.path("shared");
    let volume = |mode| {
        let source = json!({"type": "HOST_PATH", "host_path": {"path": shared, "mount_propagation": {"mode": mode}}});
        container(json!({"volumes": [{"source": source, "container_path": "v", "mode": "RW"}]}))
    };
    fs::create_dir(&shared).unwrap();
    assert!(host.refusal("private", volume("BIDIRECTIONAL")).await.contains("is not on a shared mount"));
    shell(&format!("mount -t tmpfs --make-shared tmpfs {}", shared.display()));
    for mode in ["HOST_TO_CONTAINER", "BIDIRECTIONAL"] {
        host.output(
            mode,
            &format!("mkdir v/{mode} && mount -t tmpfs tmpfs v/{mode} && touch v/{mode}/file"),
            volume(mode),
        )
        .await;
        assert_eq!(shared.join(mode).join("file").exists(), mode == "BIDIRECTIONAL");
    }
    shell(&format!("umount -R {}", shared.display()));
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_volume_comes_read_only_to_an_executor_that_runs_and_has_its_own_quota() {
    let flags = ["--enforce_container_disk_quota", "--container_disk_watch_interval=20ms", "--default_role=db"];
    let mut host = Confined::start("filesystem/linux,disk/du", &flags).await;
    let volume = |mode| {
        json!({"name": "disk", "type": "SCALAR", "scalar": {"value": 2}, "role": "db",
            "disk": {"persistence": {"id": "v"}, "volume": {"container_path": "data", "mode": mode}}})
    };
    let with = |mode| {
        let reserved = |name, value| json!({"name": name, "type": "SCALAR", "scalar": {"value": value}, "role": "db"});
        json!({"resources": [reserved("cpus", 0.1), reserved("mem", 32.0), volume(mode)]})
    };
    host.accept(|_| Some(json!({"type": "CREATE", "create": {"volumes": [volume("RW")]}}))).await;
    host.launch(&[task("over", &format!("{GATE}; head -c 3M /dev/urandom >data/file; sleep 600"), with("RW"))]).await;
    host.framework.running().await;
    host.restart_agent();
    host.release("over");
    let status = host.ended().await;
    assert_eq!(status.reason(), Reason::ContainerLimitationDisk, "{}", status.message());
    assert!(status.limitation.unwrap().resources[0].disk.as_ref().unwrap().persistence.is_some());
    fs::write(host.sandbox("over").join("data/file"), "kept").unwrap();

    let script = |line: &str| json!({"executor_id": {"value": "e"}, "command": {"value": line}});
    let line = format!("echo up >&2; {GATE}; cat data/file; echo; {}", tries(&[("write", "touch data/new")]));
    let on_executor = |id, mut more: Value| {
        more["executor"] = script(&line);
        let mut task = task(id, "", more);
        task.as_object_mut().unwrap().remove("command");
        task
    };
    let mut plain = with("RO");
    plain["resources"].as_array_mut().unwrap().pop();
    host.launch(&[on_executor("first", plain)]).await;
    until(async || host.statistics().await.is_object().then_some(())).await;
    host.launch(&[on_executor("second", with("RO"))]).await;
    let pid = host.cluster.agent().json("/containers").await[0]["status"]["executor_pid"].clone();
    until(async || fs::read_to_string(format!("/proc/{pid}/mounts")).unwrap().contains("roles/db/v").then_some(()))
        .await;
    host.release("e");
    host.ended().await;
    assert_eq!(host.printed("e"), "kept write=no");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_task_has_the_privileges_that_it_lists_and_no_others() {
    let profiles = tempfile::tempdir().unwrap();
    let deny =
        |names| json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": names, "action": "SCMP_ACT_ERRNO"}]});
    // Our own steps come before the filter, so it may forbid them.
    let ours = ["mkdir", "mkdirat", "setuid", "capset", "prctl", "pivot_root"];
    fs::write(profiles.path().join("usual.json"), deny(json!(ours)).to_string()).unwrap();
    fs::write(profiles.path().join("other.json"), deny(json!(["symlink", "symlinkat"])).to_string()).unwrap();
    let flags = [&format!("--seccomp_config_dir={}", profiles.path().display()), "--seccomp_profile_name=usual.json"];
    let mut host = Confined::start("linux/seccomp,linux/capabilities,posix/rlimits", &flags).await;
    let line =
        format!("grep -E 'CapEff|NoNew' /proc/self/status; {}", tries(&[("mkdir", "mkdir a"), ("ln", "ln -s a b")]));
    for (id, info, capabilities, rest) in [
        ("usual", json!({}), 0, "mkdir=no ln=yes"),
        ("other", json!({"seccomp": {"profile_name": "other.json"}}), 0, "mkdir=yes ln=no"),
        ("free", json!({"seccomp": {"unconfined": true}}), 0, "mkdir=yes ln=yes"),
        ("able", json!({"effective_capabilities": {"capabilities": ["NET_RAW"]}}), 1 << 13, "mkdir=no ln=yes"),
    ] {
        let output = host.output(id, "", as_nobody(&line, linux(info))).await;
        assert_eq!(output, format!("CapEff: {capabilities:016x} NoNewPrivs: 0 {rest}"), "{id}");
    }
    let none = linux(json!({"effective_capabilities": {}}));
    assert_eq!(host.output("root", &line, none).await, "CapEff: 0000000000000000 NoNewPrivs: 0 mkdir=no ln=yes");
    // The kernel has capabilities that the schema has no name for, such as BPF. They go too.
    let bounded = linux(json!({"bounding_capabilities": {"capabilities": ["NET_RAW"]}}));
    assert_eq!(host.output("bounded", "grep CapBnd /proc/self/status", bounded).await, "CapBnd: 0000000000002000");
    assert!(host.refusal("missing", linux(json!({"seccomp": {"profile_name": "no.json"}}))).await.contains("no.json"));
    let files =
        |most: u64| container(json!({"rlimit_info": {"rlimits": [{"type": "RLMT_NOFILE", "soft": 20, "hard": most}]}}));
    assert_eq!(host.output("files", "ulimit -Sn; ulimit -Hn", files(30)).await, "20 30");
    assert!(host.refusal("too-many", files(1 << 40)).await.contains("cannot set RLMT_NOFILE"));
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_sandbox_is_held_to_its_disk() {
    let flags = ["--enforce_container_disk_quota", "--container_disk_watch_interval=20ms"];
    let mut host = Confined::start("disk/du", &flags).await;
    let more = json!({"resources": [scalar("cpus", 0.1), scalar("mem", 32.0), scalar("disk", 2.0)]});
    let fill = "head -c 1536K /dev/urandom >>file";
    host.launch(&[task("t", &format!("{fill}; {GATE}; {fill}; sleep 600"), more)]).await;
    let used =
        until(async || Some(host.statistics().await).filter(|it| it["disk_used_bytes"].as_u64() > Some(1 << 20))).await;
    assert_eq!(used["disk_limit_bytes"], 2 << 20);
    host.release("t");
    let status = host.ended().await;
    assert!(status.reason() == Reason::ContainerLimitationDisk && status.message().ends_with("exceeds quota (2048KB)"));
}

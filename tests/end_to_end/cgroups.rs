//! Limits on the real kernel. `tests/system/run` runs these on the host, and again on cgroup v2 in a virtual machine.

use std::path::{Path, PathBuf};

use mesolith::client::v1::task_status::Reason;
use mesolith::client::v1::{TaskState, TaskStatus};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::confined::{CGROUPS, Confined, GATE, container, scalar, shell, task, tries};
use crate::rig::{dies, mesolith, signal, until};

/// The kernel fills the block in one call. A program that did so itself would be paged out and in again for minutes.
fn hog(megabytes: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={megabytes}M count=1 status=none")
}

fn assert_out_of_memory(status: &TaskStatus, limit: &str) {
    let outcome = (status.state(), status.reason());
    assert_eq!(outcome, (TaskState::TaskFailed, Reason::ContainerLimitationMemory), "{}", status.message());
    assert!(
        status.message().starts_with(&format!("Memory limit exceeded: Requested: {limit}")),
        "{}",
        status.message()
    );
    assert_eq!(status.limitation.as_ref().unwrap().resources[0].name, "mem");
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_busy_task_is_throttled_and_measured() {
    let flags = ["--cgroups_enable_cfs", "--cgroups_cpu_enable_pids_and_tids_count"];
    let mut host = Confined::start("cgroups/all", &flags).await;
    let mut busy = task("t", "while :; do :; done", json!({}));
    busy["resources"][0] = scalar("cpus", 0.01);
    host.launch(&[busy]).await;
    host.framework.running().await;
    let first = host.statistics().await;
    let last = until(async || {
        let now = host.statistics().await;
        (now["cpus_nr_throttled"].as_u64() > first["cpus_nr_throttled"].as_u64().map(|count| count + 10)).then_some(now)
    })
    .await;
    let growth = |name: &str| last[name].as_f64().unwrap() - first[name].as_f64().unwrap();
    assert!((growth("cpus_user_time_secs") + growth("cpus_system_time_secs")) / growth("timestamp") < 0.3, "{last}");
    assert!(growth("cpus_throttled_time_secs") > 0.0 && last["mem_rss_bytes"].as_u64() > Some(0), "{last}");
    let exact = ["cpus_limit", "mem_limit_bytes", "processes", "threads"].map(|name| last[name].as_f64().unwrap());
    assert_eq!(exact, [0.11, f64::from(64 << 20), 1.0, 1.0]);
    assert!(last["blkio_statistics"].is_object());
    host.kill("t").await;
    assert_eq!(host.ended().await.state(), TaskState::TaskKilled);
    assert_eq!(host.root.cgroups(), [""; 0].map(Path::new));
}

#[tokio::test]
#[ignore = "needs root"]
async fn memory_may_burst_to_the_limit_and_no_further() {
    let mut host = Confined::start("cgroups/cpu,cgroups/mem", &["--cgroups_limit_swap"]).await;
    let limits = json!({"limits": {"mem": {"value": 128}}});
    let score = host.output("within", &format!("{} && cat /proc/self/oom_score_adj", hog(90)), limits.clone()).await;
    assert!(score.parse::<u32>().unwrap() > 500);
    // One outlives the victim, and one ends with it as if all were well.
    for (id, rest) in [("stays", "sleep 600"), ("leaves", "true")] {
        host.launch(&[task(id, &format!("{}; {rest}", hog(400)), limits.clone())]).await;
        assert_out_of_memory(&host.ended().await, "160MB");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn limits_and_their_watch_outlast_a_restart_of_the_agent() {
    let mut host = Confined::start("cgroups/all", &["--cgroups_enable_cfs"]).await;
    host.launch(
        &["during", "after"].map(|id| task(id, &format!("{GATE}; {}; echo over; sleep 600", hog(200)), json!({}))),
    )
    .await;
    host.framework.running().await;
    host.framework.running().await;
    let files = ["cpu.cfs_quota_us", "cpu.shares", "cpu.max", "cpu.weight", "memory.limit_in_bytes", "memory.max"];
    let limits = |cgroup: PathBuf| (files.map(|file| std::fs::read_to_string(cgroup.join(file)).ok()), cgroup);
    let before: Vec<_> = host.root.cgroups().into_iter().map(limits).collect();
    host.cluster.agent = None;
    host.release("during");
    host.first_words("during").await;
    host.restart_agent();
    assert_out_of_memory(&host.ended().await, "64MB");
    let left = host.root.cgroups();
    assert_eq!(left.len() * 2, before.len());
    assert!(left.into_iter().map(limits).all(|after| before.contains(&after)));
    host.release("after");
    assert_out_of_memory(&host.ended().await, "64MB");
}

#[tokio::test]
#[ignore = "needs root"]
async fn the_tasks_of_a_group_share_their_memory_unless_they_say_otherwise() {
    let mut host = Confined::start("cgroups/all", &[]).await;
    // It has 32 MB, but the group 192.
    let mut roomy = task("roomy", "sleep 600", json!({}));
    roomy["resources"][1] = scalar("mem", 128.0);
    let greedy = format!("{} && echo fits; {GATE}; {}", hog(100), hog(400));
    host.launch_group(json!({}), &[roomy.clone(), task("greedy", &greedy, json!({}))]).await;
    assert_eq!(host.first_words("greedy").await, "fits");
    host.release("greedy");
    assert_out_of_memory(&host.ended().await, "192MB");
    assert_out_of_memory(&host.ended().await, "192MB");
    until(async || host.root.cgroups().is_empty().then_some(())).await;

    let apart = container(json!({"linux_info": {"share_cgroups": false}}));
    (roomy["container"], roomy["task_id"]["value"]) = (apart["container"].clone(), json!("bystander"));
    host.launch_group(json!({"executor_id": {"value": "other"}}), &[roomy, task("apart", &hog(100), apart)]).await;
    assert_out_of_memory(&host.ended().await, "32MB");
    assert_eq!(host.ended().await.state(), TaskState::TaskKilled);
}

#[tokio::test]
#[ignore = "needs root"]
async fn devices_and_threads_are_limited() {
    let nodes = tempfile::tempdir().unwrap();
    let node = nodes.path().join("kmsg").display().to_string();
    shell(&format!("mknod {node} c 1 11"));
    let open = tries(&[("null", ": >/dev/null"), ("read", &format!(": <{node}")), ("write", &format!(": >{node}"))]);
    assert_eq!(shell(&open), "null=yes\nread=yes\nwrite=yes\n");
    let allowed = json!({"allowed_devices": [{"device": {"path": node}, "access": {"read": true}}]});
    let flags = [&format!("--allowed_devices={allowed}"), "--cgroups_pids_limit=8"];
    let mut host = Confined::start("cgroups/all", &flags).await;
    let line = format!("{open}; {}", tries(&[("other", "mknod other c 1 1 && : <other")]));
    assert_eq!(host.output("devices", &line, json!({})).await, "null=yes read=yes write=no other=no");
    let fork = |count| format!("for n in $(seq {count}); do sleep 600 & done");
    let line = tries(&[("few", &fork(3)), ("many", &fork(8))]);
    assert_eq!(host.output("threads", &line, json!({})).await, "few=yes many=no");
}

/// Each process starts two more in sessions of their own and leaves, so no list of them is ever true.
async fn outrun(mut host: Confined) {
    let race = "trap '' TERM; echo 'setsid sh run & setsid sh run &' >run; sh run; echo off; exec sleep 600";
    for (id, loses_supervisor) in [("supervised", false), ("alone", true)] {
        host.launch(&[task(id, race, json!({"kill_policy": {"grace_period": {"nanoseconds": 0}}}))]).await;
        let pid = host.framework.running().await;
        host.first_words(id).await;
        if loses_supervisor {
            let supervisor = procfs::process::Process::new(pid.cast_signed()).unwrap().stat().unwrap().ppid;
            signal(supervisor.cast_unsigned(), Signal::SIGKILL);
        } else {
            host.kill(id).await;
        }
        assert!(!host.ended().await.message().contains("Failed to"));
        dies(pid).await;
        assert_eq!(host.root.cgroups(), [""; 0].map(Path::new));
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn no_fork_outruns_a_kill() {
    outrun(Confined::start("cgroups/pids", &["--cgroups_pids_limit=40"]).await).await;
}

#[tokio::test]
#[ignore = "needs root and the freezer of cgroup v1"]
async fn nor_on_version_1_alone() {
    let only_version_1 = tempfile::tempdir().unwrap();
    for name in ["freezer", "pids"] {
        std::os::unix::fs::symlink(Path::new(CGROUPS).join(name), only_version_1.path().join(name)).unwrap();
    }
    let hierarchy = format!("--cgroups_hierarchy={}", only_version_1.path().display());
    outrun(Confined::start("cgroups/pids", &["--cgroups_pids_limit=40", &hierarchy]).await).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn an_agent_kills_its_own_orphans_and_never_anothers_containers() {
    let mut host = Confined::start("cgroups/mem", &[]).await;
    host.launch(&[task("t", "sleep 600", json!({}))]).await;
    let pid = host.framework.running().await;
    let intruder = |host: &Confined| {
        let mut agent = mesolith();
        agent.args([
            "agent",
            "--ip=127.0.0.1",
            "--port=0",
            "--launcher=linux",
            "--master",
            &host.cluster.master.address,
        ]);
        let output =
            agent.args(["--cgroups_root", &host.root.0, "--work_dir"]).arg(host.cluster.path("other")).output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    assert!(intruder(&host).contains("another agent uses it"));
    host.cluster.agent = None;
    assert!(intruder(&host).contains("another agent uses it"));

    // With no checkpoints and no sockets, only the cgroups tell of the container.
    shell(&format!("cd {}; rm -r meta run", host.cluster.path("agent").display()));
    host.restart_agent();
    dies(pid).await;
    assert_eq!(host.root.cgroups(), [""; 0].map(Path::new));
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_group_outlives_the_task_that_had_the_largest_quota() {
    let mut host = Confined::start("cgroups/cpu", &[]).await;
    let apart = |id, line, cpus: f64| {
        let mut task = task(id, line, container(json!({"linux_info": {"share_cgroups": false}})));
        task["limits"] = json!({"cpus": {"value": cpus}});
        task
    };
    host.launch_group(json!({}), &[apart("large", "true", 2.0), apart("small", GATE, 0.2)]).await;
    assert_eq!(host.ended().await.state(), TaskState::TaskFinished);
    let has_shrunk = |cgroup: &PathBuf| {
        let quota =
            ["cpu.cfs_quota_us", "cpu.max"].iter().find_map(|file| std::fs::read_to_string(cgroup.join(file)).ok());
        quota.is_some_and(|quota| quota.starts_with("30000"))
    };
    until(async || host.root.cgroups().iter().any(has_shrunk).then_some(())).await;
    host.release("small");
    assert_eq!(host.ended().await.state(), TaskState::TaskFinished);
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_container_that_is_named_like_a_file_of_the_kernel_leaks_nothing() {
    let host = Confined::start("cgroups/all", &[]).await;
    let (agent, id) = (host.cluster.agent(), json!({"value": "tasks"}));
    let launch = json!({"container_id": id, "command": {"value": "true"}});
    agent.post("/api/v1", json!({"type": "LAUNCH_CONTAINER", "launch_container": launch})).await;
    let (status, cause) =
        agent.post("/api/v1", json!({"type": "WAIT_CONTAINER", "wait_container": {"container_id": id}})).await;
    assert_ne!(status, 500, "{cause}");
    assert_eq!(agent.json("/mesolith/leaks").await["leaks"], json!([]));
}

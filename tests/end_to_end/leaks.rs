//! What destroys leave on the real kernel: nothing, or else an entry in the ledger.

use std::fs;
use std::path::Path;
use std::time::Duration;

use mesolith::client::v1::TaskState;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::confined::{Confined, GATE, amount, container, leave_the_host, scalar, shell, task};
use crate::isolation::host_volume;
use crate::rig::{Cluster, Daemon, mesolith, processes_in, until};

/// The exit status and the output of `mesolith leaks`.
pub fn leaks(agent: &Daemon, arguments: &[&str]) -> (i32, String) {
    let output = mesolith().args(["leaks", "--agent", &agent.address]).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn an_agent_with_no_leaks_says_so() {
    let cluster = Cluster::start();
    assert_eq!(leaks(cluster.agent(), &["--retry"]), (0, "Nothing is leaked.\n".into()));
    assert_eq!(serde_json::from_str::<Value>(&leaks(cluster.agent(), &["--json"]).1).unwrap(), json!({"leaks": []}));
    let (status, complaint) = leaks(cluster.agent(), &["--retry", "unknown"]);
    assert!(status == 1 && complaint.contains(r#"container "unknown" was not found"#), "{complaint}");
    assert_eq!(cluster.agent().get("/mesolith/leaks/retry").await.status(), 405);
}

/// The cpus of the next offer that has at least `least`.
async fn offered_cpus(host: &mut Confined, least: f64) -> f64 {
    let found = std::cell::Cell::new(0.0);
    host.accept(|offer| {
        let cpus = offer["resources"].as_array()?.iter().find(|resource| resource["name"] == "cpus")?;
        found.set(cpus["scalar"]["value"].as_f64()?);
        (found.get() >= least).then(|| json!({"type": "LAUNCH", "launch": {}}))
    })
    .await;
    found.get()
}

#[tokio::test]
#[ignore = "needs root"]
async fn two_cleanups_fail_at_once_and_are_released_when_their_causes_are_gone() {
    leave_the_host();
    let plugin =
        r#"[ $CNI_COMMAND = DEL -a -e /run/down ] && { echo "{\"msg\": \"the switch is down\"}"; exit 1; }; echo {}"#;
    shell(&format!(
        "cd /run; mkdir cni bin; touch down; printf '#!/bin/sh\\n%s' '{plugin}' >bin/fickle; chmod +x bin/*"
    ));
    fs::write("/run/cni/net", json!({"name": "net", "type": "fickle"}).to_string()).unwrap();
    let flags = ["--network_cni_config_dir=/run/cni", "--network_cni_plugins_dir=/run/bin"];
    let mut host = Confined::start_here("posix/cpu", &flags).await;
    host.launch(&[task("t", GATE, container(json!({"network_infos": [{"name": "net"}]})))]).await;
    host.framework.running().await;
    // A cgroup that something is mounted on cannot be removed.
    let stuck = host.root.cgroups().pop().unwrap().join("stuck").display().to_string();
    shell(&format!("mkdir {stuck}; mount -t tmpfs tmpfs {stuck}"));
    host.release("t");

    let network =
        r#"network/cni: cannot leave its networks: DEL of plugin fickle failed on network "net": the switch is down"#;
    let cgroup = format!("launcher/linux: cannot remove {stuck}: Device or resource busy (os error 16)");
    let complaint = format!("Failed to clean up an isolator when destroying container: {network}; {cgroup}");
    assert_eq!(
        host.framework.end().await,
        (TaskState::TaskFinished, format!("Command exited with status 0; {complaint}"))
    );
    let names =
        ["containerizer/mesos/container_destroy_errors", "mesolith/leaked_containers", "mesolith/cpus_withheld"];
    let metrics = host.cluster.agent().json("/metrics/snapshot").await;
    assert_eq!(names.map(|name| metrics[name].as_f64().unwrap()), [1.0, 1.0, 0.1]);

    host.restart_agent();
    let listed = until(async || Some(leaks(host.cluster.agent(), &[]).1).filter(|text| text.contains("failed"))).await;
    let parts = ["withholds cpus:0.1", network, &cgroup, "deferred"];
    assert!(parts.iter().all(|part| listed.contains(part)), "{listed}");
    for _ in 0..3 {
        assert_eq!(offered_cpus(&mut host, 1.9).await, 1.9);
    }

    fs::remove_file("/run/down").unwrap();
    let (status, listed) = leaks(host.cluster.agent(), &["--retry"]);
    assert!(status == 1 && listed.contains(&cgroup) && !listed.contains("network/cni"), "{listed}");
    shell(&format!("umount {stuck}"));
    assert_eq!(leaks(host.cluster.agent(), &["--retry"]), (0, "Nothing is leaked.\n".into()));
    // What is released comes in an offer of its own. Declined in turns, the two might never meet.
    let mut held = 0.0_f64;
    while held < 1.95 {
        held += amount(
            protocol::wire::to_json_value(&host.framework.offer().await)["resources"].as_array().unwrap(),
            "cpus",
        );
    }
    assert!((held - 2.0).abs() < 1e-9, "{held}");
    assert!(host.root.cgroups().is_empty() && host.mounts().is_empty());
}

/// What the agent has open, but for its clients' connections, which come and go.
fn descriptors(agent: u32) -> usize {
    let connections: Vec<_> = procfs::process::Process::new(agent.cast_signed()).unwrap().tcp().unwrap();
    let is_connection =
        |target: &Path| connections.iter().any(|it| target == Path::new(&format!("socket:[{}]", it.inode)));
    let open = fs::read_dir(format!("/proc/{agent}/fd")).unwrap().flatten().flat_map(|entry| entry.path().read_link());
    open.filter(|target| !is_connection(target)).count()
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_thousand_containers_killed_at_random_moments_leave_nothing() {
    const AT_ONCE: usize = 20;
    let isolation = "cgroups/all,filesystem/linux,namespaces/pid,namespaces/ipc,disk/du,linux/nnp";
    let mut host = Confined::start(isolation, &[]).await;
    host.launch(&[task("first", "sleep 600", json!({}))]).await;
    let parent =
        |pid: u32| procfs::process::Process::new(pid.cast_signed()).unwrap().stat().unwrap().ppid.cast_unsigned();
    let nursery = parent(parent(host.framework.running().await));
    let agent = parent(nursery);
    let while_one_runs = descriptors(agent);
    host.kill("first").await;
    host.ended().await;

    let (mut random, mut outcomes) = (Xoshiro256PlusPlus::seed_from_u64(7), std::collections::BTreeMap::new());
    let lines = ["true", "setsid sleep 600 & exec sleep 600", "trap '' TERM; sleep 600"];
    for round in 0..1000 / AT_ONCE {
        let ids: Vec<_> = (0..AT_ONCE).map(|number| format!("{round}-{number}")).collect();
        let tasks = ids.iter().map(|id| {
            // One in ten fails late in its launch, for want of a mount point.
            let place = if random.random_ratio(1, 10) { "/nowhere" } else { "v" };
            let mut more = container(json!({"volumes": [host_volume(Path::new("/etc"), place, "RO")]}));
            more["resources"] = json!([scalar("cpus", 0.01), scalar("mem", 1.0)]);
            more["kill_policy"] = json!({"grace_period": {"nanoseconds": 1_000_000}});
            task(id, lines[random.random_range(..lines.len())], more)
        });
        host.launch(&tasks.collect::<Vec<_>>()).await;
        let longest_pause = 1 << (round % 7);
        for id in &ids {
            tokio::time::sleep(Duration::from_millis(random.random_range(..longest_pause))).await;
            host.kill(id).await;
        }
        let mut left: std::collections::BTreeSet<_> = ids.into_iter().collect();
        while !left.is_empty() {
            let status = host.ended().await;
            assert!(!status.message().contains("when destroying"), "{}", status.message());
            if left.remove(status.task_id.as_str()) {
                *outcomes.entry((status.state(), status.reason.map(|_| status.reason()))).or_insert(0) += 1;
            }
        }
    }
    eprintln!("{outcomes:?}");
    assert!(outcomes.len() >= 3, "the kills did not fall at different moments: {outcomes:?}");
    assert!(host.root.cgroups().is_empty() && host.mounts().is_empty());
    let children = |pid: u32| shell(&format!("cat /proc/{pid}/task/*/children 2>/dev/null || true"));
    until(async || (children(agent).trim() == nursery.to_string()).then_some(())).await;
    until(async || {
        (children(nursery).is_empty() && processes_in(&host.cluster.path("agent")).is_empty()).then_some(())
    })
    .await;
    until(async || (descriptors(agent) < while_one_runs).then_some(())).await;
    until(async || (host.cluster.path("agent/run/containers").read_dir().unwrap().count() == 0).then_some(())).await;
    assert_eq!(leaks(host.cluster.agent(), &[]).1, "Nothing is leaked.\n");
}

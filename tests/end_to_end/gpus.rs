//! GPUs, with other devices standing in for them.

use std::fs;
use std::path::Path;

use mesolith::client::v1::TaskState;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::confined::{CGROUPS, Confined, GATE, amount, leave_the_host, scalar, shell, task};
use crate::engine::{Engine, Trouble};
use crate::leaks::leaks;
use crate::rig::until;

/// The numbers of FUSE and of the loop devices' control. Opening either has no effect, and no container may by default.
const STAND_INS: [&str; 2] = ["10 229", "10 237"];

/// Their nodes, and the flag that names them.
fn stand_ins() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let nodes = [0, 1].map(|index| format!("{}/gpu{index}", folder.path().display()));
    nodes.iter().zip(STAND_INS).for_each(|(node, numbers)| drop(shell(&format!("mknod {node} c {numbers}"))));
    (folder, format!("--nvidia_gpu_devices={}", nodes.join(",")))
}

/// Prints `open` or `refused` for each device, or else the error. It makes nodes of its own, as any task could.
fn probe() -> String {
    let each = |numbers| {
        format!(
            "n=node$$-{name}; mknod $n c {numbers}; r=$( (exec 3<$n) 2>&1 ); \
             case $r in '') r=open;; *permitted*) r=refused;; esac; all=\"$all $r\"",
            name = str::replace(numbers, ' ', "-")
        )
    };
    format!("all=; {}; echo $all", STAND_INS.map(each).join("; "))
}

fn gpu_task(id: &str, gpus: f64, mut more: Value) -> Value {
    more["resources"] = json!([scalar("cpus", 0.1), scalar("mem", 32.0), scalar("gpus", gpus)]);
    more["kill_policy"] = json!({"grace_period": {"nanoseconds": 0}});
    task(id, &format!("{}; {GATE}", probe()), more)
}

/// A task may print before its launch is over, and a restart of the agent would then end it.
async fn await_running(host: &mut Confined, ids: &[&str]) {
    let mut left = ids.to_vec();
    while !left.is_empty() {
        let status = host.framework.status(|state| state == TaskState::TaskRunning).await;
        left.retain(|id| *id != status.task_id.as_str());
    }
}

/// The GPUs of the next offer that has at least so many cpus.
async fn offered_gpus(host: &mut Confined, least_cpus: f64) -> f64 {
    let found = std::cell::Cell::new(0.0);
    host.accept(|offer| {
        let resources = offer["resources"].as_array()?;
        found.set(amount(resources, "gpus"));
        (amount(resources, "cpus") >= least_cpus).then(|| json!({"type": "LAUNCH", "launch": {}}))
    })
    .await;
    found.get()
}

#[tokio::test]
#[ignore = "needs root and Docker"]
async fn tasks_in_both_containerizers_each_open_their_own_device_and_keep_it_through_a_restart() {
    let (engine, (_nodes, flag)) = (Engine::start(), stand_ins());
    let mut host = engine.agent("gpu/nvidia", &[&flag]).await;
    let boxed = || engine.inside(json!({}));
    let tasks =
        [("boxed", 1.0, boxed()), ("plain", 1.0, json!({})), ("boxed0", 0.0, boxed()), ("plain0", 0.0, json!({}))];
    host.launch(&tasks.map(|(id, gpus, more)| gpu_task(id, gpus, more))).await;
    await_running(&mut host, &["boxed", "plain", "boxed0", "plain0"]).await;
    let (of_boxed, of_plain) = (host.first_words("boxed").await, host.first_words("plain").await);
    let mut both = [&*of_boxed, &of_plain];
    both.sort_unstable();
    assert_eq!(both, ["open refused", "refused open"]);
    assert_eq!([host.first_words("boxed0").await, host.first_words("plain0").await], ["refused refused"; 2]);

    // Each device goes to the other containerizer, as the only one that is free.
    for (old, new, more, expected) in [("plain", "boxed2", boxed(), of_plain), ("boxed", "plain2", json!({}), of_boxed)]
    {
        host.restart_agent();
        host.release(old);
        host.launch(&[gpu_task(new, 1.0, more)]).await;
        await_running(&mut host, &[new]).await;
        assert_eq!(host.first_words(new).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs root and Docker"]
async fn a_kill_that_fails_leaks_the_gpus_until_the_container_is_gone() {
    let (engine, (_nodes, flag)) = (Engine::start(), stand_ins());
    let mut host = engine.agent("gpu/nvidia", &[&flag]).await;
    host.launch(&[gpu_task("t", 2.0, engine.inside(json!({})))]).await;
    host.framework.running().await;
    engine.suffer(&[("/kill", Trouble::Refuses), ("/stop", Trouble::Refuses)]);
    host.kill("t").await;
    let (state, message) = host.framework.end().await;
    assert_eq!(state, TaskState::TaskKilled);
    assert!(message.ends_with("; Failed to kill the Docker container: the proxy says no, 2 GPUs leaked"), "{message}");

    for _ in ["before a restart", "after it"] {
        let listed = until(async || Some(leaks(host.cluster.agent(), &[]).1).filter(|it| it.contains("failed"))).await;
        assert!(listed.contains("gpus:2") && listed.contains("the proxy says no, 2 GPUs leaked"), "{listed}");
        assert_eq!((offered_gpus(&mut host, 1.9).await, engine.states()), (0.0, vec!["running".to_owned()]));
        host.restart_agent();
    }

    host.release("t");
    assert_eq!(offered_gpus(&mut host, 2.0).await, 2.0);
    assert_eq!(leaks(host.cluster.agent(), &[]).1, "Nothing is leaked.\n");
    host.launch(&[gpu_task("next", 2.0, json!({}))]).await;
    assert_eq!(host.first_words("next").await, "open open");
}

/// A pod grows and shrinks around a task, whose device stays its own.
async fn a_pods_tasks_each_have_their_own(flags: &[&str]) {
    let (_nodes, flag) = stand_ins();
    let mut host = Confined::start("gpu/nvidia", &[&[&*flag], flags].concat()).await;
    host.launch_group(json!({}), &[gpu_task("a", 1.0, json!({}))]).await;
    assert_eq!(host.first_words("a").await, "open refused");
    let mut patient = gpu_task("b", 1.0, json!({}));
    patient["command"]["value"] = format!("{probe}; {GATE}; rm node*; {probe}", probe = probe()).into();
    host.launch_group(json!({}), &[patient]).await;
    assert_eq!(host.first_words("b").await, "refused open");

    host.release("a");
    host.launch(&[gpu_task("other", 1.0, json!({}))]).await;
    assert_eq!(host.first_words("other").await, "open refused");
    host.release("b");
    until(async || (host.printed("b") == "refused open refused open").then_some(())).await;
}

#[tokio::test]
#[ignore = "needs root"]
async fn a_pods_tasks_each_have_their_own_on_version_1() {
    a_pods_tasks_each_have_their_own(&[]).await;
}

/// Version 2 needs no controller for devices, so a host that has both will do.
#[tokio::test]
#[ignore = "needs root"]
async fn a_pods_tasks_each_have_their_own_on_version_2() {
    let beside = format!("{CGROUPS}/unified");
    let hierarchy = if Path::new(&beside).exists() { &beside } else { CGROUPS };
    a_pods_tasks_each_have_their_own(&[&format!("--cgroups_hierarchy={hierarchy}")]).await;
}

/// A library with NVML's calls, which says that GPU 0 is `/dev/nvidia7`.
const NVML: &str = "
    int nvmlInit_v2(void) { return 0; }
    int nvmlShutdown(void) { return 0; }
    int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
    int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { *device = (void *) 8; return index ? 2 : 0; }
    int nvmlDeviceGetMinorNumber(void *device, unsigned *minor) { *minor = 7; return 0; }";

#[tokio::test]
#[ignore = "needs root, a C compiler and busybox-static"]
async fn what_nvml_names_is_offered_and_the_driver_is_mounted_into_an_image() {
    leave_the_host();
    // A /dev and a linker's cache of the test's own, in which a driver seems to be installed.
    fs::write("/run/nvml.c", NVML).unwrap();
    shell(&format!(
        "cd /run; mkdir lib images dev; cc -shared -fPIC -Wl,-soname,libnvidia-ml.so.1 -o lib/libnvidia-ml.so.1 nvml.c
         ldconfig -X -i -C /run/cache /run/lib; mount --bind /run/cache /etc/ld.so.cache
         mount -t tmpfs tmpfs dev; cp -a /dev/null /dev/urandom dev
         mknod dev/nvidia7 c {}; mknod dev/nvidia-uvm c {}; mount --move dev /dev",
        STAND_INS[0], STAND_INS[1]
    ));
    crate::images::save(Path::new("/run/images"), "app");
    let flags = ["--image_providers=docker", "--docker_registry=/run/images"];
    let mut host = Confined::start_here("gpu/nvidia,docker/runtime", &flags).await;
    assert_eq!(offered_gpus(&mut host, 2.0).await, 1.0);

    let image = json!({"type": "DOCKER", "docker": {"name": "app"}});
    let mut task = gpu_task("t", 1.0, json!({"container": {"type": "MESOS", "mesos": {"image": image}}}));
    task["command"]["value"] = "exec 3</dev/nvidia7 4</dev/nvidia-uvm; echo $LD_LIBRARY_PATH/*".into();
    host.launch(&[task]).await;
    assert_eq!(host.finished("t").await, "/usr/local/nvidia/lib64/libnvidia-ml.so.1");
}

//! The local storage provider, on real loop devices and mounts.

use std::path::{Path, PathBuf};
use std::process::Command;

use mesolith::client::v1::TaskState;
use protocol::wire::{from_json_value, to_json_value};
use serde_json::{Value, json};

use crate::rig::{Cluster, Framework, until, user};

fn mounts_in(folder: &Path) -> Vec<PathBuf> {
    let table = std::fs::read_to_string("/proc/mounts").unwrap();
    let places = table.lines().filter_map(|line| line.split(' ').nth(1)).map(PathBuf::from);
    places.filter(|place| place.starts_with(folder)).collect()
}

/// Lets a test that fails leave no mount behind.
struct Unmount(PathBuf);

impl Drop for Unmount {
    fn drop(&mut self) {
        for place in mounts_in(&self.0) {
            let _ = Command::new("umount").arg("--lazy").arg(place).status();
        }
    }
}

/// Waits for an offer with a disk that `fits`, and accepts it with the operation that `make` builds from that disk.
async fn operate(framework: &mut Framework, fits: impl Fn(&Value) -> bool, make: impl Fn(Value, Value) -> Value) {
    loop {
        let offer = framework.offer().await;
        let shown = to_json_value(&offer);
        let disk = shown["resources"].as_array().unwrap().iter().find(|resource| fits(&resource["disk"]));
        let operations: Vec<_> = disk.iter().map(|&disk| make(disk.clone(), shown["agent_id"].clone())).collect();
        let accept = json!({"offer_ids": [shown["id"]], "operations": operations, "filters": {"refuse_seconds": 0}});
        let call = json!({"type": "ACCEPT", "framework_id": shown["framework_id"], "accept": accept});
        framework.scheduler.call(from_json_value(&call).unwrap()).await.unwrap();
        if disk.is_some() {
            return;
        }
    }
}

fn with_pool(config: &Path) -> impl Fn(&mut Command) {
    let pool = json!({"type": "mesolith.local_storage", "name": "pool", "capacity": 16, "role": "db"});
    std::fs::write(config.join("pool.json"), pool.to_string()).unwrap();
    move |command| {
        if command.get_args().any(|word| word == "agent") {
            command.arg("--resource_provider_config_dir").arg(config);
        }
    }
}

async fn database(cluster: &Cluster) -> Framework {
    let info = json!({"user": user(), "name": "db", "roles": ["db"], "capabilities": [{"type": "MULTI_ROLE"}]});
    cluster.subscribe(from_json_value(&info).unwrap()).await
}

fn is_raw(disk: &Value) -> bool {
    disk["source"]["type"] == "RAW"
}

#[tokio::test]
#[ignore = "needs root and loop devices"]
async fn a_block_disk_is_a_device_of_its_size_until_it_is_destroyed() {
    let config = tempfile::tempdir().unwrap();
    let cluster = Cluster::with(with_pool(config.path()));
    let mut framework = database(&cluster).await;
    let create_disk = |raw, _| json!({"type": "CREATE_DISK", "create_disk": {"source": raw, "target_type": "BLOCK"}});
    operate(&mut framework, is_raw, create_disk).await;
    let size = std::cell::Cell::new(0);
    operate(
        &mut framework,
        |disk| disk["source"]["type"] == "BLOCK",
        |disk, _| {
            let mut device =
                std::fs::File::open(disk["disk"]["source"]["metadata"]["labels"][0]["value"].as_str().unwrap())
                    .unwrap();
            size.set(std::io::Seek::seek(&mut device, std::io::SeekFrom::End(0)).unwrap());
            json!({"type": "DESTROY_DISK", "destroy_disk": {"source": disk}})
        },
    )
    .await;
    operate(&mut framework, is_raw, |_, _| json!({"type": "LAUNCH", "launch": {}})).await;
    assert_eq!((size.get(), cluster.path("agent/storage/pool/images").read_dir().unwrap().count()), (16 << 20, 0));
}

#[tokio::test]
#[ignore = "needs root and loop devices"]
async fn a_disk_goes_from_raw_to_mount_through_a_volume_a_task_and_a_reboot_and_back() {
    let config = tempfile::tempdir().unwrap();
    let mut cluster = Cluster::with(with_pool(config.path()));
    let storage = Unmount(cluster.path("agent/storage"));
    let mut framework = database(&cluster).await;

    let is_bare = |disk: &Value| disk["source"]["type"] == "MOUNT" && disk["persistence"].is_null();
    let is_volume = |disk: &Value| disk["persistence"]["id"] == "data";
    let create_disk = |raw, _| json!({"type": "CREATE_DISK", "create_disk": {"source": raw, "target_type": "MOUNT"}});
    operate(&mut framework, is_raw, create_disk).await;
    operate(&mut framework, is_bare, |mut disk, _| {
        disk["disk"]["persistence"] = json!({"id": "data"});
        disk["disk"]["volume"] = json!({"container_path": "data", "mode": "RW"});
        json!({"type": "CREATE", "create": {"volumes": [disk]}})
    })
    .await;
    operate(&mut framework, is_volume, |volume, agent_id| {
        let scalar = |name, value| json!({"name": name, "type": "SCALAR", "scalar": {"value": value}});
        let line = "echo kept > data/note && ! head -c 32M /dev/zero > data/too-much";
        let task = json!({"name": "t", "task_id": {"value": "t"}, "agent_id": agent_id, "command": {"value": line},
            "resources": [scalar("cpus", 0.1), scalar("mem", 32.0), volume]});
        json!({"type": "LAUNCH", "launch": {"task_infos": [task]}})
    })
    .await;
    assert_eq!(framework.end().await, (TaskState::TaskFinished, "Command exited with status 0".into()));
    let [mount] = mounts_in(&storage.0).try_into().unwrap();
    cluster.agent = None;
    drop(Unmount(mount.clone()));
    cluster.start_agent_with(with_pool(config.path()));
    assert_eq!(until(async || std::fs::read_to_string(mount.join("note")).ok()).await, "kept\n");
    drop(framework);
    let mut framework = database(&cluster).await;

    operate(&mut framework, is_volume, |volume, _| json!({"type": "DESTROY", "destroy": {"volumes": [volume]}})).await;
    operate(&mut framework, is_bare, |disk, _| json!({"type": "DESTROY_DISK", "destroy_disk": {"source": disk}})).await;
    operate(&mut framework, is_raw, |raw, _| {
        assert_eq!(raw["scalar"]["value"], 16.0);
        json!({"type": "LAUNCH", "launch": {}})
    })
    .await;
    assert!(mounts_in(&storage.0).is_empty());
    assert_eq!(storage.0.join("pool/images").read_dir().unwrap().count(), 0);
}

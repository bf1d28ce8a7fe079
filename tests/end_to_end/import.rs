//! `mesolith import`, from a stand-in for Mesos and from our own daemons.

use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use mesolith::client::Client;
use mesolith::client::v1::TaskState;
use nix::sys::signal::Signal;
use protocol::wire::{from_json_value, to_json_value};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::authentication::{MARKER, harden, secrets};
use crate::mesos::Mesos;
use crate::rig::{Cluster, Daemon, Framework, mesolith, until, user};
use crate::run::outcome;
use crate::tls::{bearing, certify};

const NOTHING_NEW: &str = "There is nothing new to import.\n";

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let (code, output, error) = outcome(command);
    assert_eq!(code, 0, "{output}{error}");
    output
}

#[track_caller]
fn fails(command: &mut Command, cause: &str) {
    let (code, output, error) = outcome(command);
    assert!(code == 1 && error.contains(cause) && !error.contains(MARKER), "{output}{error}");
}

async fn call(master: &Daemon, kind: &str, arguments: Value) -> Value {
    let member = kind.to_lowercase();
    let (status, answer) = master.post("/api/v1", json!({"type": kind, &member: arguments})).await;
    assert!(status < 300, "{kind}: {answer}");
    serde_json::from_str::<Value>(&answer).unwrap_or_default()[&member].take()
}

fn scalar(name: &str, value: f64) -> Value {
    json!({"name": name, "type": "SCALAR", "scalar": {"value": value}})
}

fn window(hostnames: &[&str], start: i64) -> Value {
    let machines = Vec::from_iter(hostnames.iter().map(|name| json!({"hostname": name, "ip": "127.0.0.1"})));
    json!({"machine_ids": machines, "unavailability": {"start": {"nanoseconds": start}}})
}

/// Mesos shows each quota in two forms, and before 1.9 only in the first.
fn old_master() -> Mesos {
    let mesos = Mesos::start();
    mesos.answer("GET_MASTER", json!({"master_info": {"id": "old", "ip": 16_777_343, "port": 5050}}));
    let infos = json!([{"role": "eng", "guarantee": [scalar("cpus", 64.0)]}, {"role": "eng/ci"},
        {"role": "old", "guarantee": [scalar("mem", 8.0)]}]);
    let configs = json!([{"role": "eng", "guarantees": {"cpus": {"value": 64.0}}, "limits": {"mem": {"value": 512.0}}},
        {"role": "eng/ci", "limits": {"gpus": {"value": 0.0}}}]);
    mesos.answer("GET_QUOTA", json!({"status": {"infos": infos, "configs": configs}}));
    mesos
        .answer("GET_WEIGHTS", json!({"weight_infos": [{"role": "a", "weight": 2.0}, {"role": "c/d", "weight": 1.5}]}));
    let windows = [window(&["soon", "down", "LocalHost"], 4_000_000_000_000_000_001)];
    mesos.answer("GET_MAINTENANCE_SCHEDULE", json!({"schedule": {"windows": windows}}));
    let down = window(&["down", "LocalHost"], 0)["machine_ids"].take();
    mesos.answer("GET_MAINTENANCE_STATUS", json!({"status": {"down_machines": down}}));
    mesos
}

async fn settings(master: &Daemon) -> [Value; 4] {
    let get = async |kind| call(master, kind, Value::Null).await;
    [
        get("GET_QUOTA").await["status"]["configs"].take(),
        get("GET_WEIGHTS").await["weight_infos"].take(),
        get("GET_MAINTENANCE_SCHEDULE").await["schedule"]["windows"].take(),
        get("GET_MAINTENANCE_STATUS").await["status"]["down_machines"].take(),
    ]
}

#[tokio::test]
async fn a_masters_settings_are_merged_into_ours_once() {
    let (mesos, cluster) = (old_master(), Cluster::start());
    let (follower, ours) = (Mesos::following(&mesos), &cluster.master);
    let weights = json!([{"role": "a", "weight": 9.0}, {"role": "own", "weight": 3.0}]);
    call(ours, "UPDATE_WEIGHTS", json!({"weight_infos": weights})).await;
    call(ours, "UPDATE_MAINTENANCE_SCHEDULE", json!({"schedule": {"windows": [window(&["own", "soon"], 7)]}})).await;
    let import = |from: &str, to: &str| {
        let mut command = mesolith();
        command.args(["import", "master", "--from", from, "--to", to]);
        command
    };

    let before = settings(ours).await;
    let plan = succeeds(import(&follower.address, &ours.address).arg("--dry-run"));
    assert!(plan.contains("weight of a: 2 (was 9)\n") && plan.contains("left out machine localhost"), "{plan}");
    assert_eq!(settings(ours).await, before);
    let done = succeeds(&mut import(&follower.address, &ours.address));
    assert_eq!(done.rsplit_once("Imported.").unwrap().0, plan.rsplit_once("This was a dry run").unwrap().0);

    let value = |amount: f64| json!({"value": amount});
    let expected = [
        json!([{"role": "eng", "guarantees": {"cpus": value(64.0)}, "limits": {"mem": value(512.0)}},
            {"role": "eng/ci", "limits": {"gpus": value(0.0)}},
            {"role": "old", "guarantees": {"mem": value(8.0)}, "limits": {"mem": value(8.0)}}]),
        json!([{"role": "a", "weight": 2.0}, {"role": "c/d", "weight": 1.5}, {"role": "own", "weight": 3.0}]),
        json!([window(&["own"], 7), window(&["soon", "down"], 4_000_000_000_000_000_001)]),
        json!([{"hostname": "down", "ip": "127.0.0.1"}]),
    ];
    assert_eq!(settings(ours).await, expected);
    assert!(succeeds(&mut import(&mesos.address, &ours.address)).ends_with(NOTHING_NEW));

    fails(&mut import(&ours.address, &mesos.address), "not mesolith's");
    fails(&mut import(&ours.address, &ours.address), "the same master");
    assert!(mesos.was_only_read() && follower.was_only_read());
}

/// A drained agent of Mesos with a volume of each kind, and its master. Each volume has a file with its id.
struct OldAgent {
    daemon: Mesos,
    folder: TempDir,
    state: Value,
    /// Keeps the heir's port ours, on another loopback address.
    port: TcpListener,
}

/// By id, with its folder.
const VOLUMES: [(&str, &str); 5] = [
    ("plain", "old/volumes/roles/db/plain"),
    ("refined", "old/volumes/roles/db eu/refined"),
    ("shared", "old/volumes/roles/db/shared"),
    ("on-path", "old/relative/volumes/roles/db/on-path"),
    ("on-mount", "mount"),
];

impl OldAgent {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        for (id, place) in VOLUMES {
            std::fs::create_dir_all(top.join(place)).unwrap();
            std::fs::write(top.join(place).join("id"), format!("{id}\n")).unwrap();
        }
        std::fs::create_dir_all(top.join("old/meta/slaves")).unwrap();
        let labels = json!({"labels": [{"key": "marathon_task_id", "value": "pg.1"}]});
        let dynamic = |role| json!({"type": "DYNAMIC", "role": role, "principal": "ann", "labels": labels});
        let reserved = |name, amount, members: Value| {
            let mut resource = scalar(name, amount);
            (resource["role"], resource["reservations"]) = (json!("db"), json!([dynamic("db")]));
            resource["reservation"] = json!({"principal": "ann", "labels": labels});
            members.as_object().unwrap().iter().for_each(|(key, value)| resource[key] = value.clone());
            resource
        };
        let disk = |id, source: Value| json!({"persistence": {"id": id}, "volume": {"container_path": id, "mode": "RW"}, "source": source});
        let [path, mount] = Self::sources(&top);
        let of_db = json!([
            reserved("cpus", 0.5, json!({})),
            reserved("disk", 10.0, json!({"disk": disk("plain", Value::Null)})),
            reserved("disk", 10.0, json!({"disk": disk("shared", Value::Null), "shared": {}})),
            reserved("disk", 10.0, json!({"disk": disk("on-path", path.clone())})),
            reserved("disk", 50.0, json!({"disk": disk("on-mount", mount)})),
        ]);
        let mut refined = scalar("disk", 10.0);
        (refined["reservations"], refined["disk"]) =
            (json!([dynamic("db"), dynamic("db/eu")]), disk("refined", Value::Null));
        let mut rest_of_path = scalar("disk", 40.0);
        rest_of_path["disk"] = json!({"source": path});
        let ports = json!({"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": 31000, "end": 32000}]}});
        let state = json!({"id": "S1", "version": "1.11.0", "frameworks": [], "flags": {"work_dir": top.join("old")},
            "resources": {"cpus": 4.0, "disk": 630.0, "gpus": 0.0, "mem": 4096.0, "ports": "[31000-32000]"},
            "reserved_resources_full": {"db": of_db, "db/eu": [refined]},
            "unreserved_resources_full":
                [scalar("cpus", 3.5), scalar("mem", 4096.0), scalar("disk", 500.0), rest_of_path, ports],
            "reserved_resources_allocated": {},
            "unreserved_resources_allocated": {"cpus": 0.0, "disk": 0.0, "gpus": 0.0, "mem": 0.0}});
        let old = Self { daemon: Mesos::start(), folder, state, port: TcpListener::bind("127.0.0.2:0").unwrap() };
        old.show(|_| ());
        old.set_drain(json!({"state": "DRAINED", "config": {}}));
        old
    }

    fn sources(top: &Path) -> [Value; 2] {
        [
            json!({"type": "PATH", "path": {"root": "relative"}}),
            json!({"type": "MOUNT", "mount": {"root": top.join("mount")}}),
        ]
    }

    fn at(&self, place: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(place)
    }

    fn show(&self, change: impl FnOnce(&mut Value)) {
        let mut state = self.state.clone();
        change(&mut state);
        self.daemon.answer("/state", state);
    }

    fn set_drain(&self, drain: Value) {
        let agent = json!({"agent_info": {"id": {"value": "S1"}, "hostname": "localhost"}, "version": "1.11.0",
            "active": true, "deactivated": !drain.is_null(), "drain_info": drain});
        self.daemon.answer("GET_AGENTS", json!({"agents": [agent]}));
    }

    fn import(&self, work_dir: &Path) -> Command {
        let mut command = mesolith();
        command
            .args(["import", "agent", &self.daemon.address, "--from", &self.daemon.address, "--work_dir"])
            .arg(work_dir);
        command
    }

    fn start_heir(&self, master: &Daemon) -> Daemon {
        Daemon::start(&mut self.heir(master), "registered as")
    }

    /// It has less of everything, but enough for what is reserved.
    fn heir(&self, master: &Daemon) -> Command {
        let disks = Self::sources(&self.at("")).map(
            |source| json!({"name": "disk", "type": "SCALAR", "scalar": {"value": 50.0}, "disk": {"source": source}}),
        );
        let resources = json!([scalar("cpus", 2.0), scalar("mem", 1024.0), scalar("disk", 100.0), disks[0], disks[1]]);
        let port = self.port.local_addr().unwrap().port().to_string();
        let mut agent = mesolith();
        agent.args(["agent", "--master", &master.address, "--registration_backoff_factor=20ms", "--port", &port]);
        agent.arg(format!("--resources={resources}")).arg("--work_dir").arg(self.at("new"));
        agent
    }
}

/// Every path below `folder`, with its owner and the time of the last change to it or its inode.
fn fingerprint(folder: &Path) -> Vec<(PathBuf, u32, i64, i64)> {
    let own = folder.metadata().unwrap();
    let below = folder.read_dir().into_iter().flatten().flat_map(|entry| fingerprint(&entry.unwrap().path()));
    below.chain([(folder.to_owned(), own.uid(), own.ctime(), own.ctime_nsec())]).collect()
}

fn lone_master() -> Daemon {
    Daemon::start(mesolith().args(["master", "--port=0", "--registry=in_memory", "--allocation_interval=10ms"]), "")
}

async fn subscribe(master: &Daemon, info: Value) -> Framework {
    let client = Client::new(&master.address).unwrap();
    Framework::new(client.subscribe(from_json_value(&info).unwrap()).await.unwrap())
}

/// Runs `line` in a task that has every volume that `role` is offered, and returns those.
async fn with_volumes(master: &Daemon, role: &str, line: &str) -> Vec<Value> {
    let capabilities = ["MULTI_ROLE", "SHARED_RESOURCES", "RESERVATION_REFINEMENT"].map(|kind| json!({"type": kind}));
    let info = json!({"user": user(), "name": "db", "roles": [role], "capabilities": capabilities});
    let mut framework = subscribe(master, info).await;
    let offer = framework.offer().await;
    let mut volumes = to_json_value(&offer)["resources"].as_array().unwrap().clone();
    volumes.retain(|resource| resource["disk"]["persistence"].is_object());
    let resources = [&volumes[..], &[scalar("cpus", 0.1), scalar("mem", 32.0)]].concat();
    let task = json!({"name": "t", "task_id": {"value": "t"}, "agent_id": to_json_value(&offer)["agent_id"],
        "command": {"value": line}, "resources": resources});
    framework.scheduler.launch(&offer, vec![from_json_value(&task).unwrap()]).await.unwrap();
    assert_eq!(framework.end().await, (TaskState::TaskFinished, "Command exited with status 0".into()));
    framework.scheduler.teardown().await.unwrap();
    volumes
}

#[tokio::test]
async fn volumes_of_every_kind_are_served_where_they_lie() {
    let (old, master) = (OldAgent::start(), lone_master());
    let (new, untouched) = (old.at("new"), ["old", "mount"].map(|place| fingerprint(&old.at(place))));
    let plan = succeeds(old.import(&new).arg("--dry-run"));
    assert!(VOLUMES.iter().all(|(_, place)| plan.contains(&format!(" at {}\n", old.at(place).display()))), "{plan}");
    assert!(plan.contains("reservation cpus(db, dynamic):0.5\n") && !new.exists(), "{plan}");
    assert!(succeeds(&mut old.import(&new)).ends_with("Imported.\n"));
    let imported = fingerprint(&new);
    assert!(succeeds(&mut old.import(&new)).ends_with(NOTHING_NEW));
    assert_eq!((fingerprint(&new), ["old", "mount"].map(|place| fingerprint(&old.at(place)))), (imported, untouched));

    let heir = old.start_heir(&master);
    fails(&mut old.import(&new), "in use by another daemon");
    let check = "for id in plain refined shared on-path on-mount; do grep -x $id $id/id && touch $id/new || exit; done";
    let volumes = with_volumes(&master, "db/eu", check).await;
    assert!(VOLUMES.iter().all(|(_, place)| old.at(place).join("new").exists()) && !new.join("volumes").exists());
    assert!(volumes.iter().all(|volume| volume["reservations"][0]["labels"]["labels"][0]["value"] == "pg.1"));

    // DESTROY deletes data, as it would have in Mesos.
    for id in ["refined", "on-mount"] {
        succeeds(mesolith().args(["volumes", "destroy", id, "--master", &master.address]));
    }
    let is_emptied = || !old.at(VOLUMES[1].1).exists() && old.at("mount").read_dir().unwrap().count() == 0;
    until(async || is_emptied().then_some(())).await;
    drop(heir);
    let _heir = old.start_heir(&master);
    assert_eq!(with_volumes(&master, "db/eu", "test -e plain/new -a -e on-path/new").await.len(), 3);
    assert!(old.daemon.was_only_read());
}

#[tokio::test]
async fn what_our_agent_has_by_now_is_replaced_only_by_force() {
    let (old, master) = (OldAgent::start(), lone_master());
    let new = old.at("new");
    let unreserve_cpus = |state: &mut Value| {
        state["reserved_resources_full"]["db"].as_array_mut().unwrap().remove(0);
        state["unreserved_resources_full"][0] = scalar("cpus", 4.0);
    };
    old.show(unreserve_cpus);
    succeeds(&mut old.import(&new));
    old.show(|_| ());
    assert!(succeeds(&mut old.import(&new)).ends_with("Imported.\n"), "no agent has run there yet");

    let heir = old.start_heir(&master);
    let mut framework = subscribe(&master, json!({"user": user(), "name": "web", "checkpoint": true})).await;
    framework.launch("t", "sleep 60").await;
    framework.running().await;
    drop(heir);
    assert!(succeeds(&mut old.import(&new)).ends_with(NOTHING_NEW));
    old.show(unreserve_cpus);
    fails(old.import(&new).arg("--force"), "has tasks or unfinished work");
    let heir = old.start_heir(&master);
    framework.scheduler.teardown().await.unwrap();
    until(async || (heir.json("/state").await["frameworks"] == json!([])).then_some(())).await;
    assert_eq!(heir.exit(Some(Signal::SIGUSR1)).await, Some(0));
    fails(&mut old.import(&new), "--force replaces them");
    assert!(succeeds(old.import(&new).arg("--force")).contains("forgotten cpus(db, dynamic):0.5"));
    let heir = old.start_heir(&master);
    assert_eq!(heir.json("/state").await["unreserved_resources"]["cpus"], 2.0);
}

#[test]
fn an_agent_that_is_busy_or_not_wholly_in_view_is_refused() {
    let old = OldAgent::start();
    let new = old.at("new");
    let refused = |change: &dyn Fn(&mut Value), cause| {
        old.show(change);
        fails(&mut old.import(&new), cause);
    };
    refused(&|state| state["frameworks"] = json!([{"id": "F"}]), "still has tasks");
    refused(&|state| state["reserved_resources_allocated"] = json!({"db": {"ports": "[1-2]"}}), "still has tasks");
    refused(&|state| state["reserved_resources_full"]["db/eu"] = json!([]), "whom disk:10 is reserved for");
    refused(&|state| state["resources"]["ports"] = json!("[80-80, 31000-32000]"), "may view every role");
    refused(&|state| state["flags"]["work_dir"] = json!(old.at("mount")), "run this on the agent's host");
    refused(&|state| state["flags"] = json!({}), "give it with --old-work-dir");
    succeeds(old.import(&new).args(["--dry-run", "--old-work-dir"]).arg(old.at("old")));
    let on_csi = |state: &mut Value| state["reserved_resources_full"]["db"][4]["provider_id"] = json!({"value": "csi"});
    refused(&on_csi, "--skip-providers");
    assert!(succeeds(old.import(&new).args(["--dry-run", "--skip-providers"])).starts_with("left out disk(db"));

    old.show(|_| ());
    fails(&mut old.import(&old.at("old")), "written by Apache Mesos");
    old.set_drain(json!({"state": "DRAINING", "config": {}}));
    fails(&mut old.import(&new), "still draining");
    old.set_drain(Value::Null);
    fails(&mut old.import(&new), "is not drained");
    assert!(!new.exists());
    succeeds(mesolith().args(["import", "agent", &old.daemon.address, "--assume-drained", "--work_dir"]).arg(&new));
}

#[tokio::test]
async fn each_cluster_is_reached_with_its_own_credential_and_scheme() {
    let files = certify(secrets());
    let folder = files.path();
    let (old, new) = (Cluster::with(|daemon| harden(bearing(daemon, folder, "good"), folder)), lone_master());
    let command = |line: &str| {
        let mut command = mesolith();
        bearing(&mut command, folder, "good").args(line.split(' ')).current_dir(folder);
        command.env("MESOS_MASTER", &old.master.address).env("MESOS_CREDENTIAL", "ann");
        command
    };
    for line in ["weights set db=4", "reserve localhost db disk:16", "volumes create localhost db pg 8"] {
        succeeds(&mut command(line));
    }
    let data = old.path("agent/volumes/roles/db/pg/data");
    until(async || std::fs::write(&data, "kept").ok()).await;

    let of_master = format!("import master --from {} --to http://{}", old.master.address, new.address);
    fails(&mut command(&of_master), "give them with --from-credential");
    fails(&mut command(&format!("{of_master} --to-credential ann")), "give them with --from-credential");
    succeeds(&mut command(&format!("{of_master} --from-credential file://{}", folder.join("ann").display())));
    assert_eq!(settings(&new).await[1], json!([{"role": "db", "weight": 4.0}]));

    let (agent, master) = (&old.agent().address, &old.master.address);
    let of_agent = format!("import agent {agent} --from {master} --from-credential ann --work_dir heir");
    fails(&mut command(&of_agent), "is not drained");
    succeeds(&mut command("drain localhost --wait"));
    fails(&mut command(&format!("{of_agent} --agent-credential impostor")), "give them with --agent-credential");
    succeeds(&mut command(&of_agent));
    let mut heir = mesolith();
    heir.args(["agent", "--port=0", "--resources=cpus:1;mem:256;disk:64", "--master", &new.address, "--work_dir"]);
    let _heir = Daemon::start(heir.arg(folder.join("heir")), "registered as");
    with_volumes(&new, "db", "grep kept data/data").await;
}

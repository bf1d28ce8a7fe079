//! Marathon's side of the conversation, as its source has it. Marathon itself does not run here.

use std::path::Path;

use protocol::v0;
use serde_json::{Value, json};

use super::driver::{Driver, launch, scalar, task};
use super::{link, listen};
use crate::ensemble::ZooKeeper;
use crate::rig::{Cluster, Daemon, mesolith, until, user};

const ROLE: &str = "slave_public";
const CREDENTIALS: &str = r#"{"credentials": [{"principal": "marathon", "secret": "sesame"}]}"#;

struct Marathon {
    driver: Driver,
    info: Value,
}

impl Marathon {
    async fn new() -> Self {
        let capabilities =
            ["MULTI_ROLE", "PARTITION_AWARE", "REGION_AWARE", "TASK_KILLING_STATE"].map(|it| json!({"type": it}));
        let info = json!({
            "user": user(), "name": "marathon", "principal": "marathon", "roles": [ROLE], "checkpoint": true,
            "failover_timeout": 604_800, "webui_url": "http://localhost:8080", "capabilities": capabilities,
        });
        Self { driver: listen("scheduler-5d1c").await, info }
    }

    /// What its driver does whenever it has found a leader.
    async fn join(&mut self, master: &Daemon) {
        link(&mut self.driver, "master", master).await;
        self.driver.authenticate("marathon", "sesame").await;
        self.driver.take_with_sender::<v0::AuthenticationCompletedMessage>().await;
        self.driver.subscribe(&self.info, false).await;
        let mut answer = self.driver.take::<v0::FrameworkRegisteredMessage>().await;
        assert_eq!(answer["master_info"]["version"], "1.11.0");
        assert!(self.info["id"].is_null() || self.info["id"] == answer["framework_id"]);
        self.info["id"] = answer["framework_id"].take();
    }

    /// It asks about a task and an agent that do not exist, and gives its leadership up if no answer comes.
    async fn heartbeat(&mut self) {
        let ids = json!({"task_id": {"value": "fake-marathon-pacemaker-task"}, "agent_id": {"value": "fake-agent"}});
        self.driver.call(&self.info, "RECONCILE", json!({"tasks": [ids]})).await;
        let status = self.driver.status("TASK_UNKNOWN").await;
        assert_eq!((&status["task_id"], &status["agent_id"]), (&ids["task_id"], &ids["agent_id"]));
        assert_eq!((&status["source"], &status["reason"]), (&json!("SOURCE_MASTER"), &json!("REASON_RECONCILIATION")));
    }

    /// Declines offers until one has a resource that fits. Returns both.
    async fn offer_with(&mut self, fits: impl Fn(&Value) -> bool) -> (Value, Value) {
        loop {
            let offers = self.driver.take::<v0::ResourceOffersMessage>().await["offers"].take();
            let mut found = None;
            for offer in offers.as_array().unwrap() {
                match offer["resources"].as_array().unwrap().iter().find(|resource| fits(resource)) {
                    Some(resource) if found.is_none() => found = Some((offer.clone(), resource.clone())),
                    _ => self.driver.accept(&self.info, offer, json!([])).await,
                }
            }
            if let Some(found) = found {
                return found;
            }
        }
    }

    /// An offer with the volume and the cpus to use it. They may come back apart, and are then declined.
    async fn offer_of_volume(&mut self) -> (Value, Value) {
        loop {
            let (offer, volume) = self.offer_with(|resource| resource["disk"]["persistence"].is_object()).await;
            if offer["resources"].as_array().unwrap().iter().any(|resource| resource["name"] == "cpus") {
                return (offer, volume);
            }
            self.driver.accept(&self.info, &offer, json!([])).await;
        }
    }

    async fn run_resident(&mut self, id: &str, line: &str) {
        let (offer, volume) = self.offer_of_volume().await;
        let mut task = task(id, &offer, line);
        task["resources"].as_array_mut().unwrap().push(volume);
        self.driver.accept(&self.info, &offer, launch(&task)).await;
        assert_eq!(self.driver.status("TASK_RUNNING").await["task_id"]["value"], id);
    }

    async fn run_pod(&mut self) {
        let (offer, _) = self.offer_with(|resource| resource["name"] == "cpus").await;
        let resources = [scalar("cpus", 0.1), scalar("mem", 32.0), scalar("disk", 10.0)];
        let executor = json!({"type": "DEFAULT", "executor_id": {"value": "instance-pod"}, "framework_id": self.info["id"], "resources": resources});
        let tasks = ["pod.main", "pod.sidecar"].map(|id| task(id, &offer, "sleep 600"));
        let group = json!({"executor": executor, "task_group": {"tasks": tasks}});
        self.driver.accept(&self.info, &offer, json!([{"type": "LAUNCH_GROUP", "launch_group": group}])).await;
        for _ in tasks {
            assert_eq!(self.driver.status("TASK_RUNNING").await["executor_id"]["value"], "instance-pod");
        }
    }

    async fn kill(&mut self, id: &str) {
        self.driver.call(&self.info, "KILL", json!({"task_id": {"value": id}})).await;
        for state in ["TASK_KILLING", "TASK_KILLED"] {
            self.driver.status(state).await;
        }
    }
}

fn reserved_disk() -> Value {
    let labels = json!({"labels": [{"key": "marathon_task_id", "value": "db.instance-1"}]});
    let mut disk = scalar("disk", 64.0);
    (disk["role"], disk["reservation"]) = (json!(ROLE), json!({"principal": "marathon", "labels": labels}));
    disk
}

/// Ends with three tasks running, and two roles.
async fn before_the_failover(marathon: &mut Marathon, volume_file: &Path) {
    marathon.heartbeat().await;
    let (offer, mut volume) = (marathon.driver.offer().await, reserved_disk());
    assert_eq!(offer["allocation_info"]["role"], ROLE);
    volume["disk"] = json!({"persistence": {"id": "db#data", "principal": "marathon"}, "volume": {"container_path": "data", "mode": "RW"}});
    let reserve = json!({"type": "RESERVE", "reserve": {"resources": [reserved_disk()]}});
    let create = json!({"type": "CREATE", "create": {"volumes": [volume]}});
    marathon.driver.accept(&marathon.info, &offer, json!([reserve, create])).await;
    marathon.run_resident("db.1", "echo first > data/log; sleep 600").await;
    until(async || std::fs::read_to_string(volume_file).ok().filter(|text| text == "first\n")).await;
    marathon.run_pod().await;

    marathon.info["roles"] = json!([ROLE, "dev"]);
    let update = json!({"framework_info": marathon.info, "suppressed_roles": [ROLE]});
    marathon.driver.call(&marathon.info, "UPDATE_FRAMEWORK", update).await;
    marathon.offer_with(|resource| resource["allocation_info"]["role"] == "dev").await;
}

async fn after_the_failover(marathon: &mut Marathon, master: &Daemon, volume_file: &Path) {
    marathon.heartbeat().await;
    until(async || (master.json("/metrics/snapshot").await["master/tasks_running"] == 3.0).then_some(())).await;
    marathon.driver.call(&marathon.info, "RECONCILE", json!({})).await;
    let mut running = std::collections::BTreeSet::new();
    while running.len() < 3 {
        running.insert(marathon.driver.status("TASK_RUNNING").await["task_id"]["value"].as_str().unwrap().to_owned());
    }
    assert!(running.iter().eq(["db.1", "pod.main", "pod.sidecar"]));

    marathon.kill("db.1").await;
    marathon.run_resident("db.2", "echo second >> data/log; sleep 600").await;
    until(async || std::fs::read_to_string(volume_file).ok().filter(|text| text == "first\nsecond\n")).await;
    marathon.kill("db.2").await;
    marathon.kill("pod.main").await;
    assert_eq!(marathon.driver.take::<v0::ExitedExecutorMessage>().await["executor_id"]["value"], "instance-pod");

    let (offer, volume) = marathon.offer_of_volume().await;
    let destroy = json!({"type": "DESTROY", "destroy": {"volumes": [volume]}});
    let unreserve = json!({"type": "UNRESERVE", "unreserve": {"resources": [reserved_disk()]}});
    marathon.driver.accept(&marathon.info, &offer, json!([destroy, unreserve])).await;
    marathon.offer_with(|resource| resource["name"] == "disk" && resource["scalar"]["value"] == 1024.0).await;
    until(async || (!volume_file.exists()).then_some(())).await;
    assert!(!marathon.driver.drain().contains(&"FrameworkError".to_owned()));
}

#[tokio::test]
#[ignore = "needs Debian's zookeeper"]
async fn marathon_keeps_its_apps_pods_and_volumes_across_a_failover() {
    let (zookeeper, folder) = (ZooKeeper::start(), tempfile::tempdir().unwrap());
    let (url, credentials) = (zookeeper.url("/mesos"), folder.path().join("credentials"));
    std::fs::write(&credentials, CREDENTIALS).unwrap();
    let master = |name: &str, ready: &str| {
        let mut command = mesolith();
        command.args(["master", "--port=0", "--allocation_interval=10ms", "--quorum=1", "--zk_session_timeout=4secs"]);
        command.args(["--authenticate_frameworks", "--zk", &url]).arg("--credentials").arg(&credentials);
        Daemon::start(command.arg("--work_dir").arg(folder.path().join(name)), ready)
    };
    let mut cluster = Cluster::under(master("first", "elected as"), &url);
    let (follower, volume_file) =
        (master("second", "the leader is"), cluster.path(&format!("agent/volumes/roles/{ROLE}/db#data/log")));

    let mut marathon = Marathon::new().await;
    link(&mut marathon.driver, "master", &follower).await;
    marathon.driver.subscribe(&marathon.info, false).await;
    until(async || (follower.json("/metrics/snapshot").await["master/dropped_messages"] == 1.0).then_some(())).await;
    assert_eq!(marathon.driver.drain(), [""; 0]);

    marathon.join(&cluster.master).await;
    before_the_failover(&mut marathon, &volume_file).await;
    cluster.master = follower;
    until(async || (cluster.master.json("/metrics/snapshot").await["master/elected"] == 1.0).then_some(())).await;
    marathon.driver.drain();
    marathon.join(&cluster.master).await;
    after_the_failover(&mut marathon, &cluster.master, &volume_file).await;
}

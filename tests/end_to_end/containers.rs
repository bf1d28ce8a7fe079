//! Nested and standalone containers through the agent's API, also across its death.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::rig::{Cluster, Framework, dies, http, processes_in, until};

/// A cluster that runs the checkpointed task `t`.
pub struct Scene {
    pub cluster: Cluster,
    pub framework: Framework,
    /// The task's container.
    pub parent: Value,
    pub sandbox: PathBuf,
}

impl Scene {
    pub async fn start() -> Self {
        Self::with(Cluster::start(), "exec sleep 600", |_| ()).await
    }

    pub async fn with(cluster: Cluster, line: &str, change: impl FnOnce(&mut mesolith::client::v1::TaskInfo)) -> Self {
        let mut framework = cluster.framework(true).await;
        framework.launch_with("t", line, change).await;
        let status = framework.status(|state| state == mesolith::client::v1::TaskState::TaskRunning).await;
        let container = status.container_status.unwrap().container_id.unwrap().value;
        let (agent, framework_id) = (status.agent_id.unwrap(), framework.scheduler.id());
        let sandbox =
            cluster.path(&format!("agent/slaves/{agent}/frameworks/{framework_id}/executors/t/runs/{container}"));
        Self { cluster, framework, parent: json!({"value": container}), sandbox }
    }

    pub fn child(&self, name: &str) -> Value {
        json!({"value": name, "parent": self.parent})
    }

    pub async fn call(&self, kind: &str, arguments: Value) -> (u16, String) {
        self.cluster.agent().post("/api/v1", call(kind, arguments)).await
    }

    pub async fn about(&self, kind: &str, id: &Value) -> u16 {
        self.call(kind, json!({"container_id": id})).await.0
    }

    async fn launch(&self, id: &Value, line: &str) -> u16 {
        self.call("LAUNCH_CONTAINER", json!({"container_id": id, "command": {"value": line}})).await.0
    }

    pub async fn wait(&self, id: &Value) -> Value {
        let (status, body) = self.call("WAIT_CONTAINER", json!({"container_id": id})).await;
        assert_eq!(status, 200, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()["wait_container"]["exit_status"].take()
    }

    async fn listed(&self, shown: Value) -> Vec<Value> {
        let answer: Value = serde_json::from_str(&self.call("GET_CONTAINERS", shown).await.1).unwrap();
        let containers = answer["get_containers"]["containers"].as_array().unwrap();
        containers.iter().map(|each| each["container_id"].clone()).collect()
    }

    pub async fn text_of(&self, file: &str) -> String {
        until(async || fs::read_to_string(self.sandbox.join(file)).ok().filter(|text| text.ends_with('\n'))).await
    }

    pub fn restart_agent(&mut self) {
        self.cluster.agent = None;
        self.cluster.start_agent();
    }

    pub fn request(&self) -> reqwest::RequestBuilder {
        http().post(format!("http://{}/api/v1", self.cluster.agent().address))
    }
}

pub fn call(kind: &str, arguments: Value) -> Value {
    json!({"type": kind, kind.to_lowercase(): arguments})
}

#[tokio::test]
async fn nested_and_standalone_containers_are_found_again_with_their_statuses() {
    let mut scene = Scene::start().await;
    let long = "x".repeat(242);
    let [before, during, after] = ["before", "during", &long].map(|name| scene.child(name));
    let (deep, alone) = (json!({"value": long, "parent": after}), json!({"value": "alone"}));
    for (id, line) in [
        (&before, "exit 1"),
        (&during, "echo $$ > pid; until [ -e go ]; do sleep 0.02; done; exit 2"),
        (&after, "exec sleep 600"),
        (&deep, "exec sleep 600"),
        (&alone, "exec sleep 600"),
    ] {
        assert_eq!(scene.launch(id, line).await, 200);
    }
    assert_eq!(scene.wait(&before).await, 1 << 8);
    let pid = scene.text_of("containers/during/pid").await.trim().parse().unwrap();

    scene.cluster.agent = None;
    fs::write(scene.sandbox.join("containers/during/go"), "").unwrap();
    dies(pid).await;
    scene.cluster.start_agent();

    assert_eq!([scene.wait(&before).await, scene.wait(&during).await], [1 << 8, 2 << 8]);
    assert_eq!(scene.listed(json!({"show_standalone": true})).await, [&scene.parent, &alone].map(Value::clone));
    assert_eq!(scene.listed(json!({"show_nested": true})).await, [&scene.parent, &after, &deep].map(Value::clone));
    assert_eq!([scene.launch(&alone, "true").await, scene.about("REMOVE_CONTAINER", &after).await], [202, 500]);
    assert_eq!(scene.call("KILL_NESTED_CONTAINER", json!({"container_id": after, "signal": 15})).await.0, 200);
    assert_eq!([scene.wait(&after).await, scene.wait(&deep).await], [15, 9]);
    assert_eq!(scene.about("KILL_CONTAINER", &alone).await, 200);
    assert_eq!(scene.wait(&alone).await, 9);
    assert_eq!(scene.about("REMOVE_CONTAINER", &alone).await, 200);
    assert!(!scene.cluster.path("agent/containers/alone").exists());
}

#[tokio::test]
async fn nothing_of_a_nested_container_outlasts_its_task() {
    let mut scene = Scene::start().await;
    let [ended, running] = ["ended", "running"].map(|name| scene.child(name));
    for word in ["one", "two"] {
        assert_eq!(scene.launch(&ended, &format!("echo {word}")).await, 200);
        assert_eq!(scene.wait(&ended).await, 0);
    }
    assert_eq!(scene.text_of("containers/ended/stdout").await, "one\ntwo\n");
    assert_eq!(scene.launch(&running, "exec sleep 600").await, 200);

    scene.framework.scheduler.kill(&"t".into()).await.unwrap();
    scene.framework.end().await;
    assert_eq!(processes_in(&scene.sandbox), [0; 0]);
    assert_eq!(scene.launch(&scene.child("late"), "true").await, 400);
    let files = |folder| fs::read_dir(scene.cluster.path(folder)).unwrap().count();
    until(async || (files("agent/meta/exits") + files("agent/run/containers") == 0).then_some(())).await;
    assert_eq!(scene.about("WAIT_CONTAINER", &ended).await, 404);
}

#[tokio::test]
async fn bad_calls_get_the_statuses_that_mesos_gives() {
    let scene = Scene::start().await;
    let (child, top, command) = (scene.child("c"), json!({"value": "top"}), json!({"value": "true"}));
    let reserved = json!([{"name": "cpus", "type": "SCALAR", "scalar": {"value": 1}, "role": "eng"}]);
    for (kind, arguments, status) in [
        ("LAUNCH_CONTAINER", json!({"container_id": scene.child(".."), "command": command}), 400),
        ("LAUNCH_CONTAINER", json!({"container_id": child}), 400),
        ("LAUNCH_CONTAINER", json!({"container_id": child, "command": {"value": "true", "user": "no such"}}), 400),
        ("LAUNCH_CONTAINER", json!({"container_id": top, "command": command, "resources": reserved}), 400),
        ("LAUNCH_NESTED_CONTAINER", json!({"container_id": top, "command": command}), 400),
        ("KILL_CONTAINER", json!({"container_id": scene.parent, "signal": -1}), 400),
        ("REMOVE_CONTAINER", json!({"container_id": scene.parent}), 500),
        ("ATTACH_CONTAINER_OUTPUT", json!({"container_id": top}), 404),
        ("ATTACH_CONTAINER_OUTPUT", json!({"container_id": scene.parent}), 500),
        ("ATTACH_CONTAINER_INPUT", json!({"type": "CONTAINER_ID", "container_id": scene.parent}), 415),
    ] {
        let answer = scene.call(kind, arguments.clone()).await;
        assert_eq!(answer.0, status, "{kind} {arguments}: {}", answer.1);
    }
    let (json, recordio, health) = ("application/json", "application/recordio", r#"{"type":"GET_HEALTH"}"#);
    for (headers, body, status) in [
        (&[("Content-Type", json), ("Accept", recordio)][..], health.to_owned(), 406),
        (&[("Content-Type", json), ("Message-Accept", json)], health.to_owned(), 406),
        (&[("Content-Type", json), ("Message-Content-Type", json)], health.to_owned(), 415),
        (&[("Content-Type", recordio)], String::new(), 400),
        (&[("Content-Type", recordio), ("Message-Content-Type", json)], "no length".to_owned(), 400),
        (&[("Content-Type", recordio), ("Message-Content-Type", json)], format!("{}\n{health}", health.len()), 415),
    ] {
        let request = headers.iter().fold(scene.request(), |request, (name, value)| request.header(*name, *value));
        assert_eq!(request.body(body).send().await.unwrap().status(), status, "{headers:?}");
    }
}

#[tokio::test]
#[ignore = "needs root"]
async fn nested_containers_of_other_users_can_write_to_their_sandboxes_but_not_list_their_parents() {
    let scene = Scene::start().await;
    fs::set_permissions(scene.cluster.path(""), Permissions::from_mode(0o755)).unwrap();
    for (name, user) in [("first", "nobody"), ("second", "daemon"), ("third", "nobody")] {
        let line = "id -un > $MESOS_SANDBOX/who && ! ls $MESOS_SANDBOX/../..";
        let launch = json!({"container_id": scene.child(name), "command": {"value": line, "user": user}});
        assert_eq!(scene.call("LAUNCH_CONTAINER", launch).await.0, 200);
        assert_eq!(scene.wait(&scene.child(name)).await, 0);
        assert_eq!(scene.text_of(&format!("containers/{name}/who")).await.trim(), user);
    }
    assert_eq!(fs::metadata(&scene.sandbox).unwrap().permissions().mode() & 0o777, 0o750);
}

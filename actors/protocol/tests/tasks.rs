//! Tasks, as they are kept and shown.

use mesolith_protocol::v1::task_status::Source;
use mesolith_protocol::v1::{self, TaskState, TaskStatus};
use mesolith_protocol::wire::from_json_value;
use mesolith_protocol::{Task, TaskEncoder};
use prost::Message;
use serde_json::{Value, json};

fn task(role: &str, resources: &str, mut info: Value) -> Task {
    (info["name"], info["task_id"], info["agent_id"]) = (json!("n"), json!({"value": "t"}), json!({"value": "a"}));
    let info: v1::TaskInfo = from_json_value(&info).expect("it is a task");
    Task::staging(&info, "f".into(), role.parse().expect("it is a role"), resources.parse().expect("they are valid"))
}

#[test]
fn the_encoder_writes_what_prost_would() {
    let secret = json!({"name": "S", "type": "SECRET", "secret": {"type": "VALUE", "value": {"data": "bWFya2Vy"}}});
    let details = json!({
        "labels": {"labels": [{"key": "k"}]},
        "discovery": {"visibility": "CLUSTER"},
        "container": {"type": "MESOS"},
        "executor": {"executor_id": {"value": "e"}, "command": {"user": "u"}},
        "health_check": {"command": {"environment": {"variables": [secret]}}},
        "kill_policy": {"grace_period": {"nanoseconds": 1}},
        "limits": {"cpus": {"value": 0}, "mem": {"value": 64}},
    });
    let mut tasks = [
        task("a", "cpus:1", json!({})),
        task("a", "cpus:1", details),
        task("b", "cpus:1", json!({})),
        task("b", "cpus(b):1;ports:[1-2]", json!({})),
    ];
    for (task, uuid) in tasks[1..].iter_mut().zip([Some(vec![7; 16]), None]) {
        let status = task.status(TaskState::TaskRunning, Source::Executor, Default::default());
        task.record(&TaskStatus { uuid, ..status });
    }
    let mut encoder = TaskEncoder::default();
    for task in &tasks {
        let mut written = Vec::new();
        encoder.encode(task, &mut written);
        assert_eq!(written, task.to_wire().encode_to_vec());
    }
}

#[test]
fn a_status_shares_the_ids_that_it_has_in_common_with_its_task() {
    let mut task = task("a", "cpus:1", json!({}));
    let (agent_id, executor_id) = (Some("another".into()), Some("t".into()));
    let status = TaskStatus { task_id: "t".into(), agent_id, executor_id, ..Default::default() };
    task.record(&status);
    assert_eq!(task.to_wire().statuses, [status]);
    let TaskStatus { task_id, executor_id, .. } = task.statuses[0].to_wire();
    let own = task.id.as_str().as_ptr();
    assert_eq!([task_id.as_str().as_ptr(), executor_id.as_ref().unwrap().as_str().as_ptr()], [own, own]);
}

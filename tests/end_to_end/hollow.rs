//! Agents that only claim to run tasks, to give a real master a large cluster.

use std::sync::Arc;

use futures::stream;
use process::link::{self, transport};
use protocol::link::{PATH, PROTOCOL, Registration, ToAgent, ToMaster};
use protocol::resources::Format;
use protocol::wire::from_json_value;
use protocol::{AgentId, Framework, Resources, Role, Task, v1};
use serde_json::json;

use crate::rig::{Daemon, mesolith, until};

pub const TASKS_PER_AGENT: usize = 100;

/// A master whose agents have registered again with their tasks. They answer no ping, so it sends hardly any.
pub async fn crowded_master(agents: usize) -> Daemon {
    let flags = ["master", "--port=0", "--registry=in_memory", "--agent_ping_timeout=1hrs"];
    let master = Daemon::start(mesolith().args(flags), "");
    let url = format!("http://{}{PATH}", master.address);
    std::thread::spawn(move || process::runtime::run_real(hold_links(url, agents)));
    let running = (agents * TASKS_PER_AGENT) as f64;
    until(async || (master.json("/metrics/snapshot").await["master/tasks_running"] == running).then_some(())).await;
    master
}

/// Until the master has gone.
async fn hold_links(url: String, agents: usize) {
    let request = transfer::web::direct_client().build().unwrap().get(url);
    let response = request.header("Connection", "Upgrade").header("Upgrade", PROTOCOL).send().await.unwrap();
    let (near, far): (Vec<_>, Vec<_>) = (0..agents).map(|_| link::pair::<ToMaster, ToAgent>()).unzip();
    for (number, link) in near.iter().enumerate() {
        link.outbox.send(ToMaster::Register(Box::new(registration(number))));
    }
    let _ = transport::dial(response.upgrade().await.unwrap(), stream::iter(far)).await;
}

fn uuid_like(number: usize) -> String {
    format!("{number:08x}-4c1d-4e0a-9b6f-5d2a7c3e8f10")
}

fn registration(number: usize) -> Registration {
    let id = AgentId::from(format!("{}-S{number}", uuid_like(0)));
    let framework =
        json!({"id": {"value": format!("{}-{:04}", uuid_like(0), number % 10)}, "user": "u", "name": "crowd"});
    let framework = Framework::try_from(from_json_value::<v1::FrameworkInfo>(&framework).unwrap()).unwrap();
    let total: Resources = "cpus:64;mem:262144;disk:1048576;ports:[31000-32000]".parse().unwrap();
    let first = number * TASKS_PER_AGENT;
    Registration {
        info: v1::AgentInfo {
            id: Some(id.clone()),
            hostname: format!("host{number}"),
            resources: total.to_wire(Format::Endpoint, None),
            ..Default::default()
        },
        incarnation: String::new(),
        address: ([127, 0, 0, 1], u16::try_from(number + 1).unwrap()).into(),
        total,
        withheld: Resources::default(),
        tasks: (first..first + TASKS_PER_AGENT).map(|number| task(number, &framework, &id)).collect(),
        frameworks: vec![Arc::new(framework)],
        abandoned: Vec::new(),
        operations: Vec::new(),
        providers: Vec::new(),
        executors: Some(Vec::new()),
        can_drain: true,
    }
}

/// With the two statuses that a running command task has.
fn task(number: usize, framework: &Framework, agent_id: &AgentId) -> Task {
    let id = format!("task-{number}");
    let network = json!({"ip_addresses": [{"protocol": "IPv4", "ip_address": "127.0.0.1"}]});
    let container =
        json!({"container_id": {"value": uuid_like(number)}, "executor_pid": 12345, "network_infos": [network]});
    let container: v1::ContainerStatus = from_json_value(&container).unwrap();
    let status = |state: v1::TaskState| v1::TaskStatus {
        task_id: id.as_str().into(),
        state: state.into(),
        timestamp: Some(1_800_000_000.123_456 + number as f64),
        container_status: Some(Box::new(container.clone())),
        ..Default::default()
    };
    Task {
        id: id.as_str().into(),
        framework_id: framework.id.clone(),
        agent_id: agent_id.clone(),
        name: id.as_str().into(),
        role: Role::DEFAULT,
        resources: "cpus:0.1;mem:128".parse().unwrap(),
        state: v1::TaskState::TaskRunning,
        statuses: [v1::TaskState::TaskStarting, v1::TaskState::TaskRunning].map(|state| status(state).into()).into(),
        details: None,
    }
}

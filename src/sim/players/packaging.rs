//! How a framework wraps its work: as command tasks, as a group, or for a custom executor.

use protocol::v1::offer::{Operation, operation};
use protocol::v1::{self, ExecutorInfo, TaskInfo, executor_info, health_check};
use protocol::{Quantities, Scalar};

use crate::sim::scenario::{ExecutorKind, HealthCheck};

/// What is set aside for the executor, out of each offer that is used.
pub fn overhead(kind: ExecutorKind) -> Quantities {
    let needs = [("cpus", Scalar::from_thousandths(100)), ("mem", Scalar::whole(32)), ("disk", Scalar::whole(1))];
    match kind {
        ExecutorKind::Command => Quantities::default(),
        ExecutorKind::Custom => needs[..2].iter().copied().collect(),
        ExecutorKind::Default => needs.into_iter().collect(),
    }
}

pub fn health_check(kind: HealthCheck) -> Box<v1::HealthCheck> {
    let mut check = v1::HealthCheck { delay_seconds: Some(1.0), grace_period_seconds: Some(1.0), ..Default::default() };
    match kind {
        HealthCheck::Command => {
            check.set_type(health_check::Type::Command);
            check.command = Some(v1::CommandInfo { value: Some("true".to_owned()), ..Default::default() });
        }
        HealthCheck::Tcp => {
            check.set_type(health_check::Type::Tcp);
            check.tcp = Some(health_check::TcpCheckInfo { port: 80, protocol: None });
        }
    }
    Box::new(check)
}

/// `tasks` are command tasks, and there is at least one. `resources` are the executor's.
pub fn operation(kind: ExecutorKind, resources: Vec<v1::Resource>, mut tasks: Vec<TaskInfo>) -> Operation {
    match kind {
        ExecutorKind::Command => {}
        ExecutorKind::Default => {
            let (executor_id, r#type) = ((&tasks[0].task_id).into(), Some(executor_info::Type::Default.into()));
            let executor = ExecutorInfo { executor_id, r#type, resources, ..Default::default() };
            let launch_group =
                Some(Box::new(operation::LaunchGroup { executor, task_group: v1::TaskGroupInfo { tasks } }));
            return Operation { r#type: Some(operation::Type::LaunchGroup.into()), launch_group, ..Default::default() };
        }
        ExecutorKind::Custom => {
            // Tasks share an executor only if they describe it alike, down to its reservations.
            let name = protocol::Resources::from_wire(&resources).unwrap_or_default().to_string().replace('/', "-");
            let command = Some(v1::CommandInfo { value: Some("executor".to_owned()), ..Default::default() });
            let executor = ExecutorInfo { executor_id: name.into(), command, resources, ..Default::default() };
            for task in &mut tasks {
                task.data = task.command.take().and_then(|command| command.value).map(String::into_bytes);
                task.executor = Some(Box::new(executor.clone()));
            }
        }
    }
    let launch = Some(operation::Launch { task_infos: tasks });
    Operation { r#type: Some(operation::Type::Launch.into()), launch, ..Default::default() }
}

/// Has the command tasks of a launch, or their executors, run in Docker.
pub fn in_docker(mut operation: Operation) -> Operation {
    let docker = Some(v1::container_info::DockerInfo { image: "simulated".to_owned(), ..Default::default() });
    let container = v1::ContainerInfo { r#type: v1::container_info::Type::Docker.into(), docker, ..Default::default() };
    for task in operation.launch.iter_mut().flat_map(|launch| &mut launch.task_infos) {
        match &mut task.executor {
            Some(executor) => executor.container = Some(container.clone()),
            None => task.container = Some(container.clone().into()),
        }
    }
    operation
}

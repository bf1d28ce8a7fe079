//! LAUNCH_GROUP. Its tasks start together, or are all refused for one cause.

use process::Set;
use protocol::v1::offer::Operation;
use protocol::v1::task_status::Reason;
use protocol::v1::{self, ExecutorInfo, TaskInfo, container_info, executor_info, health_check};
use protocol::{Executor, Resources, Scalar};

use super::plan::{Plan, Scene};
use super::task_rules::{self, TaskError, require};
use super::{assign, launch};

pub fn apply(plan: &mut Plan, scene: &Scene<'_>, operation: Operation) {
    let group = operation.launch_group.unwrap_or_default();
    let (executor, tasks) = (&group.executor, &group.task_group.tasks);
    let launched = launch::read(tasks, operation.id.is_some()).and_then(|all_resources| {
        // Each task names its executor from here on, as it does when Mesos hands it to one.
        let with_executor = |task: &TaskInfo| TaskInfo {
            executor: task.executor.clone().or_else(|| Some(Box::new(executor.clone()))),
            ..task.clone()
        };
        let tasks: Vec<_> = tasks.iter().map(with_executor).zip(all_resources).collect();
        check(executor, &tasks, plan, scene)?;
        assign::apply(plan, scene, executor, &tasks, true)
    });
    if let Err(error) = launched {
        tasks.iter().for_each(|info| plan.refuse(info, Reason::TaskGroupInvalid, &error));
    }
}

fn check(
    executor: &ExecutorInfo,
    tasks: &[(TaskInfo, Resources)],
    plan: &Plan,
    scene: &Scene<'_>,
) -> Result<(), TaskError> {
    let Some((first, _)) = tasks.first() else { return Err(TaskError::Rule("The group has no tasks")) };
    let mut ids = Set::default();
    for (task, resources) in tasks {
        let checked = if ids.insert(&task.task_id) {
            task_rules::check(task, resources, plan, scene)
        } else {
            Err(TaskError::Duplicate)
        };
        checked
            .and_then(|()| check_member(task, first, executor))
            .map_err(|error| TaskError::InGroup(task.task_id.clone(), Box::new(error)))?;
    }
    require(executor.r#type() != executor_info::Type::Unknown, "The executor of a group needs a 'type'")?;
    require(!is_docker(executor.container.as_ref()), "The executor of a group cannot run in Docker")?;
    let own = Resources::from_wire(&executor.resources)?;
    require(
        own.amount("cpus") >= Scalar::from_thousandths(10)
            && own.amount("mem") >= Scalar::whole(32)
            && !own.amount("disk").is_zero(),
        "The executor of a group needs at least 0.01 cpus, 32 mem and some disk",
    )
}

fn check_member(task: &TaskInfo, first: &TaskInfo, executor: &ExecutorInfo) -> Result<(), TaskError> {
    let is_alike = |own: &ExecutorInfo| {
        Executor::are_alike(own, executor)
            && Resources::from_wire(&own.resources).ok() == Resources::from_wire(&executor.resources).ok()
    };
    require(task.executor.as_deref().is_some_and(is_alike), "Its 'executor' is not that of the group")?;
    require(!is_docker(task.container.as_deref()), "A task of a group cannot run in Docker")?;
    let has_own_network = task.container.as_ref().is_some_and(|container| !container.network_infos.is_empty());
    let is_checked_by_network =
        task.health_check.as_ref().is_some_and(|check| check.kind() != health_check::Type::Command);
    require(
        !(has_own_network && is_checked_by_network),
        "A task that is not on its group's network cannot have an HTTP or TCP health check",
    )?;
    let shares_cgroups = task_rules::shares_cgroups(task);
    require(
        task.limits.is_empty() || !shares_cgroups,
        "A task of a group can have 'limits' only with 'share_cgroups' off",
    )?;
    require(shares_cgroups == task_rules::shares_cgroups(first), "All tasks of a group must agree on 'share_cgroups'")
}

fn is_docker(container: Option<&v1::ContainerInfo>) -> bool {
    container.is_some_and(|container| container.r#type() == container_info::Type::Docker)
}

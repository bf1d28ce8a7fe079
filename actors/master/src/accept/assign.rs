//! Gives tasks to an executor, and starts that if it does not run yet.

use std::sync::Arc;

use protocol::link::Assignment;
use protocol::v1::executor_info::Type;
use protocol::v1::{self, ExecutorInfo, TaskInfo};
use protocol::{Executor, Resources, ids};

use super::plan::{Plan, Scene, Step};
use super::task_rules::{self, TaskError, require};

/// The tasks are valid in themselves. Either they all launch, or the plan is left as it was.
pub fn apply(
    plan: &mut Plan,
    scene: &Scene<'_>,
    info: &ExecutorInfo,
    tasks: &[(TaskInfo, Resources)],
    is_group: bool,
) -> Result<(), TaskError> {
    check(info, scene)?;
    let framework_id = scene.holder.framework_id.clone();
    let asked = Executor {
        info: Executor::bare_info(info, &framework_id),
        framework_id,
        agent_id: scene.holder.agent_id.clone(),
        role: scene.holder.role.clone(),
        resources: Resources::from_wire(&info.resources)?,
        shares_cgroups: tasks.iter().all(|(task, _)| task_rules::shares_cgroups(task)),
    };
    require(!asked.resources.any(|kind| kind.shared), "An executor's own resources must not be shared")?;
    let running = running_as(&asked, plan, scene)?;
    let own = running.is_none().then_some(&asked.resources);
    plan.take(tasks.iter().map(|(_, resources)| resources).chain(own))?;

    let start = running.is_none().then(|| info.clone());
    let executor = running.unwrap_or_else(|| Arc::new(asked));
    plan.executors.insert(executor.id().clone(), executor.clone());
    let tasks =
        tasks.iter().map(|(task, resources)| (plan.stage(task, resources.clone(), scene), task.clone())).collect();
    plan.steps.push(Step::Assign(Box::new(Assignment { executor, start, tasks, is_group })));
    Ok(())
}

/// The executor of this id that the agent has, or that an earlier operation of the call starts.
fn running_as(asked: &Executor, plan: &Plan, scene: &Scene<'_>) -> Result<Option<Arc<Executor>>, TaskError> {
    let live = scene.executors.and_then(|executors| executors.get(&asked.key()));
    if live.is_some_and(|live| live.is_abandoned) {
        return Err(TaskError::Dying("executor"));
    }
    let Some(running) = live.map(|live| &live.executor).or(plan.executors.get(asked.id())) else { return Ok(None) };
    require(
        running.is_compatible_with(asked),
        "ExecutorInfo is not compatible with existing ExecutorInfo with same ExecutorID",
    )?;
    require(running.shares_cgroups == asked.shares_cgroups, "All tasks of an executor must agree on 'share_cgroups'")?;
    Ok(Some(running.clone()))
}

fn check(info: &ExecutorInfo, scene: &Scene<'_>) -> Result<(), TaskError> {
    ids::validate(info.executor_id.as_str()).map_err(|error| TaskError::Id("executor_id", error))?;
    let is_own = info.framework_id.as_ref().is_none_or(|id| *id == scene.holder.framework_id);
    require(is_own, "The executor's 'framework_id' is that of another framework")?;
    require(task_rules::is_not_negative(info.shutdown_grace_period), "'shutdown_grace_period' must not be negative")?;
    let is_default = info.r#type() == Type::Default;
    require(
        info.command.is_some() != is_default,
        "An executor needs a 'command', unless its type is DEFAULT: then it must have none",
    )?;
    info.command.iter().try_for_each(task_rules::check_environment)?;
    if let Some(container) = &info.container {
        task_rules::check_container(container)?;
        let has_image = container.r#type() != v1::container_info::Type::Mesos
            || container.mesos.as_ref().is_some_and(|mesos| mesos.image.is_some());
        require(!(is_default && has_image), "The default executor cannot have an image")?;
        let shares_cgroups = container.linux_info.as_ref().and_then(|linux| linux.share_cgroups);
        require(shares_cgroups != Some(true), "An executor cannot have 'share_cgroups' on")?;
    }
    task_rules::check_role(&info.resources, scene)
}

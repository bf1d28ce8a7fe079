//! LAUNCH. Each task is judged alone, so a bad one does not hold up the others.

use protocol::Resources;
use protocol::v1::TaskInfo;
use protocol::v1::executor_info;
use protocol::v1::offer::Operation;
use protocol::v1::offer::operation::Type;
use protocol::v1::task_status::Reason;

use super::assign;
use super::plan::{Plan, Scene, Step};
use super::task_rules::{self, TaskError, require};

pub fn tasks_of(operation: Operation) -> Vec<TaskInfo> {
    match operation.r#type() {
        Type::Launch => operation.launch.unwrap_or_default().task_infos,
        Type::LaunchGroup => operation.launch_group.unwrap_or_default().task_group.tasks,
        _ => Vec::new(),
    }
}

/// The resources of each task. As in Mesos, one that is malformed spoils the whole operation.
pub fn read(tasks: &[TaskInfo], has_id: bool) -> Result<Vec<Resources>, TaskError> {
    require(!has_id, "An operation that launches must not have an 'id'")?;
    Ok(tasks.iter().map(|info| Resources::from_wire(&info.resources)).collect::<Result<_, _>>()?)
}

pub fn apply(plan: &mut Plan, scene: &Scene<'_>, operation: Operation) {
    let (has_id, tasks) = (operation.id.is_some(), tasks_of(operation));
    let all_resources = match read(&tasks, has_id) {
        Ok(all) => all,
        Err(error) => return tasks.iter().for_each(|info| plan.refuse(info, Reason::TaskInvalid, &error)),
    };
    for task in tasks.into_iter().zip(all_resources) {
        let launched = check(&task, plan, scene).and_then(|()| match &task.0.executor {
            Some(executor) => assign::apply(plan, scene, executor, std::slice::from_ref(&task), false),
            None => plan.take([&task.1]),
        });
        match (launched, task) {
            (Err(error), (info, _)) => plan.refuse(&info, Reason::TaskInvalid, &error),
            (Ok(()), (info, resources)) if info.executor.is_none() => {
                let task = plan.stage(&info, resources, scene);
                plan.steps.push(Step::Launch(task, info.command.unwrap_or_default(), info.container));
            }
            (Ok(()), _) => {}
        }
    }
}

fn check((info, resources): &(TaskInfo, Resources), plan: &Plan, scene: &Scene<'_>) -> Result<(), TaskError> {
    task_rules::check(info, resources, plan, scene)?;
    require(
        info.command.is_some() != info.executor.is_some(),
        "Task must have exactly one of 'command' and 'executor'",
    )?;
    let kind = info.executor.as_ref().and_then(|executor| executor.r#type);
    require(
        kind.is_none_or(|kind| kind == i32::from(executor_info::Type::Custom)),
        "The executor of a LAUNCH must be CUSTOM",
    )?;
    require(task_rules::shares_cgroups(info), "Only a task of a group can have 'share_cgroups' off")
}

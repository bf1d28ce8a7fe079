//! LAUNCH. Each task is judged alone, so a bad one does not hold up the others.

use protocol::ids::{self, IdError};
use protocol::v1::environment::variable;
use protocol::v1::offer::Operation;
use protocol::v1::offer::operation::Type;
use protocol::v1::task_status::Reason;
use protocol::v1::{self, TaskInfo, TaskState};
use protocol::{AgentId, Resources, Task};

use super::plan::{IdUse, Plan, Scene, Step, TaskRefusal};

#[derive(Debug, thiserror::Error)]
enum TaskError {
    #[error("'task_id' {0}")]
    Id(#[from] IdError),
    #[error("Task has duplicate ID")]
    Duplicate,
    #[error("An earlier task with this ID is still being killed on the agent")]
    Dying,
    #[error("Task names agent {named}, but the offer is from agent {offered}")]
    WrongAgent { named: AgentId, offered: AgentId },
    #[error("A task of this LAUNCH uses invalid resources: {0}")]
    Resources(String),
    #[error("Task uses more resources ({wanted}) than are left of the offer ({left})")]
    Exceeds { wanted: Resources, left: Resources },
    #[error("Environment variable {0:?} {1}")]
    Variable(String, &'static str),
    #[error("{0}")]
    Rule(&'static str),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
}

pub fn tasks_of(operation: Operation) -> Vec<TaskInfo> {
    match operation.r#type() {
        Type::Launch => operation.launch.unwrap_or_default().task_infos,
        Type::LaunchGroup => operation.launch_group.unwrap_or_default().task_group.tasks,
        _ => Vec::new(),
    }
}

pub fn apply(plan: &mut Plan, scene: &Scene<'_>, operation: Operation) {
    let (is_group, has_id) = (operation.r#type() == Type::LaunchGroup, operation.id.is_some());
    let tasks = tasks_of(operation);
    // As in Mesos, one malformed resource spoils the whole operation.
    let all_resources: Result<Vec<_>, _> = tasks.iter().map(|info| Resources::from_wire(&info.resources)).collect();
    for (place, info) in tasks.into_iter().enumerate() {
        let checked = match &all_resources {
            _ if is_group => Err(TaskError::Unsupported("LAUNCH_GROUP")),
            _ if has_id => Err(TaskError::Rule("A LAUNCH operation must not have an 'id'")),
            Err(error) => Err(TaskError::Resources(error.to_string())),
            Ok(all) => check(&info, &all[place], plan, scene).map(|()| all[place].clone()),
        };
        let step = match checked {
            Ok(resources) => {
                plan.remaining -= &resources;
                plan.used += &resources;
                plan.launched.insert(info.task_id.clone());
                let task =
                    Task::staging(&info, scene.holder.framework_id.clone(), scene.holder.role.clone(), resources);
                Step::Launch(task, info.command.unwrap_or_default())
            }
            // The same task will be fine in a moment, so it must not be called an error.
            Err(error @ TaskError::Dying) => {
                Step::RefuseTask(TaskRefusal::new(&info, TaskState::TaskDropped, Reason::TaskInvalid, error))
            }
            Err(error) => Step::RefuseTask(TaskRefusal::new(&info, TaskState::TaskError, Reason::TaskInvalid, error)),
        };
        plan.steps.push(step);
    }
}

fn check(info: &TaskInfo, resources: &Resources, plan: &Plan, scene: &Scene<'_>) -> Result<(), TaskError> {
    ids::validate(info.task_id.as_str())?;
    match (scene.id_use)(&info.task_id) {
        IdUse::Dying => return Err(TaskError::Dying),
        IdUse::Free if !plan.launched.contains(&info.task_id) => {}
        IdUse::Free | IdUse::Live => return Err(TaskError::Duplicate),
    }
    if info.agent_id != scene.holder.agent_id {
        return Err(TaskError::WrongAgent { named: info.agent_id.clone(), offered: scene.holder.agent_id.clone() });
    }
    let grace = info.kill_policy.and_then(|policy| policy.grace_period);
    require(grace.is_none_or(|grace| grace.nanoseconds >= 0), "'kill_policy.grace_period' must not be negative")?;
    require(
        info.command.is_some() != info.executor.is_some(),
        "Task must have exactly one of 'command' and 'executor'",
    )?;
    check_supported(info)?;
    info.command.iter().try_for_each(check_environment)?;
    info.container.as_deref().map_or(Ok(()), check_container)?;

    let mut roles = info.resources.iter().filter_map(|resource| resource.allocation_info.as_ref()?.role.as_deref());
    require(
        roles.all(|role| role == scene.holder.role.as_str()),
        "Task's resources are allocated to another role than the offer",
    )?;
    require(!info.resources.is_empty(), "Task uses no resources")?;
    require(resources.amount("gpus").is_whole(), "Task must use a whole number of 'gpus'")?;
    check_limits(info, resources)?;
    let left = plan.remaining.filter(|kind| !kind.shared) + &plan.remaining_shared;
    if left.contains(resources) { Ok(()) } else { Err(TaskError::Exceeds { wanted: resources.clone(), left }) }
}

fn check_container(container: &v1::ContainerInfo) -> Result<(), TaskError> {
    require(
        container.r#type() != v1::container_info::Type::Docker || container.docker.is_some(),
        "A container of type DOCKER needs 'docker'",
    )?;
    require(
        container.linux_info.as_ref().is_none_or(v1::LinuxInfo::share_cgroups),
        "Only a task of a group can have 'share_cgroups' off",
    )?;
    let sources = |volume: &v1::Volume| {
        [volume.host_path.is_some(), volume.image.is_some(), volume.source.is_some()]
            .into_iter()
            .filter(|is_set| *is_set)
            .count()
    };
    require(
        container.volumes.iter().all(|volume| sources(volume) == 1),
        "A volume needs exactly one of 'host_path', 'image' and 'source'",
    )
}

/// Whether it has what its type names and nothing else, and can stand in an environment.
fn is_usable(secret: &v1::Secret) -> bool {
    match (secret.r#type(), &secret.value, &secret.reference) {
        (v1::secret::Type::Value, Some(value), None) => !value.data.contains(&0),
        (v1::secret::Type::Reference, None, Some(_)) | (v1::secret::Type::Unknown, ..) => true,
        _ => false,
    }
}

fn require(holds: bool, rule: &'static str) -> Result<(), TaskError> {
    if holds { Ok(()) } else { Err(TaskError::Rule(rule)) }
}

fn check_supported(info: &TaskInfo) -> Result<(), TaskError> {
    let asked = [
        ("A custom 'executor'", info.executor.is_some()),
        ("'health_check'", info.health_check.is_some()),
        ("'check'", info.check.is_some()),
        ("'max_completion_time'", info.max_completion_time.is_some()),
    ];
    asked.into_iter().find(|(_, is_asked)| *is_asked).map_or(Ok(()), |(what, _)| Err(TaskError::Unsupported(what)))
}

fn check_environment(command: &v1::CommandInfo) -> Result<(), TaskError> {
    for variable in command.environment.iter().flat_map(|environment| &environment.variables) {
        let fault = match (variable.r#type(), &variable.value, &variable.secret) {
            (_, _, Some(secret)) if !is_usable(secret) => "has a secret that lacks what its type names, or has a NUL",
            (variable::Type::Value, Some(_), None) | (variable::Type::Secret, None, Some(_)) => continue,
            (variable::Type::Value, ..) => "must have a 'value', and no 'secret'",
            (variable::Type::Secret, ..) => "must have a 'secret', and no 'value'",
            (variable::Type::Unknown, ..) => "is of an unknown type",
        };
        return Err(TaskError::Variable(variable.name.clone(), fault));
    }
    Ok(())
}

fn check_limits(info: &TaskInfo, resources: &Resources) -> Result<(), TaskError> {
    info.limits.iter().try_for_each(|(name, limit)| {
        let request = resources.amount(name);
        require(matches!(name.as_str(), "cpus" | "mem"), "Only 'cpus' and 'mem' can have 'limits'")?;
        require(!request.is_zero(), "A resource that has a limit must also be requested")?;
        require(limit.value >= request.to_f64(), "A limit must not be less than its request")
    })
}

//! What makes a task valid, whichever operation launches it.

use protocol::ids::{self, IdError};
use protocol::resources::ResourceError;
use protocol::v1::{self, TaskInfo, TaskState};
use protocol::{AgentId, Resources, TaskId};

use super::check_rules;
use super::plan::{IdUse, Plan, Scene};

#[derive(Debug, thiserror::Error)]
pub enum TaskError {
    #[error("'{0}' {1}")]
    Id(&'static str, IdError),
    #[error("Not authorized to launch as user {0:?}")]
    Unauthorized(String),
    #[error("Task has duplicate ID")]
    Duplicate,
    #[error("An earlier {0} with this ID is still being killed on the agent")]
    Dying(&'static str),
    #[error("Task names agent {named}, but the offer is from agent {offered}")]
    WrongAgent { named: AgentId, offered: AgentId },
    #[error("The operation has invalid resources: {0}")]
    Resources(#[from] ResourceError),
    #[error("More resources are needed ({wanted}) than are left of the offer ({left})")]
    Exceeds { wanted: Resources, left: Resources },
    #[error("Environment variable {0:?} {1}")]
    Variable(String, &'static str),
    #[error("Task {0:?} is invalid: {1}")]
    InGroup(TaskId, Box<TaskError>),
    #[error("{0}")]
    Rule(&'static str),
}

impl TaskError {
    pub fn is_unauthorized(&self) -> bool {
        match self {
            Self::InGroup(_, cause) => cause.is_unauthorized(),
            _ => matches!(self, Self::Unauthorized(_)),
        }
    }

    /// The same task will be fine once its namesake is gone, so that must not be called an error.
    pub fn state(&self) -> TaskState {
        match self {
            Self::Dying(_) => TaskState::TaskDropped,
            Self::InGroup(_, cause) => cause.state(),
            _ => TaskState::TaskError,
        }
    }
}

pub fn check(info: &TaskInfo, resources: &Resources, plan: &Plan, scene: &Scene<'_>) -> Result<(), TaskError> {
    if let Some(user) = scene.approver.refused_user(scene.framework, info) {
        return Err(TaskError::Unauthorized(user.to_owned()));
    }
    ids::validate(info.task_id.as_str()).map_err(|error| TaskError::Id("task_id", error))?;
    match (scene.id_use)(&info.task_id) {
        IdUse::Dying => return Err(TaskError::Dying("task")),
        IdUse::Free if !plan.launched.contains(&info.task_id) => {}
        IdUse::Free | IdUse::Live => return Err(TaskError::Duplicate),
    }
    if info.agent_id != scene.holder.agent_id {
        return Err(TaskError::WrongAgent { named: info.agent_id.clone(), offered: scene.holder.agent_id.clone() });
    }
    let grace = info.kill_policy.and_then(|policy| policy.grace_period);
    require(is_not_negative(grace), "'kill_policy.grace_period' must not be negative")?;
    require(is_not_negative(info.max_completion_time), "'max_completion_time' must not be negative")?;
    let is_plain = info.executor.is_none()
        && info.health_check.is_none()
        && info.check.is_none()
        && info.max_completion_time.is_none();
    require(
        is_plain || scene.executors.is_some(),
        "The agent's release is too old for executors, checks and 'max_completion_time'",
    )?;
    info.health_check.as_deref().map_or(Ok(()), check_rules::health_check)?;
    info.check.as_deref().map_or(Ok(()), check_rules::general_check)?;
    info.command.iter().try_for_each(check_environment)?;
    info.container.as_deref().map_or(Ok(()), check_container)?;
    check_role(&info.resources, scene)?;
    require(!info.resources.is_empty(), "Task uses no resources")?;
    require(resources.amount("gpus").is_whole(), "Task must use a whole number of 'gpus'")?;
    check_limits(info, resources)
}

pub fn is_not_negative(time: Option<v1::DurationInfo>) -> bool {
    time.is_none_or(|time| time.nanoseconds >= 0)
}

pub fn shares_cgroups(info: &TaskInfo) -> bool {
    info.container.as_ref().and_then(|container| container.linux_info.as_ref()).is_none_or(v1::LinuxInfo::share_cgroups)
}

pub fn check_role(resources: &[v1::Resource], scene: &Scene<'_>) -> Result<(), TaskError> {
    let mut roles = resources.iter().filter_map(|resource| resource.allocation_info.as_ref()?.role.as_deref());
    require(
        roles.all(|role| role == scene.holder.role.as_str()),
        "Resources are allocated to another role than the offer",
    )
}

pub fn check_container(container: &v1::ContainerInfo) -> Result<(), TaskError> {
    require(
        container.r#type() != v1::container_info::Type::Docker || container.docker.is_some(),
        "A container of type DOCKER needs 'docker'",
    )?;
    let docker = container.docker.iter().filter(|_| container.r#type() == v1::container_info::Type::Docker);
    require(
        docker.flat_map(|docker| &docker.parameters).all(|parameter| parameter.key != "name"),
        "Parameter in DockerInfo must not be 'name'",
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

pub fn require(holds: bool, rule: &'static str) -> Result<(), TaskError> {
    if holds { Ok(()) } else { Err(TaskError::Rule(rule)) }
}

pub fn check_environment(command: &v1::CommandInfo) -> Result<(), TaskError> {
    protocol::environment::check(command).map_err(|(name, fault)| TaskError::Variable(name.to_owned(), fault))
}

fn check_limits(info: &TaskInfo, resources: &Resources) -> Result<(), TaskError> {
    info.limits.iter().try_for_each(|(name, limit)| {
        let request = resources.amount(name);
        require(matches!(name.as_str(), "cpus" | "mem"), "Only 'cpus' and 'mem' can have 'limits'")?;
        require(!request.is_zero(), "A resource that has a limit must also be requested")?;
        require(limit.value >= request.to_f64(), "A limit must not be less than its request")
    })
}

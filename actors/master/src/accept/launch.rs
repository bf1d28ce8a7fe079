//! LAUNCH. Each task is judged alone, so a bad one does not hold up the others.

use protocol::ids::{self, IdError};
use protocol::resources::ResourceError;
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
    #[error("Task uses invalid resources: {0}")]
    Resources(#[from] ResourceError),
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
    for info in tasks_of(operation) {
        let checked = match (is_group, has_id) {
            (true, _) => Err(TaskError::Unsupported("LAUNCH_GROUP")),
            (_, true) => Err(TaskError::Rule("A LAUNCH operation must not have an 'id'")),
            _ => check(&info, plan, scene),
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

/// Returns the resources that the task takes.
fn check(info: &TaskInfo, plan: &Plan, scene: &Scene<'_>) -> Result<Resources, TaskError> {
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

    let resources = Resources::from_wire(&info.resources)?;
    let mut roles = info.resources.iter().filter_map(|resource| resource.allocation_info.as_ref()?.role.as_deref());
    require(
        roles.all(|role| role == scene.holder.role.as_str()),
        "Task's resources are allocated to another role than the offer",
    )?;
    require(!resources.is_empty(), "Task uses no resources")?;
    require(resources.amount("gpus").is_whole(), "Task must use a whole number of 'gpus'")?;
    check_limits(info, &resources)?;
    if !plan.remaining.contains(&resources) {
        return Err(TaskError::Exceeds { wanted: resources, left: plan.remaining.clone() });
    }
    Ok(resources)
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

#[cfg(test)]
mod tests {
    use allocator::messages::Holder;
    use protocol::Role;
    use protocol::resources::Format;

    use super::*;

    fn task(id: &str, resources: &str) -> TaskInfo {
        TaskInfo {
            task_id: id.into(),
            agent_id: "agent".into(),
            resources: resources.parse::<Resources>().unwrap().to_wire(Format::Legacy, None),
            command: Some(v1::CommandInfo::default()),
            ..TaskInfo::default()
        }
    }

    /// What becomes of each task, on an offer of two CPUs.
    fn verdicts(task_infos: Vec<TaskInfo>) -> Vec<String> {
        let holder = Holder { framework_id: "f".into(), role: Role::DEFAULT, agent_id: "agent".into() };
        let id_use = |id: &protocol::TaskId| if id.as_str() == "live" { IdUse::Live } else { IdUse::Free };
        let launch = Some(v1::offer::operation::Launch { task_infos });
        let operation = Operation { r#type: Some(Type::Launch.into()), launch, ..Operation::default() };
        let offered: Resources = "cpus:2;gpus:1".parse().unwrap();
        let plan = Plan::fold(&Scene { holder: &holder, id_use: &id_use }, &offered, vec![operation]);
        assert_eq!(plan.remaining + &plan.used, offered);
        let verdict = |step| if let Step::RefuseTask(refusal) = step { refusal.message } else { "ok".to_owned() };
        plan.steps.into_iter().map(verdict).collect()
    }

    #[test]
    fn each_task_draws_on_what_the_earlier_ones_left() {
        let tasks = vec![task("a", "cpus:1.5"), task("b", "cpus:1"), task("a", "cpus:0.1"), task("c", "cpus:0.5")];
        let too_large = "Task uses more resources (cpus:1) than are left of the offer (cpus:0.5; gpus:1)";
        assert_eq!(verdicts(tasks), ["ok", too_large, "Task has duplicate ID", "ok"]);
    }

    #[test]
    fn an_invalid_task_is_told_why() {
        let good = || task("t", "cpus:1");
        let limit = |value| [("cpus".to_owned(), v1::value::Scalar { value })].into();
        for (info, cause) in [
            (task("a/b", "cpus:1"), "must not contain '/'"),
            (task("live", "cpus:1"), "duplicate"),
            (task("t", ""), "no resources"),
            (task("t", "gpus:0.5"), "whole number"),
            (TaskInfo { agent_id: "other".into(), ..good() }, "names agent other"),
            (TaskInfo { command: None, ..good() }, "exactly one of"),
            (TaskInfo { limits: limit(0.5), ..good() }, "less than its request"),
            (TaskInfo { limits: limit(f64::INFINITY), ..good() }, "ok"),
        ] {
            let verdict = verdicts(vec![info]).remove(0);
            assert!(verdict.contains(cause), "{verdict}");
        }
    }
}

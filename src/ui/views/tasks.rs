//! The table of tasks, and one task.

use master::snapshot::Snapshot;
use protocol::v1::{TaskState, TaskStatus};
use protocol::wire::to_json_value;
use protocol::{Task, TaskDetails};
use serde_json::{Value, json};

use super::listing::{self, Key, Row};
use super::{Place, Query, Scene, amounts, joined, labels};
use crate::api::ApiError;

pub fn place(task: &Task) -> Place<'_> {
    Place { framework: &task.framework_id, role: &task.role, agent: &task.agent_id }
}

/// Of each framework, the ended ones come first, and the earliest of those first of all.
pub fn all(snapshot: &Snapshot) -> impl Iterator<Item = &Task> {
    let frameworks = snapshot.frameworks.iter().chain(&snapshot.completed_frameworks);
    frameworks
        .flat_map(|view| [&view.completed_tasks, &view.unreachable_tasks, &view.tasks])
        .flatten()
        .map(AsRef::as_ref)
}

/// Mesos's fourteen states, as the few that somebody on call tells apart.
pub fn standing(task: &Task) -> &'static str {
    use TaskState as State;
    match task.state {
        State::TaskStaging | State::TaskStarting => "starting",
        State::TaskRunning if task.statuses.last().is_some_and(|last| last.healthy == Some(false)) => "unhealthy",
        State::TaskRunning => "running",
        State::TaskKilling => "killing",
        State::TaskFinished => "finished",
        State::TaskKilled => "killed",
        State::TaskFailed | State::TaskError => "failed",
        State::TaskUnreachable | State::TaskUnknown => "unreachable",
        State::TaskLost | State::TaskDropped | State::TaskGone | State::TaskGoneByOperator => "lost",
    }
}

/// `None` until its first update.
pub fn changed(task: &Task) -> Option<f64> {
    task.statuses.last()?.timestamp
}

fn run_of(task: &Task) -> Option<&str> {
    task.container_id().map(|container| container.value.as_str())
}

fn message_of(task: &Task) -> Option<&str> {
    task.statuses.last()?.rest()?.message.as_deref()
}

pub fn list(scene: &Scene<'_>, query: &Query) -> Result<Value, ApiError> {
    listing::page(
        all(scene.snapshot).filter(|task| place(task).is_within(query)).map(|task| Listed(task, scene)),
        query,
    )
}

/// Unless the query names a run, an id that was used again means its latest task.
pub fn find<'a>(snapshot: &'a Snapshot, query: &Query) -> Result<&'a Task, ApiError> {
    let id = query.task.as_deref().ok_or(ApiError::Missing("task"))?;
    let fits = |task: &&Task| {
        task.id.as_str() == id
            && place(task).is_within(query)
            && query.run.as_deref().is_none_or(|run| run_of(task) == Some(run))
    };
    all(snapshot).filter(fits).last().ok_or_else(|| ApiError::NotFound(format!("task {id:?}")))
}

pub fn show(scene: &Scene<'_>, query: &Query) -> Result<Value, ApiError> {
    let task = find(scene.snapshot, query)?;
    let TaskDetails { labels: own_labels, container, user, limits, executor_id, .. } =
        task.details.as_deref().cloned().unwrap_or_default();
    let image = container.as_ref().and_then(|container| {
        let of_mesos = || Some(&container.mesos.as_ref()?.image.as_ref()?.docker.as_ref()?.name);
        container.docker.as_ref().map(|docker| &docker.image).or_else(of_mesos)
    });
    let networks = task.statuses.iter().rev().find_map(|status| status.container_status.as_ref());
    let addresses = networks.iter().flat_map(|status| &status.network_infos).flat_map(|network| &network.ip_addresses);
    let details = json!({
        "all_resources": task.resources.to_string(),
        "limits": limits.iter().map(|(name, limit)| format!("{name}:{limit}")).collect::<Vec<_>>().join("; "),
        "labels": labels(own_labels.as_ref()),
        "user": user,
        "executor_id": executor_id,
        "container_id": run_of(task),
        "image": image,
        "addresses": addresses.filter_map(|address| address.ip_address.as_deref()).collect::<Value>(),
        "history": task.statuses.iter().map(|kept| status(&kept.to_wire())).collect::<Value>(),
    });
    Ok(joined(Listed(task, scene).to_json(), details))
}

fn status(status: &TaskStatus) -> Value {
    json!({
        "state": status.state().as_str_name(),
        "time": status.timestamp,
        "source": status.source.map(|_| status.source().as_str_name()),
        "reason": status.reason.map(|_| status.reason().as_str_name()),
        "message": status.message,
        "healthy": status.healthy,
        "check": status.check_status.as_deref().map(to_json_value),
    })
}

struct Listed<'a>(&'a Task, &'a Scene<'a>);

impl Row for Listed<'_> {
    const ORDER: &'static str = "-changed";

    fn state(&self) -> &'static str {
        standing(self.0)
    }

    fn texts(&self, look_in: &mut impl FnMut(&str)) {
        let Self(task, scene) = self;
        let (owner, host) = (scene.framework_name(&task.framework_id), scene.host(&task.agent_id));
        let message = message_of(task).unwrap_or("");
        let labels = task.details.iter().filter_map(|details| details.labels.as_ref()).flat_map(|all| &all.labels);
        let own = [task.id.as_str(), &task.name, task.role.as_str(), owner, host, message, run_of(task).unwrap_or("")];
        own.into_iter().chain(labels.flat_map(|label| [label.key.as_str(), label.value()])).for_each(look_in);
    }

    fn key(&self, column: &str) -> Option<Key<'_>> {
        let Self(task, scene) = self;
        Some(match column {
            "id" => Key::Text(task.id.as_str()),
            "name" => Key::Text(&task.name),
            "state" => Key::Text(standing(task)),
            "framework" => Key::Text(scene.framework_name(&task.framework_id)),
            "host" => Key::Text(scene.host(&task.agent_id)),
            "changed" => Key::Number(changed(task).unwrap_or(f64::INFINITY)),
            "cpus" | "mem" => Key::Number(task.resources.amount(column).to_f64()),
            _ => return None,
        })
    }

    fn to_json(&self) -> Value {
        let Self(task, scene) = self;
        json!({
            "id": task.id,
            "name": task.name,
            "run": run_of(task).filter(|_| task.state.is_terminal()),
            "state": standing(task),
            "mesos_state": task.state.as_str_name(),
            "changed": changed(task),
            "message": message_of(task),
            "role": task.role,
            "resources": amounts(&task.resources.quantities()),
            "framework_id": task.framework_id,
            "framework": scene.framework_name(&task.framework_id),
            "agent_id": task.agent_id,
            "host": scene.host(&task.agent_id),
        })
    }
}

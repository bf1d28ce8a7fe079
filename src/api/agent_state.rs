//! An agent's snapshot, as its `/state` shows it.

use agent::snapshot::{ExecutorView, RunView, Snapshot};
use process::Map;
use protocol::wire::to_json_value;
use protocol::{Capability, ContainerId, Framework, MESOS_VERSION, Resources};
use serde_json::{Value, json};

use super::agent_views;
use super::legacy::{self, without_nulls};
use super::master_views::AGENT_CAPABILITIES;

/// Each with whether its end has been acknowledged, by the container of its executor.
type Tasks<'a> = Map<ContainerId, Vec<(&'a RunView, bool)>>;

pub fn state(snapshot @ Snapshot { info, total, .. }: &Snapshot) -> Value {
    let mut tasks = Tasks::default();
    for (runs, is_completed) in [(&snapshot.runs, false), (&snapshot.completed, true)] {
        runs.iter().for_each(|run| tasks.entry(run.container.top()).or_default().push((run, is_completed)));
    }
    let mut executors = Map::<_, [Vec<Value>; 2]>::default();
    for (place, views) in [&snapshot.executors, &snapshot.completed_executors].into_iter().enumerate() {
        views
            .iter()
            .for_each(|view| executors.entry(&view.framework.id).or_default()[place].push(executor(view, &tasks)));
    }
    let [frameworks, completed_frameworks] = agent_views::active_and_completed(snapshot).map(|frameworks| {
        frameworks
            .iter()
            .map(|each| framework(each, executors.swap_remove(&each.id).unwrap_or_default()))
            .collect::<Value>()
    });

    let live = snapshot.runs.iter().filter(|run| !run.task.state.is_terminal()).map(|run| &run.task.resources);
    let allocated: Resources = live.chain(snapshot.executors.iter().map(|view| &view.executor.resources)).sum();
    let unreserved = |all: &Resources| all.filter(|kind| !kind.is_reserved());
    without_nulls(json!({
        "version": MESOS_VERSION,
        "start_time": snapshot.started.seconds(),
        "id": info.id.clone().unwrap_or_default(),
        "pid": format!("slave(1)@{}", snapshot.address),
        "hostname": info.hostname,
        "capabilities": AGENT_CAPABILITIES.map(|kind| kind.as_str_name()),
        "domain": info.domain.as_ref().map(to_json_value),
        "drain_config": snapshot.drain.map(|drain| to_json_value(&drain.config)),
        "estimated_drain_start_time_seconds": snapshot.drain.map(|drain| drain.started.0.as_secs()),
        "attributes": legacy::attributes(&info.attributes),
        "resources": legacy::resources(total),
        "reserved_resources": legacy::reservations(total, legacy::resources),
        "reserved_resources_full": legacy::reservations(total, legacy::resources_in_full),
        "reserved_resources_allocated": legacy::reservations(&allocated, legacy::resources),
        "unreserved_resources": legacy::resources(&unreserved(total)),
        "unreserved_resources_full": legacy::resources_in_full(&unreserved(total)),
        "unreserved_resources_allocated": legacy::resources(&unreserved(&allocated)),
        "frameworks": frameworks,
        "completed_frameworks": completed_frameworks,
    }))
}

fn framework(
    Framework { id, info, roles, capabilities, .. }: &Framework,
    [executors, completed]: [Vec<Value>; 2],
) -> Value {
    let (roles, is_multi_role): (Vec<_>, _) =
        (roles.iter().map(|role| role.as_str()).collect(), capabilities.has(Capability::MultiRole));
    without_nulls(json!({
        "id": id,
        "name": info.name,
        "user": info.user,
        "failover_timeout": info.failover_timeout(),
        "checkpoint": info.checkpoint(),
        "hostname": info.hostname(),
        "principal": info.principal,
        "role": roles.first().filter(|_| !is_multi_role),
        "roles": Some(&roles).filter(|_| is_multi_role),
        "executors": executors,
        "completed_executors": completed,
    }))
}

#[expect(deprecated, reason = "Mesos still shows `source`")]
fn executor(ExecutorView { executor, container, sandbox, .. }: &ExecutorView, tasks: &Tasks<'_>) -> Value {
    let (mut held, [mut running, mut queued, mut ended]) = (executor.resources.clone(), <[Vec<Value>; 3]>::default());
    for (run, is_completed) in tasks.get(container).into_iter().flatten() {
        if *is_completed || run.task.state.is_terminal() {
            ended.push(legacy::task(&run.task));
        } else {
            held += &run.task.resources;
            if run.is_queued { &mut queued } else { &mut running }.push(legacy::task(&run.task));
        }
    }
    without_nulls(json!({
        "id": executor.id(),
        "name": executor.info.name(),
        "source": executor.info.source.as_deref().unwrap_or_default(),
        "container": container,
        "directory": sandbox.to_string_lossy(),
        "resources": legacy::resources(&held),
        "role": executor.role.as_str(),
        "labels": legacy::labels(executor.info.labels.as_ref()),
        "type": executor.info.r#type.map(|_| executor.info.r#type().as_str_name()),
        "tasks": running,
        "queued_tasks": queued,
        "completed_tasks": ended,
    }))
}

//! An agent's snapshot, as its `/state` shows it.

use agent::snapshot::{ExecutorView, RunView, Snapshot};
use process::Map;
use protocol::{ContainerId, Resources};

use super::agent_sight::AgentSight;
use super::json::Json;
use super::master_views::AGENT_CAPABILITIES;
use super::sight::grouped;
use super::{Settings, legacy};

/// The tasks that have not been acknowledged and those that have, by the container of their executor.
type Tasks<'a> = [Map<ContainerId, Vec<&'a RunView>>; 2];

pub fn state(json: &mut Json<'_>, sight: &AgentSight, settings: &Settings) {
    let AgentSight { snapshot: snapshot @ Snapshot { info, total, .. }, approver, allocated, .. } = sight;
    json.object(|json| {
        legacy::daemon(json, settings, approver);
        json.field("start_time", snapshot.started.seconds());
        json.field("id", info.id.clone().unwrap_or_default());
        json.field("pid", format!("slave(1)@{}", snapshot.address));
        json.field("hostname", &info.hostname);
        json.optional("master_hostname", settings.flags.get("master").and_then(|master| host_of(master)));
        json.field("capabilities", AGENT_CAPABILITIES.map(|kind| kind.as_str_name()));
        json.message("domain", info.domain.as_ref());
        json.message("drain_config", snapshot.drain.as_ref().map(|drain| &drain.config));
        json.optional("estimated_drain_start_time_seconds", snapshot.drain.map(|drain| drain.started.0.as_secs()));
        json.field("attributes", legacy::attributes(&info.attributes));
        json.field("resources", legacy::resources(total));
        let (visible, unreserved) = (approver.visible(total), legacy::unreserved(total));
        json.field("reserved_resources", legacy::reservations(&visible, legacy::resources));
        json.field("reserved_resources_full", legacy::reservations(&visible, legacy::resources_in_full));
        json.field(
            "reserved_resources_allocated",
            legacy::reservations(&approver.visible(allocated), legacy::resources),
        );
        json.field("unreserved_resources", legacy::resources(&unreserved));
        json.field("unreserved_resources_full", legacy::resources_in_full(&unreserved));
        json.field("unreserved_resources_allocated", legacy::resources(&legacy::unreserved(allocated)));
        json.key("resource_providers").list(&snapshot.providers, |json, provider| {
            json.object(|json| {
                json.message("resource_provider_info", Some(provider));
                json.field(
                    "total_resources",
                    legacy::resources_in_full(&visible.filter(|kind| kind.provider == provider.id)),
                );
            });
        });
        frameworks(json, sight);
    });
}

/// `None` if `--master` does not name the master itself.
fn host_of(master: &str) -> Option<String> {
    crate::client::parse_address(master).ok()?.host_str().map(str::to_owned)
}

fn frameworks(json: &mut Json<'_>, AgentSight { snapshot, frameworks, .. }: &AgentSight) {
    let tasks = [&snapshot.runs, &snapshot.completed].map(|runs| grouped(runs, |run| run.container.top()));
    let executors =
        [&snapshot.executors, &snapshot.completed_executors].map(|all| grouped(all, |view| &view.framework.id));
    for (name, frameworks) in ["frameworks", "completed_frameworks"].into_iter().zip(frameworks) {
        json.key(name).list(frameworks, |json, framework| {
            json.object(|json| {
                json.field("id", &framework.id);
                json.field("name", &framework.info.name);
                json.field("hostname", framework.info.hostname());
                legacy::framework_terms(json, framework);
                for (name, all) in ["executors", "completed_executors"].into_iter().zip(&executors) {
                    json.key(name)
                        .list(all.get(&framework.id).into_iter().flatten(), |json, view| executor(json, view, &tasks));
                }
            });
        });
    }
}

#[expect(deprecated, reason = "Mesos still shows `source`")]
fn executor(json: &mut Json<'_>, ExecutorView { executor, container, sandbox, .. }: &ExecutorView, tasks: &Tasks<'_>) {
    let [open, completed] = tasks.each_ref().map(|tasks| tasks.get(container).into_iter().flatten().copied());
    let (mut ended, live): (Vec<&RunView>, Vec<_>) = open.partition(|run| run.task.state.is_terminal());
    ended.extend(completed);
    let held: Resources = live.iter().map(|run| &run.task.resources).chain([&executor.resources]).sum();
    let (queued, running): (Vec<_>, Vec<_>) = live.into_iter().partition(|run| run.is_queued);
    json.object(|json| {
        json.field("id", executor.id());
        json.field("source", executor.info.source.as_deref().unwrap_or_default());
        json.field("container", container);
        json.field("directory", sandbox.to_string_lossy());
        json.field("resources", legacy::resources(&held));
        legacy::executor_terms(json, executor);
        for (name, runs) in [("tasks", running), ("queued_tasks", queued), ("completed_tasks", ended)] {
            json.key(name).list(runs, |json, run| legacy::task(json, &run.task));
        }
    });
}

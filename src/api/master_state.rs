//! The master's older endpoints that only read: `/state` and its parts.

use std::sync::Arc;

use master::snapshot::{AgentView, FrameworkView, OfferView, Snapshot};
use process::{Map, Set};
use protocol::v1::master::response::GetMaster;
use protocol::v1::{self, TaskState};
use protocol::{AgentId, Executor, FrameworkId, MESOS_VERSION, Task};
use serde::Deserialize;

use super::json::Json;
use super::master_views::{AGENT_CAPABILITIES, Allocations};
use super::sight::{Sight, Usage, all_tasks, grouped};
use super::{Settings, legacy};

const DEFAULT_LIMIT: usize = 100;

/// The query that these endpoints take. Like Mesos, they pass over what makes no sense.
#[derive(Default, Deserialize)]
pub struct Selection {
    slave_id: Option<AgentId>,
    framework_id: Option<FrameworkId>,
    task_id: Option<String>,
    order: Option<String>,
    offset: Option<String>,
    limit: Option<String>,
}

pub fn state(json: &mut Json<'_>, sight: &Sight, master: &GetMaster, settings: &Settings) {
    let (info, Snapshot { agents, awaited_agents, .. }) =
        (master.master_info.clone().unwrap_or_default(), &sight.snapshot);
    let active = agents.iter().filter(|agent| agent.active).count();
    json.object(|json| {
        legacy::daemon(json, settings, &sight.approver);
        json.optional("start_time", master.start_time);
        json.optional("elected_time", master.elected_time);
        identity(json, &info);
        json.key("capabilities").list(&info.capabilities, |json, each| json.value(each.r#type().as_str_name()));
        // A master that does not lead sends its callers on.
        json.field("leader", info.pid());
        json.key("leader_info").object(|json| identity(json, &info));
        json.field("activated_slaves", active as f64);
        json.field("deactivated_slaves", (agents.len() - active) as f64);
        json.field("unreachable_slaves", sight.snapshot.unreachable_agents.len() as f64);
        let usage = sight.usage_by(|holding| holding.agent);
        json.key("slaves").list(agents, |json, view| json.object(|json| agent(json, sight, view, &usage)));
        json.key("recovered_slaves").list(awaited_agents, |json, info| json.object(|json| agent_info(json, info)));
        framework_lists(json, sight, None);
        json.field("orphan_tasks", [(); 0]);
    });
}

pub fn summary(json: &mut Json<'_>, sight: &Sight, master: &GetMaster, settings: &Settings) {
    let (mut on_agents, mut of_frameworks) = (Map::<_, Census<_>>::default(), Map::<_, Census<_>>::default());
    for task in sight.snapshot.frameworks.iter().flat_map(all_tasks) {
        on_agents.entry(&task.agent_id).or_default().count(task, &task.framework_id);
        of_frameworks.entry(&task.framework_id).or_default().count(task, &task.agent_id);
    }
    json.object(|json| {
        json.optional("hostname", master.master_info.as_ref().map(v1::MasterInfo::hostname));
        json.optional("cluster", settings.flags.get("cluster"));
        let usage = sight.usage_by(|holding| holding.agent);
        json.key("slaves").list(&sight.snapshot.agents, |json, view| {
            json.object(|json| {
                agent(json, sight, view, &usage);
                on_agents.swap_remove(&view.id).unwrap_or_default().write(json, "framework_ids");
            });
        });
        let usage = sight.usage_by(|holding| holding.framework);
        json.key("frameworks").list(&sight.snapshot.frameworks, |json, view| {
            json.object(|json| {
                framework_summary(json, view, &usage.get(&view.framework.id).cloned().unwrap_or_default());
                of_frameworks.swap_remove(&view.framework.id).unwrap_or_default().write(json, "slave_ids");
            });
        });
    });
}

pub fn agents(json: &mut Json<'_>, sight: &Sight, Selection { slave_id: chosen, .. }: &Selection) {
    let (usage, by_role) = (sight.usage_by(|holding| holding.agent), Allocations::by(sight, |it| it.agent));
    let agents = sight.snapshot.agents.iter().filter(|view| chosen.as_ref().is_none_or(|id| *id == view.id));
    let awaited = sight.snapshot.awaited_agents.iter().filter(|info| chosen.is_none() || info.id == *chosen);
    json.object(|json| {
        json.key("slaves").list(agents, |json, view| {
            json.object(|json| {
                agent(json, sight, view, &usage);
                let total = sight.visible(&view.total);
                json.field("reserved_resources_full", legacy::reservations(&total, legacy::resources_in_full));
                json.field("unreserved_resources_full", legacy::resources_in_full(&legacy::unreserved(&total)));
                let (used, offered) = by_role.of(&&view.id);
                json.messages("used_resources_full", &used);
                json.messages("offered_resources_full", &offered);
            });
        });
        json.key("recovered_slaves").list(awaited, |json, info| json.object(|json| agent_info(json, info)));
    });
}

pub fn frameworks(json: &mut Json<'_>, sight: &Sight, selection: &Selection) {
    json.object(|json| framework_lists(json, sight, selection.framework_id.as_ref()));
}

/// By the time of their first status, the newest first unless asked otherwise.
pub fn tasks(
    json: &mut Json<'_>,
    sight: &Sight,
    Selection { framework_id, task_id, order, offset, limit, .. }: &Selection,
) {
    let views = sight.all_frameworks().filter(|view| framework_id.as_ref().is_none_or(|id| *id == view.framework.id));
    let chosen = views.flat_map(all_tasks).filter(|task| task_id.as_ref().is_none_or(|id| id == task.id.as_str()));
    let began = |task: &Task| task.statuses.first().map_or(f64::NEG_INFINITY, |first| first.timestamp.unwrap_or(0.0));
    let mut tasks: Vec<_> = chosen.map(|task| (began(task), task)).collect();
    tasks.sort_by(|(a, _), (b, _)| a.total_cmp(b));
    if order.as_deref() != Some("asc") {
        tasks.reverse();
    }
    // Clients ask for all with a limit of -1.
    let number =
        |text: &Option<String>| Some(usize::try_from(text.as_ref()?.parse::<i64>().ok()?).unwrap_or(usize::MAX));
    let page = tasks.into_iter().skip(number(offset).unwrap_or(0)).take(number(limit).unwrap_or(DEFAULT_LIMIT));
    json.object(|json| json.key("tasks").list(page, |json, (_, task)| legacy::task(json, task)));
}

fn identity(json: &mut Json<'_>, info: &v1::MasterInfo) {
    json.field("id", &info.id);
    json.field("pid", info.pid());
    json.field("hostname", info.hostname());
    json.field("port", info.port);
    json.message("domain", info.domain.as_ref());
}

fn agent_info(json: &mut Json<'_>, info: &v1::AgentInfo) {
    json.optional("id", info.id.as_ref());
    json.field("hostname", &info.hostname);
    json.field("port", info.port());
    json.field("attributes", legacy::attributes(&info.attributes));
    json.message("domain", info.domain.as_ref());
}

fn agent(json: &mut Json<'_>, sight: &Sight, view: &AgentView, usage: &Map<&AgentId, Usage>) {
    let Usage { used, offered } = usage.get(&view.id).cloned().unwrap_or_default();
    agent_info(json, &view.host.info);
    json.field("pid", format!("slave(1)@{}", view.host.address));
    json.field("registered_time", view.registered.seconds());
    json.optional("reregistered_time", view.reregistered.map(|time| time.seconds()));
    json.field("resources", legacy::resources(&view.total));
    json.field("used_resources", legacy::resources(&used));
    json.field("offered_resources", legacy::resources(&offered));
    json.field("reserved_resources", legacy::reservations(&sight.visible(&view.total), legacy::resources));
    json.field("unreserved_resources", legacy::resources(&legacy::unreserved(&view.total)));
    json.field("active", view.active);
    json.field("deactivated", view.deactivated);
    json.message("drain_info", view.drain.as_ref());
    json.optional("estimated_drain_start_time_seconds", view.drain_started.map(|time| time.seconds()));
    json.field("version", MESOS_VERSION);
    json.field("capabilities", AGENT_CAPABILITIES.map(|kind| kind.as_str_name()));
}

fn framework_lists(json: &mut Json<'_>, sight: &Sight, chosen: Option<&FrameworkId>) {
    let Snapshot { frameworks, completed_frameworks, executors, offers, .. } = &sight.snapshot;
    let usage = sight.usage_by(|holding| holding.framework);
    let (executors, offers) =
        (grouped(executors, |it| &it.framework_id), grouped(offers, |it| &it.holder.framework_id));
    for (name, views) in [("frameworks", frameworks), ("completed_frameworks", completed_frameworks)] {
        let views = views.iter().filter(|view| chosen.is_none_or(|id| *id == view.framework.id));
        json.key(name).list(views, |json, view| {
            let id = &view.framework.id;
            json.object(|json| {
                framework(json, view, &usage.get(id).cloned().unwrap_or_default());
                json.key("offers").list(offers.get(id).into_iter().flatten(), |json, it| offer(json, it));
                json.key("executors").list(executors.get(id).into_iter().flatten(), |json, it| executor(json, it));
            });
        });
    }
    json.field("unregistered_frameworks", [(); 0]);
}

fn framework_summary(json: &mut Json<'_>, view: &FrameworkView, usage: &Usage) {
    let info = &view.framework.info;
    json.field("id", &view.framework.id);
    json.field("name", &info.name);
    json.field("used_resources", legacy::resources(&usage.used));
    json.field("offered_resources", legacy::resources(&usage.offered));
    json.key("capabilities").list(&info.capabilities, |json, each| json.value(each.r#type().as_str_name()));
    json.field("hostname", info.hostname());
    json.field("webui_url", info.webui_url());
    json.optional("pid", view.pid.as_ref());
    json.field("active", view.active);
    json.field("connected", view.connected);
    json.field("recovered", view.recovered);
}

fn framework(json: &mut Json<'_>, view: &FrameworkView, usage: &Usage) {
    framework_summary(json, view, usage);
    legacy::framework_terms(json, &view.framework);
    json.field("registered_time", view.registered.unwrap_or_default().seconds());
    json.optional("reregistered_time", view.reregistered.map(|time| time.seconds()));
    json.field("unregistered_time", view.unregistered.unwrap_or_default().seconds());
    json.field("resources", legacy::resources(&(usage.used.clone() + &usage.offered)));
    legacy::labels(json, view.framework.info.labels.as_ref());
    json.message("offer_constraints", Some(&view.constraints.as_deref().cloned().unwrap_or_default()));
    let lists: [(_, &[Arc<Task>]); 3] = [
        ("tasks", &view.tasks),
        ("unreachable_tasks", &view.unreachable_tasks),
        ("completed_tasks", &view.completed_tasks),
    ];
    lists.into_iter().for_each(|(name, tasks)| json.key(name).list(tasks, |json, task| legacy::task(json, task)));
}

fn offer(json: &mut Json<'_>, OfferView { id, holder, resources, .. }: &OfferView) {
    json.object(|json| {
        json.field("id", id);
        json.field("framework_id", &holder.framework_id);
        json.key("allocation_info").object(|json| json.field("role", &holder.role));
        json.field("slave_id", &holder.agent_id);
        json.field("resources", legacy::resources(resources));
    });
}

fn executor(json: &mut Json<'_>, executor: &Executor) {
    let command = executor.info.command.clone().unwrap_or_default();
    json.object(|json| {
        json.field("executor_id", executor.id());
        json.field("framework_id", &executor.framework_id);
        json.field("slave_id", &executor.agent_id);
        json.field("resources", legacy::resources(&executor.resources));
        legacy::executor_terms(json, executor);
        json.key("command").object(|json| {
            json.optional("shell", command.shell);
            json.optional("value", command.value.as_ref());
            json.field("argv", &command.arguments);
            json.message("environment", command.environment.as_ref());
            json.key("uris").list(&command.uris, |json, uri| {
                json.value(serde_json::json!({"value": uri.value, "executable": uri.executable()}));
            });
        });
    });
}

/// The tasks of a framework and the agents that they are on, or the tasks of an agent and their frameworks.
struct Census<'a, Id> {
    states: [usize; COUNTED.len()],
    others: Set<&'a Id>,
}

const COUNTED: [TaskState; 10] = {
    use TaskState::*;
    [
        TaskStaging,
        TaskStarting,
        TaskRunning,
        TaskKilling,
        TaskFinished,
        TaskKilled,
        TaskFailed,
        TaskLost,
        TaskError,
        TaskUnreachable,
    ]
};

impl<Id> Default for Census<'_, Id> {
    fn default() -> Self {
        Self { states: Default::default(), others: Set::default() }
    }
}

impl<'a, Id: std::hash::Hash + Eq + serde::Serialize> Census<'a, Id> {
    fn count(&mut self, task: &Task, other: &'a Id) {
        COUNTED.iter().position(|state| *state == task.state).into_iter().for_each(|place| self.states[place] += 1);
        self.others.insert(other);
    }

    fn write(self, json: &mut Json<'_>, others: &'static str) {
        COUNTED.iter().zip(self.states).for_each(|(state, count)| json.field(state.as_str_name(), count));
        json.key(others).list(self.others, |json, id| json.value(id));
    }
}

//! The master's snapshot, as the operator API shows it.

use std::hash::Hash;
use std::sync::Arc;

use master::snapshot::{AgentView, FrameworkView, Snapshot};
use process::Map;
use protocol::authorization::Approver;
use protocol::operation::Operation;
use protocol::resources::Format;
use protocol::v1::agent_info::{Capability, capability};
use protocol::v1::master::response::{
    GetAgents, GetExecutors, GetFrameworks, GetOperations, GetQuota, GetRoles, GetState, GetTasks, GetWeights,
    get_agents, get_executors, get_frameworks,
};
use protocol::v1::master::{Response, call::Type};
use protocol::wire::Writer;
use protocol::{MESOS_VERSION, Resources, Role, Task, TaskEncoder, v1};

use super::role_views as roles;
use super::sight::{Holding, Sight, Usage, grouped};

pub const AGENT_CAPABILITIES: [capability::Type; 8] = [
    capability::Type::MultiRole,
    capability::Type::HierarchicalRole,
    capability::Type::ReservationRefinement,
    capability::Type::ResourceProvider,
    capability::Type::ResizeVolume,
    capability::Type::AgentOperationFeedback,
    capability::Type::AgentDraining,
    capability::Type::TaskResourceLimits,
];

pub fn respond(call: Type, sight @ Sight { snapshot, .. }: &Sight) -> Response {
    let none = Response::default;
    match call {
        Type::GetOperations => Response {
            get_operations: Some(GetOperations {
                operations: snapshot.operations.iter().map(Operation::to_wire).collect(),
            }),
            ..none()
        },
        Type::GetRoles => Response { get_roles: Some(GetRoles { roles: roles::roles(sight) }), ..none() },
        Type::GetWeights => {
            Response { get_weights: Some(GetWeights { weight_infos: roles::weights(sight) }), ..none() }
        }
        Type::GetQuota => Response { get_quota: Some(GetQuota { status: roles::quotas(sight) }), ..none() },
        _ => state_or_part(call, sight),
    }
}

fn state_or_part(call: Type, sight @ Sight { snapshot, .. }: &Sight) -> Response {
    let wants = |part| call == part || call == Type::GetState;
    let list = |of| tasks(snapshot, of).map(Task::to_wire).collect();
    let state = GetState {
        get_tasks: wants(Type::GetTasks).then(|| {
            let [tasks, completed_tasks, unreachable_tasks] = TASK_LISTS.map(|(_, of)| list(of));
            GetTasks { tasks, completed_tasks, unreachable_tasks, ..GetTasks::default() }
        }),
        get_executors: wants(Type::GetExecutors)
            .then(|| GetExecutors { executors: executors(snapshot).collect(), ..GetExecutors::default() }),
        get_frameworks: wants(Type::GetFrameworks).then(|| {
            let in_full = framework_in_full(sight);
            GetFrameworks {
                frameworks: snapshot.frameworks.iter().map(&in_full).collect(),
                completed_frameworks: snapshot.completed_frameworks.iter().map(&in_full).collect(),
                ..GetFrameworks::default()
            }
        }),
        get_agents: wants(Type::GetAgents)
            .then(|| GetAgents { agents: agents(sight).collect(), recovered_agents: awaited_agents(sight).collect() }),
    };
    if call == Type::GetState {
        return Response { get_state: Some(state), ..Response::default() };
    }
    let GetState { get_tasks, get_executors, get_frameworks, get_agents } = state;
    Response { get_tasks, get_executors, get_frameworks, get_agents, ..Response::default() }
}

/// Whether the answer to a call grows with the cluster, and so had better be [written](write_state_or_part) than built.
pub fn is_state_or_part(call: Type) -> bool {
    matches!(call, Type::GetState | Type::GetTasks | Type::GetExecutors | Type::GetFrameworks | Type::GetAgents)
}

/// The fields that [`respond`] would set.
pub fn write_state_or_part(out: &mut Writer, call: Type, sight: &Sight) {
    if call == Type::GetState {
        let parts = [Type::GetTasks, Type::GetExecutors, Type::GetFrameworks, Type::GetAgents];
        out.message("get_state", |out| parts.into_iter().for_each(|part| write_part(out, part, sight)));
    } else {
        write_part(out, call, sight);
    }
}

fn write_part(out: &mut Writer, part: Type, sight @ Sight { snapshot, .. }: &Sight) {
    match part {
        Type::GetTasks => out.message("get_tasks", |out| {
            let mut encoder = TaskEncoder::default();
            for (name, of) in TASK_LISTS {
                out.list(name, tasks(snapshot, of), |task, bytes| encoder.encode(task, bytes));
            }
        }),
        Type::GetExecutors => out.message("get_executors", |out| out.messages("executors", executors(snapshot))),
        Type::GetFrameworks => out.message("get_frameworks", |out| {
            let in_full = framework_in_full(sight);
            out.messages("frameworks", snapshot.frameworks.iter().map(&in_full));
            out.messages("completed_frameworks", snapshot.completed_frameworks.iter().map(&in_full));
        }),
        Type::GetAgents => out.message("get_agents", |out| {
            out.messages("agents", agents(sight));
            out.messages("recovered_agents", awaited_agents(sight));
        }),
        _ => {}
    }
}

/// What each agent or framework uses and is offered, summed by agent and role, in the roles that may be viewed.
pub struct Allocations<'a, K> {
    sight: &'a Sight,
    sums: Map<K, Vec<(&'a Role, Usage)>>,
}

impl<'a, K: Hash + Eq> Allocations<'a, K> {
    pub fn by(sight: &'a Sight, key: impl Fn(&Holding<'a>) -> K) -> Self {
        let mut sums = Map::<K, Vec<_>>::default();
        for ((key, _, role), usage) in sight.usage_by(|holding| (key(holding), holding.agent, holding.role)) {
            if sight.approver.sees_role(role) {
                sums.entry(key).or_insert_with(|| Vec::with_capacity(1)).push((role, usage));
            }
        }
        Self { sight, sums }
    }

    /// What is used, and what is offered.
    pub fn of(&self, key: &K) -> (Vec<v1::Resource>, Vec<v1::Resource>) {
        let list = |part: fn(&Usage) -> &Resources| {
            let sums = self.sums.get(key).into_iter().flatten();
            sums.flat_map(|(role, usage)| self.sight.visible(part(usage)).to_wire(Format::Endpoint, Some(role)))
                .collect()
        };
        (list(|usage| &usage.used), list(|usage| &usage.offered))
    }
}

type TaskList = fn(&FrameworkView) -> &Vec<Arc<Task>>;

/// In the order of their fields' numbers.
const TASK_LISTS: [(&str, TaskList); 3] = [
    ("tasks", |view| &view.tasks),
    ("completed_tasks", |view| &view.completed_tasks),
    ("unreachable_tasks", |view| &view.unreachable_tasks),
];

fn tasks(snapshot: &Snapshot, of: TaskList) -> impl Iterator<Item = &Task> {
    snapshot.frameworks.iter().chain(&snapshot.completed_frameworks).flat_map(of).map(AsRef::as_ref)
}

/// The master does not count a command task's executor.
fn executors(snapshot: &Snapshot) -> impl Iterator<Item = get_executors::Executor> {
    snapshot.executors.iter().map(|executor| get_executors::Executor {
        executor_info: executor.to_wire(Format::Endpoint),
        agent_id: executor.agent_id.clone(),
    })
}

/// Without what is allocated and offered.
pub fn agent(view: &AgentView, approver: &Approver) -> get_agents::Agent {
    let total = approver.visible(&view.total);
    let provider = |info: &v1::ResourceProviderInfo| get_agents::agent::ResourceProvider {
        resource_provider_info: info.clone(),
        total_resources: total.filter(|kind| kind.provider == info.id).to_wire(Format::Endpoint, None),
    };
    get_agents::Agent {
        agent_info: approver.visible_info(view.host.full_info()),
        active: view.active,
        deactivated: Some(view.deactivated),
        drain_info: view.drain,
        estimated_drain_start_time: view.drain_started.map(Into::into),
        version: MESOS_VERSION.to_owned(),
        pid: Some(format!("slave(1)@{}", view.host.address)),
        registered_time: Some(view.registered.into()),
        reregistered_time: view.reregistered.map(Into::into),
        total_resources: total.to_wire(Format::Endpoint, None),
        capabilities: AGENT_CAPABILITIES.map(|kind| Capability { r#type: Some(kind.into()) }).into(),
        resource_providers: view.host.providers.iter().map(provider).collect(),
        ..get_agents::Agent::default()
    }
}

fn agents(sight @ Sight { snapshot, approver, .. }: &Sight) -> impl Iterator<Item = get_agents::Agent> {
    let allocations = Allocations::by(sight, |holding| holding.agent);
    snapshot.agents.iter().map(move |view| {
        let (allocated_resources, offered_resources) = allocations.of(&&view.id);
        get_agents::Agent { allocated_resources, offered_resources, ..agent(view, approver) }
    })
}

fn awaited_agents(Sight { snapshot, approver, .. }: &Sight) -> impl Iterator<Item = v1::AgentInfo> {
    snapshot.awaited_agents.iter().map(|info| approver.visible_info(info.clone()))
}

/// Without its offers, and what is allocated and offered.
pub fn framework(view: &FrameworkView) -> get_frameworks::Framework {
    get_frameworks::Framework {
        framework_info: view.framework.info.clone(),
        active: view.active,
        connected: view.connected,
        recovered: view.recovered,
        registered_time: view.registered.map(Into::into),
        reregistered_time: view.reregistered.or(view.registered).map(Into::into),
        unregistered_time: view.unregistered.map(Into::into),
        offer_constraints: Some(view.constraints.as_deref().cloned().unwrap_or_default()),
        ..get_frameworks::Framework::default()
    }
}

fn framework_in_full<'a>(
    sight @ Sight { snapshot, .. }: &'a Sight,
) -> impl Fn(&'a FrameworkView) -> get_frameworks::Framework {
    let hosts: Map<_, _> = snapshot.agents.iter().map(|agent| (&agent.id, &agent.host)).collect();
    let offers = grouped(&snapshot.offers, |offer| &offer.holder.framework_id);
    let inverse_offers = grouped(&snapshot.inverse_offers, |offer| &offer.framework_id);
    let allocations = Allocations::by(sight, |holding| holding.framework);
    move |view| {
        let (allocated_resources, offered_resources) = allocations.of(&&view.framework.id);
        let offers = offers.get(&view.framework.id).into_iter().flatten();
        get_frameworks::Framework {
            inverse_offers: inverse_offers.get(&view.framework.id).into_iter().flatten().copied().cloned().collect(),
            offers: offers.map(|offer| offer.to_wire(&view.framework, hosts[&offer.holder.agent_id])).collect(),
            allocated_resources,
            offered_resources,
            ..framework(view)
        }
    }
}

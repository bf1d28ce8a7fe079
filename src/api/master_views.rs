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
use protocol::{Executor, MESOS_VERSION, Task, v1};

use super::role_views as roles;
use super::sight::{Holding, Sight, grouped};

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
    let state = GetState {
        get_tasks: wants(Type::GetTasks).then(|| tasks(snapshot)),
        get_executors: wants(Type::GetExecutors).then(|| executors(snapshot)),
        get_frameworks: wants(Type::GetFrameworks).then(|| frameworks(sight)),
        get_agents: wants(Type::GetAgents).then(|| agents(sight)),
    };
    if call == Type::GetState {
        return Response { get_state: Some(state), ..Response::default() };
    }
    let GetState { get_tasks, get_executors, get_frameworks, get_agents } = state;
    Response { get_tasks, get_executors, get_frameworks, get_agents, ..Response::default() }
}

/// What each agent or framework uses and is offered, summed by agent and role, in the roles that may be viewed.
pub fn allocations<'a, K: Hash + Eq>(sight: &'a Sight, key: impl Fn(&Holding<'a>) -> K) -> Map<K, Allocated> {
    let mut all = Map::<K, Allocated>::default();
    for ((key, _, role), usage) in sight.usage_by(|holding| (key(holding), holding.agent, holding.role)) {
        if sight.approver.sees_role(role) {
            let (used, offered) = all.entry(key).or_default();
            used.extend(sight.visible(&usage.used).to_wire(Format::Endpoint, Some(role)));
            offered.extend(sight.visible(&usage.offered).to_wire(Format::Endpoint, Some(role)));
        }
    }
    all
}

type Allocated = (Vec<v1::Resource>, Vec<v1::Resource>);

fn tasks(snapshot: &Snapshot) -> GetTasks {
    let list = |of: fn(&FrameworkView) -> &Vec<Arc<Task>>| {
        snapshot
            .frameworks
            .iter()
            .chain(&snapshot.completed_frameworks)
            .flat_map(of)
            .map(|task| task.to_wire())
            .collect()
    };
    GetTasks {
        tasks: list(|view| &view.tasks),
        unreachable_tasks: list(|view| &view.unreachable_tasks),
        completed_tasks: list(|view| &view.completed_tasks),
        ..GetTasks::default()
    }
}

/// The master does not count a command task's executor.
fn executors(snapshot: &Snapshot) -> GetExecutors {
    let executor = |executor: &Arc<Executor>| get_executors::Executor {
        executor_info: executor.to_wire(Format::Endpoint),
        agent_id: executor.agent_id.clone(),
    };
    GetExecutors { executors: snapshot.executors.iter().map(executor).collect(), ..GetExecutors::default() }
}

/// Without what is allocated and offered.
pub fn agent(view: &AgentView, approver: &Approver) -> get_agents::Agent {
    let total = approver.visible(&view.total);
    let provider = |info: &v1::ResourceProviderInfo| get_agents::agent::ResourceProvider {
        resource_provider_info: info.clone(),
        total_resources: total.filter(|kind| kind.provider == info.id).to_wire(Format::Endpoint, None),
    };
    get_agents::Agent {
        agent_info: approver.visible_info(&view.host.info),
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

fn agents(sight @ Sight { snapshot, approver, .. }: &Sight) -> GetAgents {
    let mut allocations = allocations(sight, |holding| holding.agent);
    let in_full = |view: &AgentView| {
        let (allocated_resources, offered_resources) = allocations.swap_remove(&view.id).unwrap_or_default();
        get_agents::Agent { allocated_resources, offered_resources, ..agent(view, approver) }
    };
    GetAgents {
        agents: snapshot.agents.iter().map(in_full).collect(),
        recovered_agents: snapshot.awaited_agents.iter().map(|info| approver.visible_info(info)).collect(),
    }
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

fn frameworks(sight @ Sight { snapshot, .. }: &Sight) -> GetFrameworks {
    let hosts: Map<_, _> = snapshot.agents.iter().map(|agent| (&agent.id, &agent.host)).collect();
    let offers = grouped(&snapshot.offers, |offer| &offer.holder.framework_id);
    let inverse_offers = grouped(&snapshot.inverse_offers, |offer| &offer.framework_id);
    let allocations = allocations(sight, |holding| holding.framework);
    let in_full = |view: &FrameworkView| {
        let (allocated_resources, offered_resources) = allocations.get(&view.framework.id).cloned().unwrap_or_default();
        let offers = offers.get(&view.framework.id).into_iter().flatten();
        get_frameworks::Framework {
            inverse_offers: inverse_offers.get(&view.framework.id).into_iter().flatten().copied().cloned().collect(),
            offers: offers.map(|offer| offer.to_wire(&view.framework, hosts[&offer.holder.agent_id])).collect(),
            allocated_resources,
            offered_resources,
            ..framework(view)
        }
    };
    GetFrameworks {
        frameworks: snapshot.frameworks.iter().map(in_full).collect(),
        completed_frameworks: snapshot.completed_frameworks.iter().map(in_full).collect(),
        ..GetFrameworks::default()
    }
}

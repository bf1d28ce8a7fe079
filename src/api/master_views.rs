//! The master's snapshot, as the operator API shows it.

use std::collections::BTreeMap;
use std::sync::Arc;

use master::snapshot::{AgentView, FrameworkView, Snapshot};
use process::Map;
use protocol::resources::Format;
use protocol::v1::agent_info::{Capability, capability};
use protocol::v1::master::response::{
    GetAgents, GetExecutors, GetFrameworks, GetOperations, GetQuota, GetRoles, GetState, GetTasks, GetWeights,
    get_agents, get_executors, get_frameworks,
};
use protocol::v1::master::{Response, call::Type};
use protocol::{AgentId, Executor, MESOS_VERSION, Resources, Role, Task, v1};

use protocol::operation::Operation;

use super::roles;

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

pub fn respond(call: Type, snapshot: &Snapshot) -> Response {
    let none = Response::default;
    match call {
        Type::GetOperations => Response {
            get_operations: Some(GetOperations {
                operations: snapshot.operations.iter().map(Operation::to_wire).collect(),
            }),
            ..none()
        },
        Type::GetRoles => Response { get_roles: Some(GetRoles { roles: roles::roles(snapshot) }), ..none() },
        Type::GetWeights => {
            Response { get_weights: Some(GetWeights { weight_infos: roles::weights(snapshot) }), ..none() }
        }
        Type::GetQuota => Response { get_quota: Some(GetQuota { status: roles::quotas(snapshot) }), ..none() },
        _ => state_or_part(call, snapshot),
    }
}

fn state_or_part(call: Type, snapshot: &Snapshot) -> Response {
    let wants = |part| call == part || call == Type::GetState;
    let state = GetState {
        get_tasks: wants(Type::GetTasks).then(|| tasks(snapshot)),
        get_executors: wants(Type::GetExecutors).then(|| executors(snapshot)),
        get_frameworks: wants(Type::GetFrameworks).then(|| frameworks(snapshot)),
        get_agents: wants(Type::GetAgents).then(|| agents(snapshot)),
    };
    if call == Type::GetState {
        return Response { get_state: Some(state), ..Response::default() };
    }
    let GetState { get_tasks, get_executors, get_frameworks, get_agents } = state;
    Response { get_tasks, get_executors, get_frameworks, get_agents, ..Response::default() }
}

/// Resources summed by the agent that they are on and the role that they are allocated to.
#[derive(Default)]
struct Allocations<'a>(BTreeMap<(&'a AgentId, &'a Role), Resources>);

impl<'a> Allocations<'a> {
    fn add(&mut self, agent: &'a AgentId, role: &'a Role, resources: &Resources) {
        *self.0.entry((agent, role)).or_default() += resources;
    }

    fn add_task(&mut self, task: &'a Task) {
        if !task.state.is_terminal() {
            self.add(&task.agent_id, &task.role, &task.resources);
        }
    }

    fn add_executor(&mut self, executor: &'a Executor) {
        self.add(&executor.agent_id, &executor.role, &executor.resources);
    }

    fn to_wire(&self) -> Vec<v1::Resource> {
        self.0.iter().flat_map(|((_, role), resources)| resources.to_wire(Format::Endpoint, Some(role))).collect()
    }
}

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

fn agents(snapshot: &Snapshot) -> GetAgents {
    let (mut used, mut offered) = (Map::<_, Allocations>::default(), Map::<_, Allocations>::default());
    for task in snapshot.frameworks.iter().flat_map(|view| &view.tasks) {
        used.entry(&task.agent_id).or_default().add_task(task);
    }
    for executor in &snapshot.executors {
        used.entry(&executor.agent_id).or_default().add_executor(executor);
    }
    for offer in &snapshot.offers {
        offered.entry(&offer.holder.agent_id).or_default().add(
            &offer.holder.agent_id,
            &offer.holder.role,
            &offer.resources,
        );
    }
    let agent = |view: &AgentView| get_agents::Agent {
        agent_info: (*view.host.info).clone(),
        active: view.active,
        deactivated: Some(view.deactivated),
        drain_info: view.drain,
        estimated_drain_start_time: view.drain_started.map(Into::into),
        version: MESOS_VERSION.to_owned(),
        pid: Some(format!("slave(1)@{}", view.host.address)),
        registered_time: Some(view.registered.into()),
        reregistered_time: view.reregistered.map(Into::into),
        total_resources: view.total.to_wire(Format::Endpoint, None),
        allocated_resources: used.get(&view.id).map(Allocations::to_wire).unwrap_or_default(),
        offered_resources: offered.get(&view.id).map(Allocations::to_wire).unwrap_or_default(),
        capabilities: AGENT_CAPABILITIES.map(|kind| Capability { r#type: Some(kind.into()) }).into(),
        resource_providers: view
            .host
            .providers
            .iter()
            .map(|info| get_agents::agent::ResourceProvider {
                resource_provider_info: info.clone(),
                total_resources: view.total.filter(|kind| kind.provider == info.id).to_wire(Format::Endpoint, None),
            })
            .collect(),
    };
    GetAgents { agents: snapshot.agents.iter().map(agent).collect(), recovered_agents: snapshot.awaited_agents.clone() }
}

fn frameworks(snapshot: &Snapshot) -> GetFrameworks {
    let hosts: Map<_, _> = snapshot.agents.iter().map(|agent| (&agent.id, &agent.host)).collect();
    let mut offers = Map::<_, Vec<_>>::default();
    snapshot.offers.iter().for_each(|offer| offers.entry(&offer.holder.framework_id).or_default().push(offer));
    let mut executors = Map::<_, Vec<_>>::default();
    snapshot.executors.iter().for_each(|executor| executors.entry(&executor.framework_id).or_default().push(executor));
    let framework = |view: &FrameworkView| {
        let offers = offers.get(&view.framework.id).map_or(&[][..], Vec::as_slice);
        let (mut used, mut offered) = (Allocations::default(), Allocations::default());
        view.tasks.iter().for_each(|task| used.add_task(task));
        executors.get(&view.framework.id).into_iter().flatten().for_each(|executor| used.add_executor(executor));
        offers.iter().for_each(|offer| offered.add(&offer.holder.agent_id, &offer.holder.role, &offer.resources));
        get_frameworks::Framework {
            framework_info: view.framework.info.clone(),
            active: view.active,
            connected: view.connected,
            recovered: view.recovered,
            registered_time: view.registered.map(Into::into),
            reregistered_time: view.reregistered.or(view.registered).map(Into::into),
            unregistered_time: view.unregistered.map(Into::into),
            offers: offers.iter().map(|offer| offer.to_wire(&view.framework, hosts[&offer.holder.agent_id])).collect(),
            inverse_offers: (snapshot.inverse_offers.iter())
                .filter(|offer| offer.framework_id == view.framework.id)
                .cloned()
                .collect(),
            allocated_resources: used.to_wire(),
            offered_resources: offered.to_wire(),
            offer_constraints: Some(view.constraints.as_deref().cloned().unwrap_or_default()),
        }
    };
    GetFrameworks {
        frameworks: snapshot.frameworks.iter().map(framework).collect(),
        completed_frameworks: snapshot.completed_frameworks.iter().map(framework).collect(),
        ..GetFrameworks::default()
    }
}

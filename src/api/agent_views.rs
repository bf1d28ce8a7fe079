//! An agent's snapshot, as the operator API shows it.

use agent::snapshot::{ExecutorView, RunView, Snapshot};
use protocol::operation::Operation;
use protocol::resources::Format;
use protocol::v1;
use protocol::v1::agent::response::{
    GetExecutors, GetFrameworks, GetOperations, GetResourceProviders, GetState, GetTasks, get_containers,
    get_executors, get_frameworks, get_resource_providers,
};
use protocol::v1::agent::{Response, call::Type};

use super::agent_sight::AgentSight;

pub fn respond(call: Type, sight: &AgentSight) -> Response {
    let (snapshot, total) = (&sight.snapshot, sight.approver.visible(&sight.snapshot.total));
    let provider = |info: &v1::ResourceProviderInfo| get_resource_providers::ResourceProvider {
        resource_provider_info: info.clone(),
        total_resources: total.filter(|kind| kind.provider == info.id).to_wire(Format::Endpoint, None),
    };
    match call {
        Type::GetOperations => Response {
            get_operations: Some(GetOperations {
                operations: snapshot.operations.iter().map(Operation::to_wire).collect(),
            }),
            ..Response::default()
        },
        Type::GetResourceProviders => {
            let resource_providers = snapshot.providers.iter().map(provider).collect();
            Response {
                get_resource_providers: Some(GetResourceProviders { resource_providers }),
                ..Response::default()
            }
        }
        _ => state_or_part(call, sight),
    }
}

fn state_or_part(call: Type, sight @ AgentSight { snapshot, .. }: &AgentSight) -> Response {
    let wants = |part| call == part || call == Type::GetState;
    let state = GetState {
        get_tasks: wants(Type::GetTasks).then(|| tasks(snapshot)),
        get_executors: wants(Type::GetExecutors).then(|| executors(snapshot)),
        get_frameworks: wants(Type::GetFrameworks).then(|| frameworks(sight)),
    };
    if call == Type::GetState {
        return Response { get_state: Some(state), ..Response::default() };
    }
    let GetState { get_tasks, get_executors, get_frameworks } = state;
    Response { get_tasks, get_executors, get_frameworks, ..Response::default() }
}

pub fn container(view: &ExecutorView, usage: v1::ResourceStatistics) -> get_containers::Container {
    get_containers::Container {
        framework_id: Some(view.framework.id.clone()),
        executor_id: Some(view.executor.id().clone()),
        executor_name: Some(view.executor.info.name().to_owned()),
        container_id: view.container.to_wire(),
        container_status: Some(view.status.clone()),
        resource_statistics: Some(usage),
    }
}

fn tasks(snapshot: &Snapshot) -> GetTasks {
    let mut lists = GetTasks {
        completed_tasks: snapshot.completed.iter().map(|run| run.task.to_wire()).collect(),
        ..GetTasks::default()
    };
    for RunView { task, is_queued, .. } in &snapshot.runs {
        let list = match task.state {
            state if state.is_terminal() => &mut lists.terminated_tasks,
            _ if *is_queued => &mut lists.queued_tasks,
            _ => &mut lists.launched_tasks,
        };
        list.push(task.to_wire());
    }
    lists
}

fn executors(snapshot: &Snapshot) -> GetExecutors {
    let [executors, completed_executors] = [&snapshot.executors, &snapshot.completed_executors].map(|views| {
        views
            .iter()
            .map(|view| get_executors::Executor { executor_info: view.executor.to_wire(Format::Endpoint) })
            .collect()
    });
    GetExecutors { executors, completed_executors }
}

fn frameworks(sight: &AgentSight) -> GetFrameworks {
    let [frameworks, completed_frameworks] = sight.frameworks.each_ref().map(|frameworks| {
        frameworks
            .iter()
            .map(|framework| get_frameworks::Framework { framework_info: framework.info.clone() })
            .collect()
    });
    GetFrameworks { frameworks, completed_frameworks }
}

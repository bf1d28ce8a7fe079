//! An agent's snapshot, as the operator API shows it.

use agent::snapshot::{RunView, Snapshot};
use process::Map;
use protocol::operation::Operation;
use protocol::resources::Format;
use protocol::v1::agent::response::{
    GetExecutors, GetFrameworks, GetOperations, GetResourceProviders, GetState, GetTasks, get_containers,
    get_executors, get_frameworks, get_resource_providers,
};
use protocol::v1::agent::{Response, call::Type};
use protocol::v1::{self, TaskState};

pub fn respond(call: Type, snapshot: &Snapshot) -> Response {
    let provider = |info: &v1::ResourceProviderInfo| get_resource_providers::ResourceProvider {
        resource_provider_info: info.clone(),
        total_resources: snapshot.total.filter(|kind| kind.provider == info.id).to_wire(Format::Endpoint, None),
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
        _ => state_or_part(call, snapshot),
    }
}

fn state_or_part(call: Type, snapshot: &Snapshot) -> Response {
    let wants = |part| call == part || call == Type::GetState;
    let state = GetState {
        get_tasks: wants(Type::GetTasks).then(|| tasks(snapshot)),
        get_executors: wants(Type::GetExecutors).then(|| executors(snapshot)),
        get_frameworks: wants(Type::GetFrameworks).then(|| frameworks(snapshot)),
    };
    if call == Type::GetState {
        return Response { get_state: Some(state), ..Response::default() };
    }
    let GetState { get_tasks, get_executors, get_frameworks } = state;
    Response { get_tasks, get_executors, get_frameworks, ..Response::default() }
}

pub fn container(run: &RunView, usage: v1::ResourceStatistics) -> get_containers::Container {
    get_containers::Container {
        framework_id: Some(run.framework.id.clone()),
        executor_id: Some((&run.task.id).into()),
        executor_name: Some(executor_name(run)),
        container_id: run.container.to_wire(),
        container_status: run.task.statuses.last().and_then(|status| status.container_status.as_deref().cloned()),
        resource_statistics: Some(usage),
    }
}

/// Mesos adds the start of the command. We do not keep that, because it may hold a secret.
fn executor_name(run: &RunView) -> String {
    format!("Command Executor (Task: {})", run.task.id)
}

fn tasks(snapshot: &Snapshot) -> GetTasks {
    let mut lists = GetTasks {
        completed_tasks: snapshot.completed.iter().map(|run| run.task.to_wire()).collect(),
        ..GetTasks::default()
    };
    for task in snapshot.runs.iter().map(|run| &run.task) {
        let list = match task.state {
            TaskState::TaskStaging => &mut lists.queued_tasks,
            state if state.is_terminal() => &mut lists.terminated_tasks,
            _ => &mut lists.launched_tasks,
        };
        list.push(task.to_wire());
    }
    lists
}

#[expect(deprecated, reason = "Mesos still fills `source` in")]
fn executors(snapshot: &Snapshot) -> GetExecutors {
    let executor = |run: &RunView| get_executors::Executor {
        executor_info: v1::ExecutorInfo {
            executor_id: (&run.task.id).into(),
            framework_id: Some(run.framework.id.clone()),
            name: Some(executor_name(run)),
            source: Some(run.task.id.to_string()),
            resources: agent::executor_allowance().to_wire(Format::Endpoint, Some(&run.task.role)),
            ..v1::ExecutorInfo::default()
        },
    };
    GetExecutors {
        executors: snapshot.runs.iter().map(executor).collect(),
        completed_executors: snapshot.completed.iter().map(executor).collect(),
    }
}

fn frameworks(snapshot: &Snapshot) -> GetFrameworks {
    let distinct = |runs: &[RunView]| -> Map<_, _> {
        runs.iter().map(|run| (run.framework.id.clone(), run.framework.clone())).collect()
    };
    let (active, mut completed) = (distinct(&snapshot.runs), distinct(&snapshot.completed));
    completed.retain(|id, _| !active.contains_key(id));
    let [frameworks, completed_frameworks] = [active, completed].map(|frameworks| {
        frameworks
            .values()
            .map(|framework| get_frameworks::Framework { framework_info: framework.info.clone() })
            .collect()
    });
    GetFrameworks { frameworks, completed_frameworks }
}

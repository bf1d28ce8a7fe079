//! One hollow agent's side of the conversation. It keeps an agent's books, and does none of its work.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Arc;

use process::link::Outbox;
use process::{Map, Node};
use protocol::link::{Registration, ToAgent, ToMaster};
use protocol::operation::{Operation, OperationKey};
use protocol::resources::Format;
use protocol::v1::task_status::Source;
use protocol::v1::{self, OperationState, OperationStatus, TaskState, TaskStatus};
use protocol::{Executor, ExecutorKey, Framework, FrameworkId, Resources, Task, TaskKey};

type Master = Outbox<ToMaster>;

pub struct HollowAgent {
    node: Node,
    info: v1::AgentInfo,
    address: SocketAddr,
    total: Resources,
    frameworks: Map<FrameworkId, Arc<Framework>>,
    tasks: Map<TaskKey, Held>,
    executors: BTreeMap<ExecutorKey, Arc<Executor>>,
    /// Until their end has been acknowledged.
    operations: BTreeMap<OperationKey, Operation>,
}

struct Held {
    task: Task,
    /// Only the oldest is on its way.
    unacknowledged: VecDeque<TaskStatus>,
}

impl Held {
    fn send_oldest(&mut self, master: &Master) {
        if let Some(status) = self.unacknowledged.front() {
            self.task.record(status);
            master.send(ToMaster::Update {
                framework_id: self.task.framework_id.clone(),
                status: Box::new(status.clone()),
            });
        }
    }
}

impl HollowAgent {
    pub fn new(node: Node, hostname: String, address: SocketAddr, total: Resources) -> Self {
        let (port, resources) = (Some(address.port().into()), total.to_wire(Format::Endpoint, None));
        let info = v1::AgentInfo { hostname, port, resources, ..v1::AgentInfo::default() };
        let (frameworks, tasks, executors, operations) = Default::default();
        Self { node, info, address, total, frameworks, tasks, executors, operations }
    }

    pub fn registration(&mut self) -> Registration {
        let operating = self.operations.values().filter_map(|operation| Some(&operation.framework.as_ref()?.id));
        let hosted = self.tasks.keys().map(|key| &key.0).chain(self.executors.keys().map(|key| &key.0));
        let present: process::Set<_> = hosted.chain(operating).collect();
        self.frameworks.retain(|id, _| present.contains(id));
        Registration {
            info: self.info.clone(),
            incarnation: self.info.hostname.clone(),
            address: self.address,
            total: self.total.clone(),
            withheld: Resources::default(),
            frameworks: self.frameworks.values().cloned().collect(),
            tasks: self.tasks.values().map(|held| held.task.clone()).collect(),
            abandoned: Vec::new(),
            operations: self.operations.values().cloned().collect(),
            providers: Vec::new(),
            executors: Some(self.executors.values().map(|executor| (executor.clone(), false)).collect()),
            can_drain: false,
        }
    }

    pub fn hear(&mut self, message: ToAgent, master: &Master) {
        match message {
            ToAgent::Registered { agent_id, .. } => {
                self.info.id = Some(agent_id);
                self.resend(None, master);
            }
            ToAgent::Ping => master.send(ToMaster::Pong),
            ToAgent::Run(run) => self.run(&run.framework, run.task, master),
            ToAgent::Assign(framework, assignment) => {
                self.executors.insert(assignment.executor.key(), assignment.executor);
                assignment.tasks.into_iter().for_each(|(task, _)| self.run(&framework, task, master));
            }
            ToAgent::Kill { framework_id, task_id, .. } => {
                let key = (framework_id, task_id);
                self.report(&key, TaskState::TaskKilled, master);
                self.release_executor(self.tasks.get(&key).and_then(|held| held.task.executor_key()), master);
            }
            ToAgent::Abandon { framework_id, task_id } => {
                let held = self.tasks.swap_remove(&(framework_id.clone(), task_id.clone()));
                master.send(ToMaster::Forgotten { framework_id, task_id, withheld: Resources::default() });
                self.release_executor(held.and_then(|held| held.task.executor_key()), master);
            }
            ToAgent::Acknowledge { framework_id, task_id, uuid } => {
                self.acknowledge(&(framework_id, task_id), &uuid, master)
            }
            ToAgent::ShutDown { executor, .. } => self.shut_down(executor, master),
            ToAgent::Apply(operation) => self.apply(*operation, master),
            ToAgent::AcknowledgeOperation(key) => drop(self.operations.remove(&key)),
            ToAgent::FrameworkUpdated(framework) => {
                self.resend(Some(&framework.id), master);
                self.frameworks.insert(framework.id.clone(), framework);
            }
            ToAgent::Message(..) | ToAgent::Drain(_) | ToAgent::Refused { .. } | ToAgent::Dismissed { .. } => {}
        }
    }

    fn run(&mut self, framework: &Arc<Framework>, task: Task, master: &Master) {
        let task = Task { agent_id: self.info.id.clone().unwrap_or(task.agent_id), ..task };
        let key = task.key();
        self.frameworks.insert(framework.id.clone(), framework.clone());
        self.tasks.insert(key.clone(), Held { task, unacknowledged: VecDeque::with_capacity(1) });
        self.report(&key, TaskState::TaskRunning, master);
    }

    fn report(&mut self, key: &TaskKey, state: TaskState, master: &Master) {
        let Some(held) = self.tasks.get_mut(key).filter(|held| !held.task.state.is_terminal()) else { return };
        held.task.advance(state);
        if state.is_terminal() {
            let (framework_id, task_id) = key.clone();
            master.send(ToMaster::Ended { framework_id, task_id, state, withheld: Resources::default() });
        }
        held.unacknowledged.push_back(TaskStatus {
            executor_id: Some(held.task.executor_id().cloned().unwrap_or_else(|| (&key.1).into())),
            uuid: Some(self.node.uuid().into()),
            ..held.task.status(state, Source::Executor, self.node.now())
        });
        if held.unacknowledged.len() == 1 {
            held.send_oldest(master);
        }
    }

    fn acknowledge(&mut self, key: &TaskKey, uuid: &[u8], master: &Master) {
        let Some(held) = self.tasks.get_mut(key) else { return };
        match held.unacknowledged.pop_front_if(|oldest| oldest.uuid() == uuid) {
            Some(status) if status.state().is_terminal() => drop(self.tasks.swap_remove(key)),
            Some(_) => {
                held.unacknowledged.shrink_to_fit();
                held.send_oldest(master);
            }
            None => {}
        }
    }

    /// What one framework, or any, may not have heard.
    fn resend(&mut self, of: Option<&FrameworkId>, master: &Master) {
        let fits = |id: Option<&FrameworkId>| of.is_none() || of == id;
        self.tasks.iter_mut().filter(|(key, _)| fits(Some(&key.0))).for_each(|(_, held)| held.send_oldest(master));
        for operation in
            self.operations.values().filter(|it| fits(it.framework.as_ref().map(|framework| &framework.id)))
        {
            master.send(ToMaster::OperationEnded(Box::new(operation.clone())));
        }
    }

    fn live_tasks_of(&self, executor: &ExecutorKey) -> Vec<TaskKey> {
        let live = self.tasks.values().map(|held| &held.task).filter(|task| !task.state.is_terminal());
        live.filter(|task| task.executor_key().as_ref() == Some(executor)).map(Task::key).collect()
    }

    /// Every executor leaves with its last task.
    fn release_executor(&mut self, executor: Option<ExecutorKey>, master: &Master) {
        if let Some(executor) = executor.filter(|executor| self.live_tasks_of(executor).is_empty()) {
            self.shut_down(executor, master);
        }
    }

    fn shut_down(&mut self, executor: ExecutorKey, master: &Master) {
        self.live_tasks_of(&executor).iter().for_each(|task| self.report(task, TaskState::TaskKilled, master));
        if self.executors.remove(&executor).is_some() {
            master.send(ToMaster::ExecutorEnded { executor, status: Some(0), withheld: Resources::default() });
        }
    }

    /// With no providers, it is only ever asked for what the master already counts as done.
    fn apply(&mut self, mut operation: Operation, master: &Master) {
        let Some(total) = operation.conversion.apply(&self.total) else { return };
        let format = operation.framework.as_ref().map_or(Format::Endpoint, |framework| framework.capabilities.format());
        operation.outcome = Some(OperationStatus {
            uuid: Some(v1::Uuid { value: self.node.uuid().into() }),
            converted_resources: operation.conversion.converted.to_wire(format, None),
            ..operation.status(OperationState::OperationFinished, None)
        });
        self.total = total;
        self.frameworks.extend(operation.framework.clone().map(|framework| (framework.id.clone(), framework)));
        master.send(ToMaster::OperationEnded(Box::new(operation.clone())));
        self.operations.insert(operation.key, operation);
    }
}

//! The ways in which an agent leaves the cluster, and what its frameworks are told.

use std::sync::Arc;

use allocator::messages::RemoveAgent;
use process::time::Timestamp;
use protocol::link::ToAgent;
use protocol::metrics::tasks_in;
use protocol::v1::scheduler::Event;
use protocol::v1::scheduler::event::{self, Type};
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{OperationState, TaskState, TaskStatus};
use protocol::{AgentId, Capability, Framework, Task, TaskKey};

use super::standing::Step;
use super::{Abandoned, Absence, ConnectionId};
use crate::frameworks::event_of;
use crate::{Change, Master, push_bounded};

/// Why the registry forgets an agent. Unlike one that is gone, it may register again.
#[derive(Clone, Copy)]
pub enum Removal {
    Replaced,
    Unregistered,
    MachineDown,
}

/// Why an agent is told to end its tasks and exit.
#[derive(Clone, Copy)]
pub(super) enum Dismissal {
    Gone,
    Removed(Removal),
}

impl Dismissal {
    fn cause(self) -> &'static str {
        match self {
            Self::Gone => "The agent has been marked gone",
            Self::Removed(Removal::Replaced) => "A new agent has taken the agent's address",
            Self::Removed(Removal::Unregistered) => "The agent has unregistered",
            Self::Removed(Removal::MachineDown) => "The agent's machine is down for maintenance",
        }
    }

    fn verdict_for(self, framework: &Framework) -> (TaskState, Reason) {
        match self {
            Self::Gone if framework.capabilities.has(Capability::PartitionAware) => {
                (TaskState::TaskGoneByOperator, Reason::AgentRemovedByOperator)
            }
            Self::Gone | Self::Removed(_) => (TaskState::TaskLost, Reason::AgentRemoved),
        }
    }
}

impl Master {
    pub(crate) fn remove_agent(&mut self, id: &AgentId, removal: Removal) {
        // The registry must go on saying that it is gone.
        if !self.agents.is_being_marked_gone(id) {
            self.record(id, Step::Remove(removal));
        }
    }

    pub(super) fn mark_unreachable(&mut self, id: &AgentId, since: Timestamp) {
        tracing::warn!("agent {id} is unreachable");
        self.counters.count("slave_unreachable_completed");
        self.counters.count("slave_removals/reason_unhealthy");
        let hostname = match self.agents.absent.get(id) {
            Some(Absence::Awaited { info, .. }) => {
                self.counters.count("recovery_slave_removals");
                Some(info.hostname.clone())
            }
            _ => self.agents.known.get(id).map(|agent| agent.host.info.hostname.clone()),
        };
        self.unseat(id, OperationState::OperationUnreachable, |master, key| master.lose_touch(key, since));
        self.agents.absent.insert(id.clone(), Absence::Unreachable { since, hostname });
    }

    pub(super) fn mark_gone(&mut self, id: &AgentId, since: Timestamp) {
        self.expel(id, Dismissal::Gone, OperationState::OperationGoneByOperator);
        self.agents.absent.insert(id.clone(), Absence::Gone { since });
    }

    pub(super) fn forget_agent(&mut self, id: &AgentId, removal: Removal) {
        match removal {
            _ if !self.agents.known.contains_key(id) => {}
            Removal::Replaced => self.counters.count("slave_removals/reason_registered"),
            Removal::Unregistered => self.counters.count("slave_removals/reason_unregistered"),
            Removal::MachineDown => {}
        }
        self.expel(id, Dismissal::Removed(removal), OperationState::OperationUnreachable);
        self.agents.absent.swap_remove(id);
    }

    /// Ends an agent's tasks for good. Should it come back with any of them, it is told to kill them.
    fn expel(&mut self, id: &AgentId, dismissal: Dismissal, operations: OperationState) {
        tracing::warn!("agent {id} is removed: {}", dismissal.cause());
        let mut ended = self.end_unreachable_tasks(id, |framework, task, now| {
            let (state, reason) = dismissal.verdict_for(framework);
            Some(task.status(state, Source::Master, now).because(reason, dismissal.cause()))
        });
        if let Some(agent) = self.agents.known.get(id) {
            ended.extend(agent.tasks.iter().cloned());
            self.dismiss(agent.connection, agent.can_drain, dismissal);
            self.abandon_executors(id, |_, _| true);
        }
        self.unseat(id, operations, |master, key| {
            let (state, reason) = dismissal.verdict_for(&master.frameworks[&key.0].framework);
            master.write_off(key, state, Source::Master, reason, dismissal.cause());
        });
        self.remember(id, Abandoned { tasks: ended, ..Abandoned::default() });
        self.agents.services.swap_remove(id);
    }

    /// Closes a link, with the order to leave.
    pub(super) fn dismiss(&mut self, connection: ConnectionId, can_drain: bool, dismissal: Dismissal) {
        let Some(link) = self.agents.connections.swap_remove(&connection) else { return };
        let (cause, is_gone) = (dismissal.cause().to_owned(), matches!(dismissal, Dismissal::Gone));
        link.outbox.send(if can_drain { ToAgent::Dismissed { cause, is_gone } } else { ToAgent::Refused { cause } });
    }

    /// Takes an agent out of the cluster, handing each of its tasks to `dispose`.
    fn unseat(&mut self, id: &AgentId, operations: OperationState, dispose: impl Fn(&mut Self, &TaskKey)) {
        self.withdraw_removal(id);
        if let Some(agent) = self.agents.known.get(id) {
            let tasks = agent.tasks.clone();
            self.rescind_all_on(id);
            self.maintenance.forget_answers_about(id);
            tasks.iter().for_each(|key| dispose(self, key));
            self.give_up_operations(id, operations, |_| true);
            self.allocator.tell(RemoveAgent(id.clone()));
            self.watchers.tell(|| Change::AgentRemoved(id.clone()));
        } else if !matches!(self.agents.absent.get(id), Some(Absence::Awaited { .. })) {
            return;
        }
        self.counters.count("slave_removals");
        let failure = event::Failure { agent_id: Some(id.clone()), executor_id: None, status: None };
        self.frameworks
            .values()
            .for_each(|state| state.send(Event { failure: Some(failure.clone()), ..event_of(Type::Failure) }));
        let Some(mut agent) = self.agents.known.swap_remove(id) else { return };
        self.agents.connections.swap_remove(&agent.connection);
        if self.agents.by_address.get(&agent.host.address).is_some_and(|(last, _)| last == id) {
            self.agents.by_address.swap_remove(&agent.host.address);
        }
        agent.executors.retain(|_, live| live.is_abandoned);
        self.remember(id, Abandoned { tasks: agent.abandoned.into_keys().collect(), executors: agent.executors });
    }

    fn remember(&mut self, id: &AgentId, Abandoned { tasks, executors }: Abandoned) {
        if tasks.is_empty() && executors.is_empty() {
            return;
        }
        let all = self.agents.written_off.entry(id.clone()).or_default();
        all.tasks.extend(tasks);
        all.executors.extend(executors);
        if self.agents.written_off.len() > self.config.registry_max_agent_count {
            self.agents.written_off.shift_remove_index(0);
        }
    }

    /// The task may be running still, and may come back with its agent.
    fn lose_touch(&mut self, key: &TaskKey, since: Timestamp) {
        if self.live_task(key).is_some_and(|live| live.task.reported_state().is_terminal()) {
            return self.complete(key);
        }
        let Some(mut task) = self.take_task(key).map(Arc::unwrap_or_clone) else { return };
        let now = self.now();
        let state = &mut self.frameworks[&key.0];
        task.state = state.framework.capabilities.understood(TaskState::TaskUnreachable);
        let status =
            task.status(task.state, Source::Master, now).because(Reason::AgentRemoved, "The agent is unreachable");
        let status = TaskStatus { unreachable_time: Some(since.into()), ..status };
        task.record(&status);
        state.send_update(status);
        if task.state == TaskState::TaskLost {
            self.counters.count("tasks_lost");
        }
        let task = Arc::new(task);
        state.unreachable_tasks.insert(key.1.clone(), task.clone());
        if state.unreachable_tasks.len() > self.config.max_unreachable_tasks_per_framework {
            state.unreachable_tasks.shift_remove_index(0);
        }
        self.note_status(&task);
    }

    /// Completes the tasks that are listed as unreachable on an agent, each with its `last_word`. Returns their keys.
    pub(super) fn end_unreachable_tasks(
        &mut self,
        id: &AgentId,
        last_word: impl Fn(&Framework, &Task, Timestamp) -> Option<TaskStatus>,
    ) -> Vec<TaskKey> {
        let (now, mut ended, mut told) = (self.now(), Vec::new(), Vec::new());
        for state in self.frameworks.values_mut() {
            let gone: Vec<_> = state.unreachable_tasks.extract_if(.., |_, task| task.agent_id == *id).collect();
            for mut task in gone.into_iter().map(|(_, task)| Arc::unwrap_or_clone(task)) {
                if let Some(status) = last_word(&state.framework, &task, now) {
                    if !task.state.is_terminal() {
                        self.counters.count(tasks_in(status.state()));
                    }
                    task.advance(status.state());
                    task.record(&status);
                    state.send_update(status);
                    told.push(Arc::new(task.clone()));
                }
                ended.push(task.key());
                push_bounded(&mut state.completed_tasks, Arc::new(task), self.config.max_completed_tasks_per_framework);
            }
        }
        told.iter().for_each(|task| self.note_status(task));
        ended
    }
}

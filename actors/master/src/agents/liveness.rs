//! Pings, and the ways in which an agent leaves: disconnected, unreachable or replaced.

use std::sync::Arc;

use allocator::messages::RemoveAgent;
use process::time::{Instant, Timestamp};
use process::{Handle, message};
use protocol::link::ToAgent;
use protocol::v1::scheduler::Event;
use protocol::v1::scheduler::event::{self, Type};
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{OperationState, TaskState, TaskStatus};
use protocol::{AgentId, TaskKey, tags};
use registrar::{AgentEntry, Change};

use super::{Abandoned, Absence};
use crate::Master;
use crate::frameworks::event_of;

/// One timer pings every agent, so that an idle master wakes once in an interval however many there are.
pub struct Sweep;
/// The registry has the agent as unreachable.
struct MarkedUnreachable(AgentId, Timestamp);
/// The registry no longer has the agent.
struct Forgotten(AgentId);

message!(Sweep);
message!(MarkedUnreachable, about | it | tags!(it.0));
message!(Forgotten, about | it | tags!(it.0));

impl Handle<Sweep> for Master {
    fn handle(&mut self, _: Sweep) {
        let (now, interval) = (Instant::now(), self.config.agent_ping_timeout);
        self.agents.next_sweep = self.cx.after(interval, Sweep);
        self.agents
            .connections
            .retain(|_, link| link.agent_id.is_some() || now - link.opened <= interval.saturating_mul(2));
        let mut silent = Vec::new();
        for (id, agent) in &mut self.agents.known {
            if agent.unanswered_pings >= self.config.max_agent_ping_timeouts {
                silent.push(id.clone());
            } else if let Some(link) = self.agents.connections.get(&agent.connection) {
                link.outbox.send(ToAgent::Ping);
            }
            agent.unanswered_pings += 1;
        }
        let overdue = self
            .agents
            .absent
            .iter()
            .filter(|(_, absence)| matches!(absence, Absence::Awaited { until, .. } if *until <= now));
        silent.extend(overdue.map(|(id, _)| id.clone()));
        for id in silent {
            let since = self.now();
            let stored = self.registrar.ask(Change::PutAgent(id.clone(), AgentEntry::Unreachable { since }));
            self.cx.pipe_ok(stored, move |()| MarkedUnreachable(id, since));
        }
    }
}

impl Handle<MarkedUnreachable> for Master {
    fn handle(&mut self, MarkedUnreachable(id, since): MarkedUnreachable) {
        if matches!(self.agents.absent.get(&id), Some(Absence::Unreachable { .. })) {
            return;
        }
        tracing::warn!("agent {id} is unreachable");
        self.counters.count("slave_unreachable_completed");
        let abandoned = self.unseat(&id, |master, key| master.lose_touch(key, since));
        self.agents.absent.insert(id, Absence::Unreachable { since, abandoned });
    }
}

impl Handle<Forgotten> for Master {
    fn handle(&mut self, Forgotten(id): Forgotten) {
        tracing::warn!("agent {id} is removed: a new agent has registered at its address");
        self.agents.absent.swap_remove(&id);
        self.unseat(&id, |master, key| {
            master.write_off(
                key,
                TaskState::TaskLost,
                Source::Master,
                Reason::AgentRemoved,
                "A new agent has taken the agent's address",
            );
        });
    }
}

impl Master {
    /// The link has closed. Tasks that are checkpointed may well be running; the others cannot be recovered.
    pub(super) fn disconnect_agent(&mut self, id: &AgentId) {
        tracing::warn!("agent {id} is disconnected");
        self.agents.connections.swap_remove(&self.agents.known[id].connection);
        self.rescind_all_on(id);
        self.abandon_executors(id, |master, framework_id| !master.frameworks[framework_id].framework.checkpoints());
        for key in self.agents.known[id].tasks.clone() {
            if !self.frameworks[&key.0].framework.checkpoints() {
                self.abandon(&key, TaskState::TaskLost, Reason::AgentDisconnected, "The agent has disconnected");
            }
        }
        self.restate(id);
    }

    pub(super) fn replace_agent(&mut self, id: AgentId) {
        let stored = self.registrar.ask(Change::ForgetAgent(id.clone()));
        self.cx.pipe_ok(stored, move |()| Forgotten(id));
    }

    /// Takes an agent out of the cluster, handing each of its tasks to `dispose`. Returns what it had yet to kill.
    fn unseat(&mut self, id: &AgentId, dispose: impl Fn(&mut Self, &TaskKey)) -> Abandoned {
        if let Some(agent) = self.agents.known.get(id) {
            let tasks = agent.tasks.clone();
            self.rescind_all_on(id);
            tasks.iter().for_each(|key| dispose(self, key));
            self.give_up_operations(id, OperationState::OperationUnreachable, |_| true);
            self.allocator.tell(RemoveAgent(id.clone()));
            self.counters.count("slave_removals");
        }
        let failure = event::Failure { agent_id: Some(id.clone()), executor_id: None, status: None };
        self.frameworks
            .values()
            .for_each(|state| state.send(Event { failure: Some(failure.clone()), ..event_of(Type::Failure) }));
        let Some(mut agent) = self.agents.known.swap_remove(id) else { return Abandoned::default() };
        self.agents.connections.swap_remove(&agent.connection);
        if self.agents.by_address.get(&agent.host.address).is_some_and(|(last, _)| last == id) {
            self.agents.by_address.swap_remove(&agent.host.address);
        }
        agent.executors.retain(|_, live| live.is_abandoned);
        Abandoned { tasks: agent.abandoned.into_keys().collect(), executors: agent.executors }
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
        state.unreachable_tasks.insert(key.1.clone(), Arc::new(task));
        if state.unreachable_tasks.len() > self.config.max_unreachable_tasks_per_framework {
            state.unreachable_tasks.shift_remove_index(0);
        }
    }
}

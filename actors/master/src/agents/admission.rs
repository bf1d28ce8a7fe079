//! Registration. An agent brings all that it holds, and the master's books are squared with that.

use std::collections::BTreeMap;
use std::sync::Arc;

use allocator::messages::{PutFramework, Wishes};
use process::{Set, time};
use protocol::link::{Registration, ToAgent};
use protocol::v1::TaskState;
use protocol::v1::task_status::{Reason, Source};
use protocol::{AgentId, Framework, Task, TaskKey, ids};

use super::departure::Dismissal;
use super::standing::Step;
use super::{Abandoned, Absence, AgentState, ConnectionId, Removal};
use crate::snapshot::Host;
use crate::{Master, take_next};

/// An agent that is admitted once the registry has it.
pub(super) struct Applicant {
    connection: ConnectionId,
    pub registration: Registration,
    is_new: bool,
}

impl Master {
    pub(super) fn register(&mut self, connection: ConnectionId, mut registration: Registration) {
        if let Some(cause) = self.objection_to(&registration).or(self.agents.refusal_of_acls(connection, &registration))
        {
            tracing::warn!("refused the agent at {}: {cause}", registration.address);
            let closed = self.agents.connections.swap_remove(&connection);
            return closed.into_iter().for_each(|link| link.outbox.send(ToAgent::Refused { cause: cause.to_owned() }));
        }
        let is_new = registration.info.id.is_none();
        self.counters.count(if is_new { "messages_register_slave" } else { "messages_reregister_slave" });
        if self.turn_away(connection, &registration) {
            return;
        }
        let agent_id = registration.info.id.clone().unwrap_or_else(|| self.id_for_newcomer(&registration));
        registration.info.id = Some(agent_id.clone());
        self.agents.by_address.insert(registration.address, (agent_id.clone(), registration.incarnation.clone()));
        self.record(&agent_id, Step::Admit(Box::new(Applicant { connection, registration, is_new })));
    }

    /// Closes the link of an agent that is gone, or whose machine is down. Returns whether it did.
    fn turn_away(&mut self, connection: ConnectionId, registration: &Registration) -> bool {
        let (Registration { info, address, can_drain, .. }, agents) = (registration, &self.agents);
        if info.id.as_ref().is_some_and(|id| agents.is_gone(id)) {
            self.dismiss(connection, *can_drain, Dismissal::Gone);
        } else if info.id.as_ref().is_some_and(|id| agents.is_being_marked_gone(id)) {
            // It is told when it tries again, by when that is certain.
            self.agents.connections.swap_remove(&connection);
        } else if self.maintenance.is_down(&info.hostname, *address) {
            self.dismiss(connection, *can_drain, Dismissal::Removed(Removal::MachineDown));
            if let Some(id) = info.id.as_ref().filter(|id| self.agents.absent.contains_key(*id)) {
                self.remove_agent(id, Removal::MachineDown);
            }
        } else {
            return false;
        }
        tracing::warn!("turned away the agent at {address}: it is gone, or its machine is down");
        true
    }

    fn objection_to(&self, Registration { info, .. }: &Registration) -> Option<&'static str> {
        match (&info.domain, &self.config.domain) {
            _ if info.id.as_ref().is_some_and(|id| ids::validate(id.as_str()).is_err()) => Some("its id is not valid"),
            (Some(_), None) => Some("it has a --domain, but the master has none"),
            (None, _) if self.config.require_agent_domain => {
                Some("the master has --require_agent_domain, but it has no --domain")
            }
            _ => None,
        }
    }

    fn id_for_newcomer(&mut self, registration: &Registration) -> AgentId {
        match self.agents.by_address.get(&registration.address).cloned() {
            // It never heard our answer.
            Some((id, incarnation)) if incarnation == registration.incarnation && !self.is_done_for(&id) => return id,
            Some((id, _)) if self.agents.known.contains_key(&id) && !self.agents.is_connected(&id) => {
                self.remove_agent(&id, Removal::Replaced)
            }
            _ => {}
        }
        format!("{}-S{}", self.info.id, take_next(&mut self.serials.agent)).into()
    }

    fn is_done_for(&self, id: &AgentId) -> bool {
        self.agents.is_gone(id) || self.agents.is_being_marked_gone(id)
    }

    pub(super) fn admit(&mut self, id: &AgentId, Applicant { connection, registration, is_new }: Applicant) {
        if self.maintenance.is_down(&registration.info.hostname, registration.address) {
            self.dismiss(connection, registration.can_drain, Dismissal::Removed(Removal::MachineDown));
            return self.remove_agent(id, Removal::MachineDown);
        }
        let is_superseded = self.agents.known.get(id).is_some_and(|agent| agent.connection > connection);
        let Some(link) = self.agents.connections.get_mut(&connection).filter(|_| !is_superseded) else {
            self.agents.connections.swap_remove(&connection);
            if !self.agents.known.contains_key(id) {
                let until = time::deadline(self.config.agent_reregister_timeout);
                self.agents.absent.entry(id.clone()).or_insert(Absence::Awaited { info: registration.info, until });
            }
            return;
        };
        tracing::info!("agent {id} at {} has registered with {}", registration.address, registration.total);
        self.counters.count(if is_new { "slave_registrations" } else { "slave_reregistrations" });
        link.agent_id = Some(id.clone());
        let silence_limit = self.config.agent_ping_timeout.saturating_mul(self.config.max_agent_ping_timeouts);
        link.outbox.send(ToAgent::Registered { agent_id: id.clone(), silence_limit });
        self.withdraw_removal(id);
        self.seat(id, connection, registration, is_new);
        self.order_drain(id);
        self.send_inverse_offers(id);
        self.release_hold_if_enough_are_back();
    }

    fn seat(&mut self, id: &AgentId, connection: ConnectionId, registration: Registration, is_new: bool) {
        let Registration {
            info,
            incarnation,
            address,
            total,
            withheld,
            frameworks,
            tasks,
            abandoned,
            operations,
            providers,
            executors,
            can_drain,
        } = registration;
        let Abandoned { tasks: written_off, executors: mut former_executors } =
            self.agents.written_off.shift_remove(id).unwrap_or_default();
        let mut abandoned: Set<TaskKey> = abandoned.into_iter().chain(written_off).collect();
        // One that has been pruned was unreachable too.
        let was_awaited = matches!(self.agents.absent.swap_remove(id), Some(Absence::Awaited { .. }));
        let was_unreachable = !is_new && !was_awaited && !self.agents.known.contains_key(id);
        let now = self.now();
        let mut agent = AgentState {
            unavailability: self.maintenance.unavailability_of(&info.hostname, address),
            host: Arc::new(Host::new(info, address, providers)),
            connection,
            incarnation,
            epoch: 0,
            registered: now,
            reregistered: (!is_new).then_some(now),
            unanswered_pings: 0,
            is_overdue: false,
            can_drain,
            drain_started: None,
            total,
            leaked: withheld,
            abandoned: BTreeMap::new(),
            tasks: Set::with_capacity_and_hasher(tasks.len(), Default::default()),
            executors: BTreeMap::new(),
            runs_executors: executors.is_some(),
            offers: Vec::new(),
            operations: BTreeMap::new(),
        };
        let mut has_restarted = true;
        let was_seated = self.agents.known.contains_key(id);
        if was_seated {
            self.rescind_all_on(id);
        }
        if let Some(former) = self.agents.known.swap_remove(id) {
            self.agents.connections.swap_remove(&former.connection);
            abandoned.extend(former.abandoned.into_keys());
            (has_restarted, former_executors) = (former.incarnation != agent.incarnation, former.executors);
            (agent.registered, agent.tasks, agent.operations) = (former.registered, former.tasks, former.operations);
            agent.drain_started = former.drain_started;
        }
        self.agents.known.insert(id.clone(), agent);
        if !was_seated {
            self.announce_agent(id);
        }

        frameworks.into_iter().for_each(|framework| self.adopt_framework(id, framework));
        self.adopt_operations(id, operations);
        self.adopt_executors(id, former_executors, executors.unwrap_or_default());
        let unreported = self.unreported_tasks(id, &tasks);
        for task in tasks {
            let is_abandoned = !abandoned.is_empty() && abandoned.contains(&task.key());
            self.adopt_task(Task { agent_id: id.clone(), ..task }, is_abandoned, was_unreachable);
        }
        self.write_off_unreported(&unreported, has_restarted);
        if was_unreachable {
            self.write_off_still_unreachable(id);
        }
        self.restate(id);
    }

    /// After a restart, the master learns of frameworks from their agents. Otherwise it knows better.
    fn adopt_framework(&mut self, agent_id: &AgentId, framework: Arc<Framework>) {
        match self.frameworks.get(&framework.id) {
            Some(known) if known.framework == framework => {}
            Some(known) => self.agents.send(agent_id, ToAgent::FrameworkUpdated(known.framework.clone())),
            None if self.is_completed(&framework.id) => {}
            None => {
                self.recover_framework(framework.clone());
                self.announce_framework(&framework.id);
                self.allocator.tell(PutFramework { framework, active: false, wishes: Wishes::default() });
            }
        }
    }

    fn adopt_task(&mut self, task: Task, is_abandoned: bool, was_unreachable: bool) {
        let key = task.key();
        let has_framework = self.frameworks.contains_key(&key.0);
        match self.live_task(&key) {
            // The agent began to leave, but we never heard of that.
            Some(live) if live.task.agent_id == task.agent_id && is_abandoned => {
                self.abandon(&key, TaskState::TaskLost, Reason::AgentRestarted, "The agent has given the task up");
            }
            Some(live) if live.task.agent_id == task.agent_id => {
                if let Some(kill) = live.kill.as_deref().copied() {
                    self.agents.send(&task.agent_id, kill.message(key.clone()));
                }
                self.end_task(&key, task.state);
            }
            None if has_framework && !is_abandoned => {
                if was_unreachable {
                    let status = self.latest_status(&task).because(Reason::AgentReregistered, "The agent is back");
                    self.frameworks[&key.0].send_update(status);
                }
                self.add_task(task);
                self.resume_kill(&key);
            }
            // It was given up, its framework is gone, or its id has been used again elsewhere.
            _ => self.disown(&task),
        }
    }

    /// Those that our books have on the agent, and its own do not.
    fn unreported_tasks(&self, id: &AgentId, reported: &[Task]) -> Vec<TaskKey> {
        let booked = &self.agents.known[id].tasks;
        if booked.is_empty() {
            return Vec::new();
        }
        booked.difference(&reported.iter().map(Task::key).collect::<Set<_>>()).cloned().collect()
    }

    fn write_off_unreported(&mut self, unreported: &[TaskKey], has_restarted: bool) {
        for key in unreported {
            // Without a restart, only a launch that the link lost can be missing.
            let state = if has_restarted { TaskState::TaskGone } else { TaskState::TaskDropped };
            self.write_off(
                key,
                state,
                Source::Agent,
                Reason::Reconciliation,
                "Reconciliation: Task is unknown to the agent",
            );
        }
    }

    /// Those that are still listed as unreachable did not come back with their agent.
    fn write_off_still_unreachable(&mut self, id: &AgentId) {
        self.end_unreachable_tasks(id, |_, task, now| {
            let status = (!task.state.is_terminal()).then(|| task.status(TaskState::TaskGone, Source::Master, now))?;
            Some(status.because(Reason::AgentReregistered, "The agent is back without the task"))
        });
    }
}

//! Pings, and what becomes of an agent that answers none: it is marked unreachable, as fast as the rate limit allows.

use std::collections::VecDeque;

use process::time::{self, Instant};
use process::{Handle, Map, Timer, message};
use protocol::link::ToAgent;
use protocol::v1::TaskState;
use protocol::v1::task_status::Reason;
use protocol::{AgentId, Capability, FrameworkId};

use super::standing::Step;
use crate::Master;

/// One timer pings every agent, so that an idle master wakes once in an interval however many there are.
pub struct Sweep;
/// The rate limit allows another agent to be marked.
struct NextRemoval;

message!(Sweep);
message!(NextRemoval);

/// The agents that wait to be marked unreachable.
#[derive(Default)]
pub(super) struct RemovalQueue {
    since: Map<AgentId, Instant>,
    /// Oldest first. An entry that differs from `since` has been withdrawn.
    order: VecDeque<(AgentId, Instant)>,
    /// Runs from one removal until the next is allowed.
    pause: Option<Timer>,
}

impl RemovalQueue {
    fn next(&mut self) -> Option<AgentId> {
        std::iter::from_fn(|| self.order.pop_front())
            .find(|(id, since)| self.since.get(id) == Some(since))
            .map(|(id, _)| id)
    }

    /// Returns whether the agent was waiting.
    pub fn withdraw(&mut self, id: &AgentId) -> bool {
        self.since.swap_remove(id).is_some()
    }
}

impl Handle<Sweep> for Master {
    fn handle(&mut self, _: Sweep) {
        let (now, interval) = (Instant::now(), self.config.agent_ping_timeout);
        self.agents.next_sweep = self.cx.after(interval, Sweep);
        self.agents
            .connections
            .retain(|_, link| link.agent_id.is_some() || now - link.opened <= interval.saturating_mul(2));
        let mut silent = self.agents_that_stayed_away(now);
        for (id, agent) in &mut self.agents.known {
            if agent.unanswered_pings >= self.config.max_agent_ping_timeouts {
                silent.push(id.clone());
            }
            if let Some(link) = self.agents.connections.get(&agent.connection) {
                link.outbox.send(ToAgent::Ping);
            }
            agent.unanswered_pings = agent.unanswered_pings.saturating_add(1);
        }
        silent.retain(|id| !self.agents.is_changing(id));
        for id in silent {
            match self.agents.removals.since.get(&id) {
                None => self.queue_for_removal(id, now),
                Some(since) if now - *since >= self.config.agent_reregister_timeout && self.harms_nobody(&id) => {
                    self.give_up_on(&id);
                }
                Some(_) => {}
            }
        }
        self.remove_in_turn();
        self.answer_waiting_kills();
    }
}

impl Handle<NextRemoval> for Master {
    fn handle(&mut self, _: NextRemoval) {
        self.agents.removals.pause = None;
        self.remove_in_turn();
    }
}

impl Master {
    fn queue_for_removal(&mut self, id: AgentId, now: Instant) {
        self.counters.count("slave_unreachable_scheduled");
        if let Some(agent) = self.agents.known.get_mut(&id).filter(|_| self.config.agent_removal_interval.is_some()) {
            // Its turn may be hours away, and whatever was launched there meanwhile would only wait with it.
            agent.is_overdue = true;
            self.rescind_all_on(&id);
            self.restate(&id);
        }
        self.agents.removals.since.insert(id.clone(), now);
        self.agents.removals.order.push_back((id, now));
    }

    fn remove_in_turn(&mut self) {
        while self.agents.removals.pause.is_none()
            && let Some(id) = self.agents.removals.next()
        {
            if self.agents.is_changing(&id) {
                // It may be registering. If it is not, the next sweep finds it again.
                self.withdraw_removal(&id);
                continue;
            }
            self.give_up_on(&id);
            self.agents.removals.pause =
                self.config.agent_removal_interval.map(|interval| self.cx.at(time::deadline(interval), NextRemoval));
        }
    }

    /// The limit is there for frameworks that take TASK_LOST for final. Those that know better must not wait for ever.
    fn harms_nobody(&self, id: &AgentId) -> bool {
        let is_aware =
            |framework: &FrameworkId| self.frameworks[framework].framework.capabilities.has(Capability::PartitionAware);
        self.agents.known.get(id).is_some_and(|agent| agent.tasks.iter().all(|(framework, _)| is_aware(framework)))
    }

    fn give_up_on(&mut self, id: &AgentId) {
        self.agents.removals.withdraw(id);
        self.record(id, Step::MarkUnreachable(self.now()));
    }

    pub(super) fn withdraw_removal(&mut self, id: &AgentId) {
        if self.agents.removals.withdraw(id) {
            self.counters.count("slave_unreachable_canceled");
        }
    }

    /// An agent that was overdue has spoken.
    pub(super) fn reprieve(&mut self, id: &AgentId) {
        self.withdraw_removal(id);
        self.agents.known[id].is_overdue = false;
        self.restate(id);
        self.send_inverse_offers(id);
    }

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
}

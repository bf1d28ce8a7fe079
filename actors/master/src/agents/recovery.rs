//! After a restart of the master: the agents that it waits for, and the offers that wait with them.

use std::collections::BTreeMap;

use process::time::{self, Instant};
use process::{Context, Handle, Map, Timer, message};
use protocol::{AgentId, v1};
use registrar::AgentEntry;

use super::liveness::{RemovalQueue, Sweep};
use super::pruning::Prune;
use super::{Absence, Agents, Service};
use crate::{Config, Master};

/// Quota cannot be judged on a part of the cluster, so nothing is offered until so many agents are back.
pub(super) struct Hold {
    agents: usize,
    _timeout: Timer,
}

struct HoldTimedOut;
message!(HoldTimedOut);

impl Agents {
    pub fn recover(
        cx: &Context<Master>,
        config: &Config,
        entries: BTreeMap<AgentId, AgentEntry>,
        deactivated: BTreeMap<AgentId, Option<v1::DrainInfo>>,
        has_quotas: bool,
    ) -> Self {
        let until = time::deadline(config.agent_reregister_timeout);
        let absence = |entry| match entry {
            AgentEntry::Admitted(info) => Absence::Awaited { info, until },
            AgentEntry::Unreachable { since } => Absence::Unreachable { since, hostname: None },
            AgentEntry::Gone { since } => Absence::Gone { since },
        };
        let awaited = entries.values().filter(|entry| matches!(entry, AgentEntry::Admitted(_))).count();
        #[expect(clippy::cast_possible_truncation, reason = "Mesos rounds down too")]
        let expected = (awaited as f64 * config.allocator_agent_recovery_factor) as usize;
        Self {
            known: Map::default(),
            absent: entries.into_iter().map(|(id, entry)| (id, absence(entry))).collect(),
            connections: Map::default(),
            by_address: Map::default(),
            services: deactivated.into_iter().map(|(id, drain)| (id, Service::deactivated(drain))).collect(),
            underway: Map::default(),
            written_off: Map::default(),
            removals: RemovalQueue::default(),
            hold: (has_quotas && expected > 0).then(|| Hold {
                agents: expected,
                _timeout: cx.after(config.allocator_recovery_timeout, HoldTimedOut),
            }),
            next_sweep: cx.after(config.agent_ping_timeout, Sweep),
            next_pruning: cx.after(config.registry_gc_interval, Prune),
        }
    }
}

impl Handle<HoldTimedOut> for Master {
    fn handle(&mut self, _: HoldTimedOut) {
        self.release_hold();
    }
}

impl Master {
    pub(super) fn release_hold_if_enough_are_back(&mut self) {
        if self.agents.hold.as_ref().is_some_and(|hold| self.agents.known.len() >= hold.agents) {
            self.release_hold();
        }
    }

    fn release_hold(&mut self) {
        tracing::info!("offers begin, with {} agents back", self.agents.known.len());
        self.agents.hold = None;
        self.agents.known.keys().cloned().collect::<Vec<_>>().iter().for_each(|id| self.restate(id));
    }

    /// Those whose time to come back is up, unless they are so many that the fault is more likely ours.
    pub(super) fn agents_that_stayed_away(&self, now: Instant) -> Vec<AgentId> {
        let is_late = |absence: &Absence| matches!(absence, Absence::Awaited { until, .. } if *until <= now);
        let late: Vec<_> =
            self.agents.absent.iter().filter(|(_, absence)| is_late(absence)).map(|(id, _)| id.clone()).collect();
        let all = late.len() + self.agents.known.len();
        if late.len() as f64 <= all as f64 * self.config.recovery_agent_removal_limit {
            return late;
        }
        tracing::error!(
            "{} of {all} agents have not come back, which is more than --recovery_agent_removal_limit allows to be \
             marked unreachable; bring them back, mark them gone, or restart the master with a higher limit",
            late.len()
        );
        Vec::new()
    }
}

//! A round of allocation, over just the agents on which something has changed.

use std::collections::BTreeSet;

use process::time::Instant;
use protocol::Resources;

use crate::agents::AgentKey;
use crate::books::Books;
use crate::decision::Bites;
use crate::messages::Offer;
use crate::tree::{NodeId, Queue};

/// What the next round has to look at.
#[derive(Default)]
pub struct Agenda {
    pub agents: BTreeSet<AgentKey>,
    /// Someone wants offers who did not, so every agent matters.
    pub everything: bool,
    /// A quota that held resources back may now let them go, on any agent that is not resting.
    pub quota_has_eased: bool,
    pub total_has_changed: bool,
    headroom_has_bitten: bool,
    /// Agents whose unused resources wait for their next turn.
    resting: BTreeSet<(Instant, AgentKey)>,
}

impl Agenda {
    pub fn is_due(&self) -> bool {
        self.everything || self.quota_has_eased || !self.agents.is_empty()
    }

    pub fn headroom_may_have_grown(&mut self) {
        self.quota_has_eased |= std::mem::take(&mut self.headroom_has_bitten);
    }

    pub fn forget(&mut self, agent: AgentKey, quiet_until: Option<Instant>) {
        self.agents.remove(&agent);
        quiet_until.map(|until| self.resting.remove(&(until, agent)));
    }
}

/// Guarantees are met across the whole cluster before the rest is shared out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// One offer from each agent, so that no guarantee is met from leftovers while whole agents are free.
    FirstPick,
    Guarantees,
    FairShares,
}

impl Books {
    pub fn round(&mut self) -> Vec<Offer> {
        if std::mem::take(&mut self.agenda.total_has_changed) {
            self.tree.set_total(&self.agents.total);
        }
        let changed = std::mem::take(&mut self.agenda.agents);
        let everything = std::mem::take(&mut self.agenda.everything);
        let sweep = std::mem::take(&mut self.agenda.quota_has_eased) || everything;
        let mut offers = Vec::new();
        for stage in [Stage::FirstPick, Stage::Guarantees, Stage::FairShares] {
            changed.iter().for_each(|agent| self.serve(*agent, stage, &mut offers));
            let mut from = 0;
            while sweep && let Some(agent) = self.next_spare(from, stage) {
                if !changed.contains(&agent) && (everything || !self.agents[agent].resting) {
                    self.serve(agent, stage, &mut offers);
                }
                from = agent + 1;
            }
        }
        self.agenda.headroom_has_bitten |= !self.has_surplus();
        offers
    }

    /// Puts resources that came back unused on the agenda: now, if the agent has been quiet for an interval, and
    /// otherwise once it has. Without this, frameworks that decline everything would spin the master.
    pub fn offer_again(&mut self, agent: AgentKey, now: Instant) {
        match self.agents[agent].quiet_until {
            Some(until) if until > now || self.agents[agent].resting => {
                self.agents.set_rest(agent, until, true);
                self.agenda.resting.insert((until, agent));
            }
            _ => self.wake(agent, now),
        }
    }

    pub fn next_wake_up(&self) -> Option<Instant> {
        let rest_ends = self.agenda.resting.first().map(|(until, _)| *until);
        [rest_ends, self.filters.next_expiry()].into_iter().flatten().min()
    }

    /// Rested agents are served before filters run out. However late this is, a filter thus holds for one round.
    pub fn wake_up(&mut self, now: Instant) -> Vec<Offer> {
        while let Some(&(until, agent)) = self.agenda.resting.first().filter(|(until, _)| *until <= now) {
            self.agenda.resting.remove(&(until, agent));
            self.wake(agent, now);
        }
        let mut offers = self.round();
        while let Some(agent) = self.filters.expire_one(now) {
            self.agenda.agents.insert(agent);
        }
        offers.extend(self.round());
        offers
    }

    /// An offer that could be made now. After a round there should be none. It searches everything, with no shortcut.
    pub fn overlooked(&self) -> Option<Offer> {
        let mut idle = self.agents.iter().filter(|(_, agent)| agent.active && !agent.resting);
        idle.find_map(|(agent, _)| {
            let decide = |leaf| self.decide(leaf, agent, &mut Bites::default()).ok();
            self.tree.find(Queue::All, &mut |leaf| decide(leaf).map(|grant| self.offer(leaf, agent, grant.resources)))
        })
    }

    fn wake(&mut self, agent: AgentKey, now: Instant) {
        self.agents.set_rest(agent, now + self.config.interval, false);
        self.agenda.agents.insert(agent);
    }

    fn next_spare(&self, from: AgentKey, stage: Stage) -> Option<AgentKey> {
        let candidates = match stage {
            Stage::FirstPick | Stage::Guarantees if !self.tree.has_anyone(Queue::Needy) => return None,
            Stage::FairShares if !self.tree.has_anyone(Queue::All) => return None,
            Stage::FairShares if !self.unreserved_has_takers() => &self.agents.spare_reserved,
            Stage::FirstPick | Stage::Guarantees | Stage::FairShares => &self.agents.spare,
        };
        candidates.range(from..).next().copied()
    }

    fn unreserved_has_takers(&self) -> bool {
        self.tree.has_anyone(Queue::Open) && self.has_surplus()
    }

    /// Whether guarantees leave enough over for an offer to anyone else.
    fn has_surplus(&self) -> bool {
        self.tree.headroom().is_empty()
            || self.tree.has_own_minimums()
            || self.config.minimum.fits(|name| Some(self.surplus(name)))
    }

    fn serve(&mut self, agent: AgentKey, stage: Stage, offers: &mut Vec<Offer>) {
        while let Some(queue) = self.queue_for(agent, stage) {
            let Some((leaf, resources)) = self.next_in_line(agent, queue) else { return };
            self.hold(leaf, agent, |holding| holding.offered += &resources);
            offers.push(self.offer(leaf, agent, resources));
            if stage == Stage::FirstPick {
                return;
            }
        }
    }

    /// Who could take something of this agent, if anyone could.
    fn queue_for(&self, agent: AgentKey, stage: Stage) -> Option<Queue> {
        let queue = match stage {
            Stage::FirstPick | Stage::Guarantees => Queue::Needy,
            Stage::FairShares if self.agents.spare_reserved.contains(&agent) => Queue::All,
            Stage::FairShares => self.has_surplus().then_some(Queue::Open)?,
        };
        let is_enough =
            || self.tree.has_own_minimums() || self.config.minimum.is_met_by(&self.agents[agent].free.quantities());
        (self.tree.has_anyone(queue) && self.agents.spare.contains(&agent) && is_enough()).then_some(queue)
    }

    fn next_in_line(&mut self, agent: AgentKey, queue: Queue) -> Option<(NodeId, Resources)> {
        let (mut bites, mut demoted) = (Bites::default(), Vec::new());
        let fresh = self.tree.find(queue, &mut |leaf| {
            let grant = self.decide(leaf, agent, &mut bites).ok();
            let grant = grant.filter(|grant| grant.meets_guarantee || queue != Queue::Needy)?;
            if grant.is_demoted {
                demoted.push((leaf, grant.resources));
                return None;
            }
            Some((leaf, grant.resources))
        });
        self.agenda.headroom_has_bitten |= bites.headroom;
        bites.limits.into_iter().for_each(|limit| self.tree.note_bite(limit));
        fresh.or_else(|| {
            // Everyone has had a turn, so the line starts again from its front.
            demoted.iter().for_each(|(leaf, _)| self.filters.end_demotion(*leaf, agent));
            demoted.into_iter().next()
        })
    }

    fn offer(&self, leaf: NodeId, agent: AgentKey, resources: Resources) -> Offer {
        Offer { holder: self.holder(leaf, agent), epoch: self.agents[agent].epoch, resources }
    }
}

//! Whether one framework, in one role, can be offered anything of one agent, and if not, why not.

use process::time::Instant;
use protocol::resources::Kind;
use protocol::{Capability, Resources, Scalar};

use crate::agents::{Agent, AgentKey};
use crate::books::{Books, Client};
use crate::filters::Verdict;
use crate::tree::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Constraint,
    OtherRegion,
    GpuAgent,
    /// What is free and open to the role is less than the minimum worth offering.
    TooLittle,
    /// Enough is free, but quota holds it back.
    Quota,
    Filtered {
        until: Instant,
    },
}

pub struct Grant {
    pub resources: Resources,
    /// It has declined as much before, so others go first.
    pub is_demoted: bool,
    /// Some of it goes towards a guarantee.
    pub meets_guarantee: bool,
}

/// Which quotas cut an offer down.
#[derive(Default)]
pub struct Bites {
    pub limits: Vec<NodeId>,
    pub headroom: bool,
}

impl Books {
    pub fn decide(&self, leaf: NodeId, key: AgentKey, bites: &mut Bites) -> Result<Grant, Refusal> {
        let (client, agent) = (&self.clients[&leaf], &self.agents[key]);
        self.admits(client, agent)?;
        let minimum = client.minimum.as_ref().unwrap_or(&self.config.minimum);
        let has_offer = agent.holdings.get(&leaf).is_some_and(|holding| !holding.offered.is_empty());
        // Shared volumes never run out, so on their own they are offered only once at a time.
        let is_enough =
            |offer: &Resources| offer.any(|kind| !(kind.shared && has_offer)) && minimum.is_met_by(&offer.quantities());

        let mut resources = agent
            .free
            .filter(|kind| kind.is_allocatable_to(&client.role) && missing_capability(client, kind).is_none());
        if !is_enough(&resources) {
            return Err(Refusal::TooLittle);
        }
        let mut meets_guarantee = false;
        if self.tree.has_quota() {
            (resources, meets_guarantee) = self.within_quota(leaf, &resources, bites);
            if !is_enough(&resources) {
                return Err(Refusal::Quota);
            }
        }
        match self.filters.judge(leaf, key, &resources) {
            Verdict::Filtered { until } => Err(Refusal::Filtered { until }),
            verdict => Ok(Grant { resources, is_demoted: verdict == Verdict::Demoted, meets_guarantee }),
        }
    }

    fn admits(&self, client: &Client, agent: &Agent) -> Result<(), Refusal> {
        if client.constraints.as_ref().is_some_and(|constraints| !constraints.admit(&agent.info)) {
            return Err(Refusal::Constraint);
        }
        if agent.is_remote && !client.capabilities.has(Capability::RegionAware) {
            return Err(Refusal::OtherRegion);
        }
        let needs_gpu_users = self.config.filter_gpu_agents && !client.capabilities.has(Capability::GpuResources);
        if needs_gpu_users && !agent.total.amount("gpus").is_zero() {
            return Err(Refusal::GpuAgent);
        }
        Ok(())
    }

    /// What is free of `name` beyond all that guarantees need.
    pub fn surplus(&self, name: &str) -> Scalar {
        self.agents.unreserved_free.get(name) - self.tree.headroom().get(name)
    }

    /// Reservations are counted as consumed already, so only what is unreserved is cut.
    fn within_quota(&self, leaf: NodeId, resources: &Resources, bites: &mut Bites) -> (Resources, bool) {
        let unreserved = resources.filter(|kind| !kind.is_reserved());
        let mut meets_guarantee = false;
        let allowed = unreserved.cut_to(|name| {
            let (room, wanted) = (self.tree.room(leaf, name), unreserved.amount(name));
            let unclaimed = room.guaranteed + self.surplus(name);
            meets_guarantee |= !room.guaranteed.is_zero();
            bites.headroom |= unclaimed < wanted;
            bites.limits.extend(room.limit.filter(|(below, _)| *below < wanted).map(|(_, whose)| whose));
            Some(room.limit.map_or(unclaimed, |(below, _)| below.min(unclaimed)))
        });
        (allowed + &resources.filter(Kind::is_reserved), meets_guarantee)
    }
}

/// A framework is not offered what it has not said that it can read.
pub fn missing_capability(client: &Client, kind: &Kind) -> Option<Capability> {
    let needs = [
        (kind.shared, Capability::SharedResources),
        (kind.revocable, Capability::RevocableResources),
        (kind.reservations.len() > 1, Capability::ReservationRefinement),
    ];
    needs
        .into_iter()
        .find(|(is_needed, capability)| *is_needed && !client.capabilities.has(*capability))
        .map(|(_, capability)| capability)
}

//! Why a framework is not being offered more. It asks the same [`Books::decide`] that a round does.

use std::collections::BTreeMap;

use process::time::Instant;
use protocol::{AgentId, Capability, FrameworkId, Role};

use crate::agents::AgentKey;
use crate::books::Books;
use crate::decision::{Bites, Refusal, missing_capability};
use crate::messages::Holder;
use crate::tree::NodeId;

/// What stands between a framework, in one of its roles, and one agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NotConnected,
    Suppressed,
    AgentDisconnected,
    Constraint,
    OtherRegion,
    NeedsCapability(Capability),
    Filtered {
        until: Instant,
    },
    AtLimitOf(Role),
    /// What is free is kept for these roles' guarantees.
    HeadroomOf(Vec<Role>),
    /// The holder may be the framework itself.
    OnOffer(Holder),
    ReservedFor(Role),
    /// Held by tasks that are being killed, failed cleanups, or disk operations.
    Withheld,
    InUse,
    /// All of the agent is less than the minimum worth offering.
    TooSmall,
    /// Nothing does, but the agent was declined a moment ago and rests until then.
    Resting {
        until: Option<Instant>,
    },
}

pub type Explanation = BTreeMap<Role, Vec<(AgentId, Obstacle)>>;

impl Books {
    pub fn explain(&self, id: &FrameworkId) -> Explanation {
        let Some(subscriber) = self.frameworks.get(id) else { return Explanation::new() };
        let needy = self.tree.needy_roles();
        let in_role = |role: &Role| {
            let obstacle = |agent| match () {
                () if !subscriber.active => Obstacle::NotConnected,
                () if subscriber.wishes.suppressed.contains(role) => Obstacle::Suppressed,
                () => self.obstacle(subscriber.leaves[role], agent, &needy),
            };
            (role.clone(), self.agents.iter().map(|(key, agent)| (agent.id.clone(), obstacle(key))).collect())
        };
        subscriber.framework.roles.iter().map(in_role).collect()
    }

    fn obstacle(&self, leaf: NodeId, agent: AgentKey, needy: &[Role]) -> Obstacle {
        let mut bites = Bites::default();
        match self.decide(leaf, agent, &mut bites) {
            _ if !self.agents[agent].active => Obstacle::AgentDisconnected,
            Ok(_) => Obstacle::Resting { until: self.agents[agent].quiet_until },
            Err(Refusal::Constraint) => Obstacle::Constraint,
            Err(Refusal::OtherRegion) => Obstacle::OtherRegion,
            Err(Refusal::GpuAgent) => Obstacle::NeedsCapability(Capability::GpuResources),
            Err(Refusal::Filtered { until }) => Obstacle::Filtered { until },
            Err(Refusal::Quota) => match bites.limits.first().and_then(|limit| self.tree.role_of(*limit)) {
                Some(role) => Obstacle::AtLimitOf(role.clone()),
                None => Obstacle::HeadroomOf(needy.to_vec()),
            },
            Err(Refusal::TooLittle) => self.where_it_went(leaf, agent),
        }
    }

    /// Too little is free. Of the reasons for that, the one that an operator could soonest do something about.
    fn where_it_went(&self, leaf: NodeId, key: AgentKey) -> Obstacle {
        let (client, agent) = (&self.clients[&leaf], &self.agents[key]);
        let on_offer = agent
            .holdings
            .iter()
            .map(|(holder, holding)| (*holder, holding.offered.allocatable_to(&client.role).quantities()));
        let share = |offered: &protocol::Quantities| offered.dominant_share(&agent.total.quantities());
        let largest =
            on_offer.filter(|(_, offered)| !offered.is_empty()).max_by(|(_, a), (_, b)| share(a).total_cmp(&share(b)));
        let unused = agent.holdings.values().fold(agent.total.clone(), |unused, holding| unused - &holding.used);
        let reserved =
            || unused.iter().find(|each| !each.kind().is_allocatable_to(&client.role))?.kind().reserved_for().cloned();
        let unreadable = || agent.free.iter().find_map(|each| missing_capability(client, each.kind()));
        (largest.map(|(holder, _)| Obstacle::OnOffer(self.holder(holder, key))))
            .or_else(|| reserved().map(Obstacle::ReservedFor))
            .or_else(|| unreadable().map(Obstacle::NeedsCapability))
            .or_else(|| (!agent.withheld.is_empty()).then_some(Obstacle::Withheld))
            .unwrap_or(if unused == agent.total { Obstacle::TooSmall } else { Obstacle::InUse })
    }
}

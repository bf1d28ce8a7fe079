//! Why a framework is not being offered more. It asks the same [`Books::decide`] that a round does.

use std::collections::BTreeMap;

use process::time::Instant;
use protocol::resources::Kind;
use protocol::{AgentId, Capability, FrameworkId, Resources, Role};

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
            Err(Refusal::Quota) => match self.binding_limit(leaf, agent, &bites) {
                Some(role) => Obstacle::AtLimitOf(role.clone()),
                None => Obstacle::HeadroomOf(needy.to_vec()),
            },
            Err(Refusal::TooLittle) => self.where_it_went(leaf, agent),
        }
    }

    fn is_enough(&self, leaf: NodeId, offer: &Resources) -> bool {
        !offer.is_empty()
            && self.clients[&leaf].minimum.as_ref().unwrap_or(&self.config.minimum).is_met_by(&offer.quantities())
    }

    /// The role whose limit would leave too little to offer even if no guarantee needed anything.
    fn binding_limit(&self, leaf: NodeId, agent: AgentKey, bites: &Bites) -> Option<&Role> {
        let unreserved = self.agents[agent].free.filter(|kind| !kind.is_reserved());
        let within_limits = unreserved.cut_to(|name| self.tree.room(leaf, name).limit.map(|(below, _)| below));
        self.tree.role_of(*bites.limits.first().filter(|_| !self.is_enough(leaf, &within_limits))?)
    }

    /// Too little is free. Of the reasons for that, the one that an operator could soonest do something about.
    fn where_it_went(&self, leaf: NodeId, key: AgentKey) -> Obstacle {
        let (client, agent) = (&self.clients[&leaf], &self.agents[key]);
        let usable = |kind: &Kind| kind.is_allocatable_to(&client.role) && missing_capability(client, kind).is_none();
        // A scrap that would not make an offer is no reason, wherever it is.
        let would_do = |more: &Resources| self.is_enough(leaf, &(agent.free.filter(usable) + more));
        let offers = || agent.holdings.iter().map(|(holder, holding)| (*holder, holding.offered.filter(usable)));
        let share = |offered: &Resources| offered.quantities().dominant_share(&agent.total.quantities());
        let on_offer = offers().fold(Resources::default(), |all, (_, offered)| all + &offered);
        let largest = offers().max_by(|(_, a), (_, b)| share(a).total_cmp(&share(b))).filter(|_| would_do(&on_offer));
        let unused = agent.holdings.values().fold(agent.total.clone(), |unused, holding| unused - &holding.used);
        let first_of = |part: Resources| {
            part.iter()
                .filter(|_| would_do(&part))
                .max_by_key(|each| would_do(&std::iter::once(each.clone()).collect()))
        };
        let reserved =
            || first_of(unused.filter(|kind| !kind.is_allocatable_to(&client.role)))?.kind().reserved_for().cloned();
        let unreadable = || {
            missing_capability(
                client,
                first_of(agent.free.filter(|kind| missing_capability(client, kind).is_some()))?.kind(),
            )
        };
        (largest.map(|(holder, _)| Obstacle::OnOffer(self.holder(holder, key))))
            .or_else(|| reserved().map(Obstacle::ReservedFor))
            .or_else(|| unreadable().map(Obstacle::NeedsCapability))
            .or_else(|| would_do(&agent.withheld).then_some(Obstacle::Withheld))
            .unwrap_or(if unused == agent.total { Obstacle::TooSmall } else { Obstacle::InUse })
    }
}

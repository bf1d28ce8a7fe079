//! The allocator's state, and how each of the master's messages changes it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use process::time::{self, Instant};
use process::{Map, Set};
use protocol::{AgentId, Capabilities, Framework, FrameworkId, Quantities, Resources, Role};

use crate::agents::{AgentKey, Agents, unreserved};
use crate::filters::Filters;
use crate::messages::{Accepted, AgentChange, Freed, Holder, Holding, PutAgent, PutFramework, Returned, Wishes};
use crate::round::Agenda;
use crate::tree::{NodeId, Tree};
use crate::{Config, Constraints, Minimum};

/// A framework in one role: a leaf of the tree.
pub struct Client {
    pub framework_id: FrameworkId,
    pub role: Role,
    pub capabilities: Capabilities,
    pub minimum: Option<Minimum>,
    pub constraints: Option<Arc<Constraints>>,
    /// Where it holds anything.
    pub agents: Set<AgentKey>,
}

pub struct Subscriber {
    pub framework: Arc<Framework>,
    pub active: bool,
    pub wishes: Wishes,
    /// One for each of its roles, and for each former role in which it still holds something.
    pub leaves: BTreeMap<Role, NodeId>,
}

pub struct Books {
    pub config: Config,
    pub tree: Tree,
    pub agents: Agents,
    pub frameworks: Map<FrameworkId, Subscriber>,
    pub clients: Map<NodeId, Client>,
    pub filters: Filters,
    pub agenda: Agenda,
}

impl Books {
    pub fn new(config: Config) -> Self {
        Self {
            tree: Tree::new(&config),
            config,
            agents: Agents::default(),
            frameworks: Map::default(),
            clients: Map::default(),
            filters: Filters::default(),
            agenda: Agenda::default(),
        }
    }

    pub fn put_framework(&mut self, PutFramework { framework, active, wishes }: PutFramework) {
        let id = framework.id.clone();
        let leaves = self.frameworks.get(&id).map(|known| known.leaves.clone()).unwrap_or_default();
        self.frameworks.insert(id.clone(), Subscriber { framework: framework.clone(), active, wishes, leaves });
        framework.roles.iter().for_each(|role| _ = self.leaf_or_new(&id, role));
        self.change_framework(&id, |_| ());
        self.agenda.everything |= active;
    }

    pub fn deactivate_framework(&mut self, id: &FrameworkId) {
        self.change_framework(id, |subscriber| subscriber.active = false);
        self.leaves_of(id).into_iter().for_each(|leaf| self.filters.clear_leaf(leaf));
    }

    pub fn remove_framework(&mut self, id: &FrameworkId) {
        for leaf in self.leaves_of(id) {
            for agent in self.clients[&leaf].agents.clone() {
                self.hold(leaf, agent, |holding| *holding = Holding::default());
                self.agenda.agents.insert(agent);
            }
            self.drop_leaf(leaf);
        }
        self.frameworks.swap_remove(id);
    }

    pub fn suppress(&mut self, id: &FrameworkId, roles: BTreeSet<Role>) {
        self.change_framework(id, |subscriber| subscriber.wishes.suppressed.extend(roles));
    }

    pub fn revive(&mut self, id: &FrameworkId, roles: &BTreeSet<Role>) {
        self.change_framework(id, |subscriber| subscriber.wishes.suppressed.retain(|role| !roles.contains(role)));
        let leaves = self.frameworks.get(id).into_iter().flat_map(|subscriber| &subscriber.leaves);
        leaves.filter(|(role, _)| roles.contains(role)).for_each(|(_, leaf)| self.filters.clear_leaf(*leaf));
        self.agenda.everything = true;
    }

    pub fn put_agent(&mut self, PutAgent { agent_id, epoch, info, total, withheld, holdings, active }: PutAgent) {
        let key = self.agents.key(&agent_id).unwrap_or_else(|| self.agents.add(agent_id));
        let former = self.release_all(key);
        let region = info.domain.as_ref().and_then(|domain| domain.fault_domain.as_ref()).map(|at| &at.region.name);
        let is_remote = region.is_some_and(|region| Some(region) != self.config.region.as_ref());
        self.agents.update(key, |agent| {
            (agent.epoch, agent.info, agent.withheld) = (epoch, info, withheld);
            (agent.active, agent.is_remote) = (active, is_remote);
        });
        self.set_total(key, total);
        for (holder, holding) in holdings {
            if let Some(leaf) = self.leaf_or_new(&holder.framework_id, &holder.role) {
                self.hold(leaf, key, |empty| *empty = holding);
            }
        }
        former.into_iter().for_each(|leaf| self.drop_if_former(leaf));
        self.agenda.agents.insert(key);
    }

    pub fn remove_agent(&mut self, id: &AgentId) {
        let Some(key) = self.agents.key(id) else { return };
        self.release_all(key).into_iter().for_each(|leaf| self.drop_if_former(leaf));
        self.set_total(key, Resources::default());
        self.filters.clear_agent(key);
        self.agenda.forget(key, self.agents[key].quiet_until);
        self.agents.remove(key);
    }

    pub fn returned(&mut self, Returned { holder, resources, refuse }: Returned, now: Instant) {
        let Some((leaf, agent)) = self.locate(&holder) else { return };
        self.hold(leaf, agent, |holding| holding.offered -= &resources);
        self.refuse(leaf, agent, resources, refuse, now);
        self.offer_again(agent, now);
        self.drop_if_former(leaf);
    }

    pub fn accepted(&mut self, Accepted { holder, offered, used, change, declined, refuse }: Accepted, now: Instant) {
        let Some((leaf, agent)) = self.locate(&holder) else { return };
        self.hold(leaf, agent, |holding| {
            holding.offered -= &offered;
            holding.used += &used;
        });
        self.refuse(leaf, agent, declined, refuse, now);
        // A call that got something done cannot be part of an idle loop, so what it leaves need not wait.
        if used.is_empty() && change.is_none() {
            self.offer_again(agent, now);
        } else {
            self.agenda.agents.insert(agent);
        }
        if let Some(AgentChange { total, withheld }) = change {
            self.set_total(agent, total);
            self.withhold(&holder.agent_id, withheld);
        }
        self.drop_if_former(leaf);
    }

    pub fn freed(&mut self, Freed { holder, resources, withheld }: Freed) {
        if let Some((leaf, agent)) = self.locate(&holder) {
            self.hold(leaf, agent, |holding| holding.used -= &resources);
            self.drop_if_former(leaf);
        }
        self.withhold(&holder.agent_id, withheld);
    }

    pub fn withhold(&mut self, id: &AgentId, withheld: Resources) {
        let Some(key) = self.agents.key(id) else { return };
        if self.agents[key].withheld != withheld {
            self.agents.update(key, |agent| agent.withheld = withheld);
            self.agenda.headroom_may_have_grown();
        }
        self.agenda.agents.insert(key);
    }

    pub fn holder(&self, leaf: NodeId, agent: AgentKey) -> Holder {
        let Client { framework_id, role, .. } = &self.clients[&leaf];
        Holder { framework_id: framework_id.clone(), role: role.clone(), agent_id: self.agents[agent].id.clone() }
    }

    /// Changes what a leaf holds on an agent, and all the sums that this is part of.
    pub fn hold(&mut self, leaf: NodeId, key: AgentKey, change: impl FnOnce(&mut Holding)) {
        let (before, after) = self.agents.update(key, |agent| {
            let holding = agent.holdings.entry(leaf).or_default();
            let before = holding.offered.clone() + &holding.used;
            change(holding);
            let after = holding.offered.clone() + &holding.used;
            agent.taken -= &before;
            agent.taken += &after;
            if after.is_empty() {
                agent.holdings.swap_remove(&leaf);
            }
            (before, after)
        });
        let agents = &mut self.clients[&leaf].agents;
        if after.is_empty() {
            agents.swap_remove(&key)
        } else {
            agents.insert(key)
        };
        let has_shrunk = !after.contains(&before);
        if has_shrunk && self.tree.has_quota() {
            self.agenda.quota_has_eased |= self.tree.take_bites(leaf);
            self.agenda.headroom_may_have_grown();
        }
        let (all, unreserved) = ([&before, &after].map(Resources::quantities), [&before, &after].map(unreserved));
        self.tree.reallocate(leaf, all.each_ref(), unreserved.each_ref(), !has_shrunk);
    }

    fn locate(&self, holder: &Holder) -> Option<(NodeId, AgentKey)> {
        Some((
            *self.frameworks.get(&holder.framework_id)?.leaves.get(&holder.role)?,
            self.agents.key(&holder.agent_id)?,
        ))
    }

    fn leaves_of(&self, id: &FrameworkId) -> Vec<NodeId> {
        self.frameworks.get(id).into_iter().flat_map(|subscriber| subscriber.leaves.values()).copied().collect()
    }

    fn leaf_or_new(&mut self, id: &FrameworkId, role: &Role) -> Option<NodeId> {
        let subscriber = self.frameworks.get_mut(id)?;
        Some(*subscriber.leaves.entry(role.clone()).or_insert_with(|| {
            let (leaf, capabilities) = (self.tree.add_leaf(role), subscriber.framework.capabilities);
            let (framework_id, role) = (id.clone(), role.clone());
            self.clients.insert(
                leaf,
                Client { framework_id, role, capabilities, minimum: None, constraints: None, agents: Set::default() },
            );
            leaf
        }))
    }

    fn change_framework(&mut self, id: &FrameworkId, change: impl FnOnce(&mut Subscriber)) {
        let Some(subscriber) = self.frameworks.get_mut(id) else { return };
        change(subscriber);
        let Subscriber { framework, active, wishes, leaves } = &*subscriber;
        for (role, leaf) in leaves {
            let client = &mut self.clients[leaf];
            (client.capabilities, client.minimum) = (framework.capabilities, wishes.minimums.get(role).cloned());
            client.constraints = wishes.constraints.get(role).cloned();
            let wants_offers = *active && framework.roles.contains(role) && !wishes.suppressed.contains(role);
            self.tree.set_wishes(*leaf, wants_offers, client.minimum.is_some());
        }
        self.leaves_of(id).into_iter().for_each(|leaf| self.drop_if_former(leaf));
    }

    /// A role that a framework has left lives as long as the framework holds anything in it.
    fn drop_if_former(&mut self, leaf: NodeId) {
        let Client { framework_id, role, agents, .. } = &self.clients[&leaf];
        if agents.is_empty() && !self.frameworks[framework_id].framework.roles.contains(role) {
            self.drop_leaf(leaf);
        }
    }

    fn drop_leaf(&mut self, leaf: NodeId) {
        if let Some(client) = self.clients.swap_remove(&leaf) {
            self.frameworks[&client.framework_id].leaves.remove(&client.role);
        }
        self.filters.clear_leaf(leaf);
        self.tree.remove_leaf(leaf);
    }

    /// Empties every holding on an agent, and returns whose they were.
    fn release_all(&mut self, agent: AgentKey) -> Vec<NodeId> {
        let leaves: Vec<_> = self.agents[agent].holdings.keys().copied().collect();
        leaves.iter().for_each(|leaf| self.hold(*leaf, agent, |holding| *holding = Holding::default()));
        leaves
    }

    fn set_total(&mut self, key: AgentKey, total: Resources) {
        let before = self.agents[key].reservations();
        self.agents.total += &total.quantities();
        let former = self.agents.update(key, |agent| std::mem::replace(&mut agent.total, total));
        self.agents.total -= &former.quantities();
        let (after, none) = (self.agents[key].reservations(), Quantities::default());
        for role in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            self.tree.rereserve(role, [&before, &after].map(|reserved| reserved.get(role).unwrap_or(&none)));
        }
        // Reservations count as consumed, so a change in them can ease a limit or meet a guarantee.
        self.agenda.quota_has_eased |= before != after && self.tree.has_quota();
        self.agenda.headroom_may_have_grown();
        self.agenda.total_has_changed = true;
    }

    /// A filter lasts at least one interval, or it could run out before the others have had their turn.
    fn refuse(&mut self, leaf: NodeId, agent: AgentKey, resources: Resources, refuse: Duration, now: Instant) {
        if !refuse.is_zero() && !resources.is_empty() {
            self.filters.add(leaf, agent, resources, now + refuse.max(self.config.interval).min(time::FOREVER));
        }
    }
}

//! What each agent has, and who holds which part of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use process::Map;
use process::time::Instant;
use protocol::resources::Kind;
use protocol::{AgentId, Quantities, Resources, Role, v1};
use slab::Slab;

use crate::messages::Holding;
use crate::tree::NodeId;

pub type AgentKey = usize;

#[derive(Default)]
pub struct Agent {
    pub id: AgentId,
    pub epoch: u64,
    pub info: Arc<v1::AgentInfo>,
    pub active: bool,
    pub is_remote: bool,
    pub total: Resources,
    pub withheld: Resources,
    pub holdings: Map<NodeId, Holding>,
    /// The sum of the holdings.
    pub taken: Resources,
    /// What can be offered. That always includes one copy of each shared volume.
    pub free: Resources,
    /// Until then, resources that come back unused have to wait.
    pub quiet_until: Option<Instant>,
    /// Whether any are waiting.
    pub resting: bool,
}

impl Agent {
    pub fn reservations(&self) -> BTreeMap<Role, Quantities> {
        let mut by_role = BTreeMap::<Role, Resources>::new();
        for resource in self.total.iter() {
            if let Some(role) = resource.kind().reserved_for() {
                *by_role.entry(role.clone()).or_default() += &resource;
            }
        }
        by_role.into_iter().map(|(role, resources)| (role, resources.quantities())).collect()
    }

    /// What could meet anyone's guarantee.
    fn unreserved_free(&self) -> Quantities {
        if self.active { unreserved(&self.free) } else { Quantities::default() }
    }
}

pub fn unreserved(resources: &Resources) -> Quantities {
    resources.filter(|kind| !kind.is_reserved()).quantities()
}

/// The agents, with the sums and indexes that follow from them.
#[derive(Default)]
pub struct Agents {
    all: Slab<Agent>,
    keys: Map<AgentId, AgentKey>,
    pub total: Quantities,
    pub unreserved_free: Quantities,
    /// Those that are active and have anything free.
    pub spare: BTreeSet<AgentKey>,
    /// Those of them with a free reservation, which quota does not hold back.
    pub spare_reserved: BTreeSet<AgentKey>,
}

impl Agents {
    pub fn key(&self, id: &AgentId) -> Option<AgentKey> {
        self.keys.get(id).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (AgentKey, &Agent)> {
        self.all.iter()
    }

    pub fn add(&mut self, id: AgentId) -> AgentKey {
        let key = self.all.insert(Agent { id: id.clone(), ..Agent::default() });
        self.keys.insert(id, key);
        key
    }

    /// The agent must have nothing left.
    pub fn remove(&mut self, key: AgentKey) {
        self.keys.swap_remove(&self.all.remove(key).id);
    }

    /// The only way to change an agent's resources, so that what follows from them cannot fall behind.
    pub fn update<T>(&mut self, key: AgentKey, change: impl FnOnce(&mut Agent) -> T) -> T {
        let agent = &mut self.all[key];
        self.unreserved_free -= &agent.unreserved_free();
        let value = change(agent);
        let exclusive = |resources: &Resources| resources.filter(|kind| !kind.shared);
        agent.free = agent.total.clone() - &exclusive(&agent.taken) - &exclusive(&agent.withheld);
        self.unreserved_free += &agent.unreserved_free();
        for (index, belongs) in
            [(&mut self.spare, !agent.free.is_empty()), (&mut self.spare_reserved, agent.free.any(Kind::is_reserved))]
        {
            if belongs && agent.active {
                index.insert(key)
            } else {
                index.remove(&key)
            };
        }
        value
    }

    pub fn set_rest(&mut self, key: AgentKey, quiet_until: Instant, resting: bool) {
        (self.all[key].quiet_until, self.all[key].resting) = (Some(quiet_until), resting);
    }
}

impl std::ops::Index<AgentKey> for Agents {
    type Output = Agent;

    fn index(&self, key: AgentKey) -> &Agent {
        &self.all[key]
    }
}

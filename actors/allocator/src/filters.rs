//! What frameworks have declined, and until when.
//!
//! A filter that has run out is not forgotten at once. Its framework goes to the back of the line for those resources
//! until everyone else has had a turn, so a crowd of decliners with small shares cannot starve a large framework.

use std::collections::BTreeMap;

use process::time::Instant;
use process::{Map, Set};
use protocol::Resources;

use crate::agents::AgentKey;
use crate::tree::NodeId;

/// When a filter runs out. The count tells equal moments apart.
type Expiry = (Instant, u64);

struct Filter {
    resources: Resources,
    /// `None` once it has run out.
    expiry: Option<Expiry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Clear,
    /// Declined before: others go first.
    Demoted,
    Filtered {
        until: Instant,
    },
}

#[derive(Default)]
pub struct Filters {
    by_leaf: Map<NodeId, Map<AgentKey, Vec<Filter>>>,
    by_agent: Map<AgentKey, Set<NodeId>>,
    expiries: BTreeMap<Expiry, (NodeId, AgentKey)>,
    added: u64,
}

impl Filters {
    pub fn add(&mut self, leaf: NodeId, agent: AgentKey, resources: Resources, until: Instant) {
        self.added += 1;
        let expiry = (until, self.added);
        self.retain(leaf, agent, |old| {
            old.expiry.is_some_and(|own| own > expiry || !resources.contains(&old.resources))
        });
        self.by_leaf
            .entry(leaf)
            .or_default()
            .entry(agent)
            .or_default()
            .push(Filter { resources, expiry: Some(expiry) });
        self.by_agent.entry(agent).or_default().insert(leaf);
        self.expiries.insert(expiry, (leaf, agent));
    }

    /// A filter covers an offer only if the offer has nothing that was not declined.
    pub fn judge(&self, leaf: NodeId, agent: AgentKey, offer: &Resources) -> Verdict {
        let filters = self.by_leaf.get(&leaf).and_then(|agents| agents.get(&agent)).into_iter().flatten();
        filters
            .filter(|filter| filter.resources.contains(offer))
            .map(|filter| filter.expiry.map_or(Verdict::Demoted, |(until, _)| Verdict::Filtered { until }))
            .max()
            .unwrap_or(Verdict::Clear)
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.by_leaf.values().flat_map(Map::values).map(Vec::len).sum::<usize>().max(self.expiries.len())
    }

    /// How many of a leaf's have not run out.
    pub fn active(&self, leaf: NodeId) -> usize {
        let filters = self.by_leaf.get(&leaf).into_iter().flat_map(Map::values).flatten();
        filters.filter(|filter| filter.expiry.is_some()).count()
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.expiries.keys().next().map(|(until, _)| *until)
    }

    /// Lets one filter that is due run out, and returns its agent.
    pub fn expire_one(&mut self, now: Instant) -> Option<AgentKey> {
        let (expiry, (leaf, agent)) = self.expiries.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
        let filters = self.by_leaf.get_mut(&leaf)?.get_mut(&agent)?;
        filters.iter_mut().for_each(|filter| _ = filter.expiry.take_if(|own| *own == expiry));
        Some(agent)
    }

    pub fn end_demotion(&mut self, leaf: NodeId, agent: AgentKey) {
        self.retain(leaf, agent, |filter| filter.expiry.is_some());
    }

    pub fn clear_leaf(&mut self, leaf: NodeId) {
        let agents: Vec<_> = self.by_leaf.get(&leaf).into_iter().flat_map(Map::keys).copied().collect();
        agents.into_iter().for_each(|agent| self.retain(leaf, agent, |_| false));
        self.by_leaf.swap_remove(&leaf);
    }

    pub fn clear_agent(&mut self, agent: AgentKey) {
        for leaf in self.by_agent.swap_remove(&agent).unwrap_or_default() {
            self.retain(leaf, agent, |_| false);
        }
    }

    fn retain(&mut self, leaf: NodeId, agent: AgentKey, keep: impl Fn(&Filter) -> bool) {
        let Some(agents) = self.by_leaf.get_mut(&leaf) else { return };
        let Some(filters) = agents.get_mut(&agent) else { return };
        for expiry in filters.extract_if(.., |filter| !keep(filter)).filter_map(|filter| filter.expiry) {
            self.expiries.remove(&expiry);
        }
        if filters.is_empty() {
            agents.swap_remove(&agent);
            self.by_agent.get_mut(&agent).map(|leaves| leaves.swap_remove(&leaf));
        }
    }
}

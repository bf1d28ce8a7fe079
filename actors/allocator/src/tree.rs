//! The tree of roles, with each level kept in order of dominant share.
//!
//! Below a role are its child roles and one node for its own members, and below that a leaf for each framework. A
//! change to a leaf reorders only the path above it, so finding who is next costs no sort.

use std::collections::{BTreeMap, BTreeSet};

use process::Map;
use protocol::quota::Quota;
use protocol::{Quantities, Role, Scalar};
use slab::Slab;

use crate::quota::Account;
use crate::{Config, Minimum};

pub type NodeId = usize;
const ROOT: NodeId = 0;

/// Which of those who want offers to consider.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Queue {
    All,
    /// Those whose limits leave room for an offer.
    Open,
    /// Those of the open ones who have a guarantee still to be met.
    Needy,
}

/// Lowest first: the weighted share, whose bits sort as it does, then how often it has been served.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    share: u64,
    served: u64,
    node: NodeId,
}

#[derive(Default)]
struct Node {
    parent: Option<NodeId>,
    role: Option<Role>,
    /// Keeps the node alive: its children, and for a leaf its framework.
    holds: usize,
    weight: Option<f64>,
    allocated: Quantities,
    account: Account,
    /// Set when its limit has held something back, so that room under it is worth a round.
    limit_has_bitten: bool,
    wants_offers: bool,
    /// Leaves at or below it with a minimum of their own, which may fit where the master's does not.
    own_minimums: usize,
    served: u64,
    /// Where it stands in its parent's queues, and in which.
    rank: Rank,
    queued: [bool; 3],
    queues: [BTreeSet<Rank>; 3],
}

/// How much more of one unreserved resource a leaf may take, as far as quota on its path says.
pub struct Room {
    /// The tightest limit, and whose it is.
    pub limit: Option<(Scalar, NodeId)>,
    /// What is kept free for this leaf's own sake.
    pub guaranteed: Scalar,
}

/// A role, with what it and all below it hold.
pub struct Standing<'a> {
    pub role: &'a Role,
    /// Dominant, and divided by its weight.
    pub share: f64,
    pub allocated: &'a Quantities,
    pub account: &'a Account,
}

pub struct Tree {
    nodes: Slab<Node>,
    /// Each role's own node, and its members' if it has any.
    roles: Map<Role, (NodeId, Option<NodeId>)>,
    weights: BTreeMap<Role, f64>,
    excluded: BTreeSet<String>,
    minimum: Minimum,
    /// What shares are fractions of.
    total: Quantities,
    quotas: usize,
}

impl Tree {
    pub fn new(config: &Config) -> Self {
        Self {
            nodes: Slab::from_iter([(ROOT, Node { holds: 1, ..Node::default() })]),
            roles: Map::default(),
            weights: config.weights.clone(),
            excluded: config.excluded_from_shares.clone(),
            minimum: config.minimum.clone(),
            total: Quantities::default(),
            quotas: 0,
        }
    }

    /// The first leaf in fair order for which `pick` has an answer.
    pub fn find<T>(&self, queue: Queue, pick: &mut impl FnMut(NodeId) -> Option<T>) -> Option<T> {
        self.find_below(ROOT, queue, pick)
    }

    fn find_below<T>(&self, id: NodeId, queue: Queue, pick: &mut impl FnMut(NodeId) -> Option<T>) -> Option<T> {
        let node = &self.nodes[id];
        if node.wants_offers {
            return pick(id);
        }
        let queue = if queue == Queue::Needy && node.account.has_unclaimed_guarantee() { Queue::Open } else { queue };
        node.queues[queue as usize].iter().find_map(|rank| self.find_below(rank.node, queue, pick))
    }

    pub fn has_anyone(&self, queue: Queue) -> bool {
        !self.nodes[ROOT].queues[queue as usize].is_empty()
    }

    pub fn has_own_minimums(&self) -> bool {
        self.nodes[ROOT].own_minimums > 0
    }

    pub fn has_quota(&self) -> bool {
        self.quotas > 0
    }

    /// What must be kept free to meet every guarantee.
    pub fn headroom(&self) -> &Quantities {
        &self.nodes[ROOT].account.unmet_below
    }

    pub fn room(&self, leaf: NodeId, name: &str) -> Room {
        let mut room = Room { limit: None, guaranteed: Scalar::ZERO };
        // Unmet guarantees in the subtree that are off this leaf's path, and that it therefore must leave alone.
        let (mut others, mut unmet_on_path) = (Scalar::ZERO, Scalar::ZERO);
        for id in self.path(leaf).take_while(|id| *id != ROOT) {
            let account = &self.nodes[id].account;
            others += account.unmet_below.get(name) - unmet_on_path;
            unmet_on_path = account.unmet.get(name);
            room.guaranteed = unmet_on_path - others;
            let limit = account.below_limit(name).map(|below| (below - others, id));
            room.limit = [room.limit, limit].into_iter().flatten().min();
        }
        room
    }

    pub fn add_leaf(&mut self, role: &Role) -> NodeId {
        let role_node = self.role_node(role);
        let members = self.roles[role].1.unwrap_or_else(|| self.add_node(role_node, None));
        self.roles[role].1 = Some(members);
        let leaf = self.add_node(members, None);
        self.nodes[leaf].holds = 1;
        leaf
    }

    /// The leaf must hold nothing.
    pub fn remove_leaf(&mut self, leaf: NodeId) {
        self.set_wishes(leaf, false, false);
        self.nodes[leaf].holds = 0;
        self.prune(leaf);
    }

    pub fn set_wishes(&mut self, leaf: NodeId, wants_offers: bool, has_own_minimum: bool) {
        let (had, has) = (self.nodes[leaf].own_minimums, usize::from(wants_offers && has_own_minimum));
        self.nodes[leaf].wants_offers = wants_offers;
        self.update_path(leaf, |node| node.own_minimums = node.own_minimums + has - had);
    }

    /// Books a change in what a leaf holds. Each pair is what it held on one agent, and what it holds now.
    pub fn reallocate(&mut self, leaf: NodeId, all: [&Quantities; 2], unreserved: [&Quantities; 2], served: bool) {
        self.update_path(leaf, |node| {
            node.allocated -= all[0];
            node.allocated += all[1];
            node.account.consumed -= unreserved[0];
            node.account.consumed += unreserved[1];
            node.served += u64::from(served);
        });
    }

    /// Books a change in what one agent has reserved for `role`.
    pub fn rereserve(&mut self, role: &Role, [before, after]: [&Quantities; 2]) {
        let id = self.role_node(role);
        self.update_path(id, |node| {
            node.account.consumed -= before;
            node.account.consumed += after;
        });
        self.prune(id);
    }

    pub fn set_quota(&mut self, role: &Role, quota: Quota) {
        let id = self.role_node(role);
        let account = &mut self.nodes[id].account;
        self.quotas = self.quotas + usize::from(!quota.is_empty()) - usize::from(!account.quota.is_empty());
        account.quota = quota;
        self.update_path(id, |_| ());
        self.prune(id);
    }

    pub fn set_weight(&mut self, role: Role, weight: f64) {
        if let Some(&(id, _)) = self.roles.get(&role) {
            self.nodes[id].weight = Some(weight);
            self.requeue(id);
        }
        self.weights.insert(role, weight);
    }

    pub fn role_of(&self, id: NodeId) -> Option<&Role> {
        self.nodes[id].role.as_ref()
    }

    /// All that is offered or in use.
    pub fn allocated(&self) -> &Quantities {
        &self.nodes[ROOT].allocated
    }

    pub fn standings(&self) -> impl Iterator<Item = Standing<'_>> {
        self.roles.iter().map(|(role, (id, _))| {
            let Node { allocated, account, rank, .. } = &self.nodes[*id];
            Standing { role, share: f64::from_bits(rank.share), allocated, account }
        })
    }

    /// Those that fall short of a guarantee of their own.
    pub fn needy_roles(&self) -> Vec<Role> {
        self.roles
            .iter()
            .filter(|(_, (id, _))| self.nodes[*id].account.has_unclaimed_guarantee())
            .map(|(role, _)| role.clone())
            .collect()
    }

    /// By how much a role is over its limits.
    pub fn excess(&self, role: &Role) -> Quantities {
        let accounts = self.roles.get(role).map(|(id, _)| &self.nodes[*id].account).into_iter();
        accounts
            .flat_map(|account| {
                account.quota.limits.iter().map(|(name, limit)| (name.as_str(), account.consumed.get(name) - *limit))
            })
            .collect()
    }

    /// Whether all that a leaf has of `name` goes towards a guarantee.
    pub fn is_within_guarantee(&self, leaf: NodeId, name: &str) -> bool {
        self.path(leaf).map(|id| &self.nodes[id].account).any(|account| {
            account.consumed.get(name) + account.unmet_below.get(name) <= account.quota.guarantees.get(name)
        })
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Reorders everything, if the cluster has changed size.
    pub fn set_total(&mut self, total: &Quantities) {
        let total = total.iter().filter(|(name, _)| !self.excluded.contains(*name)).collect();
        if self.total != total {
            self.total = total;
            let holders: Vec<_> =
                self.nodes.iter().filter(|(_, node)| !node.allocated.is_empty()).map(|(id, _)| id).collect();
            holders.into_iter().for_each(|id| self.requeue(id));
        }
    }

    pub fn note_bite(&mut self, limit: NodeId) {
        self.nodes[limit].limit_has_bitten = true;
    }

    /// Whether a limit above `leaf` has held anything back since this was last asked.
    pub fn take_bites(&mut self, leaf: NodeId) -> bool {
        let path: Vec<_> = self.path(leaf).collect();
        path.into_iter().fold(false, |bitten, id| std::mem::take(&mut self.nodes[id].limit_has_bitten) | bitten)
    }

    fn path(&self, from: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(from), |id| self.nodes[*id].parent)
    }

    fn role_node(&mut self, role: &Role) -> NodeId {
        if let Some((id, _)) = self.roles.get(role) {
            return *id;
        }
        let parent = role.parent().map_or(ROOT, |parent| self.role_node(&parent));
        let id = self.add_node(parent, Some(role.clone()));
        self.roles.insert(role.clone(), (id, None));
        id
    }

    fn add_node(&mut self, parent: NodeId, role: Option<Role>) -> NodeId {
        self.nodes[parent].holds += 1;
        let weight = role.as_ref().and_then(|role| self.weights.get(role).copied());
        self.nodes.insert(Node { parent: Some(parent), role, weight, ..Node::default() })
    }

    /// Removes a node that has nothing left to keep it, and then its ancestors likewise.
    fn prune(&mut self, id: NodeId) {
        let Node { holds, account, parent, .. } = &self.nodes[id];
        let (0, true, true, Some(parent)) = (*holds, account.consumed.is_empty(), account.quota.is_empty(), *parent)
        else {
            return;
        };
        match (self.nodes.remove(id).role, &self.nodes[parent].role) {
            (Some(role), _) => drop(self.roles.swap_remove(&role)),
            (None, Some(role)) => self.roles[role].1 = None,
            (None, None) => {}
        }
        self.nodes[parent].holds -= 1;
        self.prune(parent);
    }

    fn update_path(&mut self, from: NodeId, change: impl Fn(&mut Node)) {
        let mut next = Some(from);
        while let Some(id) = next {
            change(&mut self.nodes[id]);
            next = self.nodes[id].parent;
            self.requeue(id);
        }
    }

    /// Brings what a node's parent knows of it up to date.
    fn requeue(&mut self, id: NodeId) {
        let Some((node, parent)) = self.nodes[id].parent.and_then(|parent| self.nodes.get2_mut(id, parent)) else {
            return;
        };
        let unmet = node.account.reckon_unmet();
        parent.account.unmet_below -= &node.account.unmet;
        parent.account.unmet_below += &unmet;
        node.account.unmet = unmet;

        let has = |queue: Queue| node.wants_offers || !node.queues[queue as usize].is_empty();
        let is_capped = node.own_minimums == 0 && !self.minimum.fits(|name| node.account.below_limit(name));
        let is_open = has(Queue::Open) && !is_capped;
        let is_needy =
            is_open && (node.account.has_unclaimed_guarantee() || !node.queues[Queue::Needy as usize].is_empty());
        let queued = [has(Queue::All), is_open, is_needy];
        node.limit_has_bitten |= is_capped;

        let share = node.allocated.dominant_share(&self.total) / node.weight.unwrap_or(1.0);
        let rank = Rank { share: share.to_bits(), served: node.served, node: id };
        for (queue, (was, is)) in parent.queues.iter_mut().zip(node.queued.into_iter().zip(queued)) {
            if was && (!is || rank != node.rank) {
                queue.remove(&node.rank);
            }
            if is && (!was || rank != node.rank) {
                queue.insert(rank);
            }
        }
        (node.rank, node.queued) = (rank, queued);
    }
}

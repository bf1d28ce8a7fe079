//! Changes of quota and weights, and the standing offers that a new quota cannot live with.

use std::collections::BTreeMap;

use protocol::quota::RoleQuota;
use protocol::{Quantities, Role};

use crate::agents::unreserved;
use crate::books::Books;
use crate::messages::Holder;

impl Books {
    pub fn set_weights(&mut self, weights: BTreeMap<Role, f64>) {
        weights.into_iter().for_each(|(role, weight)| self.tree.set_weight(role, weight));
        self.agenda.everything = true;
    }

    /// Returns whose offers take a role over its limit, or have what a guarantee needs.
    pub fn set_quotas(&mut self, quotas: Vec<RoleQuota>) -> Vec<Holder> {
        let roles: Vec<_> = quotas.iter().map(|RoleQuota(role, _)| role.clone()).collect();
        quotas.into_iter().for_each(|RoleQuota(role, quota)| self.tree.set_quota(&role, quota));
        self.agenda.everything = true;

        let mut excesses: Vec<_> =
            roles.iter().map(|role| (role, self.tree.excess(role))).filter(|(_, excess)| !excess.is_empty()).collect();
        let mut shortfall = self.tree.headroom().clone();
        shortfall -= &self.agents.unreserved_free;
        let mut in_the_way = Vec::new();
        for (key, agent) in self.agents.iter() {
            for (leaf, holding) in &agent.holdings {
                let (role, offered) = (&self.clients[leaf].role, unreserved(&holding.offered));
                let mut own_excesses: Vec<_> =
                    excesses.iter_mut().filter(|(limited, _)| role.is_within(limited)).collect();
                let would_help = |lack: &Quantities| lack.iter().any(|(name, _)| !offered.get(name).is_zero());
                // Taking back what goes towards a guarantee would only make that guarantee short instead.
                let beyond_guarantee: Quantities =
                    shortfall.iter().filter(|(name, _)| !self.tree.is_within_guarantee(*leaf, name)).collect();
                if own_excesses.iter().any(|(_, excess)| would_help(excess)) || would_help(&beyond_guarantee) {
                    own_excesses.iter_mut().for_each(|(_, excess)| *excess -= &offered);
                    shortfall -= &offered;
                    in_the_way.push(self.holder(*leaf, key));
                }
            }
        }
        in_the_way
    }
}

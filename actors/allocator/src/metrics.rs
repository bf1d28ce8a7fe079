//! The allocator's part of `/metrics/snapshot`.

use std::collections::BTreeMap;

use protocol::authorization::Approver;
use protocol::metrics::{Metrics, prefix_of};

use crate::books::Books;
use crate::tree::Standing;

impl Books {
    pub fn metrics(&self, approver: &Approver) -> Metrics {
        let mut metrics = Metrics::default();
        for name in ["cpus", "mem", "disk"] {
            let [total, taken] = [&self.agents.total, self.tree.allocated()].map(|amounts| amounts.get(name).to_f64());
            metrics.set(format!("allocator/mesos/resources/{name}/total"), total);
            metrics.set(format!("allocator/mesos/resources/{name}/offered_or_allocated"), taken);
        }
        let mut filters = BTreeMap::new();
        for subscriber in self.frameworks.values() {
            let prefix = approver.sees_framework(&subscriber.framework).then(|| prefix_of(&subscriber.framework));
            for (role, leaf) in subscriber.leaves.iter().filter(|(role, _)| approver.sees_role(role)) {
                *filters.entry(role).or_default() += self.filters.active(*leaf);
                if let Some(prefix) = &prefix {
                    let is_suppressed = subscriber.wishes.suppressed.contains(role);
                    metrics.set_count(format!("{prefix}/roles/{role}/suppressed"), is_suppressed.into());
                }
            }
        }
        for (role, count) in filters {
            metrics.set_count(format!("allocator/mesos/offer_filters/roles/{role}/active"), count);
        }
        for Standing { role, share, allocated, account } in
            self.tree.standings().filter(|it| approver.sees_role(it.role))
        {
            metrics.set(format!("allocator/mesos/roles/{role}/shares/dominant"), share);
            let guarantees = account.quota.guarantees.iter().map(|(name, amount)| (name, "guarantee", amount));
            let limits = account.quota.limits.iter().map(|(name, amount)| (name.as_str(), "limit", *amount));
            for (name, bound, amount) in guarantees.chain(limits) {
                let (taken, consumed) = (allocated.get(name), account.consumed.get(name));
                for (gauge, amount) in [(bound, amount), ("offered_or_allocated", taken), ("consumed", consumed)] {
                    metrics
                        .set(format!("allocator/mesos/quota/roles/{role}/resources/{name}/{gauge}"), amount.to_f64());
                }
            }
        }
        metrics
    }
}

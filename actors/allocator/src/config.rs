//! What an operator can set.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use protocol::{Quantities, Role, Scalar};

#[derive(Clone, Debug)]
pub struct Config {
    /// The least time between two offers of an agent's resources that have only been declined or rescinded.
    pub interval: Duration,
    pub minimum: Minimum,
    pub weights: BTreeMap<Role, f64>,
    /// Scalars that do not count towards a share.
    pub excluded_from_shares: BTreeSet<String>,
    /// Keeps agents that have GPUs for frameworks that can use them.
    pub filter_gpu_agents: bool,
    /// The master's region. Agents in others go only to frameworks that are region-aware.
    pub region: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        let alone = |name, amount| Quantities::from_iter([(name, amount)]);
        Self {
            interval: Duration::from_secs(1),
            minimum: Minimum(vec![alone("cpus", Scalar::from_thousandths(10)), alone("mem", Scalar::whole(32))]),
            weights: BTreeMap::new(),
            excluded_from_shares: BTreeSet::new(),
            filter_gpu_agents: true,
            region: None,
        }
    }
}

/// The least that is worth offering: any one of these alternatives. With none, anything is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Minimum(pub Vec<Quantities>);

impl Minimum {
    pub(crate) fn is_met_by(&self, offer: &Quantities) -> bool {
        self.0.is_empty() || self.0.iter().any(|alternative| offer.contains(alternative))
    }

    /// Whether it could be met within `room`, which is `None` for a name that has no bound.
    pub(crate) fn fits(&self, room: impl Fn(&str) -> Option<Scalar>) -> bool {
        let fits = |(name, amount): (&str, Scalar)| room(name).is_none_or(|room| room >= amount);
        self.0.is_empty() || self.0.iter().any(|alternative| alternative.iter().all(fits))
    }
}

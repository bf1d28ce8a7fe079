//! What the registry holds, and the records that it is stored as.

use std::collections::BTreeMap;

use process::encoding::{self, DecodeError, encode};
use process::store::Records;
use process::time::Timestamp;
use protocol::quota::RoleQuota;
use protocol::{AgentId, Role, v1};
use serde::{Deserialize, Serialize};

/// The version of the records below. Whoever opens the store refuses any other.
pub const FORMAT: u32 = 1;
pub(crate) const AGENTS: &str = "agents/";
pub(crate) const DEACTIVATED: &str = "deactivated/";
pub(crate) const MAINTENANCE: &str = "maintenance";
pub(crate) const QUOTAS: &str = "quotas/";
pub(crate) const WEIGHTS: &str = "weights/";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registry {
    pub agents: BTreeMap<AgentId, AgentEntry>,
    /// Those that get no more work, even after they were unreachable, and how each is being drained.
    pub deactivated: BTreeMap<AgentId, Option<v1::DrainInfo>>,
    pub maintenance: Maintenance,
    pub quotas: Vec<RoleQuota>,
    pub weights: Vec<(Role, f64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AgentEntry {
    Admitted(v1::AgentInfo),
    Unreachable { since: Timestamp },
    Gone { since: Timestamp },
}

/// A machine in the schedule is draining, unless it is down.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Maintenance {
    pub schedule: v1::maintenance::Schedule,
    pub down: Vec<v1::MachineId>,
}

#[derive(Debug, thiserror::Error)]
#[error("the registry's entry {key:?} is damaged: {cause}")]
pub struct RegistryError {
    key: String,
    cause: DecodeError,
}

impl Maintenance {
    /// There is no record while nothing is planned.
    pub(crate) fn record(&self) -> Option<Vec<u8>> {
        (*self != Self::default()).then(|| encode(self))
    }
}

impl Registry {
    pub fn read(records: &Records) -> Result<Self, RegistryError> {
        let mut registry = Self::default();
        for (key, bytes) in records {
            let damaged = |cause| RegistryError { key: key.clone(), cause };
            if let Some(id) = key.strip_prefix(AGENTS) {
                registry.agents.insert(id.into(), encoding::decode(bytes).map_err(damaged)?);
            } else if let Some(id) = key.strip_prefix(DEACTIVATED) {
                registry.deactivated.insert(id.into(), encoding::decode(bytes).map_err(damaged)?);
            } else if key == MAINTENANCE {
                registry.maintenance = encoding::decode(bytes).map_err(damaged)?;
            } else if key.starts_with(QUOTAS) {
                registry.quotas.push(encoding::decode(bytes).map_err(damaged)?);
            } else if key.starts_with(WEIGHTS) {
                registry.weights.push(encoding::decode(bytes).map_err(damaged)?);
            }
        }
        Ok(registry)
    }

    /// The inverse of [`Registry::read`].
    pub fn records(&self) -> Records {
        let Self { agents, deactivated, maintenance, quotas, weights } = self;
        (agents.iter().map(|(id, entry)| (format!("{AGENTS}{id}"), encode(entry))))
            .chain(deactivated.iter().map(|(id, drain)| (format!("{DEACTIVATED}{id}"), encode(drain))))
            .chain(maintenance.record().map(|record| (MAINTENANCE.to_owned(), record)))
            .chain(quotas.iter().map(|entry| (format!("{QUOTAS}{}", entry.0), encode(entry))))
            .chain(weights.iter().map(|entry| (format!("{WEIGHTS}{}", entry.0), encode(entry))))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_entry_is_named() {
        let error = Registry::read(&[("agents/a".to_owned(), vec![0xc1])].into()).unwrap_err();
        assert!(error.to_string().contains("\"agents/a\" is damaged"));
    }
}

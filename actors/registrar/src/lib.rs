//! The registry: what the master must still know after a restart. A change is durable before it takes effect.
//!
//! This crate is internal to mesolith.

use std::collections::BTreeMap;
use std::rc::Rc;

use process::encoding::{self, DecodeError};
use process::store::{Journal, Records, Store};
use process::time::Timestamp;
use process::{Handle, Later, Node, Pid, message};
use protocol::quota::RoleQuota;
use protocol::{AgentId, Role, tags, v1};
use serde::{Deserialize, Serialize};

/// The version of the records below. Whoever opens the store refuses any other.
pub const FORMAT: u32 = 1;
const AGENTS: &str = "agents/";
const DEACTIVATED: &str = "deactivated/";
const MAINTENANCE: &str = "maintenance";
const QUOTAS: &str = "quotas/";
const WEIGHTS: &str = "weights/";

#[derive(Clone, Debug, Default)]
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
}

/// A change to the registry. It is answered once it is durable, and changes are answered in order.
pub enum Change {
    /// An agent that is gone loses its deactivation.
    PutAgent(AgentId, AgentEntry),
    /// With its deactivation.
    ForgetAgent(AgentId),
    Deactivate(AgentId, Option<v1::DrainInfo>),
    Reactivate(AgentId),
    PutMaintenance(Maintenance),
    PutQuotas(Vec<RoleQuota>),
    PutWeights(BTreeMap<Role, f64>),
}

message!(
    Change,
    about
        | it
        | match it {
            Change::PutAgent(id, _) | Change::ForgetAgent(id) | Change::Deactivate(id, _) | Change::Reactivate(id) =>
                tags!(id),
            Change::PutMaintenance(_) | Change::PutQuotas(_) | Change::PutWeights(_) => Default::default(),
        }
);

pub struct Registrar {
    journal: Journal,
}

impl Registrar {
    pub fn spawn(node: &Node, store: Rc<dyn Store>) -> Pid<Self> {
        node.spawn("registrar", |_| Self { journal: Journal::new(store) })
    }
}

impl Handle<Change> for Registrar {
    fn handle(&mut self, change: Change) -> Later<()> {
        match change {
            Change::PutAgent(id, entry) => {
                if let AgentEntry::Gone { .. } = entry {
                    self.journal.delete(format!("{DEACTIVATED}{id}"));
                }
                self.journal.put(format!("{AGENTS}{id}"), &entry)
            }
            Change::ForgetAgent(id) => {
                [AGENTS, DEACTIVATED].iter().for_each(|kind| self.journal.delete(format!("{kind}{id}")))
            }
            Change::Deactivate(id, drain) => self.journal.put(format!("{DEACTIVATED}{id}"), &drain),
            Change::Reactivate(id) => self.journal.delete(format!("{DEACTIVATED}{id}")),
            Change::PutMaintenance(maintenance) => self.journal.put(MAINTENANCE.to_owned(), &maintenance),
            Change::PutQuotas(quotas) => quotas.iter().for_each(|entry @ RoleQuota(role, quota)| {
                let key = format!("{QUOTAS}{role}");
                if quota.is_empty() { self.journal.delete(key) } else { self.journal.put(key, entry) }
            }),
            Change::PutWeights(weights) => {
                weights.iter().for_each(|entry| self.journal.put(format!("{WEIGHTS}{}", entry.0), &entry))
            }
        }
        Later::new(self.journal.synced())
    }
}

#[cfg(test)]
mod tests {
    use process::store::MemoryStore;
    use process::testing::on_node;

    use super::*;

    #[test]
    fn what_was_answered_is_read_back() {
        on_node(async |node| {
            let store = MemoryStore::default();
            let registrar = Registrar::spawn(&node, Rc::new(store.clone()));
            let unreachable = AgentEntry::Unreachable { since: node.now() };
            registrar.tell(Change::PutAgent("a".into(), AgentEntry::Admitted(v1::AgentInfo::default())));
            registrar.tell(Change::PutAgent("b".into(), unreachable.clone()));
            registrar.ask(Change::ForgetAgent("a".into())).await.unwrap();
            assert_eq!(Registry::read(&store.records()).unwrap().agents, [("b".into(), unreachable)].into());
        });
    }

    #[test]
    fn a_damaged_entry_is_named() {
        let error = Registry::read(&[("agents/a".to_owned(), vec![0xc1])].into()).unwrap_err();
        assert!(error.to_string().contains("\"agents/a\" is damaged"));
    }
}

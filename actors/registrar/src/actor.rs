//! The registrar, through which every change to the registry goes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use process::encoding::encode;
use process::store::{Journal, Records, Store};
use process::time::Instant;
use process::{Handle, Later, Node, Pid, message};
use protocol::metrics::{Metrics, Timings};
use protocol::quota::RoleQuota;
use protocol::{AgentId, Role, tags, v1};

use crate::registry::{AGENTS, DEACTIVATED, MAINTENANCE, QUOTAS, WEIGHTS};
use crate::{AgentEntry, Maintenance};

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

/// What the store held when this master began to lead, and how long that took to read.
pub struct Recovered(pub Records, pub Duration);
/// Answered once all of them are durable.
pub struct GetRecords;
pub struct GetMetrics;

message!(Change, about | it | tags!(it.agent_id()));
message!(Recovered);
message!(GetRecords => Records);
message!(GetMetrics => Metrics);

impl Change {
    fn agent_id(&self) -> Option<AgentId> {
        match self {
            Self::PutAgent(id, _) | Self::ForgetAgent(id) | Self::Deactivate(id, _) | Self::Reactivate(id) => {
                Some(id.clone())
            }
            Self::PutMaintenance(_) | Self::PutQuotas(_) | Self::PutWeights(_) => None,
        }
    }

    /// Records to write, or with `None` to delete.
    fn writes(self) -> Vec<(String, Option<Vec<u8>>)> {
        match self {
            Self::PutAgent(id, entry @ AgentEntry::Gone { .. }) => {
                vec![(format!("{AGENTS}{id}"), Some(encode(&entry))), (format!("{DEACTIVATED}{id}"), None)]
            }
            Self::PutAgent(id, entry) => vec![(format!("{AGENTS}{id}"), Some(encode(&entry)))],
            Self::ForgetAgent(id) => vec![(format!("{AGENTS}{id}"), None), (format!("{DEACTIVATED}{id}"), None)],
            Self::Deactivate(id, drain) => vec![(format!("{DEACTIVATED}{id}"), Some(encode(&drain)))],
            Self::Reactivate(id) => vec![(format!("{DEACTIVATED}{id}"), None)],
            Self::PutMaintenance(maintenance) => vec![(MAINTENANCE.to_owned(), maintenance.record())],
            Self::PutQuotas(quotas) => quotas
                .iter()
                .map(|entry| (format!("{QUOTAS}{}", entry.0), (!entry.1.is_empty()).then(|| encode(entry))))
                .collect(),
            Self::PutWeights(weights) => {
                weights.iter().map(|entry| (format!("{WEIGHTS}{}", entry.0), Some(encode(&entry)))).collect()
            }
        }
    }
}

pub struct Registrar {
    journal: Journal,
    /// With the changes that are still being stored.
    records: Records,
    /// `None` until this master leads.
    fetch_time: Option<Duration>,
    progress: Rc<Progress>,
}

#[derive(Default)]
struct Progress {
    unanswered: Cell<usize>,
    waits: RefCell<Timings>,
}

impl Registrar {
    pub fn spawn(node: &Node, store: Rc<dyn Store>) -> Pid<Self> {
        let journal = Journal::new(store);
        node.spawn("registrar", |_| Self {
            journal,
            records: Records::new(),
            fetch_time: None,
            progress: Rc::default(),
        })
    }
}

impl Handle<Recovered> for Registrar {
    fn handle(&mut self, Recovered(records, fetch_time): Recovered) {
        (self.records, self.fetch_time) = (records, Some(fetch_time));
    }
}

impl Handle<Change> for Registrar {
    fn handle(&mut self, change: Change) -> Later<()> {
        for (key, value) in change.writes() {
            // After a failover every agent registers again, as what it was. None of that needs a write.
            if self.records.get(&key) != value.as_ref() {
                self.journal.write(key.clone(), value.clone());
                match value {
                    Some(value) => self.records.insert(key, value),
                    None => self.records.remove(&key),
                };
            }
        }
        let (synced, progress, asked) = (self.journal.synced(), self.progress.clone(), Instant::now());
        progress.unanswered.update(|count| count + 1);
        Later::new(async move {
            synced.await;
            progress.unanswered.update(|count| count - 1);
            progress.waits.borrow_mut().record(asked.elapsed());
        })
    }
}

impl Handle<GetRecords> for Registrar {
    fn handle(&mut self, _: GetRecords) -> Later<Records> {
        let (synced, records) = (self.journal.synced(), self.records.clone());
        Later::new(async {
            synced.await;
            records
        })
    }
}

impl Handle<GetMetrics> for Registrar {
    fn handle(&mut self, _: GetMetrics) -> Metrics {
        let mut metrics = Metrics::default();
        metrics.set_count("registrar/queued_operations", self.progress.unanswered.get());
        // Mesos's followers are ready to take over only once their replica has caught up. Ours have none.
        metrics.set("registrar/log/recovered", 1.0);
        if let Some(fetch_time) = self.fetch_time {
            let size = self.records.iter().map(|(key, value)| key.len() + value.len()).sum();
            metrics.set_count("registrar/registry_size_bytes", size);
            metrics.set("registrar/state_fetch_ms", fetch_time.as_secs_f64() * 1e3);
            metrics.set("registrar/state_store_ms", 0.0);
            metrics.add_timings("registrar/state_store_ms", &self.progress.waits.borrow());
        }
        metrics
    }
}

#[cfg(test)]
mod tests {
    use process::store::MemoryStore;
    use process::testing::on_node;

    use super::*;
    use crate::Registry;

    #[test]
    fn what_was_answered_is_read_back() {
        on_node(async |node| {
            let store = MemoryStore::default();
            let registrar = Registrar::spawn(&node, Rc::new(store.clone()));
            let (unreachable, gone) =
                (AgentEntry::Unreachable { since: node.now() }, AgentEntry::Gone { since: node.now() });
            for id in ["a", "b", "c"] {
                registrar.tell(Change::PutAgent(id.into(), AgentEntry::Admitted(v1::AgentInfo::default())));
                registrar.tell(Change::Deactivate(id.into(), None));
            }
            registrar.tell(Change::PutAgent("b".into(), unreachable.clone()));
            registrar.tell(Change::PutAgent("c".into(), gone.clone()));
            registrar.ask(Change::ForgetAgent("a".into())).await.unwrap();
            let registry = Registry::read(&store.records()).unwrap();
            assert_eq!(registry.agents, [("b".into(), unreachable), ("c".into(), gone)].into());
            assert_eq!(registry.deactivated, [("b".into(), None)].into());
            assert_eq!(registrar.ask(GetRecords).await.unwrap(), registry.records());
        });
    }

    #[test]
    fn what_is_stored_already_is_not_written_again() {
        on_node(async |node| {
            let store = MemoryStore::default();
            let registrar = Registrar::spawn(&node, Rc::new(store.clone()));
            let entry = AgentEntry::Admitted(v1::AgentInfo::default());
            let registry = Registry { agents: [("a".into(), entry.clone())].into(), ..Registry::default() };
            registrar.tell(Recovered(registry.records(), Duration::ZERO));
            registrar.ask(Change::PutAgent("a".into(), entry)).await.unwrap();
            assert!(store.records().is_empty());
        });
    }
}

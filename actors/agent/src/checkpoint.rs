//! What the agent keeps on disk. Each record stands alone, so damage to one costs only what it describes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use process::encoding;
use process::store::Records;
use protocol::operation::{Operation, OperationKey};
use protocol::{ContainerId, ExecutorKey, Resources, TaskKey, v1};
use serde::{Deserialize, Serialize};

use crate::executors::ExecutorRecord;
use crate::run::{Driver, RunRecord};
use crate::{Agent, AgentError};

/// The versions of the store that can be read. They have the same records, and the second keeps the latest in a log.
pub const FORMATS: std::ops::RangeInclusive<u32> = 1..=2;
const IDENTITY: &str = "agent";
const BOOT: &str = "boot";
const GONE: &str = "gone";
pub const TOTAL: &str = "total";
const OPERATIONS: &str = "operations/";
const RUNS: &str = "runs/";
const EXECUTORS: &str = "executors/";
const LEAKS: &str = "leaks/";

#[derive(Serialize, Deserialize)]
pub struct TotalRecord {
    /// What the flags said when this was stored.
    pub declared: Resources,
    pub total: Resources,
    /// The work dir of the agent that this one was imported from, if volumes lie there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volumes_home: Option<PathBuf>,
}

#[derive(Default)]
pub struct Saved {
    pub total: Option<TotalRecord>,
    /// Each with its place in the order of arrival.
    pub operations: Vec<(u64, Operation)>,
    pub identity: Option<v1::AgentInfo>,
    /// Of the host, when the agent last started.
    pub boot_id: Option<String>,
    /// The master has said that it will never admit this identity again.
    pub is_gone: bool,
    pub runs: Vec<RunRecord>,
    pub executors: Vec<ExecutorRecord>,
    pub leaks: BTreeMap<ContainerId, Resources>,
    /// The keys of records that could not be read.
    pub damaged: Vec<String>,
}

impl Saved {
    pub fn read(records: &Records) -> Result<Self, AgentError> {
        let mut saved = Self::default();
        for (key, bytes) in records {
            let read = if key == IDENTITY {
                saved.identity = Some(encoding::decode(bytes).map_err(AgentError::DamagedIdentity)?);
                Ok(())
            } else if key == TOTAL {
                saved.total = Some(encoding::decode(bytes).map_err(AgentError::DamagedIdentity)?);
                Ok(())
            } else if key == BOOT {
                encoding::decode(bytes).map(|boot_id| saved.boot_id = Some(boot_id))
            } else if key == GONE {
                saved.is_gone = true;
                Ok(())
            } else if key.starts_with(OPERATIONS) {
                encoding::decode(bytes).map(|operation| saved.operations.push(operation))
            } else if key.starts_with(EXECUTORS) {
                encoding::decode(bytes).map(|executor| saved.executors.push(executor))
            } else if let Some(container) = key.strip_prefix(LEAKS) {
                encoding::decode(bytes).map(|held| drop(saved.leaks.insert(container.into(), held)))
            } else {
                encoding::decode(bytes).map(|run| saved.runs.push(run))
            };
            if let Err(error) = read {
                tracing::error!("dropping the checkpoint {key:?}, and whatever container it was about: {error}");
                saved.damaged.push(key.clone());
            }
        }
        Ok(saved)
    }
}

fn key_of(record @ RunRecord { container, task, .. }: &RunRecord) -> String {
    if record.driver() == Driver::Custom {
        format!("{RUNS}{container}/{}", task.id)
    } else {
        format!("{RUNS}{container}")
    }
}

/// After each of these, nothing more leaves for the master until it is durable.
impl Agent {
    pub(crate) fn save_identity(&self) {
        self.journal.put(IDENTITY.to_owned(), &self.info);
        self.session.hold_until(self.journal.synced());
    }

    pub(crate) fn save_boot(&self) {
        self.journal.put(BOOT.to_owned(), &self.config.boot_id);
    }

    pub(crate) fn save_gone(&self, is_gone: bool) {
        if is_gone { self.journal.put(GONE.to_owned(), &true) } else { self.journal.delete(GONE.to_owned()) }
    }

    pub(crate) fn erase_identity(&self) {
        self.journal.delete(IDENTITY.to_owned());
        self.save_gone(false);
    }

    pub(crate) fn save_total(&self) {
        let volumes_home = Some(self.volumes_home.clone()).filter(|home| *home != self.config.work_dir);
        let record = TotalRecord { declared: self.config.declared(), total: self.total.clone(), volumes_home };
        self.journal.put(TOTAL.to_owned(), &record);
        self.session.hold_until(self.journal.synced());
    }

    pub(crate) fn save_operation(&self, key: OperationKey) {
        match self.operations.get(&key) {
            Some(tracked) => self.journal.put(format!("{OPERATIONS}{key}"), &(tracked.serial, &tracked.operation)),
            None => self.journal.delete(format!("{OPERATIONS}{key}")),
        }
        self.session.hold_until(self.journal.synced());
    }

    pub(crate) fn save_run(&self, key: &TaskKey) {
        if let Some(run) = self.runs.get(key).filter(|run| run.record.framework.checkpoints()) {
            self.journal.put(key_of(&run.record), &run.record);
            self.session.hold_until(self.journal.synced());
        }
    }

    pub(crate) fn erase_run(&self, record: &RunRecord) {
        if record.framework.checkpoints() {
            self.journal.delete(key_of(record));
            self.session.hold_until(self.journal.synced());
        }
    }

    pub(crate) fn save_executor(&self, key: &ExecutorKey) {
        if let Some(executor) = self.executors.get(key).filter(|executor| executor.record.framework.checkpoints()) {
            self.journal.put(format!("{EXECUTORS}{}", executor.record.container), &executor.record);
            self.session.hold_until(self.journal.synced());
        }
    }

    pub(crate) fn erase_executor(&self, record: &ExecutorRecord) {
        if record.framework.checkpoints() {
            self.journal.delete(format!("{EXECUTORS}{}", record.container));
            self.session.hold_until(self.journal.synced());
        }
    }

    pub(crate) fn save_leak(&self, container: &ContainerId) {
        match self.leaks.get(container) {
            Some(held) => self.journal.put(format!("{LEAKS}{container}"), held),
            None => self.journal.delete(format!("{LEAKS}{container}")),
        }
        self.session.hold_until(self.journal.synced());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_was_stored_before_there_were_executors_is_a_command_task() {
        let bytes = include_bytes!("../tests/first-release-run.msgpack").to_vec();
        let saved = Saved::read(&[("runs/c".to_owned(), bytes)].into()).unwrap();
        let [record] = &saved.runs[..] else { panic!("it is damaged") };
        assert!(record.driver() == Driver::Command && record.task.state == v1::TaskState::TaskRunning);
        assert_eq!(record.task.to_wire().labels.unwrap().labels[0].key, "k");
        assert_eq!(key_of(record), format!("runs/{}", record.container));
    }
}

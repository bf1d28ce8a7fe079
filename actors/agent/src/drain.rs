//! Draining: every task is killed, and its framework is told why.

use process::time::Timestamp;
use protocol::v1::task_status::Reason;
use protocol::v1::{DrainConfig, TaskState, TaskStatus};
use protocol::{Capability, TaskKey};
use serde::{Deserialize, Serialize};

use crate::Agent;
use crate::run::RunRecord;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Drain {
    pub config: DrainConfig,
    pub started: Timestamp,
}

impl Agent {
    /// The drain that its tasks were killed for, until the last of their ends is acknowledged.
    pub(crate) fn drain_under_way(&self) -> Option<Drain> {
        self.runs.values().find_map(|run| run.record.drain)
    }

    pub(crate) fn drain(&mut self, config: DrainConfig) {
        let started = self.drain_under_way().map_or_else(|| self.now(), |drain| drain.started);
        let is_news = |record: &RunRecord| record.drain.is_none_or(|drain| drain.config != config);
        let keys = self.keys_where(|run| run.record.is_live() && !run.record.is_abandoned && is_news(&run.record));
        // All are marked first, because the end of one can end the rest of its group.
        keys.iter().for_each(|key| self.runs[key].record.drain = Some(Drain { config, started }));
        keys.iter().for_each(|key| self.kill_for_drain(key, config));
    }

    fn kill_for_drain(&mut self, key: &TaskKey, config: DrainConfig) {
        let own = self.runs.get(key).and_then(|run| run.record.task.kill_grace());
        let limit = config.max_grace_period.and_then(|limit| limit.to_duration());
        self.kill_task(key, limit.filter(|limit| own.is_none_or(|own| *limit < own)));
    }
}

/// As in Mesos, any kill during a drain is put down to the drain.
pub fn explained(record: &RunRecord, status: TaskStatus) -> TaskStatus {
    let is_for_good =
        |drain: Drain| drain.config.mark_gone() && record.framework.capabilities.has(Capability::PartitionAware);
    let state = match (record.drain, status.state()) {
        (Some(drain), TaskState::TaskKilled) if is_for_good(drain) => TaskState::TaskGoneByOperator,
        (Some(_), state @ (TaskState::TaskKilling | TaskState::TaskKilled)) => state,
        _ => return status,
    };
    TaskStatus { state: state.into(), reason: Some(Reason::AgentDraining.into()), ..status }
}

//! Metrics under Mesos's names.

use std::collections::BTreeMap;

use process::Map;

use crate::v1::TaskState;
use crate::{Quantities, Scalar};

/// Counts of events. Those named at the start are reported even while they are zero.
pub struct Counters(Map<&'static str, u64>);

impl Counters {
    pub fn new(names: &[&'static str]) -> Self {
        Self(names.iter().map(|name| (*name, 0)).collect())
    }

    pub fn count(&mut self, name: &'static str) {
        *self.0.entry(name).or_default() += 1;
    }
}

/// One daemon's metrics at one moment.
#[derive(Debug, Default)]
pub struct Metrics(pub BTreeMap<String, f64>);

impl Metrics {
    pub fn set(&mut self, name: impl Into<String>, value: f64) {
        self.0.insert(name.into(), value);
    }

    pub fn set_count(&mut self, name: impl Into<String>, count: usize) {
        self.set(name, count as f64);
    }

    pub fn add_counters(&mut self, prefix: &str, counters: &Counters) {
        counters.0.iter().for_each(|(name, count)| self.set(format!("{prefix}/{name}"), *count as f64));
    }

    /// `tasks_running` and its like, for the states in which a task holds resources.
    pub fn add_live_tasks(&mut self, prefix: &str, states: impl Iterator<Item = TaskState>) {
        use TaskState::{TaskKilling, TaskRunning, TaskStaging, TaskStarting};
        let mut counts = BTreeMap::from([TaskStaging, TaskStarting, TaskRunning, TaskKilling].map(|state| (state, 0)));
        states.for_each(|state| _ = counts.entry(state).and_modify(|count| *count += 1));
        counts.into_iter().for_each(|(state, count)| self.set_count(format!("{prefix}/{}", tasks_in(state)), count));
    }

    /// `cpus_total`, `cpus_used`, `cpus_percent` and their like. Despite its name, the last is a fraction.
    pub fn add_resources(&mut self, prefix: &str, total: &Quantities, used: &Quantities) {
        for name in ["cpus", "mem", "disk", "gpus"] {
            let [total, used] = [total, used].map(|quantities| Scalar::to_f64(quantities.get(name)));
            self.set(format!("{prefix}/{name}_total"), total);
            self.set(format!("{prefix}/{name}_used"), used);
            self.set(format!("{prefix}/{name}_percent"), if total > 0.0 { used / total } else { 0.0 });
        }
    }
}

/// The name of the metric that counts tasks in `state`.
pub fn tasks_in(state: TaskState) -> &'static str {
    match state {
        TaskState::TaskStaging => "tasks_staging",
        TaskState::TaskStarting => "tasks_starting",
        TaskState::TaskRunning => "tasks_running",
        TaskState::TaskKilling => "tasks_killing",
        TaskState::TaskFinished => "tasks_finished",
        TaskState::TaskFailed => "tasks_failed",
        TaskState::TaskKilled => "tasks_killed",
        TaskState::TaskError => "tasks_error",
        TaskState::TaskLost => "tasks_lost",
        TaskState::TaskDropped => "tasks_dropped",
        TaskState::TaskUnreachable => "tasks_unreachable",
        TaskState::TaskGone => "tasks_gone",
        TaskState::TaskGoneByOperator => "tasks_gone_by_operator",
        TaskState::TaskUnknown => "tasks_unknown",
    }
}

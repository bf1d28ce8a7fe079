//! Metrics under Mesos's names.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use process::Map;

use crate::v1::TaskState;
use crate::{Framework, Quantities, Scalar};

/// Those in which a task holds resources.
pub const HOLDING_STATES: [TaskState; 4] =
    [TaskState::TaskStaging, TaskState::TaskStarting, TaskState::TaskRunning, TaskState::TaskKilling];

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

/// Counts whose names are made of up to three of the wire's enum names, such as a state, a source and a reason.
#[derive(Clone, Default)]
pub struct Tally(RefCell<Map<[&'static str; 3], u64>>);

impl Tally {
    pub fn add(&self, name: [&'static str; 3], count: usize) {
        *self.0.borrow_mut().entry(name).or_default() += count as u64;
    }

    pub fn get(&self, name: [&'static str; 3]) -> u64 {
        self.0.borrow().get(&name).copied().unwrap_or(0)
    }
}

/// How long something took, the last thousand times.
#[derive(Default)]
pub struct Timings(VecDeque<Duration>);

impl Timings {
    pub fn record(&mut self, taken: Duration) {
        if self.0.len() == 1000 {
            self.0.pop_front();
        }
        self.0.push_back(taken);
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

    pub fn add_tally(&mut self, prefix: &str, tally: &Tally) {
        for (parts, count) in tally.0.borrow().iter() {
            self.set(format!("{prefix}/{}", parts.join("/").trim_end_matches('/').to_lowercase()), *count as f64);
        }
    }

    /// The latest under `name`, in milliseconds, and statistics below it.
    pub fn add_timings(&mut self, name: &str, Timings(taken): &Timings) {
        let Some(latest) = taken.back() else { return };
        let mut sorted = Vec::from_iter(taken);
        sorted.sort_unstable();
        self.set(name, latest.as_secs_f64() * 1e3);
        self.set_count(format!("{name}/count"), sorted.len());
        let ranks = [("p50", 5000), ("p90", 9000), ("p95", 9500), ("p99", 9900), ("p999", 9990), ("p9999", 9999)];
        for (statistic, rank) in [("min", 0), ("max", 10_000)].into_iter().chain(ranks) {
            let place = ((sorted.len() - 1) * rank).div_ceil(10_000);
            self.set(format!("{name}/{statistic}"), sorted[place].as_secs_f64() * 1e3);
        }
    }

    /// `tasks_running` and its like, for the states in which a task holds resources.
    pub fn add_live_tasks(&mut self, prefix: &str, states: impl Iterator<Item = TaskState>) {
        let mut counts = BTreeMap::from(HOLDING_STATES.map(|state| (state, 0)));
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
            // No agent can have revocable resources.
            for gauge in ["total", "used", "percent"] {
                self.set(format!("{prefix}/{name}_revocable_{gauge}"), 0.0);
            }
        }
    }
}

/// A user's text as one part of a metric's name.
pub fn escaped(text: &str) -> impl std::fmt::Display {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, UNSAFE)
}

/// What the names of a framework's own metrics begin with.
pub fn prefix_of(Framework { id, info, .. }: &Framework) -> String {
    format!("master/frameworks/{}/{id}", escaped(&info.name))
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

//! The results of a run: as JSON, as a table, and as a page.

mod page;
mod plot;
mod table;

use std::collections::BTreeMap;
use std::time::Duration;

pub use page::page;
use serde::Serialize;
pub use table::table;

use super::players::{Series, Tally};
use super::{Fault, Violation};
use crate::text::span_of_time;

/// What `--json` prints.
#[derive(Default, Serialize)]
pub struct Outcome {
    pub scenario: String,
    pub seed: u64,
    pub digest: String,
    pub messages: u64,
    pub virtual_seconds: f64,
    pub wall_seconds: f64,
    pub violations: Vec<Violation>,
    pub agents: usize,
    pub cpu_seconds: f64,
    pub makespan_seconds: f64,
    pub jobs: Jobs,
    pub tasks: Tasks,
    /// The mean fraction in use, by resource.
    pub utilisation: BTreeMap<String, f64>,
    pub roles: BTreeMap<String, RoleOutcome>,
    /// How often each kind struck.
    pub faults: BTreeMap<&'static str, u64>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub history: History,
}

/// `read` is the sum of the other four counts.
#[derive(Default, Serialize)]
pub struct Jobs {
    pub read: u64,
    pub finished: u64,
    pub unfinished: u64,
    pub skipped: u64,
    pub unplaceable: u64,
    pub skipped_by_reason: BTreeMap<&'static str, u64>,
}

#[derive(Default, Serialize)]
pub struct Tasks {
    pub finished: u64,
    pub retried: u64,
    pub waiting_at_end: u64,
}

#[derive(Default, Serialize)]
pub struct RoleOutcome {
    pub mean_dominant_share: f64,
    pub running_at_end: u64,
    /// `None` if no job of the role started.
    pub wait_seconds: Option<Percentiles>,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
}

/// What is plotted.
#[derive(Default)]
pub struct History {
    utilisation: Vec<(String, Series)>,
    queue_length: Series,
    shares: Vec<(String, Series)>,
    /// Each role's waits in seconds, at every half percent from 0 to 100.
    waits: Vec<(String, Vec<f64>)>,
    faults: Vec<(Duration, Fault)>,
}

impl Jobs {
    pub fn count(
        usable: u64,
        unplaceable: u64,
        finished: u64,
        skipped_by_reason: &BTreeMap<&'static str, u64>,
    ) -> Self {
        let (skipped, unfinished) = (skipped_by_reason.values().sum(), usable - unplaceable - finished);
        Self {
            read: usable + skipped,
            finished,
            unfinished,
            skipped,
            unplaceable,
            skipped_by_reason: skipped_by_reason.clone(),
        }
    }
}

impl Outcome {
    /// The part that the frameworks have measured.
    pub fn of(tally: &Tally, end: Duration, jobs: Jobs, faults: Vec<(Duration, Fault)>) -> Self {
        let figures = tally.figures();
        let waits = figures.waits.iter().map(|(role, waits)| (role.to_string(), half_percentiles(waits.clone())));
        let history = History {
            utilisation: figures.utilisation.iter().map(|(name, series)| (name.clone(), series.until(end))).collect(),
            queue_length: figures.queue_length.until(end),
            shares: figures.shares.iter().map(|(role, series)| (role.to_string(), series.until(end))).collect(),
            waits: waits.collect(),
            faults,
        };
        let roles = history.shares.iter().zip(figures.running.values()).map(|((role, share), running)| {
            let waits = history.waits.iter().find(|(own, _)| own == role).map(|(_, at)| Percentiles {
                p50: at[100],
                p95: at[190],
                p99: at[198],
            });
            (
                role.clone(),
                RoleOutcome { mean_dominant_share: share.mean(), running_at_end: *running, wait_seconds: waits },
            )
        });
        let mut strikes = BTreeMap::new();
        history.faults.iter().for_each(|(_, fault)| *strikes.entry(fault.kind()).or_default() += 1);
        Self {
            virtual_seconds: end.as_secs_f64(),
            cpu_seconds: figures.cpu_time as f64 / 1e6,
            makespan_seconds: figures.makespan.as_secs_f64(),
            jobs,
            tasks: Tasks {
                finished: figures.tasks_finished,
                retried: figures.tasks_retried,
                waiting_at_end: figures.queued,
            },
            utilisation: history.utilisation.iter().map(|(name, series)| (name.clone(), series.mean())).collect(),
            roles: roles.collect(),
            faults: strikes,
            history,
            ..Self::default()
        }
    }
}

/// By nearest rank. There must be at least one.
fn half_percentiles(mut waits: Vec<Duration>) -> Vec<f64> {
    waits.sort_unstable();
    (0..=200).map(|half| waits[(waits.len() * half).div_ceil(200).saturating_sub(1)].as_secs_f64()).collect()
}

//! The cluster's use over the last day. It is kept in memory, so it begins anew with each leader.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use master::{GetTotals, Master, Totals};
use process::Pid;
use process::time::{self, Backoff};
use protocol::Quantities;
use registrar::{Leadership, Standing};
use serde::Serialize;

/// A new cluster has a line to show at once.
const PACE: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(10));
const MOST_KEPT: usize = 24 * 360;
/// The most points of a chart.
const MOST_SHOWN: usize = 180;

/// Amounts are those of cpus, mem, disk and gpus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Sample {
    time: f64,
    tasks: usize,
    total: [f64; 4],
    used: [f64; 4],
    offered: [f64; 4],
}

impl Sample {
    fn of(Totals { taken, tasks, total, used, offered }: Totals) -> Self {
        let amounts = |all: &Quantities| ["cpus", "mem", "disk", "gpus"].map(|name| all.get(name).to_f64());
        Self { time: taken.seconds(), tasks, total: amounts(&total), used: amounts(&used), offered: amounts(&offered) }
    }

    fn pressure(&self) -> f64 {
        self.used.into_iter().zip(self.total).map(|(used, total)| used / total).fold(0.0, f64::max)
    }
}

#[derive(Clone, Default)]
pub struct History(Arc<Mutex<VecDeque<Sample>>>);

impl History {
    /// Takes samples for as long as the master lives, while it leads.
    pub async fn record(self, master: Pid<Master>, leadership: Leadership) {
        let mut pace = PACE;
        loop {
            time::sleep(pace.next_delay()).await;
            if !matches!(leadership.standing(), Standing::Leader) {
                continue;
            }
            let Ok(totals) = master.ask(GetTotals).await else { return };
            self.add(Sample::of(totals));
        }
    }

    fn add(&self, sample: Sample) {
        let mut samples = self.samples();
        if samples.len() == MOST_KEPT {
            samples.pop_front();
        }
        samples.push_back(sample);
    }

    /// Those of the last so many seconds. Where they are too many, the busiest of each stretch stands for it, so that
    /// no peak is lost.
    pub fn latest(&self, seconds: u32) -> Vec<Sample> {
        let samples = self.samples();
        let since = samples.back().map_or(0.0, |last| last.time) - f64::from(seconds);
        let recent: Vec<_> = samples.iter().filter(|sample| sample.time >= since).collect();
        let stretches = recent.chunks(recent.len().div_ceil(MOST_SHOWN).max(1));
        stretches
            .filter_map(|all| all.iter().max_by(|a, b| a.pressure().total_cmp(&b.pressure())))
            .map(|it| **it)
            .collect()
    }

    fn samples(&self) -> MutexGuard<'_, VecDeque<Sample>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_kept_and_thinning_keeps_the_peak() {
        let history = History::default();
        assert_eq!(history.latest(60), []);
        for step in 0..20_000 {
            let used = [if step == 15_001 { 9.0 } else { 1.0 }, 0.0, 0.0, 0.0];
            history.add(Sample { time: f64::from(step * 10), total: [10.0, 0.0, 0.0, 0.0], used, ..Sample::default() });
        }
        let kept = history.samples().len();
        let all = history.latest(u32::MAX);
        assert_eq!((kept, all.len(), history.latest(60).len()), (MOST_KEPT, MOST_SHOWN, 7));
        assert_eq!(all.iter().map(Sample::pressure).fold(0.0, f64::max), 0.9);
    }
}

//! What the frameworks of a run have got done, as they themselves see it.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use process::time::Instant;
use protocol::{Quantities, Role};
use tokio::sync::Notify;

use super::Work;

pub type JobId = usize;

pub struct Tally {
    origin: Cell<Instant>,
    total: Quantities,
    figures: RefCell<Figures>,
    pub all_done: Notify,
}

#[derive(Default)]
pub struct Figures {
    jobs: Vec<Progress>,
    pub notes: Vec<String>,
    pub jobs_finished: u64,
    pub tasks_finished: u64,
    /// Tasks that failed or were lost, and were launched again.
    pub tasks_retried: u64,
    /// Thousandths of a core times milliseconds, which is exact.
    pub cpu_time: u128,
    /// When the last job finished, and when any task last started or finished.
    pub makespan: Duration,
    pub last_progress: Duration,
    /// From a job's submission until all its tasks had started.
    pub waits: BTreeMap<Role, Vec<Duration>>,
    in_use: BTreeMap<Role, Quantities>,
    all_in_use: Quantities,
    pub running: BTreeMap<Role, u64>,
    pub queued: u64,
    /// Fractions of the cluster, by resource.
    pub utilisation: BTreeMap<String, Series>,
    pub shares: BTreeMap<Role, Series>,
    pub queue_length: Series,
}

struct Progress {
    submit: Duration,
    unstarted: usize,
    unfinished: usize,
}

impl Tally {
    pub fn new(total: Quantities) -> Self {
        let utilisation = total.iter().map(|(name, _)| (name.to_owned(), Series::default())).collect();
        Self {
            origin: Cell::new(Instant::now()),
            total,
            figures: RefCell::new(Figures { utilisation, ..Figures::default() }),
            all_done: Notify::new(),
        }
    }

    /// The run begins so much later.
    pub fn postpone(&self, delay: Duration) {
        self.origin.set(self.origin.get() + delay);
    }

    pub fn figures(&self) -> Ref<'_, Figures> {
        self.figures.borrow()
    }

    pub fn add_job(&self, submit: Duration, tasks: usize) -> JobId {
        let jobs = &mut self.figures.borrow_mut().jobs;
        jobs.push(Progress { submit, unstarted: tasks, unfinished: tasks });
        jobs.len() - 1
    }

    pub fn jobs_left(&self) -> u64 {
        self.figures().jobs.len() as u64 - self.figures().jobs_finished
    }

    pub fn note(&self, note: String) {
        self.figures.borrow_mut().notes.push(note);
    }

    /// Jobs that have been submitted, but of which some task has not started.
    pub fn jobs_waiting(&self) -> usize {
        self.figures().jobs.iter().filter(|job| job.unstarted > 0 && job.submit <= self.origin.get().elapsed()).count()
    }

    pub fn enqueue(&self) {
        self.change_queue(1);
    }

    pub fn start(&self, role: &Role, work: &mut Work) {
        self.change_queue(-1);
        self.change_use(role, work, true);
        let (mut figures, now) = (self.figures.borrow_mut(), self.origin.get().elapsed());
        let Some((job, _)) = work.job.filter(|_| !std::mem::replace(&mut work.has_ever_started, true)) else { return };
        figures.last_progress = now;
        figures.jobs[job].unstarted -= 1;
        if figures.jobs[job].unstarted == 0 {
            let wait = now - figures.jobs[job].submit;
            figures.waits.entry(role.clone()).or_default().push(wait);
        }
    }

    pub fn finish(&self, role: &Role, work: &Work) {
        self.change_use(role, work, false);
        let (mut figures, now) = (self.figures.borrow_mut(), self.origin.get().elapsed());
        let Some((job, run_time)) = work.job else { return };
        figures.tasks_finished += 1;
        figures.cpu_time += u128::from(work.shape.needs.get("cpus").thousandths()) * run_time.as_millis();
        figures.last_progress = now;
        figures.jobs[job].unfinished -= 1;
        if figures.jobs[job].unfinished == 0 {
            (figures.jobs_finished, figures.makespan) = (figures.jobs_finished + 1, now);
        }
        if figures.jobs_finished == figures.jobs.len() as u64 {
            self.all_done.notify_one();
        }
    }

    pub fn lose(&self, role: &Role, work: &Work, was_running: bool) {
        if was_running {
            self.change_use(role, work, false)
        } else {
            self.change_queue(-1)
        }
        self.figures.borrow_mut().tasks_retried += 1;
    }

    fn change_queue(&self, by: i64) {
        let figures = &mut *self.figures.borrow_mut();
        figures.queued = figures.queued.saturating_add_signed(by);
        figures.queue_length.set(self.origin.get().elapsed(), figures.queued as f64);
    }

    fn change_use(&self, role: &Role, work: &Work, has_started: bool) {
        let (figures, now) = (&mut *self.figures.borrow_mut(), self.origin.get().elapsed());
        let own = figures.in_use.entry(role.clone()).or_default();
        for sum in [&mut *own, &mut figures.all_in_use] {
            if has_started { *sum += &work.shape.needs } else { *sum -= &work.shape.needs }
        }
        let running = figures.running.entry(role.clone()).or_default();
        *running = if has_started { *running + 1 } else { *running - 1 };
        figures.shares.entry(role.clone()).or_default().set(now, own.dominant_share(&self.total));
        for (name, series) in &mut figures.utilisation {
            series.set(now, figures.all_in_use.get(name).to_f64() / self.total.get(name).to_f64());
        }
    }
}

/// A value over time, kept as its means over at most [`Series::MOST`] equal stretches, however long the run is.
#[derive(Clone, Debug)]
pub struct Series {
    /// The integral over each stretch.
    areas: Vec<f64>,
    stretch: f64,
    since: f64,
    value: f64,
}

impl Default for Series {
    fn default() -> Self {
        Self { areas: Vec::new(), stretch: 0.125, since: 0.0, value: 0.0 }
    }
}

impl Series {
    const MOST: f64 = 512.0;

    pub fn set(&mut self, at: Duration, value: f64) {
        let now = at.as_secs_f64();
        while now > self.stretch * Self::MOST {
            self.areas = self.areas.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.stretch *= 2.0;
        }
        while self.since < now {
            if self.since >= self.areas.len() as f64 * self.stretch {
                self.areas.push(0.0);
            }
            let until = now.min(self.areas.len() as f64 * self.stretch);
            self.areas.last_mut().into_iter().for_each(|area| *area += self.value * (until - self.since));
            self.since = until;
        }
        self.value = value;
    }

    #[must_use]
    pub fn until(&self, end: Duration) -> Self {
        let mut whole = self.clone();
        whole.set(end, 0.0);
        whole
    }

    pub fn mean(&self) -> f64 {
        if self.since > 0.0 { self.areas.iter().sum::<f64>() / self.since } else { 0.0 }
    }

    /// The middle of each stretch in seconds, and the mean over it.
    pub fn points(&self) -> impl Iterator<Item = (f64, f64)> {
        self.areas.iter().enumerate().map(|(place, area)| {
            let start = place as f64 * self.stretch;
            let length = (self.since - start).min(self.stretch);
            (start + length / 2.0, area / length)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_keeps_its_mean_however_long_it_grows() {
        let mut series = Series::default();
        for second in 0..100_000 {
            series.set(Duration::from_secs(second), (second % 4) as f64);
        }
        let whole = series.until(Duration::from_secs(100_000));
        assert!(whole.points().count() <= 512 && whole.points().all(|(_, mean)| mean == 1.5) && whole.mean() == 1.5);
    }
}

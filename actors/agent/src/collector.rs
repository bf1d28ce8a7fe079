//! Removes sandboxes that are no longer in use: after a delay, or sooner as the disk fills.
//!
//! The disk is the record. Each sandbox bears the time of its release, and only the oldest few are held in memory, so
//! there is nothing to checkpoint and a removal that is cut short is simply found again.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use containerizer::host::HostStep;
use futures::FutureExt;
use process::time::{FOREVER, Timestamp};
use process::{Context, Handle, Node, Pid, Timer, message};
use protocol::metrics::{Counters, Metrics};

/// How many released sandboxes are held in memory.
const BATCH: usize = 1024;

#[derive(Clone, Debug)]
pub struct Config {
    pub delay: Duration,
    /// The fraction of the disk that is to stay free.
    pub headroom: f64,
    pub watch_interval: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self { delay: Duration::from_secs(7 * 24 * 3600), headroom: 0.1, watch_interval: Duration::from_secs(60) }
    }
}

/// A sandbox that is not in use, and since when.
pub type Released = (Timestamp, PathBuf);

#[derive(Default)]
pub struct Survey {
    pub oldest: BTreeSet<Released>,
    /// How many more there are.
    pub others: usize,
}

/// The disk that holds the sandboxes.
pub trait Disk {
    /// The `most` oldest of all sandboxes but those `in_use`.
    fn survey(&self, in_use: BTreeSet<PathBuf>, most: usize) -> HostStep<Survey>;

    /// Records when the sandbox was released.
    fn stamp(&self, sandbox: &Path, released: Timestamp) -> HostStep<()>;

    /// Never crosses a mount or follows a link. It succeeds if the sandbox is gone already.
    fn remove(&self, sandbox: &Path) -> HostStep<()>;

    /// The fraction of it that is used.
    fn usage(&self) -> HostStep<f64>;
}

/// What the agent tells the collector.
pub enum Sandbox {
    /// Before the sandbox is made, and for each that is in use after a restart.
    InUse(PathBuf),
    /// Every sandbox that is in use after a restart has been named. Nothing is removed before this.
    AllNamed,
    Released(PathBuf),
}

pub struct GetMetrics;

struct Stamped(Released);
struct Surveyed(io::Result<Survey>);
struct Removed(PathBuf, io::Result<()>);
struct Due;
struct Watch;
struct Measured(io::Result<f64>);

message!(Sandbox);
message!(GetMetrics => Metrics);
message!(Stamped);
message!(Surveyed);
message!(Removed);
message!(Due);
message!(Watch);
message!(Measured);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    Recovering,
    Idle,
    Surveying,
    Removing,
}

pub struct Collector {
    cx: Context<Self>,
    config: Config,
    disk: Rc<dyn Disk>,
    in_use: BTreeSet<PathBuf>,
    released: Survey,
    activity: Activity,
    /// Whether a survey could find anything that the last did not. If removals fail, the next waits for the watch.
    may_survey: bool,
    /// Those that were released by then are to go, because of how full the disk was when last measured.
    crowded_out: Option<Timestamp>,
    /// The age that this came to.
    longest: Option<Duration>,
    due: Option<Timer>,
    watch: Option<Timer>,
    counters: Counters,
}

impl Collector {
    pub fn spawn(node: &Node, config: Config, disk: Rc<dyn Disk>) -> Pid<Self> {
        node.spawn("collector", |cx| Self {
            cx,
            config,
            disk,
            in_use: BTreeSet::new(),
            released: Survey::default(),
            activity: Activity::Recovering,
            may_survey: true,
            crowded_out: None,
            longest: None,
            due: None,
            watch: None,
            counters: Counters::new(&["path_removals_succeeded", "path_removals_failed"]),
        })
    }

    fn pending(&self) -> usize {
        self.released.oldest.len() + self.released.others + usize::from(self.activity == Activity::Removing)
    }

    /// Starts whatever is next. One thing is done at a time, which leaves the disk to the tasks.
    fn advance(&mut self) {
        if self.watch.is_none() && self.pending() > 0 {
            self.watch = Some(self.cx.after(self.config.watch_interval, Watch));
        }
        if self.activity != Activity::Idle {
            return;
        }
        match self.released.oldest.first().map(|(released, _)| self.time_left(*released)) {
            Some(Duration::ZERO) => self.remove_oldest(),
            Some(left) => self.due = Some(self.cx.after(left, Due)),
            None if self.released.others > 0 && self.may_survey => self.survey(),
            None => {}
        }
    }

    fn time_left(&self, released: Timestamp) -> Duration {
        let age = self.cx.node().now().0.saturating_sub(released.0);
        if self.crowded_out.is_some_and(|until| released <= until) {
            Duration::ZERO
        } else {
            self.config.delay.saturating_sub(age)
        }
    }

    fn remove_oldest(&mut self) {
        let Some((_, sandbox)) = self.released.oldest.pop_first() else { return };
        self.activity = Activity::Removing;
        let (disk, node) = (self.disk.clone(), self.cx.node().clone());
        self.cx.pipe(async move {
            let removed = disk.remove(&sandbox).await;
            if removed.is_err() {
                // To the back of the queue, so that it does not keep others waiting.
                let _ = disk.stamp(&sandbox, node.now()).await;
            }
            Removed(sandbox, removed)
        });
    }

    fn survey(&mut self) {
        (self.activity, self.may_survey, self.released) = (Activity::Surveying, false, Survey::default());
        self.cx.pipe(self.disk.survey(self.in_use.clone(), BATCH).map(Surveyed));
    }
}

impl Handle<Sandbox> for Collector {
    fn handle(&mut self, news: Sandbox) {
        match news {
            Sandbox::InUse(sandbox) => drop(self.in_use.insert(sandbox)),
            Sandbox::AllNamed => self.survey(),
            Sandbox::Released(sandbox) => {
                let now = self.cx.node().now();
                // One that cannot be stamped was never made, or keeps the time of its last change.
                self.cx.pipe(self.disk.stamp(&sandbox, now).map(move |_| Stamped((now, sandbox))));
            }
        }
    }
}

impl Handle<Stamped> for Collector {
    fn handle(&mut self, Stamped(released): Stamped) {
        if !self.in_use.remove(&released.1) {
            return;
        }
        let Survey { oldest, others } = &mut self.released;
        if *others == 0 && oldest.len() < BATCH && self.activity != Activity::Surveying {
            oldest.insert(released);
        } else {
            (*others, self.may_survey) = (*others + 1, true);
        }
        self.advance();
    }
}

impl Handle<Surveyed> for Collector {
    fn handle(&mut self, Surveyed(survey): Surveyed) {
        let Survey { mut oldest, others } = survey.unwrap_or_else(|error| {
            tracing::warn!("could not look for old sandboxes: {error}");
            Survey { others: 1, ..Survey::default() }
        });
        // It may have come upon some that were made while it ran.
        oldest.retain(|(_, sandbox)| !self.in_use.contains(sandbox));
        self.released = Survey { oldest, others: others + self.released.others };
        self.activity = Activity::Idle;
        self.advance();
    }
}

impl Handle<Removed> for Collector {
    fn handle(&mut self, Removed(sandbox, outcome): Removed) {
        match outcome {
            Ok(()) => {
                self.counters.count("path_removals_succeeded");
                self.may_survey = true;
            }
            Err(error) => {
                tracing::warn!("could not remove the sandbox {}: {error}", sandbox.display());
                self.counters.count("path_removals_failed");
                self.released.others += 1;
            }
        }
        self.activity = Activity::Idle;
        self.advance();
    }
}

impl Handle<Due> for Collector {
    fn handle(&mut self, _: Due) {
        self.advance();
    }
}

impl Handle<Watch> for Collector {
    fn handle(&mut self, _: Watch) {
        self.cx.pipe(self.disk.usage().map(Measured));
    }
}

impl Handle<Measured> for Collector {
    /// By Mesos's rule, the delay shrinks in step with the room that is left above the headroom.
    fn handle(&mut self, Measured(usage): Measured) {
        let usage = usage.inspect_err(|error| tracing::warn!("could not measure the work dir's disk: {error}"));
        let room = usage.ok().map(|usage| 1.0 - self.config.headroom - usage).filter(|room| room.is_finite());
        let longest = room.map(|room| self.config.delay.min(FOREVER).mul_f64(room.clamp(0.0, 1.0)));
        self.crowded_out = longest.map(|longest| Timestamp(self.cx.node().now().0.saturating_sub(longest)));
        (self.watch, self.may_survey, self.longest) = (None, true, longest);
        self.advance();
    }
}

impl Handle<GetMetrics> for Collector {
    fn handle(&mut self, _: GetMetrics) -> Metrics {
        let mut metrics = Metrics::default();
        metrics.add_counters("gc", &self.counters);
        metrics.set_count("gc/path_removals_pending", self.pending());
        let longest = self.longest.unwrap_or(self.config.delay);
        metrics.set("slave/executor_directory_max_allowed_age_secs", longest.as_secs_f64());
        metrics
    }
}

//! A scenario: a cluster, its frameworks, their work, and what goes wrong.

mod chaos;
mod faults;
mod file;
mod state;

use std::path::Path;
use std::time::Duration;

use protocol::quota::RoleQuota;
use protocol::{Quantities, Resources, Role};
use rand::RngExt;
use serde::Deserialize;

pub use self::faults::FaultPlan;
use super::Random;
use super::workload::{InputError, Workload, read_text};
use super::world::{AgentSpec, Timing};

const BUILT_IN: &str = include_str!("../../../docs/examples/scenarios/mixed.toml");

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: String,
    /// With none, it runs until the last job is done.
    pub duration: Option<Duration>,
    pub master: master::Config,
    pub masters: usize,
    pub timing: Timing,
    pub agents: Vec<AgentSpec>,
    pub frameworks: Vec<FrameworkPlan>,
    pub workload: Workload,
    /// Jobs arrive this many times as fast.
    pub load: f64,
    /// What an operator sets, and when.
    pub quotas: Vec<(Duration, RoleQuota)>,
    pub reservations: Vec<ReservationPlan>,
    pub faults: Vec<FaultPlan>,
    /// Makes a job that never finishes a violation.
    pub must_finish: bool,
    /// For the report.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct FrameworkPlan {
    pub name: String,
    pub role: Role,
    pub habit: Habit,
    pub checkpoint: bool,
    pub partition_aware: bool,
    pub failover_timeout: Duration,
    pub tasks_per_offer: usize,
    pub executor: ExecutorKind,
    /// Its command tasks, or its custom executors, run in Docker.
    pub docker: bool,
    pub health_check: Option<HealthCheck>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecutorKind {
    #[default]
    Command,
    /// The tasks that it launches on one offer are a group.
    Default,
    Custom,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthCheck {
    Command,
    Tcp,
}

#[derive(Clone, Debug)]
pub enum Habit {
    /// Runs the workload's jobs of its role, and any that it makes up.
    Batch(Option<JobSource>),
    /// Keeps so many tasks running.
    Service { instances: usize, needs: Quantities },
    /// A service whose tasks are running already when the run begins.
    Resident(Vec<Resident>),
    /// Launches nothing, and sits on each offer for so long.
    Hoarder { hold: Duration },
    /// Applies operations of every kind at random, on each agent about so often, and runs tasks on its volumes.
    Stateful { every: Duration },
}

#[derive(Clone, Debug)]
pub struct Resident {
    /// Its agent's hostname, unless the scenario lacks that agent.
    pub host: Option<String>,
    pub needs: Quantities,
}

/// An operator reserves these on each of so many agents, at the start.
#[derive(Clone, Debug)]
pub struct ReservationPlan {
    pub role: Role,
    pub resources: Resources,
    pub agents: usize,
}

#[derive(Clone, Debug)]
pub struct JobSource {
    pub count: usize,
    /// The mean time between arrivals, which are a Poisson process.
    pub every: Duration,
    /// Run times are spread evenly between these.
    pub run_time: (Duration, Duration),
    pub needs: Quantities,
}

impl FrameworkPlan {
    pub fn new(name: String, role: Role, habit: Habit) -> Self {
        let failover_timeout = Duration::from_secs(7 * 86_400);
        Self {
            name,
            role,
            habit,
            checkpoint: true,
            partition_aware: true,
            failover_timeout,
            tasks_per_offer: usize::MAX,
            executor: ExecutorKind::Command,
            docker: false,
            health_check: None,
        }
    }
}

impl Scenario {
    pub fn empty(name: String) -> Self {
        Self {
            name,
            duration: None,
            master: master::Config::default(),
            masters: 1,
            timing: Timing::default(),
            agents: Vec::new(),
            frameworks: Vec::new(),
            workload: Workload::default(),
            load: 1.0,
            quotas: Vec::new(),
            reservations: Vec::new(),
            faults: Vec::new(),
            must_finish: false,
            notes: Vec::new(),
        }
    }

    pub fn built_in() -> Self {
        Self::parse(BUILT_IN, Path::new("mixed.toml")).expect("the built-in scenario is tested")
    }

    /// Adds what a scenario's file says.
    pub fn extended_by(self, path: &Path) -> Result<Self, InputError> {
        self.extended(&read_text(path)?, path)
    }
}

/// A time between two others, in whole milliseconds.
pub fn between(random: &mut Random, (least, most): (Duration, Duration)) -> Duration {
    whole_milliseconds(least + most.saturating_sub(least).mul_f64(random.random()))
}

/// The time to the next event of a Poisson process.
pub fn next_arrival(random: &mut Random, mean: Duration) -> Duration {
    whole_milliseconds(mean.mul_f64(-(1.0 - random.random::<f64>()).ln()))
}

pub fn whole_milliseconds(time: Duration) -> Duration {
    Duration::new(time.as_secs(), time.subsec_millis() * 1_000_000)
}

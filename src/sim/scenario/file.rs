//! A scenario's TOML file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::quota::RoleQuota;
use protocol::{Quantities, Resources, Role, Scalar, attributes, duration, resources, v1};
use serde::Deserialize;
use toml::Spanned;

use super::faults::{FaultPlan, Kind};
use super::{
    ExecutorKind, FrameworkPlan, Habit, HealthCheck, JobSource, ReservationPlan, Scenario, whole_milliseconds,
};
use crate::daemon::MasterFlags;
use crate::sim::Step;
use crate::sim::workload::{InputError, Workload, read_nodes};
use crate::sim::world::{AgentSpec, MAX_AGENTS, MAX_MASTERS, Timing, storage_pool};

/// The most jobs or instances of one framework.
const MAX_TASKS: usize = 10_000_000;

/// What is wrong, and where in the file.
type Misfit = (Range<usize>, String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Option<String>,
    duration: Option<Time>,
    masters: Option<Spanned<usize>>,
    #[serde(default)]
    master: BTreeMap<String, Spanned<toml::Value>>,
    #[serde(default)]
    timing: TimingEntry,
    #[serde(default)]
    workload: WorkloadEntry,
    #[serde(default)]
    agents: Vec<Spanned<AgentsEntry>>,
    #[serde(default)]
    frameworks: Vec<Spanned<FrameworkEntry>>,
    #[serde(default)]
    faults: Vec<Spanned<FaultEntry>>,
    #[serde(default)]
    quotas: Vec<Spanned<QuotaEntry>>,
    #[serde(default)]
    reservations: Vec<ReservationEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QuotaEntry {
    role: Role,
    guarantees: Option<Spanned<String>>,
    limits: Option<Spanned<String>>,
    at: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReservationEntry {
    role: Spanned<Role>,
    resources: Spanned<String>,
    agents: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct TimingEntry {
    network: Option<Time>,
    disk_sync: Option<Time>,
    longest_step: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct WorkloadEntry {
    file: Option<PathBuf>,
    nodes: Option<PathBuf>,
    load: Option<Spanned<f64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentsEntry {
    count: Option<usize>,
    resources: Spanned<String>,
    attributes: Option<Spanned<String>>,
    storage: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum HabitName {
    Batch,
    Service,
    Hoarder,
    Stateful,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FrameworkEntry {
    name: String,
    habit: HabitName,
    role: Option<Role>,
    resources: Option<Spanned<String>>,
    jobs: Option<usize>,
    every: Option<Time>,
    run_time: Option<TimeRange>,
    instances: Option<usize>,
    hold: Option<Time>,
    tasks_per_offer: Option<std::num::NonZeroUsize>,
    executor: Option<ExecutorKind>,
    docker: Option<bool>,
    health_check: Option<HealthCheck>,
    checkpoint: Option<bool>,
    partition_aware: Option<bool>,
    failover_timeout: Option<Time>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultEntry {
    kind: Kind,
    at: Option<Time>,
    every: Option<Time>,
    lasting: Option<Time>,
    agent: Option<usize>,
    count: Option<usize>,
    framework: Option<String>,
    step: Option<Step>,
    by: Option<Time>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct Time(Duration);

impl TryFrom<String> for Time {
    type Error = duration::DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        duration::parse(&text).map(whole_milliseconds).map(Self)
    }
}

fn time_or(time: Option<Time>, default: Duration) -> Duration {
    time.map_or(default, |time| time.0)
}

/// `5mins`, or `1mins..10mins`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
struct TimeRange(Duration, Duration);

impl TryFrom<String> for TimeRange {
    type Error = duration::DurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (one, other) = text.split_once("..").unwrap_or((&text, &text));
        let (one, other) = (duration::parse(one)?, duration::parse(other)?);
        Ok(Self(one.min(other), one.max(other)))
    }
}

impl Scenario {
    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self, InputError> {
        Self::empty(String::new()).extended(text, path)
    }

    /// The file's agents and frameworks come after those that there are.
    pub(super) fn extended(self, text: &str, path: &Path) -> Result<Self, InputError> {
        let located = |(span, cause): Misfit| {
            InputError::of(path)((Some(1 + text.bytes().take(span.start).filter(|byte| *byte == b'\n').count()), cause))
        };
        let file: File = toml::from_str(text)
            .map_err(|error| located((error.span().unwrap_or_default(), error.message().to_owned())))?;
        let name =
            file.name.clone().unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned());
        let mut scenario = Self { name, ..self };
        let beside = |other: &PathBuf| path.with_file_name(other);
        scenario.workload =
            file.workload.file.as_ref().map(|file| Workload::read(&beside(file))).transpose()?.unwrap_or_default();
        let nodes = file.workload.nodes.as_ref().map(|file| read_nodes(&beside(file))).transpose()?;
        scenario.agents.extend(nodes.unwrap_or_default());
        file.fill(&mut scenario).map_err(located)?;
        Ok(scenario)
    }
}

impl File {
    fn fill(self, scenario: &mut Scenario) -> Result<(), Misfit> {
        scenario.duration = self.duration.map(|time| time.0);
        scenario.masters = match self.masters {
            Some(count) if (1..=MAX_MASTERS).contains(count.get_ref()) => count.into_inner(),
            Some(count) => return Err((count.span(), format!("there can be 1 to {MAX_MASTERS} masters"))),
            None => scenario.masters,
        };
        let earlier = std::mem::replace(&mut scenario.master, master_config(&self.master)?);
        for (role, weight) in earlier.allocator.weights {
            scenario.master.allocator.weights.entry(role).or_insert(weight);
        }
        let Timing { network, disk_sync, longest_step } = scenario.timing;
        scenario.timing = Timing {
            network: time_or(self.timing.network, network),
            disk_sync: time_or(self.timing.disk_sync, disk_sync),
            longest_step: time_or(self.timing.longest_step, longest_step),
        };
        if let Some(load) = self.workload.load {
            scenario.load =
                crate::sim::replay::check_load(*load.get_ref()).map_err(|cause| (load.span(), cause.to_owned()))?;
        }
        for entry in &self.agents {
            let AgentsEntry { count, resources, attributes, storage } = entry.get_ref();
            let count = count.unwrap_or(1);
            if count > MAX_AGENTS.saturating_sub(scenario.agents.len()) {
                return Err((entry.span(), format!("a cluster has at most {MAX_AGENTS} agents")));
            }
            let attributes =
                attributes.as_ref().map(|text| parse_at(text, attributes::parse)).transpose()?.unwrap_or_default();
            let total = parse_at(resources, str::parse::<Resources>)? + &storage_pool(storage.unwrap_or(0));
            if total.is_empty() {
                return Err((resources.span(), "these agents have no resources".to_owned()));
            }
            scenario
                .agents
                .extend(std::iter::repeat_n(AgentSpec { resources: total, attributes, hostname: None }, count));
        }
        for entry in &self.frameworks {
            let plan = entry.get_ref().plan(entry.span())?;
            if scenario.frameworks.iter().any(|other| other.name == plan.name) {
                return Err((entry.span(), format!("two frameworks are named {:?}", plan.name)));
            }
            scenario.frameworks.push(plan);
        }
        scenario.quotas =
            self.quotas.iter().map(|entry| entry.get_ref().plan(entry.span())).collect::<Result<_, _>>()?;
        for ReservationEntry { role, resources, agents } in self.reservations {
            if role.get_ref().is_default() {
                return Err((role.span(), "nothing can be reserved for the role '*'".to_owned()));
            }
            scenario.reservations.push(ReservationPlan {
                role: role.into_inner(),
                resources: parse_at(&resources, str::parse)?,
                agents: agents.unwrap_or(1),
            });
        }
        let faults =
            self.faults.iter().map(|entry| entry.get_ref().plan(scenario).map_err(|cause| (entry.span(), cause)));
        scenario.faults = faults.collect::<Result<_, _>>()?;
        Ok(())
    }
}

fn parse_at<T, E: ToString>(text: &Spanned<String>, parse: impl Fn(&str) -> Result<T, E>) -> Result<T, Misfit> {
    parse(text.get_ref()).map_err(|error| (text.span(), error.to_string()))
}

fn master_config(flags: &BTreeMap<String, Spanned<toml::Value>>) -> Result<master::Config, Misfit> {
    let word = |(name, value): (&String, &Spanned<toml::Value>)| {
        format!("--{name}={}", value.get_ref().as_str().map_or_else(|| value.get_ref().to_string(), str::to_owned))
    };
    // Each alone first, so that an error has its line.
    flags
        .iter()
        .try_for_each(|flag| MasterFlags::read(vec![word(flag)]).map(drop).map_err(|cause| (flag.1.span(), cause)))?;
    MasterFlags::read(flags.iter().map(word).collect()).map(|flags| flags.config()).map_err(|cause| (0..0, cause))
}

impl FrameworkEntry {
    fn plan(&self, span: Range<usize>) -> Result<FrameworkPlan, Misfit> {
        let misfit = |cause: String| (span.clone(), format!("framework {:?} {cause}", self.name));
        let missing = |key: &str| misfit(format!("needs `{key}`"));
        let is_batch = self.habit == HabitName::Batch;
        let keys = [
            ("jobs", self.jobs.is_some(), is_batch),
            ("every", self.every.is_some(), (is_batch && self.jobs.is_some()) || self.habit == HabitName::Stateful),
            ("run_time", self.run_time.is_some(), is_batch && self.jobs.is_some()),
            ("instances", self.instances.is_some(), self.habit == HabitName::Service),
            ("resources", self.resources.is_some(), self.jobs.is_some() || self.habit == HabitName::Service),
            ("executor", self.executor.is_some(), is_batch || self.habit == HabitName::Service),
            (
                "docker",
                self.docker.is_some(),
                self.executor != Some(ExecutorKind::Default) && (is_batch || self.habit == HabitName::Service),
            ),
            ("health_check", self.health_check.is_some(), is_batch || self.habit == HabitName::Service),
            ("hold", self.hold.is_some(), self.habit == HabitName::Hoarder),
        ];
        if let Some((key, ..)) = keys.iter().find(|(_, is_given, applies)| *is_given && !applies) {
            return Err(misfit(format!("has `{key}`, which means nothing with its habit and its other keys")));
        }
        if self.jobs.max(self.instances) > Some(MAX_TASKS) {
            return Err(misfit(format!("has more than {MAX_TASKS} tasks")));
        }
        let needs = || -> Result<Quantities, Misfit> {
            let resources: Resources =
                parse_at(self.resources.as_ref().ok_or_else(|| missing("resources"))?, str::parse)?;
            let is_usable = !resources.is_empty()
                && resources.amount("gpus").is_whole()
                && resources.iter().all(|each| each.amount().is_some() && each.kind().is_plain());
            is_usable
                .then(|| resources.quantities())
                .ok_or_else(|| misfit("must ask for some unreserved scalar resources, and whole GPUs".to_owned()))
        };
        let habit = match (self.habit, self.jobs) {
            (HabitName::Batch, None) => Habit::Batch(None),
            (HabitName::Batch, Some(count)) => {
                let TimeRange(shortest, longest) = self.run_time.ok_or_else(|| missing("run_time"))?;
                Habit::Batch(Some(JobSource {
                    count,
                    every: time_or(self.every, Duration::ZERO),
                    run_time: (shortest, longest),
                    needs: needs()?,
                }))
            }
            (HabitName::Service, _) => {
                Habit::Service { instances: self.instances.ok_or_else(|| missing("instances"))?, needs: needs()? }
            }
            (HabitName::Stateful, _) => Habit::Stateful { every: time_or(self.every, Duration::from_secs(60)) },
            (HabitName::Hoarder, _) => Habit::Hoarder { hold: time_or(self.hold, process::time::FOREVER) },
        };
        let plan = FrameworkPlan::new(self.name.clone(), self.role.clone().unwrap_or(Role::DEFAULT), habit);
        Ok(FrameworkPlan {
            executor: self.executor.unwrap_or_default(),
            docker: self.docker.unwrap_or_default(),
            health_check: self.health_check,
            checkpoint: self.checkpoint.unwrap_or(plan.checkpoint),
            partition_aware: self.partition_aware.unwrap_or(plan.partition_aware),
            failover_timeout: time_or(self.failover_timeout, plan.failover_timeout),
            tasks_per_offer: self.tasks_per_offer.map_or(plan.tasks_per_offer, Into::into),
            ..plan
        })
    }
}

impl QuotaEntry {
    fn plan(&self, span: Range<usize>) -> Result<(Duration, RoleQuota), Misfit> {
        let amounts = |text: &Option<Spanned<String>>| -> Result<_, Misfit> {
            let list = text
                .as_ref()
                .map(|text| parse_at(text, |text| resources::parse_list(text, &Role::DEFAULT)))
                .transpose()?
                .unwrap_or_default();
            Ok(list
                .iter()
                .map(|each| {
                    (
                        each.kind().name.to_string(),
                        v1::value::Scalar { value: each.amount().map_or(f64::NAN, Scalar::to_f64) },
                    )
                })
                .collect())
        };
        let config = v1::quota::QuotaConfig {
            role: self.role.to_string(),
            guarantees: amounts(&self.guarantees)?,
            limits: amounts(&self.limits)?,
        };
        Ok((time_or(self.at, Duration::ZERO), RoleQuota::try_from(config).map_err(|error| (span, error.to_string()))?))
    }
}

impl FaultEntry {
    fn plan(&self, scenario: &Scenario) -> Result<FaultPlan, String> {
        let is_instant =
            matches!(self.kind, Kind::Cut | Kind::TaskCrash | Kind::KillDuring | Kind::MarkGone | Kind::Trespass);
        let is_unknown = |name: &&String| scenario.frameworks.iter().all(|plan| plan.name != **name);
        match *self {
            Self { at: None, every: None, .. } => Err("a fault needs `at` or `every`".to_owned()),
            Self { every: Some(Time(Duration::ZERO)), .. } => Err("`every` must be at least 1ms".to_owned()),
            Self { lasting: None, .. } if !is_instant => Err("a fault of this kind needs `lasting`".to_owned()),
            Self { kind, .. } if Kind::OF_ELECTIONS.contains(&kind) && scenario.masters == 1 => {
                Err("this fault needs `masters` to be more than 1".to_owned())
            }
            Self { kind: Kind::Delay, by: None, .. } => Err("a delay needs `by`".to_owned()),
            Self { agent: Some(agent), .. } if !scenario.agents.is_empty() && agent >= scenario.agents.len() => {
                Err(format!("there is no agent {agent}; they are numbered from 0 to {}", scenario.agents.len() - 1))
            }
            _ if let Some(name) = self.framework.as_ref().filter(is_unknown) => {
                Err(format!("there is no framework {name:?}"))
            }
            Self { kind, at, every, lasting, agent, count, step, by, .. } => Ok(FaultPlan {
                kind,
                at: time_or(at, Duration::ZERO),
                every: every.map(|time| time.0),
                lasting: time_or(lasting, Duration::ZERO),
                agent,
                count: count.unwrap_or(1),
                framework: self.framework.clone(),
                step,
                by: time_or(by, Duration::ZERO),
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_scenario_gets_its_file_line_and_cause() {
        for (entry, expected) in [
            ("[[agents]]\ncount = 2\nresources = 'cpus'", "s.toml:5: \"cpus\" is not of the form"),
            ("[[agents]]\nresources = ''", "s.toml:4: these agents have no resources"),
            ("[[agents]]\nresorces = 'cpus:1'", "s.toml:4: unknown field `resorces`"),
            (
                "[master]\nroot_submissions = false\noffer_timeout = 'soon'",
                "s.toml:5: invalid value 'soon' for '--offer_timeout",
            ),
            ("[[frameworks]]\nname = 'web'\nhabit = 'service'", "s.toml:3: framework \"web\" needs `instances`"),
            (
                "[[frameworks]]\nname = 'web'\nhabit = 'batch'\ninstances = 1",
                "s.toml:3: framework \"web\" has `instances`",
            ),
            ("[[faults]]\nkind = 'partition'\nat = '1mins'", "s.toml:3: a fault of this kind needs `lasting`"),
            ("[[faults]]\nkind = 'cut'\nat = 'noon'", "s.toml:5: \"noon\" is not a duration"),
        ] {
            let error =
                Scenario::parse(&format!("duration = '1hrs'\n\n{entry}"), Path::new("s.toml")).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}

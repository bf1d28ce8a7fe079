//! Turns a scenario's jobs into tasks that its agents can hold, and deals them out to its frameworks.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use process::time::{self, Instant};
use protocol::{Quantities, Role, Scalar};

use super::Random;
use super::players::packaging::overhead;
use super::players::{Shape, Tally, Work};
use super::scenario::{ExecutorKind, FrameworkPlan, Habit, Scenario, between, next_arrival, whole_milliseconds};
use super::workload::Job;
use super::world::AgentSpec;

pub struct Cast {
    /// Each with its work, and when that arrives.
    pub frameworks: Vec<(FrameworkPlan, Vec<(Instant, Work)>)>,
    pub jobs: u64,
    pub unplaceable: u64,
    pub last_submit: Duration,
    pub longest_job: Duration,
}

impl Cast {
    pub fn of(scenario: &Scenario, tally: &Tally, random: &mut Random) -> Self {
        let frameworks = scenario.frameworks.iter().map(|plan| (plan.clone(), Vec::new())).collect();
        let mut cast =
            Self { frameworks, jobs: 0, unplaceable: 0, last_submit: Duration::ZERO, longest_job: Duration::ZERO };
        let mut tailor = Tailor { agents: &scenario.agents, sizes: BTreeMap::new(), shapes: BTreeMap::new() };
        for (place, plan) in scenario.frameworks.iter().enumerate() {
            match &plan.habit {
                Habit::Batch(Some(source)) => {
                    let mut submit = Duration::ZERO;
                    for _ in 0..source.count {
                        let (duration, needs, role) =
                            (between(random, source.run_time), source.needs.clone(), plan.role.clone());
                        cast.add(
                            place,
                            &Job { submit, duration, needs, role, models: Vec::new(), is_divisible: true },
                            scenario.load,
                            &mut tailor,
                            tally,
                        );
                        submit = submit.saturating_add(next_arrival(random, source.every)).min(time::FOREVER);
                    }
                }
                Habit::Service { instances, needs } => {
                    let work = Work { shape: tailor.shape(needs.clone(), &[]), job: None, has_ever_started: false };
                    cast.frameworks[place].1 = vec![(Instant::now(), work); *instances];
                }
                Habit::Resident(residents) => {
                    let shapes = residents.iter().map(|resident| tailor.shape(resident.needs.clone(), &[]));
                    let work = shapes.map(|shape| (Instant::now(), Work { shape, job: None, has_ever_started: false }));
                    cast.frameworks[place].1 = work.collect();
                }
                Habit::Batch(None) | Habit::Hoarder { .. } | Habit::Stateful { .. } => {}
            }
        }
        let mut queues = BTreeMap::new();
        for (number, job) in scenario.workload.jobs.iter().enumerate() {
            let own: &Vec<_> = queues.entry(&job.role).or_insert_with(|| cast.batch_frameworks_of(&job.role));
            cast.add(own[number % own.len()], job, scenario.load, &mut tailor, tally);
        }
        cast
    }

    /// A role that has jobs but no batch framework is given one.
    fn batch_frameworks_of(&mut self, role: &Role) -> Vec<usize> {
        let is_fit = |plan: &FrameworkPlan| plan.role == *role && matches!(plan.habit, Habit::Batch(_));
        if !self.frameworks.iter().any(|(plan, _)| is_fit(plan)) {
            let name = if role.is_default() { "batch".to_owned() } else { format!("batch-{role}") };
            self.frameworks.push((FrameworkPlan::new(name, role.clone(), Habit::Batch(None)), Vec::new()));
        }
        (0..self.frameworks.len()).filter(|place| is_fit(&self.frameworks[*place].0)).collect()
    }

    fn add(&mut self, framework: usize, job: &Job, load: f64, tailor: &mut Tailor<'_>, tally: &Tally) {
        self.jobs += 1;
        let Some(pieces) = tailor.cut(job, self.frameworks[framework].0.executor) else { return self.unplaceable += 1 };
        let submit = whole_milliseconds(job.submit.div_f64(load)).min(time::FOREVER);
        (self.last_submit, self.longest_job) = (self.last_submit.max(submit), self.longest_job.max(job.duration));
        let id = tally.add_job(submit, pieces.len());
        let work =
            |shape| (time::deadline(submit), Work { shape, job: Some((id, job.duration)), has_ever_started: false });
        self.frameworks[framework].1.extend(pieces.into_iter().map(work));
    }
}

/// The most tasks that one job becomes.
const MAX_PIECES: u64 = 1_000_000;

/// A size and model of agent, and how many there are.
type AgentSize = (Quantities, Option<String>, u64);

struct Tailor<'a> {
    agents: &'a [AgentSpec],
    /// For each role and executor, the agents that it can use.
    sizes: BTreeMap<(Role, ExecutorKind), Vec<AgentSize>>,
    shapes: BTreeMap<String, Rc<Shape>>,
}

impl Tailor<'_> {
    fn shape(&mut self, needs: Quantities, models: &[String]) -> Rc<Shape> {
        self.shapes
            .entry(format!("{needs} {models:?}"))
            .or_insert_with(|| Rc::new(Shape { needs, models: models.to_vec() }))
            .clone()
    }

    /// The fewest nearly equal tasks that each fit some agent. `None` if the job is more than the whole cluster has.
    fn cut(&mut self, job: &Job, executor: ExecutorKind) -> Option<Vec<Rc<Shape>>> {
        let sizes = self
            .sizes
            .entry((job.role.clone(), executor))
            .or_insert_with(|| sizes_for(self.agents, &job.role, &overhead(executor)));
        let wide = Shape { needs: Quantities::default(), models: job.models.clone() };
        let usable = || sizes.iter().filter(|(size, model, _)| wide.fits(size, model.as_deref()));
        let pieces_on = |size: &Quantities| {
            let for_each = job.needs.iter().map(|(name, need)| {
                Some(size.get(name).thousandths()).filter(|has| *has > 0).map(|has| need.thousandths().div_ceil(has))
            });
            for_each.collect::<Option<Vec<_>>>()?.into_iter().max()
        };
        let count = usable().filter_map(|(size, ..)| pieces_on(size)).min()?;
        let has_in_all = |name| {
            usable()
                .map(|(size, _, agents)| u128::from(size.get(name).thousandths()) * u128::from(*agents))
                .sum::<u128>()
        };
        let exceeds_cluster = job.needs.iter().any(|(name, need)| u128::from(need.thousandths()) > has_in_all(name));
        if exceeds_cluster || count > if job.is_divisible { MAX_PIECES } else { 1 } {
            return None;
        }
        let share = |name: &str, need: Scalar, piece: u64| {
            // GPUs are cut in whole devices, all else in thousandths. The first pieces take the remainder.
            let unit = if name == "gpus" { 1000 } else { 1 };
            let units = need.thousandths() / unit;
            Scalar::from_thousandths((units / count + u64::from(piece < units % count)) * unit)
        };
        let mut pieces: Vec<Rc<Shape>> = Vec::new();
        for piece in 0..count {
            let needs: Quantities = job.needs.iter().map(|(name, need)| (name, share(name, need, piece))).collect();
            let same = pieces.last().filter(|last| last.needs == needs).cloned();
            pieces.push(same.unwrap_or_else(|| self.shape(needs, &job.models)));
        }
        Some(pieces)
    }
}

fn sizes_for(agents: &[AgentSpec], role: &Role, overhead: &Quantities) -> Vec<(Quantities, Option<String>, u64)> {
    let mut sizes = BTreeMap::new();
    for agent in agents {
        let mut size = agent.resources.filter(|kind| kind.is_allocatable_to(role) && kind.disk.is_none()).quantities();
        if !size.contains(overhead) {
            continue;
        }
        size -= overhead;
        let model = agent
            .attributes
            .iter()
            .find(|attribute| attribute.name == "model")
            .and_then(|model| Some(model.text.clone()?.value));
        sizes.entry((size.to_string(), model.clone())).or_insert((size, model, 0)).2 += 1;
    }
    sizes.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_job_is_cut_without_loss() {
        let agent = |text: &str| AgentSpec { resources: text.parse().unwrap(), attributes: Vec::new(), hostname: None };
        let agents = [vec![agent("cpus:4;mem:100"); 4], vec![agent("cpus:2;mem:100;gpus:2"); 2]].concat();
        let cut = |needs: &str, is_divisible| {
            let needs = needs.parse::<protocol::Resources>().unwrap().quantities();
            let job = Job {
                submit: Duration::ZERO,
                duration: Duration::ZERO,
                needs,
                role: Role::DEFAULT,
                models: Vec::new(),
                is_divisible,
            };
            let pieces = Tailor { agents: &agents, sizes: BTreeMap::new(), shapes: BTreeMap::new() }
                .cut(&job, ExecutorKind::Command);
            pieces.map(|pieces| pieces.iter().map(|shape| shape.needs.to_string()).collect::<Vec<_>>().join(" | "))
        };
        assert_eq!(cut("cpus:4", false).unwrap(), "cpus:4");
        assert_eq!(cut("cpus:10", true).unwrap(), "cpus:3.334 | cpus:3.333 | cpus:3.333");
        assert_eq!(cut("cpus:1;gpus:3", true).unwrap(), "cpus:0.5; gpus:2 | cpus:0.5; gpus:1");
        assert_eq!([cut("cpus:5", false), cut("cpus:21", true), cut("tapes:1", true)], [None, None, None]);
    }
}

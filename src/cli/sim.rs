//! `mesolith sim`.

use std::collections::BTreeMap;
use std::io::BufWriter;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::{Mutex, PoisonError, mpsc};

use indicatif::ProgressBar;

use super::Failure;
use crate::sim::replay::{check_load, replay};
use crate::sim::report::{self, Outcome};
use crate::sim::scenario::Scenario;
use crate::sim::workload::{Workload, read_nodes};
use crate::text::print_line;
use crate::trace::chrome;

/// More runs than this do not fit side by side.
const MOST_COLUMNS: usize = 8;

/// Simulate a whole cluster on virtual time
///
/// The master, allocator and agents are the real ones, over a fake network, disk and kernel. One seed always gives the
/// same run. The exit code is 1 if the cluster broke one of its invariants.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith sim --report report.html
  mesolith sim docs/examples/scenarios/mixed.toml docs/examples/scenarios/smaller.toml
  mesolith sim --workload docs/examples/scenarios/jobs.csv --nodes docs/examples/scenarios/nodes.csv --load 2
  mesolith sim --state state.json --workload docs/examples/scenarios/jobs.csv
  mesolith sim --chaos --seeds 0..1000")]
pub struct Args {
    /// Scenarios to run and compare [default: a built-in one]
    #[arg(value_name = "SCENARIO.toml")]
    scenarios: Vec<PathBuf>,
    /// Start from the agents and running tasks in a master's saved /state. Scenarios and workloads add to them
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Jobs to run: a CSV table, a Standard Workload Format log or an Alibaba pod list, plain or gzip
    #[arg(long, value_name = "FILE")]
    workload: Option<PathBuf>,
    /// The cluster's nodes, in place of the scenario's agents
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// Make jobs arrive this many times as fast
    #[arg(long, value_name = "X", value_parser = |text: &str| check_load(text.parse().unwrap_or(f64::NAN)))]
    load: Option<f64>,
    /// Draw cluster, workload and faults from the seed
    #[arg(long, conflicts_with_all = ["scenarios", "state", "workload", "nodes", "load"])]
    chaos: bool,
    /// The seed of the run
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Run every seed from A up to but not including B, on all cores
    #[arg(long, value_name = "A..B", value_parser = parse_seeds, conflicts_with = "seed")]
    seeds: Option<Range<u64>>,
    /// Print one JSON object for each run, on a line of its own
    #[arg(long)]
    json: bool,
    /// Write a self-contained page with plots, of at most eight runs; those with a violation come first
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Write every span of the run as Chrome trace events, which Perfetto opens
    #[arg(long, value_name = "FILE.json", conflicts_with = "seeds")]
    trace: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<ExitCode, Failure> {
    let scenarios = args.load_scenarios()?;
    let seeds = args.seeds.clone().map_or(args.seed..=args.seed, |seeds| seeds.start..=seeds.end - 1);
    let count = (seeds.end() - seeds.start() + 1).saturating_mul(scenarios.len() as u64);
    // Before the work, so that a path that cannot be written wastes none.
    let create = |path: &PathBuf| {
        std::fs::File::create(path).map_err(|error| format!("cannot write {}: {error}", path.display()))
    };
    let report = args.report.as_ref().map(create).transpose()?;

    if args.trace.is_some() && count > 1 {
        return Err("--trace takes one scenario".into());
    }
    let trace = args.trace.as_ref().map(create).transpose()?;

    let (mut shown, mut failed, mut messages) = (Vec::<Outcome>::new(), 0, 0);
    let progress =
        if count > 1 { ProgressBar::new(count) } else { ProgressBar::new_spinner().with_message("simulating") };
    progress.enable_steady_tick(std::time::Duration::from_millis(100));
    let runs = seeds.flat_map(|seed| scenarios.iter().map(move |scenario| (seed, scenario)));
    let run = |(seed, scenario): (u64, &Option<Scenario>)| -> std::io::Result<Outcome> {
        let stream = trace
            .as_ref()
            .map(std::fs::File::try_clone)
            .transpose()?
            .map(|file| Rc::new(chrome::Stream::new(BufWriter::new(file))));
        let outcome = replay(
            &scenario.clone().unwrap_or_else(|| Scenario::chaos(seed)),
            seed,
            stream.clone().map(|stream| stream as _),
        );
        stream.map_or(Ok(()), |stream| stream.finish()).map(|()| outcome)
    };
    in_order_on_all_cores(runs, run, |outcome| {
        let outcome = outcome.map_err(|error| format!("cannot write the trace: {error}"))?;
        progress.inc(1);
        (failed, messages) = (failed + u64::from(!outcome.violations.is_empty()), messages + outcome.messages);
        progress.suspend(|| args.announce(&outcome))?;
        if shown.len() < MOST_COLUMNS.max(scenarios.len()) {
            shown.push(outcome);
        } else if let Some(clean) =
            shown.iter_mut().rfind(|other| other.violations.is_empty() && !outcome.violations.is_empty())
        {
            *clean = outcome;
        }
        Ok(())
    })?;
    progress.finish_and_clear();

    if let Some(mut file) = report {
        std::io::Write::write_all(&mut file, report::page(&shown).as_bytes())?;
    }
    if !args.json {
        let summary = || format!("{count} runs, {messages} messages, {failed} with a violation");
        print_line(if shown.len() as u64 == count { report::table(&shown) } else { summary() })?;
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Args {
    /// `None` stands for the scenario that each seed draws.
    fn load_scenarios(&self) -> Result<Vec<Option<Scenario>>, Failure> {
        if self.chaos {
            return Ok(vec![None]);
        }
        let today = self.state.as_deref().map(Scenario::from_state).transpose()?;
        let start = || today.clone().unwrap_or_else(|| Scenario::empty(String::new()));
        let mut scenarios: Vec<_> =
            self.scenarios.iter().map(|path| start().extended_by(path)).collect::<Result<_, _>>()?;
        if scenarios.is_empty() && today.is_some() {
            scenarios.push(start());
        } else if scenarios.is_empty() {
            let name = self.workload.as_ref().and_then(|path| path.file_name());
            scenarios.push(
                name.map_or_else(Scenario::built_in, |name| Scenario::empty(name.to_string_lossy().into_owned())),
            );
        }
        let (workload, nodes) = (
            self.workload.as_deref().map(Workload::read).transpose()?,
            self.nodes.as_deref().map(read_nodes).transpose()?,
        );
        for scenario in &mut scenarios {
            scenario.load = self.load.unwrap_or(scenario.load);
            workload.iter().for_each(|workload| scenario.workload = workload.clone());
            nodes.iter().for_each(|nodes| scenario.replace_agents(nodes.clone()));
            if scenario.agents.is_empty() {
                scenario.agents = scenario.workload.cluster.clone();
            }
            if scenario.agents.is_empty() && self.scenarios.is_empty() && today.is_none() {
                scenario.agents = Scenario::built_in().agents;
                scenario
                    .workload
                    .notes
                    .push("The workload names no cluster, so it ran on the built-in one; see --nodes.".to_owned());
            }
            if scenario.agents.is_empty() {
                return Err(
                    format!("scenario {:?} has no agents; give it [[agents]], or use --nodes", scenario.name).into()
                );
            }
            if let Some(agent) =
                scenario.faults.iter().filter_map(|plan| plan.agent).find(|agent| *agent >= scenario.agents.len())
            {
                return Err(format!(
                    "scenario {:?} has a fault on agent {agent}, but only {} agents",
                    scenario.name,
                    scenario.agents.len()
                )
                .into());
            }
        }
        Ok(scenarios.into_iter().map(Some).collect())
    }

    fn announce(&self, outcome: &Outcome) -> Result<(), Failure> {
        if let Some(violation) = outcome.violations.first() {
            eprintln!("With seed {}, {violation}Replay it with: {}\n", outcome.seed, self.replay_command(outcome.seed));
        }
        if self.json {
            print_line(serde_json::to_string(outcome)?)?;
        }
        Ok(())
    }

    fn replay_command(&self, seed: u64) -> String {
        let quoted = |path: &PathBuf| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
        let files = [("--state", &self.state), ("--workload", &self.workload), ("--nodes", &self.nodes)];
        let words = (self.scenarios.iter().map(quoted))
            .chain(files.into_iter().filter_map(|(flag, path)| Some(format!("{flag} {}", quoted(path.as_ref()?)))))
            .chain(self.load.map(|load| format!("--load {load}")))
            .chain(self.chaos.then(|| "--chaos".to_owned()));
        format!("mesolith sim {}--seed {seed}", words.map(|word| word + " ").collect::<String>())
    }
}

/// Each run has a thread to itself, as virtual time needs, and `take` gets the results in the order of `runs`.
fn in_order_on_all_cores<R, T: Send>(
    runs: impl Iterator<Item = R> + Send,
    run: impl Fn(R) -> T + Sync,
    mut take: impl FnMut(T) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let runs = Mutex::new(runs.enumerate());
    let next = || runs.lock().unwrap_or_else(PoisonError::into_inner).next();
    std::thread::scope(|scope| {
        let (done, results) = mpsc::channel();
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            let (done, next, run) = (done.clone(), &next, &run);
            scope.spawn(move || {
                std::iter::from_fn(next).try_for_each(|(number, each)| done.send((number, run(each))).ok())
            });
        }
        drop(done);
        let (mut early, mut due) = (BTreeMap::new(), 0);
        results.into_iter().try_for_each(|(number, result)| {
            early.insert(number, result);
            while let Some(result) = early.remove(&due) {
                due += 1;
                take(result)?;
            }
            Ok(())
        })
    })
}

fn parse_seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let seeds = text.split_once("..").and_then(|(from, to)| Some(from.trim().parse().ok()?..to.trim().parse().ok()?));
    seeds.filter(|seeds| !seeds.is_empty()).ok_or("it must be A..B, with A less than B")
}

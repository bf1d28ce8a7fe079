//! Logs in the Standard Workload Format: comments after `;`, and then 18 numbers for each job, with -1 for unknown.

use std::time::Duration;

use protocol::{Resources, Role, Scalar};

use super::{Entry, Flaw, Job, Workload, seconds};
use crate::sim::world::{AgentSpec, MAX_AGENTS};

const FIELDS: usize = 18;
const CORES_PER_AGENT: u64 = 32;
/// For a machine whose log does not say, so that memory is never what makes a job wait.
const AMPLE_MIB_PER_CORE: f64 = 1_048_576.0;

pub fn is_log(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty());
    first.is_some_and(|line| line.starts_with(';') || line.split_whitespace().count() == FIELDS)
}

pub(super) fn read(text: &str, workload: &mut Workload) -> Result<Vec<Entry>, Flaw> {
    workload.cluster = machine(text).map_err(|cause| (None, cause))?;
    let rows = text.lines().map(str::trim).zip(1..).filter(|(row, _)| !row.is_empty() && !row.starts_with(';'));
    rows.map(|(row, line)| read_row(row, line).map_err(|cause| (Some(line), cause))).collect()
}

fn read_row(row: &str, line: usize) -> Result<Entry, String> {
    let number = |word: &str| {
        word.parse().ok().filter(|number: &f64| number.is_finite()).ok_or_else(|| format!("{word:?} is not a number"))
    };
    let fields = row.split_whitespace().map(number).collect::<Result<Vec<_>, _>>()?;
    if fields.len() != FIELDS {
        return Err(format!("it has {} fields, but a job has {FIELDS}", fields.len()));
    }
    // By the format's own numbering.
    let known = |field: usize| Some(fields[field - 1]).filter(|value| *value >= 0.0);
    let positive = |field: usize| known(field).filter(|value| *value > 0.0);
    let job = match (known(2), known(4), positive(5).or(positive(8))) {
        (None, ..) => Err("it has no submit time"),
        (_, None, _) => Err("it has no run time"),
        (_, _, None) => Err("it has no number of processors"),
        (_, Some(run_time), Some(processors)) => {
            let mib = processors * positive(10).or(positive(7)).unwrap_or(0.0) / 1024.0;
            let needs = [("cpus", amount(processors)?), ("mem", amount(mib)?)].into_iter().collect();
            Ok(Job {
                submit: Duration::ZERO,
                duration: seconds(run_time)?,
                needs,
                role: Role::DEFAULT,
                models: Vec::new(),
                is_divisible: true,
            })
        }
    };
    Ok(Entry { line, submit_seconds: known(2).unwrap_or(0.0), job })
}

fn amount(amount: f64) -> Result<Scalar, String> {
    Scalar::try_from(amount).map_err(|error| error.to_string())
}

/// `MaxProcs` cores, in as few agents as today's hosts would make of them.
fn machine(text: &str) -> Result<Vec<AgentSpec>, String> {
    let header = |key: &str| {
        let mut pairs = text.lines().filter_map(|line| line.trim().strip_prefix(';')?.split_once(':'));
        pairs
            .find(|(name, _)| name.trim().eq_ignore_ascii_case(key))?
            .1
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
            .filter(|value| *value > 0)
    };
    let Some(cores) = header("MaxProcs").or(header("MaxNodes")) else { return Ok(Vec::new()) };
    let nodes = cores.div_ceil(CORES_PER_AGENT).min(MAX_AGENTS as u64);
    let kib_per_core =
        header("MaxMemory").map(|per_node| per_node as f64 * header("MaxNodes").unwrap_or(cores) as f64 / cores as f64);
    let agent = |node: u64| {
        let own = cores / nodes + u64::from(node < cores % nodes);
        let mib = own as f64 * kib_per_core.map_or(AMPLE_MIB_PER_CORE, |kib| kib / 1024.0);
        let resources = Resources::scalar("cpus", amount(own as f64)?) + &Resources::scalar("mem", amount(mib)?);
        Ok::<_, String>(AgentSpec { resources, attributes: Vec::new(), hostname: None })
    };
    let (larger, smaller) = (agent(0)?, agent(nodes - 1)?);
    Ok((0..nodes).map(|node| if node < cores % nodes { larger.clone() } else { smaller.clone() }).collect())
}

#[cfg(test)]
mod tests {
    use super::super::tests::summary;
    use super::*;

    #[test]
    fn unknown_fields_fall_back_or_skip_the_job() {
        let rest = "-1 1 1 1 1 -1 -1 -1 -1";
        let log = format!(
            "; Version: 2\n1 5 -1 10.5 4 -1 2048 -1 -1 {rest}\n2 6 -1 0 -1 -1 -1 2 -1 {rest}\n3 7 -1 -1 4 -1 -1 -1 -1 {rest}\n"
        );
        let (jobs, skipped) = summary(&log).unwrap();
        assert_eq!(
            (jobs, skipped),
            (
                vec!["5s 10.5s cpus:4; mem:8 *".to_owned(), "6s 0ns cpus:2 *".to_owned()],
                vec![("it has no run time", 1)]
            )
        );
        assert_eq!(
            summary(&format!("{log}4 8 9")).unwrap_err(),
            (Some(5), "it has 3 fields, but a job has 18".to_owned())
        );
    }

    #[test]
    fn the_header_gives_the_cluster() {
        let cores = |header| {
            machine(header).unwrap().iter().map(|agent| agent.resources.amount("cpus").to_f64()).collect::<Vec<_>>()
        };
        assert_eq!(cores("; MaxNodes: 2\n; MaxProcs: 33 (of which one is spare)"), [17.0, 16.0]);
        assert_eq!(cores("; maxprocs: 2"), [2.0]);
    }
}

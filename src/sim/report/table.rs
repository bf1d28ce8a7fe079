//! The results of runs, side by side.

use std::collections::BTreeSet;

use super::{Outcome, span_of_time};

/// A label, and a cell for each run. The first row has the runs' names.
pub type Row = (String, Vec<String>);

pub fn rows(outcomes: &[Outcome]) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut row = |label: &str, cell: &dyn Fn(&Outcome) -> Option<String>| {
        let cells: Vec<_> = outcomes.iter().map(cell).collect();
        if cells.iter().any(Option::is_some) {
            rows.push((
                label.to_owned(),
                cells.into_iter().map(|cell| cell.unwrap_or_else(|| "-".to_owned())).collect(),
            ));
        }
    };
    let unless_zero = |count: u64| (count > 0).then(|| count.to_string());
    row("", &|run| Some(run.scenario.clone()));
    row("seed", &|run| Some(run.seed.to_string()));
    row("agents", &|run| Some(run.agents.to_string()));
    row("simulated", &|run| {
        Some(format!("{} in {}", span_of_time(run.virtual_seconds), span_of_time(run.wall_seconds)))
    });
    row("jobs finished", &|run| Some(format!("{} of {}", run.jobs.finished, run.jobs.read)));
    row("  unfinished", &|run| unless_zero(run.jobs.unfinished));
    row("  too large to place", &|run| unless_zero(run.jobs.unplaceable));
    row("  skipped", &|run| unless_zero(run.jobs.skipped));
    row("makespan", &|run| (run.jobs.finished > 0).then(|| span_of_time(run.makespan_seconds)));
    row("core-hours", &|run| Some(format!("{:.1}", run.cpu_seconds / 3600.0)));
    for name in outcomes.iter().flat_map(|run| run.utilisation.keys()).collect::<BTreeSet<_>>() {
        row(&format!("utilisation of {name}"), &|run| {
            run.utilisation.get(name).map(|mean| format!("{:.1}%", mean * 100.0))
        });
    }
    for role in outcomes.iter().flat_map(|run| run.roles.keys()).collect::<BTreeSet<_>>() {
        row(&format!("wait of {role}, p50 / p95 / p99"), &|run| {
            run.roles
                .get(role)?
                .wait_seconds
                .as_ref()
                .map(|wait| [wait.p50, wait.p95, wait.p99].map(span_of_time).join(" / "))
        });
    }
    row("faults", &|run| unless_zero(run.faults.values().sum()));
    row("tasks retried", &|run| unless_zero(run.tasks.retried));
    row("tasks running at the end", &|run| unless_zero(run.roles.values().map(|role| role.running_at_end).sum()));
    row("tasks waiting at the end", &|run| unless_zero(run.tasks.waiting_at_end));
    row("violations", &|run| Some(run.violations.len().to_string()));
    rows
}

/// What a reader should know to trust the figures.
pub fn remarks(outcomes: &[Outcome]) -> BTreeSet<String> {
    let skips = outcomes
        .iter()
        .flat_map(|run| &run.jobs.skipped_by_reason)
        .map(|(reason, count)| format!("Skipped {count}: {reason}."));
    outcomes.iter().flat_map(|run| run.notes.clone()).chain(skips).collect()
}

pub fn table(outcomes: &[Outcome]) -> String {
    let rows = rows(outcomes).into_iter().map(|(label, cells)| [vec![label], cells].concat());
    let remarks: String = remarks(outcomes).into_iter().map(|remark| format!("\n{remark}")).collect();
    format!("{}{remarks}", crate::text::columns(rows)).trim_end().to_owned()
}

//! One self-contained HTML page.

use std::collections::BTreeSet;

use askama::Template;

use super::plot::{Axis, Plot};
use super::table::{Row, remarks, rows};
use super::{Outcome, span_of_time};
use crate::sim::players::Series;

/// More marks than this would only hide the plot.
const MOST_MARKS: usize = 300;

#[derive(Template)]
#[template(path = "page.html", config = "src/sim/report/askama.toml")]
struct Page<'a> {
    rows: Vec<Row>,
    remarks: BTreeSet<String>,
    runs: Vec<(&'a Outcome, Vec<Plot>)>,
}

pub fn page(outcomes: &[Outcome]) -> String {
    Page {
        rows: rows(outcomes),
        remarks: remarks(outcomes),
        runs: outcomes.iter().map(|run| (run, plots(run))).collect(),
    }
    .to_string()
}

fn plots(Outcome { history, virtual_seconds, .. }: &Outcome) -> Vec<Plot> {
    let time = Axis::Time(*virtual_seconds);
    let over_time = |title, axis, lines: &[(String, Series)]| {
        let moments =
            history.faults.chunk_by(|(one, fault), (other, next)| one == other && fault.kind() == next.kind());
        let stride = moments.clone().count().div_ceil(MOST_MARKS).max(1);
        let marks = moments.step_by(stride).map(|strikes| {
            let (at, fault) = &strikes[0];
            let whom = if strikes.len() > 1 {
                format!(" on {} agents", strikes.len())
            } else {
                fault.agent().map(|agent| format!(" on agent {agent}")).unwrap_or_default()
            };
            (
                at.as_secs_f64(),
                fault.lasting().as_secs_f64(),
                format!("{}{whom} at {}", fault.kind(), span_of_time(at.as_secs_f64())),
            )
        });
        Plot::new(title, time, axis, lines.iter().map(|(label, series)| (label.clone(), series.points().collect())))
            .marked(time, marks)
    };
    let longest_queue = history.queue_length.points().map(|(_, length)| length).fold(0.0, f64::max);
    let longest_wait = history.waits.iter().filter_map(|(_, waits)| waits.last().copied()).fold(0.0, f64::max);
    let distribution = |(role, waits): &(String, Vec<f64>)| {
        (role.clone(), waits.iter().zip(0..).map(|(wait, half)| (*wait, f64::from(half) / 200.0)).collect())
    };
    vec![
        over_time("Utilisation", Axis::Fraction, &history.utilisation),
        over_time(
            "Queue length",
            Axis::Count(longest_queue * 1.05),
            &[("tasks waiting".to_owned(), history.queue_length.clone())],
        ),
        over_time("Dominant share, by role", Axis::Fraction, &history.shares),
        Plot::new(
            "Jobs that waited no longer than this, by role",
            Axis::LogTime(longest_wait),
            Axis::Fraction,
            history.waits.iter().map(distribution),
        ),
    ]
}

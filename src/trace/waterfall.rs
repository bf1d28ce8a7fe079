//! A trace as text: a line for each span, with a bar for when it ran.

use process::Map;

use super::{SpanRecord, TaskTrace, brief};
use crate::text::{columns, printable};

const BAR_WIDTH: i128 = 32;

pub fn render(TaskTrace { task, framework, spans, .. }: &TaskTrace) -> String {
    let start = spans.iter().map(SpanRecord::sent_ns).min().unwrap_or_default();
    let length = spans.iter().map(SpanRecord::end_ns).max().unwrap_or_default().saturating_sub(start).max(1);
    let cell = |time: i64| {
        usize::try_from(i128::from(time.saturating_sub(start)) * (BAR_WIDTH - 1) / i128::from(length)).unwrap_or(0)
    };
    let by_id: Map<_, _> = spans.iter().map(|span| (&span.span_id, span)).collect();
    let row = |span: &SpanRecord| {
        // A span stands inside those that caused it and were still open.
        let causes = std::iter::successors(Some(span), |span| by_id.get(span.parent_id.as_ref()?).copied())
            .skip(1)
            .take(spans.len());
        let depth = causes.filter(|cause| cause.daemon == span.daemon && cause.end_ns() >= span.end_ns()).count();
        let [sent, begun, ended] = [span.sent_ns(), span.start_ns, span.end_ns()].map(cell);
        let bar = format!(
            "{}{}{}",
            " ".repeat(sent),
            "·".repeat(begun.saturating_sub(sent)),
            "█".repeat(ended.saturating_sub(begun) + 1)
        );
        let [at, waited, took] = [span.start_ns.saturating_sub(start), span.mailbox_ns, span.duration_ns]
            .map(|time| format!("{:>8}", brief(time as f64)));
        let name = format!("{}{}", "  ".repeat(depth), span.name);
        vec![
            at,
            waited,
            took,
            span.actor.clone(),
            name,
            format!("|{bar:32}|"),
            span.trouble().unwrap_or_default().to_owned(),
        ]
    };
    let head = ["      at", "  queued", "    took", "actor", "message or step"].map(str::to_owned).to_vec();
    let title = format!(
        "Task {task} of framework {}: {} spans in {}",
        framework.as_deref().unwrap_or("unknown"),
        spans.len(),
        brief(length as f64)
    );
    format!("{}\n{}", printable(&title), columns(std::iter::once(head).chain(spans.iter().map(row))).trim_end())
}

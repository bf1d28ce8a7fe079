//! Spans as Chrome trace events, which Perfetto opens. A daemon is a process there, and an actor a thread.

use std::cell::RefCell;
use std::io::{self, Write};

use process::observer::Observer;
use process::trace::Span;
use process::{Map, Node};
use serde_json::{Value, json};

use super::{SpanRecord, is_routine};

pub fn render(spans: &[SpanRecord]) -> String {
    let mut by_end: Vec<_> = spans.iter().collect();
    by_end.sort_by_key(|span| span.end_ns());
    let mut layout = Layout::new(spans.iter().map(|span| span.start_ns).min().unwrap_or_default());
    json!({"traceEvents": by_end.into_iter().flat_map(|span| layout.events(span)).collect::<Vec<_>>()}).to_string()
}

/// Spans on one thread must not overlap, so an actor has as many threads as it ever had spans open at once.
struct Layout {
    origin_ns: i64,
    daemons: Map<String, Map<String, Vec<Lane>>>,
    lanes: usize,
}

struct Lane {
    id: usize,
    free_from_ns: i64,
}

impl Layout {
    fn new(origin_ns: i64) -> Self {
        Self { origin_ns, daemons: Map::default(), lanes: 0 }
    }

    /// The span's event, after those that name what it is the first to use. Spans must come in order of their ends.
    fn events(&mut self, span: &SpanRecord) -> Vec<Value> {
        let mut events = Vec::new();
        let daemon = self.daemons.entry(span.daemon.clone());
        let pid = daemon.index() + 1;
        let actors = daemon.or_insert_with(|| {
            events.push(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": span.daemon}}));
            Map::default()
        });
        let lanes = actors.entry(span.actor.clone()).or_default();
        let place = lanes.iter().position(|lane| lane.free_from_ns <= span.start_ns).unwrap_or_else(|| {
            self.lanes += 1;
            events.push(
                json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": self.lanes, "args": {"name": span.actor}}),
            );
            lanes.push(Lane { id: self.lanes, free_from_ns: 0 });
            lanes.len() - 1
        });
        lanes[place].free_from_ns = span.end_ns();
        let [start, length] =
            [span.start_ns.saturating_sub(self.origin_ns), span.duration_ns].map(|time| time as f64 / 1e3);
        events.push(json!({"ph": "X", "name": span.name, "cat": span.actor, "pid": pid, "tid": lanes[place].id, "ts": start, "dur": length, "args": span}));
        events
    }
}

/// Writes every span of a simulation as it ends.
pub struct Stream<W: Write>(RefCell<Writing<W>>);

struct Writing<W> {
    out: W,
    layout: Option<Layout>,
    separator: &'static str,
    /// The first error, after which nothing more is written.
    outcome: io::Result<()>,
}

impl<W: Write> Stream<W> {
    pub fn new(mut out: W) -> Self {
        let outcome = out.write_all(b"{\"traceEvents\":[");
        Self(RefCell::new(Writing { out, layout: None, separator: "\n", outcome }))
    }

    pub fn finish(&self) -> io::Result<()> {
        let Writing { out, outcome, .. } = &mut *self.0.borrow_mut();
        std::mem::replace(outcome, Ok(())).and_then(|()| out.write_all(b"\n]}\n")).and_then(|()| out.flush())
    }
}

impl<W: Write> Observer for Stream<W> {
    fn closed(&self, node: &Node, span: &Span) {
        let Writing { out, layout, separator, outcome } = &mut *self.0.borrow_mut();
        if outcome.is_ok() && !is_routine(span) {
            let record = SpanRecord::of(span, node.name(), node.clock());
            let events = layout.get_or_insert_with(|| Layout::new(record.start_ns)).events(&record);
            *outcome =
                events.iter().try_for_each(|event| write!(out, "{}{event}", std::mem::replace(separator, ",\n")));
        }
    }
}

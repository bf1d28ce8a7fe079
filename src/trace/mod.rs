//! Traces: what daemons record and serve, and how a task's spans are gathered and shown.

pub mod chrome;
mod gather;
pub mod load;
mod mermaid;
pub mod otlp;
mod select;
mod waterfall;

use std::collections::BTreeMap;
use std::time::Duration;

pub use gather::{TaskTrace, gather};
use process::recorder::Recorder;
use process::time::Clock;
use process::trace::{Outcome, Span};
use protocol::TaskKey;
use serde::{Deserialize, Serialize};

/// The version of a [`Recording`], which is also written to disk.
const FORMAT: u32 = 1;

/// Pings, heartbeats and questions that change nothing.
pub fn is_routine(span: &Span) -> bool {
    matches!(
        span.name,
        "Ping"
            | "Pong"
            | "Sweep"
            | "Prune"
            | "Heartbeat"
            | "GetSnapshot"
            | "GetInfo"
            | "GetMetrics"
            | "GetTotals"
            | "Audit"
            | "Usage"
            | "Checked"
            | "ExecutorHeartbeat"
    )
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A waterfall
    #[default]
    Text,
    Json,
    /// Trace events, which Perfetto opens
    Chrome,
    /// A sequence diagram
    Mermaid,
}

impl TaskTrace {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text => waterfall::render(self),
            Format::Json => serde_json::to_string_pretty(self).expect("its keys are strings"),
            Format::Chrome => chrome::render(&self.spans),
            Format::Mermaid => mermaid::render(&self.spans),
        }
    }
}

/// A span as it leaves its daemon.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpanRecord {
    pub trace_id: String,
    pub span_id: String,
    pub parent_id: Option<String>,
    pub daemon: String,
    pub actor: String,
    pub name: String,
    /// When the handler began, since the Unix epoch.
    pub start_ns: i64,
    pub mailbox_ns: i64,
    pub handler_ns: i64,
    /// From `start_ns` to the reply.
    pub duration_ns: i64,
    /// `done`, `failed` or `discarded`.
    pub outcome: String,
    pub error: Option<String>,
    /// Of the framework, task, container and agent, as far as they are known.
    pub ids: BTreeMap<String, String>,
}

fn nanoseconds(time: Duration) -> i64 {
    i64::try_from(time.as_nanos()).unwrap_or(i64::MAX)
}

impl SpanRecord {
    pub fn of(span: &Span, daemon: &str, clock: Clock) -> Self {
        let (outcome, error) = match &span.outcome {
            Outcome::Done => ("done", None),
            Outcome::Failed(cause) => ("failed", Some(cause.to_string())),
            Outcome::Discarded => ("discarded", None),
        };
        Self {
            trace_id: span.context.trace.to_string(),
            span_id: span.context.span.to_string(),
            parent_id: span.parent.map(|parent| parent.to_string()),
            daemon: daemon.to_owned(),
            actor: span.actor.to_string(),
            name: span.name.to_owned(),
            start_ns: clock.at(span.started).nanoseconds(),
            mailbox_ns: nanoseconds(span.waited),
            handler_ns: nanoseconds(span.busy),
            duration_ns: nanoseconds(span.elapsed),
            outcome: outcome.to_owned(),
            error,
            ids: span.tags.iter().map(|(key, id)| (key.to_owned(), id.to_string())).collect(),
        }
    }

    fn sent_ns(&self) -> i64 {
        self.start_ns.saturating_sub(self.mailbox_ns)
    }

    fn end_ns(&self) -> i64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    fn id(&self, key: &str) -> Option<&str> {
        self.ids.get(key).map(String::as_str)
    }

    /// What went wrong, if anything did.
    fn trouble(&self) -> Option<&str> {
        self.error.as_deref().or((self.outcome != "done").then_some(&self.outcome))
    }
}

/// What `/mesolith/trace` answers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recording {
    pub format: u32,
    pub daemon: String,
    pub capacity: usize,
    /// How many spans have left the ring.
    pub dropped: u64,
    pub spans: Vec<SpanRecord>,
}

impl Recording {
    /// Only the spans that name one of these tasks.
    pub fn only_about(mut self, tasks: &[TaskKey]) -> Self {
        let tasks: process::Set<_> =
            tasks.iter().map(|(framework, task)| (framework.as_str(), task.as_str())).collect();
        self.spans.retain(|span| span.id("framework").zip(span.id("task")).is_some_and(|task| tasks.contains(&task)));
        self
    }
}

/// Which spans are wanted. With no task, all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    pub task: Option<String>,
    pub framework: Option<String>,
}

/// One daemon's recorder, and its exporter if it has one.
#[derive(Clone)]
pub struct Instruments {
    pub daemon: String,
    pub recorder: Recorder,
    pub export: Option<otlp::Export>,
}

impl Instruments {
    /// Copies the ring now, and leaves the rest of the work to the closure.
    pub fn recording(&self, query: Query) -> impl FnOnce() -> Recording + Send + use<> {
        let (spans, daemon, capacity, dropped) =
            (self.recorder.spans(), self.daemon.clone(), self.recorder.capacity(), self.recorder.dropped());
        move || {
            let all = spans.iter().map(|span| SpanRecord::of(span, &daemon, Clock::System)).collect();
            Recording { format: FORMAT, spans: select::select(all, &query), daemon, capacity, dropped }
        }
    }

    pub fn counters(&self) -> BTreeMap<String, u64> {
        let exported = self.export.iter().flat_map(otlp::Export::counters);
        std::iter::once(("spans_overwritten", self.recorder.dropped()))
            .chain(exported)
            .map(|(name, count)| (name.to_owned(), count))
            .collect()
    }
}

/// Nanoseconds in the unit that suits them.
pub fn brief(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e6 => format!("{:.0} us", nanoseconds / 1e3),
        ..1e9 => format!("{:.1} ms", nanoseconds / 1e6),
        _ => format!("{:.2} s", nanoseconds / 1e9),
    }
}

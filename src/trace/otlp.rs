//! Exports spans to an OpenTelemetry collector, over OTLP/HTTP in protobuf.
//!
//! They wait in a bounded queue. A collector that is slow or absent costs only dropped spans.

use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use process::Node;
use process::observer::Observer;
use process::time::{self, Clock};
use process::trace::{self, Outcome, Span};
use prost::Message;
use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName};
use tokio::sync::Notify;
use transfer::web::root_cause;

use super::is_routine;

const QUEUE: usize = 16_384;
const BATCH: usize = 2048;
/// How long spans are collected, from the first, before they are sent.
const LINGER: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("{0} is not usable, so no spans are exported: {1}")]
pub struct SettingError(&'static str, &'static str);

pub struct Collector {
    url: Url,
    headers: HeaderMap,
    service: Option<String>,
}

impl Collector {
    /// From OpenTelemetry's standard variables. Their values may hold secrets, so no error quotes them.
    pub fn from_environment() -> Result<Option<Self>, SettingError> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let general =
            || variable("OTEL_EXPORTER_OTLP_ENDPOINT").map(|base| format!("{}/v1/traces", base.trim_end_matches('/')));
        let Some(url) = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(general) else { return Ok(None) };
        let url = Url::parse(&url).ok().filter(|url| url.scheme() == "http");
        let url = url.ok_or(SettingError("OTEL_EXPORTER_OTLP_ENDPOINT", "it must be an http:// URL"))?;
        let header = |pair: &str| {
            let (name, value) = pair.split_once('=')?;
            let value = percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy();
            Some((name.trim().parse::<HeaderName>().ok()?, value.parse().ok()?))
        };
        let headers = variable("OTEL_EXPORTER_OTLP_HEADERS")
            .iter()
            .flat_map(|list| list.split(','))
            .map(header)
            .collect::<Option<_>>();
        let headers = headers.ok_or(SettingError("OTEL_EXPORTER_OTLP_HEADERS", "it must be a list of name=value"))?;
        Ok(Some(Self { url, headers, service: variable("OTEL_SERVICE_NAME") }))
    }
}

#[derive(Clone)]
pub struct Export(Arc<Shared>);

struct Shared {
    collector: Collector,
    service: String,
    http: reqwest::Client,
    queue: Mutex<Vec<Span>>,
    has_work: Notify,
    sent: AtomicU64,
    dropped: AtomicU64,
}

impl Export {
    pub fn start(node: &Node, collector: Collector) -> Self {
        let service = collector.service.clone().unwrap_or_else(|| format!("mesolith-{}", node.name()));
        let (queue, has_work, sent, dropped) = Default::default();
        let http = transfer::web::direct_client().build().expect("a client with no proxy has nothing that can fail");
        let export = Self(Arc::new(Shared { collector, service, http, queue, has_work, sent, dropped }));
        node.observe(Rc::new(export.clone()));
        process::detach(trace::scoped(None, export.clone().run()));
        export
    }

    pub fn counters(&self) -> [(&'static str, u64); 2] {
        [
            ("otlp_spans_exported", self.0.sent.load(Ordering::Relaxed)),
            ("otlp_spans_dropped", self.0.dropped.load(Ordering::Relaxed)),
        ]
    }

    fn queue(&self) -> MutexGuard<'_, Vec<Span>> {
        self.0.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(self) {
        let mut is_failing = false;
        loop {
            self.0.has_work.notified().await;
            time::sleep(LINGER).await;
            let outcome = self.flush().await;
            if let (Err(cause), false) = (&outcome, std::mem::replace(&mut is_failing, outcome.is_err())) {
                tracing::warn!(
                    "spans are being dropped, because the collector at {} does not take them: {cause}",
                    self.0.collector.url.host_str().unwrap_or_default()
                );
            }
        }
    }

    /// Sends what is queued. After a failure, the rest of it is dropped too.
    pub async fn flush(&self) -> Result<(), String> {
        let (spans, mut outcome) = (std::mem::take(&mut *self.queue()), Ok(()));
        for batch in spans.chunks(BATCH) {
            if outcome.is_ok() {
                outcome = self.send(batch.to_vec()).await;
            }
            (if outcome.is_ok() { &self.0.sent } else { &self.0.dropped })
                .fetch_add(batch.len() as u64, Ordering::Relaxed);
        }
        outcome
    }

    async fn send(&self, spans: Vec<Span>) -> Result<(), String> {
        let (Shared { collector, http, .. }, service) = (&*self.0, self.0.service.clone());
        let body = process::blocking(move || request(service, &spans).encode_to_vec()).await;
        let post = http
            .post(collector.url.clone())
            .headers(collector.headers.clone())
            .header(CONTENT_TYPE, "application/x-protobuf");
        let response = post.timeout(TIMEOUT).body(body).send().await.and_then(reqwest::Response::error_for_status);
        response.map(drop).map_err(|error| root_cause(&error.without_url()))
    }
}

impl Observer for Export {
    fn closed(&self, _: &Node, span: &Span) {
        let mut queue = self.queue();
        match queue.len() {
            _ if is_routine(span) => {}
            QUEUE.. => _ = self.0.dropped.fetch_add(1, Ordering::Relaxed),
            _ => {
                queue.push(span.clone());
                self.0.has_work.notify_one();
            }
        }
    }
}

fn request(service: String, spans: &[Span]) -> wire::Request {
    let resource = wire::Resource {
        attributes: vec![text("service.name", service), text("service.version", env!("CARGO_PKG_VERSION").to_owned())],
    };
    let scope = wire::ScopeSpans { spans: spans.iter().map(to_wire).collect() };
    wire::Request { resource_spans: wire::ResourceSpans { resource, scope_spans: scope } }
}

fn to_wire(span: &Span) -> wire::Span {
    let start = Clock::System.at(span.started).nanoseconds().cast_unsigned();
    let number = |key: &str, time| wire::KeyValue {
        key: key.to_owned(),
        value: wire::AnyValue { text: None, number: Some(super::nanoseconds(time)) },
    };
    let own = [
        text("mesolith.actor", span.actor.to_string()),
        number("mesolith.mailbox_ns", span.waited),
        number("mesolith.handler_ns", span.busy),
    ];
    let failure = match &span.outcome {
        Outcome::Done => None,
        Outcome::Failed(cause) => Some(cause.to_string()),
        Outcome::Discarded => Some("discarded".to_owned()),
    };
    wire::Span {
        trace_id: span.context.trace.0.map(u64::to_be_bytes).concat(),
        span_id: span.context.span.0.to_be_bytes().into(),
        parent_span_id: span.parent.map(|parent| parent.0.to_be_bytes().into()).unwrap_or_default(),
        name: format!("{} {}", span.actor, span.name),
        kind: wire::INTERNAL,
        start_time_unix_nano: start,
        end_time_unix_nano: start + super::nanoseconds(span.elapsed).cast_unsigned(),
        attributes: span
            .tags
            .iter()
            .map(|(key, id)| text(&format!("mesolith.{key}_id"), id.to_string()))
            .chain(own)
            .collect(),
        status: failure.map(|message| wire::Status { message, code: wire::ERROR }),
    }
}

fn text(key: &str, value: String) -> wire::KeyValue {
    wire::KeyValue { key: key.to_owned(), value: wire::AnyValue { text: Some(value), number: None } }
}

/// The few fields of OTLP that we write. A repeated field of which we send one is declared as required.
mod wire {
    pub const INTERNAL: i32 = 1;
    pub const ERROR: i32 = 2;

    #[derive(prost::Message)]
    pub struct Request {
        #[prost(message, required, tag = "1")]
        pub resource_spans: ResourceSpans,
    }

    #[derive(prost::Message)]
    pub struct ResourceSpans {
        #[prost(message, required, tag = "1")]
        pub resource: Resource,
        #[prost(message, required, tag = "2")]
        pub scope_spans: ScopeSpans,
    }

    #[derive(prost::Message)]
    pub struct Resource {
        #[prost(message, repeated, tag = "1")]
        pub attributes: Vec<KeyValue>,
    }

    #[derive(prost::Message)]
    pub struct ScopeSpans {
        #[prost(message, repeated, tag = "2")]
        pub spans: Vec<Span>,
    }

    #[derive(prost::Message)]
    pub struct Span {
        #[prost(bytes, tag = "1")]
        pub trace_id: Vec<u8>,
        #[prost(bytes, tag = "2")]
        pub span_id: Vec<u8>,
        #[prost(bytes, tag = "4")]
        pub parent_span_id: Vec<u8>,
        #[prost(string, tag = "5")]
        pub name: String,
        #[prost(int32, tag = "6")]
        pub kind: i32,
        #[prost(fixed64, tag = "7")]
        pub start_time_unix_nano: u64,
        #[prost(fixed64, tag = "8")]
        pub end_time_unix_nano: u64,
        #[prost(message, repeated, tag = "9")]
        pub attributes: Vec<KeyValue>,
        #[prost(message, optional, tag = "15")]
        pub status: Option<Status>,
    }

    #[derive(prost::Message)]
    pub struct Status {
        #[prost(string, tag = "2")]
        pub message: String,
        #[prost(int32, tag = "3")]
        pub code: i32,
    }

    #[derive(prost::Message)]
    pub struct KeyValue {
        #[prost(string, tag = "1")]
        pub key: String,
        #[prost(message, required, tag = "2")]
        pub value: AnyValue,
    }

    #[derive(prost::Message)]
    pub struct AnyValue {
        #[prost(string, optional, tag = "1")]
        pub text: Option<String>,
        #[prost(int64, optional, tag = "3")]
        pub number: Option<i64>,
    }
}

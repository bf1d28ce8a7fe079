//! The trace context that follows a message through mailboxes, futures and links, and the spans that it joins up.

use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

use crate::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TraceId(pub [u64; 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SpanId(pub u64);

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.0[0], self.0[1])
    }
}

impl fmt::Display for SpanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The span on whose behalf something is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    pub trace: TraceId,
    pub span: SpanId,
}

impl Context {
    /// Reads a W3C `traceparent` header. One that is malformed is as good as none.
    pub fn from_traceparent(header: &str) -> Option<Self> {
        let [version, trace, span, _flags, ..] = header.trim().split('-').collect::<Vec<_>>()[..] else { return None };
        let hex = |digits: &str| {
            u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16 && !digits.starts_with('+'))
        };
        let (high, low) = trace.split_at_checked(16)?;
        let context = Self { trace: TraceId([hex(high)?, hex(low)?]), span: SpanId(hex(span)?) };
        (version.len() == 2 && version != "ff" && context.trace.0 != [0, 0] && context.span.0 != 0).then_some(context)
    }
}

thread_local! {
    static CURRENT: Cell<Option<Context>> = const { Cell::new(None) };
}

pub fn current() -> Option<Context> {
    CURRENT.get()
}

/// Calls `work` on behalf of `context`.
pub fn within<T>(context: Option<Context>, work: impl FnOnce() -> T) -> T {
    let outer = CURRENT.replace(context);
    let value = work();
    CURRENT.set(outer);
    value
}

/// Polls `work` on behalf of `context`.
pub fn scoped<F: Future>(context: Option<Context>, work: F) -> Scoped<F> {
    Scoped { context, work }
}

pin_project_lite::pin_project! {
    pub struct Scoped<F> {
        context: Option<Context>,
        #[pin]
        work: F,
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, waker: &mut std::task::Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        within(*this.context, || this.work.poll(waker))
    }
}

/// What a kind of id is called in a trace.
#[derive(Debug, PartialEq, Eq)]
pub struct Key(pub &'static str);

/// The ids of what a span concerns. There is room for [`Tags::ROOM`], so that they never allocate.
#[derive(Clone, Debug, Default)]
pub struct Tags([Option<(&'static Key, ArcStr)>; Self::ROOM]);

impl Tags {
    pub const ROOM: usize = 3;

    #[must_use]
    pub fn with(mut self, key: &'static Key, id: &ArcStr) -> Self {
        if let Some(free) = self.0.iter_mut().find(|slot| slot.is_none()) {
            *free = Some((key, id.clone()));
        }
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &ArcStr)> {
        self.0.iter().flatten().map(|(key, id)| (key.0, id))
    }

    pub fn get(&self, key: &Key) -> Option<&ArcStr> {
        self.iter().find(|(name, _)| *name == key.0).map(|(_, id)| id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Failed(Box<str>),
    /// The reply was dropped.
    Discarded,
}

impl From<Option<String>> for Outcome {
    fn from(failure: Option<String>) -> Self {
        // A cause may quote a peer at any length, and a ring of spans has to stay small.
        failure.map_or(Self::Done, |cause| Self::Failed(cause[..cause.floor_char_boundary(512)].into()))
    }
}

/// One handled message, or one step of a chain. It never holds a message's body, which may hold secrets.
#[derive(Clone, Debug)]
pub struct Span {
    pub context: Context,
    pub parent: Option<SpanId>,
    pub actor: ArcStr,
    pub name: &'static str,
    pub tags: Tags,
    pub started: Instant,
    /// Time in the mailbox, before `started`.
    pub waited: Duration,
    /// Time in the handler.
    pub busy: Duration,
    /// Time from `started` to the reply.
    pub elapsed: Duration,
    pub outcome: Outcome,
}

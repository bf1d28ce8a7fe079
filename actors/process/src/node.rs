//! One daemon's share of the world: its clock, its randomness and its actors.

use std::cell::{Cell as Counter, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::AsyncContext;
use arcstr::ArcStr;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use crate::actor::Cell;
use crate::observer::{ActorInfo, Delivery, Observer};
use crate::time::{Clock, Instant, Timestamp};
use crate::trace::{self, Outcome, Span, Tags};
use crate::{Context, Pid};

/// A daemon, real or simulated. All of its actors run on one thread.
#[derive(Clone)]
pub struct Node(Rc<Shared>);

struct Shared {
    name: ArcStr,
    clock: Clock,
    random: RefCell<Xoshiro256PlusPlus>,
    actors: Counter<usize>,
    observers: RefCell<Vec<Rc<dyn Observer>>>,
    is_frozen: Counter<bool>,
}

impl Node {
    /// A node whose ids and jitter all follow from `seed`. None of them is a secret.
    pub fn new(name: impl Into<ArcStr>, clock: Clock, seed: [u8; 32]) -> Self {
        let random = RefCell::new(Xoshiro256PlusPlus::from_seed(seed));
        Self(Rc::new(Shared {
            name: name.into(),
            clock,
            random,
            actors: Counter::new(0),
            observers: RefCell::default(),
            is_frozen: Counter::new(false),
        }))
    }

    /// A node on virtual time, for a simulation or a test.
    pub fn simulated(name: impl Into<ArcStr>, clock: Clock, seed: u64) -> Self {
        Self::new(name, clock, Xoshiro256PlusPlus::seed_from_u64(seed).random())
    }

    pub fn name(&self) -> &ArcStr {
        &self.0.name
    }

    pub fn clock(&self) -> Clock {
        self.0.clock
    }

    pub fn now(&self) -> Timestamp {
        self.0.clock.now()
    }

    pub fn uuid(&self) -> Uuid {
        uuid::Builder::from_random_bytes(self.0.random.borrow_mut().random()).into_uuid()
    }

    /// A delay between zero and `longest`, which keeps peers from acting in step.
    pub fn jitter(&self, longest: Duration) -> Duration {
        longest.mul_f64(self.0.random.borrow_mut().random())
    }

    /// Starts an actor. It lives as long as the [`LocalSet`](tokio::task::LocalSet) that is running now.
    pub fn spawn<A: Unpin + 'static>(&self, name: impl Into<ArcStr>, create: impl FnOnce(Context<A>) -> A) -> Pid<A> {
        let info = Rc::new(ActorInfo {
            number: self.0.actors.replace(self.0.actors.get() + 1),
            name: name.into(),
            queued: Arc::default(),
        });
        self.0.observers.borrow().iter().for_each(|observer| observer.spawned(&info));
        let mut mailbox = actix::Context::new();
        // Only an unbounded mailbox keeps order. Load is bounded at the edges instead.
        mailbox.set_mailbox_capacity(0);
        let pid = Pid::new(mailbox.address(), info.queued.clone());
        let actor = create(Context::new(pid.clone(), self.clone(), info.clone()));
        mailbox.run(Cell { actor, info, node: self.clone() });
        pid
    }

    /// Shows `observer` every message and span of this node from now on.
    pub fn observe(&self, observer: Rc<dyn Observer>) {
        self.0.observers.borrow_mut().push(observer);
    }

    /// Lets a simulation crash a node between any two messages: from now on none is handled, and none discarded.
    pub fn freeze(&self) {
        self.0.is_frozen.set(true);
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.0.is_frozen.get()
    }

    pub(crate) fn open_span(
        &self,
        actor: &ActorInfo,
        name: &'static str,
        tags: Tags,
        cause: Option<trace::Context>,
        enqueued: Option<Instant>,
    ) -> Span {
        let mut random = self.0.random.borrow_mut();
        let trace = cause.map_or_else(|| trace::TraceId(random.random()), |cause| cause.trace);
        let started = Instant::now();
        Span {
            context: trace::Context { trace, span: trace::SpanId(random.random()) },
            parent: cause.map(|cause| cause.span),
            actor: actor.name.clone(),
            name,
            tags,
            started,
            waited: enqueued.map_or(Duration::ZERO, |enqueued| started - enqueued),
            busy: Duration::ZERO,
            elapsed: Duration::ZERO,
            outcome: Outcome::Done,
        }
    }

    pub(crate) fn admits(&self, delivery: &Delivery<'_>) -> bool {
        self.0.observers.borrow().iter().all(|observer| observer.admit(delivery))
    }

    pub(crate) fn handled(&self, actor: &ActorInfo, span: &Span) {
        self.0.observers.borrow().iter().for_each(|observer| observer.handled(actor, span));
    }

    pub(crate) fn close_span(&self, mut span: Span, outcome: Outcome, at: Instant) {
        span.outcome = outcome;
        span.elapsed = at - span.started;
        self.0.observers.borrow().iter().for_each(|observer| observer.closed(self, &span));
    }
}

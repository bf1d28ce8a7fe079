//! Sees every message of every node: keeps their digest and the last few, and collects violations.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::Once;
use std::time::Duration;

use allocator::messages::{Accepted, Freed, PutAgent};
use process::Node;
use process::observer::{Delivery, Observer};
use process::time::{Instant, Timestamp};
use process::trace::Span;
use protocol::AgentId;
use serde::Serialize;
use tokio::sync::Notify;

const REMEMBERED: usize = 40;
/// No cluster has this much to do in one instant, unless its actors are going round in circles.
const MAX_AT_ONE_INSTANT: u64 = 100_000_000;

/// A broken invariant.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Violation {
    /// A short name for the invariant.
    pub invariant: &'static str,
    /// What was found.
    pub detail: String,
    /// When, on the virtual clock.
    pub at_seconds: f64,
    /// The messages that were delivered just before, oldest first.
    pub last_messages: Vec<String>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "\"{}\" is violated at {:.3} s: {}\nThe last messages were:",
            self.invariant, self.at_seconds, self.detail
        )?;
        self.last_messages.iter().try_for_each(|message| writeln!(f, "  {message}"))
    }
}

pub struct Watch {
    origin: Instant,
    digest: RefCell<DefaultHasher>,
    delivered: Cell<u64>,
    /// The present instant, and how many had been delivered when it began.
    instant: Cell<(Instant, u64)>,
    recent: RefCell<VecDeque<(Node, Span)>>,
    violations: RefCell<Vec<Violation>>,
    violated: Notify,
    /// Rings when this many have been delivered.
    bell_at: Cell<u64>,
    bell: Notify,
    last_jolt: Cell<Timestamp>,
    /// What a role frees on one of these, it cannot be offered again.
    inactive_agents: RefCell<BTreeSet<AgentId>>,
}

thread_local! {
    static WATCHING: RefCell<Option<Rc<Watch>>> = const { RefCell::new(None) };
}

impl Watch {
    /// From now until [`Watch::stop`], a panic on this thread is a violation. It would otherwise end only its actor.
    pub fn start() -> Rc<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                let _ = WATCHING.try_with(|watching| {
                    watching.borrow().iter().for_each(|watch| watch.violate("no panic", panic.to_string()))
                });
                report(panic);
            }));
        });
        let watch = Rc::new(Self {
            origin: Instant::now(),
            digest: RefCell::default(),
            delivered: Cell::new(0),
            instant: Cell::new((Instant::now(), 0)),
            recent: RefCell::default(),
            violations: RefCell::default(),
            violated: Notify::new(),
            bell_at: Cell::new(0),
            bell: Notify::new(),
            last_jolt: Cell::default(),
            inactive_agents: RefCell::default(),
        });
        WATCHING.set(Some(watch.clone()));
        watch
    }

    pub fn stop(&self) -> Vec<Violation> {
        WATCHING.set(None);
        // Nodes hold their observer, so this would be a cycle.
        self.recent.take();
        self.violations.take()
    }

    pub fn elapsed(&self) -> Duration {
        self.origin.elapsed()
    }

    pub fn digest(&self) -> u64 {
        self.digest.borrow().finish()
    }

    /// When the allocator last heard of something, other than its own offers, that can leave a quota broken.
    pub fn last_jolt(&self) -> Timestamp {
        self.last_jolt.get()
    }

    pub fn delivered(&self) -> u64 {
        self.delivered.get()
    }

    /// Resolves when `count` more messages have been delivered. Only one task may wait.
    pub async fn after_messages(&self, count: u64) {
        self.bell_at.set(self.delivered() + count);
        self.bell.notified().await;
    }

    pub fn violate(&self, invariant: &'static str, detail: String) {
        let describe = |(node, span): &(Node, Span)| {
            let tags: String = span.tags.iter().map(|(key, id)| format!(" {key}={id}")).collect();
            format!(
                "{:>12.3}  {}/{} <- {}{tags}",
                (span.started - self.origin).as_secs_f64(),
                node.name(),
                span.actor,
                span.name
            )
        };
        let last_messages = self.recent.try_borrow().iter().flat_map(|recent| recent.iter().map(describe)).collect();
        self.violations.borrow_mut().push(Violation {
            invariant,
            detail,
            at_seconds: self.elapsed().as_secs_f64(),
            last_messages,
        });
        self.violated.notify_one();
    }

    pub async fn first_violation(&self) {
        self.violated.notified().await;
    }
}

impl Observer for Watch {
    fn admit(&self, &Delivery { node, span, message }: &Delivery<'_>) -> bool {
        let (count, name) = (self.delivered.get() + 1, span.name);
        self.delivered.set(count);
        let mut digest = self.digest.borrow_mut();
        // A span's id comes from its node's own random numbers, so it also says which node this is.
        ((span.started - self.origin).as_millis(), span.context.span, &span.actor, name).hash(&mut *digest);
        span.tags.iter().for_each(|(_, id)| id.hash(&mut *digest));

        if !crate::trace::is_routine(span) {
            let mut recent = self.recent.borrow_mut();
            if recent.len() == REMEMBERED {
                recent.pop_front();
            }
            recent.push_back((node.clone(), span.clone()));
        }
        let mut inactive = self.inactive_agents.borrow_mut();
        match message.downcast_ref() {
            Some(PutAgent { agent_id, active: true, .. }) => _ = inactive.remove(agent_id),
            Some(PutAgent { agent_id, .. }) => _ = inactive.insert(agent_id.clone()),
            None => {}
        }
        let is_out_of_reach = |freed: &Freed| !freed.withheld.is_empty() || inactive.contains(&freed.holder.agent_id);
        let is_jolt = matches!(name, "PutAgent" | "RemoveAgent" | "SetQuotas" | "RescindFrom" | "Withhold")
            || message.downcast_ref::<Accepted>().is_some_and(|accepted| accepted.change.is_some())
            || message.downcast_ref::<Freed>().is_some_and(is_out_of_reach);
        if is_jolt {
            self.last_jolt.set(node.now());
        }
        if count == self.bell_at.get() {
            self.bell.notify_one();
        }
        match self.instant.get() {
            (instant, _) if instant != span.started => self.instant.set((span.started, count)),
            (_, before) if count - before == MAX_AT_ONE_INSTANT => {
                self.violate("time passes", "the actors never come to rest".into())
            }
            _ => {}
        }
        true
    }
}

//! The flight recorder: a node's latest spans, and running totals of what its actors do.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::observer::{ActorInfo, Observer};
use crate::time::Instant;
use crate::trace::Span;
use crate::{Map, Node};

/// One stall makes many messages late, so each kind of message is complained of only this often.
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);
/// Bucket `n` counts waits of less than 2^n microseconds. The last takes all that are longer.
pub const WAIT_BUCKETS: usize = 28;

#[derive(Clone, Copy)]
pub struct Settings {
    /// How many spans are kept.
    pub capacity: usize,
    /// A handler or a wait that takes longer than this is logged.
    pub slow: Duration,
    /// Spans that would only push more telling ones out.
    pub is_routine: fn(&Span) -> bool,
}

/// Behind a mutex, so that a panic on any thread can write it out.
#[derive(Clone)]
pub struct Recorder {
    settings: Settings,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    ring: VecDeque<Span>,
    dropped: u64,
    actors: Vec<ActorLoad>,
}

#[derive(Clone)]
pub struct ActorLoad {
    pub actor: ActorInfo,
    pub waits: [u64; WAIT_BUCKETS],
    /// By the address of the message's name, which is cheaper to hash than the name.
    pub messages: Map<usize, MessageLoad>,
}

#[derive(Clone)]
pub struct MessageLoad {
    pub name: &'static str,
    pub count: u64,
    pub busy: Duration,
    warned: Option<Instant>,
}

impl Recorder {
    /// Must come before the node has any actor.
    pub fn attach(node: &Node, settings: Settings) -> Self {
        let recorder = Self { settings, state: Arc::default() };
        node.observe(std::rc::Rc::new(recorder.clone()));
        recorder
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn capacity(&self) -> usize {
        self.settings.capacity
    }

    pub fn dropped(&self) -> u64 {
        self.state().dropped
    }

    /// In the order in which they ended.
    pub fn spans(&self) -> Vec<Span> {
        self.state().ring.iter().cloned().collect()
    }

    /// Whether the recorder can be read without waiting, which a panic inside it would do for ever.
    pub fn is_free(&self) -> bool {
        !matches!(self.state.try_lock(), Err(std::sync::TryLockError::WouldBlock))
    }

    pub fn loads(&self) -> Vec<ActorLoad> {
        self.state().actors.clone()
    }
}

impl Observer for Recorder {
    fn spawned(&self, actor: &ActorInfo) {
        self.state().actors.push(ActorLoad {
            actor: actor.clone(),
            waits: [0; WAIT_BUCKETS],
            messages: Map::default(),
        });
    }

    fn handled(&self, actor: &ActorInfo, span: &Span) {
        let mut state = self.state();
        let Some(load) = state.actors.get_mut(actor.number) else { return };
        load.waits
            [(span.waited.as_micros().checked_ilog2().map_or(0, |log| log as usize + 1)).min(WAIT_BUCKETS - 1)] += 1;
        let fresh = || MessageLoad { name: span.name, count: 0, busy: Duration::ZERO, warned: None };
        let message = load.messages.entry(span.name.as_ptr().addr()).or_insert_with(fresh);
        (message.count, message.busy) = (message.count + 1, message.busy + span.busy);

        let is_slow = span.busy.max(span.waited) > self.settings.slow;
        if is_slow && message.warned.is_none_or(|last| span.started - last > BETWEEN_WARNINGS) {
            message.warned = Some(span.started);
            let (actor, name, busy, waited) = (&actor.name, message.name, span.busy, span.waited);
            crate::trace::within(Some(span.context), || {
                tracing::warn!(
                    "{actor} is slow: {name} waited {waited:.1?} in the mailbox, and took {busy:.1?} to handle"
                );
            });
        }
    }

    fn closed(&self, _: &Node, span: &Span) {
        if self.settings.capacity == 0 || (self.settings.is_routine)(span) {
            return;
        }
        let mut state = self.state();
        if state.ring.len() == self.settings.capacity {
            state.ring.pop_front();
            state.dropped += 1;
        }
        state.ring.push_back(span.clone());
    }
}

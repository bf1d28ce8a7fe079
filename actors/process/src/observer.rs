//! Watching a node's actors from outside.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arcstr::ArcStr;

use crate::Node;
use crate::trace::Span;

/// Sees what a node's actors do, with no code in their handlers.
pub trait Observer {
    /// Called when an actor is started.
    fn spawned(&self, _actor: &ActorInfo) {}

    /// Called before a message is handled. `false` drops it.
    fn admit(&self, _delivery: &Delivery<'_>) -> bool {
        true
    }

    /// Called when a handler returns, though its reply may come later.
    fn handled(&self, _actor: &ActorInfo, _span: &Span) {}

    /// Called when a message has been answered, or a step has ended.
    fn closed(&self, _node: &Node, _span: &Span) {}
}

/// A message on its way into a handler.
pub struct Delivery<'a> {
    pub node: &'a Node,
    pub span: &'a Span,
    pub message: &'a dyn Any,
}

#[derive(Clone)]
pub struct ActorInfo {
    /// Its place among its node's actors.
    pub(crate) number: usize,
    pub name: ArcStr,
    pub(crate) queued: Arc<AtomicUsize>,
}

impl ActorInfo {
    pub fn mailbox_depth(&self) -> usize {
        self.queued.load(Ordering::Relaxed)
    }
}

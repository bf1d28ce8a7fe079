//! Addresses, and the envelope in which every message travels.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::channel::oneshot;
use futures::{FutureExt, TryFutureExt};

use crate::actor::Cell;
use crate::time::Instant;
use crate::{Handle, Message, trace};

/// The reply to an [`ask`](Pid::ask) was dropped: its actor is gone, or gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("discarded future")]
pub struct Discarded;

pub(crate) struct Envelope<M: Message> {
    pub message: M,
    pub cause: Option<trace::Context>,
    pub enqueued: Instant,
    pub reply: Option<oneshot::Sender<M::Reply>>,
    /// Set by a timer that was dropped after it fired.
    pub cancelled: Option<Arc<AtomicBool>>,
}

impl<M: Message> Envelope<M> {
    pub fn new(message: M) -> Self {
        Self { message, cause: trace::current(), enqueued: Instant::now(), reply: None, cancelled: None }
    }
}

impl<M: Message> actix::Message for Envelope<M> {
    type Result = ();
}

/// The address of an actor. Messages from one sender arrive in the order sent.
pub struct Pid<A: Unpin + 'static> {
    address: actix::Addr<Cell<A>>,
    queued: Arc<AtomicUsize>,
}

impl<A: Unpin + 'static> Pid<A> {
    pub(crate) fn new(address: actix::Addr<Cell<A>>, queued: Arc<AtomicUsize>) -> Self {
        Self { address, queued }
    }

    /// Sends a message and forgets it.
    pub fn tell<M: Message>(&self, message: M)
    where
        A: Handle<M>,
    {
        self.post(Envelope::new(message));
    }

    /// Sends a message now, and returns its reply. It is handled even if the future is dropped.
    pub fn ask<M: Message>(&self, message: M) -> impl Future<Output = Result<M::Reply, Discarded>> + use<A, M>
    where
        A: Handle<M>,
    {
        let (sender, reply) = oneshot::channel();
        self.post(Envelope { reply: Some(sender), ..Envelope::new(message) });
        reply.map_err(|_| Discarded).fuse()
    }

    /// An address for one kind of message, which hides the actor's type.
    pub fn recipient<M: Message>(&self) -> Recipient<M>
    where
        A: Handle<M>,
    {
        let pid = self.clone();
        Recipient::new(move |message| pid.tell(message))
    }

    pub(crate) fn post<M: Message>(&self, envelope: Envelope<M>)
    where
        A: Handle<M>,
    {
        self.queued.fetch_add(1, Ordering::Relaxed);
        self.address.do_send(envelope);
    }
}

impl<A: Unpin + 'static> Clone for Pid<A> {
    fn clone(&self) -> Self {
        Self { address: self.address.clone(), queued: self.queued.clone() }
    }
}

/// Somewhere to send one kind of message. It lets a crate report to an actor that it may not import.
pub struct Recipient<M>(Arc<dyn Fn(M) + Send + Sync>);

impl<M> Recipient<M> {
    pub fn new(deliver: impl Fn(M) + Send + Sync + 'static) -> Self {
        Self(Arc::new(deliver))
    }

    pub fn tell(&self, message: M) {
        (self.0)(message);
    }
}

impl<M> Clone for Recipient<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

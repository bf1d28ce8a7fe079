//! Links between nodes: ordered, typed in both directions, and ended by the peer's exit.
//!
//! A link's far end is held by a peer in the same process, by a [`transport`], or by a simulated network. The actor
//! at the near end cannot tell which.

pub mod transport;

use std::io;

use futures::channel::mpsc;
use futures::future::LocalBoxFuture;
use futures::{Stream, StreamExt};
use serde::{Deserialize, Serialize};

use crate::trace;

/// One end of a link. Dropping it is an exit, which the peer sees after all that was sent before.
pub struct Link<Out, In> {
    pub outbox: Outbox<Out>,
    pub inbox: Inbox<In>,
}

impl<In> Link<Silence, In> {
    /// The messages, until the peer exits. Dropping the stream is our own exit.
    pub fn into_stream(self) -> impl Stream<Item = In> {
        let Self { outbox, inbox } = self;
        inbox.0.map(move |parcel| {
            let _still_here = &outbox;
            parcel.message
        })
    }
}

/// The two ends of a new link.
pub fn pair<A, B>() -> (Link<A, B>, Link<B, A>) {
    let (near_out, far_in) = mpsc::unbounded();
    let (far_out, near_in) = mpsc::unbounded();
    (Link { outbox: Outbox(near_out), inbox: Inbox(near_in) }, Link { outbox: Outbox(far_out), inbox: Inbox(far_in) })
}

/// What comes back over a link that is used in one direction only.
pub type Silence = std::convert::Infallible;

/// Opens links to one peer.
pub trait Dialer<Out, In> {
    fn dial(&self) -> LocalBoxFuture<'static, io::Result<Link<Out, In>>>;
}

/// A message with the span that sent it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Parcel<M> {
    pub cause: Option<trace::Context>,
    pub message: M,
}

/// What an actor hears of a link that it has [attached](crate::Context::attach).
#[derive(Debug, PartialEq, Eq)]
pub enum LinkEvent<M> {
    Message(M),
    Exited,
}

pub struct Outbox<M>(mpsc::UnboundedSender<Parcel<M>>);

impl<M> Clone for Outbox<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> Outbox<M> {
    /// Sends a message, which is lost if the peer has exited. The inbox reports that.
    pub fn send(&self, message: M) {
        self.forward(Parcel { cause: trace::current(), message });
    }

    /// How many messages the far end has yet to take.
    pub fn backlog(&self) -> usize {
        self.0.len()
    }

    pub fn forward(&self, parcel: Parcel<M>) {
        let _ = self.0.unbounded_send(parcel);
    }
}

pub struct Inbox<M>(mpsc::UnboundedReceiver<Parcel<M>>);

impl<M> Inbox<M> {
    /// The next message, or `None` once the peer has exited.
    pub async fn next(&mut self) -> Option<Parcel<M>> {
        self.0.next().await
    }
}

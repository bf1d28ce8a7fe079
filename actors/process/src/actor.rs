//! The one actix actor, which holds ours and opens their envelopes, and the context that they act through.

use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::link::{Inbox, LinkEvent};
use crate::mailbox::Envelope;
use crate::message::{Answer, Resolution};
use crate::observer::{ActorInfo, Delivery};
use crate::time::{self, Instant};
use crate::trace::{self, Outcome, Tags};
use crate::{Discarded, Guard, Handle, Message, Node, Pid, task};

pub(crate) struct Cell<A> {
    pub actor: A,
    pub info: Rc<ActorInfo>,
    pub node: Node,
}

impl<A: Unpin + 'static> actix::Actor for Cell<A> {
    type Context = actix::Context<Self>;
}

impl<A: Handle<M>, M: Message> actix::Handler<Envelope<M>> for Cell<A> {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<M>, _: &mut Self::Context) {
        if self.node.is_frozen() {
            return task::detach(async move {
                let _until_the_node_dies = envelope;
                std::future::pending().await
            });
        }
        let Envelope { message, cause, enqueued, reply, cancelled } = envelope;
        self.info.queued.fetch_sub(1, Ordering::Relaxed);
        if cancelled.is_some_and(|cancelled| cancelled.load(Ordering::Relaxed)) {
            return;
        }
        let mut span = self.node.open_span(&self.info, message.name(), message.tags(), cause, Some(enqueued));
        if !self.node.admits(&Delivery { node: &self.node, span: &span, message: &message }) {
            return;
        }
        let resolution = trace::within(Some(span.context), || self.actor.handle(message).resolve());
        let handled = Instant::now();
        span.busy = handled - span.started;
        self.node.handled(&self.info, &span);

        let context = span.context;
        let conclude = move |node: &Node, answer: Option<M::Reply>, at: Instant| {
            let outcome = answer.as_ref().map_or(Outcome::Discarded, |answer| M::failure(answer).into());
            node.close_span(span, outcome, at);
            if let Some((asker, answer)) = reply.zip(answer) {
                // The asker may have stopped waiting.
                let _ = asker.send(answer);
            }
        };
        match resolution {
            Resolution::Now(answer) => conclude(&self.node, Some(answer), handled),
            Resolution::Later(answer) => {
                let node = self.node.clone();
                task::detach(trace::scoped(Some(context), async move {
                    let answer = answer.await;
                    conclude(&node, answer, Instant::now());
                }));
            }
        }
    }
}

/// An actor's own address and node. It is handed over at [`Node::spawn`], and the actor keeps it.
pub struct Context<A: Unpin + 'static> {
    pid: Pid<A>,
    node: Node,
    info: Rc<ActorInfo>,
}

impl<A: Unpin + 'static> Context<A> {
    pub(crate) fn new(pid: Pid<A>, node: Node, info: Rc<ActorInfo>) -> Self {
        Self { pid, node, info }
    }

    pub fn pid(&self) -> &Pid<A> {
        &self.pid
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    /// Runs `work` as a task, and sends its result to this actor. State may have changed by then: check it again.
    pub fn pipe<M: Message>(&self, work: impl Future<Output = M> + 'static)
    where
        A: Handle<M>,
    {
        let pid = self.pid.clone();
        task::detach(async move { pid.tell(work.await) });
    }

    /// Like [`Context::pipe`], for the reply to an ask. A discarded reply sends nothing.
    pub fn pipe_ok<T, M: Message>(
        &self,
        reply: impl Future<Output = Result<T, Discarded>> + 'static,
        wrap: impl FnOnce(T) -> M + 'static,
    ) where
        A: Handle<M>,
    {
        let pid = self.pid.clone();
        task::detach(async move { reply.await.map_or((), |value| pid.tell(wrap(value))) });
    }

    /// Sends this actor a message after `delay`. It starts a trace of its own, or a periodic one would never end.
    pub fn after<M: Message>(&self, delay: Duration, message: M) -> Timer
    where
        A: Handle<M>,
    {
        self.at(time::deadline(delay), message)
    }

    /// Like [`Context::after`], at a given moment.
    pub fn at<M: Message>(&self, due: Instant, message: M) -> Timer
    where
        A: Handle<M>,
    {
        let cancelled = Arc::new(AtomicBool::new(false));
        let (pid, flag) = (self.pid.clone(), cancelled.clone());
        let sleeper = task::spawn(async move {
            tokio::time::sleep_until(due).await;
            pid.post(Envelope { cause: None, cancelled: Some(flag), ..Envelope::new(message) });
        });
        Timer { due, cancelled, _sleeper: sleeper }
    }

    /// Delivers all that comes over a link to this actor, and then the peer's exit, until the guard is dropped.
    pub fn attach<T: 'static, M: Message>(
        &self,
        mut inbox: Inbox<T>,
        wrap: impl Fn(LinkEvent<T>) -> M + 'static,
    ) -> Guard
    where
        A: Handle<M>,
    {
        let pid = self.pid.clone();
        task::spawn(async move {
            while let Some(parcel) = inbox.next().await {
                pid.post(Envelope { cause: parcel.cause, ..Envelope::new(wrap(LinkEvent::Message(parcel.message))) });
            }
            pid.post(Envelope { cause: None, ..Envelope::new(wrap(LinkEvent::Exited)) });
        })
    }

    /// Gives one of the many things that a handler does a span of its own, so that each can be traced apart.
    pub fn part(&self, name: &'static str, tags: Tags, work: impl FnOnce() -> Outcome) {
        let span = self.node.open_span(&self.info, name, tags, trace::current(), None);
        let outcome = trace::within(Some(span.context), work);
        self.node.close_span(span, outcome, Instant::now());
    }

    /// Runs one named step of a longer chain in a span of its own.
    pub async fn step<T, E: Display>(
        &self,
        name: &'static str,
        tags: Tags,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let span = self.node.open_span(&self.info, name, tags, trace::current(), None);
        let result = trace::scoped(Some(span.context), work).await;
        self.node.close_span(span, result.as_ref().err().map(ToString::to_string).into(), Instant::now());
        result
    }
}

impl<A: Unpin + 'static> Clone for Context<A> {
    fn clone(&self) -> Self {
        Self { pid: self.pid.clone(), node: self.node.clone(), info: self.info.clone() }
    }
}

/// A pending message. Once this is dropped the message is never handled, even if it is already in the mailbox.
#[must_use = "dropping a timer cancels it"]
pub struct Timer {
    due: Instant,
    cancelled: Arc<AtomicBool>,
    _sleeper: Guard,
}

impl Timer {
    pub fn due(&self) -> Instant {
        self.due
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

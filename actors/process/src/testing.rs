//! Helpers for tests on virtual time: moving the clock, and awaiting or dropping a chosen message.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;

use crate::observer::{Delivery, Observer};
pub use crate::runtime::{run_virtual, settle};
use crate::time::{self, Clock};
use crate::{Message, Node};

/// Runs a test on one node with the clock paused.
pub fn on_node<T>(test: impl AsyncFnOnce(Node) -> T) -> T {
    run_virtual(async { test(Node::simulated("test", Clock::starting_now(), 0)).await })
}

/// Moves the clock on by `delay`, and lets all that falls due happen.
pub async fn advance(delay: Duration) {
    time::sleep(delay).await;
    settle().await;
}

/// Resolves when the next `M` that fits is about to be handled on `node`.
pub fn next_message<M: Message, F>(node: &Node, fits: F) -> impl Future<Output = ()> + use<M, F>
where
    F: Fn(&M) -> bool + 'static,
{
    lay_trap(node, fits, true)
}

/// Drops the next `M` that fits before it is handled, and then resolves. Whoever asked sees a discarded reply.
pub fn drop_message<M: Message, F>(node: &Node, fits: F) -> impl Future<Output = ()> + use<M, F>
where
    F: Fn(&M) -> bool + 'static,
{
    lay_trap(node, fits, false)
}

fn lay_trap<M: Message, F>(node: &Node, fits: F, lets_through: bool) -> impl Future<Output = ()> + use<M, F>
where
    F: Fn(&M) -> bool + 'static,
{
    let (spring, sprung) = oneshot::channel();
    node.observe(Rc::new(Trap { fits: Box::new(fits), spring: RefCell::new(Some(spring)), lets_through }));
    sprung.map(|sprung| sprung.expect("the node ended before the message came"))
}

struct Trap<M> {
    fits: Box<dyn Fn(&M) -> bool>,
    spring: RefCell<Option<oneshot::Sender<()>>>,
    lets_through: bool,
}

impl<M: Message> Observer for Trap<M> {
    fn admit(&self, delivery: &Delivery<'_>) -> bool {
        let fits = delivery.message.downcast_ref().is_some_and(&self.fits);
        let Some(spring) = self.spring.borrow_mut().take_if(|_| fits) else { return true };
        let _ = spring.send(());
        self.lets_through
    }
}

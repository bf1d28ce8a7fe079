//! The network between one agent and the master. Like TCP, it delivers in order, stalls, or breaks.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{AbortHandle, Abortable, LocalBoxFuture, join};
use process::link::{self, Dialer, Inbox, Link, Outbox};
use process::time::{self, Instant};
use protocol::authorization::Caller;
use protocol::link::{ToAgent, ToMaster};

use super::outage::Outage;
use super::{Outside, Switchboard};

#[derive(Clone)]
pub struct Path(Rc<Shared>);

struct Shared {
    latency: Duration,
    extra_latency: Cell<Duration>,
    congestion: Outage,
    partition: Outage,
    /// Breaks each direction of the latest connection.
    breakers: RefCell<Vec<AbortHandle>>,
    /// Directions that are open, of all connections.
    open: Cell<usize>,
    /// Those of them that have something on its way.
    busy: Cell<usize>,
    switchboard: Switchboard,
    outside: Outside,
}

impl Path {
    pub fn new(latency: Duration, switchboard: Switchboard, outside: Outside) -> Self {
        Self(Rc::new(Shared {
            latency,
            extra_latency: Cell::default(),
            congestion: Outage::default(),
            partition: Outage::default(),
            breakers: RefCell::default(),
            open: Cell::new(0),
            busy: Cell::new(0),
            switchboard,
            outside,
        }))
    }

    pub fn slow_down(&self, by: Duration, until: Instant) {
        self.0.extra_latency.set(by);
        self.0.congestion.extend(until);
    }

    pub fn partition(&self, until: Instant) {
        self.0.partition.extend(until);
    }

    pub fn cut(&self) {
        self.0.breakers.take().iter().for_each(AbortHandle::abort);
    }

    pub fn heal(&self) {
        self.0.congestion.end();
        self.0.partition.end();
    }

    /// Whether there is exactly one connection, and nothing is on its way over it.
    pub fn is_quiet(&self) -> bool {
        self.0.open.get() == 2 && self.0.busy.get() == 0
    }
}

impl Shared {
    async fn cross(&self) {
        let extra = if self.congestion.is_on() { self.extra_latency.get() } else { Duration::ZERO };
        time::sleep(self.latency.saturating_add(extra)).await;
        self.partition.over().await;
    }

    /// One direction of a connection. Its end, too, has to cross before the other side knows of it.
    async fn carry<M>(&self, mut from: Inbox<M>, to: Outbox<M>) {
        let (breaker, registration) = AbortHandle::new_pair();
        self.breakers.borrow_mut().push(breaker);
        self.open.update(|open| open + 1);
        let is_busy = Cell::new(false);
        let set_busy =
            |busy: bool| self.busy.update(|count| count + usize::from(busy) - usize::from(is_busy.replace(busy)));
        let deliver = async {
            while let Some(first) = from.next().await {
                let batch: Vec<_> =
                    std::iter::once(first).chain(std::iter::from_fn(|| from.next().now_or_never()?)).collect();
                set_busy(true);
                self.cross().await;
                batch.into_iter().for_each(|parcel| to.forward(parcel));
                set_busy(false);
            }
        };
        let _ = Abortable::new(deliver, registration).await;
        set_busy(true);
        self.cross().await;
        set_busy(false);
        self.open.update(|open| open - 1);
    }
}

impl Dialer<ToMaster, ToAgent> for Path {
    fn dial(&self) -> LocalBoxFuture<'static, io::Result<Link<ToMaster, ToAgent>>> {
        let path = self.0.clone();
        async move {
            path.cross().await;
            let master = path.switchboard.master().ok_or(io::ErrorKind::ConnectionRefused)?;
            let ((at_agent, near_agent), (at_master, near_master)) = (link::pair(), link::pair());
            master.connect_agent(&Caller::default(), at_master).map_err(io::Error::other)?;
            path.breakers.take();
            path.outside.clone().run(async move {
                join(
                    path.carry(near_agent.inbox, near_master.outbox),
                    path.carry(near_master.inbox, near_agent.outbox),
                )
                .await;
            });
            Ok(at_agent)
        }
        .boxed_local()
    }
}

//! An agent's way to whichever master leads.

#![expect(clippy::disallowed_types, reason = "this never runs in a simulation")]

use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use process::Guard;
use process::link::{self, Dialer, Link};
use process::time::{self, Backoff};
use protocol::link::{ToAgent, ToMaster};
use protocol::v1::MasterInfo;
use registrar::zookeeper::ZooKeeper;
use tokio::sync::watch;

/// A little less than an agent waits for a dial, so that it gets to hear the cause.
const PATIENCE: Duration = Duration::from_secs(9);
/// A master that has just won needs a moment to read the registry.
const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));

type MasterLink = Link<ToMaster, ToAgent>;
type Dial = dyn Fn(&MasterInfo) -> LocalBoxFuture<'static, io::Result<MasterLink>>;
type Leader = watch::Receiver<Option<MasterInfo>>;

/// Its links end when another master is elected. They do not depend on ZooKeeper being there.
pub struct LeaderDialer {
    leader: Leader,
    dial: Rc<Dial>,
    _detector: Guard,
}

impl LeaderDialer {
    pub fn new(
        zookeeper: ZooKeeper,
        dial: impl Fn(&MasterInfo) -> LocalBoxFuture<'static, io::Result<MasterLink>> + 'static,
    ) -> Self {
        let (publish, leader) = watch::channel(None);
        Self { leader, dial: Rc::new(dial), _detector: process::spawn(detect(zookeeper, publish)) }
    }
}

async fn detect(zookeeper: ZooKeeper, publish: watch::Sender<Option<MasterInfo>>) {
    let (mut leaders, mut last_error) = (pin!(zookeeper.leaders()), None);
    while let Some(seen) = leaders.next().await {
        match seen.map_err(|error| error.to_string()) {
            Ok(leader) if leader == *publish.borrow() => last_error = None,
            Ok(leader) => {
                leader.iter().for_each(|leader| tracing::info!("the leader is {} with id {}", leader.pid(), leader.id));
                publish.send_replace(leader);
                last_error = None;
            }
            Err(error) if last_error.as_ref() == Some(&error) => {}
            Err(error) => tracing::warn!("{}; trying again", last_error.insert(error)),
        }
    }
}

impl Dialer<ToMaster, ToAgent> for LeaderDialer {
    fn dial(&self) -> LocalBoxFuture<'static, io::Result<MasterLink>> {
        let (mut leader, dial) = (self.leader.clone(), self.dial.clone());
        async move {
            let (mut cause, mut backoff) = (io::Error::other("no master is known to lead"), RETRY);
            let pursue = async {
                loop {
                    let known = leader.borrow_and_update().clone();
                    if let Some(known) = known {
                        let attempt = tokio::select! {
                            biased;
                            () = replaced(leader.clone(), known.id.clone()) => continue,
                            attempt = dial(&known) => attempt,
                        };
                        match attempt {
                            Ok(link) => return until(replaced(leader.clone(), known.id), link),
                            Err(error) => cause = error,
                        }
                    }
                    let _ = time::within(backoff.next_delay(), changed(&mut leader)).await;
                }
            };
            time::within(PATIENCE, pursue).await.map_err(|_| cause)
        }
        .boxed_local()
    }
}

async fn changed(leader: &mut Leader) {
    if leader.changed().await.is_err() {
        std::future::pending::<()>().await;
    }
}

async fn replaced(mut leader: Leader, id: String) {
    while leader.borrow_and_update().as_ref().is_none_or(|leader| leader.id == id) {
        changed(&mut leader).await;
    }
}

/// The same link, but for the master seeming to exit at `end`. One that is frozen or cut off would never say so itself.
fn until(end: impl Future<Output = ()> + 'static, Link { outbox, mut inbox }: MasterLink) -> MasterLink {
    let (relay, near) = link::pair::<ToAgent, link::Silence>();
    process::detach(async move {
        let pass_on = async {
            while let Some(parcel) = inbox.next().await {
                relay.outbox.forward(parcel);
            }
        };
        tokio::select! {
            biased;
            () = end => tracing::warn!("leaving the master, because another has been elected"),
            () = pass_on => {}
        }
    });
    Link { outbox, inbox: near.inbox }
}

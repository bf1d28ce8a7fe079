//! Hollow agents: load for a master, on the real link, with no host behind it.

mod agent;
mod leader;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::stream::FusedStream;
use process::link::{self, Link, Parcel, transport};
use process::time::{self, Backoff};
use process::{Node, detach, trace};
use protocol::Resources;
use protocol::link::{ToAgent, ToMaster};
use reqwest::Url;
use tokio::io::{AsyncRead, AsyncWrite};

use self::agent::HollowAgent;
use self::leader::Leader;
use crate::client::Source;

pub const MAX_AGENTS: u32 = 1 << 20;
const RECONNECT: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
/// Before an agent whose link has closed asks for another.
const PAUSE: Duration = Duration::from_millis(50);

/// Takes requests for links, which all share one connection.
type Trunk = mpsc::UnboundedSender<oneshot::Sender<Link<ToMaster, ToAgent>>>;

pub struct Fleet {
    pub master: Source,
    pub count: u32,
    pub per_connection: u32,
    pub resources: Resources,
}

#[derive(Debug, thiserror::Error)]
#[error("the master refused a hollow agent: {0}")]
pub struct Refused(String);

impl Fleet {
    /// Returns only if the master turns the fleet away, or when it has dismissed every agent.
    pub async fn run<S>(self, node: &Node, connect: impl AsyncFn(Url) -> io::Result<S> + 'static) -> Result<(), Refused>
    where
        S: AsyncRead + AsyncWrite + 'static,
    {
        let (connect, (report, mut outcomes)) = (Rc::new(connect), mpsc::unbounded());
        let (fleet, leader) = (node.uuid().as_fields().0, leader::follow(self.master).await);
        for first in (0..self.count).step_by(self.per_connection as usize) {
            let ((trunk, requests), connect, refusal) = (mpsc::unbounded(), connect.clone(), report.clone());
            // All connections fail alike, so one speaks for them.
            let carried = carry(connect, leader.clone(), requests, first == 0);
            detach(async move { drop(refusal.unbounded_send(Err(carried.await))) });
            for number in first..self.count.min(first + self.per_connection) {
                let hostname = format!("hollow-{fleet:08x}-{number}");
                let agent = HollowAgent::new(node.clone(), hostname, address_of(fleet, number), self.resources.clone());
                let (trunk, report) = (trunk.clone(), report.clone());
                detach(async move { drop(report.unbounded_send(live(agent, trunk).await)) });
            }
        }
        for _ in 0..self.count {
            outcomes.next().await.transpose()?;
        }
        Ok(())
    }
}

/// A master tells agents apart by their addresses. These lead nowhere: they are on loopback, at the discard port.
fn address_of(fleet: u32, number: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(0x7f80_0000 | (fleet.wrapping_add(number) & 0x7f_ffff)), 9).into()
}

async fn carry<S: AsyncRead + AsyncWrite>(
    connect: Rc<impl AsyncFn(Url) -> io::Result<S>>,
    mut leader: Leader,
    mut requests: mpsc::UnboundedReceiver<oneshot::Sender<Link<ToMaster, ToAgent>>>,
    complains: bool,
) -> Refused {
    let open = |asker: oneshot::Sender<_>| {
        let (near, far) = link::pair();
        drop(asker.send(near));
        far
    };
    let (mut backoff, mut last_cause) = (RECONNECT, String::new());
    loop {
        // With all its agents dismissed, a connection has no more use.
        if requests.is_terminated() {
            return std::future::pending().await;
        }
        let master = leader.borrow_and_update().clone();
        let serve = async {
            let connection = connect(master.map_err(io::Error::other)?).await?;
            backoff = RECONNECT;
            let ended = transport::dial(connection, requests.by_ref().map(open)).await;
            io::Result::Ok(ended.map_or_else(|error| error.to_string(), |()| "it closed the connection".to_owned()))
        };
        // A leader that is frozen or cut off would never close the connection itself.
        let outcome = tokio::select! {
            biased;
            Ok(()) = leader.changed() => Ok("another has been elected".to_owned()),
            outcome = serve => outcome,
        };
        let cause = match outcome {
            Ok(cause) => cause,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Refused(error.to_string()),
            Err(error) => error.to_string(),
        };
        if complains && cause != last_cause {
            eprintln!("mesolith: no link to the master: {cause}; trying again");
        }
        last_cause = cause;
        time::sleep(backoff.next_delay()).await;
    }
}

async fn live(mut agent: HollowAgent, trunk: Trunk) -> Result<(), Refused> {
    loop {
        let (asker, opened) = oneshot::channel();
        drop(trunk.unbounded_send(asker));
        let Ok(Link { outbox, mut inbox }) = opened.await else { return Ok(()) };
        outbox.send(ToMaster::Register(Box::new(agent.registration())));
        while let Some(Parcel { cause, message }) = inbox.next().await {
            match message {
                ToAgent::Refused { cause } => return Err(Refused(cause)),
                ToAgent::Dismissed { .. } => return Ok(()),
                _ => trace::within(cause, || agent.hear(message, &outbox)),
            }
        }
        time::sleep(PAUSE).await;
    }
}

//! A master's part in the election: it stands, follows, takes over, and leads until it cannot.
//!
//! The oldest znode says who is next, but not that the one before has stopped: that one may be frozen, or cut off, or
//! have had its znode deleted. So a leader acts only on a lease that it keeps renewing through the fence, and its
//! successor first closes the fence and then waits the last lease out. That needs clocks that run at the same rate,
//! not clocks that agree. After a crash there is hardly a wait, since the lease is as long as the session was.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use futures::lock::Mutex;
use process::store::{Batch, Store, StoreError};
use process::time::{self, Instant};
use protocol::v1::MasterInfo;
use protocol::wire::Encoding;

use super::detector::candidates;
use super::layout::{Fence, Layout, Lease, json};
use super::log::Log;
use super::session::Write;
use super::{Error, ZooKeeper};
use crate::{Leadership, Registry};

/// The leader renews its lease, and a follower looks at it, so many times in a session's timeout.
const BEATS: u32 = 10;
/// A successor waits this fraction of a lease longer, for clocks that differ in rate.
const DRIFT: f64 = 0.01;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Settings {
    pub fetch_timeout: Duration,
    /// If not, ZooKeeper only elects, and every leader begins with an empty registry.
    pub keeps_registry: bool,
}

pub struct Candidate {
    zookeeper: ZooKeeper,
    settings: Settings,
    leadership: Leadership,
    log: Rc<Mutex<Option<Log>>>,
    ticket: RefCell<Option<Ticket>>,
}

/// One znode among the candidates.
#[derive(Clone)]
struct Ticket {
    layout: Layout,
    number: i64,
    /// Once this master leads, and until when.
    term: Option<(Fence, Instant)>,
}

pub struct Victory {
    pub registry: Registry,
    pub fetch_time: Duration,
}

/// The lease as it was last read. Whoever wrote it did so before it was first seen.
#[derive(Clone, Copy)]
struct Sighting {
    lease: (Lease, i32),
    first_seen: Instant,
}

impl Candidate {
    pub fn new(zookeeper: ZooKeeper, settings: Settings) -> Self {
        Self {
            zookeeper,
            settings,
            leadership: Leadership::undecided(),
            log: Rc::default(),
            ticket: RefCell::default(),
        }
    }

    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// It can be written only while this master leads.
    pub fn store(&self) -> Rc<dyn Store> {
        Rc::new(LeaderStore { log: self.log.clone(), keeps_registry: self.settings.keeps_registry })
    }

    /// Stands until this master may act as the leader, through any outage. An error is one that no retry would mend.
    pub async fn win(&self, info: &MasterInfo) -> Result<Victory, Error> {
        loop {
            match self.stand(info).await {
                Err(error) if error.calls_for_a_new_session() => tracing::warn!("{error}; standing for election again"),
                outcome => return outcome,
            }
            self.leadership.follow(None);
            // Either would keep the old session alive, and with it a znode that every candidate waits behind.
            self.ticket.take();
            self.log.lock().await.take();
            time::sleep(PAUSE_AFTER_ERROR).await;
        }
    }

    /// One session's try.
    async fn stand(&self, info: &MasterInfo) -> Result<Victory, Error> {
        let layout = Layout::connect(&self.zookeeper).await?;
        layout.prepare().await?;
        // If the answer is lost, so is the session, and with it any znode that was made.
        let (prefix, data) = (self.zookeeper.candidacy_prefix(), Encoding::Json.encode(info));
        let number = layout.session.enlist(&prefix, &data).await.map_err(Error::at(&prefix))?;
        let ticket = Ticket { layout, number, term: None };
        self.ticket.replace(Some(ticket.clone()));
        tracing::info!("standing for election as {}", self.zookeeper.candidacy(number));

        let sighting = RefCell::new(None);
        insist(|| self.follow(&ticket, info, &sighting)).await?;
        self.leadership.follow(None);
        let began = Instant::now();
        let take_over = insist(|| self.take_over(&ticket, &sighting));
        let (fence, log, vacant_at) =
            time::within(self.settings.fetch_timeout, take_over).await.map_err(Error::SlowFetch)??;
        let registry =
            if self.settings.keeps_registry { Registry::read(&log.contents.records)? } else { Registry::default() };
        let fetch_time = began.elapsed();
        *self.log.lock().await = Some(log);

        time::sleep_until(vacant_at).await;
        let until = insist(|| renew(&fence)).await?;
        self.leadership.lead(until);
        self.ticket.replace(Some(Ticket { term: Some((fence, until)), ..ticket }));
        tracing::info!("elected as the leading master");
        Ok(Victory { registry, fetch_time })
    }

    /// Until ours is the oldest znode.
    async fn follow(
        &self,
        ticket: &Ticket,
        info: &MasterInfo,
        sighting: &RefCell<Option<Sighting>>,
    ) -> Result<(), Error> {
        let (session, path) = (&*ticket.layout.session, &self.zookeeper.path);
        loop {
            let (names, mut changed) = session.watch_children(path).await.map_err(Error::at(path))?;
            if !candidates(&names).any(|number| number == ticket.number) {
                return Err(Error::Deposed);
            }
            let Some(first) = candidates(&names).filter(|number| *number < ticket.number).min() else { return Ok(()) };
            // One with our own id is left from an earlier session.
            let leader = self.zookeeper.candidate(session, first).await?.filter(|leader| leader.id != info.id);
            leader.iter().try_for_each(|leader| check_region(info, leader))?;
            let description = leader.as_ref().map(|leader| format!("{} with id {}", leader.pid(), leader.id));
            if self.leadership.follow(leader) {
                description.inspect(|leader| tracing::info!("the leader is {leader}"));
            }
            loop {
                sight(&ticket.layout, sighting).await?;
                if time::within(session.timeout() / BEATS, &mut changed).await.is_ok() {
                    break;
                }
            }
        }
    }

    /// Fences whoever led before, and reads the registry. Also returns when that one has certainly stopped.
    async fn take_over(
        &self,
        ticket: &Ticket,
        sighting: &RefCell<Option<Sighting>>,
    ) -> Result<(Fence, Log, Instant), Error> {
        let Ticket { layout, number, .. } = ticket;
        let fence = layout.claim(layout.term().await?, Some(self.zookeeper.candidacy(*number))).await?;
        let Sighting { lease: (Lease { milliseconds }, _), first_seen } = sight(layout, sighting).await?;
        let vacant_at = first_seen + Duration::from_millis(milliseconds).min(time::FOREVER).mul_f64(1.0 + DRIFT);
        Ok((fence.clone(), Log::open(fence).await?, vacant_at))
    }

    /// After [`Candidate::win`], keeps the lease for as long as that can be done. Returns why it no longer can.
    pub async fn hold(&self) -> Error {
        let Some((fence, mut until)) = self.ticket.borrow().as_ref().and_then(|ticket| ticket.term.clone()) else {
            return Error::Deposed;
        };
        let timeout = fence.layout.session.timeout();
        let cause = loop {
            let next = time::sleep(timeout / BEATS).then(|()| insist(|| renew(&fence)));
            match tokio::time::timeout_at(until, next).await {
                Ok(Ok(later)) if self.leadership.is_leading() => until = later,
                Ok(Err(error)) => break error,
                Ok(Ok(_)) | Err(_) => break Error::Lapsed(timeout),
            }
            self.leadership.lead(until);
        };
        self.leadership.lead(Instant::now());
        cause
    }

    /// Stops acting for good, and spares the others the wait for a session and a lease to run out.
    pub async fn resign(&self) -> Result<(), Error> {
        let Some(Ticket { layout, number, term }) = self.ticket.take() else { return Ok(()) };
        let path = self.zookeeper.candidacy(number);
        let leave = Write::Delete { path: path.clone() };
        let Some((fence, _)) = term else {
            return layout.session.transact(vec![leave]).await.map_err(Error::at(&path));
        };
        self.leadership.lead(Instant::now());
        fence.write([Write::Set { path: layout.lease(), data: json(&Lease::default()) }, leave]).await
    }
}

/// Tries again after a lost connection. The session's end bounds that.
async fn insist<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> Result<T, Error> {
    loop {
        match attempt().await {
            Err(error) if error.is_passing() => tracing::warn!("{error}; trying again"),
            outcome => return outcome,
        }
        time::sleep(PAUSE_AFTER_ERROR).await;
    }
}

/// Returns the new end of the lease.
async fn renew(fence: &Fence) -> Result<Instant, Error> {
    let milliseconds = fence.layout.session.timeout().as_millis().try_into().unwrap_or(u64::MAX);
    let until = time::deadline(Duration::from_millis(milliseconds));
    fence.write([Write::Set { path: fence.layout.lease(), data: json(&Lease { milliseconds }) }]).await?;
    Ok(until)
}

async fn sight(layout: &Layout, last: &RefCell<Option<Sighting>>) -> Result<Sighting, Error> {
    let lease = layout.read(&layout.lease()).await?;
    let same = last.take().filter(|last| last.lease == lease);
    Ok(*last.borrow_mut().insert(same.unwrap_or(Sighting { lease, first_seen: Instant::now() })))
}

fn check_region(ours: &MasterInfo, theirs: &MasterInfo) -> Result<(), Error> {
    let region = |info: &MasterInfo| Some(info.domain.as_ref()?.fault_domain.as_ref()?.region.name.clone());
    match region(ours).zip(region(theirs)) {
        Some((ours, theirs)) if ours != theirs => Err(Error::OtherRegion { ours, theirs }),
        _ => Ok(()),
    }
}

#[derive(Clone)]
struct LeaderStore {
    log: Rc<Mutex<Option<Log>>>,
    keeps_registry: bool,
}

impl Store for LeaderStore {
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), StoreError>> {
        let Self { log, keeps_registry } = self.clone();
        async move {
            match log.lock().await.as_mut() {
                Some(log) if keeps_registry => Ok(log.commit(&batch).await?),
                Some(_) => Ok(()),
                None => Err("only the leader may write the registry".into()),
            }
        }
        .boxed_local()
    }
}

//! Which of a cluster's masters to talk to.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::future::{pending, ready};
use process::time::{self, Instant};
use registrar::zookeeper::{self, ZooKeeper};
use reqwest::{RequestBuilder, Response, StatusCode, Url, header};

use super::address::{default_scheme, parse_address, parse_with_scheme};
use super::requests::{CALL_TIMEOUT, accepted, unreachable};
use super::{Error, v1};

/// How long a call waits for a leader. It is twice the usual time of a failover.
pub const ELECTION: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(100);
/// A master that is this slow may have been replaced, which is worth a session with ZooKeeper to find out.
const SUSPICIOUS: Duration = Duration::from_secs(1);

/// Where the leader is found.
pub enum Source {
    /// Any of the masters.
    Address(Url),
    ZooKeeper {
        zookeeper: ZooKeeper,
        scheme: &'static str,
    },
}

/// `file://PATH` stands for that file's text, so that a password need not be on a command line.
pub fn expand(text: &str) -> Result<Cow<'_, str>, Error> {
    let Some(path) = text.strip_prefix("file://") else { return Ok(text.into()) };
    let bytes = std::fs::read(path).map_err(|error| Error::Masters(format!("cannot read {path}: {error}")))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned().into())
}

impl Source {
    pub fn parse(text: &str, session_timeout: Duration) -> Result<Self, Error> {
        let text = expand(text)?;
        if text.trim_start().starts_with(zookeeper::SCHEME) {
            let zookeeper = ZooKeeper::at(&text, session_timeout).map_err(|error| Error::Masters(error.to_string()))?;
            return Ok(Self::ZooKeeper { zookeeper, scheme: default_scheme()? });
        }
        parse_address(&text).map(Self::Address)
    }

    pub fn scheme(&self) -> &str {
        match self {
            Self::Address(given) => given.scheme(),
            Self::ZooKeeper { scheme, .. } => scheme,
        }
    }
}

/// By its IP address, as Mesos's own clients reach a master that they have from ZooKeeper.
pub fn url_of(master: &v1::MasterInfo, scheme: &str) -> Result<Url, Error> {
    parse_with_scheme(master.pid(), scheme)
}

fn is_at(master: &v1::MasterInfo, url: &Url) -> bool {
    let is_named = url.host_str().is_some_and(|host| host.eq_ignore_ascii_case(master.hostname()))
        && url.port_or_known_default().map(u32::from) == Some(master.port);
    is_named || url_of(master, url.scheme()).is_ok_and(|own| own.authority() == url.authority())
}

pub struct Masters {
    pub source: Source,
    /// The last that answered, or that a follower named.
    leader: Arc<Mutex<Option<Url>>>,
}

/// What came of one try at a call.
enum Attempt {
    Over(Result<Response, Error>),
    /// It has certainly not been carried out, and there may be a leader to do so.
    Again(Error),
}

impl Masters {
    pub fn new(source: Source) -> Self {
        Self { source, leader: Arc::default() }
    }

    fn leader(&self) -> MutexGuard<'_, Option<Url>> {
        self.leader.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends a request to the leader, waiting up to `patience` for there to be one. Also returns who answered.
    ///
    /// A request that may have reached a leader is never sent again.
    pub async fn send(
        &self,
        patience: Duration,
        request: impl Fn(&Url) -> RequestBuilder,
    ) -> Result<(Url, Response), Error> {
        let give_up = time::deadline(patience);
        let mut tries = 0;
        loop {
            tries += 1;
            let remembered = self.leader().clone();
            let master = match remembered {
                Some(leader) => leader,
                None => self.find(give_up).await?,
            };
            match self.attempt(&master, request(&master)).await {
                Attempt::Over(outcome) => return outcome.map(|response| (master, response)),
                // It takes that many to get from a former leader, by way of a follower, to the present one.
                Attempt::Again(_) if tries < 3 => {}
                Attempt::Again(_) if Instant::now() < give_up => time::sleep(PAUSE).await,
                Attempt::Again(error) => return Err(error),
            }
        }
    }

    async fn attempt(&self, master: &Url, request: RequestBuilder) -> Attempt {
        let answer = tokio::select! {
            biased;
            sent = time::within(CALL_TIMEOUT, request.send()) => sent.map_err(|late| unreachable(master, &late)),
            () = self.replaced(master) => Err(no_answer(master.authority(), "another master has been elected")),
        };
        let (next, is_untouched) = match &answer {
            Ok(Ok(response)) if response.status() == StatusCode::TEMPORARY_REDIRECT => (redirection(response), true),
            Ok(Ok(response)) if response.status() == StatusCode::SERVICE_UNAVAILABLE => {
                (None, response.headers().contains_key(header::RETRY_AFTER))
            }
            Ok(Ok(_)) => (Some(master.clone()), false),
            // If the one master that we were given is down, nobody will tell us of another.
            Ok(Err(error)) => {
                (None, error.is_connect() && !matches!(&self.source, Source::Address(given) if given == master))
            }
            Err(_) => (None, false),
        };
        *self.leader() = next;
        let outcome = async { accepted(answer?.map_err(|error| unreachable(master, &error))?).await };
        match outcome.await {
            Err(error) if is_untouched => Attempt::Again(error),
            outcome => Attempt::Over(outcome),
        }
    }

    async fn find(&self, give_up: Instant) -> Result<Url, Error> {
        let zookeeper = match &self.source {
            Source::Address(given) => return Ok(given.clone()),
            Source::ZooKeeper { zookeeper, .. } => zookeeper,
        };
        let (mut leaders, mut cause) = (pin!(zookeeper.leaders()), None::<String>);
        let mut seen = leaders.next().await;
        loop {
            match seen {
                Some(Ok(Some(leader))) => return url_of(&leader, self.source.scheme()),
                Some(Ok(None)) => cause = Some("no master is elected".to_owned()),
                Some(Err(error)) => cause = Some(error.to_string()),
                None => return Err(no_answer("the leading master", &cause.unwrap_or_default())),
            }
            seen = tokio::time::timeout_at(give_up, leaders.next()).await.ok().flatten();
        }
    }

    /// Resolves, and forgets `master`, if ZooKeeper names another leader. One that is frozen would never say so itself.
    pub fn replaced(&self, master: &Url) -> impl Future<Output = ()> + Send + use<> {
        let zookeeper =
            if let Source::ZooKeeper { zookeeper, .. } = &self.source { Some(zookeeper.clone()) } else { None };
        let (master, remembered) = (master.clone(), self.leader.clone());
        async move {
            let Some(zookeeper) = zookeeper else { return pending().await };
            time::sleep(SUSPICIOUS).await;
            let former = master.clone();
            zookeeper
                .leaders()
                .any(move |seen| ready(matches!(seen, Ok(Some(leader)) if !is_at(&leader, &former))))
                .await;
            remembered.lock().unwrap_or_else(PoisonError::into_inner).take_if(|leader| *leader == master);
        }
    }
}

/// With the scheme of the request, since a follower names none.
pub fn redirection(response: &Response) -> Option<Url> {
    response.url().join(response.headers().get(header::LOCATION)?.to_str().ok()?).ok()?.join("/").ok()
}

fn no_answer(daemon: &str, cause: &str) -> Error {
    Error::Unreachable { daemon: daemon.to_owned(), cause: cause.to_owned() }
}

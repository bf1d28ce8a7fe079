//! An async client for writing frameworks. It speaks the v1 scheduler API, and needs a tokio runtime.
//!
//! ```no_run
//! use mesolith::client::{Budget, Client, Error, Event, shell_task, v1};
//!
//! # async fn example() -> Result<(), Error> {
//! let info = v1::FrameworkInfo { name: "hello".into(), ..Default::default() };
//! let mut scheduler = Client::new("127.0.0.1:5050")?.subscribe(info).await?;
//! loop {
//!     match scheduler.next_event().await? {
//!         Event::Offers(offers) => {
//!             if let Some(resources) = Budget::of(&offers[0]).take(&[("cpus", 0.1), ("mem", 32.0)]) {
//!                 let task = shell_task("hello", &offers[0], resources, "echo hello");
//!                 scheduler.launch(&offers[0], vec![task]).await?;
//!                 scheduler.suppress().await?;
//!             }
//!         }
//!         Event::Update(status) if status.state().is_terminal() => return scheduler.teardown().await,
//!         Event::Update(status) => scheduler.acknowledge(&status).await?,
//!         _ => {}
//!     }
//! }
//! # }
//! ```

#![warn(missing_docs)]

mod address;
mod budget;
mod containers;
mod direct;
mod events;
mod masters;
mod over_http;
mod relay;
mod requests;
mod scheduler;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use address::parse_address;
pub use budget::{Budget, shell_task};
pub(crate) use direct::Direct;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
pub(crate) use masters::{Source, expand, redirection, url_of};
pub(crate) use over_http::{OverHttp, STREAM_ID_HEADER};
pub use protocol::ids::{AgentId, ExecutorId, FrameworkId, OfferId, OperationId, ResourceProviderId, TaskId};
/// The messages of Mesos's v1 APIs.
pub use protocol::v1;
use provisioner::Pull;
pub(crate) use relay::Relay;
pub(crate) use requests::http_client;
pub use scheduler::{Event, Scheduler};

use crate::api::ApiError;
use crate::api::logs::Piece;
use crate::security::Credential;
use crate::trace::{Query, Recording};

/// The master counts as gone after this many heartbeats have not come.
const MISSED_HEARTBEATS: u32 = 5;

/// Why a call failed, or a subscription ended.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is no master's address.
    #[error("{0:?} is not of the form HOST:PORT, or http(s)://HOST:PORT")]
    Address(String),
    /// The `LIBPROCESS_SSL_*` variables, or the files that they name, cannot be used.
    #[error("{0}")]
    Tls(String),
    /// The text is a malformed `zk://` URL, or names a file that cannot be read.
    #[error("{0}")]
    Masters(String),
    /// The daemon could not be reached, or its answer could not be read. The call may have taken effect.
    #[error("no answer from {daemon}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// Its address.
        daemon: String,
        /// What went wrong.
        cause: String,
    },
    /// The daemon turned the call down.
    #[error("{message} (status {status})")]
    #[non_exhaustive]
    Rejected {
        /// The HTTP status.
        status: u16,
        /// What the daemon said.
        message: String,
    },
    /// The master sent ERROR: it refused the subscription, removed the framework, or let another scheduler take over.
    #[error("the master dismissed the framework: {0}")]
    Dismissed(String),
    /// The stream of events ended or went silent. Subscribe again with the framework's id to carry on.
    #[error("the connection to the master was lost")]
    Disconnected,
}

pub(crate) type Reply<'a, T> = BoxFuture<'a, Result<T, Error>>;
pub(crate) type Events = BoxStream<'static, Result<v1::scheduler::Event, Error>>;

/// How calls reach a cluster: over HTTP, or straight into one that runs in this process.
pub(crate) trait Transport: Send + Sync {
    /// Returns the stream's id with its events.
    fn subscribe(&self, call: v1::scheduler::Call) -> Reply<'_, (String, Events)>;
    fn schedule<'a>(&'a self, stream_id: &'a str, call: v1::scheduler::Call) -> Reply<'a, ()>;
    fn operate(&self, call: v1::master::Call) -> Reply<'_, v1::master::Response>;
    fn operate_agent<'a>(&'a self, agent: &'a str, call: v1::agent::Call) -> Reply<'a, v1::agent::Response>;
    /// The spans of the master, or of the agent at that address.
    fn trace<'a>(&'a self, agent: Option<&'a str>, query: Query) -> Reply<'a, Recording>;
    /// The images that the agent at that address is pulling. A simulated one pulls none.
    fn pulls<'a>(&'a self, _agent: &'a str) -> Reply<'a, Vec<Pull>> {
        Box::pin(async { Ok(Vec::new()) })
    }
    /// The next piece of the log at `path` in the files API of the agent at that address.
    fn read_log<'a>(&'a self, _agent: &'a str, _path: &'a str, _cursor: Option<&'a str>) -> Reply<'a, Piece> {
        Box::pin(async { Err(ApiError::Unsupported("Reading a simulated task's log").into()) })
    }
}

/// How long a stream may be silent, given the seconds between heartbeats that the master has announced.
fn patience_for(heartbeat_interval: Option<f64>) -> Duration {
    let interval = heartbeat_interval.and_then(protocol::duration::from_seconds).unwrap_or(process::time::FOREVER);
    interval.saturating_mul(MISSED_HEARTBEATS).min(process::time::FOREVER)
}

/// A way to a cluster. Clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<dyn Transport>);

impl Client {
    /// A client of the master at `HOST:PORT`, or of the masters at `zk://HOST:PORT,.../PATH`. Either may also be read
    /// from `file://PATH`. Nothing is sent until the first call.
    ///
    /// Calls go to the leader, and during a failover wait up to 20 seconds for the next. A subscription then ends with
    /// [`Error::Disconnected`].
    ///
    /// It uses TLS if the address starts with `https://`, or if libprocess's `LIBPROCESS_SSL_*` variables say so.
    pub fn new(master: &str) -> Result<Self, Error> {
        Ok(Self::over(OverHttp::new(master, None)?))
    }

    /// Like [`Client::new`], for a cluster that asks for HTTP Basic authentication.
    pub fn with_credential(master: &str, principal: &str, secret: &str) -> Result<Self, Error> {
        let credential = Credential { principal: principal.to_owned(), secret: secret.to_owned() };
        Ok(Self::over(OverHttp::new(master, Some(&credential))?))
    }

    pub(crate) fn over(transport: impl Transport + 'static) -> Self {
        Self(Arc::new(transport))
    }

    /// Subscribes a framework. If `info` has an id, this takes over from that framework's earlier scheduler.
    pub async fn subscribe(&self, info: v1::FrameworkInfo) -> Result<Scheduler, Error> {
        self.subscribe_with(v1::scheduler::call::Subscribe { framework_info: info, ..Default::default() }).await
    }

    /// Like [`Client::subscribe`], with suppressed roles or offer constraints.
    pub async fn subscribe_with(&self, subscribe: v1::scheduler::call::Subscribe) -> Result<Scheduler, Error> {
        Scheduler::subscribe(self.0.clone(), subscribe).await
    }

    /// Makes a call of the master's operator API.
    pub async fn operate(&self, call: v1::master::Call) -> Result<v1::master::Response, Error> {
        self.0.operate(call).await
    }

    /// Makes a call of the operator API of the agent at `HOST:PORT`.
    pub async fn operate_agent(&self, agent: &str, call: v1::agent::Call) -> Result<v1::agent::Response, Error> {
        self.0.operate_agent(agent, call).await
    }

    pub(crate) async fn trace(&self, agent: Option<&str>, query: Query) -> Result<Recording, Error> {
        self.0.trace(agent, query).await
    }

    pub(crate) async fn pulls(&self, agent: &str) -> Result<Vec<Pull>, Error> {
        self.0.pulls(agent).await
    }

    pub(crate) async fn read_log(&self, agent: &str, path: &str, cursor: Option<&str>) -> Result<Piece, Error> {
        self.0.read_log(agent, path, cursor).await
    }

    /// A call of the master's operator API that has no arguments.
    pub(crate) async fn get(&self, what: v1::master::call::Type) -> Result<v1::master::Response, Error> {
        self.operate(v1::master::Call { r#type: Some(what.into()), ..Default::default() }).await
    }
}

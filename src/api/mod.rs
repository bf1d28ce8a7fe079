//! The APIs, with no transport: a call and its caller go in, and a reply or a stream of events comes out.

mod agent;
mod agent_state;
mod agent_views;
mod containers;
mod executors;
pub mod files;
pub mod images;
pub mod leaks;
mod legacy;
pub mod logs;
mod maintenance;
mod master;
mod master_views;
mod roles;
mod sessions;
pub mod why;

use protocol::authorization::{Action, Authorizer, Caller};
use protocol::metrics::Metrics;
use protocol::{MESOS_VERSION, v1};

pub use self::agent::AgentApi;
pub use self::containers::Handled;
pub use self::master::{MasterApi, Operated, Receipt, Subscription};

use crate::trace::Instruments;

/// A daemon whose actors can be looked into.
pub trait Observable {
    fn instruments(&self, caller: &Caller) -> Result<&Instruments, ApiError>;
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("'{0}' is required")]
    Missing(&'static str),
    #[error("{0}")]
    Invalid(Box<dyn std::error::Error + Send + Sync>),
    #[error("{0}")]
    Forbidden(Box<dyn std::error::Error + Send + Sync>),
    #[error("{0} was not found")]
    NotFound(String),
    #[error("{0}")]
    Conflict(Box<dyn std::error::Error + Send + Sync>),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("{0}")]
    Busy(Box<dyn std::error::Error + Send + Sync>),
    #[error("the daemon is shutting down")]
    Unavailable(#[from] process::Discarded),
    #[error("{0}")]
    Io(std::io::Error),
}

impl ApiError {
    pub fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Invalid(cause.into())
    }

    /// The HTTP status that Mesos gives, which clients on any transport act on.
    pub fn status(&self) -> u16 {
        match self {
            Self::Missing(_) | Self::Invalid(_) => 400,
            Self::Forbidden(_) => 403,
            Self::NotFound(_) => 404,
            Self::Conflict(_) => 409,
            Self::Io(_) => 500,
            Self::Unsupported(_) => 501,
            Self::Busy(_) | Self::Unavailable(_) => 503,
        }
    }
}

/// A reply, or the work that makes it. Work may be long or may block, so a daemon does it off the actors' thread.
pub enum Answer<T> {
    Ready(T),
    Work(Box<dyn FnOnce() -> Result<T, ApiError> + Send>),
}

impl<T> Answer<T> {
    pub fn work(work: impl FnOnce() -> Result<T, ApiError> + Send + 'static) -> Self {
        Self::Work(Box::new(work))
    }

    pub fn finish(self) -> Result<T, ApiError> {
        match self {
            Self::Ready(value) => Ok(value),
            Self::Work(work) => work(),
        }
    }
}

fn authorize(authorizer: &dyn Authorizer, caller: &Caller, action: Action<'_>) -> Result<(), ApiError> {
    let is_permitted = match (&caller.executor, action) {
        (None, _) => authorizer.permits(caller, action),
        (Some(claims), Action::ControlContainer(container)) => claims.controls(container),
        (Some(_), _) => false,
    };
    is_permitted.then_some(()).ok_or_else(|| ApiError::Forbidden("the caller may not do this".into()))
}

fn required<T>(field: Option<T>, name: &'static str) -> Result<T, ApiError> {
    field.ok_or(ApiError::Missing(name))
}

fn version_info() -> v1::VersionInfo {
    v1::VersionInfo { version: MESOS_VERSION.to_owned(), ..v1::VersionInfo::default() }
}

fn with_counters(mut metrics: Metrics, instruments: Option<&Instruments>) -> Metrics {
    instruments
        .into_iter()
        .flat_map(Instruments::counters)
        .for_each(|(name, count)| metrics.set(format!("mesolith/{name}"), count as f64));
    metrics
}

fn metric_list(metrics: Metrics) -> Vec<v1::Metric> {
    metrics.0.into_iter().map(|(name, value)| v1::Metric { name, value: Some(value) }).collect()
}

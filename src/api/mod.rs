//! The APIs, with no transport: a call and its caller go in, and a reply or a stream of events comes out.

mod agent;
mod agent_sight;
pub mod agent_state;
mod agent_views;
mod containers;
mod daemon;
mod drivers;
mod events;
mod executors;
pub mod files;
pub mod images;
pub mod json;
pub mod leaks;
pub mod legacy;
pub mod logs;
mod maintenance;
mod master;
pub mod master_state;
mod master_views;
pub mod metrics;
pub mod prometheus;
pub mod role_views;
mod roles;
pub mod rules;
mod sessions;
pub mod sight;
mod throttle;
pub mod verbosity;
pub mod why;

use protocol::authorization::Action;
use protocol::{MESOS_VERSION, v1};
use tokio::sync::OwnedSemaphorePermit;

pub use self::agent::{AgentApi, Handled};
pub use self::daemon::{Daemon, Settings};
pub use self::events::Events;
pub use self::master::{MasterApi, Operated, Receipt, Subscription};
pub use self::rules::Rule;
pub use self::sight::Sight;
pub use self::throttle::Throttle;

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
    #[error(transparent)]
    OverCapacity(#[from] throttle::OverCapacity),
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
            Self::OverCapacity(_) => 429,
            Self::Io(_) => 500,
            Self::Unsupported(_) => 501,
            Self::Busy(_) | Self::Unavailable(_) => 503,
        }
    }
}

/// A reply, or the work that makes it. Work may be long or may block, so a daemon does it off the actors' thread.
pub enum Answer<T> {
    Ready(T),
    /// It may hold one of a few turns, until it is finished.
    Work(Box<dyn FnOnce() -> Result<T, ApiError> + Send>, Option<OwnedSemaphorePermit>),
}

impl<T: 'static> Answer<T> {
    pub fn work(work: impl FnOnce() -> Result<T, ApiError> + Send + 'static) -> Self {
        Self::Work(Box::new(work), None)
    }

    /// Makes `next` part of the work, if there is any.
    pub fn then<U>(self, next: impl FnOnce(T) -> Result<U, ApiError> + Send + 'static) -> Result<Answer<U>, ApiError> {
        match self {
            Self::Ready(value) => next(value).map(Answer::Ready),
            Self::Work(work, turn) => Ok(Answer::Work(Box::new(move || next(work()?)), turn)),
        }
    }

    /// Like [`Answer::then`], for a step that cannot fail.
    pub fn map<U>(self, next: impl FnOnce(T) -> U + Send + 'static) -> Answer<U> {
        match self {
            Self::Ready(value) => Answer::Ready(next(value)),
            Self::Work(work, turn) => Answer::Work(Box::new(move || work().map(next)), turn),
        }
    }

    pub fn finish(self) -> Result<T, ApiError> {
        match self {
            Self::Ready(value) => Ok(value),
            Self::Work(work, _turn) => work(),
        }
    }
}

fn permitted(is_permitted: bool, action: Action) -> Result<(), ApiError> {
    let refusal =
        || ApiError::Forbidden(format!("the caller is not authorized; see '{}' in the ACLs", action.name()).into());
    is_permitted.then_some(()).ok_or_else(refusal)
}

fn required<T>(field: Option<T>, name: &'static str) -> Result<T, ApiError> {
    field.ok_or(ApiError::Missing(name))
}

fn version_info() -> v1::VersionInfo {
    v1::VersionInfo { version: MESOS_VERSION.to_owned(), ..v1::VersionInfo::default() }
}

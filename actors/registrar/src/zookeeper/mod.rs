//! Several masters: their election, and their registry, in ZooKeeper.
//!
//! ```text
//! PATH/json.info_0000000007            a candidate, with its MasterInfo; the lowest number leads
//! PATH/log_replicas/registry           the format; its version counts the terms, and so fences former leaders
//! PATH/log_replicas/registry/lease     rewritten by the leader, with how long it may then go on acting
//! PATH/log_replicas/registry/head      which chunks of the log count
//! PATH/log_replicas/registry/log/N     a chunk
//! ```
//!
//! Some of Mesos's clients take every child of `PATH` for a master, except one that is called `log_replicas`.

mod candidate;
mod connection;
mod detector;
mod layout;
mod log;
mod offline;
mod session;
pub mod simulated;
#[cfg(test)]
mod tests;
mod url;

use std::sync::Arc;
use std::time::Duration;

pub use self::candidate::{Candidate, Settings, Victory};
pub use self::session::{Ensemble, Failure};
pub use self::url::{SCHEME, UrlError, redact};

/// Mesos's default.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(10);

/// One cluster's place in one ensemble.
#[derive(Clone)]
pub struct ZooKeeper {
    ensemble: Arc<dyn Ensemble>,
    /// With no slash at the end, so that the root is empty.
    path: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("ZooKeeper, at {path}: {cause}")]
    At { path: String, cause: Failure },
    #[error("cannot reach ZooKeeper: {0}")]
    Connect(Failure),
    #[error("{path} in ZooKeeper is damaged: {cause}")]
    Damaged { path: String, cause: String },
    #[error(
        "the registry at {path} in ZooKeeper has format {found}, but this release reads only format {}",
        crate::FORMAT
    )]
    Format { path: String, found: u32 },
    #[error(transparent)]
    Registry(#[from] crate::RegistryError),
    #[error("the registry could not be read from ZooKeeper: {0}")]
    SlowFetch(process::time::TimedOut),
    #[error("the leader is in the region {theirs:?} and this master in {ours:?}; all must be in one")]
    OtherRegion { ours: String, theirs: String },
    #[error("this master's znode is gone, or another has taken the registry over")]
    Deposed,
    #[error("ZooKeeper has not confirmed for {0:?} that this master leads")]
    Lapsed(Duration),
    #[error("there is no registry at {0} in ZooKeeper")]
    NoRegistry(String),
    #[error("masters are running; stop them all, and wait until their sessions have expired")]
    MastersRunning,
}

impl ZooKeeper {
    /// Reads `zk://[USER:PASSWORD@]HOST:PORT,.../PATH`. Nothing is sent yet.
    pub fn at(url: &str, session_timeout: Duration) -> Result<Self, UrlError> {
        let url::Url { credentials, servers, path } = url.parse()?;
        Ok(Self { ensemble: Arc::new(connection::Servers { servers, credentials, session_timeout }), path })
    }
}

impl Error {
    /// For `map_err`.
    fn at(path: &str) -> impl FnOnce(Failure) -> Self {
        move |cause| Self::At { path: path.to_owned(), cause }
    }

    fn damaged(path: &str, cause: impl ToString) -> Self {
        Self::Damaged { path: path.to_owned(), cause: cause.to_string() }
    }

    fn failure(&self) -> Option<&Failure> {
        match self {
            Self::At { cause, .. } | Self::Connect(cause) => Some(cause),
            _ => None,
        }
    }

    /// Whether the same session may well succeed at the next try.
    fn is_passing(&self) -> bool {
        matches!(self.failure(), Some(Failure::Disconnected(_)))
    }

    /// Whether a master that does not lead yet can get past it by standing again.
    fn calls_for_a_new_session(&self) -> bool {
        matches!(self, Self::Deposed) || self.is_passing() || self.failure() == Some(&Failure::Expired)
    }
}

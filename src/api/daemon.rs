//! What the APIs of master and agent have in common.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use protocol::authorization::{Acls, Action, Approver, Caller};
use protocol::metrics::Metrics;
use protocol::{TaskKey, v1};

use super::files::SandboxFile;
use super::{Answer, ApiError, permitted};
use crate::trace::{Instruments, Query, Recording};

/// What an API takes from its daemon's command line.
#[derive(Default)]
pub struct Settings {
    pub acls: Arc<Acls>,
    /// The paths that `--firewall_rules` turns off.
    pub disabled_endpoints: Vec<String>,
    /// Without their secrets.
    pub flags: BTreeMap<String, String>,
    pub log_file: Option<PathBuf>,
    /// The master has `--no-publish_per_framework_metrics`.
    pub hides_framework_metrics: bool,
    /// The master's `--rate_limits`.
    pub throttle: Option<super::Throttle>,
}

impl Settings {
    pub(super) fn flag_list(&self) -> Vec<v1::Flag> {
        self.flags.iter().map(|(name, value)| v1::Flag { name: name.clone(), value: Some(value.clone()) }).collect()
    }
}

pub trait Daemon: 'static {
    /// The name under which `/files` has its log.
    const LOG: &str;

    fn settings(&self) -> &Arc<Settings>;

    fn instruments(&self) -> Result<&Instruments, ApiError>;

    async fn metrics(&self, caller: &Caller) -> Result<Answer<Metrics>, ApiError>;

    async fn visible_tasks(&self, caller: &Caller) -> Result<Answer<Vec<TaskKey>>, ApiError>;

    /// A caller who may not view all work gets only the spans that are known to be about what they may.
    async fn trace(&self, caller: &Caller, query: Query) -> Result<Answer<Recording>, ApiError> {
        let recording = self.instruments()?.recording(query);
        if self.approver(caller).sees_all_work() {
            return Ok(Answer::work(|| Ok(recording())));
        }
        Ok(self.visible_tasks(caller).await?.map(|tasks| recording().only_about(&tasks)))
    }

    /// The file at a path in a sandbox, given either in full or from `/frameworks` on.
    async fn sandbox_file(&self, _: &Caller, path: &str) -> Result<SandboxFile, ApiError> {
        Err(ApiError::NotFound(format!("{path:?}")))
    }

    /// Each name of each sandbox that the caller may read, and where that is.
    async fn sandboxes(&self, _: &Caller) -> Result<BTreeMap<PathBuf, PathBuf>, ApiError> {
        Ok(BTreeMap::new())
    }

    async fn file(&self, caller: &Caller, path: &str) -> Result<SandboxFile, ApiError> {
        match self.settings().log_file.as_ref().filter(|_| path.trim_matches('/') == Self::LOG.trim_matches('/')) {
            Some(log) => self.authorize(caller, Action::AccessLog).map(|()| SandboxFile::alone(Self::LOG, log)),
            None => self.sandbox_file(caller, path).await,
        }
    }

    fn approver(&self, caller: &Caller) -> Approver {
        Approver::new(&self.settings().acls, caller)
    }

    /// For an action that has no object.
    fn authorize(&self, caller: &Caller, action: Action) -> Result<(), ApiError> {
        permitted(self.approver(caller).may(action), action)
    }
}

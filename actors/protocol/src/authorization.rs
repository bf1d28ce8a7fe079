//! Who is calling, and whether they may.

use serde::{Deserialize, Serialize};

use crate::ids::ExecutorId;
use crate::{ContainerId, FrameworkId, v1};

/// Whoever made a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    /// `None` if they did not authenticate.
    pub principal: Option<String>,
    /// Set if they showed an executor's token, in place of a principal's secret.
    pub executor: Option<ExecutorClaims>,
}

impl Caller {
    pub fn named(principal: &str) -> Self {
        Self { principal: Some(principal.to_owned()), executor: None }
    }
}

/// Whom an executor's token was made out to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorClaims {
    #[serde(rename = "cid")]
    pub container_id: ContainerId,
    #[serde(rename = "eid")]
    pub executor_id: ExecutorId,
    #[serde(rename = "fid")]
    pub framework_id: FrameworkId,
}

impl ExecutorClaims {
    /// An executor controls the containers that are nested in its own, and no others.
    pub fn controls(&self, container: &ContainerId) -> bool {
        *container != self.container_id && container.top() == self.container_id
    }
}

/// What a caller wants to do.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    RegisterFramework(&'a v1::FrameworkInfo),
    ActAsFramework(&'a FrameworkId),
    ActAsExecutor(&'a FrameworkId),
    TeardownFramework(&'a FrameworkId),
    RegisterAgent,
    ViewCluster,
    ViewTraces,
    UpdateWeights,
    UpdateQuota,
    RetryLeaks,
    Operate(&'a v1::offer::Operation),
    AccessSandbox(&'a str),
    /// To launch it, wait for it, attach to it, kill it or remove it.
    ControlContainer(&'a ContainerId),
    PruneImages,
}

/// Decides every call. The API asks it before any actor hears of the call.
pub trait Authorizer: Send + Sync {
    fn permits(&self, caller: &Caller, action: Action<'_>) -> bool;
}

/// The policy of a daemon that has no ACLs.
pub struct PermitAll;

impl Authorizer for PermitAll {
    fn permits(&self, _: &Caller, _: Action<'_>) -> bool {
        true
    }
}

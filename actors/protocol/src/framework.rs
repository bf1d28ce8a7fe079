//! A framework's description, validated.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::{self, IdError};
use crate::resources::Format;
pub use crate::v1::framework_info::capability::Type as Capability;
use crate::v1::{self, TaskState};
use crate::{FrameworkId, Role, RoleError, duration};

/// What a framework says that it understands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities(u32);

impl Capabilities {
    pub fn has(self, capability: Capability) -> bool {
        self.0 & (1 << capability as u32) != 0
    }

    /// The form in which the framework expects reservations.
    pub fn format(self) -> Format {
        if self.has(Capability::ReservationRefinement) { Format::Stack } else { Format::Legacy }
    }

    /// `state` as the framework can be told it. Only a partition-aware one knows the finer kinds of loss.
    pub fn understood(self, state: TaskState) -> TaskState {
        use TaskState::{TaskDropped, TaskGone, TaskGoneByOperator, TaskLost, TaskUnknown, TaskUnreachable};
        let is_finer = matches!(state, TaskDropped | TaskUnreachable | TaskGone | TaskGoneByOperator | TaskUnknown);
        if is_finer && !self.has(Capability::PartitionAware) { TaskLost } else { state }
    }
}

impl FromIterator<Capability> for Capabilities {
    fn from_iter<I: IntoIterator<Item = Capability>>(capabilities: I) -> Self {
        Self(capabilities.into_iter().fold(0, |bits, capability| bits | (1 << capability as u32)))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FrameworkError {
    #[error("'FrameworkInfo.id' {0}")]
    Id(#[from] IdError),
    #[error("'FrameworkInfo' has an {0}")]
    Role(#[from] RoleError),
    #[error("'FrameworkInfo.role' must not be set with the MULTI_ROLE capability; use 'roles'")]
    RoleWithMultiRole,
    #[error("'FrameworkInfo.roles' needs the MULTI_ROLE capability")]
    RolesWithoutMultiRole,
    #[error("'FrameworkInfo.roles' names a role twice")]
    DuplicateRole,
    #[error("'FrameworkInfo.failover_timeout' is {0}, which is out of range")]
    FailoverTimeout(f64),
}

/// A [`v1::FrameworkInfo`] that has an id and makes sense.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "v1::FrameworkInfo", into = "v1::FrameworkInfo")]
pub struct Framework {
    pub id: FrameworkId,
    pub roles: BTreeSet<Role>,
    pub capabilities: Capabilities,
    pub failover_timeout: Duration,
    pub info: v1::FrameworkInfo,
}

impl Framework {
    pub fn checkpoints(&self) -> bool {
        self.info.checkpoint()
    }
}

impl TryFrom<v1::FrameworkInfo> for Framework {
    type Error = FrameworkError;

    #[expect(deprecated, reason = "most frameworks still name a single role")]
    fn try_from(info: v1::FrameworkInfo) -> Result<Self, FrameworkError> {
        let id = info.id.clone().unwrap_or_default();
        ids::validate(id.as_str())?;
        let capabilities: Capabilities = info.capabilities.iter().map(|capability| capability.r#type()).collect();
        let roles = match capabilities.has(Capability::MultiRole) {
            true if info.role.is_some() => return Err(FrameworkError::RoleWithMultiRole),
            false if !info.roles.is_empty() => return Err(FrameworkError::RolesWithoutMultiRole),
            true => info.roles.iter().map(|role| role.parse()).collect::<Result<_, _>>()?,
            false => BTreeSet::from([info.role().parse()?]),
        };
        if roles.len() < info.roles.len() {
            return Err(FrameworkError::DuplicateRole);
        }
        let seconds = info.failover_timeout();
        // Mesos takes whatever fits its 64 bits of nanoseconds.
        let failover_timeout = duration::from_seconds(seconds.max(0.0))
            .filter(|_| seconds.abs() < 9.2e9)
            .ok_or(FrameworkError::FailoverTimeout(seconds))?;
        Ok(Self { id, roles, capabilities, failover_timeout, info })
    }
}

impl From<Framework> for v1::FrameworkInfo {
    fn from(framework: Framework) -> Self {
        framework.info
    }
}

//! An offer operation other than a launch, as master and agent both keep it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{OperationId, ResourceProviderId};
use crate::v1::offer::operation::Type;
use crate::v1::{self, OperationState, OperationStatus};
use crate::{AgentId, Framework, Resources};

/// The master's name for an operation, whether or not its framework gave it one.
pub type OperationKey = uuid::Uuid;

/// What an operation takes from an agent's total, and what it puts there instead.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversion {
    pub consumed: Resources,
    pub converted: Resources,
}

impl Conversion {
    /// `None` if `resources` lack what it consumes.
    pub fn apply(&self, resources: &Resources) -> Option<Resources> {
        resources.contains(&self.consumed).then(|| resources.clone() - &self.consumed + &self.converted)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    pub key: OperationKey,
    /// `None` for an operator's.
    pub framework: Option<Arc<Framework>>,
    pub agent_id: AgentId,
    /// As it was asked for.
    pub info: v1::offer::Operation,
    /// For a disk operation, `converted` is known only once it has finished.
    pub conversion: Conversion,
    /// How it ended, with the uuid by which that is acknowledged.
    pub outcome: Option<OperationStatus>,
}

/// A speculative operation counts as done from the moment that it is accepted. The others have to wait for a disk.
pub fn is_speculative(kind: Type) -> bool {
    !matches!(kind, Type::CreateDisk | Type::DestroyDisk)
}

impl Operation {
    pub fn is_speculative(&self) -> bool {
        is_speculative(self.info.r#type())
    }

    /// What nobody can use until it has ended.
    pub fn held(&self) -> Resources {
        if self.is_speculative() || self.outcome.is_some() {
            Resources::default()
        } else {
            self.conversion.consumed.clone()
        }
    }

    /// The framework that wants to hear how it ends, and its name for it.
    pub fn listener(&self) -> Option<(&Framework, &OperationId)> {
        self.framework.as_deref().zip(self.info.id.as_ref())
    }

    pub fn provider(&self) -> Option<ResourceProviderId> {
        self.conversion.consumed.iter().next()?.kind().provider.clone()
    }

    /// A status that nobody has to acknowledge.
    pub fn status(&self, state: OperationState, message: Option<String>) -> OperationStatus {
        OperationStatus {
            operation_id: self.info.id.clone(),
            state: state.into(),
            message,
            agent_id: Some(self.agent_id.clone()),
            resource_provider_id: self.provider(),
            ..OperationStatus::default()
        }
    }

    pub fn latest_status(&self) -> OperationStatus {
        self.outcome.clone().unwrap_or_else(|| self.status(OperationState::OperationPending, None))
    }

    pub fn to_wire(&self) -> v1::Operation {
        v1::Operation {
            framework_id: self.framework.as_ref().map(|framework| framework.id.clone()),
            agent_id: Some(self.agent_id.clone()),
            info: self.info.clone(),
            latest_status: self.latest_status(),
            statuses: self.outcome.iter().cloned().collect(),
            uuid: v1::Uuid { value: self.key.into() },
        }
    }
}

//! The rule that each operator call comes under. The matches here have no wildcard, so a new call does not compile
//! until it has one; a route's stands in its table.

use protocol::authorization::{Action, Approver};
use protocol::v1::{agent, master};

use super::{ApiError, permitted};

#[derive(Clone, Copy, Debug)]
pub enum Rule {
    /// It changes nothing, and shows nothing that an ACL could hide.
    Anyone,
    /// Checked before the handler runs.
    Needs(Action),
    /// A rule of `get_endpoints` for this path, checked before the handler runs.
    Endpoint(&'static str),
    /// The handler asks about each object. It refuses a change, and leaves out of an answer what may not be viewed.
    PerObject(&'static [Action]),
    /// The route carries calls, each with a rule of its own.
    PerCall,
}

pub const WORK: Rule = Rule::PerObject(&[Action::ViewFramework, Action::ViewTask, Action::ViewExecutor]);
pub const ROLES: Rule = Rule::PerObject(&[Action::ViewRole]);
pub const STATE: Rule =
    Rule::PerObject(&[Action::ViewFramework, Action::ViewTask, Action::ViewExecutor, Action::ViewRole]);
pub const FILES: Rule = Rule::PerObject(&[Action::AccessSandbox, Action::AccessLog]);
pub const REGISTRY: Rule = Rule::PerObject(&[Action::ViewRole, Action::GetQuota, Action::GetMaintenanceSchedule]);
const METRICS: Rule = Rule::PerObject(&[Action::ViewFramework, Action::ViewRole]);

impl Rule {
    /// As much of it as needs no object.
    pub fn check(self, approver: &Approver) -> Result<(), ApiError> {
        match self {
            Self::Needs(action) => permitted(approver.may(action), action),
            Self::Endpoint(path) => permitted(approver.may_on(Action::GetEndpoint, path), Action::GetEndpoint),
            Self::Anyone | Self::PerObject(_) | Self::PerCall => Ok(()),
        }
    }

    pub fn kind(self) -> &'static str {
        match self {
            Self::Anyone => "anyone",
            Self::Needs(_) | Self::Endpoint(_) => "whole",
            Self::PerObject(_) => "per object",
            Self::PerCall => "per call",
        }
    }

    pub fn actions(&self) -> &[Action] {
        match self {
            Self::Needs(action) => std::slice::from_ref(action),
            Self::Endpoint(_) => &[Action::GetEndpoint],
            Self::PerObject(actions) => actions,
            Self::Anyone | Self::PerCall => &[],
        }
    }

    pub fn of_master_call(call: master::call::Type) -> Self {
        use master::call::Type;
        match call {
            Type::Unknown | Type::GetHealth | Type::GetVersion | Type::GetLoggingLevel | Type::GetMaster => {
                Self::Anyone
            }
            Type::GetFlags => Self::Needs(Action::ViewFlags),
            Type::SetLoggingLevel => Self::Needs(Action::SetLogLevel),
            Type::GetMetrics => METRICS,
            Type::ListFiles | Type::ReadFile => FILES,
            Type::GetState | Type::Subscribe => STATE,
            Type::GetFrameworks | Type::GetExecutors | Type::GetTasks => WORK,
            Type::GetAgents | Type::GetOperations | Type::GetRoles | Type::GetWeights => ROLES,
            Type::UpdateWeights => Self::PerObject(&[Action::UpdateWeight]),
            Type::GetQuota => Self::PerObject(&[Action::GetQuota]),
            Type::UpdateQuota | Type::SetQuota | Type::RemoveQuota => Self::PerObject(&[Action::UpdateQuota]),
            Type::ReserveResources | Type::UnreserveResources => Self::PerObject(&[Action::Reserve, Action::Unreserve]),
            Type::CreateVolumes => Self::PerObject(&[Action::CreateVolume]),
            Type::DestroyVolumes => Self::PerObject(&[Action::DestroyVolume]),
            Type::GrowVolume | Type::ShrinkVolume => Self::PerObject(&[Action::ResizeVolume]),
            Type::Teardown => Self::PerObject(&[Action::TeardownFramework]),
            Type::GetMaintenanceStatus => Self::PerObject(&[Action::GetMaintenanceStatus]),
            Type::GetMaintenanceSchedule => Self::PerObject(&[Action::GetMaintenanceSchedule]),
            Type::UpdateMaintenanceSchedule => Self::Needs(Action::UpdateMaintenanceSchedule),
            Type::StartMaintenance => Self::Needs(Action::StartMaintenance),
            Type::StopMaintenance => Self::Needs(Action::StopMaintenance),
            Type::DrainAgent => Self::Needs(Action::DrainAgent),
            Type::DeactivateAgent => Self::Needs(Action::DeactivateAgent),
            Type::ReactivateAgent => Self::Needs(Action::ReactivateAgent),
            Type::MarkAgentGone => Self::Needs(Action::MarkAgentGone),
        }
    }

    pub fn of_agent_call(call: agent::call::Type) -> Self {
        use agent::call::Type;
        match call {
            Type::Unknown | Type::GetHealth | Type::GetVersion | Type::GetLoggingLevel | Type::GetMetrics => {
                Self::Anyone
            }
            Type::GetFlags => Self::Needs(Action::ViewFlags),
            Type::SetLoggingLevel => Self::Needs(Action::SetLogLevel),
            Type::ListFiles | Type::ReadFile => FILES,
            Type::GetState | Type::GetFrameworks | Type::GetExecutors | Type::GetTasks => WORK,
            Type::GetAgent | Type::GetOperations => ROLES,
            Type::GetContainers => Self::PerObject(&[Action::ViewContainer, Action::ViewStandaloneContainer]),
            Type::GetResourceProviders => Self::PerObject(&[Action::ViewResourceProvider]),
            Type::LaunchContainer | Type::LaunchNestedContainer => {
                Self::PerObject(&[Action::LaunchNestedAs, Action::LaunchNestedUnder, Action::LaunchStandalone])
            }
            Type::LaunchNestedContainerSession => {
                Self::PerObject(&[Action::LaunchSessionAs, Action::LaunchSessionUnder, Action::AttachOutput])
            }
            Type::WaitContainer | Type::WaitNestedContainer => {
                Self::PerObject(&[Action::WaitNested, Action::WaitStandalone])
            }
            Type::KillContainer | Type::KillNestedContainer => {
                Self::PerObject(&[Action::KillNested, Action::KillStandalone])
            }
            Type::RemoveContainer | Type::RemoveNestedContainer => {
                Self::PerObject(&[Action::RemoveNested, Action::RemoveStandalone])
            }
            Type::AttachContainerInput => Self::PerObject(&[Action::AttachInput]),
            Type::AttachContainerOutput => Self::PerObject(&[Action::AttachOutput]),
            Type::AddResourceProviderConfig
            | Type::UpdateResourceProviderConfig
            | Type::RemoveResourceProviderConfig => Self::Needs(Action::ModifyResourceProviderConfig),
            Type::MarkResourceProviderGone => Self::Needs(Action::MarkResourceProviderGone),
            Type::PruneImages => Self::Needs(Action::PruneImages),
        }
    }
}

//! What the master tells the allocator, and the offers that it gets back.
//!
//! Each of the master's decisions is one message, so no allocation can run in the middle of one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use process::message;
use protocol::authorization::Approver;
use protocol::metrics::Metrics;
use protocol::quota::RoleQuota;
use protocol::{AgentId, Framework, FrameworkId, Resources, Role, tags, v1};

use crate::{Constraints, Explanation, Minimum};

/// A framework in one of its roles, on one agent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub framework_id: FrameworkId,
    pub role: Role,
    pub agent_id: AgentId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub offered: Resources,
    pub used: Resources,
}

/// Adds a framework, or replaces all that is known of it. What it holds and has declined stays.
pub struct PutFramework {
    pub framework: Arc<Framework>,
    pub active: bool,
    pub wishes: Wishes,
}

/// Which offers a framework wants.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub suppressed: BTreeSet<Role>,
    /// These replace the master's minimum for a role.
    pub minimums: BTreeMap<Role, Minimum>,
    pub constraints: BTreeMap<Role, Arc<Constraints>>,
}

/// Stops offers to a framework until it is put again, and forgets its filters.
pub struct DeactivateFramework(pub FrameworkId);

/// Forgets a framework, and frees all that it holds.
pub struct RemoveFramework(pub FrameworkId);

pub struct Suppress {
    pub framework_id: FrameworkId,
    pub roles: BTreeSet<Role>,
}

/// Ends suppression, and clears the filters.
pub struct Revive {
    pub framework_id: FrameworkId,
    pub roles: BTreeSet<Role>,
}

/// Adds an agent, or replaces its books with the master's.
pub struct PutAgent {
    pub agent_id: AgentId,
    /// Offers carry this. Those with an older one were on their way when the books were replaced, and are void.
    pub epoch: u64,
    pub info: Arc<v1::AgentInfo>,
    pub total: Resources,
    pub withheld: Resources,
    pub holdings: BTreeMap<Holder, Holding>,
    pub active: bool,
}

pub struct RemoveAgent(pub AgentId);

/// Offered resources come back unused: declined, rescinded or never delivered.
pub struct Returned {
    pub holder: Holder,
    pub resources: Resources,
    /// For how long the framework does not want them again.
    pub refuse: Duration,
}

/// The outcome of one ACCEPT.
pub struct Accepted {
    pub holder: Holder,
    pub offered: Resources,
    /// What is now in use. It may have more copies of a shared volume than were offered.
    pub used: Resources,
    /// Set if operations have changed the agent.
    pub change: Option<AgentChange>,
    /// The untouched remainder, which is all that `refuse` applies to.
    pub declined: Resources,
    pub refuse: Duration,
}

pub struct AgentChange {
    pub total: Resources,
    pub withheld: Resources,
}

/// Resources are no longer in use.
pub struct Freed {
    pub holder: Holder,
    pub resources: Resources,
    /// All that the agent withholds from now on.
    pub withheld: Resources,
}

pub struct Withhold {
    pub agent_id: AgentId,
    pub withheld: Resources,
}

pub struct SetWeights(pub BTreeMap<Role, f64>);

/// Answered with those whose offers the new quotas cannot live with, for the master to rescind.
pub struct SetQuotas(pub Vec<RoleQuota>);

/// Asks why a framework is not offered more.
pub struct Explain(pub FrameworkId);

/// Asks for the allocator's metrics, without those of the roles and frameworks that the caller may not view.
pub struct GetMetrics(pub Approver);

/// Asks for the books, to check them from outside.
pub struct Audit;

#[derive(Debug, Default)]
pub struct Ledger {
    pub agents: BTreeMap<AgentId, AgentLedger>,
    /// An offer that a full round would make now, and that no pending event will bring about. There should be none.
    pub overlooked: Option<Offer>,
}

#[derive(Debug)]
pub struct AgentLedger {
    pub total: Resources,
    pub free: Resources,
    pub withheld: Resources,
    pub holdings: BTreeMap<Holder, Holding>,
}

/// The offers of one round.
pub struct Offers(pub Vec<Offer>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub holder: Holder,
    pub epoch: u64,
    pub resources: Resources,
}

message!(PutFramework, about | it | tags!(it.framework.id));
message!(DeactivateFramework, about | it | tags!(it.0));
message!(RemoveFramework, about | it | tags!(it.0));
message!(Suppress, about | it | tags!(it.framework_id));
message!(Revive, about | it | tags!(it.framework_id));
message!(PutAgent, about | it | tags!(it.agent_id));
message!(RemoveAgent, about | it | tags!(it.0));
message!(Returned, about | it | tags!(it.holder.framework_id, it.holder.agent_id));
message!(Accepted, about | it | tags!(it.holder.framework_id, it.holder.agent_id));
message!(Freed, about | it | tags!(it.holder.framework_id, it.holder.agent_id));
message!(Withhold, about | it | tags!(it.agent_id));
message!(SetWeights);
message!(SetQuotas => Vec<Holder>);
message!(Explain => Explanation);
message!(GetMetrics => Metrics);
message!(Audit => Ledger);
message!(Offers);

//! Schedulers that have a pid: a name of their own, which lasts from one subscription to the next.

use std::net::IpAddr;

use allocator::messages::DeactivateFramework;
use process::{Handle, message};
use protocol::v1::scheduler::call;
use protocol::{AgentId, ExecutorKey, FrameworkId, tags};

use super::{CallError, FrameworkState, Presence, StreamId};
use crate::Master;

/// Who is subscribing.
#[derive(Clone)]
pub struct Claim {
    pub pid: String,
    /// If it has authenticated, the addresses from which its pid is believed.
    pub hosts: Option<[IpAddr; 2]>,
    /// Whether it takes the framework from another scheduler. One that only comes back must not undo a failover.
    pub takes_over: bool,
}

/// The pid of a framework's latest scheduler, connected or not.
pub struct GetSchedulerPid(pub FrameworkId);
/// The framework stays connected, but is offered nothing until it subscribes again.
pub struct Deactivate(pub FrameworkId, pub StreamId);

message!(GetSchedulerPid => Option<String>, about |it| tags!(it.0));
message!(Deactivate => Result<(), CallError>, about |it| tags!(it.0));

impl Claim {
    fn covers(&self, (pid, host): &(String, IpAddr)) -> bool {
        self.pid == *pid && self.hosts.is_none_or(|hosts| hosts.contains(host))
    }
}

impl FrameworkState {
    pub fn pid(&self) -> Option<&String> {
        self.claim.as_ref().map(|claim| &claim.pid)
    }

    pub(super) fn is_held_by(&self, claim: &Claim) -> bool {
        self.pid() == Some(&claim.pid)
    }

    pub(super) fn yields_to(&self, claim: &Claim) -> bool {
        claim.takes_over || self.is_held_by(claim) || matches!(self.presence, Presence::Recovered)
    }
}

impl Handle<GetSchedulerPid> for Master {
    fn handle(&mut self, GetSchedulerPid(id): GetSchedulerPid) -> Option<String> {
        self.frameworks.get(&id)?.pid().cloned()
    }
}

impl Handle<Deactivate> for Master {
    fn handle(&mut self, Deactivate(id, stream_id): Deactivate) -> Result<(), CallError> {
        self.counters.count("messages_deactivate_framework");
        match self.frameworks.get_mut(&id).map(|state| &mut state.presence) {
            Some(Presence::Connected(stream)) if stream.id == stream_id => stream.is_active = false,
            _ => return Err(CallError::NotSubscribed(id)),
        }
        self.allocator.tell(DeactivateFramework(id.clone()));
        self.rescind_all_of(&id);
        self.announce_framework(&id);
        Ok(())
    }
}

impl Master {
    pub(super) fn rescind_all_of(&mut self, id: &FrameworkId) {
        self.frameworks[id].offers.clone().iter().for_each(|offer| self.rescind(offer));
    }

    /// An agent was handed this, and cannot tell whether `sender` is the framework's scheduler.
    pub(crate) fn vouch_for_message(
        &mut self,
        agent_id: &AgentId,
        sender: &(String, IpAddr),
        executor: ExecutorKey,
        data: Vec<u8>,
    ) {
        let (framework_id, executor_id) = executor;
        if !self
            .frameworks
            .get(&framework_id)
            .and_then(|state| state.claim.as_ref())
            .is_some_and(|it| it.covers(sender))
        {
            return self.counters.count("invalid_framework_to_executor_messages");
        }
        self.message_to_executor(framework_id, call::Message { agent_id: agent_id.clone(), executor_id, data });
    }
}

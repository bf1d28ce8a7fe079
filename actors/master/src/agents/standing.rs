//! Changes to what the registry says of an agent. Each takes effect once it is stored, in the order of deciding.

use std::collections::VecDeque;

use futures::channel::oneshot;
use process::time::Timestamp;
use process::{Handle, Map, Message};
use protocol::{AgentId, tags};
use registrar::{AgentEntry, Change};

use super::admission::Applicant;
use super::{Agents, Removal, Service};
use crate::Master;

pub(super) enum Step {
    Admit(Box<Applicant>),
    MarkUnreachable(Timestamp),
    MarkGone(Timestamp),
    Remove(Removal),
    Prune,
    Serve(Service),
}

/// The steps that are being stored, each with those who wait for its effect. No agent's queue is empty.
pub(super) type Underway = Map<AgentId, VecDeque<(Step, Vec<oneshot::Sender<()>>)>>;

/// The registry has an agent's oldest step. With the name by which traces know that.
struct Stored(AgentId, &'static str);

impl Message for Stored {
    type Reply = ();

    fn name(&self) -> &'static str {
        self.1
    }

    fn tags(&self) -> process::trace::Tags {
        tags!(self.0)
    }
}

impl Step {
    fn change(&self, id: AgentId) -> (Change, &'static str) {
        match *self {
            Self::Admit(ref applicant) => {
                (Change::PutAgent(id, AgentEntry::Admitted(applicant.registration.info.clone())), "Admitted")
            }
            Self::MarkUnreachable(since) => {
                (Change::PutAgent(id, AgentEntry::Unreachable { since }), "MarkedUnreachable")
            }
            Self::MarkGone(since) => (Change::PutAgent(id, AgentEntry::Gone { since }), "MarkedGone"),
            Self::Remove(_) => (Change::ForgetAgent(id), "Removed"),
            Self::Prune => (Change::ForgetAgent(id), "Pruned"),
            Self::Serve(Service::Full) => (Change::Reactivate(id), "Reactivated"),
            Self::Serve(service) => (Change::Deactivate(id, service.drain_info()), "Deactivated"),
        }
    }
}

impl Agents {
    /// Newest first. A decision must reckon with these, or it could undo one that was made before it.
    pub(super) fn steps_underway(&self, id: &AgentId) -> impl Iterator<Item = &Step> {
        self.underway.get(id).into_iter().flatten().rev().map(|(step, _)| step)
    }

    pub(super) fn is_changing(&self, id: &AgentId) -> bool {
        self.underway.contains_key(id)
    }

    pub(super) fn is_being_marked_gone(&self, id: &AgentId) -> bool {
        self.steps_underway(id).any(|step| matches!(step, Step::MarkGone(_)))
    }

    pub(super) fn is_being_forgotten(&self, id: &AgentId) -> bool {
        self.steps_underway(id).any(|step| matches!(step, Step::Remove(_) | Step::Prune))
    }

    /// Resolves once all that has been decided about the agent has taken effect. `None` if the master dies first.
    pub fn settled(&mut self, id: &AgentId) -> impl Future<Output = Option<()>> + use<> {
        let (waiter, settled) = oneshot::channel();
        match self.underway.get_mut(id).and_then(VecDeque::back_mut) {
            Some((_, waiters)) => waiters.push(waiter),
            None => _ = waiter.send(()),
        }
        async { settled.await.ok() }
    }
}

impl Master {
    pub(super) fn record(&mut self, id: &AgentId, step: Step) {
        let ((change, name), id) = (step.change(id.clone()), id.clone());
        self.agents.underway.entry(id.clone()).or_default().push_back((step, Vec::new()));
        self.cx.pipe_ok(self.registrar.ask(change), move |()| Stored(id, name));
    }
}

impl Handle<Stored> for Master {
    fn handle(&mut self, Stored(id, _): Stored) {
        let Some((step, waiters)) = self.agents.underway.get_mut(&id).and_then(VecDeque::pop_front) else { return };
        if self.agents.underway[&id].is_empty() {
            self.agents.underway.swap_remove(&id);
        }
        match step {
            Step::Admit(applicant) => self.admit(&id, *applicant),
            Step::MarkUnreachable(since) => self.mark_unreachable(&id, since),
            Step::MarkGone(since) => self.mark_gone(&id, since),
            Step::Remove(removal) => self.forget_agent(&id, removal),
            Step::Prune => self.prune_agent(&id),
            Step::Serve(service) => self.put_in_service(&id, service),
        }
        self.check_if_drained(&id);
        waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
    }
}

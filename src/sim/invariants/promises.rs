//! What the master has acknowledged to an operator holds, through any crash, until the operator takes it back.

use std::cell::RefCell;
use std::net::SocketAddr;

use master::snapshot::{AgentView, Snapshot};
use process::Map;
use process::observer::{Delivery, Observer};
use protocol::AgentId;
use registrar::Change;

use super::Breach;
use super::books::ensure;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Promise {
    Deactivated(AgentId),
    Gone(AgentId),
    Scheduled(SocketAddr),
    Down(SocketAddr),
}

impl Promise {
    fn is_broken_by(&self, view: &AgentView) -> bool {
        match self {
            Self::Deactivated(id) => view.id == *id && !view.deactivated,
            Self::Gone(id) => view.id == *id,
            Self::Scheduled(address) => view.host.address == *address && view.unavailability.is_none(),
            Self::Down(address) => view.host.address == *address,
        }
    }
}

/// Each with whether it has been acknowledged.
#[derive(Default)]
pub struct Promises(RefCell<Map<Promise, bool>>);

impl Promises {
    pub fn ask_for(&self, promise: &Promise) {
        self.0.borrow_mut().entry(promise.clone()).or_default();
    }

    pub fn confirm(&self, promise: &Promise) {
        self.0.borrow_mut().entry(promise.clone()).and_modify(|is_given| *is_given = true);
    }

    pub fn release(&self, promise: &Promise) {
        self.0.borrow_mut().swap_remove(promise);
    }

    pub fn check(&self, master: &Snapshot) -> Result<(), Breach> {
        self.0.borrow().iter().filter(|(_, is_given)| **is_given).try_for_each(|(promise, _)| {
            let is_kept = !master.agents.iter().any(|view| promise.is_broken_by(view));
            ensure(is_kept, "what was acknowledged holds", || format!("the master has lost {promise:?}"))
        })?;
        master.agents.iter().filter(|view| view.deactivated).try_for_each(|view| {
            let is_offered = master.offers.iter().any(|offer| offer.holder.agent_id == view.id);
            ensure(!is_offered, "a deactivated agent is not offered", || format!("agent {} is", view.id))
        })
    }
}

/// What was promised about an agent ends when the registry forgets it.
impl Observer for Promises {
    fn admit(&self, delivery: &Delivery<'_>) -> bool {
        if let Some(Change::ForgetAgent(id)) = delivery.message.downcast_ref() {
            [Promise::Deactivated(id.clone()), Promise::Gone(id.clone())].iter().for_each(|it| self.release(it));
        }
        true
    }
}

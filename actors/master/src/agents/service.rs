//! An operator takes an agent out of service: for a while, with or without its tasks, or for good.

use process::{Handle, Later, message};
use protocol::link::ToAgent;
use protocol::v1::{self, DrainConfig, DrainState};
use protocol::{AgentId, tags};

use super::standing::Step;
use super::{Absence, Agents};
use crate::Master;

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Full,
    /// Its tasks run on, but it is not offered.
    Deactivated,
    /// Its tasks are being killed, or their ends have yet to be acknowledged.
    Draining(DrainConfig),
    Drained(DrainConfig),
}

impl Service {
    pub(super) fn deactivated(drain: Option<v1::DrainInfo>) -> Self {
        match drain {
            None => Self::Deactivated,
            Some(drain) if drain.state() == DrainState::Drained => Self::Drained(drain.config),
            Some(drain) => Self::Draining(drain.config),
        }
    }

    pub fn drain_info(self) -> Option<v1::DrainInfo> {
        match self {
            Self::Full | Self::Deactivated => None,
            Self::Draining(config) => Some(v1::DrainInfo { state: DrainState::Draining.into(), config }),
            Self::Drained(config) => Some(v1::DrainInfo { state: DrainState::Drained.into(), config }),
        }
    }
}

/// It is answered once it is stored and has taken effect.
pub struct OrderAgent(pub AgentId, pub AgentOrder);
struct CheckIfDrained(AgentId);

message!(OrderAgent => Result<(), OrderError>, about |it| tags!(it.0));
message!(CheckIfDrained, about | it | tags!(it.0));

#[derive(Clone, Copy)]
pub enum AgentOrder {
    Deactivate,
    Reactivate,
    Drain(DrainConfig),
    MarkGone,
}

#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    #[error("agent {0} is not known")]
    Unknown(AgentId),
    #[error("agent {0} is being removed")]
    Leaving(AgentId),
    #[error("agent {0} is not deactivated")]
    NotDeactivated(AgentId),
    #[error("agent {0} is still draining; it can be reactivated once it is DRAINED")]
    StillDraining(AgentId),
    #[error("agent {0} is on a machine in the maintenance schedule, and cannot also be drained")]
    Scheduled(AgentId),
    #[error("agent {0} is of a release that cannot drain")]
    CannotDrain(AgentId),
}

impl Agents {
    pub fn service_of(&self, id: &AgentId) -> Service {
        self.services.get(id).copied().unwrap_or(Service::Full)
    }

    fn intended_service_of(&self, id: &AgentId) -> Service {
        let mut steps = self.steps_underway(id);
        let latest = steps.find_map(|step| if let Step::Serve(service) = step { Some(*service) } else { None });
        latest.unwrap_or_else(|| self.service_of(id))
    }

    pub(super) fn is_gone(&self, id: &AgentId) -> bool {
        matches!(self.absent.get(id), Some(Absence::Gone { .. }))
    }
}

impl Handle<OrderAgent> for Master {
    fn handle(&mut self, OrderAgent(id, order): OrderAgent) -> Later<Result<(), OrderError>> {
        let outcome = self.step_for(&id, order).map(|step| step.into_iter().for_each(|step| self.record(&id, step)));
        let settled = self.agents.settled(&id);
        Later::or_discard(async move { if outcome.is_ok() { settled.await.map(Ok) } else { Some(outcome) } })
    }
}

impl Master {
    /// `None` if what is asked for has been decided already.
    fn step_for(&self, id: &AgentId, order: AgentOrder) -> Result<Option<Step>, OrderError> {
        let (agents, named) = (&self.agents, id.clone());
        let (known, service) = (agents.known.get(id), agents.intended_service_of(id));
        let is_registered = (known.is_some() || agents.absent.contains_key(id)) && !agents.is_gone(id);
        match order {
            _ if agents.is_being_forgotten(id) => Err(OrderError::Leaving(named)),
            AgentOrder::MarkGone if agents.is_gone(id) || agents.is_being_marked_gone(id) => Ok(None),
            _ if !is_registered => Err(OrderError::Unknown(named)),
            _ if agents.is_being_marked_gone(id) => Err(OrderError::Leaving(named)),
            AgentOrder::MarkGone => Ok(Some(Step::MarkGone(self.now()))),
            AgentOrder::Deactivate => Ok((service == Service::Full).then_some(Step::Serve(Service::Deactivated))),
            AgentOrder::Reactivate => match service {
                Service::Full => Err(OrderError::NotDeactivated(named)),
                Service::Draining(_) => Err(OrderError::StillDraining(named)),
                Service::Deactivated | Service::Drained(_) => Ok(Some(Step::Serve(Service::Full))),
            },
            AgentOrder::Drain(config) => match known {
                Some(agent) if agent.unavailability.is_some() => Err(OrderError::Scheduled(named)),
                Some(agent) if !agent.can_drain => Err(OrderError::CannotDrain(named)),
                _ => Ok(Some(Step::Serve(Service::Draining(config)))),
            },
        }
    }

    pub(super) fn put_in_service(&mut self, id: &AgentId, service: Service) {
        let (standing, former) = match service {
            Service::Full => ("reactivated", self.agents.services.swap_remove(id)),
            Service::Deactivated => ("deactivated", self.agents.services.insert(id.clone(), service)),
            Service::Draining(_) => ("draining", self.agents.services.insert(id.clone(), service)),
            Service::Drained(_) => ("drained", self.agents.services.insert(id.clone(), service)),
        };
        tracing::info!("agent {id} is {standing}");
        let Some(agent) = self.agents.known.get_mut(id) else { return };
        if service == Service::Full {
            agent.drain_started = None;
        }
        self.order_drain(id);
        if former.is_none() || service == Service::Full {
            self.rescind_all_on(id);
            self.restate(id);
            self.send_inverse_offers(id);
        }
    }

    /// Tells an agent to drain, if it is to.
    pub(super) fn order_drain(&mut self, id: &AgentId) {
        let (now, Service::Draining(config)) = (self.now(), self.agents.service_of(id)) else { return };
        self.agents.known[id].drain_started.get_or_insert(now);
        if self.agents.known[id].can_drain {
            self.agents.send(id, ToAgent::Drain(config));
        }
    }

    /// By a message, because the caller may be half way through a change to the agent's books.
    pub(crate) fn check_if_drained(&self, id: &AgentId) {
        if matches!(self.agents.service_of(id), Service::Draining(_)) {
            self.cx.pid().tell(CheckIfDrained(id.clone()));
        }
    }
}

impl Handle<CheckIfDrained> for Master {
    fn handle(&mut self, CheckIfDrained(id): CheckIfDrained) {
        let is_empty =
            self.agents.known.get(&id).is_some_and(|agent| {
                agent.tasks.is_empty() && agent.abandoned.is_empty() && agent.operations.is_empty()
            });
        if let Service::Draining(config) = self.agents.service_of(&id)
            && is_empty
            && !self.agents.is_changing(&id)
        {
            let step =
                if config.mark_gone() { Step::MarkGone(self.now()) } else { Step::Serve(Service::Drained(config)) };
            self.record(&id, step);
        }
    }
}

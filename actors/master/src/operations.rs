//! Operations after they have been accepted: their feedback, and those that an operator asks for.

use process::{Handle, message};
use protocol::authorization::Approver;
use protocol::ids::OperationId;
use protocol::link::ToAgent;
use protocol::operation::{Conversion, Operation, OperationKey};
use protocol::v1::scheduler::event::{self, Type};
use protocol::v1::scheduler::{Event, call};
use protocol::v1::{self, OperationState, OperationStatus};
use protocol::{AgentId, FrameworkId, Resources, tags};

use crate::Master;
use crate::accept::{OperationError, Site, convert};
use crate::agents::Absence;
use crate::frameworks::{FrameworkState, event_of};

/// An operator's RESERVE_RESOURCES and its like. Offers that hold what it needs are rescinded.
pub struct Operate(pub AgentId, pub v1::offer::Operation, pub Approver);
message!(Operate => Result<(), OperateError>, about |it| tags!(it.0));

#[derive(Debug, thiserror::Error)]
pub enum OperateError {
    #[error("agent {0} is not known")]
    UnknownAgent(AgentId),
    #[error("the operation is not valid: {0}")]
    Invalid(OperationError),
    #[error("the ACLs do not allow this")]
    Unauthorized,
    #[error("agent {0} is disconnected")]
    Disconnected(AgentId),
    #[error("the operation needs {needed:?}, but only {unused:?} is not in use")]
    NotFree { needed: Resources, unused: Resources },
}

impl Handle<Operate> for Master {
    fn handle(&mut self, Operate(id, info, approver): Operate) -> Result<(), OperateError> {
        let agent = self.agents.known.get(&id).ok_or_else(|| OperateError::UnknownAgent(id.clone()))?;
        let in_use = self.in_use_on(&id);
        let site = Site { author: None, approver: &approver, total: &agent.total, in_use: &|| in_use.clone() };
        let conversion = convert(&info, &site).map_err(|error| match error {
            OperationError::Unauthorized => OperateError::Unauthorized,
            _ => OperateError::Invalid(error),
        })?;
        let unused = agent.total.clone() - &in_use;
        if !unused.contains(&conversion.consumed) {
            return Err(OperateError::NotFree { needed: conversion.consumed, unused: approver.visible(&unused) });
        }
        if !self.agents.is_connected(&id) {
            return Err(OperateError::Disconnected(id));
        }
        let (mut wanted, shared) = (conversion.consumed.clone(), conversion.consumed.filter(|kind| kind.shared));
        for offer in agent.offers.clone() {
            let helps = (wanted.clone() + &shared).intersection(&self.offers[&offer].resources);
            if !helps.is_empty() {
                wanted -= &helps;
                self.rescind(&offer);
            }
        }
        let agent = &mut self.agents.known[&id];
        agent.total = agent.total.clone() - &conversion.consumed + &conversion.converted;
        self.start_operation(None, &id, info, conversion);
        self.restate(&id);
        Ok(())
    }
}

impl FrameworkState {
    pub fn send_operation_status(&self, status: OperationStatus) {
        let update = Some(event::UpdateOperationStatus { status });
        self.send(Event { update_operation_status: update, ..event_of(Type::UpdateOperationStatus) });
    }
}

impl Master {
    /// All of an agent that is neither free nor on offer.
    pub(crate) fn in_use_on(&self, id: &AgentId) -> Resources {
        let agent = &self.agents.known[id];
        let tasks = agent.tasks.iter().map(|(framework, task)| &self.frameworks[framework].tasks[task].task);
        let others = agent.live_executors().fold(agent.withheld(), |in_use, executor| in_use + &executor.resources);
        tasks.fold(others, |in_use, task| in_use + &crate::tasks::held_by(task))
    }

    pub(crate) fn start_operation(
        &mut self,
        by: Option<&FrameworkId>,
        agent_id: &AgentId,
        info: v1::offer::Operation,
        conversion: Conversion,
    ) {
        let framework = by.map(|id| self.frameworks[id].framework.clone());
        let operation = Operation {
            key: self.cx.node().uuid(),
            framework,
            agent_id: agent_id.clone(),
            info,
            conversion,
            outcome: None,
        };
        self.agents.send(agent_id, ToAgent::Apply(Box::new(operation.clone())));
        self.add_operation(operation);
    }

    fn add_operation(&mut self, operation: Operation) {
        if let Some((framework, id)) = operation.listener()
            && let Some(state) = self.frameworks.get_mut(&framework.id)
        {
            state.operations.insert(id.clone(), (operation.agent_id.clone(), operation.key));
        }
        self.agents.known[&operation.agent_id].operations.insert(operation.key, operation);
    }

    fn take_operation(&mut self, agent_id: &AgentId, key: OperationKey) -> Option<Operation> {
        let operation = self.agents.known[agent_id].operations.remove(&key)?;
        self.check_if_drained(agent_id);
        if let Some((framework, id)) = operation.listener()
            && let Some(state) = self.frameworks.get_mut(&framework.id)
            && state.operations.get(id).is_some_and(|(_, own)| *own == key)
        {
            state.operations.swap_remove(id);
        }
        Some(operation)
    }

    fn listener_of(&self, operation: &Operation) -> Option<&FrameworkState> {
        self.frameworks.get(&operation.listener()?.0.id)
    }

    /// It is sent again until it is acknowledged, which we do ourselves if no framework will.
    pub(crate) fn operation_ended(&mut self, agent_id: &AgentId, ended: Operation) {
        self.counters.count("messages_operation_status_update");
        let agent = &mut self.agents.known[agent_id];
        let Some(known) = agent.operations.get_mut(&ended.key).filter(|_| ended.outcome.is_some()) else {
            return self.counters.count("invalid_operation_status_updates");
        };
        self.counters.count("valid_operation_status_updates");
        let (was_holding, was_pending) = (!known.held().is_empty(), known.outcome.is_none());
        (known.outcome, known.conversion.converted) = (ended.outcome, ended.conversion.converted);
        let operation = known.clone();
        if was_holding {
            if operation.latest_status().state() == OperationState::OperationFinished
                && let Some(total) = operation.conversion.apply(&agent.total)
            {
                agent.total = total;
            }
            self.restate(agent_id);
        }
        if was_pending {
            self.count_operation(&operation.info, operation.latest_status().state());
        }
        match self.listener_of(&operation) {
            Some(state) => state.send_operation_status(operation.latest_status()),
            None => self.settle_operation(agent_id, operation.key),
        }
    }

    fn settle_operation(&mut self, agent_id: &AgentId, key: OperationKey) {
        self.take_operation(agent_id, key);
        self.agents.send(agent_id, ToAgent::AcknowledgeOperation(key));
    }

    pub(crate) fn acknowledge_operation(
        &mut self,
        framework_id: &FrameworkId,
        call: &call::AcknowledgeOperationStatus,
    ) {
        let home = self.frameworks[framework_id].operations.get(&call.operation_id).cloned();
        let fits = |(agent_id, key): &(AgentId, OperationKey)| {
            let uuid =
                self.agents.known[agent_id].operations[key].outcome.as_ref().and_then(|status| status.uuid.as_ref());
            self.agents.is_connected(agent_id)
                && call.agent_id.as_ref() == Some(agent_id)
                && uuid.is_some_and(|uuid| uuid.value == call.uuid)
        };
        match home.filter(fits) {
            Some((agent_id, key)) => {
                self.counters.count("valid_operation_status_update_acknowledgements");
                self.settle_operation(&agent_id, key);
            }
            None => self.counters.count("invalid_operation_status_update_acknowledgements"),
        }
    }

    /// Answers for each operation named, or with none named for every one that is known.
    pub(crate) fn reconcile_operations(
        &self,
        framework_id: &FrameworkId,
        asked: Vec<call::reconcile_operations::Operation>,
    ) {
        let state = &self.frameworks[framework_id];
        let known = |id: &OperationId| {
            let (agent_id, key) = state.operations.get(id)?;
            Some(OperationStatus { uuid: None, ..self.agents.known[agent_id].operations[key].latest_status() })
        };
        if asked.is_empty() {
            state.operations.keys().filter_map(known).for_each(|status| state.send_operation_status(status));
        }
        for call::reconcile_operations::Operation { operation_id, agent_id, resource_provider_id } in asked {
            let guess = match agent_id.as_ref().and_then(|id| self.agents.absent.get(id)) {
                Some(Absence::Awaited { .. }) => OperationState::OperationRecovering,
                Some(Absence::Unreachable { .. }) => OperationState::OperationUnreachable,
                Some(Absence::Gone { .. }) => OperationState::OperationGoneByOperator,
                None => OperationState::OperationUnknown,
            };
            let unknown = OperationStatus {
                operation_id: Some(operation_id.clone()),
                state: guess.into(),
                agent_id,
                resource_provider_id,
                ..Default::default()
            };
            state.send_operation_status(known(&operation_id).unwrap_or(unknown));
        }
    }

    /// Takes an agent's word for its operations. One that it does not have never reached it.
    pub(crate) fn adopt_operations(&mut self, agent_id: &AgentId, reported: Vec<Operation>) {
        self.give_up_operations(agent_id, OperationState::OperationDropped, |key| {
            reported.iter().all(|own| own.key != key)
        });
        for operation in reported {
            // A second with the same key would leave the first's framework with an operation that no agent has.
            if !self.agents.known[agent_id].operations.contains_key(&operation.key) {
                self.add_operation(Operation { agent_id: agent_id.clone(), ..operation });
            }
        }
    }

    /// Takes all of an agent's operations out of the books, and reports `state` for the pending ones that `is_lost`.
    pub(crate) fn give_up_operations(
        &mut self,
        agent_id: &AgentId,
        state: OperationState,
        is_lost: impl Fn(OperationKey) -> bool,
    ) {
        for key in self.agents.known[agent_id].operations.keys().copied().collect::<Vec<_>>() {
            let lost =
                self.take_operation(agent_id, key).filter(|operation| operation.outcome.is_none() && is_lost(key));
            lost.as_ref().inspect(|operation| self.count_operation(&operation.info, state));
            if let Some(operation) = lost
                && let Some(listener) = self.listener_of(&operation)
            {
                listener.send_operation_status(operation.status(state, None));
            }
        }
    }
}

//! ACCEPT: checks the offers, folds the operations over them, and carries out the resulting plan.

mod assign;
mod check_rules;
mod convert;
mod create;
mod create_disk;
mod destroy;
mod destroy_disk;
mod grow_volume;
mod launch;
mod launch_group;
mod plan;
mod reserve;
mod shrink_volume;
mod task_rules;
#[cfg(test)]
mod tests;
mod unreserve;

use std::fmt::Display;
use std::time::Duration;

use allocator::messages::{Accepted, AgentChange, Holder};
use process::Set;
use process::trace::Outcome;
use protocol::authorization::Approver;
use protocol::metrics::tasks_in;
use protocol::v1::offer::Operation;
use protocol::v1::offer::operation::Type;
use protocol::v1::scheduler::call;
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{OperationState, OperationStatus, TaskState, TaskStatus};
use protocol::{AgentId, FrameworkId, OfferId, Resources, TaskId, tags};

pub use self::convert::{OperationError, Site, convert};
use self::plan::{IdUse, Plan, Scene, Step, TaskRefusal};
use crate::Master;
use crate::offers::refusal;

#[derive(Debug, thiserror::Error)]
enum OfferError {
    #[error("No offers specified")]
    None,
    #[error("Offer {0} is no longer valid")]
    Unknown(OfferId),
    #[error("Offer {0} is named twice")]
    Repeated(OfferId),
    #[error("Offers accepted together must be from one agent, and for one role")]
    Mixed,
}

impl Master {
    pub(crate) fn accept(
        &mut self,
        framework_id: &FrameworkId,
        call::Accept { offer_ids, operations, filters }: call::Accept,
    ) {
        let holder = match self.common_holder(framework_id, &offer_ids) {
            Ok(holder) => holder,
            Err(error) => return self.refuse_offers(framework_id, &offer_ids, operations, &error),
        };
        let offers: Vec<_> = offer_ids.iter().filter_map(|id| self.take_offer(id)).collect();
        let offered: Resources = offers.iter().map(|offer| &offer.resources).sum();

        let (state, agent_id) = (&self.frameworks[framework_id], &holder.agent_id);
        state.count_offers("accepted", offers.len());
        operations.iter().for_each(|operation| state.count("operations", operation.r#type().as_str_name()));
        let scene = Scene {
            approver: &Approver::of_framework(&self.config.acls, &state.framework),
            framework: &state.framework,
            holder: &holder,
            total: &self.agents.known[agent_id].total,
            executors: Some(&self.agents.known[agent_id])
                .filter(|agent| agent.runs_executors)
                .map(|agent| &agent.executors),
            in_use: &|| self.in_use_on(agent_id),
            id_use: &|id| self.id_use(&holder, id),
            is_operation_id_taken: &|id| state.operations.contains_key(id),
        };
        let plan = Plan::fold(&scene, &offered, operations);
        let (declined, withheld_before) = (plan.untouched(&offered), self.agents.known[agent_id].withheld());
        plan.steps.into_iter().for_each(|step| self.carry_out(&holder, step));

        let agent = &mut self.agents.known[agent_id];
        let change = AgentChange { total: plan.total, withheld: agent.withheld() };
        let change = Some(change).filter(|change| change.total != agent.total || change.withheld != withheld_before);
        if let Some(change) = &change {
            agent.total = change.total.clone();
            // Any other offer with a copy of a shared volume that is gone now.
            let stale: Vec<_> =
                agent.offers.iter().filter(|id| !change.total.contains(&self.offers[*id].resources)).cloned().collect();
            stale.iter().for_each(|offer| self.rescind(offer));
        }
        self.allocator.tell(Accepted { holder, offered, used: plan.used, change, declined, refuse: refusal(filters) });
    }

    fn carry_out(&mut self, Holder { framework_id, agent_id, .. }: &Holder, step: Step) {
        match step {
            Step::Launch(task, command, container) => {
                self.cx.clone().part("launch", tags!(framework_id, task.id, agent_id), || {
                    self.launch(task, command, container);
                    Outcome::Done
                })
            }
            Step::Assign(assignment) => self.assign(assignment),
            Step::RefuseTask(refusal) => self.refuse_task(framework_id, refusal),
            Step::Apply(info, conversion) => self.start_operation(Some(framework_id), agent_id, info, conversion),
            Step::RefuseOperation(info, error) => self.refuse_operation(framework_id, Some(agent_id), &info, &error),
        }
    }

    /// Only an operation that has an id can be answered. The log has the reason either way.
    fn refuse_operation(
        &self,
        framework_id: &FrameworkId,
        agent_id: Option<&AgentId>,
        info: &Operation,
        cause: &dyn Display,
    ) {
        let message = format!("{} was dropped: {cause}", info.r#type().as_str_name());
        tracing::warn!("an operation of framework {framework_id}: {message}");
        self.count_operation(info, OperationState::OperationError);
        if info.id.is_some() {
            let (operation_id, state) = (info.id.clone(), OperationState::OperationError.into());
            let status = OperationStatus {
                operation_id,
                state,
                message: Some(message),
                agent_id: agent_id.cloned(),
                ..Default::default()
            };
            self.frameworks[framework_id].send_operation_status(status);
        }
    }

    fn common_holder(&self, framework_id: &FrameworkId, ids: &[OfferId]) -> Result<Holder, OfferError> {
        let (mut seen, mut common) = (Set::default(), None);
        for id in ids {
            let offer = self.offers.get(id).filter(|offer| offer.holder.framework_id == *framework_id);
            let holder = &offer.ok_or_else(|| OfferError::Unknown(id.clone()))?.holder;
            if !seen.insert(id) {
                return Err(OfferError::Repeated(id.clone()));
            }
            if *common.get_or_insert(holder) != holder {
                return Err(OfferError::Mixed);
            }
        }
        common.cloned().ok_or(OfferError::None)
    }

    /// Nothing of the call is done. Those of its offers that were good go back, with no filter.
    fn refuse_offers(
        &mut self,
        framework_id: &FrameworkId,
        ids: &[OfferId],
        operations: Vec<Operation>,
        error: &OfferError,
    ) {
        for id in ids {
            if self.frameworks[framework_id].offers.contains(id) {
                self.return_offer(id, Duration::ZERO);
            }
        }
        let message = format!("Task launched with invalid offers: {error}");
        let (launches, others): (Vec<_>, _) =
            operations.into_iter().partition(|each| matches!(each.r#type(), Type::Launch | Type::LaunchGroup));
        others.iter().for_each(|info| self.refuse_operation(framework_id, None, info, error));
        for info in launches.into_iter().flat_map(launch::tasks_of) {
            self.refuse_task(
                framework_id,
                TaskRefusal::new(&info, TaskState::TaskDropped, Reason::InvalidOffers, &message),
            );
        }
    }

    fn id_use(&self, holder: &Holder, id: &TaskId) -> IdUse {
        let state = &self.frameworks[&holder.framework_id];
        if state.tasks.contains_key(id) || state.unreachable_tasks.contains_key(id) {
            IdUse::Live
        } else if self.agents.known[&holder.agent_id].abandoned.contains_key(&(holder.framework_id.clone(), id.clone()))
        {
            IdUse::Dying
        } else {
            IdUse::Free
        }
    }

    fn refuse_task(&mut self, framework_id: &FrameworkId, refusal: TaskRefusal) {
        let TaskRefusal { task_id, agent_id, state, reason, message } = refusal;
        tracing::warn!("refused task {:?} of framework {framework_id}: {message}", task_id.as_str());
        self.cx.part("launch", tags!(framework_id, task_id), || Some(message.clone()).into());
        let framework = &self.frameworks[framework_id];
        let state = framework.framework.capabilities.understood(state);
        let status = TaskStatus::new(task_id, state, Source::Master, self.now()).because(reason, message);
        self.count_end(framework_id, &status);
        framework.send_update(TaskStatus { agent_id: Some(agent_id), ..status });
        self.counters.count(tasks_in(state));
    }
}

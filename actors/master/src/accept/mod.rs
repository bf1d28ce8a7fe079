//! ACCEPT: checks the offers, folds the operations over them, and carries out the resulting plan.

mod launch;
mod plan;

use std::time::Duration;

use allocator::messages::{Accepted, Holder};
use process::Set;
use process::trace::Outcome;
use protocol::metrics::tasks_in;
use protocol::v1::offer::Operation;
use protocol::v1::offer::operation::Type;
use protocol::v1::scheduler::call;
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{TaskState, TaskStatus};
use protocol::{FrameworkId, OfferId, Resources, TaskId, tags};

use self::plan::{IdUse, Plan, Scene, Step, TaskRefusal};
use crate::offers::refusal;
use crate::{CallError, Master};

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
    pub(crate) fn accept(&mut self, framework_id: &FrameworkId, accept: call::Accept) -> Result<(), CallError> {
        let call::Accept { offer_ids, operations, filters } = accept;
        if let Some(other) =
            operations.iter().map(Operation::r#type).find(|kind| !matches!(kind, Type::Launch | Type::LaunchGroup))
        {
            return Err(CallError::Unsupported(other.as_str_name()));
        }
        let holder = match self.common_holder(framework_id, &offer_ids) {
            Ok(holder) => holder,
            Err(error) => return Ok(self.refuse_offers(framework_id, &offer_ids, operations, &error)),
        };
        let offers: Vec<_> = offer_ids.iter().filter_map(|id| self.take_offer(id)).collect();
        let offered: Resources = offers.iter().map(|offer| &offer.resources).sum();

        let id_use = |id: &TaskId| self.id_use(&holder, id);
        let Plan { steps, used, remaining, .. } =
            Plan::fold(&Scene { holder: &holder, id_use: &id_use }, &offered, operations);
        self.allocator.tell(Accepted {
            holder,
            offered,
            used,
            total: None,
            declined: remaining,
            refuse: refusal(filters),
        });
        let cx = self.cx.clone();
        for step in steps {
            match step {
                Step::Launch(task, command) => cx.part("launch", tags!(framework_id, task.id, task.agent_id), || {
                    self.launch(task, command);
                    Outcome::Done
                }),
                Step::RefuseTask(refusal) => self.refuse_task(framework_id, refusal),
            }
        }
        Ok(())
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
        for info in operations.into_iter().flat_map(launch::tasks_of) {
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
        framework.send_update(TaskStatus { agent_id: Some(agent_id), ..status });
        self.counters.count(tasks_in(state));
    }
}

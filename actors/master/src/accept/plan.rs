//! What one ACCEPT will do, worked out as a fold over its operations. Nothing here touches an actor.

use std::sync::Arc;

use allocator::messages::Holder;
use process::{Map, Set};
use protocol::authorization::Approver;
use protocol::ids::OperationId;
use protocol::link::Assignment;
use protocol::operation::{Conversion, is_speculative};
use protocol::v1::offer::Operation;
use protocol::v1::offer::operation::Type;
use protocol::v1::task_status::Reason;
use protocol::v1::{self, TaskState};
use protocol::{AgentId, Executor, ExecutorId, Framework, Resources, Task, TaskId};

use super::convert::{self, OperationError, Site};
use super::task_rules::TaskError;
use super::{launch, launch_group};
use crate::executors::Executors;

/// What the operations are checked against.
pub struct Scene<'a> {
    pub framework: &'a Framework,
    pub approver: &'a Approver,
    pub holder: &'a Holder,
    pub total: &'a Resources,
    /// `None` if the agent cannot run any.
    pub executors: Option<&'a Executors>,
    /// What the agent's tasks hold, also those that are being killed. Only a DESTROY asks.
    pub in_use: &'a dyn Fn() -> Resources,
    pub id_use: &'a dyn Fn(&TaskId) -> IdUse,
    pub is_operation_id_taken: &'a dyn Fn(&OperationId) -> bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdUse {
    Free,
    Live,
    /// A task of this id was written off, and its agent has yet to kill it.
    Dying,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// What the next operation can draw on. A speculative one converts it at once.
    pub remaining: Resources,
    /// One copy of each shared volume. A launch leaves it here, so that several tasks can use it.
    pub remaining_shared: Resources,
    /// What GROW_VOLUME and SHRINK_VOLUME have made, which no later operation of the call can use.
    pub resized: Resources,
    /// What tasks and their new executors have taken.
    pub used: Resources,
    /// The agent's total, as the operations so far have converted it.
    pub total: Resources,
    pub launched: Set<TaskId>,
    /// Those that have been given a task.
    pub executors: Map<ExecutorId, Arc<Executor>>,
    pub operation_ids: Set<OperationId>,
}

pub enum Step {
    Launch(Task, v1::CommandInfo, Option<Box<v1::ContainerInfo>>),
    Assign(Box<Assignment>),
    RefuseTask(TaskRefusal),
    Apply(Operation, Conversion),
    RefuseOperation(Operation, OperationError),
}

pub struct TaskRefusal {
    pub task_id: TaskId,
    pub agent_id: AgentId,
    pub state: TaskState,
    pub reason: Reason,
    pub message: String,
}

impl TaskRefusal {
    pub fn new(info: &v1::TaskInfo, state: TaskState, reason: Reason, message: impl ToString) -> Self {
        Self {
            task_id: info.task_id.clone(),
            agent_id: info.agent_id.clone(),
            state,
            reason,
            message: message.to_string(),
        }
    }
}

impl Plan {
    /// An operation that cannot apply is dropped whole, and the rest go on.
    pub fn fold(scene: &Scene<'_>, offered: &Resources, operations: Vec<Operation>) -> Self {
        let remaining_shared = scene.total.filter(|kind| kind.shared).intersection(offered);
        let start =
            Self { remaining: offered.clone(), remaining_shared, total: scene.total.clone(), ..Self::default() };
        operations.into_iter().fold(start, |mut plan, operation| {
            match operation.r#type() {
                Type::Launch => launch::apply(&mut plan, scene, operation),
                Type::LaunchGroup => launch_group::apply(&mut plan, scene, operation),
                _ => {
                    let step = match plan.convert(scene, &operation) {
                        Ok(conversion) => Step::Apply(operation, conversion),
                        Err(error) => Step::RefuseOperation(operation, error),
                    };
                    plan.steps.push(step);
                }
            }
            plan
        })
    }

    /// Takes every part or none. They go one by one, because a sum would hide a port that two of them name.
    pub fn take<'a>(&mut self, parts: impl IntoIterator<Item = &'a Resources>) -> Result<(), TaskError> {
        let (mut remaining, mut used) = (self.remaining.clone(), self.used.clone());
        for wanted in parts {
            let left = remaining.filter(|kind| !kind.shared) + &self.remaining_shared;
            if !left.contains(wanted) {
                return Err(TaskError::Exceeds { wanted: wanted.clone(), left });
            }
            remaining -= wanted;
            used += wanted;
        }
        (self.remaining, self.used) = (remaining, used);
        Ok(())
    }

    /// For a task whose resources have been taken.
    pub fn stage(&mut self, info: &v1::TaskInfo, resources: Resources, scene: &Scene<'_>) -> Task {
        self.launched.insert(info.task_id.clone());
        Task::staging(info, scene.holder.framework_id.clone(), scene.holder.role.clone(), resources)
    }

    pub fn refuse(&mut self, info: &v1::TaskInfo, reason: Reason, error: &TaskError) {
        let reason = match (error.is_unauthorized(), reason) {
            (true, Reason::TaskGroupInvalid) => Reason::TaskGroupUnauthorized,
            (true, _) => Reason::TaskUnauthorized,
            (false, reason) => reason,
        };
        self.steps.push(Step::RefuseTask(TaskRefusal::new(info, error.state(), reason, error)));
    }

    /// The part of the remainder that is as it was offered. Only that is declined; what was converted is not.
    pub fn untouched(&self, offered: &Resources) -> Resources {
        (self.remaining.clone() + &self.resized).intersection(offered)
    }

    fn convert(&mut self, scene: &Scene<'_>, operation: &Operation) -> Result<Conversion, OperationError> {
        let is_taken = |id: &OperationId| (scene.is_operation_id_taken)(id) || self.operation_ids.contains(id);
        convert::require(
            !operation.id.as_ref().is_some_and(is_taken),
            "its id is that of an operation which is not yet acknowledged",
        )?;
        let in_use = || (scene.in_use)() + &self.used;
        let author = Some((scene.framework, &scene.holder.role));
        let site = Site { author, approver: scene.approver, total: &self.total, in_use: &in_use };
        let conversion = convert::convert(operation, &site)?;
        let Conversion { consumed, converted } = &conversion;
        if !self.remaining.contains(consumed) {
            return Err(OperationError::Lacks { needed: consumed.clone(), left: self.remaining.clone() });
        }

        self.remaining -= consumed;
        // Offers that are accepted together may each have had a copy of a shared volume that is now gone.
        self.remaining = self.remaining.filter(|kind| !kind.shared || !consumed.any(|gone| gone == kind));
        self.remaining_shared = self.remaining_shared.clone() - consumed + &converted.filter(|kind| kind.shared);
        match operation.r#type() {
            Type::GrowVolume | Type::ShrinkVolume => self.resized += converted,
            _ => self.remaining += converted,
        }
        if is_speculative(operation.r#type()) {
            self.total = self.total.clone() - consumed + converted;
        }
        self.operation_ids.extend(operation.id.clone());
        Ok(conversion)
    }
}

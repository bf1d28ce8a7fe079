//! What one ACCEPT will do, worked out as a fold over its operations. Nothing here touches an actor.

use allocator::messages::Holder;
use process::Set;
use protocol::v1::offer::Operation;
use protocol::v1::task_status::Reason;
use protocol::v1::{self, TaskState};
use protocol::{AgentId, Resources, Task, TaskId};

use super::launch;

/// What the operations are checked against.
pub struct Scene<'a> {
    pub holder: &'a Holder,
    pub id_use: &'a dyn Fn(&TaskId) -> IdUse,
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
    /// What the next operation can draw on.
    pub remaining: Resources,
    pub used: Resources,
    pub launched: Set<TaskId>,
}

pub enum Step {
    Launch(Task, v1::CommandInfo),
    RefuseTask(TaskRefusal),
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
    pub fn fold(scene: &Scene<'_>, offered: &Resources, operations: Vec<Operation>) -> Self {
        let mut plan = Self { remaining: offered.clone(), ..Self::default() };
        operations.into_iter().for_each(|operation| launch::apply(&mut plan, scene, operation));
        plan
    }
}

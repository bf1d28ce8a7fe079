//! RECONCILE: what the master can say about a task, whether or not it knows it.

use protocol::v1::scheduler::call::reconcile;
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{TaskState, TaskStatus};
use protocol::{FrameworkId, Task};

use crate::Master;
use crate::agents::Absence;
use crate::frameworks::FrameworkState;

impl Master {
    /// Answers for each task named, or with none named for every task that is known.
    pub(crate) fn reconcile(&self, framework_id: &FrameworkId, tasks: Vec<reconcile::Task>) {
        let state = &self.frameworks[framework_id];
        if tasks.is_empty() {
            state.tasks.values().for_each(|live| state.send_update(self.latest_status(&live.task)));
        }
        for task in tasks {
            let known = state.tasks.get(&task.task_id).map(|live| self.latest_status(&live.task));
            if let Some(status) = known.or_else(|| self.status_of_unknown(state, task)) {
                state.send_update(status);
            }
        }
    }

    /// Never runs ahead of the task's own updates, so that the framework sees its states in order.
    pub(crate) fn latest_status(&self, task: &Task) -> TaskStatus {
        let last = task.statuses.last().cloned().unwrap_or_default();
        let status = task.status(task.reported_state(), Source::Master, self.now());
        TaskStatus {
            healthy: last.healthy,
            check_status: last.check_status,
            container_status: last.container_status,
            ..status.because(Reason::Reconciliation, "Reconciliation: Latest task state")
        }
    }

    /// `None` while an agent that may have the task has yet to come back from a restart of the master.
    fn status_of_unknown(
        &self,
        framework: &FrameworkState,
        reconcile::Task { task_id, agent_id }: reconcile::Task,
    ) -> Option<TaskStatus> {
        let agent_id = agent_id.or_else(|| Some(framework.unreachable_tasks.get(&task_id)?.agent_id.clone()));
        let absence = agent_id.as_ref().and_then(|id| self.agents.absent.get(id));
        let (state, since, message) = match (&agent_id, absence) {
            (_, Some(Absence::Awaited { .. })) => return None,
            (None, _) if self.agents.are_any_awaited() => return None,
            (_, Some(Absence::Unreachable { since, .. })) => {
                (TaskState::TaskUnreachable, Some(*since), "Task is unreachable")
            }
            (_, Some(Absence::Gone { .. })) => (TaskState::TaskGoneByOperator, None, "Task is gone"),
            (Some(id), None) if self.agents.known.contains_key(id) => {
                (TaskState::TaskGone, None, "Task is unknown to the agent")
            }
            (_, None) => (TaskState::TaskUnknown, None, "Task is unknown"),
        };
        let status =
            TaskStatus::new(task_id, framework.framework.capabilities.understood(state), Source::Master, self.now());
        let status = status.because(Reason::Reconciliation, format!("Reconciliation: {message}"));
        Some(TaskStatus { agent_id, unreachable_time: since.map(Into::into), ..status })
    }
}

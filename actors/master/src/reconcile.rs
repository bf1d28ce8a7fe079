//! RECONCILE: what the master can say about a task, whether or not it knows it.

use protocol::v1::scheduler::call::reconcile;
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{TaskState, TaskStatus};
use protocol::{FrameworkId, Status, Task, TaskKey};

use crate::Master;
use crate::agents::Absence;
use crate::frameworks::FrameworkState;
use crate::tasks::Kill;

/// How many kills of one framework may wait for agents to come back. Any more are dropped, as Mesos drops them all.
const MAX_WAITING_KILLS: usize = 100_000;

impl Master {
    /// Answers with what is known of the task. If nothing can be yet, the kill waits for the task or for a verdict.
    pub(crate) fn kill_unknown(&mut self, framework_id: &FrameworkId, task: reconcile::Task, kill: Kill) {
        let verdict = self.status_of_unknown(&self.frameworks[framework_id], task.clone());
        let state = &mut self.frameworks[framework_id];
        match verdict {
            Some(status) => state.send_update(status),
            None if state.waiting_kills.len() < MAX_WAITING_KILLS => {
                state.waiting_kills.insert(task.task_id, (task.agent_id, kill));
            }
            None => {}
        }
    }

    /// For a task that an agent has just brought.
    pub(crate) fn resume_kill(&mut self, key: &TaskKey) {
        let state = &mut self.frameworks[&key.0];
        let Some((named, kill)) = state.waiting_kills.swap_remove(&key.1) else { return };
        let live = &mut state.tasks[&key.1];
        if named.is_none_or(|named| named == live.task.agent_id) {
            self.agents.send(&live.task.agent_id, live.kill.insert(Box::new(kill)).message(key.clone()));
        }
    }

    /// Answers the kills that need wait no longer, and whose tasks have not come back.
    pub(crate) fn answer_waiting_kills(&mut self) {
        let waiting = self.frameworks.iter_mut().flat_map(|(id, state)| {
            std::mem::take(&mut state.waiting_kills).into_iter().map(move |kill| (id.clone(), kill))
        });
        for (framework_id, (task_id, (agent_id, kill))) in waiting.collect::<Vec<_>>() {
            // The framework may have used the id again since.
            if !self.frameworks[&framework_id].tasks.contains_key(&task_id) {
                self.kill_unknown(&framework_id, reconcile::Task { task_id, agent_id }, kill);
            }
        }
    }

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
        let last = task.statuses.last().map(Status::to_wire).unwrap_or_default();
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

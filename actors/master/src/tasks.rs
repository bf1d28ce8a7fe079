//! Tasks: their updates and acknowledgements, kills, and the ways in which the master gives one up.
//!
//! A task holds its resources exactly as long as its state is not terminal. That changes in [`Master::end_task`] and
//! nowhere else, so resources return once.

use std::sync::Arc;
use std::time::Duration;

use allocator::messages::{Freed, Holder};
use protocol::link::{RunTask, ToAgent};
use protocol::metrics::tasks_in;
use protocol::v1::scheduler::call;
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{self, TaskState, TaskStatus};
use protocol::{AgentId, FrameworkId, Resources, Role, Task, TaskKey};

use crate::agents::AgentState;
use crate::frameworks::FrameworkState;
use crate::{Change, Master, push_bounded};

pub struct LiveTask {
    pub task: Arc<Task>,
    /// Kept, because the link to the agent may lose it.
    pub kill: Option<Box<Kill>>,
}

#[derive(Clone, Copy)]
pub struct Kill {
    pub grace: Option<Duration>,
}

impl Kill {
    pub fn message(self, (framework_id, task_id): TaskKey) -> ToAgent {
        ToAgent::Kill { framework_id, task_id, grace: self.grace }
    }
}

pub fn holder_of(task: &Task) -> Holder {
    Holder { framework_id: task.framework_id.clone(), role: task.role.clone(), agent_id: task.agent_id.clone() }
}

/// What a task holds, which is nothing once it has ended.
pub fn held_by(task: &Task) -> Resources {
    if task.state.is_terminal() { Resources::default() } else { task.resources.clone() }
}

impl Master {
    pub(crate) fn live_task(&mut self, (framework_id, task_id): &TaskKey) -> Option<&mut LiveTask> {
        self.frameworks.get_mut(framework_id)?.tasks.get_mut(task_id)
    }

    /// An agent speaks only for its own tasks.
    pub(crate) fn task_on(&mut self, agent_id: &AgentId, key: &TaskKey) -> Option<&mut LiveTask> {
        self.live_task(key).filter(|live| live.task.agent_id == *agent_id)
    }

    /// What each task and each executor holds, and in which role.
    pub(crate) fn uses(&self) -> impl Iterator<Item = (&Role, &Resources)> {
        let tasks = self.frameworks.values().flat_map(|state| state.tasks.values()).map(|live| &live.task);
        let executors = self.agents.known.values().flat_map(AgentState::live_executors);
        tasks
            .filter(|task| !task.state.is_terminal())
            .map(|task| (&task.role, &task.resources))
            .chain(executors.map(|executor| (&executor.role, &executor.resources)))
    }

    pub(crate) fn add_task(&mut self, mut task: Task) {
        let (agent, state) = (&mut self.agents.known[&task.agent_id], &mut self.frameworks[&task.framework_id]);
        // It has come with copies of its own of what many tasks can share.
        task.framework_id = state.framework.id.clone();
        task.agent_id = agent.host.info.id.clone().unwrap_or(task.agent_id);
        task.role = state.framework.roles.get(&task.role).cloned().unwrap_or(task.role);
        task.share_copies();

        let task = Arc::new(task);
        agent.tasks.insert(task.key());
        state.unreachable_tasks.shift_remove(&task.id);
        state.tasks.insert(task.id.clone(), LiveTask { task: task.clone(), kill: None });
        state.census.add(&task);
        self.announce_task(Change::TaskAdded, &task);
    }

    /// The one way in which the state of a task in the books changes.
    fn advance(&mut self, (framework_id, task_id): &TaskKey, state: TaskState) -> &mut Arc<Task> {
        let FrameworkState { tasks, census, .. } = &mut self.frameworks[framework_id];
        let task = &mut tasks[task_id].task;
        census.remove(task);
        Arc::make_mut(task).advance(state);
        census.add(task);
        task
    }

    /// For a task whose history has just had a new status.
    pub(crate) fn note_status(&mut self, task: &Arc<Task>) {
        let is_end = |state: TaskState| state.is_terminal() || state == TaskState::TaskUnreachable;
        if let Some(end) = task.statuses.last().filter(|status| is_end(status.state())) {
            self.count_end(&task.framework_id, &end.to_wire());
        }
        self.announce_task(Change::TaskUpdated, task);
    }

    pub(crate) fn launch(&mut self, task: Task, command: v1::CommandInfo, container: Option<Box<v1::ContainerInfo>>) {
        let framework = self.frameworks[&task.framework_id].framework.clone();
        let run = RunTask { framework, task: task.clone(), command, container };
        self.agents.send(&task.agent_id, ToAgent::Run(Box::new(run)));
        self.add_task(task);
    }

    pub(crate) fn forward_update(&mut self, agent_id: &AgentId, framework_id: FrameworkId, status: TaskStatus) {
        self.counters.count("messages_status_update");
        let key = (framework_id, status.task_id.clone());
        // An end is announced before its update. One that was not is a late retry, about an earlier task of that id.
        let live =
            self.task_on(agent_id, &key).filter(|live| live.task.state.is_terminal() || !status.state().is_terminal());
        let Some(live) = live else { return self.counters.count("invalid_status_updates") };
        let is_retry =
            status.uuid.is_some() && live.task.statuses.last().is_some_and(|last| last.uuid() == status.uuid);
        if !is_retry {
            let task = self.advance(&key, status.state());
            Arc::make_mut(task).record(&status);
            let task = task.clone();
            self.note_status(&task);
        }
        self.counters.count("valid_status_updates");
        self.frameworks[&key.0].send_update(status);
    }

    pub(crate) fn acknowledge(
        &mut self,
        framework_id: FrameworkId,
        call::Acknowledge { agent_id, task_id, uuid }: call::Acknowledge,
    ) {
        let key = (framework_id.clone(), task_id.clone());
        // An agent that cannot hear this will send the update again.
        let is_heard = self.agents.is_connected(&agent_id);
        let Some(live) = self.task_on(&agent_id, &key).filter(|_| is_heard) else {
            return self.counters.count("invalid_status_update_acknowledgements");
        };
        let last = live.task.statuses.last();
        if last.is_some_and(|status| status.state().is_terminal() && status.uuid().as_ref() == Some(&uuid)) {
            self.complete(&key);
        }
        self.counters.count("valid_status_update_acknowledgements");
        self.agents.send(&agent_id, ToAgent::Acknowledge { framework_id, task_id, uuid });
    }

    pub(crate) fn kill(
        &mut self,
        framework_id: &FrameworkId,
        call::Kill { task_id, agent_id, kill_policy }: call::Kill,
    ) {
        let key = (framework_id.clone(), task_id.clone());
        let grace =
            kill_policy.and_then(|policy| policy.grace_period).map(|grace| grace.to_duration().unwrap_or_default());
        let Some(live) = self.live_task(&key) else {
            return self.kill_unknown(framework_id, call::reconcile::Task { task_id, agent_id }, Kill { grace });
        };
        let host = live.task.agent_id.clone();
        if agent_id.is_some_and(|named| named != host) {
            return tracing::warn!(
                "ignored a kill of task {task_id} of framework {framework_id}: it is on agent {host}"
            );
        }
        let kill = **live.kill.insert(Box::new(Kill { grace }));
        self.agents.send(&host, kill.message(key));
    }

    /// Makes a task terminal, unless it is already, and frees its resources.
    pub(crate) fn end_task(&mut self, key: &TaskKey, state: TaskState) {
        if !state.is_terminal() || self.live_task(key).is_none_or(|live| live.task.state.is_terminal()) {
            return;
        }
        let task = self.advance(key, state);
        let (holder, resources) = (holder_of(task), task.resources.clone());
        let withheld = self.agents.known[&holder.agent_id].withheld();
        self.allocator.tell(Freed { holder, resources, withheld });
        self.counters.count(tasks_in(state));
        self.announce_end_soon(key);
    }

    /// Ends a task whose agent will not report on it, and tells its framework, unless that has been told of an end.
    pub(crate) fn write_off(&mut self, key: &TaskKey, state: TaskState, source: Source, reason: Reason, message: &str) {
        let (now, state) = (self.now(), self.frameworks[&key.0].framework.capabilities.understood(state));
        self.end_task(key, state);
        let Some(live) = self.live_task(key) else { return };
        if !live.task.reported_state().is_terminal() {
            let status = live.task.status(live.task.state, source, now).because(reason, message);
            Arc::make_mut(&mut live.task).record(&status);
            let task = live.task.clone();
            self.note_status(&task);
            self.frameworks[&key.0].send_update(status);
        }
        self.complete(key);
    }

    /// Writes off a task that may still be running. Its agent is told to kill it, now or when it is back, and until
    /// it has, the task's resources are withheld.
    pub(crate) fn abandon(&mut self, key: &TaskKey, state: TaskState, reason: Reason, message: &str) {
        let Some(task) = self.live_task(key).map(|live| live.task.clone()) else { return };
        self.disown(&task);
        self.write_off(key, state, Source::Master, reason, message);
    }

    pub(crate) fn disown(&mut self, task: &Task) {
        let (framework_id, task_id) = task.key();
        self.agents.known[&task.agent_id].abandoned.insert(task.key(), held_by(task));
        self.agents.send(&task.agent_id, ToAgent::Abandon { framework_id, task_id });
    }

    /// Takes a task out of the books, whatever its state.
    pub(crate) fn take_task(&mut self, key: &TaskKey) -> Option<Arc<Task>> {
        let state = self.frameworks.get_mut(&key.0)?;
        let live = state.tasks.swap_remove(&key.1)?;
        state.census.remove(&live.task);
        self.agents.known[&live.task.agent_id].tasks.swap_remove(key);
        self.check_if_drained(&live.task.agent_id);
        Some(live.task)
    }

    pub(crate) fn complete(&mut self, key: &TaskKey) {
        if let Some(task) = self.take_task(key) {
            push_bounded(
                &mut self.frameworks[&key.0].completed_tasks,
                task,
                self.config.max_completed_tasks_per_framework,
            );
        }
    }
}

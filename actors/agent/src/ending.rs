//! How tasks end: by a kill, by being given up, or with their container.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use containerizer::messages::{Forget, IsRunning, Terminate, Wait};
use containerizer::{LaunchError, Termination};
use futures::FutureExt;
use futures::future::join_all;
use process::{Handle, Later, detach, message};
use protocol::link::ToMaster;
use protocol::metrics::tasks_in;
use protocol::v1::task_status::Source;
use protocol::v1::{TaskState, TaskStatus};
use protocol::{Capability, ContainerId, TaskKey, tags};

use crate::Agent;
use crate::run::{Driver, Offence, Phase, Run};
use crate::verdict::{self, Verdict};

/// Leaves the master, and is answered when every container is gone. It is for agents that will not be restarted.
pub struct Shutdown;
/// With whether the container went down with its parent.
struct Terminated(TaskKey, ContainerId, Arc<Termination>, bool);

message!(Shutdown);
message!(Terminated, about | it | tags!(it.0.0, it.0.1, it.1));

impl Agent {
    pub(crate) fn kill_task(&mut self, key: &TaskKey, asked_grace: Option<Duration>) {
        let Some(Run { record, phase, checks, deadline, .. }) =
            self.runs.get_mut(key).filter(|run| run.record.is_live())
        else {
            return;
        };
        if *phase == Phase::Queued {
            return self.pronounce(key, Verdict::killed_during_launch());
        }
        let grace =
            asked_grace.or(record.task.kill_grace()).unwrap_or(self.config.default_kill_grace(record.is_docker()));
        record.kill = Some(record.kill.map_or(grace, |earlier| earlier.min(grace)));
        if record.driver() == Driver::Custom {
            self.save_run(key);
            return self.pass_kill_on(key, asked_grace);
        }
        checks.clear();
        deadline.take_if(|_| record.started.is_some());
        let container = record.container.clone();
        if record.task.state == TaskState::TaskRunning
            && record.offence != Some(Offence::Overtime)
            && record.framework.capabilities.has(Capability::TaskKillingState)
        {
            self.report(key, self.status(key, TaskState::TaskKilling, Source::Executor));
        }
        self.save_run(key);
        self.terminate(container, grace);
    }

    /// Once the kill is durable, so that a restarted agent does not take the task's death for a failure.
    pub(crate) fn terminate(&self, container: ContainerId, grace: Duration) {
        let containerizer = self.containerizer.clone();
        detach(self.journal.synced().map(move |()| containerizer.tell(Terminate(container, grace))));
    }

    pub(crate) fn abandon_task(&mut self, key: TaskKey) {
        let Some(Run { record, .. }) = self.runs.get_mut(&key).filter(|run| run.record.is_live()) else {
            return self.finish_abandoning(key);
        };
        record.is_abandoned = true;
        record.pending.clear();
        // The task's own policy counts, but only up to the time that Mesos gives an executor to shut down.
        let grace = record.task.kill_grace().map(|own| own.min(self.config.executor_shutdown_grace_period));
        if record.driver() == Driver::Custom {
            self.insist_on_kill(&key);
        }
        self.kill_task(&key, grace);
    }

    pub(crate) fn finish_abandoning(&mut self, key: TaskKey) {
        self.retire(&key);
        self.session.send(ToMaster::Forgotten { framework_id: key.0, task_id: key.1, withheld: self.withheld() });
    }

    pub(crate) fn await_termination(&self, key: TaskKey, container: ContainerId) {
        let (ended, containerizer, agent) =
            (self.containerizer.ask(Wait(container.clone())), self.containerizer.clone(), self.cx.pid().clone());
        detach(async move {
            let Ok(Some(end)) = ended.await else { return };
            let is_dragged_down =
                match container.parent().filter(|_| end.exit.is_none_or(|exit| exit.signal().is_some())) {
                    Some(parent) => containerizer.ask(IsRunning(parent)).await != Ok(true),
                    None => false,
                };
            agent.tell(Terminated(key, container, end, is_dragged_down));
        });
    }

    /// Ends a task on the agent's own judgement.
    pub(crate) fn pronounce(&mut self, key: &TaskKey, Verdict { state, source, reason, message, limitation }: Verdict) {
        let state = self.runs[key].record.framework.capabilities.understood(state);
        let status = self.status(key, state, source);
        self.end(key, TaskStatus { reason: reason.map(Into::into), message: Some(message), limitation, ..status });
    }

    pub(crate) fn end(&mut self, key: &TaskKey, status: TaskStatus) {
        let state = status.state();
        tracing::debug!("task {} of framework {} is {}: {}", key.1, key.0, state.as_str_name(), status.message());
        self.counters.count(tasks_in(state));
        let run = &mut self.runs[key];
        (run.deadline, run.checks) = (None, Vec::new());
        let departure = self.leave_executor(key, state);
        self.report(key, status);
        departure.into_iter().for_each(|departure| self.after_departure(departure));
    }
}

impl Handle<Terminated> for Agent {
    fn handle(&mut self, Terminated(key, container, end, is_dragged_down): Terminated) {
        // A task that went down with its executor gets the verdict on that.
        if self.live_run(&key, &container).is_none_or(|run| is_dragged_down && run.record.kill.is_none()) {
            return;
        }
        if let Some(pid) = end.started {
            self.announce_start(&key, pid);
        }
        if matches!(end.launch_error, Some(LaunchError::NotRun(_))) {
            self.report(&key, self.status(&key, TaskState::TaskStarting, Source::Executor));
        }
        if end.launch_error.is_some() {
            self.counters.count("container_launch_errors");
        }
        let run = &self.runs[&key];
        let verdict = verdict::on_task(run, &end, self.config.launch_timeout).mentioning(&end.report);
        self.note_leak(&container, &end, run.record.task.resources.clone());
        self.pronounce(&key, verdict);
        self.forget_container(container);
    }
}

impl Handle<Shutdown> for Agent {
    fn handle(&mut self, _: Shutdown) -> Later<()> {
        self.session.close();
        let tasks = self.runs.drain(..).map(|(_, run)| run.record.container);
        let executors = self.executors.drain(..).map(|(_, executor)| executor.record.container);
        let containers = tasks.chain(executors).chain(self.history.containers().cloned());
        Later::new(join_all(containers.map(|container| self.containerizer.ask(Forget(container)))).map(drop))
    }
}

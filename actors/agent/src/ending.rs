//! How tasks end: kills, the verdict on a terminated container, and what a failed destroy leaves behind.

use std::sync::Arc;
use std::time::Duration;

use containerizer::Termination;
use containerizer::messages::{Forget, Terminate, Wait};
use futures::FutureExt;
use futures::future::join_all;
use process::{Handle, Later, detach, message};
use protocol::link::ToMaster;
use protocol::metrics::tasks_in;
use protocol::resources::Format;
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{self, TaskState, TaskStatus};
use protocol::{Capability, ContainerId, TaskKey, tags};

use crate::Agent;
use crate::updates::{Phase, Run};

/// Leaves the master, and is answered when every container is gone. It is for agents that will not be restarted.
pub struct Shutdown;
struct Terminated(TaskKey, ContainerId, Option<Arc<Termination>>);
struct LeakReleased(ContainerId);

message!(Shutdown);
message!(Terminated, about | it | tags!(it.0.0, it.0.1, it.1));
message!(LeakReleased, about | it | tags!(it.0));

impl Agent {
    pub(crate) fn kill_task(&mut self, key: &TaskKey, grace: Option<Duration>) {
        let Some(Run { record, phase, .. }) = self.runs.get_mut(key).filter(|run| !run.record.task.state.is_terminal())
        else {
            return;
        };
        if *phase == Phase::MakingSandbox {
            return self.end(key, self.killed_during_launch(key));
        }
        let grace = grace.or(record.task.kill_grace()).unwrap_or(self.config.default_kill_grace());
        record.kill = Some(record.kill.map_or(grace, |earlier| earlier.min(grace)));
        let container = record.container.clone();
        if record.task.state == TaskState::TaskRunning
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
        match self.runs.get_mut(&key).filter(|run| !run.record.task.state.is_terminal()) {
            Some(Run { record, .. }) => {
                record.is_abandoned = true;
                record.pending.clear();
                // The task's own policy counts, but only up to the time that Mesos gives an executor to shut down.
                let grace = record.task.kill_grace().map(|own| own.min(self.config.executor_shutdown_grace_period));
                self.kill_task(&key, grace);
            }
            None => self.finish_abandoning(key),
        }
    }

    pub(crate) fn finish_abandoning(&mut self, key: TaskKey) {
        self.retire(&key);
        self.session.send(ToMaster::Forgotten { framework_id: key.0, task_id: key.1, withheld: self.withheld() });
    }

    pub(crate) fn await_termination(&self, key: TaskKey, container: ContainerId) {
        self.cx.pipe_ok(self.containerizer.ask(Wait(container.clone())), move |end| Terminated(key, container, end));
    }

    /// Lets go of a container's exit status, once what we have made of it is durable.
    pub(crate) fn forget_container(&self, container: ContainerId) {
        let (synced, containerizer, agent) = (self.journal.synced(), self.containerizer.clone(), self.cx.pid().clone());
        let is_leak = self.leaks.contains_key(&container);
        detach(async move {
            synced.await;
            if containerizer.ask(Forget(container.clone())).await.is_ok() && is_leak {
                agent.tell(LeakReleased(container));
            }
        });
    }

    pub(crate) fn end(&mut self, key: &TaskKey, status: TaskStatus) {
        tracing::debug!(
            "task {} of framework {} is {}: {}",
            key.1,
            key.0,
            status.state().as_str_name(),
            status.message()
        );
        self.counters.count(tasks_in(status.state()));
        self.runs[key].launch_deadline = None;
        self.report(key, status);
    }

    fn killed_during_launch(&self, key: &TaskKey) -> TaskStatus {
        self.status(key, TaskState::TaskKilled, Source::Agent)
            .because(Reason::TaskKilledDuringLaunch, "Killed before it had started")
    }

    /// The task's terminal status. A failed cleanup is mentioned in it, but never changes its state.
    fn verdict(&self, key: &TaskKey, end: &Termination) -> TaskStatus {
        let Run { record, phase, .. } = &self.runs[key];
        let from_agent =
            |state, reason, message: String| self.status(key, state, Source::Agent).because(reason, message);
        let failed = |reason, message| from_agent(TaskState::TaskFailed, reason, message);
        match (end.limitations.as_slice(), end.started.and(end.exit)) {
            ([first, ..], _) => {
                let message =
                    end.limitations.iter().map(|limitation| limitation.message.as_str()).collect::<Vec<_>>().join("; ");
                let resources =
                    end.limitations.iter().flat_map(|each| each.resources.to_wire(Format::Stack, None)).collect();
                TaskStatus {
                    limitation: Some(v1::TaskResourceLimitation { resources }),
                    ..failed(first.reason, message)
                }
            }
            _ if *phase == Phase::Overdue && record.kill.is_none() => failed(
                Reason::ExecutorRegistrationTimeout,
                format!("Failed to launch container within {:?}", self.config.launch_timeout),
            ),
            (_, Some(exit)) => {
                let unless_killed = if exit.success() { TaskState::TaskFinished } else { TaskState::TaskFailed };
                let state = if record.kill.is_some() { TaskState::TaskKilled } else { unless_killed };
                TaskStatus {
                    message: Some(protocol::exit::describe(exit)),
                    ..self.status(key, state, Source::Executor)
                }
            }
            _ if record.kill.is_some() && record.task.state == TaskState::TaskStaging => self.killed_during_launch(key),
            _ if record.kill.is_some() => from_agent(
                TaskState::TaskKilled,
                Reason::ExecutorTerminated,
                "Killed; its exit status is not known".into(),
            ),
            _ if let Some(error) = &end.launch_error => {
                failed(Reason::ContainerLaunchFailed, format!("Failed to launch container: {error}"))
            }
            _ if *phase == Phase::Recovered && end.started.is_none() => {
                let gone = record.framework.capabilities.understood(TaskState::TaskGone);
                from_agent(gone, Reason::AgentRestarted, "The task was not running when the agent restarted".into())
            }
            _ => failed(Reason::ExecutorTerminated, "The task's supervisor died, and its exit status with it".into()),
        }
    }
}

impl Handle<Terminated> for Agent {
    fn handle(&mut self, Terminated(key, container, end): Terminated) {
        let (Some(_), Some(end)) = (self.live_run(&key, &container), end) else { return };
        if let Some(pid) = end.started {
            self.announce_start(&key, pid);
        }
        if end.launch_error.is_some() {
            self.counters.count("container_launch_errors");
        }
        let mut status = self.verdict(&key, &end);
        if !end.report.is_clean() {
            status.message = Some(format!("{}; {}", status.message(), end.report));
            self.counters.count("container_destroy_errors");
            self.leaks.insert(container.clone(), self.runs[&key].record.task.resources.clone());
            self.save_leak(&container);
        }
        self.end(&key, status);
        self.forget_container(container);
    }
}

impl Handle<LeakReleased> for Agent {
    fn handle(&mut self, LeakReleased(container): LeakReleased) {
        tracing::info!("nothing is left of container {container} any more");
        self.leaks.remove(&container);
        self.save_leak(&container);
        self.session.send(ToMaster::Withheld(self.withheld()));
    }
}

impl Handle<Shutdown> for Agent {
    fn handle(&mut self, _: Shutdown) -> Later<()> {
        self.session.close();
        let launched = self.runs.values().map(|run| run.record.container.clone());
        let containers = launched.chain(self.history.values().flatten().map(|run| run.container.clone()));
        let gone = join_all(containers.map(|container| self.containerizer.ask(Forget(container))));
        self.runs.clear();
        Later::new(gone.map(drop))
    }
}

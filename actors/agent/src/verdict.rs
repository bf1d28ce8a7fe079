//! What the end of a container means for a task in it. Nothing here touches an actor.

use std::fmt::Display;
use std::process::ExitStatus;
use std::time::Duration;

use containerizer::{LaunchError, Report, Termination};
use protocol::resources::Format;
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{TaskResourceLimitation, TaskState};

use crate::run::{Driver, Offence, Phase, Run, RunRecord};

#[derive(Clone)]
pub struct Verdict {
    pub state: TaskState,
    pub source: Source,
    pub reason: Option<Reason>,
    pub message: String,
    pub limitation: Option<TaskResourceLimitation>,
}

impl Verdict {
    pub fn new(state: TaskState, reason: Reason, message: impl Into<String>) -> Self {
        Self { state, source: Source::Agent, reason: Some(reason), message: message.into(), limitation: None }
    }

    fn of_executor(state: TaskState, message: impl Into<String>) -> Self {
        Self { state, source: Source::Executor, reason: None, message: message.into(), limitation: None }
    }

    pub fn failed(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(TaskState::TaskFailed, reason, message)
    }

    pub fn killed_during_launch() -> Self {
        Self::new(TaskState::TaskKilled, Reason::TaskKilledDuringLaunch, "Killed before it had started")
    }

    pub fn launch_failed(cause: impl Display) -> Self {
        Self::failed(Reason::ContainerLaunchFailed, format!("Failed to launch container: {cause}"))
    }

    /// For a sandbox that could not be made, as for a user whom the host does not know.
    pub fn dropped(cause: impl Display) -> Self {
        Self::new(TaskState::TaskDropped, Reason::ExecutorTerminated, format!("Failed to launch container: {cause}"))
    }

    pub fn unauthorized(user: &str, is_group: bool) -> Self {
        let reason = if is_group { Reason::TaskGroupUnauthorized } else { Reason::TaskUnauthorized };
        Self::new(TaskState::TaskError, reason, format!("Not authorized to launch as user {user:?} on this agent"))
    }

    pub fn overdue(limit: Duration) -> Self {
        Self::failed(Reason::ExecutorRegistrationTimeout, format!("Failed to launch container within {limit:?}"))
    }

    pub fn lost_in_restart() -> Self {
        Self::new(TaskState::TaskGone, Reason::AgentRestarted, "The task was not running when the agent restarted")
    }

    /// A failed cleanup is mentioned, but never changes the task's state.
    #[must_use]
    pub fn mentioning(self, report: &Report) -> Self {
        if report.is_clean() { self } else { Self { message: format!("{}; {report}", self.message), ..self } }
    }
}

/// For a task that had the container to itself.
pub fn on_task(Run { record, phase, .. }: &Run, end: &Termination, launch_timeout: Duration) -> Verdict {
    // In Mesos the default executor outlives its tasks' containers, and so is the one to say how they ended.
    let as_seen = |verdict| match record.driver() {
        Driver::Group => Verdict { source: Source::Executor, ..verdict },
        Driver::Command | Driver::Custom => verdict,
    };
    let is_killed = record.kill.is_some();
    match end.started.and(end.exit) {
        _ if let Some(verdict) = on_limitations(end) => as_seen(verdict),
        _ if *phase == Phase::Overdue && !is_killed => Verdict::overdue(launch_timeout),
        Some(exit) => on_exit(record, exit),
        None if is_killed && record.started.is_none() => Verdict::killed_during_launch(),
        None if is_killed => {
            Verdict::new(TaskState::TaskKilled, Reason::ExecutorTerminated, "Killed; its exit status is not known")
        }
        None if let Some(LaunchError::NotRun(message)) = &end.launch_error => {
            Verdict::of_executor(TaskState::TaskFailed, message)
        }
        None if let Some(error) = &end.launch_error => as_seen(Verdict::launch_failed(error)),
        None if *phase == Phase::Recovered && end.started.is_none() => Verdict::lost_in_restart(),
        None if end.started.is_none() => Verdict::launch_failed("it was destroyed first"),
        None if record.is_docker() => {
            Verdict::of_executor(TaskState::TaskFailed, "Failed to get exit status of container")
        }
        None => Verdict::failed(Reason::ExecutorTerminated, "The task's supervisor died, and its exit status with it"),
    }
}

/// For the tasks that an executor leaves behind. `cause` is why the agent destroyed it, if it did.
pub fn on_executor(end: &Termination, cause: Option<Verdict>, phase: Phase) -> Verdict {
    on_limitations(end).or(cause).unwrap_or_else(|| match (&end.launch_error, end.started.and(end.exit)) {
        (Some(error), _) => Verdict::launch_failed(error),
        (None, Some(exit)) => Verdict::failed(
            Reason::ExecutorTerminated,
            format!("Executor terminated: {}", protocol::exit::describe(exit)),
        ),
        (None, None) if phase == Phase::Recovered && end.started.is_none() => Verdict::lost_in_restart(),
        (None, None) => Verdict::failed(Reason::ExecutorTerminated, "Executor terminated"),
    })
}

fn on_limitations(Termination { limitations, .. }: &Termination) -> Option<Verdict> {
    let message = limitations.iter().map(|each| each.message.as_str()).collect::<Vec<_>>().join("; ");
    let resources = limitations.iter().flat_map(|each| each.resources.to_wire(Format::Stack, None)).collect();
    Some(Verdict {
        limitation: Some(TaskResourceLimitation { resources }),
        ..Verdict::failed(limitations.first()?.reason, message)
    })
}

fn on_exit(record: &RunRecord, exit: ExitStatus) -> Verdict {
    let (state, reason) = match record.kill {
        Some(_) if record.offence == Some(Offence::Overtime) => {
            (TaskState::TaskFailed, Some(Reason::MaxCompletionTimeReached))
        }
        Some(_) => (TaskState::TaskKilled, None),
        None if exit.success() => (TaskState::TaskFinished, None),
        None => (TaskState::TaskFailed, None),
    };
    let describe = if record.is_docker() { protocol::exit::describe_in_docker } else { protocol::exit::describe };
    Verdict { reason, ..Verdict::of_executor(state, describe(exit)) }
}

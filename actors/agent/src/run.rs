//! One run of a task, from the master's order until its end has been acknowledged.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use process::time::{Backoff, Timestamp};
use process::{Guard, Timer};
use protocol::v1::{TaskStatus, container_info};
use protocol::{ContainerId, Framework, Task};
use serde::{Deserialize, Serialize};

use crate::checks::Health;
use crate::drain::Drain;
use crate::updates::RETRY;

/// What outlasts a restart. It is stored only if the framework checkpoints.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunRecord {
    pub framework: Arc<Framework>,
    /// Its `statuses` go as far as the first of `pending`.
    pub task: Task,
    /// Its own, or under a custom executor the executor's.
    pub container: ContainerId,
    /// The updates that have not been acknowledged, oldest first.
    pub pending: VecDeque<TaskStatus>,
    /// The grace period of the kill that was asked for, if one was.
    pub kill: Option<Duration>,
    /// Nobody wants its updates any more.
    pub is_abandoned: bool,
    /// The same for all tasks that were given to an executor together.
    #[serde(default)]
    pub group: Option<u128>,
    #[serde(default)]
    pub started: Option<Timestamp>,
    /// Why the agent is killing it of its own accord.
    #[serde(default)]
    pub offence: Option<Offence>,
    /// The uuids of its custom executor's latest updates, by which one that is sent again is known.
    #[serde(default)]
    pub received: VecDeque<u128>,
    #[serde(default)]
    pub drain: Option<Drain>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Offence {
    Unhealthy,
    Overtime,
}

/// Who starts a task, watches it and reports on it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    /// The agent, as Mesos's command executor would.
    Command,
    /// The agent, in a nested container, as Mesos's default executor would.
    Group,
    Custom,
}

impl RunRecord {
    pub fn new(framework: Arc<Framework>, task: Task, container: ContainerId) -> Self {
        Self {
            framework,
            task,
            container,
            pending: VecDeque::new(),
            kill: None,
            is_abandoned: false,
            group: None,
            started: None,
            offence: None,
            received: VecDeque::new(),
            drain: None,
        }
    }

    pub fn driver(&self) -> Driver {
        match self.task.executor_id() {
            None => Driver::Command,
            Some(_) if self.container.parent().is_some() => Driver::Group,
            Some(_) => Driver::Custom,
        }
    }

    /// Whether it is a command task of the Docker containerizer.
    pub fn is_docker(&self) -> bool {
        let container = self.task.details.as_ref().and_then(|details| details.container.as_ref());
        self.driver() == Driver::Command && container.is_some_and(|it| it.r#type() == container_info::Type::Docker)
    }

    pub fn is_live(&self) -> bool {
        !self.task.state.is_terminal()
    }

    /// Sent or not.
    pub fn latest_status(&self) -> Option<TaskStatus> {
        self.pending.back().cloned().or_else(|| Some(self.task.statuses.last()?.to_wire()))
    }
}

pub struct Run {
    pub record: RunRecord,
    pub phase: Phase,
    /// Of the command or the custom executor, once that runs.
    pub pid: Option<u32>,
    /// What the Docker engine says of its container, until TASK_RUNNING has carried that.
    pub description: Option<Vec<u8>>,
    /// Gives up on the launch, and later on the task.
    pub deadline: Option<Timer>,
    pub checks: Vec<Guard>,
    pub health: Health,
    pub retry: Option<Timer>,
    pub backoff: Backoff,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Neither the containerizer nor an executor has heard of it yet.
    Queued,
    Launched,
    /// It was launched before the agent restarted.
    Recovered,
    /// Its container is being destroyed, because it took too long to launch.
    Overdue,
}

impl Run {
    pub fn new(record: RunRecord, phase: Phase) -> Self {
        let health = Health::after(record.latest_status().and_then(|status| status.healthy));
        Self {
            record,
            phase,
            pid: None,
            description: None,
            deadline: None,
            checks: Vec::new(),
            health,
            retry: None,
            backoff: RETRY,
        }
    }
}

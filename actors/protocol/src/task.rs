//! A task as master and agent both keep it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use process::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::resources::Format;
use crate::secrets::Redact;
use crate::v1::task_status::{Reason, Source};
use crate::v1::{self, TaskState, TaskStatus};
use crate::{AgentId, ExecutorId, ExecutorKey, FrameworkId, Resources, Role, TaskId};

/// An agent registers with the history of all its tasks in one message, which no executor must be able to overfill.
const MAX_KEPT_STATUS: usize = 64 << 10;

/// Names a task in the whole cluster.
pub type TaskKey = (FrameworkId, TaskId);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub framework_id: FrameworkId,
    pub agent_id: AgentId,
    pub name: String,
    /// The role to which its resources are allocated.
    pub role: Role,
    pub resources: Resources,
    /// The latest state known, of which the framework may not have heard yet.
    pub state: TaskState,
    /// The latest status in each state that it has been in.
    pub statuses: Vec<TaskStatus>,
    /// `None` if it has none of them, as most tasks do not.
    pub details: Option<Arc<TaskDetails>>,
}

/// What a framework said about a task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskDetails {
    pub labels: Option<v1::Labels>,
    pub discovery: Option<Box<v1::DiscoveryInfo>>,
    /// Without its secrets.
    pub container: Option<Box<v1::ContainerInfo>>,
    pub kill_policy: Option<v1::KillPolicy>,
    pub user: Option<String>,
    pub limits: BTreeMap<String, f64>,
    /// `None` for a command task.
    pub executor_id: Option<ExecutorId>,
    pub health_check: Option<Box<v1::HealthCheck>>,
    pub check: Option<Box<v1::CheckInfo>>,
    pub max_completion_time: Option<Duration>,
}

impl Task {
    pub fn staging(info: &v1::TaskInfo, framework_id: FrameworkId, role: Role, resources: Resources) -> Self {
        let details = TaskDetails {
            labels: info.labels.clone(),
            discovery: info.discovery.clone(),
            container: info.container.clone().redacted(),
            kill_policy: info.kill_policy,
            user: info.user().map(str::to_owned),
            limits: info.limits.iter().map(|(name, limit)| (name.clone(), limit.value)).collect(),
            executor_id: info.executor.as_ref().map(|executor| executor.executor_id.clone()),
            health_check: info.health_check.clone(),
            check: info.check.clone(),
            max_completion_time: info
                .max_completion_time
                .and_then(|time| time.to_duration())
                .filter(|time| !time.is_zero()),
        };
        Self {
            id: info.task_id.clone(),
            framework_id,
            agent_id: info.agent_id.clone(),
            name: info.name.clone(),
            role,
            resources,
            state: TaskState::TaskStaging,
            statuses: Vec::new(),
            details: (details != TaskDetails::default()).then(|| Arc::new(details)),
        }
    }

    pub fn key(&self) -> TaskKey {
        (self.framework_id.clone(), self.id.clone())
    }

    pub fn executor_id(&self) -> Option<&ExecutorId> {
        self.details.as_ref()?.executor_id.as_ref()
    }

    pub fn executor_key(&self) -> Option<ExecutorKey> {
        Some((self.framework_id.clone(), self.executor_id()?.clone()))
    }

    /// The state in the latest update that was on its way to the framework.
    pub fn reported_state(&self) -> TaskState {
        self.statuses.last().map_or(TaskState::TaskStaging, TaskStatus::state)
    }

    /// Moves to `state`, unless the task has ended: a task ends once.
    pub fn advance(&mut self, state: TaskState) {
        if !self.state.is_terminal() {
            self.state = state;
        }
    }

    /// Adds a status to the history. Its `data` is the framework's own, and may be large.
    pub fn record(&mut self, status: &TaskStatus) {
        self.statuses.retain(|earlier| earlier.state != status.state);
        self.statuses.reserve_exact(1);
        let mut kept = TaskStatus { data: None, ..status.clone() };
        if prost::Message::encoded_len(&kept) > MAX_KEPT_STATUS {
            let message = kept.message.map(|message| message.chars().take(1024).collect());
            kept = TaskStatus { message, labels: None, container_status: None, limitation: None, ..kept };
        }
        self.statuses.push(kept);
    }

    /// A status of this task that nobody has to acknowledge.
    pub fn status(&self, state: TaskState, source: Source, at: Timestamp) -> TaskStatus {
        TaskStatus { agent_id: Some(self.agent_id.clone()), ..TaskStatus::new(self.id.clone(), state, source, at) }
    }

    pub fn kill_grace(&self) -> Option<Duration> {
        self.details.as_ref()?.kill_policy?.grace_period?.to_duration()
    }

    pub fn to_wire(&self) -> v1::Task {
        let details = self.details.as_deref().cloned().unwrap_or_default();
        let latest = self.statuses.last().filter(|status| status.uuid.is_some());
        v1::Task {
            name: self.name.clone(),
            task_id: self.id.clone(),
            framework_id: self.framework_id.clone(),
            agent_id: self.agent_id.clone(),
            state: self.state.into(),
            resources: self.resources.to_wire(Format::Endpoint, Some(&self.role)),
            statuses: self.statuses.clone(),
            status_update_state: latest.map(|status| status.state),
            status_update_uuid: latest.and_then(|status| status.uuid.clone()),
            labels: details.labels,
            discovery: details.discovery,
            container: details.container,
            kill_policy: details.kill_policy,
            user: details.user,
            limits: details.limits.into_iter().map(|(name, value)| (name, v1::value::Scalar { value })).collect(),
            executor_id: details.executor_id,
            health_check: details.health_check.redacted(),
        }
    }
}

impl v1::TaskInfo {
    /// The user that it or its executor names. With none, it runs as its framework's.
    #[doc(hidden)]
    pub fn user(&self) -> Option<&str> {
        let of_executor = || self.executor.as_ref()?.command.as_ref()?.user.as_deref();
        self.command.as_ref().and_then(|command| command.user.as_deref()).or_else(of_executor)
    }
}

impl TaskState {
    /// Whether the task holds no resources and will never run again.
    pub fn is_terminal(self) -> bool {
        use TaskState::{TaskKilling, TaskRunning, TaskStaging, TaskStarting, TaskUnknown, TaskUnreachable};
        !matches!(self, TaskStaging | TaskStarting | TaskRunning | TaskKilling | TaskUnreachable | TaskUnknown)
    }
}

impl TaskStatus {
    #[doc(hidden)]
    pub fn new(task_id: TaskId, state: TaskState, source: Source, at: Timestamp) -> Self {
        let (state, source, timestamp) = (state.into(), Some(source.into()), Some(at.seconds()));
        Self { task_id, state, source, timestamp, ..Self::default() }
    }

    #[doc(hidden)]
    #[must_use]
    pub fn because(self, reason: Reason, message: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), message: Some(message.into()), ..self }
    }
}

impl v1::HealthCheck {
    /// Frameworks older than `type` leave it out. Mesos infers it for the two kinds that there were then.
    #[doc(hidden)]
    pub fn kind(&self) -> v1::health_check::Type {
        match (self.r#type, &self.command, &self.http) {
            (None, Some(_), None) => v1::health_check::Type::Command,
            (None, None, Some(_)) => v1::health_check::Type::Http,
            _ => self.r#type(),
        }
    }
}

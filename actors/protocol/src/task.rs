//! A task as master and agent both keep it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arcstr::ArcStr;
use process::time::Timestamp;
use prost::encoding::{btree_map, int32, message, string};
use serde::{Deserialize, Serialize};

use crate::resources::Format;
use crate::secrets::Redact;
use crate::status::encode_sized;
use crate::v1::task_status::{Reason, Source};
use crate::v1::{self, TaskState, TaskStatus};
use crate::{AgentId, ExecutorId, ExecutorKey, FrameworkId, Resources, Role, Status, TaskId};

/// An agent registers with the history of all its tasks in one message, which no executor must be able to overfill.
const MAX_KEPT_STATUS: usize = 64 << 10;

/// Names a task in the whole cluster.
pub type TaskKey = (FrameworkId, TaskId);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub framework_id: FrameworkId,
    pub agent_id: AgentId,
    pub name: ArcStr,
    /// The role to which its resources are allocated.
    pub role: Role,
    pub resources: Resources,
    /// The latest state known, of which the framework may not have heard yet.
    pub state: TaskState,
    /// The latest status in each state that it has been in.
    pub statuses: Box<[Status]>,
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
            name: info.task_id.share_with(&info.name),
            role,
            resources,
            state: TaskState::TaskStaging,
            statuses: Box::default(),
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
        self.statuses.last().map_or(TaskState::TaskStaging, Status::state)
    }

    /// Its own if it is a command task or in a group, and otherwise its executor's.
    pub fn container_id(&self) -> Option<&v1::ContainerId> {
        self.statuses.iter().rev().find_map(|status| status.container_status.as_ref()?.container_id.as_ref())
    }

    /// Moves to `state`, unless the task has ended: a task ends once.
    pub fn advance(&mut self, state: TaskState) {
        if !self.state.is_terminal() {
            self.state = state;
        }
    }

    /// Adds a status to the history. Its `data` is the framework's own, and may be large.
    pub fn record(&mut self, status: &TaskStatus) {
        let mut kept = TaskStatus { data: None, ..status.clone() };
        if prost::Message::encoded_len(&kept) > MAX_KEPT_STATUS {
            let message = kept.message.map(|message| message.chars().take(1024).collect());
            kept = TaskStatus { message, labels: None, container_status: None, limitation: None, ..kept };
        }
        let mut statuses = std::mem::take(&mut self.statuses).into_vec();
        statuses.retain(|earlier| earlier.state != status.state);
        statuses.reserve_exact(1);
        statuses.push(kept.into());
        self.statuses = statuses.into();
        self.share_copies();
    }

    /// Keeps once what it has several times over. Each status comes off the wire with its own ids and container.
    pub fn share_copies(&mut self) {
        fn share<T: PartialEq + Clone>(copy: &mut T, own: &T) {
            if copy == own {
                *copy = own.clone();
            }
        }
        let executor_id = self.executor_id().cloned().unwrap_or_else(|| (&self.id).into());
        let mut container = &None;
        for status in &mut self.statuses {
            share(&mut status.task_id, &self.id);
            status.agent_id.iter_mut().for_each(|copy| share(copy, &self.agent_id));
            status.executor_id.iter_mut().for_each(|copy| share(copy, &executor_id));
            share(&mut status.container_status, container);
            container = &status.container_status;
        }
        self.name = self.id.share_with(&self.name);
    }

    /// A status of this task that nobody has to acknowledge.
    pub fn status(&self, state: TaskState, source: Source, at: Timestamp) -> TaskStatus {
        TaskStatus { agent_id: Some(self.agent_id.clone()), ..TaskStatus::new(self.id.clone(), state, source, at) }
    }

    pub fn kill_grace(&self) -> Option<Duration> {
        self.details.as_ref()?.kill_policy?.grace_period?.to_duration()
    }

    /// The state and uuid of its latest status, if that is one to acknowledge.
    fn latest_update(&self) -> Option<(i32, Vec<u8>)> {
        self.statuses.last().and_then(|latest| Some((latest.state, latest.uuid()?)))
    }

    pub fn to_wire(&self) -> v1::Task {
        let details = self.details.as_deref().cloned().unwrap_or_default();
        let (status_update_state, status_update_uuid) = self.latest_update().unzip();
        v1::Task {
            name: self.name.to_string(),
            task_id: self.id.clone(),
            framework_id: self.framework_id.clone(),
            agent_id: self.agent_id.clone(),
            state: self.state.into(),
            resources: self.resources.to_wire(Format::Endpoint, Some(&self.role)),
            statuses: self.statuses.iter().map(Status::to_wire).collect(),
            status_update_state,
            status_update_uuid,
            limits: details.wire_limits(),
            labels: details.labels,
            discovery: details.discovery,
            container: details.container,
            kill_policy: details.kill_policy,
            user: details.user,
            executor_id: details.executor_id,
            health_check: details.health_check.redacted(),
        }
    }
}

/// Writes the protobuf of [`Task::to_wire`] for one task after another, without building that.
#[derive(Default)]
pub struct TaskEncoder<'a> {
    /// Most tasks have the same resources as the one before.
    last: Option<(&'a Role, &'a Resources)>,
    resources: Vec<u8>,
    status: Vec<u8>,
}

impl<'a> TaskEncoder<'a> {
    pub fn encode(&mut self, task: &'a Task, out: &mut Vec<u8>) {
        if self.last.replace((&task.role, &task.resources)) != self.last {
            self.resources.clear();
            let resources = task.resources.to_wire(Format::Endpoint, Some(&task.role));
            message::encode_repeated(7, &resources, &mut self.resources);
        }
        encode_sized(1, task.name.as_bytes(), out);
        message::encode(2, &task.id, out);
        message::encode(3, &task.framework_id, out);
        task.executor_id().inspect(|id| message::encode(4, *id, out));
        message::encode(5, &task.agent_id, out);
        int32::encode(6, &task.state.into(), out);
        out.extend_from_slice(&self.resources);
        for status in &task.statuses {
            self.status.clear();
            status.encode(&mut self.status);
            encode_sized(8, &self.status, out);
        }
        if let Some((state, uuid)) = task.latest_update() {
            int32::encode(9, &state, out);
            encode_sized(10, &uuid, out);
        }
        let Some(details) = &task.details else { return };
        details.labels.iter().for_each(|labels| message::encode(11, labels, out));
        details.discovery.iter().for_each(|discovery| message::encode(12, discovery, out));
        details.container.iter().for_each(|container| message::encode(13, container, out));
        details.user.iter().for_each(|user| string::encode(14, user, out));
        details.health_check.clone().redacted().iter().for_each(|check| message::encode(15, check, out));
        details.kill_policy.iter().for_each(|policy| message::encode(16, policy, out));
        let limits = details.wire_limits();
        btree_map::encode(string::encode, string::encoded_len, message::encode, message::encoded_len, 17, &limits, out);
    }
}

impl TaskDetails {
    fn wire_limits(&self) -> BTreeMap<String, v1::value::Scalar> {
        self.limits.iter().map(|(name, &value)| (name.clone(), v1::value::Scalar { value })).collect()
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

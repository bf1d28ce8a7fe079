//! A status in a task's history. A master keeps a million of them, and most of a [`TaskStatus`] is empty fields.

use std::sync::Arc;

use prost::Message;
use prost::encoding::{self, WireType, double, int32, message};
use serde::{Deserialize, Serialize};
use uuid::{NonNilUuid, Uuid};

use crate::v1::{ContainerStatus, TaskState, TaskStatus};
use crate::{AgentId, ExecutorId, TaskId};

/// All that a [`TaskStatus`] says, with what is seldom set out of line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "TaskStatus", into = "TaskStatus")]
pub struct Status {
    pub(crate) task_id: TaskId,
    pub(crate) agent_id: Option<AgentId>,
    pub(crate) executor_id: Option<ExecutorId>,
    pub(crate) state: i32,
    source: Option<u8>,
    uuid: Option<NonNilUuid>,
    pub timestamp: Option<f64>,
    pub healthy: Option<bool>,
    /// The statuses of one task mostly have the same.
    pub container_status: Option<Arc<ContainerStatus>>,
    /// With the fields above taken out. `None` if that leaves nothing.
    rest: Option<Box<TaskStatus>>,
}

impl From<TaskStatus> for Status {
    fn from(mut wire: TaskStatus) -> Self {
        let source = wire.source.and_then(|source| u8::try_from(source).ok());
        let uuid = wire.uuid.as_deref().and_then(|uuid| NonNilUuid::new(Uuid::from_slice(uuid).ok()?));
        (wire.source, wire.uuid) = (wire.source.filter(|_| source.is_none()), wire.uuid.filter(|_| uuid.is_none()));
        Self {
            task_id: std::mem::take(&mut wire.task_id),
            agent_id: wire.agent_id.take(),
            executor_id: wire.executor_id.take(),
            state: std::mem::replace(&mut wire.state, TaskState::default().into()),
            source,
            uuid,
            timestamp: wire.timestamp.take(),
            healthy: wire.healthy.take(),
            container_status: wire.container_status.take().map(Arc::from),
            rest: (wire != TaskStatus::default()).then(|| Box::new(wire)),
        }
    }
}

impl From<Status> for TaskStatus {
    fn from(status: Status) -> Self {
        status.to_wire()
    }
}

impl Status {
    pub fn state(&self) -> TaskState {
        TaskState::try_from(self.state).unwrap_or_default()
    }

    pub fn uuid(&self) -> Option<Vec<u8>> {
        self.uuid.map(|uuid| uuid.get().into()).or_else(|| self.rest.as_ref()?.uuid.clone())
    }

    /// For what has no field here: its message, reason, labels and so on.
    pub fn rest(&self) -> Option<&TaskStatus> {
        self.rest.as_deref()
    }

    pub fn to_wire(&self) -> TaskStatus {
        let rest = self.rest().cloned().unwrap_or_default();
        TaskStatus {
            task_id: self.task_id.clone(),
            agent_id: self.agent_id.clone(),
            executor_id: self.executor_id.clone(),
            state: self.state,
            source: self.source.map(i32::from).or(rest.source),
            uuid: self.uuid(),
            timestamp: self.timestamp,
            healthy: self.healthy,
            container_status: self.container_status.as_deref().cloned().map(Box::new),
            ..rest
        }
    }

    /// Writes the protobuf of [`Status::to_wire`], mostly without building that.
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        if self.rest.is_some() {
            return self.to_wire().encode_raw(out);
        }
        message::encode(1, &self.task_id, out);
        int32::encode(2, &self.state, out);
        self.agent_id.iter().for_each(|id| message::encode(5, id, out));
        self.timestamp.iter().for_each(|timestamp| double::encode(6, timestamp, out));
        self.executor_id.iter().for_each(|id| message::encode(7, id, out));
        self.healthy.iter().for_each(|healthy| encoding::bool::encode(8, healthy, out));
        self.source.iter().for_each(|source| int32::encode(9, &i32::from(*source), out));
        self.uuid.iter().for_each(|uuid| encode_sized(11, uuid.get().as_bytes(), out));
        self.container_status.iter().for_each(|container| message::encode(13, &**container, out));
    }
}

/// A string, bytes, or a message that is encoded already.
pub(crate) fn encode_sized(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encoding::encode_key(number, WireType::LengthDelimited, out);
    encoding::encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_of_a_status_is_lost() {
        let usual = TaskStatus {
            task_id: "t".into(),
            state: TaskState::TaskRunning.into(),
            source: Some(2),
            agent_id: Some("a".into()),
            executor_id: Some("e".into()),
            timestamp: Some(1.5),
            uuid: Some(vec![7; 16]),
            healthy: Some(false),
            container_status: Some(Box::new(ContainerStatus { executor_pid: Some(9), ..Default::default() })),
            ..Default::default()
        };
        assert!(Status::from(usual.clone()).rest.is_none() && size_of::<Status>() <= 80);
        for wire in [
            TaskStatus::default(),
            TaskStatus { message: Some("m".to_owned()), reason: Some(1), ..usual.clone() },
            TaskStatus { state: 99, source: Some(-1), ..usual.clone() },
            TaskStatus { uuid: Some(vec![0; 16]), ..usual.clone() },
            TaskStatus { uuid: Some(vec![1]), ..usual.clone() },
            usual,
        ] {
            let (status, mut written) = (Status::from(wire.clone()), Vec::new());
            status.encode(&mut written);
            assert_eq!(process::encoding::encode(&status), process::encoding::encode(&wire));
            assert_eq!((written, status.to_wire()), (wire.encode_to_vec(), wire));
        }
    }
}

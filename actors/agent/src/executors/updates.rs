//! The status updates that a custom executor sends.

use prost::Message;
use protocol::ExecutorKey;
use protocol::v1::executor::Event;
use protocol::v1::executor::event::{self, Type};
use protocol::v1::task_status::Source;
use protocol::v1::{self, TaskState, TaskStatus};

use super::calls::{ExecutorError, event_of};
use crate::Agent;
use crate::run::{Phase, Run};

/// How much of one task's updates may wait for its framework. Its last is taken whatever waits.
const MAX_PENDING: usize = 256;
const MAX_PENDING_BYTES: usize = 4 << 20;

/// Returns the status's uuid.
pub fn validate(status: &TaskStatus, (_, executor_id): &ExecutorKey) -> Result<u128, ExecutorError> {
    let uuid =
        status.uuid().try_into().map_err(|_| ExecutorError::Invalid("'status.uuid' must be a UUID of 16 bytes"))?;
    let has_named_field = |check: &v1::CheckStatusInfo| match check.r#type() {
        v1::check_info::Type::Command => check.command.is_some(),
        v1::check_info::Type::Http => check.http.is_some(),
        v1::check_info::Type::Tcp => check.tcp.is_some(),
        v1::check_info::Type::Unknown => false,
    };
    let rules = [
        (status.executor_id.as_ref().is_none_or(|id| id == executor_id), "'status.executor_id' is another executor's"),
        (status.source() == Source::Executor, "'status.source' must be SOURCE_EXECUTOR"),
        (TaskState::try_from(status.state).is_ok(), "'status.state' is not known"),
        (status.state() != TaskState::TaskStaging, "an executor must not send TASK_STAGING"),
        (
            status.check_status.as_deref().is_none_or(has_named_field),
            "'status.check_status' needs a 'type', and the field that this names",
        ),
    ];
    rules
        .into_iter()
        .find(|(holds, _)| !holds)
        .map_or(Ok(u128::from_be_bytes(uuid)), |(_, rule)| Err(ExecutorError::Invalid(rule)))
}

impl Agent {
    /// Returns the acknowledgement, which may go once the update is durable.
    pub(super) fn take_update(&mut self, key: &ExecutorKey, status: TaskStatus) -> Result<Event, ExecutorError> {
        let uuid = validate(&status, key).inspect_err(|_| self.counters.count("invalid_status_updates"))?;
        let (task, executor) = ((key.0.clone(), status.task_id.clone()), &self.executors[key]);
        let acknowledged = event::Acknowledged { task_id: task.1.clone(), uuid: status.uuid().to_owned() };
        let acknowledgement = Event { acknowledged: Some(acknowledged), ..event_of(Type::Acknowledged) };
        let ours = self.container_status(&executor.record.container, executor.pid);
        // One that comes twice, or after the task's end, or is about another's task, must only not come again.
        let is_news = |run: &&mut Run| {
            executor.tasks.contains(&task.1) && run.phase != Phase::Queued && !run.record.received.contains(&uuid)
        };
        let now = self.now();
        let Some(Run { record, .. }) = self.runs.get_mut(&task).filter(is_news) else {
            self.counters.count("invalid_status_updates");
            return Ok(acknowledgement);
        };
        let waiting_bytes: usize = record.pending.iter().map(TaskStatus::encoded_len).sum();
        if !status.state().is_terminal() && (record.pending.len() >= MAX_PENDING || waiting_bytes >= MAX_PENDING_BYTES)
        {
            return Err(ExecutorError::Flooded);
        }
        record.received.push_front(uuid);
        record.received.truncate(MAX_PENDING);
        let theirs = status.container_status.map(|theirs| *theirs).unwrap_or_default();
        let container = v1::ContainerStatus {
            container_id: theirs.container_id.or(ours.container_id),
            network_infos: if theirs.network_infos.is_empty() { ours.network_infos } else { theirs.network_infos },
            ..ours
        };
        let (agent_id, timestamp) = (Some(record.task.agent_id.clone()), status.timestamp.or(Some(now.seconds())));
        let status = TaskStatus { agent_id, timestamp, container_status: Some(Box::new(container)), ..status };
        if status.state().is_terminal() {
            self.end(&task, status)
        } else {
            self.report(&task, status)
        }
        Ok(acknowledgement)
    }

    pub(super) fn acknowledge_when_durable(
        &self,
        key: &ExecutorKey,
        acknowledgement: Event,
    ) -> impl Future<Output = ()> + use<> {
        let executor = self.executors.get(key);
        let outbox = executor.and_then(|executor| executor.stream.as_ref()).map(|stream| stream.outbox.clone());
        let synced = executor.filter(|executor| executor.record.framework.checkpoints()).map(|_| self.journal.synced());
        async move {
            futures::future::OptionFuture::from(synced).await;
            if let Some(outbox) = outbox {
                outbox.send(acknowledgement);
            }
        }
    }
}

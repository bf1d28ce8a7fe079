//! The v1 executor API. Whatever an executor sends, or fails to read, costs only its own tasks.

use std::time::Duration;

use process::link::{self, Link, Outbox, Silence};
use process::{Guard, Handle, Later, Message, Timer, message};
use protocol::link::ToMaster;
use protocol::v1::executor::event::{self, Type};
use protocol::v1::executor::{Call, Event, call};
use protocol::v1::task_status::Reason;
use protocol::v1::{self, TaskState};
use protocol::{ContainerId, ExecutorKey, TaskKey, tags};

use super::ExecutorRun;
use super::updates::validate;
use crate::Agent;
use crate::run::{Phase, Run};
use crate::verdict::Verdict;

/// An executor that is this many events behind loses its stream.
const MAX_BACKLOG: usize = 10_000;

/// Opens the executor's stream of events, in place of any that it had.
pub struct SubscribeExecutor(pub ExecutorKey, pub call::Subscribe);
/// Any other call. An update is answered once it is durable.
pub struct ExecutorCall(pub Call);
pub struct ContainerOfExecutor(pub ExecutorKey);
struct ExecutorHeartbeat(ExecutorKey);
struct StreamClosed(ExecutorKey, u128);
/// A task that was given up must not run on, whatever its executor thinks.
struct KillIgnored(TaskKey);

message!(SubscribeExecutor => Result<Link<Silence, Event>, ExecutorError>, about |it| tags!(it.0.0, it.0.1));
message!(ContainerOfExecutor => Option<ContainerId>);
message!(ExecutorHeartbeat, about | it | tags!(it.0.0, it.0.1));
message!(StreamClosed, about | it | tags!(it.0.0, it.0.1));
message!(KillIgnored, about | it | tags!(it.0.0, it.0.1));

impl Message for ExecutorCall {
    type Reply = Result<(), ExecutorError>;

    fn name(&self) -> &'static str {
        self.0.r#type().as_str_name()
    }

    fn tags(&self) -> process::trace::Tags {
        tags!(
            self.0.framework_id,
            self.0.executor_id,
            self.0.update.as_ref().map(|update| update.status.task_id.clone())
        )
    }

    fn failure(reply: &Self::Reply) -> Option<String> {
        reply.as_ref().err().map(ToString::to_string)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    #[error("framework {} has no executor {:?} on this agent", .0.0, .0.1)]
    Unknown(ExecutorKey),
    #[error("the executor is not subscribed")]
    NotSubscribed,
    #[error("{0}")]
    Invalid(&'static str),
    #[error("too many of the task's updates have yet to be acknowledged by its framework")]
    Flooded,
}

pub struct Stream {
    id: u128,
    pub outbox: Outbox<Event>,
    _watcher: Guard,
    heartbeat: Timer,
}

pub fn event_of(kind: Type) -> Event {
    Event { r#type: Some(kind.into()), ..Event::default() }
}

fn kill_event((_, task_id): &TaskKey, grace: Option<Duration>) -> Event {
    let kill_policy = grace.map(|grace| v1::KillPolicy { grace_period: Some(grace.into()) });
    Event { kill: Some(event::Kill { task_id: task_id.clone(), kill_policy }), ..event_of(Type::Kill) }
}

impl ExecutorRun {
    /// Sends an event, if the executor is there to hear it.
    pub(super) fn send(&self, event: Event) {
        if let Some(stream) = &self.stream {
            stream.outbox.send(event);
        }
    }

    fn cut_off_if_stalled(&mut self) {
        if self.stream.take_if(|stream| stream.outbox.backlog() > MAX_BACKLOG).is_some() {
            tracing::warn!("executor {} has stopped reading its events", self.record.executor.id());
        }
    }
}

impl Agent {
    pub(super) fn custom_executor(&mut self, key: &ExecutorKey) -> Result<&mut ExecutorRun, ExecutorError> {
        let is_started =
            |executor: &&mut ExecutorRun| !executor.record.executor.is_default() && executor.phase != Phase::Queued;
        self.executors.get_mut(key).filter(is_started).ok_or_else(|| ExecutorError::Unknown(key.clone()))
    }

    pub(crate) fn pass_kill_on(&mut self, key: &TaskKey, grace: Option<Duration>) {
        if let Some(executor) = self.executor_of(key).filter(|executor| !executor.is_leaving()) {
            executor.send(kill_event(key, grace));
        }
    }

    pub(crate) fn insist_on_kill(&mut self, key: &TaskKey) {
        let Some(executor) = self.executor_of(key).map(|executor| executor.record.executor.clone()) else { return };
        let grace = self.shutdown_grace_of(&executor);
        self.runs[key].deadline.get_or_insert_with(|| self.cx.after(grace, KillIgnored(key.clone())));
    }

    pub(crate) fn pass_message_on(&mut self, key: &ExecutorKey, data: Vec<u8>) {
        let Some(executor) = self.executors.get_mut(key).filter(|executor| executor.stream.is_some()) else {
            return self.counters.count("invalid_framework_messages");
        };
        executor.send(Event { message: Some(event::Message { data }), ..event_of(Type::Message) });
        executor.cut_off_if_stalled();
        self.counters.count("valid_framework_messages");
    }

    /// Returns the event that answers the call, if one does.
    fn take_call(&mut self, key: &ExecutorKey, call: Call) -> Result<Option<Event>, ExecutorError> {
        let executor = self.custom_executor(key)?;
        executor.cut_off_if_stalled();
        match (call.r#type(), call.update, call.message) {
            (call::Type::Update, None, _) => Err(ExecutorError::Invalid("'update' is required")),
            (call::Type::Message, _, None) => Err(ExecutorError::Invalid("'message' is required")),
            (call::Type::Update, Some(update), _) if !executor.has_subscribed => {
                validate(&update.status, key).and(Err(ExecutorError::NotSubscribed))
            }
            _ if !executor.has_subscribed => Err(ExecutorError::NotSubscribed),
            (call::Type::Update, Some(update), _) => self.take_update(key, update.status).map(Some),
            (call::Type::Message, _, Some(message)) => {
                let is_sent = self.session.send_unless_busy(ToMaster::Message(key.clone(), message.data));
                self.counters.count(if is_sent { "valid_framework_messages" } else { "invalid_framework_messages" });
                Ok(None)
            }
            _ => Err(ExecutorError::Invalid("'type' is not that of a call which has no stream for an answer")),
        }
    }

    /// Squares what the executor says that it has with what it was given.
    fn catch_up(&mut self, key: &ExecutorKey, subscribe: call::Subscribe) {
        for update in subscribe.unacknowledged_updates {
            match self.take_update(key, update.status) {
                Ok(acknowledgement) => process::detach(self.acknowledge_when_durable(key, acknowledgement)),
                Err(error) => tracing::warn!("dropped an update of executor {} of framework {}: {error}", key.1, key.0),
            }
        }
        let held: process::Set<_> = subscribe.unacknowledged_tasks.iter().map(|task| &task.task_id).collect();
        for task in self.executors[key].task_keys().collect::<Vec<_>>() {
            let Run { record, phase, .. } = &self.runs[&task];
            if *phase != Phase::Queued && record.task.state == TaskState::TaskStaging && !held.contains(&task.1) {
                let message = "The task never reached its executor";
                self.pronounce(&task, Verdict::new(TaskState::TaskDropped, Reason::AgentRestarted, message));
            } else if let Some(grace) = record.kill {
                self.pass_kill_on(&task, Some(grace));
            }
        }
    }

    fn subscribed_event(&self, ExecutorRun { record, .. }: &ExecutorRun) -> Event {
        let subscribed = event::Subscribed {
            executor_info: record.executor.to_wire(record.framework.capabilities.format()),
            framework_info: record.framework.info.clone(),
            agent_info: self.info.clone(),
            container_id: Some(record.container.to_wire()),
        };
        Event { subscribed: Some(subscribed), ..event_of(Type::Subscribed) }
    }

    pub(super) fn subscribe_executor(
        &mut self,
        SubscribeExecutor(key, subscribe): SubscribeExecutor,
    ) -> Result<Link<Silence, Event>, ExecutorError> {
        self.custom_executor(&key)?;
        let ((near, far), id, closed) = (link::pair(), self.cx.node().uuid().as_u128(), key.clone());
        let stream = Stream {
            id,
            outbox: near.outbox,
            _watcher: self.cx.attach(near.inbox, move |_| StreamClosed(closed.clone(), id)),
            heartbeat: self.cx.after(self.config.executor_heartbeat_interval, ExecutorHeartbeat(key.clone())),
        };
        let executor = &mut self.executors[&key];
        (executor.stream, executor.has_subscribed) = (Some(stream), true);
        if executor.is_leaving() {
            executor.send(event_of(Type::Shutdown));
        } else if !executor.record.has_had_work && executor.tasks.is_empty() {
            self.shut_down_executor(&key, false);
        } else {
            executor.deadline = None;
            self.executors[&key].send(self.subscribed_event(&self.executors[&key]));
        }
        self.catch_up(&key, subscribe);
        self.deliver(&key);
        Ok(far)
    }
}

impl Handle<SubscribeExecutor> for Agent {
    fn handle(&mut self, subscribe: SubscribeExecutor) -> Result<Link<Silence, Event>, ExecutorError> {
        self.subscribe_executor(subscribe)
    }
}

impl Handle<ExecutorCall> for Agent {
    fn handle(&mut self, ExecutorCall(call): ExecutorCall) -> Later<Result<(), ExecutorError>> {
        let key = (call.framework_id.clone(), call.executor_id.clone());
        let taken = self.take_call(&key, call);
        let acknowledged = taken.map(|event| event.map(|event| self.acknowledge_when_durable(&key, event)));
        Later::new(async move {
            futures::future::OptionFuture::from(acknowledged?).await;
            Ok(())
        })
    }
}

impl Handle<ContainerOfExecutor> for Agent {
    fn handle(&mut self, ContainerOfExecutor(key): ContainerOfExecutor) -> Option<ContainerId> {
        self.executors.get(&key).map(|executor| executor.record.container.clone())
    }
}

impl Handle<ExecutorHeartbeat> for Agent {
    fn handle(&mut self, ExecutorHeartbeat(key): ExecutorHeartbeat) {
        if let Some(stream) = &mut self.executors[&key].stream {
            stream.outbox.send(event_of(Type::Heartbeat));
            stream.heartbeat = self.cx.after(self.config.executor_heartbeat_interval, ExecutorHeartbeat(key));
        }
    }
}

impl Handle<StreamClosed> for Agent {
    fn handle(&mut self, StreamClosed(key, id): StreamClosed) {
        if let Some(executor) = self.executors.get_mut(&key) {
            executor.stream.take_if(|stream| stream.id == id);
        }
    }
}

impl Handle<KillIgnored> for Agent {
    fn handle(&mut self, KillIgnored(task): KillIgnored) {
        if let Some(key) = self.executor_of(&task).map(|executor| executor.record.executor.key()) {
            let message = format!("Its executor was destroyed, because it did not kill task {} in time", task.1);
            self.destroy_executor(&key, Some(Verdict::failed(Reason::ExecutorTerminated, message)));
        }
    }
}

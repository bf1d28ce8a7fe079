//! An agent, as executor drivers see it.

mod events;

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use process::{Discarded, Map, detach, time};
use protocol::authorization::Caller;
use protocol::v1::executor::Call;
use protocol::v1::executor::call::{self, Type};
use protocol::v1::task_status::Source;
use protocol::{ExecutorId, ExecutorKey, FrameworkId, v0, v1};
use tokio::sync::Semaphore;

use self::events::Relay;
use super::message::{Dropped, Message, Named};
use super::pid::{AGENT, Upid};
use super::port::{Port, Processes};
use super::post::Post;
use crate::api::{AgentApi, ApiError};
use crate::security::{Gate, Realm, tls};

/// Once so many calls wait for the disk, executors' connections are not read.
const MAX_IN_FLIGHT: usize = 1024;

struct Executors {
    api: AgentApi,
    post: Post,
    /// How often a restarted agent calls an executor that has not answered. `None` is once.
    call_interval: Option<Duration>,
    requires_tokens: bool,
    registered: RefCell<Map<Upid, Rc<ExecutorKey>>>,
    in_flight: Arc<Semaphore>,
}

impl Port {
    /// It also calls the executors that the agent had before it restarted.
    pub fn of_agent(api: AgentApi, gate: &Gate, address: SocketAddr, call_interval: Option<Duration>) -> Self {
        let processes = Rc::new(Executors {
            api,
            post: Post::new(address, tls::connect),
            call_interval,
            requires_tokens: gate.guards(Realm::Executor),
            registered: RefCell::default(),
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
        });
        detach(processes.clone().call_back().map(drop));
        Self { processes, requires_ip_match: gate.requires_ip_match }
    }
}

impl Processes for Executors {
    fn has(&self, name: &str) -> bool {
        name == AGENT
    }

    fn take(self: Rc<Self>, message: Message) -> LocalBoxFuture<'static, Result<(), Dropped>> {
        async move { self.handle(&message).await }.boxed_local()
    }

    fn count_dropped(&self) {
        self.api.count("dropped_messages");
    }
}

impl Executors {
    async fn call_back(self: Rc<Self>) -> Result<(), ApiError> {
        loop {
            let Some((agent_id, pids)) = self.api.awaited_executors().await? else { return Ok(()) };
            for executor in pids.iter().filter_map(|pid| self.post.peer(AGENT, &pid.parse().ok()?).ok()) {
                executor.send_if_room(v0::ReconnectExecutorMessage { agent_id: agent_id.clone() });
            }
            let Some(interval) = self.call_interval else { return Ok(()) };
            time::sleep(interval).await;
        }
    }

    async fn handle(self: Rc<Self>, message: &Message) -> Result<(), Dropped> {
        let from = &message.from;
        match message.kind.as_str() {
            v0::RegisterExecutorMessage::NAME => {
                let v0::RegisterExecutorMessage { framework_id, executor_id } = message.read().await?;
                self.register(from, (framework_id, executor_id), None).await
            }
            v0::ReregisterExecutorMessage::NAME => {
                let v0::ReregisterExecutorMessage { executor_id, framework_id, tasks, updates } =
                    message.read().await?;
                // It answers each call that it gets.
                if self.call_interval.is_some() && self.call_from(from, &framework_id, Some(&executor_id)).is_ok() {
                    return Ok(());
                }
                let unacknowledged_updates = updates.into_iter().map(|it| update_of(it, &executor_id)).collect();
                let held = call::Subscribe { unacknowledged_tasks: tasks, unacknowledged_updates };
                self.register(from, (framework_id, executor_id), Some(held)).await
            }
            v0::StatusUpdateMessage::NAME => {
                let update = message.read::<v0::StatusUpdateMessage>().await?.update;
                let call = self.call_from(from, &update.framework_id, update.executor_id.as_ref())?;
                let update = Some(update_of(update, &call.executor_id));
                self.execute(Call { r#type: Some(Type::Update.into()), update, ..call }).await
            }
            v0::ExecutorToFrameworkMessage::NAME => {
                let v0::ExecutorToFrameworkMessage { framework_id, executor_id, data, .. } = message.read().await?;
                let call = self.call_from(from, &framework_id, Some(&executor_id))?;
                let message = Some(call::Message { data });
                self.execute(Call { r#type: Some(Type::Message.into()), message, ..call }).await
            }
            v0::FrameworkToExecutorMessage::NAME => {
                let v0::FrameworkToExecutorMessage { framework_id, executor_id, data, .. } = message.read().await?;
                self.api.message_executor((from.to_string(), message.source), (framework_id, executor_id), data);
                Ok(())
            }
            _ => Err(Dropped::Unknown),
        }
    }

    /// An empty call, if that pid has registered with those ids.
    fn call_from(&self, pid: &Upid, framework: &FrameworkId, executor: Option<&ExecutorId>) -> Result<Call, Dropped> {
        let registered = self.registered.borrow();
        let own = registered.get(pid).filter(|own| own.0 == *framework && executor.is_none_or(|id| own.1 == *id));
        let (framework_id, executor_id) = ExecutorKey::clone(own.ok_or(Dropped::WrongSender)?);
        Ok(Call { framework_id, executor_id, ..Call::default() })
    }

    /// `held` is what an executor brings back after a restart of the agent.
    async fn register(
        self: Rc<Self>,
        pid: &Upid,
        key: ExecutorKey,
        held: Option<call::Subscribe>,
    ) -> Result<(), Dropped> {
        let (executor, is_return) = (self.post.peer(AGENT, pid)?, held.is_some());
        if self.requires_tokens {
            executor.send_if_room(v0::ShutdownExecutorMessage {});
            return Err(Dropped::Unexpected("the agent has --authenticate_http_executors, and a driver has no token"));
        }
        let subscribed = self.api.subscribe_executor_at(pid.to_string(), key.clone(), held.unwrap_or_default());
        let events = subscribed.await.inspect_err(|error| {
            if !matches!(error, ApiError::Unavailable(_)) {
                executor.send_if_room(v0::ShutdownExecutorMessage {});
            }
        })?;
        let (pid, key) = (pid.clone(), Rc::new(key));
        self.registered.borrow_mut().insert(pid.clone(), key.clone());
        detach(async move {
            Relay::new(&self.post, executor, &key, is_return).run(events).await;
            // A later executor may have got the same port.
            let mut registered = self.registered.borrow_mut();
            if registered.get(&pid).is_some_and(|latest| Rc::ptr_eq(latest, &key)) {
                registered.swap_remove(&pid);
            }
        });
        Ok(())
    }

    /// It does not wait for the outcome. A driver exits without waiting for acknowledgements, and its last update
    /// must reach the agent before the news of that, not queue here behind a slow disk.
    async fn execute(self: Rc<Self>, call: Call) -> Result<(), Dropped> {
        let place = self.in_flight.clone().acquire_owned().await.map_err(|_| ApiError::from(Discarded))?;
        detach(async move {
            let (framework_id, executor_id) = (call.framework_id.clone(), call.executor_id.clone());
            if let Err(error) = self.api.execute(&Caller::default(), call).await {
                tracing::warn!("dropped a message of executor {executor_id} of framework {framework_id}: {error}");
                self.count_dropped();
            }
            drop(place);
        });
        Ok(())
    }
}

/// What a v1 executor must say of itself, the agent says for a driver.
fn update_of(update: v0::StatusUpdate, executor_id: &ExecutorId) -> call::Update {
    let status = v1::TaskStatus {
        source: Some(Source::Executor.into()),
        executor_id: Some(executor_id.clone()),
        timestamp: update.status.timestamp.or(Some(update.timestamp)),
        uuid: update.uuid,
        ..update.status
    };
    call::Update { status }
}

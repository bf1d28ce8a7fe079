//! One subscription of a framework: its events, and the calls that it can make.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use process::time::Instant;
use protocol::v1::offer::{Operation, operation};
use protocol::v1::scheduler::call::{self, Type};
use protocol::v1::scheduler::{self, Call, event};

use super::{AgentId, Error, Events, FrameworkId, OfferId, TaskId, Transport, patience_for, v1};

const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(60);

/// What the master tells a framework. Heartbeats are not passed on.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// Each offer is the framework's until it accepts or declines it.
    Offers(Vec<v1::Offer>),
    /// An offer can no longer be used.
    Rescind(OfferId),
    /// A task's status. It comes again until it is [acknowledged](Scheduler::acknowledge).
    Update(Box<v1::TaskStatus>),
    /// Any other event, as it came.
    Other(Box<scheduler::Event>),
}

/// A subscribed framework. Dropping it disconnects, which starts the framework's failover timeout.
pub struct Scheduler {
    transport: Arc<dyn Transport>,
    id: FrameworkId,
    stream_id: String,
    /// Never locked: the mutex only lets a `&Scheduler` cross threads.
    events: Mutex<Events>,
    patience: Duration,
    last_heard: Instant,
}

impl Scheduler {
    pub(super) async fn subscribe(transport: Arc<dyn Transport>, subscribe: call::Subscribe) -> Result<Self, Error> {
        let call = Call {
            framework_id: subscribe.framework_info.id.clone(),
            subscribe: Some(Box::new(subscribe)),
            ..of_type(Type::Subscribe)
        };
        let (stream_id, events) = transport.subscribe(call).await?;
        let (id, events) = (FrameworkId::default(), Mutex::new(events));
        let mut scheduler =
            Self { transport, id, stream_id, events, patience: SUBSCRIBE_TIMEOUT, last_heard: Instant::now() };
        let subscribed = scheduler.receive().await?.subscribed.ok_or(Error::Disconnected)?;
        scheduler.patience = patience_for(subscribed.heartbeat_interval_seconds);
        scheduler.id = subscribed.framework_id;
        Ok(scheduler)
    }

    /// The framework's id. Put it in the [`v1::FrameworkInfo`] of a later subscription to fail over.
    pub fn id(&self) -> &FrameworkId {
        &self.id
    }

    /// Waits for the next event. No event is lost if the future is dropped, so it can stand in a `select!`.
    pub async fn next_event(&mut self) -> Result<Event, Error> {
        loop {
            let mut event = self.receive().await?;
            if event.r#type() == event::Type::Heartbeat {
                continue;
            }
            let known = (event.offers.take().map(|offers| Event::Offers(offers.offers)))
                .or_else(|| event.rescind.take().map(|rescind| Event::Rescind(rescind.offer_id)))
                .or_else(|| event.update.take().map(|update| Event::Update(Box::new(update.status))));
            return Ok(known.unwrap_or_else(|| Event::Other(Box::new(event))));
        }
    }

    async fn receive(&mut self) -> Result<scheduler::Event, Error> {
        let events = self.events.get_mut().map_err(|_| Error::Disconnected)?;
        let next = tokio::time::timeout_at(self.last_heard + self.patience, events.next()).await;
        let mut event = next.ok().flatten().ok_or(Error::Disconnected)??;
        self.last_heard = Instant::now();
        event.error.take().map_or(Ok(event), |error| Err(Error::Dismissed(error.message)))
    }

    /// Makes any call. The framework's id is filled in.
    pub async fn call(&self, call: Call) -> Result<(), Error> {
        self.transport.schedule(&self.stream_id, Call { framework_id: Some(self.id.clone()), ..call }).await
    }

    /// Launches tasks on an offer. What they leave of it may be offered again at once.
    pub async fn launch(&self, offer: &v1::Offer, tasks: Vec<v1::TaskInfo>) -> Result<(), Error> {
        let launch = Some(operation::Launch { task_infos: tasks });
        let operation = Operation { r#type: Some(operation::Type::Launch.into()), launch, ..Operation::default() };
        self.accept(vec![offer.id.clone()], vec![operation], Duration::ZERO).await
    }

    /// Applies operations, in order, to offers from one agent. What they leave is refused for `refuse`.
    pub async fn accept(
        &self,
        offers: Vec<OfferId>,
        operations: Vec<Operation>,
        refuse: Duration,
    ) -> Result<(), Error> {
        let accept = call::Accept { offer_ids: offers, operations, filters: filters(refuse) };
        self.call(Call { accept: Some(accept), ..of_type(Type::Accept) }).await
    }

    /// Gives offers back, and asks not to be offered the same again for `refuse`.
    pub async fn decline(&self, offers: Vec<OfferId>, refuse: Duration) -> Result<(), Error> {
        self.call(Call {
            decline: Some(call::Decline { offer_ids: offers, filters: filters(refuse) }),
            ..of_type(Type::Decline)
        })
        .await
    }

    /// Lets the task's next update come. A status that needs no acknowledgement gets none.
    pub async fn acknowledge(&self, status: &v1::TaskStatus) -> Result<(), Error> {
        let Some((uuid, agent_id)) = status.uuid.clone().zip(status.agent_id.clone()) else { return Ok(()) };
        let acknowledge = call::Acknowledge { agent_id, task_id: status.task_id.clone(), uuid };
        self.call(Call { acknowledge: Some(acknowledge), ..of_type(Type::Acknowledge) }).await
    }

    /// Sends a task SIGTERM, and SIGKILL after its grace period.
    pub async fn kill(&self, task: &TaskId) -> Result<(), Error> {
        self.call(Call {
            kill: Some(call::Kill { task_id: task.clone(), ..Default::default() }),
            ..of_type(Type::Kill)
        })
        .await
    }

    /// Asks for the status of each task, or with none of every task that the master knows. They come as updates.
    pub async fn reconcile(&self, tasks: Vec<(TaskId, Option<AgentId>)>) -> Result<(), Error> {
        let tasks = tasks.into_iter().map(|(task_id, agent_id)| call::reconcile::Task { task_id, agent_id }).collect();
        self.call(Call { reconcile: Some(call::Reconcile { tasks }), ..of_type(Type::Reconcile) }).await
    }

    /// Stops offers until the next [`Scheduler::revive`].
    pub async fn suppress(&self) -> Result<(), Error> {
        self.call(of_type(Type::Suppress)).await
    }

    /// Resumes offers, and forgets what was refused.
    pub async fn revive(&self) -> Result<(), Error> {
        self.call(of_type(Type::Revive)).await
    }

    /// Ends the framework for good, and kills its tasks.
    pub async fn teardown(&self) -> Result<(), Error> {
        self.call(of_type(Type::Teardown)).await
    }
}

fn of_type(kind: Type) -> Call {
    Call { r#type: Some(kind.into()), ..Call::default() }
}

fn filters(refuse: Duration) -> Option<v1::Filters> {
    Some(v1::Filters { refuse_seconds: Some(refuse.as_secs_f64()) })
}

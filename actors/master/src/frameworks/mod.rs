//! Frameworks: what the master keeps of each, and the stream of events that it sends them.

mod calls;
pub mod metrics;
mod notice;
mod pids;
mod subscription;
mod terms;

use std::collections::VecDeque;
use std::sync::Arc;

use process::link::Outbox;
use process::time::Timestamp;
use process::{Guard, Map, Set, Timer};
use protocol::ids::OperationId;
use protocol::metrics::Tally;
use protocol::operation::OperationKey;
use protocol::v1::TaskStatus;
use protocol::v1::scheduler::Event;
use protocol::v1::scheduler::OfferConstraints;
use protocol::v1::scheduler::event::{self, Type};
use protocol::{AgentId, Framework, OfferId, Task, TaskId};

pub use calls::{CallError, OwnerOfStream, SchedulerCall};
pub use metrics::FrameworkMetrics;
pub use notice::{Notice, Offered};
pub use pids::{Claim, Deactivate, GetSchedulerPid};
pub use subscription::{StreamId, Subscribe, Teardown};

use crate::census::Census;
use crate::tasks::{Kill, LiveTask};

/// A scheduler may fall this many events behind, and one more for each of its tasks, before it is cut off.
const MAX_BACKLOG: usize = 100_000;

pub struct FrameworkState {
    pub framework: Arc<Framework>,
    pub presence: Presence,
    /// Of its latest scheduler, if that has a pid.
    claim: Option<Claim>,
    /// Ends the wait for one that is known only from agents' reports.
    awaited: Option<Timer>,
    pub registered: Option<Timestamp>,
    pub reregistered: Option<Timestamp>,
    pub constraints: Option<Arc<OfferConstraints>>,
    pub offers: Set<OfferId>,
    /// Those that have an id, until their end is acknowledged.
    pub operations: Map<OperationId, (AgentId, OperationKey)>,
    /// A task stays here until the framework has acknowledged its end.
    pub tasks: Map<TaskId, LiveTask>,
    /// Of `tasks`.
    pub census: Census,
    pub unreachable_tasks: Map<TaskId, Arc<Task>>,
    pub completed_tasks: VecDeque<Arc<Task>>,
    /// Of tasks that may be on agents that are not back yet, each with the agent that the call named.
    pub waiting_kills: Map<TaskId, (Option<AgentId>, Kill)>,
    /// Whether the event stream has had it.
    pub is_announced: bool,
    tally: Tally,
}

pub enum Presence {
    Connected(Stream),
    Disconnected {
        _failover: Timer,
    },
    /// Known only from agents' reports, since the master restarted.
    Recovered,
}

pub struct Stream {
    id: StreamId,
    is_active: bool,
    outbox: Outbox<Notice>,
    _watcher: Guard,
    heartbeat: Timer,
}

impl FrameworkState {
    pub fn recovered(framework: Arc<Framework>) -> Self {
        Self {
            framework,
            presence: Presence::Recovered,
            claim: None,
            awaited: None,
            registered: None,
            reregistered: None,
            constraints: None,
            offers: Set::default(),
            operations: Map::default(),
            tasks: Map::default(),
            census: Census::default(),
            unreachable_tasks: Map::default(),
            completed_tasks: VecDeque::new(),
            waiting_kills: Map::default(),
            is_announced: false,
            tally: Tally::default(),
        }
    }

    fn stream(&self) -> Option<&Stream> {
        if let Presence::Connected(stream) = &self.presence { Some(stream) } else { None }
    }

    pub fn is_connected(&self) -> bool {
        self.stream().is_some()
    }

    /// Whether it may be made offers.
    pub fn is_active(&self) -> bool {
        self.stream().is_some_and(|stream| stream.is_active)
    }

    /// Whether there is room for an event that may be dropped. One noisy executor must not get its scheduler cut off.
    pub fn keeps_up(&self) -> bool {
        self.stream().is_some_and(|stream| stream.outbox.backlog() < MAX_BACKLOG / 10)
    }

    fn has_stopped_reading(&self) -> bool {
        self.stream().is_some_and(|stream| stream.outbox.backlog() > MAX_BACKLOG + self.tasks.len())
    }

    /// Sends an event, if the framework is there to hear it.
    pub fn send(&self, event: Event) {
        if let Some(stream) = self.stream() {
            self.count_event(&event);
            stream.outbox.send(Notice::Other(Box::new(event)));
        }
    }

    pub fn send_offers(&self, offers: Vec<Offered>) {
        if let Some(stream) = self.stream() {
            self.count("events", Type::Offers.as_str_name());
            self.count_offers("sent", offers.len());
            stream.outbox.send(Notice::Offers(self.framework.clone(), offers));
        }
    }

    pub fn send_update(&self, status: TaskStatus) {
        self.send(Event { update: Some(event::Update { status }), ..event_of(Type::Update) });
    }
}

pub fn event_of(kind: Type) -> Event {
    Event { r#type: Some(kind.into()), ..Event::default() }
}

fn error_event(message: String) -> Event {
    Event { error: Some(event::Error { message }), ..event_of(Type::Error) }
}

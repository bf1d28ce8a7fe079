//! The operator API's event stream: the state, and then each change to it that the subscriber may see.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use master::{Change, Feed};
use process::time::{self, Instant};
use protocol::authorization::Approver;
use protocol::v1::master::event::{self, Type};
use protocol::v1::master::response::GetState;
use protocol::v1::master::{Event, call};
use protocol::v1::{TaskStatus, task_status::Source};
use protocol::wire::{Encoding, Pieces, Writer};
use protocol::{Status, Task};

use super::sight::Sight;
use super::{Answer, master_views as views};

const HEARTBEAT: Duration = Duration::from_secs(15);

pub struct Events {
    pub first: Answer<Subscribed>,
    /// It ends if the subscriber is cut off.
    pub rest: BoxStream<'static, Event>,
}

/// The first event, which has the state.
pub struct Subscribed(Sight);

impl Subscribed {
    pub fn state(&self) -> Option<GetState> {
        views::respond(call::Type::GetState, &self.0).get_state
    }

    pub fn encode(&self, encoding: Encoding) -> Pieces {
        let heartbeat =
            event::Subscribed { get_state: None, heartbeat_interval_seconds: Some(HEARTBEAT.as_secs_f64()) };
        Writer::write::<Event>(encoding, |out| {
            out.fields(&event_of(Type::Subscribed));
            out.message("subscribed", |out| {
                views::write_state_or_part(out, call::Type::GetState, &self.0);
                out.fields(&heartbeat);
            });
        })
    }
}

impl Events {
    pub(super) fn new(sight: Answer<Sight>, feed: Feed, approver: Approver) -> Self {
        let changes = feed.filter_map(move |change| std::future::ready(describe(&change, &approver)));
        let rest = stream::unfold((changes, Instant::now()), async |(mut changes, due)| {
            if Instant::now() < due
                && let Ok(change) = tokio::time::timeout_at(due, changes.next()).await
            {
                return Some((change?, (changes, due)));
            }
            Some((event_of(Type::Heartbeat), (changes, time::deadline(HEARTBEAT))))
        });
        Self { first: sight.map(Subscribed), rest: rest.boxed() }
    }
}

fn event_of(kind: Type) -> Event {
    Event { r#type: Some(kind.into()), ..Event::default() }
}

/// `None` if the subscriber may not view what it is about.
fn describe(change: &Change, approver: &Approver) -> Option<Event> {
    match change {
        Change::TaskAdded(framework, task) => approver.sees_task(framework, task).then(|| Event {
            task_added: Some(event::TaskAdded { task: task.to_wire() }),
            ..event_of(Type::TaskAdded)
        }),
        Change::TaskUpdated(framework, task) => approver
            .sees_task(framework, task)
            .then(|| Event { task_updated: Some(update(task)), ..event_of(Type::TaskUpdated) }),
        Change::FrameworkAdded(view) => approver.sees_framework(&view.framework).then(|| Event {
            framework_added: Some(event::FrameworkAdded { framework: views::framework(view) }),
            ..event_of(Type::FrameworkAdded)
        }),
        Change::FrameworkUpdated(view) => approver.sees_framework(&view.framework).then(|| Event {
            framework_updated: Some(event::FrameworkUpdated { framework: views::framework(view) }),
            ..event_of(Type::FrameworkUpdated)
        }),
        Change::FrameworkRemoved(framework) => approver.sees_framework(framework).then(|| Event {
            framework_removed: Some(event::FrameworkRemoved { framework_info: framework.info.clone() }),
            ..event_of(Type::FrameworkRemoved)
        }),
        Change::AgentAdded(view) => Some(Event {
            agent_added: Some(event::AgentAdded { agent: views::agent(view, approver) }),
            ..event_of(Type::AgentAdded)
        }),
        Change::AgentRemoved(id) => Some(Event {
            agent_removed: Some(event::AgentRemoved { agent_id: id.clone() }),
            ..event_of(Type::AgentRemoved)
        }),
    }
}

/// `state` can be ahead of `status`, which is the latest that was on its way to the framework.
fn update(task: &Task) -> event::TaskUpdated {
    let unreported = || TaskStatus { timestamp: None, ..task.status(task.state, Source::Master, Default::default()) };
    let status = task.statuses.last().map_or_else(unreported, Status::to_wire);
    event::TaskUpdated { framework_id: task.framework_id.clone(), status, state: task.state.into() }
}

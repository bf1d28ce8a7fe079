//! Operators who follow the cluster's changes. Each has a bounded queue, and holds up nobody.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::{Stream, StreamExt};
use process::{Handle, Set, Timer, message};
use protocol::{AgentId, Framework, FrameworkId, Task, TaskKey};

use crate::Master;
use crate::snapshot::{AgentView, FrameworkView, GetSnapshot, Snapshot};

/// A watcher may fall this many changes behind, and one more for each task of the largest framework, which can all
/// end at once. Then it is cut off.
const MAX_BACKLOG: usize = 50_000;
/// How long a task's end waits for the status that tells of it.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);

/// Asks for the state, and for every change after it.
pub struct Watch;
struct StatusesOverdue;
message!(Watch => (Snapshot, Feed));
message!(StatusesOverdue);

pub enum Change {
    TaskAdded(Arc<Framework>, Arc<Task>),
    TaskUpdated(Arc<Framework>, Arc<Task>),
    FrameworkAdded(Box<FrameworkView>),
    FrameworkUpdated(Box<FrameworkView>),
    FrameworkRemoved(Arc<Framework>),
    AgentAdded(Box<AgentView>),
    AgentRemoved(AgentId),
}

type Queue = Mutex<UnboundedReceiver<Arc<Change>>>;

/// The master owns the queue behind this, so it can free that even if nobody ever reads here again.
pub struct Feed(Weak<Queue>);

impl Stream for Feed {
    type Item = Arc<Change>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Arc<Change>>> {
        let Some(queue) = self.0.upgrade() else { return Poll::Ready(None) };
        queue.lock().unwrap_or_else(PoisonError::into_inner).poll_next_unpin(cx)
    }
}

struct Watcher {
    sender: UnboundedSender<Arc<Change>>,
    queue: Arc<Queue>,
}

#[derive(Default)]
pub struct Watchers {
    /// The oldest first.
    all: VecDeque<Watcher>,
    largest_framework: usize,
    /// Tasks that have ended, while their last status still queues behind one that is not acknowledged.
    untold_ends: Set<TaskKey>,
    overdue: Option<Timer>,
}

impl Watchers {
    /// How many are still there.
    pub fn count(&mut self) -> usize {
        let limit = MAX_BACKLOG + self.largest_framework;
        self.all.retain(|Watcher { sender, queue }| {
            if sender.len() > limit {
                tracing::warn!("cut off a subscriber of the event stream, which was {limit} events behind");
            }
            sender.len() <= limit && Arc::weak_count(queue) > 0
        });
        self.all.len()
    }

    pub fn tell(&mut self, change: impl FnOnce() -> Change) {
        if self.count() > 0 {
            let change = Arc::new(change());
            self.all.iter().for_each(|watcher| drop(watcher.sender.unbounded_send(change.clone())));
        }
    }

    /// As in Mesos, the oldest makes room: it is the likeliest to have been forgotten behind a proxy.
    fn add(&mut self, most: usize) -> Feed {
        while self.count() >= most.max(1) {
            self.all.pop_front();
        }
        let (sender, receiver) = mpsc::unbounded();
        let queue = Arc::new(Mutex::new(receiver));
        let feed = Feed(Arc::downgrade(&queue));
        self.all.push_back(Watcher { sender, queue });
        feed
    }
}

impl Handle<Watch> for Master {
    fn handle(&mut self, _: Watch) -> (Snapshot, Feed) {
        let snapshot = Handle::<GetSnapshot>::handle(self, GetSnapshot);
        (snapshot, self.watchers.add(self.config.max_event_subscribers))
    }
}

impl Handle<StatusesOverdue> for Master {
    fn handle(&mut self, _: StatusesOverdue) {
        self.announce_untold_ends();
    }
}

impl Master {
    pub(crate) fn announce_agent(&mut self, id: &AgentId) {
        self.watchers.tell(|| Change::AgentAdded(Box::new(AgentView::of(&self.agents, id))));
    }

    /// For a framework that is new, or has a new description or standing.
    pub(crate) fn announce_framework(&mut self, id: &FrameworkId) {
        let Some(state) = self.frameworks.get_mut(id) else { return };
        let is_known = std::mem::replace(&mut state.is_announced, true);
        let change = if is_known { Change::FrameworkUpdated } else { Change::FrameworkAdded };
        let (tasks, unreachable_tasks, completed_tasks) = Default::default();
        self.watchers.tell(|| {
            change(Box::new(FrameworkView { tasks, unreachable_tasks, completed_tasks, ..FrameworkView::of(state) }))
        });
    }

    /// `change` is [`Change::TaskAdded`] or [`Change::TaskUpdated`].
    pub(crate) fn announce_task(&mut self, change: fn(Arc<Framework>, Arc<Task>) -> Change, task: &Arc<Task>) {
        let (state, watchers) = (&self.frameworks[&task.framework_id], &mut self.watchers);
        if !watchers.untold_ends.is_empty() {
            watchers.untold_ends.swap_remove(&task.key());
        }
        watchers.largest_framework = watchers.largest_framework.max(state.tasks.len());
        watchers.tell(|| change(state.framework.clone(), task.clone()));
    }

    /// Watchers would rather hear of an end together with its status, which mostly comes a moment later.
    pub(crate) fn announce_end_soon(&mut self, key: &TaskKey) {
        if self.watchers.count() > 0 {
            self.watchers.untold_ends.insert(key.clone());
            self.watchers.overdue.get_or_insert_with(|| self.cx.after(STATUS_PATIENCE, StatusesOverdue));
        }
    }

    /// Also before each snapshot, so that none is ever ahead of the stream.
    pub(crate) fn announce_untold_ends(&mut self) {
        self.watchers.overdue = None;
        for key in std::mem::take(&mut self.watchers.untold_ends) {
            if let Some(task) = self.live_task(&key).map(|live| live.task.clone()) {
                self.announce_task(Change::TaskUpdated, &task);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// `None` if nothing is waiting, `Some(false)` if the feed has ended.
    fn has_more(feed: &mut Feed) -> Option<bool> {
        feed.next().now_or_never().map(|change| change.is_some())
    }

    #[test]
    fn mesos_7748_one_that_stops_reading_is_cut_off_and_freed_and_the_others_miss_nothing() {
        let mut watchers = Watchers::default();
        let (mut stalled, mut reading) = (watchers.add(2), watchers.add(2));
        watchers.tell(|| Change::AgentRemoved("first".into()));
        let first = Arc::downgrade(&reading.next().now_or_never().unwrap().unwrap());
        for _ in 0..=MAX_BACKLOG {
            assert_eq!(first.strong_count(), 1);
            watchers.tell(|| Change::AgentRemoved("a".into()));
            assert_eq!((has_more(&mut reading), has_more(&mut reading)), (Some(true), None));
        }
        assert_eq!((watchers.count(), first.strong_count(), has_more(&mut stalled)), (1, 0, Some(false)));
    }

    #[test]
    fn mesos_9258_the_oldest_makes_room_unless_another_has_left() {
        let mut watchers = Watchers::default();
        let (mut oldest, _) = (watchers.add(2), watchers.add(2));
        let mut second = watchers.add(2);
        assert_eq!(has_more(&mut oldest), None);
        let _third = watchers.add(2);
        assert_eq!((has_more(&mut oldest), has_more(&mut second)), (Some(false), None));
    }
}

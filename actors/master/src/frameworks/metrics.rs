//! The metrics that each framework has for itself.

use std::sync::Arc;

use protocol::Framework;
use protocol::metrics::{Metrics, Tally};
use protocol::v1::offer::operation;
use protocol::v1::scheduler::{Event, call, event};
use protocol::v1::{TaskState, TaskStatus};

use super::FrameworkState;

/// Cheap to take. Its eighty names are spelt out off the master's thread.
pub struct FrameworkMetrics {
    pub framework: Arc<Framework>,
    tally: Tally,
}

/// Every value of one of the wire's enums.
pub(crate) fn all<T: TryFrom<i32>>(first: i32) -> impl Iterator<Item = T> {
    (first..32).filter_map(|number| T::try_from(number).ok())
}

fn name_of_state(state: TaskState) -> [&'static str; 3] {
    ["tasks", if state.is_terminal() { "terminal" } else { "active" }, state.as_str_name()]
}

impl FrameworkMetrics {
    pub(crate) fn of(state: &FrameworkState) -> Self {
        let (tally, mut counts) = (state.tally.clone(), [0; 32]);
        state.unreachable_tasks.values().for_each(|task| counts[task.state as usize] += 1);
        let active = all::<TaskState>(0).filter(|state| !state.is_terminal());
        active.for_each(|each| tally.add(name_of_state(each), counts[each as usize] + state.census.count(each)));
        tally.add(["subscribed", "", ""], state.is_connected().into());
        Self { framework: state.framework.clone(), tally }
    }

    pub fn calls(&self) -> u64 {
        self.tally.get(["calls", "", ""])
    }

    pub fn add_to(&self, metrics: &mut Metrics, prefix: &str) {
        let kinds = (all::<call::Type>(1).map(|kind| ["calls", kind.as_str_name(), ""]))
            .chain(all::<event::Type>(1).map(|kind| ["events", kind.as_str_name(), ""]))
            .chain(all::<operation::Type>(1).map(|kind| ["operations", kind.as_str_name(), ""]));
        let offers = ["sent", "accepted", "declined", "rescinded"].map(|fate| ["offers", fate, ""]);
        let sums = ["calls", "events", "operations"].map(|sum| [sum, "", ""]);
        kinds.chain(offers).chain(sums).chain(all(0).map(name_of_state)).for_each(|name| self.tally.add(name, 0));
        metrics.add_tally(prefix, &self.tally);
    }
}

impl FrameworkState {
    /// One of its `calls`, `events` or `operations`.
    pub fn count(&self, group: &'static str, kind: &'static str) {
        self.tally.add([group, "", ""], 1);
        self.tally.add([group, kind, ""], 1);
    }

    pub fn count_offers(&self, fate: &'static str, count: usize) {
        self.tally.add(["offers", fate, ""], count);
    }

    pub(super) fn count_event(&self, event: &Event) {
        self.count("events", event.r#type().as_str_name());
        if event.rescind.is_some() {
            self.count_offers("rescinded", 1);
        }
    }

    pub fn count_end(&self, status: &TaskStatus) {
        if status.state().is_terminal() {
            self.tally.add(name_of_state(status.state()), 1);
        }
    }
}

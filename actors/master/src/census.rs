//! Running totals, so that neither metrics nor charts have to visit every task.

use process::time::Timestamp;
use process::{Handle, message};
use protocol::v1::TaskState;
use protocol::{Quantities, Task};

use crate::Master;
use crate::agents::AgentState;

/// Of one framework's tasks. A task is taken out before its state changes, and put back afterwards.
#[derive(Default, PartialEq)]
pub struct Census {
    /// By the number of the state.
    states: [usize; 32],
    used: Quantities,
}

impl Census {
    pub fn of<'a>(tasks: impl Iterator<Item = &'a Task>) -> Self {
        let mut census = Self::default();
        tasks.for_each(|task| census.add(task));
        census
    }

    pub fn add(&mut self, task: &Task) {
        self.states[task.state as usize] += 1;
        if !task.state.is_terminal() {
            self.used += &task.resources.quantities();
        }
    }

    pub fn remove(&mut self, task: &Task) {
        self.states[task.state as usize] -= 1;
        if !task.state.is_terminal() {
            self.used -= &task.resources.quantities();
        }
    }

    pub fn count(&self, state: TaskState) -> usize {
        self.states[state as usize]
    }
}

pub struct GetTotals;
message!(GetTotals => Totals);

/// Of the whole cluster.
pub struct Totals {
    pub taken: Timestamp,
    /// Those that have not ended.
    pub tasks: usize,
    pub total: Quantities,
    /// By tasks and executors.
    pub used: Quantities,
    pub offered: Quantities,
}

impl Handle<GetTotals> for Master {
    fn handle(&mut self, _: GetTotals) -> Totals {
        self.totals()
    }
}

impl Master {
    pub(crate) fn count_tasks(&self, state: TaskState) -> usize {
        self.frameworks.values().map(|framework| framework.census.count(state)).sum()
    }

    pub(crate) fn totals(&self) -> Totals {
        let live = crate::frameworks::metrics::all::<TaskState>(0).filter(|state| !state.is_terminal());
        let executors = self.agents.known.values().flat_map(AgentState::live_executors);
        let of_tasks = self.frameworks.values().map(|framework| framework.census.used.clone());
        Totals {
            taken: self.now(),
            tasks: live.map(|state| self.count_tasks(state)).sum(),
            total: self.agents.known.values().map(|agent| agent.total.quantities()).sum(),
            used: of_tasks.chain(executors.map(|executor| executor.resources.quantities())).sum(),
            offered: self.offers.values().map(|offer| offer.resources.quantities()).sum(),
        }
    }
}

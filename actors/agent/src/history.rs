//! The tasks and executors that have ended, as far back as operators are shown.

use std::collections::VecDeque;

use process::Map;
use protocol::{ContainerId, FrameworkId};

use crate::snapshot::{ExecutorView, RunView};

const MAX_FRAMEWORKS: usize = 50;

pub struct History {
    /// How many tasks, and how many executors, are kept of each framework.
    depth: usize,
    frameworks: Map<FrameworkId, Past>,
}

#[derive(Default)]
struct Past {
    tasks: VecDeque<RunView>,
    executors: VecDeque<ExecutorView>,
}

impl History {
    pub fn new(depth: usize) -> Self {
        Self { depth, frameworks: Map::default() }
    }

    pub fn add_task(&mut self, run: RunView) {
        self.add(run.framework.id.clone(), run, |past| &mut past.tasks);
    }

    pub fn add_executor(&mut self, executor: ExecutorView) {
        self.add(executor.framework.id.clone(), executor, |past| &mut past.executors);
    }

    fn add<T>(&mut self, framework: FrameworkId, entry: T, list: impl Fn(&mut Past) -> &mut VecDeque<T>) {
        let (depth, list) = (self.depth, list(self.past_of(framework)));
        list.push_back(entry);
        if list.len() > depth {
            list.pop_front();
        }
    }

    /// To make room, the framework that has been quiet for longest is forgotten.
    fn past_of(&mut self, framework: FrameworkId) -> &mut Past {
        let past = self.frameworks.shift_remove(&framework).unwrap_or_default();
        if self.frameworks.len() == MAX_FRAMEWORKS {
            self.frameworks.shift_remove_index(0);
        }
        self.frameworks.entry(framework).or_insert(past)
    }

    pub fn tasks(&self) -> impl Iterator<Item = &RunView> {
        self.frameworks.values().flat_map(|past| &past.tasks)
    }

    pub fn executors(&self) -> impl Iterator<Item = &ExecutorView> {
        self.frameworks.values().flat_map(|past| &past.executors)
    }

    pub fn containers(&self) -> impl Iterator<Item = &ContainerId> {
        self.tasks().map(|run| &run.container).chain(self.executors().map(|executor| &executor.container))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_passing_frameworks_do_not_push_a_busy_one_out() {
        let mut history = History::new(0);
        for number in 0..2 * MAX_FRAMEWORKS {
            history.past_of("busy".into());
            history.past_of(number.to_string().into());
            assert!(history.frameworks.contains_key(&FrameworkId::from("busy")), "{number}");
        }
        assert_eq!(history.frameworks.len(), MAX_FRAMEWORKS);
    }
}

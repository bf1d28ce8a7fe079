//! Executors: what they hold, the messages that pass to and from them, and their end.
//!
//! An executor holds its resources until its agent says that its container is gone, or is itself taken out.

use std::collections::BTreeMap;
use std::sync::Arc;

use allocator::messages::{Freed, Holder};
use process::trace::Outcome;
use protocol::link::{Assignment, ToAgent};
use protocol::v1::scheduler::event::{self, Type};
use protocol::v1::scheduler::{Event, call};
use protocol::{AgentId, Executor, ExecutorKey, FrameworkId, TaskId, tags};

use crate::Master;
use crate::frameworks::event_of;

/// What Mesos reports for an exit status that nobody knows. Some clients fail if there is none.
const UNKNOWN_STATUS: i32 = -1;

/// Those on one agent.
pub type Executors = BTreeMap<ExecutorKey, LiveExecutor>;

pub struct LiveExecutor {
    pub executor: Arc<Executor>,
    /// Its agent is to end it, and until then its resources are withheld and are nobody's.
    pub is_abandoned: bool,
}

pub fn holder_of_executor(executor: &Executor) -> Holder {
    let Executor { framework_id, role, agent_id, .. } = executor;
    Holder { framework_id: framework_id.clone(), role: role.clone(), agent_id: agent_id.clone() }
}

impl Master {
    pub(crate) fn assign(&mut self, assignment: Box<Assignment>) {
        let Executor { framework_id, agent_id, .. } = &*assignment.executor.clone();
        self.add_executor(assignment.executor.clone(), false);
        for (task, _) in &assignment.tasks {
            self.cx.part("launch", tags!(framework_id, task.id, agent_id), || Outcome::Done);
            self.add_task(task.clone());
        }
        self.agents.send(agent_id, ToAgent::Assign(self.frameworks[framework_id].framework.clone(), assignment));
    }

    fn add_executor(&mut self, executor: Arc<Executor>, is_abandoned: bool) {
        let agent = &mut self.agents.known[&executor.agent_id];
        agent.executors.insert(executor.key(), LiveExecutor { executor, is_abandoned });
    }

    /// Squares our books with what an agent has brought. The allocator is told afterwards, of the agent as a whole.
    pub(crate) fn adopt_executors(
        &mut self,
        agent_id: &AgentId,
        mut former: Executors,
        reported: Vec<(Arc<Executor>, bool)>,
    ) {
        for (executor, is_abandoned) in reported {
            let key = executor.key();
            let was_abandoned = former.remove(&key).is_some_and(|live| live.is_abandoned);
            let is_abandoned = is_abandoned || was_abandoned || !self.frameworks.contains_key(&key.0);
            self.add_executor(
                Arc::new(Executor { agent_id: agent_id.clone(), ..Arc::unwrap_or_clone(executor) }),
                is_abandoned,
            );
            if is_abandoned {
                self.agents.send(agent_id, ToAgent::ShutDown { executor: key, is_abandoned });
            }
        }
        former.values().for_each(|gone| self.announce_end(gone, None));
    }

    /// Gives up on those of an agent's executors whose framework `is_given_up`.
    pub(crate) fn abandon_executors(&mut self, agent_id: &AgentId, is_given_up: impl Fn(&Self, &FrameworkId) -> bool) {
        let executors = self.agents.known[agent_id].live_executors();
        let doomed: Vec<_> = executors.filter(|executor| is_given_up(self, &executor.framework_id)).cloned().collect();
        for executor in doomed {
            self.add_executor(executor.clone(), true);
            self.free_executor(&executor);
            self.agents.send(agent_id, ToAgent::ShutDown { executor: executor.key(), is_abandoned: true });
        }
    }

    pub(crate) fn executor_ended(&mut self, agent_id: &AgentId, key: &ExecutorKey, status: Option<i32>) {
        self.counters.count("messages_exited_executor");
        match self.agents.known[agent_id].executors.remove(key).filter(|live| !live.is_abandoned) {
            Some(live) => {
                self.free_executor(&live.executor);
                self.announce_end(&live, status);
            }
            None => self.withhold(agent_id),
        }
    }

    fn free_executor(&self, executor: &Executor) {
        let withheld = self.agents.known[&executor.agent_id].withheld();
        self.allocator.tell(Freed {
            holder: holder_of_executor(executor),
            resources: executor.resources.clone(),
            withheld,
        });
    }

    fn announce_end(&self, LiveExecutor { executor, is_abandoned }: &LiveExecutor, status: Option<i32>) {
        let Some(state) = self.frameworks.get(&executor.framework_id).filter(|_| !is_abandoned) else { return };
        let failure = event::Failure {
            agent_id: Some(executor.agent_id.clone()),
            executor_id: Some(executor.id().clone()),
            status: Some(status.unwrap_or(UNKNOWN_STATUS)),
        };
        state.send(Event { failure: Some(failure), ..event_of(Type::Failure) });
    }

    fn has_executor(&self, agent_id: &AgentId, key: &ExecutorKey) -> bool {
        self.agents.known.get(agent_id).is_some_and(|agent| agent.executors.contains_key(key))
    }

    pub(crate) fn shut_down_executor(
        &mut self,
        framework_id: FrameworkId,
        call::Shutdown { executor_id, agent_id }: call::Shutdown,
    ) {
        // A command task's executor has the task's id.
        let (task, executor) =
            ((framework_id.clone(), TaskId::from(executor_id.as_str())), (framework_id, executor_id));
        if self.has_executor(&agent_id, &executor) {
            self.agents.send(&agent_id, ToAgent::ShutDown { executor, is_abandoned: false });
        } else if self.task_on(&agent_id, &task).is_some_and(|live| live.task.executor_id().is_none()) {
            self.kill(&task.0, call::Kill { task_id: task.1, agent_id: None, kill_policy: None });
        }
    }

    pub(crate) fn message_to_executor(
        &mut self,
        framework_id: FrameworkId,
        call::Message { agent_id, executor_id, data }: call::Message,
    ) {
        let executor = (framework_id, executor_id);
        if !self.has_executor(&agent_id, &executor) || !self.agents.is_connected(&agent_id) {
            return self.counters.count("invalid_framework_to_executor_messages");
        }
        self.counters.count("valid_framework_to_executor_messages");
        self.agents.send(&agent_id, ToAgent::Message(executor, data));
    }

    pub(crate) fn message_to_framework(
        &mut self,
        agent_id: &AgentId,
        (framework_id, executor_id): ExecutorKey,
        data: Vec<u8>,
    ) {
        self.counters.count("messages_executor_to_framework");
        let Some(state) = self.frameworks.get(&framework_id).filter(|state| state.keeps_up()) else {
            return self.counters.count("invalid_executor_to_framework_messages");
        };
        self.counters.count("valid_executor_to_framework_messages");
        let message = event::Message { agent_id: agent_id.clone(), executor_id, data };
        state.send(Event { message: Some(message), ..event_of(Type::Message) });
    }
}

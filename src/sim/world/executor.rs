//! A simulated custom executor. It speaks the executor API to the real agent, and outlives it as a process would.

use std::time::Duration;

use agent::{Agent, ExecutorCall, SubscribeExecutor};
use futures::StreamExt;
use process::time::{self, Instant};
use process::{Map, Pid};
use protocol::v1::executor::{Call, Event, call, event};
use protocol::v1::task_status::Source;
use protocol::v1::{TaskInfo, TaskState, TaskStatus};
use protocol::{ContainerId, ExecutorKey, Resources, TaskId};

use super::Host;
use crate::sim::Step;

const RETRY_DELAY: Duration = Duration::from_millis(500);
/// It leaves once it has had nothing to do for so long.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Executor {
    host: Host,
    container: ContainerId,
    key: ExecutorKey,
    /// When each will end, in what state, and what it holds.
    running: Map<TaskId, (Instant, TaskState, Resources)>,
    unacknowledged: Vec<TaskStatus>,
}

impl Executor {
    pub fn new(host: Host, container: ContainerId, key: ExecutorKey) -> Self {
        Self { host, container, key, running: Map::default(), unacknowledged: Vec::new() }
    }

    /// Returns when it chooses to exit.
    pub async fn play(mut self) {
        while self.session().await.is_none() {
            time::sleep(RETRY_DELAY).await;
        }
    }

    /// `None` if it is cut off.
    async fn session(&mut self) -> Option<()> {
        self.host.step(Step::Subscribe, &self.container, |_, _| ()).await.ok()?;
        let agent = self.host.agent()?;
        let subscribe = call::Subscribe {
            unacknowledged_tasks: Vec::new(),
            unacknowledged_updates: self
                .unacknowledged
                .iter()
                .map(|status| call::Update { status: status.clone() })
                .collect(),
        };
        let mut events =
            std::pin::pin!(agent.ask(SubscribeExecutor(self.key.clone(), subscribe)).await.ok()?.ok()?.into_stream());
        loop {
            let next_end = self.running.iter().map(|(id, (at, state, _))| (*at, id.clone(), *state)).min();
            tokio::select! {
                biased;
                event = events.next() => {
                    let event = event?;
                    if event.r#type() == event::Type::Shutdown && !self.host.is_deaf() {
                        return Some(());
                    }
                    self.take(&agent, event);
                }
                () = time::sleep_until(next_end.as_ref().map_or_else(|| time::deadline(PATIENCE), |(at, ..)| *at)) => match next_end {
                    Some((_, id, state)) => self.end(&agent, &id, state),
                    None if self.unacknowledged.is_empty() => return Some(()),
                    None => {}
                },
            }
        }
    }

    fn take(&mut self, agent: &Pid<Agent>, Event { launch, launch_group, kill, acknowledged, .. }: Event) {
        let group = launch_group.into_iter().flat_map(|group| group.task_group.tasks);
        launch.map(|launch| launch.task).into_iter().chain(group).for_each(|task| self.start(agent, &task));
        if let Some(kill) = kill.filter(|_| !self.host.is_deaf()) {
            self.end(agent, &kill.task_id, TaskState::TaskKilled);
        }
        self.unacknowledged
            .retain(|status| acknowledged.as_ref().is_none_or(|acknowledged| acknowledged.uuid != status.uuid()));
    }

    fn start(&mut self, agent: &Pid<Agent>, task: &TaskInfo) {
        let line = task
            .command
            .as_ref()
            .map_or_else(|| String::from_utf8_lossy(task.data()), |command| command.value().into());
        let behaviour = self.host.behaviour_of(&line);
        let state = if behaviour.exit_code == 0 { TaskState::TaskFinished } else { TaskState::TaskFailed };
        let resources = Resources::from_wire(&task.resources).unwrap_or_default();
        self.running.insert(task.task_id.clone(), (time::deadline(behaviour.run_time), state, resources));
        self.host.load(&self.container, self.load());
        self.report(agent, &task.task_id, TaskState::TaskRunning);
    }

    fn end(&mut self, agent: &Pid<Agent>, id: &TaskId, state: TaskState) {
        if self.running.swap_remove(id).is_some() {
            let load = self.load();
            self.host.change(&self.container, |remains| remains.load = load);
            self.report(agent, id, state);
            // As Toil's executor does, whatever the end was.
            self.report(agent, id, TaskState::TaskFinished);
        }
    }

    fn load(&self) -> Resources {
        self.running.values().map(|(.., resources)| resources).sum()
    }

    fn report(&mut self, agent: &Pid<Agent>, id: &TaskId, state: TaskState) {
        let (source, uuid) = (Some(Source::Executor.into()), Some(self.host.uuid().into()));
        let status = TaskStatus { task_id: id.clone(), state: state.into(), source, uuid, ..TaskStatus::default() };
        self.unacknowledged.push(status.clone());
        let ((framework_id, executor_id), update) = (self.key.clone(), Some(call::Update { status }));
        agent.tell(ExecutorCall(Call {
            framework_id,
            executor_id,
            r#type: Some(call::Type::Update.into()),
            update,
            ..Call::default()
        }));
    }
}

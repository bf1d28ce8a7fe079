//! Executors: containers that outlast any one task, and grow and shrink with their tasks.
//!
//! A custom executor is a process that speaks the executor API. The default executor is only an idle container, in
//! which the agent nests a container for each task of a group.

mod assignments;
mod calls;
mod life;
mod pids;
mod updates;

use std::collections::VecDeque;
use std::sync::Arc;

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::future::LocalBoxFuture;
use process::{Guard, Set, Timer};
use protocol::{ContainerId, Executor, Framework, TaskId, TaskKey};
use serde::{Deserialize, Serialize};

use self::assignments::Parcel;
use self::calls::Stream;
pub use self::calls::{ContainerOfExecutor, ExecutorCall, ExecutorError, SubscribeExecutor};
pub use self::pids::{DirectMessage, GetAwaitedPids, SubscribeFrom};
use crate::run::Phase;
use crate::verdict::Verdict;

/// What outlasts a restart. It is stored only if the framework checkpoints.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExecutorRecord {
    pub framework: Arc<Framework>,
    pub executor: Arc<Executor>,
    pub container: ContainerId,
    /// Many executors never leave unless they have been given a task.
    pub has_had_work: bool,
    pub is_shutting_down: bool,
    /// Its framework is gone, or has been told that its tasks are.
    pub is_abandoned: bool,
    /// The pid at which it waits to be called after a restart, if it is one that does.
    #[serde(default)]
    pub called_at: Option<String>,
}

pub struct ExecutorRun {
    pub record: ExecutorRecord,
    phase: Phase,
    /// Of its first process, once that runs.
    pub pid: Option<u32>,
    /// Those that have not ended.
    tasks: Set<TaskId>,
    chores: Chores,
    /// The container has room for these, but the executor is not there to take them.
    ready: VecDeque<Parcel>,
    /// Since the agent started.
    has_subscribed: bool,
    /// Its container is gone, but its last updates may still be on their way.
    has_exited: bool,
    stream: Option<Stream>,
    /// For it to subscribe, or to shut down.
    deadline: Option<Timer>,
    /// Why the agent has destroyed it.
    cause: Option<Verdict>,
}

impl ExecutorRun {
    pub fn new(record: ExecutorRecord, phase: Phase) -> Self {
        Self {
            record,
            phase,
            pid: None,
            tasks: Set::default(),
            chores: Chores::new(),
            ready: VecDeque::new(),
            has_subscribed: false,
            has_exited: false,
            stream: None,
            deadline: None,
            cause: None,
        }
    }

    pub fn task_keys(&self) -> impl Iterator<Item = TaskKey> {
        self.tasks.iter().map(|id| (self.record.framework.id.clone(), id.clone()))
    }

    /// As Mesos's metrics name it.
    pub fn state(&self) -> &'static str {
        match (self.is_leaving(), self.has_subscribed) {
            (true, _) => "terminating",
            (false, true) => "running",
            (false, false) => "registering",
        }
    }

    fn is_leaving(&self) -> bool {
        self.record.is_shutting_down || self.cause.is_some()
    }
}

/// Changes to an executor's container and sandbox. They are made in order, once it runs, and end with it.
struct Chores {
    queue: mpsc::UnboundedSender<LocalBoxFuture<'static, ()>>,
    gate: Option<oneshot::Sender<()>>,
    _worker: Guard,
}

impl Chores {
    fn new() -> Self {
        let ((queue, queued), (gate, opened)) = (mpsc::unbounded(), oneshot::channel());
        let worker = process::spawn(async move {
            if opened.await.is_ok() {
                queued.for_each(|chore| chore).await;
            }
        });
        Self { queue, gate: Some(gate), _worker: worker }
    }

    fn begin(&mut self) {
        if let Some(gate) = self.gate.take() {
            let _ = gate.send(());
        }
    }

    fn push(&self, chore: impl Future<Output = ()> + 'static) {
        let _ = self.queue.unbounded_send(Box::pin(process::trace::scoped(process::trace::current(), chore)));
    }
}

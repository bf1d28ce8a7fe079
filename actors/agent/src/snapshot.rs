//! What operators can ask an agent.

use std::path::PathBuf;
use std::sync::Arc;

use process::time::Timestamp;
use process::{Handle, message};
use protocol::metrics::Metrics;
use protocol::operation::Operation;
use protocol::{ContainerId, Executor, Framework, Resources, Task, v1};

use crate::executors::ExecutorRun;
use crate::run::{Driver, Phase, Run};
use crate::subjects::executor_allowance;
use crate::{Agent, Drain};

pub(crate) const COUNTERS: &[&str] = &[
    "container_launch_errors",
    "dropped_messages",
    "executors_preempted",
    "executors_terminated",
    "invalid_framework_messages",
    "invalid_status_updates",
    "recovery_errors",
    "tasks_failed",
    "tasks_finished",
    "tasks_gone",
    "tasks_killed",
    "tasks_lost",
    "valid_framework_messages",
    "valid_status_updates",
];

pub struct GetSnapshot;
pub struct GetInfo;
pub struct GetMetrics;
/// Counts what happened at the edge, and never reached this actor.
pub struct Count(pub &'static str);
message!(Count);
message!(GetInfo => v1::AgentInfo);
message!(GetSnapshot => Snapshot);
message!(GetMetrics => Metrics);

pub struct Snapshot {
    pub info: v1::AgentInfo,
    pub address: std::net::SocketAddr,
    pub started: Timestamp,
    /// And not about to leave.
    pub is_registered: bool,
    /// Messages for the master wait for something, such as the disk.
    pub holds_messages: bool,
    pub drain: Option<Drain>,
    pub total: Resources,
    pub withheld: Resources,
    pub operations: Vec<Operation>,
    pub providers: Vec<v1::ResourceProviderInfo>,
    /// Tasks that are running, or whose end has not been acknowledged.
    pub runs: Vec<RunView>,
    pub completed: Vec<RunView>,
    /// With one for each command task, as in Mesos.
    pub executors: Vec<ExecutorView>,
    pub completed_executors: Vec<ExecutorView>,
}

#[derive(Clone)]
pub struct RunView {
    pub framework: Arc<Framework>,
    /// With all its statuses, sent or not.
    pub task: Arc<Task>,
    pub container: ContainerId,
    pub is_abandoned: bool,
    /// It has not been started, or handed to its executor.
    pub is_queued: bool,
}

#[derive(Clone)]
pub struct ExecutorView {
    pub framework: Arc<Framework>,
    pub executor: Arc<Executor>,
    pub container: ContainerId,
    pub status: v1::ContainerStatus,
    pub sandbox: PathBuf,
    /// It only stands for a command task, and neither runs nor holds anything.
    pub is_implied: bool,
    pub is_abandoned: bool,
}

impl RunView {
    pub(crate) fn of(Run { record, phase, .. }: &Run) -> Self {
        let mut task = record.task.clone();
        record.pending.iter().for_each(|status| task.record(status));
        let (framework, container) = (record.framework.clone(), record.container.clone());
        let is_queued =
            task.state == v1::TaskState::TaskStaging && (*phase == Phase::Queued || record.driver() == Driver::Command);
        Self { framework, task: Arc::new(task), container, is_abandoned: record.is_abandoned, is_queued }
    }
}

impl Agent {
    pub(crate) fn view_of(&self, ExecutorRun { record, pid, .. }: &ExecutorRun) -> ExecutorView {
        ExecutorView {
            framework: record.framework.clone(),
            executor: record.executor.clone(),
            container: record.container.clone(),
            status: self.container_status(&record.container, *pid),
            sandbox: self.executor_sandbox(record),
            is_implied: false,
            is_abandoned: record.is_abandoned,
        }
    }

    /// The executor that Mesos would have started for a command task.
    #[expect(deprecated, reason = "Mesos still fills `source` in")]
    fn implied_executor(
        &self,
        RunView { framework, task, container, is_abandoned, .. }: &RunView,
    ) -> Option<ExecutorView> {
        task.executor_id().is_none().then_some(())?;
        let user = task.details.as_ref().and_then(|details| details.user.clone());
        let info = v1::ExecutorInfo {
            executor_id: (&task.id).into(),
            framework_id: Some(framework.id.clone()),
            // Mesos adds the start of the command. We do not keep that, because it may hold a secret.
            name: Some(format!("Command Executor (Task: {})", task.id)),
            source: Some(task.id.to_string()),
            command: user.map(|user| v1::CommandInfo { user: Some(user), ..v1::CommandInfo::default() }),
            ..v1::ExecutorInfo::default()
        };
        let (framework_id, agent_id, role) = (task.framework_id.clone(), task.agent_id.clone(), task.role.clone());
        Some(ExecutorView {
            framework: framework.clone(),
            container: container.clone(),
            status: task
                .statuses
                .last()
                .and_then(|status| status.container_status.as_deref().cloned())
                .unwrap_or_else(|| self.container_status(container, None)),
            sandbox: crate::host::sandbox_path(
                &self.config.work_dir,
                &agent_id,
                &framework_id,
                task.id.as_str(),
                container,
            ),
            executor: Arc::new(Executor {
                info,
                framework_id,
                agent_id,
                role,
                resources: executor_allowance(),
                shares_cgroups: true,
            }),
            is_implied: true,
            is_abandoned: *is_abandoned,
        })
    }
}

impl Handle<GetSnapshot> for Agent {
    fn handle(&mut self, _: GetSnapshot) -> Snapshot {
        let runs: Vec<_> = self.runs.values().map(RunView::of).collect();
        let implied = |run| self.implied_executor(run);
        Snapshot {
            info: self.info.clone(),
            address: self.config.address,
            started: self.started,
            holds_messages: self.session.is_held(),
            is_registered: self.session.is_registered() && self.leaving.is_none(),
            drain: self.drain_under_way(),
            total: self.total.clone(),
            withheld: self
                .operations
                .values()
                .fold(self.withheld(), |withheld, tracked| withheld + &tracked.operation.held()),
            operations: self.operations.values().map(|tracked| tracked.operation.clone()).collect(),
            providers: self.config.providers.iter().map(|(info, _)| info.clone()).collect(),
            executors: self
                .executors
                .values()
                .map(|executor| self.view_of(executor))
                .chain(runs.iter().filter_map(implied))
                .collect(),
            completed_executors: self
                .history
                .executors()
                .cloned()
                .chain(self.history.tasks().filter_map(implied))
                .collect(),
            completed: self.history.tasks().cloned().collect(),
            runs,
        }
    }
}

impl Handle<GetInfo> for Agent {
    fn handle(&mut self, _: GetInfo) -> v1::AgentInfo {
        self.info.clone()
    }
}

impl Handle<Count> for Agent {
    fn handle(&mut self, Count(counter): Count) {
        self.counters.count(counter);
    }
}

impl Handle<GetMetrics> for Agent {
    fn handle(&mut self, _: GetMetrics) -> Metrics {
        let mut metrics = Metrics::default();
        metrics.add_counters("slave", &self.counters);
        metrics.set("slave/uptime_secs", self.now().0.saturating_sub(self.started.0).as_secs_f64());
        self.recovery_time.inspect(|time| metrics.set("slave/recovery_time_secs", time.as_secs_f64()));
        metrics.set_count("slave/registered", self.session.is_registered().into());

        let live = || self.runs.values().map(|run| &run.record.task).filter(|task| !task.state.is_terminal());
        metrics.add_live_tasks("slave", live().map(|task| task.state));
        let commands = live().filter(|task| task.executor_id().is_none());
        let commands =
            commands.map(|task| if task.state == v1::TaskState::TaskStaging { "registering" } else { "running" });
        let states: Vec<_> = commands.chain(self.executors.values().map(ExecutorRun::state)).collect();
        for state in ["registering", "running", "terminating"] {
            metrics.set_count(format!("slave/executors_{state}"), states.iter().filter(|own| **own == state).count());
        }
        metrics.set_count(
            "slave/frameworks_active",
            live()
                .map(|task| &task.framework_id)
                .chain(self.executors.keys().map(|(id, _)| id))
                .collect::<process::Set<_>>()
                .len(),
        );
        let executors = self.executors.values().map(|executor| &executor.record.executor.resources);
        let used: Resources = live().map(|task| &task.resources).chain(executors).sum();
        metrics.add_resources("slave", &self.total.quantities(), &used.quantities());
        metrics
    }
}

//! What operators can ask an agent.

use std::sync::Arc;

use process::{Handle, message};
use protocol::metrics::Metrics;
use protocol::operation::Operation;
use protocol::{ContainerId, Framework, Resources, Task, v1};

use crate::Agent;
use crate::updates::Run;

pub(crate) const COUNTERS: &[&str] = &[
    "container_destroy_errors",
    "container_launch_errors",
    "recovery_errors",
    "tasks_failed",
    "tasks_finished",
    "tasks_gone",
    "tasks_killed",
    "tasks_lost",
];

pub struct GetSnapshot;
pub struct GetInfo;
pub struct GetMetrics;
message!(GetInfo => v1::AgentInfo);
message!(GetSnapshot => Snapshot);
message!(GetMetrics => Metrics);

pub struct Snapshot {
    pub info: v1::AgentInfo,
    pub is_registered: bool,
    pub total: Resources,
    pub withheld: Resources,
    pub operations: Vec<Operation>,
    pub providers: Vec<v1::ResourceProviderInfo>,
    /// Tasks that are running, or whose end has not been acknowledged.
    pub runs: Vec<RunView>,
    pub completed: Vec<RunView>,
}

#[derive(Clone)]
pub struct RunView {
    pub framework: Arc<Framework>,
    /// With all its statuses, sent or not.
    pub task: Arc<Task>,
    pub container: ContainerId,
    pub is_abandoned: bool,
}

impl RunView {
    pub(crate) fn of(Run { record, .. }: &Run) -> Self {
        let mut task = record.task.clone();
        record.pending.iter().for_each(|status| task.record(status));
        let (framework, container) = (record.framework.clone(), record.container.clone());
        Self { framework, task: Arc::new(task), container, is_abandoned: record.is_abandoned }
    }
}

impl Handle<GetSnapshot> for Agent {
    fn handle(&mut self, _: GetSnapshot) -> Snapshot {
        Snapshot {
            info: self.info.clone(),
            is_registered: self.session.is_registered(),
            total: self.total.clone(),
            withheld: self
                .operations
                .values()
                .fold(self.withheld(), |withheld, tracked| withheld + &tracked.operation.held()),
            operations: self.operations.values().map(|tracked| tracked.operation.clone()).collect(),
            providers: self.config.providers.iter().map(|(info, _)| info.clone()).collect(),
            runs: self.runs.values().map(RunView::of).collect(),
            completed: self.history.values().flatten().cloned().collect(),
        }
    }
}

impl Handle<GetInfo> for Agent {
    fn handle(&mut self, _: GetInfo) -> v1::AgentInfo {
        self.info.clone()
    }
}

impl Handle<GetMetrics> for Agent {
    fn handle(&mut self, _: GetMetrics) -> Metrics {
        let mut metrics = Metrics::default();
        metrics.add_counters("slave", &self.counters);
        // The agent counts these, because it is the one to hear every termination, but Mesos files them here.
        let destroy_errors = metrics.0.remove("slave/container_destroy_errors").unwrap_or_default();
        metrics.set("containerizer/mesos/container_destroy_errors", destroy_errors);
        metrics.set("slave/uptime_secs", self.now().0.saturating_sub(self.started.0).as_secs_f64());
        metrics.set_count("slave/registered", self.session.is_registered().into());

        let live = || self.runs.values().map(|run| &run.record.task).filter(|task| !task.state.is_terminal());
        metrics.add_live_tasks("slave", live().map(|task| task.state));
        metrics.set_count("slave/executors_running", live().count());
        metrics.set_count(
            "slave/frameworks_active",
            live().map(|task| &task.framework_id).collect::<process::Set<_>>().len(),
        );
        let used: Resources = live().map(|task| &task.resources).sum();
        metrics.add_resources("slave", &self.total.quantities(), &used.quantities());
        metrics
    }
}

//! Each task's stream of status updates. They go out in order, one at a time, until acknowledged.

use std::sync::Arc;
use std::time::Duration;

use process::time::Backoff;
use process::{Handle, message};
use protocol::link::ToMaster;
use protocol::v1::task_status::Source;
use protocol::v1::{self, TaskState, TaskStatus};
use protocol::{ContainerId, Framework, TaskKey, tags};

use crate::Agent;
use crate::checks::no_reading;
use crate::collector::Sandbox;
use crate::run::{Offence, Run};
use crate::snapshot::RunView;

pub const RETRY: Backoff = Backoff::new(Duration::from_secs(10), Duration::from_secs(600));

struct Retry(TaskKey);
message!(Retry, about | it | tags!(it.0.0, it.0.1));

impl Handle<Retry> for Agent {
    fn handle(&mut self, Retry(key): Retry) {
        self.send_oldest(&key);
    }
}

impl Agent {
    /// A status as Mesos's own executors would report it.
    pub(crate) fn status(&self, key: &TaskKey, state: TaskState, source: Source) -> TaskStatus {
        let Run { record, pid, .. } = &self.runs[key];
        let check = record.task.details.as_ref().and_then(|details| details.check.as_deref());
        TaskStatus {
            executor_id: Some(record.task.executor_id().cloned().unwrap_or_else(|| (&record.task.id).into())),
            uuid: Some(self.cx.node().uuid().into()),
            container_status: Some(Box::new(self.container_status(&record.container, *pid))),
            healthy: (record.offence == Some(Offence::Unhealthy)).then_some(false),
            check_status: check
                .filter(|_| source == Source::Executor)
                .map(|check| Box::new(no_reading(check.r#type()))),
            ..record.task.status(state, source, self.now())
        }
    }

    pub(crate) fn container_status(&self, container: &ContainerId, pid: Option<u32>) -> v1::ContainerStatus {
        v1::ContainerStatus {
            container_id: Some(container.to_wire()),
            network_infos: self.networks_of(container),
            executor_pid: pid.filter(|pid| *pid != containerizer::docker::UNSEEN),
            cgroup_info: None,
        }
    }

    /// Adds to a task's stream. An end frees the task's resources at once, however many updates are ahead of it.
    pub(crate) fn report(&mut self, key: &TaskKey, status: TaskStatus) {
        let record = &mut self.runs[key].record;
        let status = crate::drain::explained(record, status);
        let (state, is_first) = (status.state(), record.pending.is_empty());
        record.task.advance(state);
        self.counters.count("valid_status_updates");
        if record.is_abandoned {
            record.task.record(&status);
            return if state.is_terminal() {
                self.finish_abandoning(key.clone())
            };
        }
        if is_first {
            record.task.record(&status);
        }
        record.pending.push_back(status);
        self.save_run(key);
        if state.is_terminal() {
            let (framework_id, task_id) = key.clone();
            self.session.send(ToMaster::Ended { framework_id, task_id, state, withheld: self.withheld() });
        }
        if is_first {
            self.send_oldest(key);
        }
    }

    pub(crate) fn acknowledge(&mut self, key: &TaskKey, uuid: &[u8]) {
        let Some(run) = self.runs.get_mut(key) else { return };
        let Some(status) = run.record.pending.pop_front_if(|oldest| oldest.uuid.as_deref() == Some(uuid)) else {
            return;
        };
        if status.state().is_terminal() {
            return self.retire(key);
        }
        if let Some(next) = run.record.pending.front() {
            run.record.task.record(next);
        }
        run.backoff = RETRY;
        self.save_run(key);
        self.send_oldest(key);
    }

    pub(crate) fn update_framework(&mut self, framework: &Arc<Framework>) {
        let is_outdated = |run: &Run| run.record.framework.id == framework.id && run.record.framework != *framework;
        for key in self.keys_where(is_outdated) {
            self.runs[&key].record.framework = framework.clone();
            self.save_run(&key);
        }
        self.update_executors_of(framework);
        self.resend_updates(|run| run.record.framework.id == framework.id);
        self.resend_outcomes(|operation| operation.listener().is_some_and(|(own, _)| own.id == framework.id));
    }

    /// For when updates may have been lost, or were sent while nobody listened.
    pub(crate) fn resend_updates(&mut self, of: impl Fn(&Run) -> bool) {
        for key in self.keys_where(|run| !run.record.pending.is_empty() && of(run)) {
            self.runs[&key].backoff = RETRY;
            self.send_oldest(&key);
        }
    }

    pub(crate) fn keys_where(&self, fits: impl Fn(&Run) -> bool) -> Vec<TaskKey> {
        self.runs.iter().filter(|(_, run)| fits(run)).map(|(key, _)| key.clone()).collect()
    }

    fn send_oldest(&mut self, key: &TaskKey) {
        let Some(run) = self.runs.get_mut(key) else { return };
        run.retry = None;
        if let Some(status) = run.record.pending.front().filter(|_| self.session.is_registered()) {
            self.session.send(ToMaster::Update { framework_id: key.0.clone(), status: Box::new(status.clone()) });
            run.retry = Some(self.cx.after(run.backoff.next_delay(), Retry(key.clone())));
        }
    }

    /// Moves a task that has ended into the history.
    pub(crate) fn retire(&mut self, key: &TaskKey) {
        let Some(run) = self.runs.swap_remove(key) else { return };
        self.erase_run(&run.record);
        if run.record.task.executor_id().is_none() {
            self.counters.count("executors_terminated");
            self.tell_collector(|| Sandbox::Released(self.task_sandbox(&run.record)));
        }
        self.history.add_task(RunView::of(&run));
        self.check_if_empty();
    }
}

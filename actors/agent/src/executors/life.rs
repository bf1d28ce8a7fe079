//! An executor's life: its launch, its return after a restart, its shutdown and its end.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use containerizer::host::Identity;
use containerizer::messages::{Destroy, Launch, Subject, Wait};
use containerizer::{LaunchError, Termination};
use futures::FutureExt;
use futures::future::join;
use process::{Handle, message, time};
use protocol::link::ToMaster;
use protocol::v1::executor::event::Type;
use protocol::v1::task_status::Reason;
use protocol::v1::{self, TaskState};
use protocol::{ContainerId, Executor, ExecutorKey, Framework, Resources, TaskKey, tags};

use super::calls::event_of;
use super::{ExecutorRecord, ExecutorRun};
use crate::Agent;
use crate::collector::Sandbox;
use crate::environment::{self, Tenant};
use crate::run::Phase;
use crate::verdict::{self, Verdict};

/// A driver exits without waiting for an answer, so the news of that can overtake its last updates.
const FOR_LAST_WORDS: Duration = Duration::from_millis(500);

struct ExecutorPrepared(ExecutorKey, ContainerId, v1::ExecutorInfo, io::Result<Option<Identity>>);
struct ExecutorLaunched(ExecutorKey, ContainerId, Result<u32, LaunchError>);
/// With what to tell its tasks, unless its end will speak for itself.
struct ExecutorOverdue(ExecutorKey, Option<Verdict>);
struct ExecutorTerminated(ExecutorKey, ContainerId, Option<Arc<Termination>>);

message!(ExecutorPrepared, about | it | tags!(it.0.0, it.0.1, it.1));
message!(ExecutorLaunched, about | it | tags!(it.0.0, it.0.1, it.1));
message!(ExecutorOverdue, about | it | tags!(it.0.0, it.0.1));
message!(ExecutorTerminated, about | it | tags!(it.0.0, it.0.1, it.1));

impl Agent {
    pub(super) fn start_executor(
        &mut self,
        framework: Arc<Framework>,
        executor: Arc<Executor>,
        info: v1::ExecutorInfo,
    ) {
        let (key, container) = (executor.key(), self.new_container_id());
        let record = ExecutorRecord {
            framework,
            executor,
            container: container.clone(),
            has_had_work: false,
            is_shutting_down: false,
            is_abandoned: false,
            called_at: None,
        };
        let path = self.executor_sandbox(&record);
        let sandbox = self.make_sandbox(path, &record.framework, info.command.as_ref(), &record.executor.resources);
        self.executors.insert(key.clone(), ExecutorRun::new(record, Phase::Queued));
        self.expect_subscription(&key);
        self.save_executor(&key);
        let ready = join(sandbox, self.journal.synced());
        self.cx.pipe(async move { ExecutorPrepared(key, container, info, ready.await.0) });
    }

    /// The executor that a message is about, unless that has ended since.
    pub(super) fn executor_in(&mut self, key: &ExecutorKey, container: &ContainerId) -> Option<&mut ExecutorRun> {
        self.executors.get_mut(key).filter(|executor| executor.record.container == *container)
    }

    pub(super) fn expect_subscription(&mut self, key: &ExecutorKey) {
        let limit = self.config.launch_timeout;
        let verdict =
            Verdict::failed(Reason::ExecutorRegistrationTimeout, format!("Executor did not register within {limit:?}"));
        self.executors[key]
            .deadline
            .get_or_insert_with(|| self.cx.after(limit, ExecutorOverdue(key.clone(), Some(verdict))));
    }

    fn await_executor(&self, key: ExecutorKey, container: ContainerId) {
        self.cx.pipe_ok(self.containerizer.ask(Wait(container.clone())), move |end| {
            ExecutorTerminated(key, container, end)
        });
    }

    fn executor_runs(&mut self, key: &ExecutorKey, pid: u32) {
        let executor = &mut self.executors[key];
        executor.pid = Some(pid);
        executor.chores.begin();
        if executor.record.executor.is_default() && !executor.is_leaving() {
            (executor.has_subscribed, executor.deadline) = (true, None);
        }
    }

    /// Before the containerizer has recovered, so that an executor which is quick to come back is known.
    pub(crate) fn recall_executors(&mut self, records: Vec<ExecutorRecord>) {
        let recall = |record: ExecutorRecord| (record.executor.key(), ExecutorRun::new(record, Phase::Recovered));
        self.executors = records.into_iter().map(recall).collect();
        for key in self.keys_where(|run| run.record.is_live() && run.record.task.executor_id().is_some()) {
            match self.executor_of(&key) {
                Some(executor) => drop(executor.tasks.insert(key.1)),
                None => self.pronounce(&key, Verdict::lost_in_restart()),
            }
        }
    }

    pub(super) fn executor_of(&mut self, task: &TaskKey) -> Option<&mut ExecutorRun> {
        let record = &self.runs.get(task)?.record;
        self.executor_in(&record.task.executor_key()?, &record.container.top())
    }

    pub(crate) fn resume_executor(&mut self, key: &ExecutorKey, pid: Option<u32>) {
        self.await_executor(key.clone(), self.executors[key].record.container.clone());
        let Some(pid) = pid else { return };
        self.executor_runs(key, pid);
        let (limit, executor) = (self.config.executor_reregistration_timeout, &mut self.executors[key]);
        if executor.record.is_shutting_down {
            self.enforce_shutdown(key);
        } else if executor.has_subscribed {
            self.dismiss_if_idle(key);
        } else {
            let message = format!("Executor did not reregister within {limit:?}");
            let verdict = Verdict::new(TaskState::TaskGone, Reason::ExecutorReregistrationTimeout, message);
            executor.deadline = Some(self.cx.after(limit, ExecutorOverdue(key.clone(), Some(verdict))));
        }
    }

    pub(crate) fn update_executors_of(&mut self, framework: &Arc<Framework>) {
        let own = self
            .executors
            .iter_mut()
            .filter(|((id, _), executor)| *id == framework.id && executor.record.framework != *framework);
        let keys: Vec<_> = own
            .map(|(key, executor)| {
                executor.record.framework = framework.clone();
                key.clone()
            })
            .collect();
        keys.iter().for_each(|key| self.save_executor(key));
    }

    /// The default executor leaves with its last task. A custom one is sent away only if it never got any.
    pub(super) fn dismiss_if_idle(&mut self, key: &ExecutorKey) {
        let Some(executor) = self.executors.get(key).filter(|executor| executor.tasks.is_empty()) else { return };
        let is_unwanted = !executor.record.has_had_work && (executor.has_subscribed || executor.pid.is_none());
        if executor.record.executor.is_default() {
            self.executors[key].record.is_shutting_down = true;
            self.destroy_executor(key, None);
        } else if is_unwanted {
            self.shut_down_executor(key, false);
        }
    }

    pub(crate) fn shut_down_executor(&mut self, key: &ExecutorKey, is_abandoned: bool) {
        let Some(ExecutorRun { record, .. }) = self.executors.get_mut(key) else { return };
        record.is_abandoned |= is_abandoned;
        let is_news = !std::mem::replace(&mut record.is_shutting_down, true);
        self.save_executor(key);
        if is_news {
            self.enforce_shutdown(key);
        }
    }

    pub(super) fn shutdown_grace_of(&self, executor: &Executor) -> Duration {
        executor.shutdown_grace().unwrap_or(self.config.executor_shutdown_grace_period)
    }

    fn enforce_shutdown(&mut self, key: &ExecutorKey) {
        let (grace, executor) =
            (self.shutdown_grace_of(&self.executors[key].record.executor), &mut self.executors[key]);
        executor.deadline = Some(self.cx.after(grace, ExecutorOverdue(key.clone(), None)));
        if executor.record.executor.is_default() {
            executor.task_keys().collect::<Vec<_>>().iter().for_each(|task| self.kill_task(task, None));
            self.dismiss_if_idle(key);
        } else if executor.pid.is_none() && executor.stream.is_none() {
            self.destroy_executor(key, None);
        } else {
            executor.send(event_of(Type::Shutdown));
        }
    }

    pub(super) fn destroy_executor(&mut self, key: &ExecutorKey, cause: Option<Verdict>) {
        let executor = &mut self.executors[key];
        if executor.phase == Phase::Queued {
            let verdict = cause.unwrap_or_else(|| Verdict::dropped("its executor was shut down"));
            return self.conclude(key, &verdict, None);
        }
        (executor.cause, executor.deadline) = (executor.cause.take().or(cause), None);
        self.containerizer.tell(Destroy(executor.record.container.clone()));
    }

    /// Its tasks end first, so the master never has a task whose executor is gone.
    fn conclude(&mut self, key: &ExecutorKey, verdict: &Verdict, status: Option<i32>) {
        let Some(executor) = self.executors.swap_remove(key) else { return };
        tracing::info!("executor {} of framework {} has ended: {}", key.1, key.0, verdict.message);
        // A leak grows with each message, so that the master never withholds what it still counts as used.
        for task in executor.task_keys() {
            self.extend_leak(&executor.record.container, &self.runs[&task].record.task.resources.clone());
            self.pronounce(&task, verdict.clone());
        }
        self.extend_leak(&executor.record.container, &executor.record.executor.resources);
        self.counters.count("executors_terminated");
        self.erase_executor(&executor.record);
        self.tell_collector(|| Sandbox::Released(self.executor_sandbox(&executor.record)));
        self.session.send(ToMaster::ExecutorEnded { executor: key.clone(), status, withheld: self.withheld() });
        self.history.add_executor(self.view_of(&executor));
        self.check_if_empty();
    }

    fn fail_executor(&mut self, key: &ExecutorKey, verdict: &Verdict) {
        self.counters.count("container_launch_errors");
        self.conclude(key, verdict, None);
    }
}

impl Handle<ExecutorPrepared> for Agent {
    fn handle(&mut self, ExecutorPrepared(key, container, info, user): ExecutorPrepared) {
        let user = match user {
            _ if self.executor_in(&key, &container).is_none() => return,
            Ok(user) => user,
            Err(error) => return self.fail_executor(&key, &Verdict::dropped(error)),
        };
        let run @ ExecutorRun { record: ExecutorRecord { framework, executor, .. }, .. } = &self.executors[&key];
        let subject = Subject { info: info.container.map(Box::new), ..self.executor_subject(run) };
        // Its tasks' volumes follow once they have been attached.
        let subject = Subject { volumes: self.volumes_among(&executor.resources), ..subject };
        let tenant = Tenant {
            config: &self.config,
            framework,
            agent_id: &executor.agent_id,
            name: executor.id().as_str(),
            sandbox: &subject.sandbox,
            shutdown_grace: self.shutdown_grace_of(executor),
        };
        let token = environment::of_executor(&self.config, &key, &container);
        let program = match tenant.program(info.command.as_ref(), token, user) {
            Ok(program) => program,
            Err(error) => return self.fail_executor(&key, &Verdict::launch_failed(error)),
        };
        self.executors[&key].phase = Phase::Launched;
        let launched = self.containerizer.ask(Launch { subject, program, uris: info.command.unwrap_or_default().uris });
        self.await_executor(key.clone(), container.clone());
        self.cx.pipe_ok(launched, move |outcome| ExecutorLaunched(key, container, outcome));
    }
}

impl Handle<ExecutorLaunched> for Agent {
    /// A failure is reported with the container's termination.
    fn handle(&mut self, ExecutorLaunched(key, container, outcome): ExecutorLaunched) {
        if let (Some(_), Ok(pid)) = (self.executor_in(&key, &container), outcome) {
            self.executor_runs(&key, pid);
        }
    }
}

impl Handle<ExecutorOverdue> for Agent {
    fn handle(&mut self, ExecutorOverdue(key, cause): ExecutorOverdue) {
        self.destroy_executor(&key, cause);
    }
}

impl Handle<ExecutorTerminated> for Agent {
    fn handle(&mut self, ExecutorTerminated(key, container, end): ExecutorTerminated) {
        let (Some(executor), Some(end)) = (self.executor_in(&key, &container), end) else { return };
        let may_have_spoken = executor.record.called_at.is_some() && executor.has_subscribed;
        if may_have_spoken && !executor.tasks.is_empty() && !std::mem::replace(&mut executor.has_exited, true) {
            let again = ExecutorTerminated(key, container, Some(end));
            return self.cx.pipe(time::sleep(FOR_LAST_WORDS).map(|()| again));
        }
        if end.launch_error.is_some() {
            self.counters.count("container_launch_errors");
        }
        let ExecutorRun { record, phase, cause, .. } = &self.executors[&key];
        let verdict = verdict::on_executor(&end, cause.clone(), *phase).mentioning(&end.report);
        // Mesos's default executor leaves by itself, where ours has to be killed.
        let has_left = record.executor.is_default() && record.is_shutting_down && end.limitations.is_empty();
        let status = if has_left { Some(0) } else { end.exit.map(ExitStatusExt::into_raw) };
        self.note_leak(&container, &end, Resources::default());
        self.conclude(&key, &verdict, status);
        self.forget_container(container);
    }
}

//! From the master's order to a running command.

use std::io;

use containerizer::LaunchError;
use containerizer::host::Identity;
use containerizer::messages::{Destroy, Launch, Subject};
use futures::future::join;
use process::{Handle, message};
use protocol::link::RunTask;
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{self, TaskState};
use protocol::{ContainerId, Resources, Scalar, Task, TaskKey, ids, tags};

use crate::checkpoint::RunRecord;
use crate::host::sandbox_path;
use crate::updates::{Phase, Run};
use crate::{Agent, environment, volumes};

/// The sandbox is made and the checkpoint is durable, so the task will be accounted for whatever happens next.
struct Prepared(TaskKey, ContainerId, v1::CommandInfo, io::Result<Option<Identity>>);
struct Launched(TaskKey, ContainerId, Result<u32, LaunchError>);
struct LaunchOverdue(TaskKey);

message!(Prepared, about | it | tags!(it.0.0, it.0.1, it.1));
message!(Launched, about | it | tags!(it.0.0, it.0.1, it.1));
message!(LaunchOverdue, about | it | tags!(it.0.0, it.0.1));

/// Mesos gives a command task's container this much more for its executor, and tasks are sized for that.
pub fn executor_allowance() -> Resources {
    Resources::scalar("cpus", Scalar::from_thousandths(100)) + &Resources::scalar("mem", Scalar::whole(32))
}

impl Agent {
    pub(crate) fn run_task(&mut self, RunTask { framework, task, command }: RunTask) {
        let key = task.key();
        if self.runs.contains_key(&key)
            || [key.0.as_str(), key.1.as_str(), task.agent_id.as_str()].into_iter().any(|id| ids::validate(id).is_err())
        {
            return tracing::error!("ignored an order to run task {:?}: its id is in use or not valid", key.1);
        }
        let container = ContainerId::from(self.cx.node().uuid().to_string());
        let user = Some(command.user.as_deref().unwrap_or(&framework.info.user))
            .filter(|user| self.config.switch_user && !user.is_empty());
        let sandbox = self.make_sandbox(&task, &container, user);

        let record = RunRecord {
            framework,
            task,
            container: container.clone(),
            pending: [].into(),
            kill: None,
            is_abandoned: false,
        };
        let mut run = Run::new(record, Phase::MakingSandbox);
        run.launch_deadline = Some(self.cx.after(self.config.launch_timeout, LaunchOverdue(key.clone())));
        self.runs.insert(key.clone(), run);
        self.save_run(&key);
        let ready = join(sandbox, self.journal.synced());
        self.cx.pipe(async move { Prepared(key, container, command, ready.await.0) });
    }

    fn make_sandbox(
        &self,
        task: &Task,
        container: &ContainerId,
        user: Option<&str>,
    ) -> impl Future<Output = io::Result<Option<Identity>>> + use<> {
        let path = sandbox_path(&self.config.work_dir, task, container);
        let (made, volumes) =
            (self.sandboxes.create(&path, user), volumes::attachments(&self.config.work_dir, &task.resources));
        let (disks, disk_work) = (self.disks.clone(), self.disk_work.clone());
        async move {
            let (user, volumes) = (made.await?, volumes?);
            if !volumes.is_empty() {
                // An earlier operation of the same ACCEPT may still be making them.
                disk_work.await;
                disks.attach(&path, volumes, user.clone()).await?;
            }
            Ok(user)
        }
    }

    /// The run that a message is about, unless that has ended since.
    pub(crate) fn live_run(&mut self, key: &TaskKey, container: &ContainerId) -> Option<&mut Run> {
        self.runs.get_mut(key).filter(|run| run.record.container == *container && !run.record.task.state.is_terminal())
    }

    pub(crate) fn subject_of(&self, RunRecord { task, container, .. }: &RunRecord) -> Subject {
        Subject {
            id: container.clone(),
            resources: executor_allowance() + &task.resources,
            sandbox: sandbox_path(&self.config.work_dir, task, container),
            info: task.details.as_ref().and_then(|details| details.container.clone()),
            ..Subject::default()
        }
    }

    /// Reports whichever of TASK_STARTING and TASK_RUNNING is still to be reported.
    pub(crate) fn announce_start(&mut self, key: &TaskKey, pid: u32) {
        let run = &mut self.runs[key];
        (run.pid, run.launch_deadline) = (Some(pid), None);
        for (from, to) in
            [(TaskState::TaskStaging, TaskState::TaskStarting), (TaskState::TaskStarting, TaskState::TaskRunning)]
        {
            if self.runs[key].record.task.state == from {
                self.report(key, self.status(key, to, Source::Executor));
            }
        }
    }

    fn fail_launch(&mut self, key: &TaskKey, state: TaskState, reason: Reason, cause: impl std::fmt::Display) {
        self.counters.count("container_launch_errors");
        let status = self.status(key, state, Source::Agent);
        self.end(key, status.because(reason, format!("Failed to launch container: {cause}")));
    }
}

impl Handle<Prepared> for Agent {
    fn handle(&mut self, Prepared(key, container, command, user): Prepared) {
        if self.live_run(&key, &container).is_none() {
            return;
        }
        let record = &self.runs[&key].record;
        let subject = self.subject_of(record);
        let user = match user {
            Ok(user) => user,
            Err(error) => {
                let dropped = record.framework.capabilities.understood(TaskState::TaskDropped);
                return self.fail_launch(&key, dropped, Reason::ExecutorTerminated, error);
            }
        };
        let program = environment::program(&self.config, record, &command, subject.sandbox.clone(), user);
        match program {
            Ok(program) => {
                self.runs[&key].phase = Phase::Launched;
                let launched = self.containerizer.ask(Launch { subject, program, uris: command.uris });
                self.await_termination(key.clone(), container.clone());
                self.cx.pipe_ok(launched, move |outcome| Launched(key, container, outcome));
            }
            Err(error) => self.fail_launch(&key, TaskState::TaskFailed, Reason::ExecutorTerminated, error),
        }
    }
}

impl Handle<Launched> for Agent {
    /// A failure is reported with the container's termination.
    fn handle(&mut self, Launched(key, container, outcome): Launched) {
        if let (Some(_), Ok(pid)) = (self.live_run(&key, &container), outcome) {
            self.announce_start(&key, pid);
        }
    }
}

impl Handle<LaunchOverdue> for Agent {
    fn handle(&mut self, LaunchOverdue(key): LaunchOverdue) {
        let run = &mut self.runs[&key];
        if run.phase == Phase::MakingSandbox {
            return self.fail_launch(
                &key,
                TaskState::TaskFailed,
                Reason::ExecutorRegistrationTimeout,
                "its sandbox or checkpoint was not written in time",
            );
        }
        run.phase = Phase::Overdue;
        self.containerizer.tell(Destroy(run.record.container.clone()));
    }
}

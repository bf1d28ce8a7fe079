//! From the master's order to a running command.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use containerizer::LaunchError;
use containerizer::host::Identity;
use containerizer::messages::{Destroy, Launch, LaunchCommand, Subject, Wait};
use futures::future::join;
use process::{Handle, detach, message};
use protocol::authorization::Approver;
use protocol::link::RunTask;
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{self, TaskState};
use protocol::{ContainerId, Framework, Resources, Task, TaskKey, ids, tags};

use crate::collector::Sandbox;
use crate::environment::{self, Tenant};
use crate::run::{Phase, Run, RunRecord};
use crate::verdict::Verdict;
use crate::{Agent, volumes};

/// The sandbox is made and the checkpoint is durable, so the task will be accounted for whatever happens next.
struct Prepared {
    key: TaskKey,
    container: ContainerId,
    command: v1::CommandInfo,
    /// With its secrets.
    info: Option<Box<v1::ContainerInfo>>,
    user: io::Result<Option<Identity>>,
}
struct Launched(TaskKey, ContainerId, Result<u32, LaunchError>);
struct LaunchOverdue(TaskKey);

message!(Prepared, about | it | tags!(it.key.0, it.key.1, it.container));
message!(Launched, about | it | tags!(it.0.0, it.0.1, it.1));
message!(LaunchOverdue, about | it | tags!(it.0.0, it.0.1));

impl Agent {
    pub(crate) fn run_task(&mut self, RunTask { framework, task, command, container: info }: RunTask) {
        if !self.can_take(&task) {
            return;
        }
        let user = command.user.as_ref().unwrap_or(&framework.info.user);
        if !Approver::of_framework(&self.config.acls, &framework).may_run_as(&framework, user) {
            return self.refuse_task(&framework, task, Verdict::unauthorized(user, false));
        }
        let (key, container) = (task.key(), self.new_container_id());
        let mut run = Run::new(RunRecord::new(framework, task, container.clone()), Phase::Queued);
        let RunRecord { framework, task, .. } = &run.record;
        let sandbox = self.make_sandbox(self.task_sandbox(&run.record), framework, Some(&command), &task.resources);
        run.deadline = Some(self.cx.after(self.config.launch_timeout, LaunchOverdue(key.clone())));
        self.runs.insert(key.clone(), run);
        self.save_run(&key);
        let ready = join(sandbox, self.journal.synced());
        self.cx.pipe(async move { Prepared { key, container, command, info, user: ready.await.0 } });
    }

    /// Each of a task's ids becomes part of a path.
    pub(crate) fn can_take(&self, task: &Task) -> bool {
        let names = [task.framework_id.as_str(), task.id.as_str(), task.agent_id.as_str()];
        let is_valid =
            names.into_iter().chain(task.executor_id().map(|id| id.as_str())).all(|id| ids::validate(id).is_ok());
        let can_take = is_valid && !self.runs.contains_key(&task.key());
        if !can_take {
            tracing::error!("ignored an order to run task {:?}: its id is in use or not valid", task.id);
        }
        can_take
    }

    /// Ends a task of which nothing has been made.
    pub(crate) fn refuse_task(&mut self, framework: &Arc<Framework>, task: Task, verdict: Verdict) {
        tracing::warn!("refused task {} of framework {}: {}", task.id, framework.id, verdict.message);
        let (key, record) = (task.key(), RunRecord::new(framework.clone(), task, self.new_container_id()));
        self.runs.insert(key.clone(), Run::new(record, Phase::Queued));
        self.pronounce(&key, verdict);
    }

    pub(crate) fn new_container_id(&self) -> ContainerId {
        self.cx.node().uuid().to_string().into()
    }

    /// With the volumes among `resources` attached. Resolves to whom the command must become.
    pub(crate) fn make_sandbox(
        &self,
        path: PathBuf,
        framework: &Framework,
        command: Option<&v1::CommandInfo>,
        resources: &Resources,
    ) -> impl Future<Output = io::Result<Option<Identity>>> + use<> {
        let user = command.and_then(|command| command.user.as_deref()).unwrap_or(&framework.info.user);
        self.tell_collector(|| Sandbox::InUse(path.clone()));
        let made = self.sandboxes.create(&path, Some(user).filter(|user| self.config.switch_user && !user.is_empty()));
        let attached = self.attach(path, volumes::attachments(&self.volumes_home, resources));
        async move {
            let user = made.await?;
            attached.await.map(|()| user)
        }
    }

    /// It does nothing until it is polled.
    pub(crate) fn attach(
        &self,
        sandbox: PathBuf,
        volumes: io::Result<Vec<crate::host::Attachment>>,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let folders: Vec<_> = volumes.iter().flatten().map(|volume| volume.folder.clone()).collect();
        let (disks, disk_work) = (self.disks.clone(), self.disk_work.done_with(&folders));
        async move {
            let Some(volumes) = Some(volumes?).filter(|volumes| !volumes.is_empty()) else { return Ok(()) };
            // An earlier operation of the same ACCEPT may still be making them.
            disk_work.await;
            disks.attach(&sandbox, volumes).await
        }
    }

    /// Starts a task of the default executor, in a container nested in the executor's.
    pub(crate) fn launch_nested(&mut self, key: &TaskKey, info: v1::TaskInfo) {
        self.runs[key].phase = Phase::Launched;
        self.report(key, self.status(key, TaskState::TaskStarting, Source::Executor));
        let record = &self.runs[key].record;
        let mut command = info.command.unwrap_or_default();
        command.user.take_if(|user| !self.config.switch_user || user.is_empty());
        let subject = Subject { info: info.container, ..self.task_subject(record) };
        let environment = environment::of_group_task(&self.config, &record.task);
        self.follow_launch(key, self.containerizer.ask(LaunchCommand { subject, command, environment }));
    }

    fn follow_launch(
        &self,
        key: &TaskKey,
        launched: impl Future<Output = Result<Result<u32, LaunchError>, process::Discarded>> + 'static,
    ) {
        let (key, container) = (key.clone(), self.runs[key].record.container.clone());
        self.await_termination(key.clone(), container.clone());
        let (agent, containerizer) = (self.cx.pid().clone(), self.containerizer.clone());
        detach(async move {
            let Ok(outcome) = launched.await else { return };
            // A failure is reported with the container's termination, unless the launch was refused and there is none.
            if outcome.is_ok() || matches!(containerizer.ask(Wait(container.clone())).await, Ok(None)) {
                agent.tell(Launched(key, container, outcome));
            }
        });
    }

    /// The run that a message is about, unless that has ended since.
    pub(crate) fn live_run(&mut self, key: &TaskKey, container: &ContainerId) -> Option<&mut Run> {
        self.runs.get_mut(key).filter(|run| run.record.container == *container && run.record.is_live())
    }

    /// Reports whichever of TASK_STARTING and TASK_RUNNING is still to be reported, and begins to watch the task.
    pub(crate) fn announce_start(&mut self, key: &TaskKey, pid: u32) {
        let (now, run) = (self.now(), &mut self.runs[key]);
        if run.pid.replace(pid).is_some() {
            return;
        }
        run.deadline = None;
        run.record.started.get_or_insert(now);
        for (from, to) in
            [(TaskState::TaskStaging, TaskState::TaskStarting), (TaskState::TaskStarting, TaskState::TaskRunning)]
        {
            if self.runs[key].record.task.state == from {
                let data = self.runs[key].description.take_if(|_| to == TaskState::TaskRunning);
                self.report(key, v1::TaskStatus { data, ..self.status(key, to, Source::Executor) });
            }
        }
        self.start_checks(key, pid);
    }

    fn fail_launch(&mut self, key: &TaskKey, verdict: Verdict) {
        self.counters.count("container_launch_errors");
        self.pronounce(key, verdict);
    }
}

impl Handle<Prepared> for Agent {
    fn handle(&mut self, Prepared { key, container, command, info, user }: Prepared) {
        if self.live_run(&key, &container).is_none() {
            return;
        }
        let user = match user {
            Ok(user) => user,
            Err(error) => return self.fail_launch(&key, Verdict::dropped(error)),
        };
        let record @ RunRecord { framework, task, .. } = &self.runs[&key].record;
        let subject = self.task_subject(record);
        let tenant = Tenant {
            config: &self.config,
            framework,
            agent_id: &task.agent_id,
            name: task.id.as_str(),
            sandbox: &subject.sandbox,
            shutdown_grace: self.config.executor_shutdown_grace_period,
        };
        match tenant.program(Some(&command), environment::of_task(task), user) {
            Ok(mut program) => {
                if record.is_docker() {
                    program.defaults = environment::of_task(task);
                }
                self.runs[&key].phase = Phase::Launched;
                let subject = Subject { info: info.or(subject.info), ..subject };
                self.follow_launch(&key, self.containerizer.ask(Launch { subject, program, uris: command.uris }));
            }
            Err(error) => {
                let verdict = Verdict { reason: Some(Reason::ExecutorTerminated), ..Verdict::launch_failed(error) };
                self.fail_launch(&key, verdict);
            }
        }
    }
}

impl Handle<Launched> for Agent {
    fn handle(&mut self, Launched(key, container, outcome): Launched) {
        match outcome {
            _ if self.live_run(&key, &container).is_none() => {}
            Ok(pid) => self.announce_start(&key, pid),
            Err(refusal) => {
                self.fail_launch(&key, Verdict { source: Source::Executor, ..Verdict::launch_failed(refusal) })
            }
        }
    }
}

impl Handle<LaunchOverdue> for Agent {
    fn handle(&mut self, LaunchOverdue(key): LaunchOverdue) {
        let run = &mut self.runs[&key];
        if run.phase == Phase::Queued {
            return self.fail_launch(&key, Verdict::overdue(self.config.launch_timeout));
        }
        run.phase = Phase::Overdue;
        self.containerizer.tell(Destroy(run.record.container.clone()));
    }
}

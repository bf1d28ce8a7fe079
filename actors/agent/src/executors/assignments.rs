//! Tasks on their way to an executor, and what their end means for it and for their group.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use containerizer::messages::{Update, UpdateError};
use futures::FutureExt;
use futures::channel::oneshot;
use isolator::PersistentVolume;
use process::{Handle, message, time};
use protocol::authorization::Approver;
use protocol::link::{Assignment, ToMaster};
use protocol::v1::executor::Event;
use protocol::v1::executor::event::{self, Type};
use protocol::v1::task_status::Reason;
use protocol::v1::{self, TaskState};
use protocol::{ContainerId, ExecutorKey, Framework, Resources, TaskKey, tags};

use super::calls::event_of;
use crate::run::{Driver, Phase, Run, RunRecord};
use crate::verdict::Verdict;
use crate::{Agent, volumes};

/// How long word of a task's end waits for its executor to let go of what it had. All other word waits with it.
const SHRINK_PATIENCE: Duration = Duration::from_secs(1);

/// One task, or a group. They are delivered together or not at all.
pub struct Parcel {
    group: u128,
    tasks: Vec<v1::TaskInfo>,
    is_group: bool,
}

/// A task has left this executor. With its group, if the rest of that must end too.
pub struct Departure(ExecutorKey, Option<u128>);

/// The checkpoint is durable, the volumes are attached and the container has grown.
struct RoomMade(ExecutorKey, ContainerId, Parcel, io::Result<()>);
struct ResizeFailed(ExecutorKey, ContainerId, UpdateError);

message!(RoomMade, about | it | tags!(it.0.0, it.2.tasks.first().map(|task| task.task_id.clone()), it.1));
message!(ResizeFailed, about | it | tags!(it.0.0, it.0.1, it.1));

impl Agent {
    pub(crate) fn assign(
        &mut self,
        framework: &Arc<Framework>,
        Assignment { executor, start, tasks, is_group }: Assignment,
    ) {
        if !tasks.iter().all(|(task, _)| self.can_take(task)) {
            return;
        }
        let (key, group) = (executor.key(), self.cx.node().uuid().as_u128());
        let start = start.filter(|_| !self.executors.contains_key(&key));
        let approver = Approver::of_framework(&self.config.acls, framework);
        if let Some(user) = tasks.iter().find_map(|(_, info)| approver.refused_user(framework, info)) {
            let verdict = Verdict::unauthorized(user, is_group);
            tasks.into_iter().for_each(|(task, _)| self.refuse_task(framework, task, verdict.clone()));
            // The master has counted it since it sent this.
            if start.is_some() {
                self.session.send(ToMaster::ExecutorEnded { executor: key, status: None, withheld: self.withheld() });
            }
            return;
        }
        if let Some(info) = start {
            self.start_executor(framework.clone(), executor.clone(), info);
        }
        let host = self.executors.get(&key).filter(|run| !run.is_leaving()).map(|run| run.record.container.clone());
        let mut parcel = Parcel { group, tasks: Vec::new(), is_group };
        for (task, info) in tasks {
            let (task_key, top) = (task.key(), host.clone().unwrap_or_else(|| self.new_container_id()));
            let container = if executor.is_default() { top.child(self.new_container_id().as_str()) } else { top };
            let record = RunRecord { group: Some(group), ..RunRecord::new(framework.clone(), task, container) };
            self.runs.insert(task_key.clone(), Run::new(record, Phase::Queued));
            if host.is_none() {
                // The master has yet to hear of that.
                let message = "Its executor has ended, or is ending";
                self.pronounce(&task_key, Verdict::new(TaskState::TaskDropped, Reason::ExecutorTerminated, message));
                continue;
            }
            self.save_run(&task_key);
            self.executors[&key].tasks.insert(task_key.1);
            parcel.tasks.push(info);
        }
        if let Some(container) = host {
            self.make_room(&key, container, parcel);
        }
    }

    fn make_room(&self, key: &ExecutorKey, container: ContainerId, parcel: Parcel) {
        let executor = &self.executors[key];
        let records = parcel.tasks.iter().map(|info| &self.runs[&(key.0.clone(), info.task_id.clone())].record);
        let sandbox = self.executor_sandbox(&executor.record);
        let present = self.executor_subject(executor).volumes;
        let furnishings: Vec<_> = records.map(|record| self.furnish(&sandbox, record, &present)).collect();
        let (synced, resized, agent, key) =
            (self.journal.synced(), self.resize(key), self.cx.pid().clone(), key.clone());
        executor.chores.push(async move {
            synced.await;
            let furnished = futures::future::join_all(furnishings).await.into_iter().collect::<io::Result<()>>();
            if furnished.is_err() || resized.await {
                agent.tell(RoomMade(key, container, parcel, furnished));
            }
        });
    }

    /// Attaches a task's volumes, and links `tasks/ID` to a sandbox of its own. It does nothing until it is polled.
    fn furnish(
        &self,
        top: &Path,
        record: &RunRecord,
        present: &[PersistentVolume],
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let own = self.task_sandbox(record).strip_prefix(top).map(Path::to_owned).unwrap_or_default();
        let mut volumes = volumes::attachments(&self.volumes_home, &record.task.resources);
        volumes.iter_mut().flatten().for_each(|volume| volume.path = own.join(&volume.path));
        let has_room = |volume| volumes::check_room(volume, present.iter().map(|other| (&other.path, &other.folder)));
        let room = volumes.iter().flatten().try_for_each(has_room);
        let attached = self.attach(top.to_owned(), room.and(volumes));
        let link = (record.driver() == Driver::Group).then(|| Path::new("tasks").join(record.task.id.as_str()));
        let (sandboxes, top) = (self.sandboxes.clone(), top.to_owned());
        async move {
            attached.await?;
            let Some(link) = link else { return Ok(()) };
            sandboxes.link(&top, &link, &Path::new("..").join(own)).await
        }
    }

    /// Fits the container to the tasks that it has now. It does nothing until it is polled, and says if it is done.
    fn resize(&self, key: &ExecutorKey) -> impl Future<Output = bool> + use<> {
        let (subject, key) = (self.executor_subject(&self.executors[key]), key.clone());
        let (containerizer, agent, container) = (self.containerizer.clone(), self.cx.pid().clone(), subject.id.clone());
        async move {
            match containerizer.ask(Update(subject)).await {
                Ok(Ok(())) => return true,
                // Its end is on its way, and says more.
                Ok(Err(UpdateError::NotRunning)) | Err(_) => {}
                Ok(Err(error)) => agent.tell(ResizeFailed(key, container, error)),
            }
            false
        }
    }

    /// The tasks of a parcel that have not been killed while they waited.
    fn still_queued(&self, key: &ExecutorKey, Parcel { group, tasks, .. }: &Parcel) -> Vec<TaskKey> {
        let is_queued =
            |run: &Run| run.phase == Phase::Queued && run.record.is_live() && run.record.group == Some(*group);
        let keys = tasks.iter().map(|info| (key.0.clone(), info.task_id.clone()));
        keys.filter(|key| self.runs.get(key).is_some_and(is_queued)).collect()
    }

    /// Hands over whatever is ready, if the executor is there to take it.
    pub(super) fn deliver(&mut self, key: &ExecutorKey) {
        let executor = &mut self.executors[key];
        let is_default = executor.record.executor.is_default();
        if executor.is_leaving() || executor.ready.is_empty() {
            return;
        }
        if !is_default && executor.stream.is_none() {
            return self.expect_subscription(key);
        }
        for parcel in std::mem::take(&mut executor.ready) {
            let tasks = self.still_queued(key, &parcel);
            if tasks.is_empty() {
                continue;
            }
            if !std::mem::replace(&mut self.executors[key].record.has_had_work, true) {
                self.save_executor(key);
            }
            if is_default {
                tasks.iter().zip(parcel.tasks).for_each(|(task, info)| self.launch_nested(task, info));
            } else {
                tasks.iter().for_each(|task| self.runs[task].phase = Phase::Launched);
                self.executors[key].send(self.launch_event(&tasks, parcel));
            }
        }
    }

    fn launch_event(&self, keys: &[TaskKey], Parcel { mut tasks, is_group, .. }: Parcel) -> Event {
        for (RunRecord { framework, task, .. }, info) in keys.iter().map(|key| &self.runs[key].record).zip(&mut tasks) {
            info.resources = task.resources.to_wire(framework.capabilities.format(), Some(&task.role));
            info.executor.iter_mut().for_each(|executor| executor.framework_id = Some(framework.id.clone()));
        }
        if is_group {
            Event {
                launch_group: Some(event::LaunchGroup { task_group: v1::TaskGroupInfo { tasks } }),
                ..event_of(Type::LaunchGroup)
            }
        } else {
            Event { launch: tasks.pop().map(|task| event::Launch { task }), ..event_of(Type::Launch) }
        }
    }

    /// Takes a task that is about to end in `state` from its executor, if it has one.
    pub(crate) fn leave_executor(&mut self, task: &TaskKey, state: TaskState) -> Option<Departure> {
        let executor = self.executor_of(task)?;
        executor.tasks.shift_remove(&task.1);
        let (key, Run { record, phase, .. }) = (executor.record.executor.key(), &self.runs[task]);
        let (is_custom, is_queued) = (record.driver() == Driver::Custom, *phase == Phase::Queued);
        let shrunk = self.shrink(&key, &record.task.resources.filter(|_| is_custom));
        if is_custom && !is_queued {
            self.session.hold_until(time::within(SHRINK_PATIENCE, shrunk).map(drop));
        }
        // What becomes of a group that it has been given is a custom executor's own concern.
        Some(Departure(key, record.group.filter(|_| state != TaskState::TaskFinished && (!is_custom || is_queued))))
    }

    /// Fits the container to the tasks that are left, and detaches those volumes of `freed` that none of them has.
    fn shrink(&self, key: &ExecutorKey, freed: &Resources) -> oneshot::Receiver<()> {
        let ((done, shrunk), executor) = (oneshot::channel(), &self.executors[key]);
        let kept = self.executor_subject(executor).volumes;
        let mut volumes = volumes::attachments(&self.volumes_home, freed).unwrap_or_default();
        volumes.retain(|volume| kept.iter().all(|other| other.path != volume.path));
        let (resized, disks, sandbox) = (self.resize(key), self.disks.clone(), self.executor_sandbox(&executor.record));
        executor.chores.push(async move {
            if resized.await
                && !volumes.is_empty()
                && let Err(error) = disks.detach(&sandbox, volumes).await
            {
                tracing::warn!("a volume stays linked in {}: {error}", sandbox.display());
            }
            let _ = done.send(());
        });
        shrunk
    }

    pub(crate) fn after_departure(&mut self, Departure(key, doomed_group): Departure) {
        let is_doomed =
            |task: &TaskKey| self.runs[task].record.group == doomed_group && self.runs[task].record.kill.is_none();
        let doomed: Vec<_> =
            doomed_group.iter().flat_map(|_| self.executors[&key].task_keys()).filter(is_doomed).collect();
        // They leave it together, so that the end of each does not doom the others all over again.
        doomed.iter().for_each(|task| self.runs[task].record.group = None);
        doomed.iter().for_each(|task| self.kill_task(task, None));
        self.dismiss_if_idle(&key);
    }
}

impl Handle<RoomMade> for Agent {
    fn handle(&mut self, RoomMade(key, container, parcel, outcome): RoomMade) {
        let Some(executor) = self.executor_in(&key, &container) else { return };
        if let Err(error) = outcome {
            let tasks = self.still_queued(&key, &parcel);
            tasks.iter().for_each(|task| self.runs[task].record.group = None);
            return tasks.iter().for_each(|task| self.pronounce(task, Verdict::dropped(&error)));
        }
        executor.ready.push_back(parcel);
        self.deliver(&key);
    }
}

impl Handle<ResizeFailed> for Agent {
    fn handle(&mut self, ResizeFailed(key, container, error): ResizeFailed) {
        if self.executor_in(&key, &container).is_some() {
            let message = format!("Failed to update resources for container: {error}");
            self.destroy_executor(
                &key,
                Some(Verdict::new(TaskState::TaskGone, Reason::ContainerUpdateFailed, message)),
            );
        }
    }
}

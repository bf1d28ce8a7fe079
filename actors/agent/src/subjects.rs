//! What the containerizer is told of each kind of container: where it lies, and what it may use.

use std::collections::BTreeMap;
use std::path::PathBuf;

use containerizer::messages::Subject;
use isolator::{Limits, PersistentVolume};
use protocol::{ContainerId, Resources, Scalar, Task};

use crate::executors::{ExecutorRecord, ExecutorRun};
use crate::host::sandbox_path;
use crate::run::{Driver, RunRecord};
use crate::{Agent, volumes};

/// Mesos gives a command task's container this much more for its executor, and tasks are sized for that.
pub fn executor_allowance() -> Resources {
    Resources::scalar("cpus", Scalar::from_thousandths(100)) + &Resources::scalar("mem", Scalar::whole(32))
}

fn limits_of(task: &Task) -> Option<(&Resources, &BTreeMap<String, f64>)> {
    Some((&task.resources, &task.details.as_ref()?.limits))
}

impl Agent {
    pub(crate) fn task_sandbox(&self, RunRecord { task, container, .. }: &RunRecord) -> PathBuf {
        let name = task.executor_id().map_or(task.id.as_str(), |id| id.as_str());
        let top = sandbox_path(&self.config.work_dir, &task.agent_id, &task.framework_id, name, &container.top());
        if container.parent().is_some() { containerizer::nested_sandbox(&top, container) } else { top }
    }

    pub(crate) fn executor_sandbox(&self, ExecutorRecord { executor, container, .. }: &ExecutorRecord) -> PathBuf {
        sandbox_path(
            &self.config.work_dir,
            &executor.agent_id,
            &executor.framework_id,
            executor.id().as_str(),
            container,
        )
    }

    /// For a task that has a container of its own.
    pub(crate) fn task_subject(&self, record @ RunRecord { task, container, .. }: &RunRecord) -> Subject {
        // Mesos keeps the executor of a Docker task outside its container.
        let allowance = if record.driver() == Driver::Command && !record.is_docker() {
            executor_allowance()
        } else {
            Resources::default()
        };
        let resources = allowance + &task.resources;
        Subject {
            limits: Limits::of(&resources, limits_of(task)),
            info: task.details.as_ref().and_then(|details| details.container.clone()),
            ..self.subject(container, self.task_sandbox(record), resources, &task.resources)
        }
    }

    /// An executor's container has its own resources and those of its live tasks.
    pub(crate) fn executor_subject(&self, run @ ExecutorRun { record, .. }: &ExecutorRun) -> Subject {
        let tasks = || run.task_keys().map(|key| &self.runs[&key].record.task);
        let resources = tasks().fold(record.executor.resources.clone(), |all, task| all + &task.resources);
        // A task of the default executor has its volumes in its own sandbox.
        let attached = if record.executor.is_default() { &record.executor.resources } else { &resources };
        Subject {
            limits: Limits::of(&resources, tasks().filter_map(limits_of)),
            info: record.executor.info.container.clone().map(Box::new),
            ..self.subject(&record.container, self.executor_sandbox(record), resources.clone(), attached)
        }
    }

    fn subject(&self, id: &ContainerId, sandbox: PathBuf, resources: Resources, attached: &Resources) -> Subject {
        Subject { id: id.clone(), sandbox, resources, volumes: self.volumes_among(attached), ..Subject::default() }
    }

    /// A volume that cannot be attached fails its task, and so is left out.
    pub(crate) fn volumes_among(&self, resources: &Resources) -> Vec<PersistentVolume> {
        let volumes = resources.iter().filter_map(|resource| volumes::attachment(&self.volumes_home, &resource)?.ok());
        volumes
            .map(|each| PersistentVolume { folder: each.folder, path: each.path, is_read_only: each.is_read_only })
            .collect()
    }
}

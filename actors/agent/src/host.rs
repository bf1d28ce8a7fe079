//! What the agent needs of its host, beyond what its containerizer does.

use std::path::{Path, PathBuf};

use containerizer::host::{HostStep, Identity};
use protocol::{ContainerId, Task};

pub trait Sandboxes {
    /// Makes a sandbox that belongs to `user`, and points `latest` beside it there. Returns who the task must become,
    /// which is nobody else if there is no user or the agent already is that user.
    fn create(&self, sandbox: &Path, user: Option<&str>) -> HostStep<Option<Identity>>;
}

/// Where Mesos puts a command task's sandbox.
pub fn sandbox_path(work_dir: &Path, task: &Task, container: &ContainerId) -> PathBuf {
    let Task { agent_id, framework_id, id, .. } = task;
    work_dir.join(format!("slaves/{agent_id}/frameworks/{framework_id}/executors/{id}/runs/{container}"))
}

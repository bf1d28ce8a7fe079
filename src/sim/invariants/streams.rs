//! What schedulers are told: a task's updates come in order, and it ends once.

use process::Map;
use protocol::v1::scheduler::{Call, Event};
use protocol::v1::task_status::{Reason, Source};
use protocol::v1::{TaskState, TaskStatus};
use protocol::{FrameworkId, TaskKey};

use super::Breach;

#[derive(Default)]
pub struct Streams {
    /// `None` for an id that was launched twice, whose updates cannot be told apart.
    tasks: Map<TaskKey, Option<Story>>,
}

#[derive(Default)]
struct Story {
    /// The latest update from its agent.
    latest: Option<(TaskState, Vec<u8>)>,
    end: Option<(TaskState, Source)>,
}

impl Streams {
    pub fn see(&mut self, call: &Call) {
        let operations = || call.accept.iter().flat_map(|accept| &accept.operations);
        let grouped =
            operations().flat_map(|operation| &operation.launch_group).flat_map(|group| &group.task_group.tasks);
        for task in
            operations().flat_map(|operation| &operation.launch).flat_map(|launch| &launch.task_infos).chain(grouped)
        {
            let key = (call.framework_id.clone().unwrap_or_default(), task.task_id.clone());
            self.tasks.entry(key).and_modify(|story| *story = None).or_insert_with(|| Some(Story::default()));
        }
    }

    /// As in Mesos, a new master does not know which tasks the old one wrote off, and takes its agents' word.
    pub fn master_restarts(&mut self) {
        self.tasks
            .values_mut()
            .flatten()
            .for_each(|story| _ = story.end.take_if(|(_, source)| *source == Source::Master));
    }

    pub fn hear(&mut self, framework_id: &FrameworkId, event: &Event) -> Result<(), Breach> {
        let Some(status) = event.update.as_ref().map(|update| &update.status) else { return Ok(()) };
        let Some(Some(story)) = self.tasks.get_mut(&(framework_id.clone(), status.task_id.clone())) else {
            return Ok(());
        };
        story.continue_with(status).map_err(|(invariant, before)| {
            (
                invariant,
                format!("task {} is {:?} ({:?}) after {before:?}", status.task_id, status.state(), status.message()),
            )
        })
    }
}

impl Story {
    fn continue_with(&mut self, status: &TaskStatus) -> Result<(), (&'static str, TaskState)> {
        let state = status.state();
        // The master's guesses about a task that it cannot see are no ends: the task may yet come back.
        let is_guess = status.unreachable_time.is_some()
            || (status.source() == Source::Master && status.reason == Some(Reason::Reconciliation.into()));
        if is_guess {
            return Ok(());
        }
        if let Some((end, _)) = self.end.filter(|(end, _)| *end != state) {
            return Err(("a task ends once", end));
        }
        if let Some(uuid) = &status.uuid {
            let is_check =
                matches!(status.reason(), Reason::TaskHealthCheckStatusUpdated | Reason::TaskCheckStatusUpdated);
            let is_next = |(before, last): &(TaskState, Vec<u8>)| {
                if last == uuid || is_check { *before == state } else { rank(*before) < rank(state) }
            };
            if let Some((before, _)) = self.latest.replace((state, uuid.clone())).filter(|latest| !is_next(latest)) {
                return Err(("updates come in order", before));
            }
        }
        if state.is_terminal() {
            self.end = Some((state, status.source()));
        }
        Ok(())
    }
}

fn rank(state: TaskState) -> u8 {
    match state {
        TaskState::TaskStaging => 0,
        TaskState::TaskStarting => 1,
        TaskState::TaskRunning => 2,
        TaskState::TaskKilling => 3,
        _ => 4,
    }
}

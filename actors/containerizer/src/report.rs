//! How a container ended, and what became of each step of its destruction.

use std::fmt;
use std::process::ExitStatus;

use isolator::Limitation;

use crate::LaunchError;

#[derive(Debug)]
pub struct Termination {
    /// The pid of the command, if it ever ran.
    pub started: Option<u32>,
    /// `None` if there was no process, or its status was lost.
    pub exit: Option<ExitStatus>,
    /// Why the launch failed, unless a destroy cut it short.
    pub launch_error: Option<LaunchError>,
    /// Every limit that it broke, in order.
    pub limitations: Vec<Limitation>,
    pub report: Report,
}

/// The stages of a destroy that can fail. The last stage, `terminate`, only delivers the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Children,
    Settle,
    Kill,
    KillInDocker,
    Reap,
    Isolators,
    Rootfs,
}

impl Stage {
    pub fn name(self) -> &'static str {
        match self {
            Self::Children => "children",
            Self::Settle => "settle",
            Self::Kill | Self::KillInDocker => "kill",
            Self::Reap => "reap",
            Self::Isolators => "isolators",
            Self::Rootfs => "rootfs",
        }
    }

    /// How Mesos begins the message of a failure here.
    fn complaint(self) -> &'static str {
        match self {
            Self::Children => "Failed to destroy nested containers",
            Self::Settle => "Failed to stop the launch when destroying container",
            Self::Kill => "Failed to kill all processes in the container",
            Self::KillInDocker => "Failed to kill the Docker container",
            Self::Reap => "Failed to reap the container",
            Self::Isolators => "Failed to clean up an isolator when destroying container",
            Self::Rootfs => "Failed to destroy the provisioned rootfs when destroying container",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Failed(String),
    /// Its reply was dropped.
    Discarded,
    /// It was not tried, because an earlier failure made it unsafe.
    Deferred,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub stage: Stage,
    /// The child or isolator, in a stage that has a step for each.
    pub part: Option<String>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub steps: Vec<Step>,
}

impl Report {
    /// Whether nothing is left of the container.
    pub fn is_clean(&self) -> bool {
        self.steps.iter().all(|step| step.outcome == Outcome::Done)
    }
}

impl Step {
    fn error(&self) -> Option<&str> {
        match (&self.outcome, self.stage) {
            (Outcome::Failed(cause), _) => Some(cause),
            (Outcome::Discarded, Stage::Isolators) => Some("discarded"),
            (Outcome::Discarded, _) => Some("discarded future"),
            (Outcome::Done | Outcome::Deferred, _) => None,
        }
    }
}

/// Every error, stage by stage.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let complaints = self.steps.chunk_by(|a, b| a.stage == b.stage).filter_map(|steps| {
            let errors: Vec<_> = steps.iter().filter_map(Step::error).collect();
            (!errors.is_empty()).then(|| format!("{}: {}", steps[0].stage.complaint(), errors.join("; ")))
        });
        let complaints: Vec<_> = complaints.collect();
        if complaints.is_empty() && !self.is_clean() {
            return f.write_str("deferred");
        }
        f.write_str(&complaints.join("; "))
    }
}

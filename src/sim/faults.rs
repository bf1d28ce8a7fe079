//! What can go wrong in a simulated cluster.

use std::time::Duration;

use serde::Deserialize;

/// Something that goes wrong. Agents are numbered from 0, in the order in which they were added.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant explains its fields")]
pub enum Fault {
    /// Messages between the master and an agent take `by` longer.
    Delay { agent: usize, by: Duration, lasting: Duration },
    /// The agent's connection breaks, and what was on its way is lost.
    Cut { agent: usize },
    /// Nothing gets through between the master and an agent, and neither is told.
    Partition { agent: usize, lasting: Duration },
    /// The schedulers of this name lose their connections, and cannot subscribe again for a time.
    SchedulerDisconnect { framework: String, lasting: Duration },
    /// One of the agent's running tasks or executors dies of SIGSEGV.
    TaskCrash { agent: usize },
    /// The agent's tasks do not end on SIGTERM, and its custom executors ignore KILL and SHUTDOWN.
    IgnoreSigterm { agent: usize, lasting: Duration },
    /// A step of launching or destroying containers fails.
    StepFails { agent: usize, step: Step, lasting: Duration },
    /// A step of launching or destroying containers does not return until the fault is over.
    StepHangs { agent: usize, step: Step, lasting: Duration },
    /// The next task to reach this step on the agent is killed by its framework while it is there.
    KillDuring { agent: usize, step: Step },
    /// The Docker engine on the agent's host stops, and its containers with it. It is started again later.
    EngineRestart { agent: usize, lasting: Duration },
    /// The agent's process dies with whatever it had not synced, and is started again later. Its host stays up.
    AgentRestart { agent: usize, lasting: Duration },
    /// The master's process dies with whatever it had not synced, and is started again later.
    MasterRestart { lasting: Duration },
    /// Like `AgentRestart`, but once its actors have handled `after` more messages, other than pings and their like.
    AgentCrash { agent: usize, after: u32, lasting: Duration },
    /// Like `MasterRestart`, but once its actors have handled `after` more messages.
    MasterCrash { after: u32, lasting: Duration },
    /// The agent's host loses power, with every process on it, and starts again later. Nobody is told.
    Reboot { agent: usize, lasting: Duration },
    /// The agent gets SIGUSR1, and is started again later.
    Retire { agent: usize, lasting: Duration },
    /// An operator deactivates the agent, and reactivates it later.
    Deactivate { agent: usize, lasting: Duration },
    /// An operator drains the agent, and reactivates it later.
    Drain { agent: usize, lasting: Duration },
    /// An operator schedules the agent's machine for maintenance, takes it down after half the time, and brings it up.
    Maintenance { agent: usize, lasting: Duration },
    /// An operator marks the agent gone, at once or when it is drained. Its host then joins as a new agent.
    MarkGone { agent: usize, drains_first: bool },
    /// Among several masters, the leader's session with ZooKeeper ends at once, and for a time it cannot learn of that.
    SessionExpiry { lasting: Duration },
    /// Among several masters, the leader cannot reach ZooKeeper. Agents and frameworks can still reach the leader.
    LeaderCutOff { lasting: Duration },
    /// The ZooKeeper of several masters answers nobody.
    ZooKeeperOutage { lasting: Duration },
    /// Someone whom the ACLs hold back tries an operator's calls, and as a framework tries tasks and reservations.
    Trespass,
}

/// Something that is done on an agent's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// Making the sandbox.
    Sandbox,
    /// Making the root filesystem.
    Provision,
    /// An isolator's work before there is a process.
    Prepare,
    /// Making the first process.
    Fork,
    /// An isolator's work on the first process.
    Isolate,
    /// Fetching the task's files.
    Fetch,
    /// Starting the command.
    Exec,
    /// Ending every process.
    Kill,
    /// An isolator's cleanup.
    Cleanup,
    /// Removing the root filesystem.
    Rootfs,
    /// Making, moving or deleting a persistent volume.
    Volume,
    /// A resource provider's making or destroying a disk.
    Disk,
    /// Growing or shrinking an executor's container.
    Resize,
    /// A custom executor's subscribing to its agent.
    Subscribe,
    /// An HTTP or TCP check of a task.
    Check,
    /// Opening or shutting GPUs for a container.
    Devices,
    /// The Docker engine's pulling an image.
    DockerPull,
    /// Its creating a container, or a command in one.
    DockerCreate,
    /// Its starting a container.
    DockerStart,
    /// Its describing a container.
    DockerInspect,
    /// Its killing a container.
    DockerKill,
    /// Its removing a container.
    DockerRemove,
}

impl Step {
    pub(crate) const LAUNCH: [Self; 7] =
        [Self::Sandbox, Self::Provision, Self::Prepare, Self::Fork, Self::Isolate, Self::Fetch, Self::Exec];
    pub(crate) const IN_DOCKER: [Self; 4] =
        [Self::DockerPull, Self::DockerCreate, Self::DockerStart, Self::DockerInspect];
    pub(crate) const OTHERS: [Self; 11] = [
        Self::Kill,
        Self::Cleanup,
        Self::Rootfs,
        Self::Volume,
        Self::Disk,
        Self::Resize,
        Self::Subscribe,
        Self::Check,
        Self::Devices,
        Self::DockerKill,
        Self::DockerRemove,
    ];
}

impl Fault {
    pub(crate) fn agent(&self) -> Option<usize> {
        match *self {
            Self::Delay { agent, .. }
            | Self::Cut { agent }
            | Self::Partition { agent, .. }
            | Self::TaskCrash { agent }
            | Self::IgnoreSigterm { agent, .. }
            | Self::StepFails { agent, .. }
            | Self::StepHangs { agent, .. }
            | Self::KillDuring { agent, .. }
            | Self::AgentCrash { agent, .. }
            | Self::Reboot { agent, .. }
            | Self::Retire { agent, .. }
            | Self::Deactivate { agent, .. }
            | Self::Drain { agent, .. }
            | Self::Maintenance { agent, .. }
            | Self::MarkGone { agent, .. }
            | Self::EngineRestart { agent, .. }
            | Self::AgentRestart { agent, .. } => Some(agent),
            Self::SchedulerDisconnect { .. } | Self::MasterRestart { .. } | Self::MasterCrash { .. } => None,
            Self::SessionExpiry { .. } | Self::LeaderCutOff { .. } | Self::ZooKeeperOutage { .. } => None,
            Self::Trespass => None,
        }
    }

    pub(crate) fn lasting(&self) -> Duration {
        match *self {
            Self::Delay { lasting, .. }
            | Self::Partition { lasting, .. }
            | Self::SchedulerDisconnect { lasting, .. }
            | Self::IgnoreSigterm { lasting, .. }
            | Self::StepFails { lasting, .. }
            | Self::StepHangs { lasting, .. }
            | Self::EngineRestart { lasting, .. }
            | Self::AgentRestart { lasting, .. }
            | Self::AgentCrash { lasting, .. }
            | Self::MasterCrash { lasting, .. }
            | Self::Reboot { lasting, .. }
            | Self::Retire { lasting, .. }
            | Self::Deactivate { lasting, .. }
            | Self::Drain { lasting, .. }
            | Self::Maintenance { lasting, .. }
            | Self::SessionExpiry { lasting }
            | Self::LeaderCutOff { lasting }
            | Self::ZooKeeperOutage { lasting }
            | Self::MasterRestart { lasting } => lasting,
            Self::Cut { .. }
            | Self::TaskCrash { .. }
            | Self::KillDuring { .. }
            | Self::MarkGone { .. }
            | Self::Trespass => Duration::ZERO,
        }
    }

    /// Its `kind` in a scenario.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Delay { .. } => "delay",
            Self::Cut { .. } => "cut",
            Self::Partition { .. } => "partition",
            Self::SchedulerDisconnect { .. } => "scheduler_disconnect",
            Self::TaskCrash { .. } => "task_crash",
            Self::IgnoreSigterm { .. } => "ignore_sigterm",
            Self::StepFails { .. } => "step_fails",
            Self::StepHangs { .. } => "step_hangs",
            Self::KillDuring { .. } => "kill_during",
            Self::EngineRestart { .. } => "engine_restart",
            Self::AgentRestart { .. } => "agent_restart",
            Self::MasterRestart { .. } => "master_restart",
            Self::AgentCrash { .. } => "agent_crash",
            Self::MasterCrash { .. } => "master_crash",
            Self::Reboot { .. } => "reboot",
            Self::Retire { .. } => "retire",
            Self::Deactivate { .. } => "deactivate",
            Self::Drain { .. } => "drain",
            Self::Maintenance { .. } => "maintenance",
            Self::MarkGone { .. } => "mark_gone",
            Self::SessionExpiry { .. } => "session_expiry",
            Self::LeaderCutOff { .. } => "leader_cut_off",
            Self::ZooKeeperOutage { .. } => "zookeeper_outage",
            Self::Trespass => "trespass",
        }
    }
}

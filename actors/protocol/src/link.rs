//! The conversation between master and agent.
//!
//! Messages on one link arrive in order or not at all. Whatever a broken link swallowed is made good when the agent
//! registers again, because [`Registration`] carries all that it holds.

use std::sync::Arc;
use std::time::Duration;

use process::trace::Tags;
use serde::{Deserialize, Serialize};

use crate::operation::{Operation, OperationKey};
use crate::v1::{self, TaskState, TaskStatus};
use crate::{AgentId, Executor, ExecutorKey, Framework, FrameworkId, Resources, Task, TaskId, TaskKey, tags};

/// Where on the master's port an agent asks for a link.
pub const PATH: &str = "/mesolith/link";
/// The value of the `Upgrade` header. Its number is the version of these messages.
pub const PROTOCOL: &str = "mesolith-link/1";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToMaster {
    /// The first message on every link.
    Register(Box<Registration>),
    Pong,
    /// The oldest status of a task that its framework has not acknowledged.
    Update {
        framework_id: FrameworkId,
        status: Box<TaskStatus>,
    },
    /// A task's container is gone, and its resources are free but for what the agent now withholds in all. This does
    /// not queue behind unacknowledged updates.
    Ended {
        framework_id: FrameworkId,
        task_id: TaskId,
        state: TaskState,
        withheld: Resources,
    },
    /// Answers [`ToAgent::Abandon`], once nothing is left of the task.
    Forgotten {
        framework_id: FrameworkId,
        task_id: TaskId,
        withheld: Resources,
    },
    /// It is sent again until it is acknowledged.
    OperationEnded(Box<Operation>),
    /// A retried cleanup has changed what the agent withholds.
    Withheld(Resources),
    /// An executor's container is gone, after all its tasks. `status` is as `waitpid` gave it, if that is known.
    ExecutorEnded {
        executor: ExecutorKey,
        status: Option<i32>,
        withheld: Resources,
    },
    /// From an executor to its framework. It may be lost.
    Message(ExecutorKey, #[serde(with = "serde_bytes")] Vec<u8>),
    /// A scheduler has sent this straight to the agent. It comes back as a [`ToAgent::Message`] if `sender`, a
    /// pid and a host, is the framework's own.
    DirectMessage {
        sender: Box<(String, std::net::IpAddr)>,
        executor: ExecutorKey,
        #[serde(with = "serde_bytes")]
        data: Vec<u8>,
    },
    /// The agent is ending its tasks and leaving. The master closes the link once it has forgotten the agent.
    Unregister,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// Has an id if the agent has been registered before.
    pub info: v1::AgentInfo,
    /// Tells a retried first registration from another agent's.
    pub incarnation: String,
    /// The `ip:port` of the agent's API.
    pub address: std::net::SocketAddr,
    pub total: Resources,
    /// What failed cleanups still hold.
    pub withheld: Resources,
    pub frameworks: Vec<Arc<Framework>>,
    /// Every task that holds resources or has updates to deliver.
    pub tasks: Vec<Task>,
    /// Those of `tasks` that are being ended with no word to their framework.
    pub abandoned: Vec<TaskKey>,
    /// Those that are pending, or whose end has not been acknowledged.
    pub operations: Vec<Operation>,
    pub providers: Vec<v1::ResourceProviderInfo>,
    /// Each with whether it is abandoned. `None` from an agent of a release that knows no executors and no checks.
    #[serde(default)]
    pub executors: Option<Vec<(Arc<Executor>, bool)>>,
    /// It understands [`ToAgent::Drain`] and [`ToAgent::Dismissed`], which earlier releases do not.
    #[serde(default)]
    pub can_drain: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// The agent should register again if it hears nothing for `silence_limit`.
    Registered {
        agent_id: AgentId,
        silence_limit: Duration,
    },
    /// The master will never admit this agent.
    Refused {
        cause: String,
    },
    Ping,
    Run(Box<RunTask>),
    Kill {
        framework_id: FrameworkId,
        task_id: TaskId,
        grace: Option<Duration>,
    },
    /// Kill the task and drop its updates: its framework is gone, or has been told that the task is.
    Abandon {
        framework_id: FrameworkId,
        task_id: TaskId,
    },
    Acknowledge {
        framework_id: FrameworkId,
        task_id: TaskId,
        #[serde(with = "serde_bytes")]
        uuid: Vec<u8>,
    },
    Apply(Box<Operation>),
    AcknowledgeOperation(OperationKey),
    /// The framework has subscribed again or changed, so its pending updates are worth sending now.
    FrameworkUpdated(Arc<Framework>),
    Assign(Arc<Framework>, Box<Assignment>),
    /// An executor that is abandoned goes with no word to its framework.
    ShutDown {
        executor: ExecutorKey,
        is_abandoned: bool,
    },
    /// From a framework to its executor. It may be lost.
    Message(ExecutorKey, #[serde(with = "serde_bytes")] Vec<u8>),
    /// Kill every task, and say why. It is sent again at each registration, until the agent is reactivated.
    Drain(v1::DrainConfig),
    /// End every task with no word to its framework, and exit. The id of an agent that is gone is never admitted again.
    Dismissed {
        cause: String,
        is_gone: bool,
    },
}

/// Work for an executor: one task, or a group that starts as a whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub executor: Arc<Executor>,
    /// How to start the executor, unless the master believes that it runs already.
    pub start: Option<v1::ExecutorInfo>,
    pub tasks: Vec<(Task, v1::TaskInfo)>,
    pub is_group: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunTask {
    pub framework: Arc<Framework>,
    pub task: Task,
    pub command: v1::CommandInfo,
    /// The task's, with its secrets.
    #[serde(default)]
    pub container: Option<Box<v1::ContainerInfo>>,
}

impl ToMaster {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Register(_) => "Register",
            Self::Pong => "Pong",
            Self::Update { status, .. } => status.state().as_str_name(),
            Self::Ended { .. } => "Ended",
            Self::Forgotten { .. } => "Forgotten",
            Self::OperationEnded(_) => "OperationEnded",
            Self::Withheld(_) => "Withheld",
            Self::ExecutorEnded { .. } => "ExecutorEnded",
            Self::Message(..) => "ExecutorMessage",
            Self::DirectMessage { .. } => "DirectMessage",
            Self::Unregister => "Unregister",
        }
    }

    pub fn tags(&self) -> Tags {
        match self {
            Self::Register(registration) => tags!(registration.info.id),
            Self::Update { framework_id, status } => tags!(framework_id, status.task_id),
            Self::Ended { framework_id, task_id, .. } | Self::Forgotten { framework_id, task_id, .. } => {
                tags!(framework_id, task_id)
            }
            Self::OperationEnded(operation) => tags!(operation.agent_id, operation.info.id),
            Self::ExecutorEnded { executor, .. } | Self::Message(executor, _) => tags!(executor.0, executor.1),
            Self::DirectMessage { executor, .. } => tags!(executor.0, executor.1),
            Self::Pong | Self::Withheld(_) | Self::Unregister => Tags::default(),
        }
    }
}

impl ToAgent {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Registered { .. } => "Registered",
            Self::Refused { .. } => "Refused",
            Self::Ping => "Ping",
            Self::Run(_) => "RunTask",
            Self::Kill { .. } => "KillTask",
            Self::Abandon { .. } => "AbandonTask",
            Self::Acknowledge { .. } => "Acknowledge",
            Self::Apply(operation) => operation.info.r#type().as_str_name(),
            Self::AcknowledgeOperation(_) => "AcknowledgeOperation",
            Self::FrameworkUpdated(_) => "FrameworkUpdated",
            Self::Assign(..) => "AssignTasks",
            Self::ShutDown { .. } => "ShutDownExecutor",
            Self::Message(..) => "FrameworkMessage",
            Self::Drain(_) => "Drain",
            Self::Dismissed { .. } => "Dismissed",
        }
    }

    pub fn tags(&self) -> Tags {
        match self {
            Self::Registered { agent_id, .. } => tags!(agent_id),
            Self::Run(run) => tags!(run.task.framework_id, run.task.id),
            Self::Kill { framework_id, task_id, .. }
            | Self::Abandon { framework_id, task_id }
            | Self::Acknowledge { framework_id, task_id, .. } => tags!(framework_id, task_id),
            Self::FrameworkUpdated(framework) => tags!(framework.id),
            Self::Apply(operation) => tags!(operation.agent_id, operation.info.id),
            Self::Assign(framework, assignment) => tags!(framework.id, assignment.executor.id()),
            Self::ShutDown { executor, .. } | Self::Message(executor, _) => tags!(executor.0, executor.1),
            Self::Refused { .. }
            | Self::Ping
            | Self::AcknowledgeOperation(_)
            | Self::Drain(_)
            | Self::Dismissed { .. } => Tags::default(),
        }
    }
}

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
use crate::{AgentId, Framework, FrameworkId, Resources, Task, TaskId, TaskKey, tags};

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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunTask {
    pub framework: Arc<Framework>,
    pub task: Task,
    pub command: v1::CommandInfo,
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
            Self::Pong | Self::Withheld(_) => Tags::default(),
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
            Self::Refused { .. } | Self::Ping | Self::AcknowledgeOperation(_) => Tags::default(),
        }
    }
}

//! What an operator can set. The defaults are Mesos's.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use protocol::authorization::{Acls, ExecutorClaims};
use protocol::{Resources, v1};

#[derive(Clone, Debug)]
pub struct Config {
    /// Where others reach the agent.
    pub address: SocketAddr,
    pub hostname: String,
    /// Absolute.
    pub work_dir: PathBuf,
    pub resources: Resources,
    /// Each with the RAW disk that it starts with.
    pub providers: Vec<(v1::ResourceProviderInfo, Resources)>,
    pub attributes: Vec<v1::Attribute>,
    pub domain: Option<v1::DomainInfo>,
    pub reconfiguration: Reconfiguration,
    pub recovery: Recovery,
    /// Changes whenever the host starts.
    pub boot_id: String,
    /// Runs each task as the user that it or its framework names.
    pub switch_user: bool,
    /// Its `run_tasks` holds beside the master's, since hosts differ in their users.
    pub acls: Arc<Acls>,
    /// Every task gets these, unless it sets them itself.
    pub environment: BTreeMap<String, String>,
    /// If there is one, each executor is started with a token.
    pub notary: Option<Arc<dyn Notary>>,
    /// The longest wait before the first retry of a registration. It doubles with each further one.
    pub registration_backoff: Duration,
    /// How long a launch may take, up to a custom executor's subscription.
    pub launch_timeout: Duration,
    /// How long a custom executor has to subscribe again after a restart of the agent.
    pub executor_reregistration_timeout: Duration,
    pub executor_heartbeat_interval: Duration,
    pub executor_shutdown_grace_period: Duration,
    /// The least grace period of a Docker task that has no kill policy.
    pub docker_stop_timeout: Duration,
    /// How long checkpointed tasks outlive the agent.
    pub recovery_timeout: Duration,
    pub max_completed_executors_per_framework: usize,
    pub containerizer: containerizer::Config,
}

/// Makes the tokens by which executors prove who they are.
pub trait Notary: std::fmt::Debug + Send + Sync {
    fn token_for(&self, claims: &ExecutorClaims) -> String;
}

/// How an agent may differ from before a restart, and still keep its id and tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reconfiguration {
    Equal,
    /// It may gain resources, attributes and a domain.
    Additive,
}

/// What an agent does with the tasks that it finds at its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    Reconnect,
    /// It ends them, and halts.
    Cleanup,
}

impl Config {
    /// The agent's own resources and its providers', before any operation.
    pub(crate) fn declared(&self) -> Resources {
        self.providers.iter().fold(self.resources.clone(), |all, (_, pool)| all + pool)
    }

    /// Between SIGTERM and SIGKILL, for a task with no kill policy. Mesos keeps two seconds for its command executor.
    pub(crate) fn default_kill_grace(&self, is_docker: bool) -> Duration {
        if is_docker {
            return self.executor_shutdown_grace_period.max(self.docker_stop_timeout);
        }
        self.executor_shutdown_grace_period.saturating_sub(Duration::from_secs(2))
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 5051).into(),
            hostname: "localhost".to_owned(),
            work_dir: "/var/lib/mesos".into(),
            resources: Resources::default(),
            providers: Vec::new(),
            attributes: Vec::new(),
            domain: None,
            reconfiguration: Reconfiguration::Equal,
            recovery: Recovery::Reconnect,
            boot_id: String::new(),
            switch_user: true,
            acls: Arc::default(),
            environment: BTreeMap::new(),
            notary: None,
            registration_backoff: Duration::from_secs(1),
            launch_timeout: Duration::from_secs(60),
            executor_reregistration_timeout: Duration::from_secs(2),
            executor_heartbeat_interval: Duration::from_secs(1800),
            executor_shutdown_grace_period: Duration::from_secs(5),
            docker_stop_timeout: Duration::ZERO,
            recovery_timeout: Duration::from_secs(900),
            max_completed_executors_per_framework: 150,
            containerizer: containerizer::Config::default(),
        }
    }
}

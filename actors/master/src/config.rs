//! What an operator can set. The defaults are Mesos's.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use protocol::authorization::Acls;
use protocol::{Role, v1};

#[derive(Clone, Debug)]
pub struct Config {
    /// Where others reach the master.
    pub address: SocketAddr,
    pub hostname: String,
    pub domain: Option<v1::DomainInfo>,
    pub allocator: allocator::Config,
    /// An offer that has stood this long is rescinded.
    pub offer_timeout: Option<Duration>,
    pub heartbeat_interval: Duration,
    /// How long an agent has to answer a ping, which is also the time between pings.
    pub agent_ping_timeout: Duration,
    pub max_agent_ping_timeouts: u32,
    /// How long the agents in the registry have to come back after the master has restarted.
    pub agent_reregister_timeout: Duration,
    /// The least time between two agents that are marked unreachable.
    pub agent_removal_interval: Option<Duration>,
    /// If a larger fraction of the agents stays away after a restart, none of them is marked unreachable.
    pub recovery_agent_removal_limit: f64,
    /// After a restart with quotas set, nothing is offered until this fraction of the agents is back.
    pub allocator_agent_recovery_factor: f64,
    /// Or until this time has passed.
    pub allocator_recovery_timeout: Duration,
    pub registry_gc_interval: Duration,
    /// How long, and how many, unreachable agents are remembered, and likewise those that are gone.
    pub registry_max_agent_age: Duration,
    pub registry_max_agent_count: usize,
    pub require_agent_domain: bool,
    /// If set, frameworks may use only these roles and `*`.
    pub roles: Option<BTreeSet<Role>>,
    pub root_submissions: bool,
    pub acls: Arc<Acls>,
    /// Of the operator API's event stream.
    pub max_event_subscribers: usize,
    pub max_completed_frameworks: usize,
    pub max_completed_tasks_per_framework: usize,
    pub max_unreachable_tasks_per_framework: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 5050).into(),
            hostname: "localhost".to_owned(),
            domain: None,
            allocator: allocator::Config::default(),
            offer_timeout: None,
            heartbeat_interval: Duration::from_secs(15),
            agent_ping_timeout: Duration::from_secs(15),
            max_agent_ping_timeouts: 5,
            agent_reregister_timeout: Duration::from_secs(600),
            agent_removal_interval: None,
            recovery_agent_removal_limit: 1.0,
            allocator_agent_recovery_factor: 0.8,
            allocator_recovery_timeout: Duration::from_secs(600),
            registry_gc_interval: Duration::from_secs(900),
            registry_max_agent_age: Duration::from_secs(14 * 86_400),
            registry_max_agent_count: 100 * 1024,
            require_agent_domain: false,
            roles: None,
            root_submissions: true,
            acls: Arc::default(),
            max_event_subscribers: 1000,
            max_completed_frameworks: 50,
            max_completed_tasks_per_framework: 1000,
            max_unreachable_tasks_per_framework: 1000,
        }
    }
}

impl Config {
    pub(crate) fn allows(&self, role: &Role) -> bool {
        role.is_default() || self.roles.as_ref().is_none_or(|listed| listed.contains(role))
    }
}

//! The master's flags that decide how it runs its cluster. A simulation takes them too.

use std::collections::BTreeMap;
use std::time::Duration;

use allocator::Minimum;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Parser};
use protocol::wire::parse_json;
use protocol::{Resources, Role, duration, v1};

use crate::text::one_line;

#[derive(Parser)]
#[command(rename_all = "snake_case")]
pub struct MasterFlags {
    /// The master's region and zone, as JSON
    #[arg(long, value_name = "JSON", value_parser = parse_json::<v1::DomainInfo>)]
    domain: Option<v1::DomainInfo>,
    /// The least time between two offers of an agent's resources that were only declined or rescinded
    #[arg(long, value_name = "DURATION", default_value = "1secs", value_parser = duration::parse_positive)]
    allocation_interval: Duration,
    /// Rescind an offer that has stood this long
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    offer_timeout: Option<Duration>,
    /// The least that is worth offering; any one of the alternatives between bars is enough
    #[arg(long, value_name = "SETS", default_value = "cpus:0.01|mem:32", value_parser = parse_minimum)]
    min_allocatable_resources: Minimum,
    /// Weights of roles, such as prod=3,dev=1
    #[arg(long, value_parser = parse_weights)]
    weights: Option<BTreeMap<Role, f64>>,
    /// The only roles that frameworks may use, besides *
    #[arg(long, value_delimiter = ',')]
    roles: Option<Vec<Role>>,
    /// Resources that do not count towards a share
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    fair_sharing_excluded_resource_names: Vec<String>,
    /// Offer agents that have GPUs only to frameworks with the GPU_RESOURCES capability
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    filter_gpu_resources: bool,
    /// Let frameworks have root as their user
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    root_submissions: bool,
    /// Refuse agents that have no --domain
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    require_agent_domain: bool,
    /// How long an agent has to answer a ping
    #[arg(long, value_name = "DURATION", default_value = "15secs", value_parser = duration::parse_positive)]
    agent_ping_timeout: Duration,
    /// An agent that misses this many pings in a row is unreachable
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    max_agent_ping_timeouts: u32,
    /// How long agents have to come back after the master has restarted
    #[arg(long, value_name = "DURATION", default_value = "10mins", value_parser = duration::parse)]
    agent_reregister_timeout: Duration,
    /// How many removed frameworks are remembered
    #[arg(long, value_name = "N", default_value_t = 50)]
    max_completed_frameworks: usize,
    /// How many ended tasks of each framework are remembered
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_completed_tasks_per_framework: usize,
    /// How many unreachable tasks of each framework are remembered
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_unreachable_tasks_per_framework: usize,
}

impl MasterFlags {
    /// Reads flags that do not come from the command line, each as `--name=value`.
    pub fn read(words: Vec<String>) -> Result<Self, String> {
        Self::try_parse_from(std::iter::once("master".to_owned()).chain(words)).map_err(|error| one_line(&error))
    }

    /// The address and the hostname are left at their defaults.
    pub fn config(&self) -> master::Config {
        let allocator = allocator::Config {
            interval: self.allocation_interval,
            minimum: self.min_allocatable_resources.clone(),
            weights: self.weights.clone().unwrap_or_default(),
            excluded_from_shares: self.fair_sharing_excluded_resource_names.iter().cloned().collect(),
            filter_gpu_agents: self.filter_gpu_resources,
            region: self.domain.as_ref().and_then(|domain| Some(domain.fault_domain.as_ref()?.region.name.clone())),
        };
        master::Config {
            domain: self.domain.clone(),
            allocator,
            offer_timeout: self.offer_timeout,
            agent_ping_timeout: self.agent_ping_timeout,
            max_agent_ping_timeouts: self.max_agent_ping_timeouts,
            agent_reregister_timeout: self.agent_reregister_timeout,
            require_agent_domain: self.require_agent_domain,
            roles: self.roles.as_ref().map(|roles| roles.iter().cloned().collect()),
            root_submissions: self.root_submissions,
            max_completed_frameworks: self.max_completed_frameworks,
            max_completed_tasks_per_framework: self.max_completed_tasks_per_framework,
            max_unreachable_tasks_per_framework: self.max_unreachable_tasks_per_framework,
            ..master::Config::default()
        }
    }
}

fn parse_minimum(text: &str) -> Result<Minimum, protocol::resources::ResourceError> {
    let alternatives = text.split('|').filter(|alternative| !alternative.trim().is_empty());
    alternatives
        .map(|alternative| Ok(alternative.parse::<Resources>()?.quantities()))
        .collect::<Result<_, _>>()
        .map(Minimum)
}

pub fn parse_weights(text: &str) -> Result<BTreeMap<Role, f64>, Box<dyn std::error::Error + Send + Sync>> {
    let pair = |pair: &str| {
        let (role, weight) = pair.split_once('=').unwrap_or((pair, ""));
        let weight = weight.trim().parse().ok().filter(|weight: &f64| weight.is_normal() && *weight > 0.0);
        Ok((role.trim().parse()?, weight.ok_or_else(|| format!("{pair:?} is not a role, '=' and a positive number"))?))
    };
    text.split([',', '\n']).filter(|pair| !pair.trim().is_empty()).map(pair).collect()
}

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
    /// How fast agents may be marked unreachable, such as 1/10mins [default: no limit]
    #[arg(long, value_name = "N/DURATION", value_parser = parse_rate)]
    agent_removal_rate_limit: Option<Duration>,
    /// If more of the agents than this stay away after a restart, none of them is marked unreachable
    #[arg(long, value_name = "PERCENT", default_value = "100%", value_parser = parse_percent)]
    recovery_agent_removal_limit: f64,
    /// After a restart with quotas set, offers wait until this fraction of the agents is back
    #[arg(long, value_name = "FRACTION", default_value = "0.8", value_parser = parse_fraction)]
    allocator_agent_recovery_factor: f64,
    /// The longest that offers wait for that
    #[arg(long, value_name = "DURATION", default_value = "10mins", value_parser = duration::parse)]
    allocator_recovery_timeout: Duration,
    /// How often unreachable and gone agents are pruned from the registry
    #[arg(long, value_name = "DURATION", default_value = "15mins", value_parser = duration::parse_positive)]
    registry_gc_interval: Duration,
    /// How long an unreachable or gone agent is remembered
    #[arg(long, value_name = "DURATION", default_value = "2weeks", value_parser = duration::parse)]
    registry_max_agent_age: Duration,
    /// How many unreachable agents, and how many gone ones, are remembered
    #[arg(long, value_name = "N", default_value_t = 102_400)]
    registry_max_agent_count: usize,
    /// How many removed frameworks are remembered
    #[arg(long, value_name = "N", default_value_t = 50)]
    max_completed_frameworks: usize,
    /// How many ended tasks of each framework are remembered
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_completed_tasks_per_framework: usize,
    /// How many unreachable tasks of each framework are remembered
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_unreachable_tasks_per_framework: usize,
    /// How many may follow the event stream; one more cuts the oldest off
    #[arg(long, value_name = "N", default_value_t = 1000)]
    max_operator_event_stream_subscribers: usize,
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
            agent_removal_interval: self.agent_removal_rate_limit,
            recovery_agent_removal_limit: self.recovery_agent_removal_limit,
            allocator_agent_recovery_factor: self.allocator_agent_recovery_factor,
            allocator_recovery_timeout: self.allocator_recovery_timeout,
            registry_gc_interval: self.registry_gc_interval,
            registry_max_agent_age: self.registry_max_agent_age,
            registry_max_agent_count: self.registry_max_agent_count,
            require_agent_domain: self.require_agent_domain,
            roles: self.roles.as_ref().map(|roles| roles.iter().cloned().collect()),
            root_submissions: self.root_submissions,
            max_completed_frameworks: self.max_completed_frameworks,
            max_completed_tasks_per_framework: self.max_completed_tasks_per_framework,
            max_unreachable_tasks_per_framework: self.max_unreachable_tasks_per_framework,
            max_event_subscribers: self.max_operator_event_stream_subscribers,
            ..master::Config::default()
        }
    }
}

/// The time from one to the next.
fn parse_rate(text: &str) -> Result<Duration, &'static str> {
    let read = |(count, period): (&str, &str)| duration::parse(period).ok()?.checked_div(count.trim().parse().ok()?);
    text.split_once('/').and_then(read).ok_or("write a positive whole number, '/' and a duration, such as 1/10mins")
}

fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    percent.map(|it| it / 100.0).filter(|it| (0.0..=1.0).contains(it)).ok_or("write a percentage from 0% to 100%")
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|it| (0.0..=1.0).contains(it)).ok_or("write a number from 0 to 1")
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

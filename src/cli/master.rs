//! `mesolith master`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use allocator::Minimum;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, ValueEnum};
use protocol::{Resources, Role, duration, v1};

use super::Failure;
use super::flags::{LogFlags, NetworkFlags, parse_json};
use crate::daemon::{self, Listening};
use crate::http;

/// Run a master, which offers its agents' resources to frameworks
///
/// Flags are Mesos's. Each can also be set by MESOS_<NAME>, and its value read from file://<PATH>. A boolean is
/// --<name> or --no-<name>.
#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
#[command(after_help = "Examples:
  mesolith master --work_dir=/var/lib/mesolith/master
  mesolith master --ip=10.0.0.1 --work_dir=/var/lib/mesolith/master --offer_timeout=1mins --weights=prod=3,dev=1")]
pub struct Args {
    /// Where the registry is kept
    #[arg(long, value_name = "DIR", required_unless_present = "registry")]
    work_dir: Option<PathBuf>,
    /// Whether the registry outlasts the process [default: replicated_log]
    #[arg(long)]
    registry: Option<RegistryKind>,
    /// The port to listen on
    #[arg(long, default_value_t = 5050)]
    port: u16,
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
    #[command(flatten)]
    network: NetworkFlags,
    #[command(flatten)]
    log: LogFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum RegistryKind {
    /// Forgotten when the master stops
    InMemory,
    /// A file in the work dir
    ReplicatedLog,
}

pub fn main(args: Args, warnings: &[String]) -> Result<ExitCode, Failure> {
    let config = args.config();
    let work_dir = match args.registry {
        Some(RegistryKind::InMemory) => None,
        _ => Some(daemon::prepare_work_dir(&args.work_dir.ok_or("--work_dir is required")?)?),
    };
    args.log.start("master")?;
    daemon::run(async {
        let stop = daemon::stop_requested()?;
        let Listening { listener, address, hostname } = args.network.endpoint(args.port).listen()?;
        let api = daemon::start_master(
            &daemon::node("master")?,
            master::Config { address, hostname, ..config },
            work_dir.as_deref(),
        )?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!("master listening at {address}");
        process::detach(http::serve_master(listener, api));
        stop.await;
        Ok(ExitCode::SUCCESS)
    })
}

impl Args {
    /// All but the address and the hostname, which are known only once the master listens.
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

fn parse_weights(text: &str) -> Result<BTreeMap<Role, f64>, Box<dyn std::error::Error + Send + Sync>> {
    let pair = |pair: &str| {
        let (role, weight) = pair.split_once('=').unwrap_or((pair, ""));
        let weight = weight.trim().parse().ok().filter(|weight: &f64| weight.is_normal() && *weight > 0.0);
        Ok((role.trim().parse()?, weight.ok_or_else(|| format!("{pair:?} is not a role, '=' and a positive number"))?))
    };
    text.split([',', '\n']).filter(|pair| !pair.trim().is_empty()).map(pair).collect()
}

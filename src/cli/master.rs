//! `mesolith master`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::ValueEnum;

use super::Failure;
use super::flags::{ApiFlags, CommandLine, LogFlags, NetworkFlags};
use crate::api::Throttle;
use crate::daemon::{self, ElectionFlags, Instrumented, Listening, MasterFlags, TraceFlags};
use crate::http;
use crate::security::MasterSecurityFlags;

/// Run a master, which offers its agents' resources to frameworks
///
/// Flags are Mesos's. Each can also be set by MESOS_<NAME>, and its value read from file://<PATH>. A boolean is
/// --<name> or --no-<name>.
#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
#[command(after_help = "Examples:
  mesolith master --work_dir=/var/lib/mesolith/master
  mesolith master --ip=10.0.0.1 --work_dir=/var/lib/mesolith/master --offer_timeout=1mins --weights=prod=3,dev=1
  mesolith master --work_dir=/var/lib/mesolith/master --zk=zk://zk1:2181,zk2:2181,zk3:2181/mesos --quorum=2")]
pub struct Args {
    /// Where the registry is kept, unless there is --zk
    #[arg(long, value_name = "DIR", required_unless_present = "registry")]
    work_dir: Option<PathBuf>,
    /// Whether the registry outlasts the process [default: replicated_log]
    #[arg(long)]
    registry: Option<RegistryKind>,
    /// The port to listen on
    #[arg(long, default_value_t = 5050)]
    port: u16,
    /// The cluster's name, which is only shown
    #[arg(long = "cluster", value_name = "NAME")]
    _name: Option<String>,
    /// Give each framework metrics of its own
    #[arg(long, value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new())]
    publish_per_framework_metrics: bool,
    /// How many calls a second the frameworks of each principal may make, as JSON
    #[arg(long, value_name = "JSON")]
    rate_limits: Option<String>,
    #[command(flatten)]
    cluster: MasterFlags,
    #[command(flatten)]
    security: MasterSecurityFlags,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    network: NetworkFlags,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    log: LogFlags,
    #[command(flatten)]
    trace: TraceFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum RegistryKind {
    /// Forgotten when the master stops
    InMemory,
    /// A file in the work dir, or with --zk in ZooKeeper
    ReplicatedLog,
}

pub fn main(args: Args, line: &CommandLine) -> Result<ExitCode, Failure> {
    let mut settings = args.api.settings(line, args.log.file("master"))?;
    settings.hides_framework_metrics = !args.publish_per_framework_metrics;
    settings.throttle = args
        .rate_limits
        .as_deref()
        .map(Throttle::parse)
        .transpose()
        .map_err(|error| format!("--rate_limits: {error}"))?;
    let config = master::Config { acls: settings.acls.clone(), ..args.cluster.config() };
    let work_dir = match args.registry {
        Some(RegistryKind::InMemory) => None,
        _ => Some(daemon::prepare_work_dir(&args.work_dir.ok_or("--work_dir is required")?)?),
    };
    let _lock = work_dir.as_deref().map(daemon::WorkDirLock::take).transpose()?;
    let office = args.election.check(work_dir)?;
    args.log.start("master")?;
    let mut gate = args.security.gate()?;
    daemon::run(async {
        let stop = daemon::stop_requested()?;
        let Listening { listener, address, hostname } = args.network.endpoint(args.port).listen().await?;
        gate.hostnames.push(hostname.clone());
        let master = Instrumented::new("master", args.trace)?;
        let (mut api, mut tenure) =
            daemon::start_master(&master, master::Config { address, hostname, ..config }, &office)?;
        api.settings = settings.into();
        let unused = args.election.warning(office.work_dir.as_deref());
        line.warnings.iter().chain(&unused).for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!("master listening at {address}");
        process::detach(http::serve_master(listener, address, api, gate));
        daemon::announce_readiness();
        let outcome = tokio::select! {
            biased;
            () = stop => Ok(ExitCode::SUCCESS),
            error = tenure.serve(|| ()) => Err(error.into()),
        };
        tenure.resign().await;
        daemon::flush_spans(&master.instruments).await;
        outcome
    })
}

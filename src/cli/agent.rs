//! `mesolith agent`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use agent::{Reconfiguration, Recovery};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, ValueEnum};
use futures::FutureExt;
use protocol::resources::{self, Resource};
use protocol::wire::parse_json;
use protocol::{Role, attributes, duration, v1};

use super::Failure;
use super::flags::{ApiFlags, CommandLine, LogFlags, NetworkFlags};
use crate::client::Source;
use crate::daemon::{self, AgentSite, FetcherFlags, ImageFlags, Instrumented, Listening, TraceFlags};
use crate::http;
use crate::libprocess::Port;
use crate::security::AgentSecurityFlags;

/// Run an agent, which runs tasks on this host
///
/// Flags are Mesos's. Each can also be set by MESOS_<NAME>, and its value read from file://<PATH>. A boolean is
/// --<name> or --no-<name>.
#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
#[command(after_help = "Examples:
  mesolith agent --master=10.0.0.1:5050 --work_dir=/var/lib/mesolith/agent
  mesolith agent --master=10.0.0.1:5050 --work_dir=/var/lib/mesolith/agent \\
      --resources='cpus:8;mem:16384;ports:[31000-32000]' --attributes='rack:r1'")]
pub struct Args {
    /// The master to register with: HOST:PORT, or zk://HOST:PORT,.../PATH for whichever leads
    #[arg(long, value_name = "ADDRESS")]
    master: String,
    /// How long the agent's session with ZooKeeper lasts without a connection
    #[arg(long, value_name = "DURATION", default_value = "10secs", value_parser = daemon::parse_session_timeout)]
    zk_session_timeout: Duration,
    /// Where sandboxes and checkpoints are kept
    #[arg(long, value_name = "DIR")]
    work_dir: PathBuf,
    /// Where the containers' sockets are kept [default: run, in the work dir]
    #[arg(long, value_name = "DIR")]
    runtime_dir: Option<PathBuf>,
    /// The port to listen on
    #[arg(long, default_value_t = 5051)]
    port: u16,
    /// What to offer, as text or JSON. Any of cpus, mem, disk and ports that is left out is detected
    #[arg(long)]
    resources: Option<String>,
    /// The role for which resources that name none are reserved
    #[arg(long, value_name = "ROLE", default_value = "*")]
    default_role: Role,
    /// What frameworks are told about the host, such as 'rack:r1;level:2'
    #[arg(long)]
    attributes: Option<String>,
    /// The agent's region and zone, as JSON
    #[arg(long, value_name = "JSON", value_parser = parse_json::<v1::DomainInfo>)]
    domain: Option<v1::DomainInfo>,
    /// A folder with a JSON file for each pool of local storage
    #[arg(long, value_name = "DIR")]
    resource_provider_config_dir: Option<PathBuf>,
    /// Run each task as the user that it or its framework names
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    switch_user: bool,
    /// Variables for every task, as a JSON object
    #[arg(long, value_name = "JSON")]
    executor_environment_variables: Option<String>,
    /// How the agent may differ after a restart, and still keep its id and tasks
    #[arg(long, value_name = "POLICY", default_value = "equal")]
    reconfiguration_policy: Policy,
    /// What to do with the tasks that an earlier run has left
    #[arg(long, value_name = "MODE", default_value = "reconnect")]
    recover: Recover,
    /// How long checkpointed tasks run on without their agent
    #[arg(long, value_name = "DURATION", default_value = "15mins", value_parser = duration::parse)]
    recovery_timeout: Duration,
    /// The longest wait before registering again; it doubles with each failure
    #[arg(long, value_name = "DURATION", default_value = "1secs", value_parser = duration::parse)]
    registration_backoff_factor: Duration,
    /// How long a launch may take, up to a custom executor's subscription
    #[arg(long, value_name = "DURATION", default_value = "1mins", value_parser = duration::parse_positive)]
    executor_registration_timeout: Duration,
    /// How long a custom executor has to subscribe again after the agent has restarted
    #[arg(long, value_name = "DURATION", default_value = "2secs", value_parser = duration::parse_positive)]
    executor_reregistration_timeout: Duration,
    /// How often in that time an executor on libmesos is called until it answers [default: once]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    executor_reregistration_retry_interval: Option<Duration>,
    /// How often a custom executor's stream has a heartbeat
    #[arg(long, value_name = "DURATION", default_value = "30mins", value_parser = duration::parse_positive)]
    http_heartbeat_interval: Duration,
    /// How long an executor has to shut down. A task with no kill policy gets two seconds less from SIGTERM to SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "5secs", value_parser = duration::parse)]
    executor_shutdown_grace_period: Duration,
    /// How long each step of destroying a container may take
    #[arg(long, value_name = "DURATION", default_value = "1mins", value_parser = duration::parse_positive)]
    cgroups_destroy_timeout: Duration,
    /// How many ended tasks, and how many executors, of each framework are remembered
    #[arg(long, value_name = "N", default_value_t = 150)]
    max_completed_executors_per_framework: usize,
    #[command(flatten)]
    isolation: daemon::IsolationFlags,
    #[command(flatten)]
    docker: daemon::DockerFlags,
    #[command(flatten)]
    fetcher: FetcherFlags,
    #[command(flatten)]
    images: ImageFlags,
    #[command(flatten)]
    sandboxes: daemon::SandboxFlags,
    #[command(flatten)]
    security: AgentSecurityFlags,
    #[command(flatten)]
    network: NetworkFlags,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    log: LogFlags,
    #[command(flatten)]
    trace: TraceFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Policy {
    /// Not at all
    Equal,
    /// By more resources, more attributes or a first domain
    Additive,
}

#[derive(Clone, Copy, ValueEnum)]
enum Recover {
    /// Take them up again
    Reconnect,
    /// End them, and exit
    Cleanup,
}

pub fn main(mut args: Args, line: &CommandLine) -> Result<ExitCode, Failure> {
    let master = Source::parse(&args.master, args.zk_session_timeout).map_err(|error| format!("--master: {error}"))?;
    let config = args.config()?;
    let _lock = daemon::WorkDirLock::take(&config.work_dir)?;
    let runtime_dir = args.runtime_dir.map_or_else(|| Ok(config.work_dir.join("run")), std::path::absolute)?;
    let settings = args.api.settings(line, args.log.file("agent"))?;
    args.log.start("agent")?;
    let (gate, credential) = (args.security.gate()?, args.security.credential()?);
    let mut config = agent::Config { notary: gate.notary(), acls: settings.acls.clone(), ..config };
    daemon::run(async {
        let (stop, retirement) = (daemon::stop_requested()?, daemon::retirement_requested()?);
        let endpoint = args.network.endpoint(args.port);
        // An executor could not listen on an address that is only advertised.
        if endpoint.advertise_ip.is_some() {
            config.environment.entry("LIBPROCESS_IP".to_owned()).or_insert(endpoint.bind.ip().to_string());
        }
        let Listening { listener, address, hostname } = endpoint.listen().await?;
        let site = AgentSite {
            runtime_dir,
            isolation: args.isolation,
            docker: args.docker,
            fetcher: args.fetcher,
            images: args.images,
            provider_config_dir: args.resource_provider_config_dir,
            collection: Some(args.sandboxes.collection()),
            is_durable: true,
            master: http::link::dialer(master, credential)?,
        };
        let agent = Instrumented::new("agent", args.trace)?;
        let resources = config.resources.clone();
        let (mut api, halted) = daemon::start_agent(&agent, agent::Config { address, hostname, ..config }, site)?;
        api.settings = settings.into();
        line.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        tracing::info!("agent listening at {address}, with {resources}");
        let retiree = api.actors.agent.clone();
        process::detach(retirement.map(move |()| retiree.tell(agent::Retire)));
        let drivers = Port::of_agent(api.clone(), &gate, address, args.executor_reregistration_retry_interval);
        process::detach(http::serve_agent(listener, api, drivers, gate));
        daemon::announce_readiness();
        tokio::select! {
            biased;
            Ok(outcome) = halted => {
                let farewell = outcome.map_err(Failure::from)?;
                tracing::info!("the agent has left: {farewell}");
            }
            () = stop => {}
        }
        daemon::flush_spans(&agent.instruments).await;
        Ok(ExitCode::SUCCESS)
    })
}

impl Args {
    /// All but the address and the hostname, which are known only once the agent listens.
    fn config(&mut self) -> Result<agent::Config, Failure> {
        let mut declared = declared_resources(self.resources.as_deref(), &self.default_role)?;
        self.isolation.find_gpus(&mut declared, &self.default_role)?;
        let attributes = attributes::parse(self.attributes.as_deref().unwrap_or_default())
            .map_err(|error| format!("--attributes: {error}"))?;
        // Parsed here, because clap would quote the value in its error, and it may hold secrets.
        let environment: BTreeMap<String, String> =
            serde_json::from_str(self.executor_environment_variables.as_deref().unwrap_or("{}")).map_err(|error| {
                format!(
                    "--executor_environment_variables: not a JSON object of strings, at line {} column {}",
                    error.line(),
                    error.column()
                )
            })?;
        let work_dir = daemon::prepare_work_dir(&self.work_dir)?;
        Ok(agent::Config {
            resources: daemon::detect_resources(declared, &self.default_role, &work_dir)?,
            work_dir,
            attributes,
            domain: self.domain.clone(),
            reconfiguration: match self.reconfiguration_policy {
                Policy::Equal => Reconfiguration::Equal,
                Policy::Additive => Reconfiguration::Additive,
            },
            recovery: match self.recover {
                Recover::Reconnect => Recovery::Reconnect,
                Recover::Cleanup => Recovery::Cleanup,
            },
            switch_user: self.switch_user,
            environment,
            registration_backoff: self.registration_backoff_factor,
            launch_timeout: self.executor_registration_timeout,
            executor_reregistration_timeout: self.executor_reregistration_timeout,
            executor_heartbeat_interval: self.http_heartbeat_interval,
            executor_shutdown_grace_period: self.executor_shutdown_grace_period,
            recovery_timeout: self.recovery_timeout,
            max_completed_executors_per_framework: self.max_completed_executors_per_framework,
            containerizer: containerizer::Config {
                step_timeout: self.cgroups_destroy_timeout,
                switch_user: self.switch_user,
                rotation: self.sandboxes.rotation(),
                ..containerizer::Config::default()
            },
            ..agent::Config::default()
        })
    }
}

pub fn declared_resources(text: Option<&str>, default_role: &Role) -> Result<Vec<Resource>, Failure> {
    let declared = resources::parse_list(text.unwrap_or_default(), default_role)
        .map_err(|error| format!("--resources: {error}"))?;
    let is_made_later = |resource: &&Resource| {
        let kind = resource.kind();
        kind.is_persistent_volume()
            || kind.provider.is_some()
            || kind.revocable
            || kind.reservations.iter().any(|reservation| reservation.dynamic)
    };
    if let Some(resource) = declared.iter().find(is_made_later) {
        return Err(format!(
            "--resources: {resource} is a volume, a provider's, revocable or dynamically reserved, which a flag cannot declare"
        )
        .into());
    }
    if declared
        .iter()
        .any(|resource| resource.kind().name == "gpus" && resource.amount().is_none_or(|amount| !amount.is_whole()))
    {
        return Err("--resources: 'gpus' must be a whole number".into());
    }
    Ok(declared)
}

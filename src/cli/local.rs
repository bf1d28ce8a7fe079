//! `mesolith local`.

use std::net::Ipv4Addr;
use std::process::ExitCode;

use protocol::Role;

use super::Failure;
use super::agent::declared_resources;
use super::flags::LogFlags;
use crate::daemon::guest::Guest;
use crate::daemon::{self, Endpoint, Listening, TraceFlags};
use crate::http;
use crate::libprocess::Port;
use crate::security::Gate;
use crate::text::print_line;

/// Run a master and its agents in one process, on loopback, until Ctrl-C
///
/// Tasks are real, and run as you. Anyone on this host can start one. When it stops, it kills them and removes their
/// sandboxes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith local
  mesolith local --agents 3 --port 0 --resources 'cpus:2;mem:1024'")]
pub struct Args {
    /// How many agents to run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    agents: u16,
    /// The master's port; 0 takes any that is free, as the agents do
    #[arg(long, default_value_t = 5050)]
    port: u16,
    /// What each agent offers. Any of cpus, mem, disk and ports that is left out is the host's
    #[arg(long)]
    resources: Option<String>,
    #[command(flatten)]
    log: LogFlags,
    #[command(flatten)]
    trace: TraceFlags,
}

pub fn main(args: Args) -> Result<ExitCode, Failure> {
    let declared = declared_resources(args.resources.as_deref(), &Role::DEFAULT)?;
    args.log.start("master")?;
    daemon::run(async {
        let stop = daemon::stop_requested()?;
        let listen = |port| Endpoint::at((Ipv4Addr::LOCALHOST, port).into()).listen();
        let Listening { listener, address: master, .. } = listen(args.port).await?;
        let mut cluster = Guest::start(master, args.trace)?;
        process::detach(http::serve_master(listener, master, cluster.master.clone(), Gate::open("master")));
        for _ in 0..args.agents {
            let Listening { listener, address, .. } = listen(0).await?;
            let (api, gate) = (cluster.add_agent(address, declared.clone())?, Gate::open("agent"));
            let drivers = Port::of_agent(api.clone(), &gate, address, None);
            process::detach(http::serve_agent(listener, api, drivers, gate));
        }
        print_line(format!("The master is at {master}, and sandboxes are in {}. Try:", cluster.folder().display()))?;
        print_line(format!("  mesolith run --master {master} -- echo hello\nor open http://{master}/ in a browser."))?;
        stop.await;
        cluster.stop().await?;
        Ok(ExitCode::SUCCESS)
    })
}

//! `mesolith hollow-agents`.

use std::process::ExitCode;

use process::Node;
use process::time::Clock;
use protocol::Role;
use rand::TryRng;
use registrar::zookeeper::SESSION_TIMEOUT;

use super::agent::declared_resources;
use super::{Failure, Login};
use crate::client::{Source, http_client};
use crate::hollow::{Fleet, MAX_AGENTS};
use crate::{daemon, http};

/// Load a master with agents that run nothing, until Ctrl-C
///
/// They register, answer pings, report each task as running, and register again after a failover. Frameworks cannot
/// tell them from real agents, so keep them off a cluster that has work to do.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith hollow-agents --master=127.0.0.1:5050 --count=2000 --resources='cpus:32;mem:131072'")]
pub struct Args {
    /// HOST:PORT of any master, or zk://HOST:PORT/PATH. They follow either to the leader
    #[arg(long, value_name = "ADDRESS")]
    master: String,
    /// How many agents
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_AGENTS)))]
    count: u32,
    /// What each offers
    #[arg(long, value_name = "TEXT", default_value = "cpus:32;mem:131072;disk:1048576;ports:[31000-32000]")]
    resources: String,
    /// How many share a connection; 1 loads the master as real agents do
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_AGENTS)))]
    per_connection: u32,
    #[command(flatten)]
    login: Login,
}

pub fn main(args: &Args) -> Result<ExitCode, Failure> {
    let master = Source::parse(&args.master, SESSION_TIMEOUT).map_err(|error| format!("--master: {error}"))?;
    let resources = declared_resources(Some(&args.resources), &Role::DEFAULT)?.into_iter().collect();
    let (fleet, credential) =
        (Fleet { master, count: args.count, per_connection: args.per_connection, resources }, args.login.credential()?);
    let mut seed = [0; 32];
    rand::rngs::SysRng.try_fill_bytes(&mut seed)?;
    daemon::run(async {
        let (stop, client) = (daemon::stop_requested()?, http_client(fleet.master.scheme(), None)?);
        let (node, connect) = (Node::new("hollow", Clock::System, seed), async move |master| {
            http::link::dial(&client, master, credential.as_ref()).await
        });
        tokio::select! {
            biased;
            () = stop => {}
            outcome = fleet.run(&node, connect) => outcome?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

//! `mesolith import`. Of the old cluster it only reads, and only through Mesos's public API.

mod agent;
mod maintenance;
mod master;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::Failure;
use crate::client::{Client, OverHttp};
use crate::daemon;
use crate::security::Credential;
use crate::text::{print_line, printable};

/// Take over what a cluster of Apache Mesos holds: quotas, weights, maintenance, reservations and volumes
///
/// It changes nothing of the old cluster, and can be repeated. An address that starts with https:// is reached over
/// TLS, as the LIBPROCESS_SSL_* variables say.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith import master --from old1:5050 --to 10.0.0.1:5050 --dry-run
  mesolith import agent node17:5051 --from old1:5050 --work_dir /var/lib/mesolith/agent")]
pub struct Args {
    #[command(subcommand)]
    source: Source,
    /// Say what would be done, and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// A JSON file with your principal and secret for the master of Mesos
    #[arg(long, global = true, value_name = "FILE")]
    from_credential: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Source {
    Master(master::Args),
    Agent(agent::Args),
}

pub fn main(Args { source, dry_run, from_credential }: Args) -> Result<ExitCode, Failure> {
    let changes = daemon::run(async {
        match source {
            Source::Master(args) => master::run(args, from_credential.as_deref(), dry_run).await,
            Source::Agent(args) => agent::run(args, from_credential.as_deref(), dry_run).await,
        }
    })?;
    say(match (changes, dry_run) {
        (Changes::None, _) => "There is nothing new to import.",
        (Changes::Some, true) => "This was a dry run, so nothing was changed.",
        (Changes::Some, false) => "Imported.",
    })?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Clone, Copy)]
enum Changes {
    None,
    Some,
}

/// Each cluster is shown only the credential that was named for it, so none comes from the environment.
fn reach(address: &str, credential: Option<&Path>) -> Result<OverHttp, Failure> {
    let read =
        |path: &Path| Credential::read(path.to_str().and_then(|it| it.strip_prefix("file://")).map_or(path, Path::new));
    Ok(OverHttp::new(address, credential.map(read).transpose()?.as_ref())?)
}

fn old_master(address: &str, credential: Option<&Path>) -> Result<Client, Failure> {
    reach(address, credential).map(Client::over)
}

/// For `map_err`: says which of the daemons a call has failed at, and which flag a login for it goes in.
fn at(daemon: &'static str, login: &'static str) -> impl Fn(crate::client::Error) -> Failure {
    move |error| match error {
        crate::client::Error::Rejected { status: 401, .. } => {
            format!("{daemon} asks for a principal and secret that it knows; give them with {login}").into()
        }
        error => format!("{daemon}: {error}").into(),
    }
}

fn at_old_master() -> impl Fn(crate::client::Error) -> Failure {
    at("the old master", "--from-credential")
}

fn say(line: &str) -> Result<(), Failure> {
    Ok(print_line(printable(line))?)
}

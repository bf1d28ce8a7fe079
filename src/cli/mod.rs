//! The command line: a file for each subcommand.

mod agent;
mod cluster;
mod completions;
mod doctor;
mod exec;
mod flags;
mod hollow_agents;
mod import;
mod leaks;
mod local;
mod login;
mod logs;
mod manpages;
mod master;
mod output;
#[cfg(test)]
mod reference;
mod registry;
mod run;
mod sim;
mod task;
mod top;
mod trace;
mod why;

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::login::Login;
use crate::client::{Client, OverHttp};
use crate::text::one_line;

type Failure = Box<dyn std::error::Error>;

/// A cluster manager that speaks the APIs of Apache Mesos.
#[derive(Parser)]
#[command(name = "mesolith", version, propagate_version = true, max_term_width = 120)]
#[command(after_help = "Examples:
  mesolith run -- echo hello
  mesolith local --agents 3
  mesolith sim --report report.html
  mesolith master --work_dir=/var/lib/mesolith/master
  mesolith agent --master=10.0.0.1:5050 --work_dir=/var/lib/mesolith/agent")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Exec(exec::Args),
    Logs(logs::Args),
    Local(local::Args),
    Sim(sim::Args),
    Trace(trace::Args),
    Top(top::Args),
    Why(why::Args),
    Leaks(leaks::Args),
    Registry(registry::Args),
    #[command(flatten)]
    Cluster(Box<cluster::Command>),
    HollowAgents(hollow_agents::Args),
    Doctor(doctor::Args),
    Import(import::Args),
    Completions(completions::Args),
    Manpages(manpages::Args),
    Master(Box<master::Args>),
    Agent(Box<agent::Args>),
}

/// For the commands that ask a running cluster.
#[derive(clap::Args)]
struct MasterAddress {
    /// The cluster's master: HOST:PORT, or zk://HOST:PORT,.../PATH
    #[arg(
        long,
        global = true,
        value_name = "ADDRESS",
        env = "MESOS_MASTER",
        hide_env_values = true,
        default_value = "127.0.0.1:5050"
    )]
    master: String,
    #[command(flatten)]
    login: Login,
}

impl MasterAddress {
    fn client(&self) -> Result<Client, Failure> {
        self.over_http().map(Client::over)
    }

    fn principal(&self) -> Result<Option<String>, Failure> {
        Ok(self.login.credential()?.map(|credential| credential.principal))
    }

    fn over_http(&self) -> Result<OverHttp, Failure> {
        self.login.to(&self.master)
    }
}

pub fn main() -> ExitCode {
    execute().unwrap_or_else(|failure| {
        if output::has_no_reader(&failure) {
            return output::BROKEN_PIPE.into();
        }
        let is_unknown = matches!(failure.downcast_ref(), Some(crate::client::Error::Rejected { status: 401, .. }));
        eprintln!("mesolith: {failure}{}", if is_unknown { "; see --credential" } else { "" });
        ExitCode::FAILURE
    })
}

/// The subcommand that stands in for one of Mesos's programs.
fn daemon_named(program: &OsStr) -> Option<&'static str> {
    match Path::new(program).file_name()?.to_str()? {
        "mesos-master" => Some("master"),
        "mesos-agent" | "mesos-slave" => Some("agent"),
        _ => None,
    }
}

/// Called by the name of one of Mesos's daemons, the binary is that daemon.
fn words() -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    if let Some(daemon) = words.first().and_then(|program| daemon_named(program)) {
        words.splice(..1, ["mesolith".into(), daemon.into()]);
    }
    words
}

fn execute() -> Result<ExitCode, Failure> {
    let mut command = Cli::command();
    let mut line = flags::normalise(&command, words(), std::env::vars_os())?;
    let matches = match command.try_get_matches_from_mut(&line.words) {
        Ok(matches) => matches,
        Err(error)
            if error.use_stderr()
                && error.kind() != clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            return Err(one_line(&error).into());
        }
        Err(help) => help.exit(),
    };
    line.complete(&command, &matches);
    match Cli::from_arg_matches(&matches)?.command {
        Command::Run(args) => run::main(*args),
        Command::Exec(args) => exec::main(&args),
        Command::Logs(args) => logs::main(&args),
        Command::Local(args) => local::main(args),
        Command::Sim(args) => sim::main(&args),
        Command::Trace(args) => trace::main(args),
        Command::Top(args) => top::main(&args),
        Command::Why(args) => why::main(&args),
        Command::HollowAgents(args) => hollow_agents::main(&args),
        Command::Leaks(args) => leaks::main(&args),
        Command::Registry(args) => registry::main(args),
        Command::Cluster(command) => cluster::main(*command),
        Command::Doctor(args) => doctor::main(args),
        Command::Import(args) => import::main(args),
        Command::Completions(args) => completions::main(&args),
        Command::Manpages(args) => manpages::main(&args),
        Command::Master(args) => master::main(*args, &line),
        Command::Agent(args) => agent::main(*args, &line),
    }
}

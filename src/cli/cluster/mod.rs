//! The commands that look at a running cluster, and change it. They use only Mesos's v1 operator API.

mod agents;
mod cells;
mod choose;
mod drain;
mod events;
mod frameworks;
mod quota;
mod reserve;
mod roles;
mod tasks;
mod teardown;
mod volumes;
mod weights;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use protocol::v1::master::response::get_agents::Agent;
use protocol::v1::master::response::get_frameworks::Framework;
use protocol::v1::master::{Call, call::Type};
use serde_json::Value;

use super::output::until_unread;
use super::{Failure, MasterAddress};
use crate::client::Client;
use crate::daemon;
use crate::text::{columns, natural_order, print_line, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    Agents(agents::Args),
    Frameworks(frameworks::Args),
    Tasks(tasks::Args),
    Roles(roles::Args),
    Quota(quota::Args),
    Weights(weights::Args),
    Reserve(reserve::Args),
    Volumes(volumes::Args),
    Drain(drain::Args),
    Teardown(teardown::Args),
    Events(events::Args),
}

pub fn main(command: Command) -> Result<ExitCode, Failure> {
    until_unread(daemon::run(async {
        match command {
            Command::Agents(args) => agents::run(args).await,
            Command::Frameworks(args) => frameworks::run(args).await,
            Command::Tasks(args) => tasks::run(args).await,
            Command::Roles(args) => roles::run(args).await,
            Command::Quota(args) => quota::run(args).await,
            Command::Weights(args) => weights::run(args).await,
            Command::Reserve(args) => reserve::run(args).await,
            Command::Volumes(args) => volumes::run(args).await,
            Command::Drain(args) => drain::run(args).await,
            Command::Teardown(args) => teardown::run(args).await,
            Command::Events(args) => events::run(args).await,
        }
    }))
}

#[derive(clap::Args)]
struct Output {
    /// Print JSON, and not a table
    #[arg(long, global = true)]
    json: bool,
}

impl Output {
    /// Prints a table with a row for each item, or a JSON array with an object for each.
    fn list<T, const N: usize>(
        &self,
        items: &[T],
        head: [&str; N],
        row: impl Fn(&T) -> [String; N],
        object: impl Fn(&T) -> Value,
    ) -> Result<(), Failure> {
        if self.json {
            return Ok(print_line(format_args!("{:#}", items.iter().map(object).collect::<Value>()))?);
        }
        let rows = std::iter::once(head.map(str::to_owned)).chain(items.iter().map(row));
        Ok(print_line(columns(rows.map(Vec::from)).trim_end())?)
    }
}

#[derive(clap::Args)]
struct Consent {
    /// Do not ask first. Nor is there a question when standard input is not a terminal
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// For what cannot be undone.
    fn ask(&self, question: &str) -> Result<(), Failure> {
        if self.yes || !io::stdin().is_terminal() {
            return Ok(());
        }
        eprint!("{} [y/N] ", printable(question));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        let agrees = ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes));
        if agrees { Ok(()) } else { Err("nothing was changed".into()) }
    }
}

fn call(kind: Type) -> Call {
    Call { r#type: Some(kind.into()), ..Call::default() }
}

/// Says what was done.
fn report(sentence: &str) -> Result<(), Failure> {
    Ok(print_line(printable(sentence))?)
}

/// In order of hostname.
async fn all_agents(client: &Client) -> Result<Vec<Agent>, Failure> {
    let mut agents = client.get(Type::GetAgents).await?.get_agents.unwrap_or_default().agents;
    agents.sort_by(|a, b| {
        let (a, b) = (choose::agent_names(a), choose::agent_names(b));
        natural_order(a.name, b.name).then_with(|| natural_order(a.id, b.id))
    });
    Ok(agents)
}

/// Those that have not been removed, and then those that have.
async fn all_frameworks(client: &Client) -> Result<(Vec<Framework>, Vec<Framework>), Failure> {
    let lists = client.get(Type::GetFrameworks).await?.get_frameworks.unwrap_or_default();
    Ok((lists.frameworks, lists.completed_frameworks))
}

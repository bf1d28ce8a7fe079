//! `mesolith leaks`.

use std::process::ExitCode;

use super::Failure;
use crate::api::leaks::{Leak, Ledger, Step};
use crate::daemon;
use crate::text::{columns, print_line, printable};

/// List what failed destroys still hold on an agent, and try them again
///
/// What a container had is withheld from offers until all of it has been cleaned up. The agent tries again by itself,
/// ever less often. After --retry, the exit status is 1 if what was tried is still left.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith leaks --agent 10.0.0.7:5051
  mesolith leaks --agent 10.0.0.7:5051 --retry")]
pub struct Args {
    /// Only this container, and those nested in it
    container: Option<String>,
    /// The agent to ask
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:5051")]
    agent: String,
    /// Try again now, and list what is left after that
    #[arg(long)]
    retry: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    login: super::Login,
}

pub fn main(args: &Args) -> Result<ExitCode, Failure> {
    daemon::run(async {
        let (agent, chosen) = (args.login.to(&args.agent)?, args.container.as_deref());
        let mut ledger: Ledger = if args.retry {
            agent.post_json("/mesolith/leaks/retry", &[("container", chosen)]).await?
        } else {
            agent.get_json(None, "/mesolith/leaks", &[]).await?
        };
        let is_within = |leak: &Leak, id| format!("{}.", leak.container_id).starts_with(&format!("{id}."));
        ledger.leaks.retain(|leak| chosen.is_none_or(|id| is_within(leak, id)));
        print_line(if args.json { serde_json::to_string_pretty(&ledger)? } else { text(&ledger) })?;
        Ok(if args.retry && !ledger.leaks.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    })
}

fn text(Ledger { leaks }: &Ledger) -> String {
    if leaks.is_empty() {
        return "Nothing is leaked.".to_owned();
    }
    leaks.iter().map(describe).collect::<Vec<_>>().join("\n\n")
}

fn describe(Leak { container_id, withheld, tries, next_try_in_secs, steps }: &Leak) -> String {
    let withheld = if withheld.is_empty() { "nothing" } else { withheld };
    let title = format!("{container_id} withholds {withheld}; try {} is due in {next_try_in_secs:.0} s", tries + 1);
    let row = |Step { stage, part, outcome, error }: &Step| {
        let detail = error.as_ref().or(part.as_ref()).cloned().unwrap_or_default();
        vec![format!("  {stage}"), outcome.clone(), detail]
    };
    format!("{}\n{}", printable(&title), columns(steps.iter().map(row)).trim_end())
}

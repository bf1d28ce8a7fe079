//! `mesolith why`.

use std::process::ExitCode;

use super::{Failure, MasterAddress};
use crate::api::why::{Reason, Why};
use crate::daemon;
use crate::text::{columns, print_line, printable};

/// Say why a framework is not being offered more
///
/// Each agent is counted under one reason, which comes from the code that decides the offers.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith why marathon
  mesolith why 0007 --master 10.0.0.1:5050 --json")]
pub struct Args {
    /// The framework's name or id, or the start or end of its id
    framework: String,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    master: MasterAddress,
}

pub fn main(args: &Args) -> Result<ExitCode, Failure> {
    daemon::run(async {
        let why: Why =
            args.master.over_http()?.get_json(None, "/mesolith/why", &[("framework", Some(&args.framework))]).await?;
        print_line(if args.json { serde_json::to_string_pretty(&why)? } else { text(&why) })?;
        Ok(ExitCode::SUCCESS)
    })
}

fn text(Why { framework_id, name, agents, roles }: &Why) -> String {
    let title = printable(&format!("Framework {name:?} ({framework_id})"));
    match (agents, roles.len()) {
        (0, _) => return format!("{title} is offered nothing, because the cluster has no agents."),
        (_, 0) => return format!("{title} is offered nothing, because it has no roles."),
        _ => {}
    }
    let row = |role: &String, reason: &Reason| {
        let more = if reason.agents > reason.example_hosts.len() { ", ..." } else { "" };
        vec![
            role.clone(),
            format!("{:>6}", reason.agents),
            reason.text.clone(),
            format!("{}{more}", reason.example_hosts.join(", ")),
        ]
    };
    let rows = roles.iter().flat_map(|(role, reasons)| reasons.iter().map(move |reason| row(role, reason)));
    format!(
        "{title}\n{}",
        columns(std::iter::once(["ROLE", "AGENTS", "WHY NOT", "HOSTS"].map(str::to_owned).to_vec()).chain(rows))
            .trim_end()
    )
}

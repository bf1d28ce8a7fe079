//! `mesolith trace`.

use std::process::ExitCode;

use super::{Failure, MasterAddress};
use crate::daemon;
use crate::text::{print_line, printable};
use crate::trace::{self, Format};

/// Show what every actor did for a task, and how long it took
///
/// The spans come from the flight recorders of the master and the task's agent.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith trace web.17 --master 10.0.0.1:5050
  mesolith trace web.17 --format chrome > web.json")]
pub struct Args {
    /// The task's id
    #[arg(value_name = "TASK_ID")]
    task: String,
    /// The id of the task's framework, if several have a task of that id
    #[arg(long, value_name = "ID")]
    framework: Option<String>,
    #[arg(long, default_value = "text")]
    format: Format,
    #[command(flatten)]
    master: MasterAddress,
}

pub fn main(args: Args) -> Result<ExitCode, Failure> {
    daemon::run(async {
        let trace = trace::gather(&args.master.client()?, &args.task, args.framework).await?;
        if !trace.spans.is_empty() || args.format == Format::Json {
            print_line(trace.render(args.format))?;
        }
        trace.notes.iter().for_each(|note| eprintln!("{}", printable(note)));
        Ok(if trace.spans.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    })
}

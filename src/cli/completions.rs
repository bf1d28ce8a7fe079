//! `mesolith completions`.

use std::io::Write;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Failure};

/// Print a script with which a shell completes commands and flags
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith completions bash > /etc/bash_completion.d/mesolith
  mesolith completions fish > ~/.config/fish/completions/mesolith.fish")]
pub struct Args {
    shell: Shell,
}

pub fn main(args: &Args) -> Result<ExitCode, Failure> {
    // Straight to standard output, the generator would panic if the reader had gone.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "mesolith", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

//! `mesolith manpages`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Command, CommandFactory};
use clap_mangen::Man;

use super::{Cli, Failure};

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith manpages /usr/local/share/man/man1")]
pub struct Args {
    /// The folder to write them to. It is made if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn main(Args { folder }: &Args) -> Result<ExitCode, Failure> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    std::fs::create_dir_all(folder)
        .and_then(|()| write_pages(&command, folder))
        .map_err(|error| format!("cannot write to {}: {error}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    let man = Man::new(command.clone()).source(concat!("mesolith ", env!("CARGO_PKG_VERSION")));
    let mut page = Vec::new();
    man.render(&mut page)?;
    // The generator would fill the examples' lines into one paragraph.
    let page = String::from_utf8_lossy(&page).replace(".SH EXTRA\nExamples:\n", ".SH EXAMPLES\n.nf\n");
    std::fs::write(folder.join(man.get_filename()), page)?;
    command.get_subcommands().filter(|each| !each.is_hide_set()).try_for_each(|each| write_pages(each, folder))
}

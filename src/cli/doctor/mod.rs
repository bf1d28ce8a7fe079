//! `mesolith doctor`. It starts nothing, changes nothing, and prints no flag's value that may be a secret.

mod flags;
mod host;
mod peers;
mod settings;

use std::ffi::OsString;
use std::fmt::Display;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use serde::Serialize;

use self::host::Host;
use super::{Cli, Failure};
use crate::daemon;
use crate::text::{columns, print_line};

/// Check this host, and a command line of Mesos, before anything starts
///
/// For each flag it says whether it is honoured, has no effect here, or is refused, and why. MESOS_<NAME> variables
/// count, as they would for the daemon. With no daemon, it says what this host could offer an agent. It exits with 1
/// if the daemon would not start.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith doctor
  mesolith doctor master --work_dir=/var/lib/mesolith/master --webui_dir=/usr/share/mesos/webui
  mesolith doctor agent --master=10.0.0.1:5050 --work_dir=/var/lib/mesolith/agent --isolation=cgroups/all")]
pub struct Args {
    /// Print JSON, and not a table
    #[arg(long)]
    json: bool,
    /// master or agent, and then its flags. The path of mesos-master, mesos-agent or mesos-slave will do too
    #[arg(value_name = "DAEMON FLAGS", trailing_var_arg = true)]
    line: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Honoured,
    NoEffect,
    Refused,
    Ok,
    Warning,
    Failed,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Honoured => "honoured",
            Self::NoEffect => "no effect",
            Self::Refused => "REFUSED",
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failed => "FAILED",
        }
    }

    fn of(self, subject: impl Into<String>, detail: impl Display) -> Finding {
        Finding { subject: subject.into(), verdict: self, detail: detail.to_string() }
    }
}

#[derive(Debug, Serialize)]
struct Finding {
    /// A flag with its dashes, or a part of the host.
    subject: String,
    verdict: Verdict,
    detail: String,
}

pub fn main(Args { json, line }: Args) -> Result<ExitCode, Failure> {
    let findings = match line.split_first() {
        None => Host::this().survey(),
        Some((daemon, words)) => {
            let name = daemon.to_str().filter(|name| matches!(*name, "master" | "agent"));
            let name = name.or_else(|| super::daemon_named(daemon)).ok_or("name the daemon first: master or agent")?;
            examine(name, words.to_vec())?
        }
    };
    if json {
        print_line(serde_json::to_string_pretty(&findings)?)?;
    } else {
        let row = |it: &Finding| vec![it.subject.clone(), it.verdict.word().to_owned(), it.detail.clone()];
        print_line(columns(findings.iter().map(row)).trim_end())?;
    }
    let is_fit = findings.iter().all(|finding| !matches!(finding.verdict, Verdict::Refused | Verdict::Failed));
    Ok(if is_fit { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn examine(name: &str, words: Vec<OsString>) -> Result<Vec<Finding>, Failure> {
    let command = Cli::command().find_subcommand(name).cloned().ok_or("there is no such daemon")?;
    let flags::Reading { mut findings, matches, secrets } = flags::read(&command, words, std::env::vars_os())?;
    let (faults, checks) = daemon::run(async {
        Ok::<_, Failure>(match name {
            "master" => (settings::of_master(&matches)?, host_of_master(&matches).await?),
            _ => (settings::of_agent(&matches)?, host_of_agent(&matches).await?),
        })
    })?;
    for fault in faults {
        match findings.iter_mut().find(|finding| finding.subject == fault.subject) {
            Some(finding) if finding.verdict == Verdict::Refused => {}
            Some(finding) => *finding = fault,
            None => findings.push(fault),
        }
    }
    findings.extend(checks);
    // An error may quote a secret that was given where the name of its file belongs.
    for finding in &mut findings {
        finding.detail =
            secrets.iter().fold(finding.detail.clone(), |text, (secret, shown)| text.replace(secret, shown));
    }
    Ok(findings)
}

async fn host_of_master(matches: &ArgMatches) -> Result<Vec<Finding>, Failure> {
    let mut findings = vec![host::port(matches).await?];
    findings.extend(host::work_dir(matches));
    findings.extend(peers::election(matches).await);
    Ok(findings)
}

async fn host_of_agent(matches: &ArgMatches) -> Result<Vec<Finding>, Failure> {
    let isolation = daemon::IsolationFlags::from_arg_matches(matches)?;
    let mut findings = Host::this().for_agent(matches, isolation.select(true).ok().as_ref());
    findings.extend(host::gpus(matches, isolation));
    findings.extend(peers::engine(matches).await);
    findings.push(host::port(matches).await?);
    findings.extend(host::work_dir(matches));
    findings.extend(peers::master(matches).await);
    Ok(findings)
}

/// The value of one of the daemon's flags, given or by default.
fn value<'a, T: Clone + Send + Sync + 'static>(matches: &'a ArgMatches, flag: &str) -> Option<&'a T> {
    matches.get_one(flag)
}

fn text<'a>(matches: &'a ArgMatches, flag: &str) -> Option<&'a str> {
    value::<String>(matches, flag).map(String::as_str)
}

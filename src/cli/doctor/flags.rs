//! What becomes of each flag, taken by itself. The daemons' own reading decides, so the two cannot disagree.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{ArgMatches, Command};

use super::Verdict::{Failed, Honoured, NoEffect, Refused};
use super::{Failure, Finding};
use crate::cli::flags::{self, Daemon, Fate, FlagError};
use crate::text::one_line;

pub struct Reading {
    pub findings: Vec<Finding>,
    /// Of the flags that are honoured, with the defaults of all others.
    pub matches: ArgMatches,
    /// Values that must not be printed, each with what may stand for it.
    pub secrets: Vec<(String, String)>,
}

pub fn read(
    command: &Command,
    words: Vec<OsString>,
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<Reading, Failure> {
    let daemon = Daemon(command);
    let (typed, _) = daemon.gather(words.clone(), std::iter::empty())?;
    let (given, others) = daemon.gather(words, environment)?;
    let secrets = given.iter().map(|(flag, value)| {
        (
            value.strip_prefix("file://").unwrap_or(value).to_owned(),
            flags::shown(flag, value.trim_start_matches("file://")),
        )
    });
    let secrets = secrets.filter(|(value, shown)| !value.is_empty() && value != shown).collect();

    let mut parser = command.clone().no_binary_name(true);
    let (mut findings, mut honoured) = (Vec::from_iter(others.iter().map(|word| stranger(&daemon, word))), Vec::new());
    for (flag, value) in given {
        let (verdict, why) = match daemon.fate(&flag, value) {
            Ok(Fate::Satisfied) => (Honoured, "it asks for what happens anyway".to_owned()),
            Ok(Fate::Ignored(reason)) => (NoEffect, reason.to_owned()),
            Ok(Fate::Passed(word)) => match parser.try_get_matches_from_mut([&word]) {
                Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => (Refused, one_line(&error)),
                _ => {
                    honoured.push(word);
                    (Honoured, String::new())
                }
            },
            Err(FlagError::Refused { reason, .. }) => (Refused, reason.to_owned()),
            Err(FlagError::File { path, cause, .. }) => (Refused, format!("cannot read {path}: {cause}")),
            Err(error) => return Err(error.into()),
        };
        let origin = if typed.contains_key(&flag) { "" } else { " (set in the environment)" };
        findings.push(verdict.of(format!("--{flag}"), format!("{why}{origin}").trim_start()));
    }
    if let Err(error) = parser.try_get_matches_from_mut(&honoured) {
        findings.push(Failed.of("flags", one_line(&error)));
    }
    let matches = command.clone().no_binary_name(true).ignore_errors(true).try_get_matches_from(honoured)?;
    Ok(Reading { findings, matches, secrets })
}

/// Only a flag's name is repeated, since the rest of a word that we do not understand may be anything.
fn stranger(daemon: &Daemon<'_>, word: &str) -> Finding {
    let Some(flag) = word.strip_prefix("--").and_then(|flag| flag.split('=').next()) else {
        return Refused.of("a word", "it is neither a flag nor the value of one");
    };
    let subject = format!("--{flag}");
    match flag {
        "help" | "version" => Honoured.of(subject, "the daemon prints that, and exits"),
        _ if daemon.knows(&daemon.canonical(flag.trim_start_matches("no-"))) => Refused.of(subject, "it needs a value"),
        _ => Refused.of(subject, format!("the {} of Mesos 1.11 has no such flag, nor has ours", daemon.0.get_name())),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    fn verdicts(daemon: &str, word: &str) -> Vec<Finding> {
        let command = Cli::command().find_subcommand(daemon).cloned().unwrap();
        let mut findings = read(&command, vec![word.into()], std::iter::empty()).unwrap().findings;
        findings.retain(|finding| finding.subject != "flags");
        findings
    }

    /// For each daemon, what is expected of a flag and that flag.
    fn table() -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
        let lines = include_str!("../../../tests/mesos-1.11-flags.txt").lines();
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).flat_map(|line| {
            let [daemons, verdict, word] = line.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap();
            daemons.split(',').map(move |daemon| (daemon, verdict, word))
        })
    }

    #[test]
    fn every_flag_of_mesos_is_honoured_or_has_a_reason() {
        let mut wrong = Vec::new();
        for (daemon, expected, word) in table() {
            let [Finding { verdict, detail, .. }] = &verdicts(daemon, word)[..] else { panic!("{daemon} {word}") };
            let is_explained = *verdict == Honoured || !(detail.is_empty() || detail.contains("no such flag"));
            if serde_json::to_value(verdict).unwrap() != expected || !is_explained {
                wrong.push(format!("{daemon} {word}: {verdict:?} {detail}"));
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
    }

    #[test]
    fn each_flag_that_is_set_aside_is_one_of_mesos_and_none_of_ours() {
        for daemon in ["master", "agent"] {
            let command = Cli::command().find_subcommand(daemon).cloned().unwrap();
            for flag in flags::foreign_names(daemon) {
                let is_it = |word: &str| word[2..].split('=').next() == Some(flag);
                assert!(table().any(|(own, _, word)| own == daemon && is_it(word)), "{daemon} --{flag}");
                assert!(command.get_arguments().all(|ours| ours.get_long() != Some(flag)), "{daemon} --{flag}");
            }
        }
    }

    #[test]
    fn a_word_that_is_not_understood_is_not_repeated() {
        for word in ["--pasword=hunter2", "hunter2", "-phunter2"] {
            let found = verdicts("agent", word);
            assert!(found[0].verdict == Refused && !format!("{found:?}").contains("hunter2"), "{found:?}");
        }
        assert_eq!(verdicts("agent", "--port")[0].detail, "it needs a value");
    }
}

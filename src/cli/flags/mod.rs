//! Mesos's conventions for a daemon's flags, turned into a command line that clap can read.
//!
//! A flag is `--name=value`, a boolean also `--name` or `--no-name`. `MESOS_NAME` sets one that the command line does
//! not, and a value of `file://PATH` is that file's content.

mod api;
mod common;
mod foreign;

use std::collections::BTreeMap;
use std::ffi::OsString;

pub use api::{ApiFlags, shown};
use clap::{ArgMatches, Command};
pub use common::{LogFlags, NetworkFlags};
#[cfg(test)]
pub use foreign::names as foreign_names;

use self::foreign::Treatment;

const FORMER_NAMES: [(&str, &str); 4] = [
    ("allowed_capabilities", "effective_capabilities"),
    ("authenticate", "authenticate_frameworks"),
    ("authenticate_http", "authenticate_http_readwrite"),
    ("executor_secret_key", "jwt_secret_key"),
];
/// `LIBPROCESS_NAME` sets these, if nothing else does.
const OF_LIBPROCESS: [&str; 5] = ["advertise_ip", "advertise_port", "ip", "port", "require_peer_address_ip_match"];

#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("--{flag}: cannot read {path}: {cause}")]
    File { flag: String, path: String, cause: std::io::Error },
    #[error("--{flag} is refused: {reason}")]
    Refused { flag: String, reason: &'static str },
    #[error("--{flag}: {cause}")]
    Json { flag: &'static str, cause: serde_json::Error },
    #[error("--{0} is given twice")]
    Repeated(String),
    #[error("{0:?} is not valid UTF-8")]
    NotText(OsString),
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CommandLine {
    pub words: Vec<OsString>,
    /// One for each flag that means nothing here.
    pub warnings: Vec<String>,
    /// A daemon's flags, as its API shows them.
    pub shown: BTreeMap<String, String>,
}

impl CommandLine {
    /// Adds the flags that clap has read, with their defaults, to those that it does not know.
    pub fn complete(&mut self, cli: &Command, matches: &ArgMatches) {
        let Some((name, matches)) = matches.subcommand() else { return };
        self.shown.extend(cli.find_subcommand(name).into_iter().flat_map(|daemon| api::values(daemon, matches)));
        self.shown.iter_mut().for_each(|(flag, value)| *value = api::shown(flag, value));
    }
}

pub fn normalise(
    cli: &Command,
    mut words: Vec<OsString>,
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> Result<CommandLine, FlagError> {
    let name = words.get(1).and_then(|word| word.to_str()).filter(|name| matches!(*name, "master" | "agent"));
    let Some(daemon) = name.and_then(|name| cli.find_subcommand(name)).map(Daemon) else {
        return Ok(CommandLine { words, ..CommandLine::default() });
    };
    let (flags, others) = daemon.gather(words.split_off(2), environment)?;
    let mut line = CommandLine { words, warnings: Vec::new(), shown: foreign::defaults(daemon.0.get_name()).collect() };
    // These go first, so that --help is answered whatever else is wrong.
    line.words.extend(others.iter().map(OsString::from));
    for (flag, value) in flags.into_iter().filter(|_| others.is_empty()) {
        line.shown.insert(flag.clone(), value.clone());
        match daemon.fate(&flag, value)? {
            Fate::Passed(word) => line.words.push(word.into()),
            Fate::Satisfied => {}
            Fate::Ignored(reason) => line.warnings.push(format!("--{flag} has no effect: {reason}")),
        }
    }
    Ok(line)
}

/// What becomes of a flag that is not refused.
pub enum Fate {
    /// To clap, as this word.
    Passed(String),
    /// It asks for what happens anyway.
    Satisfied,
    Ignored(&'static str),
}

/// The flags that we know, by name, and all other words.
type Gathered = (BTreeMap<String, String>, Vec<String>);

/// The subcommand `master` or `agent`.
pub struct Daemon<'a>(pub &'a Command);

impl Daemon<'_> {
    pub fn gather(
        &self,
        words: Vec<OsString>,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Gathered, FlagError> {
        let given = words.into_iter().map(|word| word.into_string().map_err(FlagError::NotText));
        let (mut flags, others) = self.read(given.collect::<Result<_, _>>()?)?;
        let environment: Vec<_> = environment.collect();
        let prefixed = |prefix| {
            let name = move |variable: &OsString| Some(variable.to_str()?.strip_prefix(prefix)?.to_lowercase());
            environment.iter().filter_map(move |(variable, value)| Some((name(variable)?, value.clone())))
        };
        // Every task has LIBPROCESS_PORT=0, and a daemon that runs as one must keep its port.
        let of_libprocess =
            prefixed("LIBPROCESS_").filter(|(name, value)| OF_LIBPROCESS.contains(&&**name) && value != "0");
        for (name, value) in prefixed("MESOS_").chain(of_libprocess) {
            let name = self.canonical(&name);
            if self.knows(&name) && !flags.contains_key(&name) {
                flags.insert(name, value.into_string().map_err(FlagError::NotText)?);
            }
        }
        Ok((flags, others))
    }

    pub fn fate(&self, flag: &str, value: String) -> Result<Fate, FlagError> {
        Ok(match foreign::treatment(self.0.get_name(), flag, &value) {
            Some(Treatment::Refused(reason)) => return Err(FlagError::Refused { flag: flag.to_owned(), reason }),
            Some(Treatment::Ignored(reason)) => Fate::Ignored(reason),
            Some(Treatment::Satisfied) => Fate::Satisfied,
            None if self.takes(flag, "FILE") => {
                Fate::Passed(format!("--{flag}={}", value.strip_prefix("file://").unwrap_or(&value)))
            }
            None => Fate::Passed(format!("--{flag}={}", contents(flag, value)?)),
        })
    }

    fn argument(&self, name: &str) -> Option<&clap::Arg> {
        self.0
            .get_arguments()
            .find(|argument| argument.get_long() == Some(name) && argument.get_action().takes_values())
    }

    fn takes(&self, name: &str, kind: &str) -> bool {
        self.argument(name).and_then(clap::Arg::get_value_names).is_some_and(|names| names == [kind])
    }

    pub fn knows(&self, name: &str) -> bool {
        self.argument(name).is_some() || foreign::treatment(self.0.get_name(), name, "").is_some()
    }

    /// Dashes may stand for underscores, and many flags were once named for slaves.
    pub fn canonical(&self, name: &str) -> String {
        let name = name.replace('-', "_");
        let renamed = FORMER_NAMES.iter().find(|(former, _)| *former == name).map(|(_, now)| (*now).to_owned());
        renamed.or_else(|| Some(name.replace("slave", "agent"))).filter(|renamed| self.knows(renamed)).unwrap_or(name)
    }

    fn read(&self, words: Vec<String>) -> Result<Gathered, FlagError> {
        let (mut flags, mut others) = (BTreeMap::new(), Vec::new());
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let flag = word.strip_prefix("--").unwrap_or_default();
            let (name, value) = match (flag.split_once('='), flag.strip_prefix("no-")) {
                (Some((name, value)), _) => (self.canonical(name), Some(value.to_owned())),
                (None, Some(name)) => (self.canonical(name), Some("false".to_owned())),
                (None, None) => (self.canonical(flag), None),
            };
            let is_boolean = self.argument(&name).is_none() || self.takes(&name, "BOOL");
            let takes_this_form = is_boolean || !flag.starts_with("no-");
            let value = value.or_else(|| words.next_if(|next| !next.starts_with('-') && self.knows(&name)));
            match value
                .or_else(|| is_boolean.then(|| "true".to_owned()))
                .filter(|_| self.knows(&name) && takes_this_form)
            {
                Some(_) if flags.contains_key(&name) => return Err(FlagError::Repeated(name)),
                Some(value) => drop(flags.insert(name, value)),
                None => others.push(word),
            }
        }
        Ok((flags, others))
    }
}

fn contents(flag: &str, value: String) -> Result<String, FlagError> {
    let Some(path) = value.strip_prefix("file://") else { return Ok(value) };
    let bytes =
        std::fs::read(path).map_err(|cause| FlagError::File { flag: flag.to_owned(), path: path.to_owned(), cause })?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::Cli;

    fn check(line: &str, environment: &[(&str, &str)]) -> Result<(String, Vec<String>), String> {
        let words = format!("mesolith {line}").split(' ').map(OsString::from).collect();
        let environment = environment.iter().map(|(name, value)| (name.into(), value.into()));
        let line = normalise(&Cli::command(), words, environment).map_err(|error| error.to_string())?;
        Ok((line.words[2..].join(" ".as_ref()).into_string().unwrap(), line.warnings))
    }

    #[test]
    fn every_spelling_comes_to_the_same() {
        let (words, _) =
            check("master --no-hostname_lookup --quiet --work-dir /w --slave_ping_timeout=1secs --roles=a,b", &[])
                .unwrap();
        assert_eq!(words, "--agent_ping_timeout=1secs --hostname_lookup=false --quiet=true --roles=a,b --work_dir=/w");
    }

    #[test]
    fn the_command_line_wins_over_the_environment() {
        let environment = [("MESOS_PORT", "1"), ("MESOS_IP", "::1"), ("MESOS_NO_SUCH", "x"), ("MESOS_VERSION", "1.11")];
        assert_eq!(check("agent --port=2", &environment).unwrap().0, "--ip=::1 --port=2");
        let environment = [
            ("LIBPROCESS_IP", "::2"),
            ("LIBPROCESS_PORT", "0"),
            ("LIBPROCESS_ADVERTISE_PORT", "7"),
            ("MESOS_IP", "::1"),
        ];
        assert_eq!(check("master", &environment).unwrap().0, "--advertise_port=7 --ip=::1");
    }

    #[test]
    fn a_file_is_read_as_editors_save_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}rack:r1\r\n").unwrap();
        assert_eq!(
            check(&format!("agent --attributes=file://{}", file.path().display()), &[]).unwrap().0,
            "--attributes=rack:r1"
        );
        assert!(check("agent --attributes=file:///absent", &[]).unwrap_err().contains("cannot read /absent"));
    }

    #[test]
    fn a_file_of_secrets_is_passed_on_by_name() {
        let (words, _) =
            check("master --credentials=file:///etc/keys --authenticate_http --authenticate_slaves", &[]).unwrap();
        assert_eq!(words, "--authenticate_agents=true --authenticate_http_readwrite=true --credentials=/etc/keys");
    }

    #[test]
    fn foreign_flags_are_ignored_unless_that_would_be_unsafe() {
        let (words, warnings) = check("master --webui_dir=/x --authorizers=local", &[]).unwrap();
        assert_eq!((words.as_str(), warnings.len()), ("", 1));
        assert!(check("master --authorizers=custom", &[]).unwrap_err().starts_with("--authorizers is refused"));
        assert!(check("agent", &[("MESOS_HOOKS", "a")]).unwrap_err().starts_with("--hooks is refused"));
    }
}

//! The flags that decide what a daemon's API allows, and the list of all flags that it shows.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{ArgMatches, Command};
use serde::Deserialize;

use super::{CommandLine, FlagError, contents};
use crate::api::Settings;

/// A flag with one of these in its name may hold a secret.
const SECRET: [&str; 4] = ["credential", "secret", "docker_config", "environment"];
const HIDDEN: &str = "(hidden)";

#[derive(clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "Authorization")]
pub struct ApiFlags {
    /// Who may do and see what, as JSON or the absolute path of a file of it
    #[arg(long, value_name = "JSON")]
    acls: Option<String>,
    /// The endpoints to turn off, such as {"disabled_endpoints": {"paths": ["/files/browse"]}}
    #[arg(long, value_name = "JSON")]
    firewall_rules: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Firewall {
    disabled_endpoints: Option<DisabledEndpoints>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DisabledEndpoints {
    #[serde(default)]
    paths: Vec<String>,
}

impl ApiFlags {
    pub fn settings(&self, line: &CommandLine, log_file: Option<PathBuf>) -> Result<Settings, FlagError> {
        let acls = read("acls", self.acls.as_ref(), str::parse)?;
        let firewall =
            read("firewall_rules", self.firewall_rules.as_ref(), |text| serde_json::from_str::<Firewall>(text))?;
        Ok(Settings {
            acls: Arc::new(acls.unwrap_or_default()),
            disabled_endpoints: firewall.and_then(|it| it.disabled_endpoints).map(|it| it.paths).unwrap_or_default(),
            flags: line.shown.clone(),
            log_file,
            ..Settings::default()
        })
    }
}

fn read<T>(
    flag: &'static str,
    value: Option<&String>,
    parse: fn(&str) -> serde_json::Result<T>,
) -> Result<Option<T>, FlagError> {
    let Some(value) = value else { return Ok(None) };
    // A file's content may start with a slash too, if someone has put a comment there.
    let is_path = value.starts_with('/') && !value.contains('{');
    let text = if is_path { contents(flag, format!("file://{value}"))? } else { value.clone() };
    parse(&text).map(Some).map_err(|cause| FlagError::Json { flag, cause })
}

/// Every flag that has a value, given or by default.
pub fn values(daemon: &Command, matches: &ArgMatches) -> BTreeMap<String, String> {
    let value_of = |argument: &clap::Arg| {
        let values = matches.try_get_raw(argument.get_id().as_str()).ok()??;
        Some((argument.get_long()?.to_owned(), Vec::from_iter(values.map(|value| value.to_string_lossy())).join(",")))
    };
    daemon.get_arguments().filter_map(value_of).collect()
}

/// A flag's value as operators may see it: a secret only if it is the name of a file, and a URL without its login.
pub fn shown(flag: &str, value: &str) -> String {
    if SECRET.iter().any(|word| flag.contains(word)) && !std::path::Path::new(value).exists() {
        return HIDDEN.to_owned();
    }
    match value.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?.1))) {
        Some((scheme, place)) => format!("{scheme}://{HIDDEN}@{place}"),
        None => value.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_is_shown() {
        assert_eq!(shown("zk", "zk://ann:p@ss/word@a:2181,b:2181/mesos"), "zk://(hidden)@a:2181,b:2181/mesos");
        assert_eq!(shown("zk", "zk://a:2181/mesos"), "zk://a:2181/mesos");
        assert_eq!(shown("docker_config", r#"{"auths": {}}"#), HIDDEN);
        assert_eq!(shown("jwt_secret_key", "/k3y+in/base64="), HIDDEN);
        assert_eq!(shown("credentials", "/dev/null"), "/dev/null");
    }
}

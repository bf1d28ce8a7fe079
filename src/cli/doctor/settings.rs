//! What a daemon would refuse once it has its flags together, or has read the files that they name.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, FromArgMatches};
use protocol::resources::Resource;
use protocol::{Role, attributes};

use super::Verdict::Refused;
use super::{Failure, Finding, text, value};
use crate::api::Throttle;
use crate::cli::agent::declared_resources;
use crate::cli::flags::{ApiFlags, CommandLine};
use crate::client::Source;
use crate::daemon::{self, ElectionFlags, ImageFlags, IsolationFlags};
use crate::security::{AgentSecurityFlags, MasterSecurityFlags};

pub fn of_master(matches: &ArgMatches) -> Result<Vec<Finding>, Failure> {
    let is_kept = matches.get_raw("registry").into_iter().flatten().all(|kind| kind != "in_memory");
    let faults = [
        fault("acls", ApiFlags::from_arg_matches(matches)?.settings(&CommandLine::default(), None)),
        fault("rate_limits", text(matches, "rate_limits").map(Throttle::parse).transpose()),
        fault("zk", ElectionFlags::from_arg_matches(matches)?.check(is_kept.then(PathBuf::new))),
        fault("", MasterSecurityFlags::from_arg_matches(matches)?.gate()),
    ];
    Ok(faults.into_iter().flatten().collect())
}

pub fn of_agent(matches: &ArgMatches) -> Result<Vec<Finding>, Failure> {
    let security = AgentSecurityFlags::from_arg_matches(matches)?;
    let folder = |flag| value::<PathBuf>(matches, flag);
    let master = text(matches, "master").map(|text| Source::parse(text, registrar::zookeeper::SESSION_TIMEOUT));
    let variables = text(matches, "executor_environment_variables").unwrap_or("{}");
    // The parser's own message could quote a value.
    let variables =
        serde_json::from_str::<BTreeMap<String, String>>(variables).or(Err("it is not a JSON object of strings"));
    let pools = folder("resource_provider_config_dir").map(|folder| daemon::read_pools(folder, Path::new("/")));
    let faults = [
        fault("master", master.transpose()),
        fault("resources", resources(matches)),
        fault("attributes", attributes::parse(text(matches, "attributes").unwrap_or_default())),
        fault("executor_environment_variables", variables),
        fault("isolation", IsolationFlags::from_arg_matches(matches)?.select(has_docker(matches))),
        fault("image_providers", ImageFlags::from_arg_matches(matches)?.check()),
        fault("resource_provider_config_dir", pools.transpose()),
        fault("acls", ApiFlags::from_arg_matches(matches)?.settings(&CommandLine::default(), None)),
        fault("", security.gate()),
        fault("credential", security.credential()),
    ];
    let folders = ["seccomp_config_dir", "network_cni_config_dir"];
    let unreadable = folders.map(|flag| fault(flag, folder(flag).map(std::fs::read_dir).transpose()));
    Ok(faults.into_iter().chain(unreadable).flatten().collect())
}

pub fn resources(matches: &ArgMatches) -> Result<Vec<Resource>, Failure> {
    declared_resources(text(matches, "resources"), &default_role(matches))
}

pub fn default_role(matches: &ArgMatches) -> Role {
    value(matches, "default_role").cloned().unwrap_or(Role::DEFAULT)
}

pub fn has_docker(matches: &ArgMatches) -> bool {
    matches.get_raw("containerizers").into_iter().flatten().any(|name| name.eq_ignore_ascii_case("docker"))
}

/// It is about the flag that the error begins with, or else about `flag`, or with neither about security.
fn fault<T>(flag: &str, outcome: Result<T, impl Display>) -> Option<Finding> {
    let error = outcome.err()?.to_string();
    Some(match error.split_once([':', ' ']).filter(|(first, _)| first.starts_with("--")) {
        Some((named, rest)) if rest.starts_with(' ') => Refused.of(named, rest.trim_start()),
        Some((named, rest)) => Refused.of(named, format!("it {rest}")),
        None if flag.is_empty() => Refused.of("security", error),
        None => Refused.of(format!("--{flag}"), error),
    })
}

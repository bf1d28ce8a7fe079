//! A container's hostname, and how it resolves others.

use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::network::Network;
use super::record::{Folder, Record};
use crate::Result;
use crate::error::{at_path, refusal, unless_absent};

pub const FILES: [&str; 3] = ["hostname", "hosts", "resolv.conf"];

/// `--default_container_dns`.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct DefaultDns {
    #[serde(default)]
    mesos: Vec<NetworkDns>,
    #[serde(default)]
    docker: Vec<DockerDns>,
}

#[derive(Clone, Debug, Deserialize)]
struct NetworkDns {
    #[serde(rename = "network_mode")]
    _mode: Mode,
    /// `None` is any network that has no entry of its own.
    network_name: Option<String>,
    dns: Dns,
}

#[derive(Clone, Debug, Deserialize)]
enum Mode {
    #[serde(rename = "CNI")]
    Cni,
}

#[derive(Clone, Debug, Deserialize)]
struct DockerDns {
    network_mode: DockerMode,
    /// `None` is any network of a user's that has no entry of its own.
    network_name: Option<String>,
    dns: Dns,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum DockerMode {
    Bridge,
    User,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Dns {
    pub nameservers: Vec<String>,
    domain: Option<String>,
    pub search: Vec<String>,
    pub options: Vec<String>,
}

impl DefaultDns {
    /// For one of Docker's networks, by its name.
    pub fn in_docker(&self, network: &str) -> Option<&Dns> {
        let mode = if network == "bridge" { DockerMode::Bridge } else { DockerMode::User };
        let entry = |name| self.docker.iter().find(|it| it.network_mode == mode && it.network_name.as_deref() == name);
        entry(Some(network)).or_else(|| entry(None)).map(|entry| &entry.dns)
    }

    /// What the network's plugins said comes first.
    fn of(&self, network: &Network) -> Option<Dns> {
        let told = network.result.as_ref().and_then(|result| Dns::deserialize(&result["dns"]).ok());
        let entry = |name| self.mesos.iter().find(|entry| entry.network_name.as_ref() == name).map(|it| it.dns.clone());
        told.filter(|dns| !dns.nameservers.is_empty()).or_else(|| entry(Some(&network.name))).or_else(|| entry(None))
    }
}

impl Dns {
    fn to_text(&self) -> String {
        let line = |key, words: &[String]| (!words.is_empty()).then(|| format!("{key} {}\n", words.join(" ")));
        let servers = self.nameservers.chunks(1).map(|server| line("nameserver", server));
        let rest =
            [line("domain", self.domain.as_slice()), line("search", &self.search), line("options", &self.options)];
        servers.chain(rest).flatten().collect()
    }
}

/// It goes into the lines of files.
pub fn check_hostname(name: &str) -> Result<()> {
    let is_sound =
        (1..=64).contains(&name.len()) && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
    if is_sound {
        Ok(())
    } else {
        Err(refusal("'container.hostname'", "it must be 1 to 64 letters, digits, '-', '.' or '_'"))
    }
}

/// In place, because the container has them mounted already.
pub fn write_files(folder: &Folder, Record { hostname, networks, .. }: &Record, default: &DefaultDns) -> Result<()> {
    let own: String = networks.iter().flat_map(Network::addresses).map(|ip| format!("{ip} {hostname}\n")).collect();
    let hosts_resolvers = Path::new("/etc/resolv.conf");
    let resolvers = match networks.iter().find_map(|network| default.of(network)) {
        Some(dns) => dns.to_text().into_bytes(),
        None => unless_absent(fs::read(hosts_resolvers).map_err(at_path("read", hosts_resolvers)))?,
    };
    let contents =
        [format!("{hostname}\n").into(), format!("127.0.0.1 localhost\n::1 localhost\n{own}").into(), resolvers];
    let paths = FILES.map(|name| folder.path().join(name));
    paths
        .iter()
        .zip::<[Vec<u8>; 3]>(contents)
        .try_for_each(|(path, text)| fs::write(path, text).map_err(at_path("write", path)))
}

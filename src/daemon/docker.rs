//! The Docker containerizer's flags.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, FromArgMatches, ValueEnum};
use containerizer::docker::{Client, Docker, Settings};
use protocol::duration;

use super::{DaemonError, ImageFlags, cannot};

#[derive(Clone, Args)]
#[command(rename_all = "snake_case", next_help_heading = "Docker")]
pub struct DockerFlags {
    /// Who runs containers. Those of type DOCKER need docker, and all others mesos
    #[arg(long, value_name = "NAMES", default_value = "mesos", value_delimiter = ',', ignore_case = true)]
    containerizers: Vec<Containerizer>,
    /// The Docker engine's Unix socket
    #[arg(long, value_name = "PATH", default_value = "/var/run/docker.sock", value_parser = parse_socket)]
    docker_socket: PathBuf,
    /// How long the engine has to answer a call, other than a pull
    #[arg(long, value_name = "DURATION", default_value = "30secs", value_parser = duration::parse_positive)]
    docker_timeout: Duration,
    /// How long a container that has ended is kept for inspection
    #[arg(long, value_name = "DURATION", default_value = "6hrs", value_parser = duration::parse)]
    docker_remove_delay: Duration,
    /// At the start, remove containers named mesos-UUID that no mesolith agent lays claim to
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    docker_kill_orphans: bool,
    /// The least time from SIGTERM to SIGKILL for a Docker task that has no kill policy
    #[arg(long, value_name = "DURATION", default_value = "0ns", value_parser = duration::parse)]
    pub docker_stop_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Containerizer {
    /// The Docker engine
    Docker,
    /// The agent itself, with its isolators
    Mesos,
}

/// The longest path that a Unix socket can have.
const LONGEST_SOCKET: usize = 107;

/// Supervisors have another working directory, so the path is made absolute.
pub fn parse_socket(text: &str) -> Result<PathBuf, &'static str> {
    let path = Some(text.strip_prefix("unix://").unwrap_or(text)).filter(|path| !path.contains("://"));
    let path = path.and_then(|path| std::path::absolute(path).ok());
    path.filter(|path| path.as_os_str().len() <= LONGEST_SOCKET).ok_or("it must be the path of a Unix socket")
}

impl Default for DockerFlags {
    fn default() -> Self {
        let defaults = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&defaults).expect("no flag is required")
    }
}

impl DockerFlags {
    /// For an agent that is a guest on its host: it leaves no container of its own, and touches no other.
    pub fn for_guest(socket: Option<PathBuf>) -> Self {
        let defaults = Self::default();
        Self {
            containerizers: vec![Containerizer::Docker],
            docker_socket: socket.unwrap_or(defaults.docker_socket),
            docker_remove_delay: Duration::ZERO,
            docker_kill_orphans: false,
            ..defaults
        }
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.containerizers.contains(&Containerizer::Docker)
    }

    /// It shares some settings with the isolators, the GPUs among them, and its logins with the provisioner.
    pub(super) fn start(
        &self,
        work_dir: &Path,
        is_guest: bool,
        isolation: &isolator::Settings,
        images: &ImageFlags,
    ) -> Result<Option<Docker>, DaemonError> {
        if !self.is_enabled() {
            return Ok(None);
        }
        let client = Client::new(Settings {
            socket: self.docker_socket.clone(),
            timeout: self.docker_timeout,
            records: work_dir.join("meta/docker"),
            owner: work_dir.to_string_lossy().into_owned(),
            is_guest,
            sandbox_directory: isolation.sandbox_directory.clone(),
            has_cpu_quotas: isolation.cgroups_enable_cfs,
            default_dns: isolation.default_container_dns.clone(),
            credentials: images.credentials()?,
            gpus: isolation.gpus.as_ref().map(|pool| pool.inventory.clone()),
        });
        Ok(Some(Docker {
            engine: Rc::new(client.map_err(cannot("start the Docker containerizer"))?),
            gpus: isolation.gpus.as_ref().map(|pool| pool.allocator.clone()),
            timeout: self.docker_timeout,
            remove_delay: self.docker_remove_delay,
            kills_orphans: self.docker_kill_orphans,
            is_alone: !self.containerizers.contains(&Containerizer::Mesos),
        }))
    }
}

//! The isolators' flags.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, FromArgMatches, ValueEnum};
use isolator::gpu::{self, Choice, Inventory};
use isolator::settings::DefaultDns;
use isolator::{Hierarchy, Isolators, Selection, SelectionError, Settings};
use process::Node;
use protocol::resources::{Ranges, Resource};
use protocol::wire::parse_json;
use protocol::{Resources, Role, duration, v1};

use super::fetching::parse_size;
use super::gpus::{self, GpuError};

#[derive(Clone, Args)]
#[command(rename_all = "snake_case", next_help_heading = "Isolation")]
pub struct IsolationFlags {
    /// The isolators to use, such as cgroups/cpu,cgroups/mem,filesystem/linux,namespaces/pid
    #[arg(long, value_name = "NAMES", default_value = "posix/cpu,posix/mem", value_delimiter = ',')]
    isolation: Vec<String>,
    /// How processes are started and tracked [default: linux if an isolator needs it]
    #[arg(long, value_name = "NAME")]
    launcher: Option<Launcher>,
    /// Where the cgroup filesystems are mounted
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/cgroup")]
    cgroups_hierarchy: PathBuf,
    /// The cgroup below which containers get theirs. Each agent on a host needs its own
    #[arg(long, value_name = "NAME", default_value = "mesos")]
    cgroups_root: PathBuf,
    /// Throttle a container that has no limit to its cpus
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    cgroups_enable_cfs: bool,
    /// Count swap against a container's memory limit
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    cgroups_limit_swap: bool,
    /// Report how many processes and threads a container has
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    cgroups_cpu_enable_pids_and_tids_count: bool,
    /// The most threads that a container may have
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(4..=1 << 22))]
    cgroups_pids_limit: Option<u32>,
    /// Give revocable cpus a hundredth of the weight of others
    #[arg(long, value_name = "BOOL", default_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    revocable_cpu_low_priority: bool,
    /// Devices that containers may use beside the harmless ones, as JSON
    #[arg(long, value_name = "JSON", value_parser = parse_json::<v1::DeviceWhitelist>)]
    allowed_devices: Option<v1::DeviceWhitelist>,
    /// The GPUs to use, each by its index in nvidia-smi or the path of its device [default: all]
    #[arg(long, value_name = "GPUS", value_delimiter = ',')]
    nvidia_gpu_devices: Option<Vec<Choice>>,
    #[arg(skip)]
    gpus: Option<Arc<Inventory>>,
    /// Where a container with an image sees its sandbox
    #[arg(long, value_name = "DIR", default_value = "/mnt/mesos/sandbox")]
    sandbox_directory: PathBuf,
    /// Folders, separated by colons, in which the missing host path of a volume is made
    #[arg(long, value_name = "DIRS", value_delimiter = ':')]
    host_path_volume_force_creation: Vec<PathBuf>,
    /// The pause between two measurements of the sandboxes
    #[arg(long, value_name = "DURATION", default_value = "15secs", value_parser = duration::parse_positive)]
    container_disk_watch_interval: Duration,
    /// End a container that uses more disk than it has
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    enforce_container_disk_quota: bool,
    /// Refuse a task that asks to see the agent's processes
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    disallow_sharing_agent_pid_namespace: bool,
    /// Refuse a task that asks for the agent's IPC namespace and /dev/shm
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    disallow_sharing_agent_ipc_namespace: bool,
    /// The size of a private /dev/shm whose task names none
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    default_container_shm_size: Option<u64>,
    /// The capabilities of a task that lists none, as JSON
    #[arg(long, value_name = "JSON", value_parser = parse_json::<v1::CapabilityInfo>)]
    effective_capabilities: Option<v1::CapabilityInfo>,
    /// The most capabilities that a task may have or gain, as JSON
    #[arg(long, value_name = "JSON", value_parser = parse_json::<v1::CapabilityInfo>)]
    bounding_capabilities: Option<v1::CapabilityInfo>,
    /// A folder of seccomp profiles in Docker's format
    #[arg(long, value_name = "DIR")]
    seccomp_config_dir: Option<PathBuf>,
    /// The profile of a task that names none
    #[arg(long, value_name = "NAME")]
    seccomp_profile_name: Option<String>,
    /// A folder with a CNI configuration for each named network
    #[arg(long, value_name = "DIR")]
    network_cni_config_dir: Option<PathBuf>,
    /// Folders of CNI plugins, separated by colons
    #[arg(long, value_name = "DIRS", value_delimiter = ':')]
    network_cni_plugins_dir: Vec<PathBuf>,
    /// The name servers for networks whose plugins name none, as JSON
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<DefaultDns>(text))]
    default_container_dns: Option<DefaultDns>,
    /// The pause between two checks of the ports that containers listen on
    #[arg(long, value_name = "DURATION", default_value = "30secs", value_parser = duration::parse_positive)]
    container_ports_watch_interval: Duration,
    /// End a container that listens on a port that it was not given
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    enforce_container_ports: bool,
    /// Check only the ports that the agent offers
    #[arg(long, value_name = "BOOL", default_value = "false", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    check_agent_port_range_only: bool,
    /// Check only these ports, such as [31000-32000]
    #[arg(long, value_name = "RANGES")]
    container_ports_isolated_range: Option<Ranges>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Launcher {
    /// By descent from a supervisor
    Posix,
    /// In cgroups and namespaces, which needs root
    Linux,
}

#[derive(Debug, thiserror::Error)]
pub enum IsolationError {
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error(transparent)]
    Gpus(#[from] GpuError),
    #[error("--{flag} needs {isolator} in --isolation, and ignoring it would weaken isolation")]
    Unenforced { flag: &'static str, isolator: &'static str },
    #[error("give --check_agent_port_range_only or --container_ports_isolated_range, not both")]
    TwoRanges,
}

impl IsolationFlags {
    /// For an agent that is a guest on its host, and so needs a root cgroup that is nobody else's.
    pub fn for_guest(isolators: &[&str], cgroups_root: PathBuf) -> Self {
        let defaults = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        let defaults = Self::from_arg_matches(&defaults).expect("no flag is required");
        Self { isolation: isolators.iter().map(|name| (*name).to_owned()).collect(), cgroups_root, ..defaults }
    }

    /// Removes the launcher's root cgroup, which a guest must once its containers are gone.
    pub(super) fn remove_root_cgroup(&self) -> std::io::Result<()> {
        if self.select(false).is_ok_and(|selection| selection.has_linux_launcher()) {
            Hierarchy::for_leashes(&self.settings(Path::new(""), &Resources::default()))?.remove_root()?;
        }
        Ok(())
    }

    /// With `gpu/nvidia`, finds the GPUs and adds them to what is declared.
    pub fn find_gpus(&mut self, declared: &mut Vec<Resource>, default_role: &Role) -> Result<(), IsolationError> {
        if self.select(true)?.has(gpu::NAME) {
            self.gpus = Some(gpus::discover(self.nvidia_gpu_devices.as_deref(), declared, default_role)?.into());
        }
        Ok(())
    }

    pub(super) fn start(
        &self,
        node: &Node,
        work_dir: &Path,
        offered: &Resources,
    ) -> Result<(Isolators, Settings), IsolationError> {
        let gpus = self.gpus.clone().map(|inventory| gpus::start(node, work_dir, inventory)).transpose()?;
        let settings = Settings { gpus, ..self.settings(work_dir, offered) };
        Ok((self.select(true)?.create(&settings)?, settings))
    }

    /// It touches nothing, so a mistake can be reported before anything has been. Docker sets CPU quotas by itself.
    pub fn select(&self, has_docker: bool) -> Result<Selection, IsolationError> {
        if self.check_agent_port_range_only && self.container_ports_isolated_range.is_some() {
            return Err(IsolationError::TwoRanges);
        }
        let selection = Selection::new(&self.isolation, self.launcher.map(|launcher| launcher == Launcher::Linux))?;
        let restrictions = [
            ("cgroups_enable_cfs", self.cgroups_enable_cfs && !has_docker, "cgroups/cpu"),
            ("nvidia_gpu_devices", self.nvidia_gpu_devices.is_some(), gpu::NAME),
            ("cgroups_limit_swap", self.cgroups_limit_swap, "cgroups/mem"),
            ("cgroups_pids_limit", self.cgroups_pids_limit.is_some(), "cgroups/pids"),
            ("enforce_container_disk_quota", self.enforce_container_disk_quota, "disk/du"),
            ("enforce_container_ports", self.enforce_container_ports, "network/ports"),
            ("disallow_sharing_agent_pid_namespace", self.disallow_sharing_agent_pid_namespace, "namespaces/pid"),
            ("disallow_sharing_agent_ipc_namespace", self.disallow_sharing_agent_ipc_namespace, "namespaces/ipc"),
            ("effective_capabilities", self.effective_capabilities.is_some(), "linux/capabilities"),
            ("bounding_capabilities", self.bounding_capabilities.is_some(), "linux/capabilities"),
            ("seccomp_config_dir", self.seccomp_config_dir.is_some(), "linux/seccomp"),
            ("seccomp_profile_name", self.seccomp_profile_name.is_some(), "linux/seccomp"),
        ];
        match restrictions.into_iter().find(|(_, is_set, isolator)| *is_set && !selection.has(isolator)) {
            Some((flag, _, isolator)) => Err(IsolationError::Unenforced { flag, isolator }),
            None => Ok(selection),
        }
    }

    fn settings(&self, work_dir: &Path, offered: &Resources) -> Settings {
        let flags = self.clone();
        let offered_ports = flags.check_agent_port_range_only.then(|| isolator::ports_in(offered));
        Settings {
            state_dir: work_dir.join("meta"),
            roots_dir: work_dir.join("provisioner"),
            cgroups_hierarchy: flags.cgroups_hierarchy,
            cgroups_root: flags.cgroups_root,
            cgroups_enable_cfs: flags.cgroups_enable_cfs,
            cgroups_limit_swap: flags.cgroups_limit_swap,
            cgroups_cpu_enable_pids_and_tids_count: flags.cgroups_cpu_enable_pids_and_tids_count,
            cgroups_pids_limit: flags.cgroups_pids_limit,
            revocable_cpu_low_priority: flags.revocable_cpu_low_priority,
            sandbox_directory: flags.sandbox_directory,
            host_path_volume_force_creation: flags.host_path_volume_force_creation,
            container_disk_watch_interval: flags.container_disk_watch_interval,
            enforce_container_disk_quota: flags.enforce_container_disk_quota,
            disallow_sharing_agent_pid_namespace: flags.disallow_sharing_agent_pid_namespace,
            disallow_sharing_agent_ipc_namespace: flags.disallow_sharing_agent_ipc_namespace,
            default_container_shm_size: flags.default_container_shm_size,
            effective_capabilities: flags.effective_capabilities,
            bounding_capabilities: flags.bounding_capabilities,
            seccomp_config_dir: flags.seccomp_config_dir,
            seccomp_profile_name: flags.seccomp_profile_name,
            network_cni_config_dir: flags.network_cni_config_dir,
            network_cni_plugins_dir: flags.network_cni_plugins_dir,
            container_ports_watch_interval: flags.container_ports_watch_interval,
            enforce_container_ports: flags.enforce_container_ports,
            allowed_devices: flags.allowed_devices.unwrap_or_default(),
            gpus: None,
            default_container_dns: flags.default_container_dns.unwrap_or_default(),
            container_ports_isolated_range: flags.container_ports_isolated_range.or(offered_ports),
        }
    }
}

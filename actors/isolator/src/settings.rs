//! What the operator has chosen for the isolators. Fields are named after the agent's flags.

use std::path::PathBuf;
use std::time::Duration;

use protocol::resources::Ranges;
use protocol::v1::{CapabilityInfo, DeviceWhitelist};

use crate::gpu::Pool;
pub use crate::network::cni::{DefaultDns, Dns};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Where isolators keep what a restarted agent must know.
    pub state_dir: PathBuf,
    /// The provisioner's. What a container writes to its image lies below it, in `containers/ID/*/upper`.
    pub roots_dir: PathBuf,

    pub cgroups_hierarchy: PathBuf,
    pub cgroups_root: PathBuf,
    pub cgroups_enable_cfs: bool,
    pub cgroups_limit_swap: bool,
    pub cgroups_cpu_enable_pids_and_tids_count: bool,
    pub cgroups_pids_limit: Option<u32>,
    pub revocable_cpu_low_priority: bool,
    pub allowed_devices: DeviceWhitelist,
    pub gpus: Option<Pool>,

    pub sandbox_directory: PathBuf,
    pub host_path_volume_force_creation: Vec<PathBuf>,
    pub container_disk_watch_interval: Duration,
    pub enforce_container_disk_quota: bool,

    pub disallow_sharing_agent_pid_namespace: bool,
    pub disallow_sharing_agent_ipc_namespace: bool,
    /// In bytes.
    pub default_container_shm_size: Option<u64>,

    pub effective_capabilities: Option<CapabilityInfo>,
    pub bounding_capabilities: Option<CapabilityInfo>,
    pub seccomp_config_dir: Option<PathBuf>,
    pub seccomp_profile_name: Option<String>,

    pub network_cni_config_dir: Option<PathBuf>,
    pub network_cni_plugins_dir: Vec<PathBuf>,
    pub default_container_dns: DefaultDns,
    pub container_ports_watch_interval: Duration,
    pub enforce_container_ports: bool,
    /// Other ports are free for all. `None` is every port.
    pub container_ports_isolated_range: Option<Ranges>,
}

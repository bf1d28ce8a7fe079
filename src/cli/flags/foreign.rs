//! Mesos's flags that we do not honour. Each is ignored with a warning, unless that would weaken isolation, security
//! or consistency: then the daemon refuses to start.

pub enum Treatment {
    /// It asks for what happens anyway.
    Satisfied,
    Ignored(&'static str),
    Refused(&'static str),
}

struct Group {
    /// Separated by white space. After each `=`, a value that is satisfied.
    flags: &'static str,
    is_refused: bool,
    reason: &'static str,
}

const fn ignored(reason: &'static str, flags: &'static str) -> Group {
    Group { flags, is_refused: false, reason }
}

const fn refused(reason: &'static str, flags: &'static str) -> Group {
    Group { flags, is_refused: true, reason }
}

const NO_MODULES: &str = "C++ modules and hooks are not supported";

const BOTH: &[Group] = &[
    refused(NO_MODULES, "modules modules_dir hooks master_detector http_authenticators=basic"),
    refused("give the address with --ip", "ip_discovery_command"),
    ignored(
        "it concerns Mesos's own logging or profiling",
        "logbufsecs initialize_driver_logging external_log_file memory_profiling",
    ),
];

const MASTER: &[Group] = &[
    refused("agents that it leaves out would be offered; deactivate them instead", "whitelist=*"),
    refused(
        NO_MODULES,
        "master_contender allocator=hierarchical=HierarchicalDRF authenticators=crammd5 authorizers=local
         http_framework_authenticators=basic",
    ),
    ignored(
        "the registry needs no initialising, and admits agents that it does not know",
        "log_auto_initialize=true registry_strict=false",
    ),
    ignored("offers always go by dominant resource fairness", "role_sorter=drf user_sorter=drf framework_sorter=drf"),
    ignored("the web UI is in the binary", "webui_dir"),
    ignored("it serves the network/port_mapping isolator, which is not supported", "max_executors_per_agent"),
    ignored(
        "offer constraints do not use RE2, and their size has a fixed limit",
        "offer_constraints_re2_max_mem offer_constraints_re2_max_program_size",
    ),
];

const AGENT: &[Group] = &[
    refused(NO_MODULES, "authorizer=local authenticatee=crammd5 secret_resolver container_logger qos_controller resource_estimator"),
    refused("tasks would run without the container that it gives them", "default_container_info"),
    ignored(
        "an agent authenticates as it connects, with the backoff of its registration",
        "authentication_backoff_factor authentication_timeout_min authentication_timeout_max",
    ),
    ignored("command tasks and task groups have no executor process", "launcher_dir http_command_executor"),
    ignored(
        "executors reach the agent only on its port",
        "http_executor_domain_sockets=false domain_socket_location",
    ),
    ignored("a nested container's sandbox goes with its executor's", "gc_non_executor_container_sandboxes=false"),
    ignored("URIs are not fetched through Hadoop", "hadoop_home"),
    ignored(
        "appc images and the docker/volume isolator are not supported",
        "appc_simple_discovery_uri_prefix appc_store_dir docker_volume_checkpoint_dir docker_volume_chown",
    ),
    ignored("an image's entrypoint, variables and working directory always count", "docker_ignore_runtime=false"),
    ignored(
        "the Docker engine is reached through its API, with no docker command and no executor",
        "docker docker_mesos_image",
    ),
    ignored(
        "it configures an isolator that is not in use",
        "agent_subsystems cgroups_net_cls_primary_handle cgroups_net_cls_secondary_handles egress_flow_classifier_parent
         egress_rate_limit_per_container egress_unique_flow_per_container ephemeral_ports_per_container eth0_name lo_name
         network_cni_metrics=true network_cni_root_dir_persist=true network_enable_snmp_statistics
         network_enable_socket_statistics_details network_enable_socket_statistics_summary perf_duration perf_events
         perf_interval volume_gid_range xfs_kill_containers xfs_project_range",
    ),
    ignored("an agent always has all its capabilities", "agent_features"),
    ignored("CSI is not supported", "csi_plugin_config_dir disk_profile_adaptor"),
    ignored("containers on the host's network are not told of an IPv6 address", "ip6 ip6_discovery_command"),
    ignored("oversubscription is not supported", "oversubscribed_resources_interval qos_correction_interval_min"),
    ignored(
        "tasks are not moved to a slice of systemd; they outlive the agent's unit if it has KillMode=process",
        "systemd_enable_support=false systemd_runtime_directory",
    ),
    ignored("a damaged checkpoint always costs only its own task", "strict=false"),
];

fn groups(daemon: &str) -> impl Iterator<Item = &'static Group> + use<> {
    if daemon == "master" { MASTER } else { AGENT }.iter().chain(BOTH)
}

#[cfg(test)]
pub fn names(daemon: &str) -> impl Iterator<Item = &'static str> + use<> {
    groups(daemon).flat_map(|group| group.flags.split_whitespace()).filter_map(|entry| entry.split('=').next())
}

/// The flags that ask for what happens anyway, each with the value that does.
pub fn defaults(daemon: &str) -> impl Iterator<Item = (String, String)> + use<> {
    groups(daemon).flat_map(|group| group.flags.split_whitespace()).filter_map(|entry| {
        let mut parts = entry.split('=').map(str::to_owned);
        parts.next().zip(parts.next())
    })
}

/// `None` for a flag that we honour, or that Mesos does not have either.
pub fn treatment(daemon: &str, flag: &str, value: &str) -> Option<Treatment> {
    let value = if value == "0" { "false" } else { value };
    groups(daemon).find_map(|group| {
        let entry = group.flags.split_whitespace().find(|entry| entry.split('=').next() == Some(flag))?;
        Some(match entry.split_once('=') {
            Some((_, satisfied)) if satisfied.split('=').any(|each| each.eq_ignore_ascii_case(value)) => {
                Treatment::Satisfied
            }
            _ if group.is_refused => Treatment::Refused(group.reason),
            _ => Treatment::Ignored(group.reason),
        })
    })
}

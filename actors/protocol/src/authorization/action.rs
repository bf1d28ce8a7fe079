//! All that an ACL can be about.

/// What the second half of an action's rules names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Objects {
    Names,
    /// `a/%` stands for every role below `a`.
    Roles,
    Paths,
    /// The action is allowed or refused as a whole.
    Nothing,
}

macro_rules! actions {
    ($($action:ident: $list:literal, $key:literal, $objects:ident;)+) => {
        /// Something that a caller wants to do. Each has its own list of rules in `--acls`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Action {
            $($action,)+
        }

        impl Action {
            pub const ALL: &[Self] = &[$(Self::$action,)+];

            /// The key of its list.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$action => $list,)+
                }
            }

            /// The key that stands beside `principals` in each of its rules, and what that names.
            pub(super) fn objects(self) -> (&'static str, Objects) {
                match self {
                    $(Self::$action => ($key, Objects::$objects),)+
                }
            }
        }
    };
}

actions! {
    RegisterFramework: "register_frameworks", "roles", Roles;
    RunTask: "run_tasks", "users", Names;
    TeardownFramework: "teardown_frameworks", "framework_principals", Names;

    Reserve: "reserve_resources", "roles", Roles;
    Unreserve: "unreserve_resources", "reserver_principals", Names;
    CreateVolume: "create_volumes", "roles", Roles;
    DestroyVolume: "destroy_volumes", "creator_principals", Names;
    ResizeVolume: "resize_volumes", "roles", Roles;
    CreateBlockDisk: "create_block_disks", "roles", Roles;
    DestroyBlockDisk: "destroy_block_disks", "roles", Roles;
    CreateMountDisk: "create_mount_disks", "roles", Roles;
    DestroyMountDisk: "destroy_mount_disks", "roles", Roles;
    DestroyRawDisk: "destroy_raw_disks", "roles", Roles;

    GetQuota: "get_quotas", "roles", Roles;
    UpdateQuota: "update_quotas", "roles", Roles;
    UpdateWeight: "update_weights", "roles", Roles;

    ViewRole: "view_roles", "roles", Roles;
    ViewFramework: "view_frameworks", "users", Names;
    ViewTask: "view_tasks", "users", Names;
    ViewExecutor: "view_executors", "users", Names;
    ViewContainer: "view_containers", "users", Names;
    ViewStandaloneContainer: "view_standalone_containers", "users", Nothing;
    ViewResourceProvider: "view_resource_providers", "resource_providers", Nothing;
    ViewFlags: "view_flags", "flags", Nothing;
    GetEndpoint: "get_endpoints", "paths", Paths;
    AccessSandbox: "access_sandboxes", "users", Names;
    AccessLog: "access_mesos_logs", "logs", Nothing;
    SetLogLevel: "set_log_level", "level", Nothing;

    RegisterAgent: "register_agents", "agents", Nothing;
    DrainAgent: "drain_agents", "agents", Nothing;
    DeactivateAgent: "deactivate_agents", "agents", Nothing;
    ReactivateAgent: "reactivate_agents", "agents", Nothing;
    MarkAgentGone: "mark_agents_gone", "agents", Nothing;
    GetMaintenanceSchedule: "get_maintenance_schedules", "machines", Nothing;
    GetMaintenanceStatus: "get_maintenance_statuses", "machines", Nothing;
    UpdateMaintenanceSchedule: "update_maintenance_schedules", "machines", Nothing;
    StartMaintenance: "start_maintenances", "machines", Nothing;
    StopMaintenance: "stop_maintenances", "machines", Nothing;

    LaunchNestedAs: "launch_nested_containers_as_user", "users", Names;
    LaunchNestedUnder: "launch_nested_containers_under_parent_with_user", "users", Names;
    LaunchSessionAs: "launch_nested_container_sessions_as_user", "users", Names;
    LaunchSessionUnder: "launch_nested_container_sessions_under_parent_with_user", "users", Names;
    WaitNested: "wait_nested_containers", "users", Names;
    KillNested: "kill_nested_containers", "users", Names;
    RemoveNested: "remove_nested_containers", "users", Names;
    AttachInput: "attach_containers_input", "users", Names;
    AttachOutput: "attach_containers_output", "users", Names;
    LaunchStandalone: "launch_standalone_containers", "users", Nothing;
    WaitStandalone: "wait_standalone_containers", "users", Nothing;
    KillStandalone: "kill_standalone_containers", "users", Nothing;
    RemoveStandalone: "remove_standalone_containers", "users", Nothing;

    ModifyResourceProviderConfig: "modify_resource_provider_configs", "resource_providers", Nothing;
    MarkResourceProviderGone: "mark_resource_providers_gone", "resource_providers", Nothing;
    PruneImages: "prune_images", "images", Nothing;
}

impl Action {
    /// The key that stands beside `principals` in each of its rules.
    pub fn objects_key(self) -> &'static str {
        self.objects().0
    }

    /// Whether its rules can tell one object from another.
    pub fn has_objects(self) -> bool {
        self.objects().1 != Objects::Nothing
    }
}

/// What a rule of `get_endpoints` can name: Mesos's paths, then ours.
pub const ENDPOINTS: &[&str] = &[
    "/containerizer/debug",
    "/containers",
    "/files/debug",
    "/logging/toggle",
    "/metrics/snapshot",
    "/monitor/statistics",
    "/mesolith/actors",
    "/mesolith/leaks",
    "/mesolith/pulls",
    "/mesolith/trace",
];

//! What a launch must do to a container's first process. It is plain data, which the isolators fill in one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Cgroup;

/// The default changes nothing. There is no `Debug`, because it holds secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    /// The Linux launcher's cgroup, through which every process of the container is found and killed.
    pub leash: Option<Cgroup>,
    /// The cgroups to join besides, which are of version 1. In version 2 the limits are above the leash.
    pub(crate) cgroups: BTreeSet<PathBuf>,
    pub(crate) oom_score_adjustment: Option<u64>,

    /// The first process of the parent container.
    pub parent: Option<u32>,
    /// The parent's namespaces to enter.
    pub(crate) joined: BTreeSet<Namespace>,
    /// The namespaces to make, after that.
    pub(crate) created: BTreeSet<Namespace>,
    pub(crate) hostname: Option<String>,

    /// `None` keeps the root of the mount namespace.
    pub(crate) root: Option<PathBuf>,
    /// Where the container sees its sandbox, if it runs in an image.
    pub sandbox: Option<PathBuf>,
    pub(crate) mounts: Vec<Mount>,
    /// For the `/dev` of a root of its own, beside the usual ones.
    pub(crate) devices: Vec<Device>,
    /// `None` is the sandbox.
    pub working_dir: Option<PathBuf>,

    pub(crate) rlimits: Vec<Rlimit>,
    pub(crate) capabilities: Option<Capabilities>,
    pub(crate) no_new_privileges: bool,
    /// Filters, in the order in which they are installed.
    pub(crate) seccomp: Vec<Vec<Instruction>>,

    /// They count for more than the agent's variables, and for less than the task's own.
    pub environment: BTreeMap<String, String>,
    pub(crate) entrypoint: Vec<String>,
    pub(crate) default_arguments: Vec<String>,
}

impl Setup {
    /// The whole of `argv` for a command that names no program, and `None` if its image names none either.
    pub fn default_command(&self, arguments: &[String]) -> Option<Vec<String>> {
        let arguments = if arguments.is_empty() { &self.default_arguments } else { arguments };
        (!self.entrypoint.is_empty()).then(|| [&self.entrypoint, arguments].concat())
    }

    /// Whether the process stays in its supervisor's cgroups and namespaces, and under no filter.
    pub fn is_plain(&self) -> bool {
        let Self { leash, cgroups, joined, created, seccomp, .. } = self;
        leash.is_none() && cgroups.is_empty() && joined.is_empty() && created.is_empty() && seccomp.is_empty()
    }

    /// It gives the container a mount namespace, so that the host never sees the mount.
    pub(crate) fn mount(&mut self, mount: Mount) {
        self.created.insert(Namespace::Mount);
        self.mounts.push(mount);
    }

    pub(crate) fn has_own_mounts(&self) -> bool {
        self.created.contains(&Namespace::Mount)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Namespace {
    Mount,
    Pid,
    Ipc,
    Network,
    Uts,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mount {
    pub source: Source,
    /// An absolute path, as the container sees it.
    pub target: PathBuf,
    pub is_read_only: bool,
}

impl Mount {
    pub fn writable(source: Source, target: impl AsRef<Path>) -> Self {
        Self { source, target: target.as_ref().to_owned(), is_read_only: false }
    }

    pub fn read_only(source: Source, target: impl AsRef<Path>) -> Self {
        Self { is_read_only: true, ..Self::writable(source, target) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Source {
    /// A file or folder of the host, with all that is mounted below it.
    Host(PathBuf),
    /// Likewise, and what the container mounts there reaches the host.
    Bidirectional(PathBuf),
    /// A host path on which tasks can write. It has no symbolic link, and is refused if it gets one.
    Exact(PathBuf),
    /// A path as the parent container sees it.
    Parent(PathBuf),
    /// A new filesystem of the kernel's. Each option is a name, or `name=value`.
    Filesystem { kind: String, options: Vec<String> },
    /// A file that is only ever in memory, and belongs to the sandbox's owner.
    Secret(#[serde(with = "serde_bytes")] Vec<u8>),
}

impl Source {
    pub fn filesystem(kind: &str, options: &str) -> Self {
        Self::Filesystem { kind: kind.to_owned(), options: options.split_terminator(',').map(str::to_owned).collect() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Device {
    pub path: PathBuf,
    /// Its type and permissions.
    pub mode: u32,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rlimit {
    /// A `RLimitInfo.RLimit.Type`.
    pub kind: i32,
    /// The soft limit and the hard one. `None` is unlimited.
    pub bounds: Option<(u64, u64)>,
}

/// Sets of capabilities, with a bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Capabilities {
    pub bounding: u64,
    /// `None` leaves a task with what its user has by nature.
    pub effective: Option<u64>,
}

/// One of classic BPF: its code, the jumps if true and if false, and its constant.
pub(crate) type Instruction = (u16, u8, u8, u32);

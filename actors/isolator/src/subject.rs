//! What isolators are told of a container.

use std::collections::BTreeMap;
use std::path::PathBuf;

use protocol::{ContainerId, Resources, v1};

#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub id: ContainerId,
    /// What it is guaranteed, with the allowance for an executor and with what its nested containers have.
    pub resources: Resources,
    pub limits: Limits,
    /// On the host. Whatever an isolator makes in it belongs to its owner, who is the container's user.
    pub sandbox: PathBuf,
    pub info: Option<Box<v1::ContainerInfo>>,
    /// A debug container is nested, and has its parent's namespaces, root and cgroups.
    pub is_debug: bool,
    /// The persistent volumes that the agent has linked into the sandbox.
    pub volumes: Vec<PersistentVolume>,
}

/// How far a container may go beyond its resources. A limit may be infinite, and with none the resources are the limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub cpus: Option<f64>,
    /// In megabytes.
    pub mem: Option<f64>,
}

impl Limits {
    /// The limits of a container that has `total` in all, given the resources and `limits` of each of its tasks.
    pub fn of<'a>(
        total: &Resources,
        tasks: impl IntoIterator<Item = (&'a Resources, &'a BTreeMap<String, f64>)>,
    ) -> Self {
        let mut limits = Self::default();
        for (requested, own) in tasks {
            for (name, limit) in [("cpus", &mut limits.cpus), ("mem", &mut limits.mem)] {
                if let Some(own) = own.get(name) {
                    *limit.get_or_insert(total.amount(name).to_f64()) += own - requested.amount(name).to_f64();
                }
            }
        }
        limits
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PersistentVolume {
    /// Where its data lies on the host.
    pub folder: PathBuf,
    /// Where its link is, relative to the sandbox.
    pub path: PathBuf,
    pub is_read_only: bool,
}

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
    /// Its own image. The containerizer fills this in for `prepare`, once it has been provisioned.
    pub image: Option<Image>,
    /// Likewise, the root of each volume that is an image, in order.
    pub image_volumes: Vec<PathBuf>,
}

impl Subject {
    /// Whether it asks for the Docker containerizer.
    pub fn is_docker(&self) -> bool {
        self.info.as_ref().is_some_and(|info| info.r#type() == v1::container_info::Type::Docker)
    }

    pub(crate) fn linux(&self) -> Option<&v1::LinuxInfo> {
        self.info.as_ref()?.linux_info.as_ref()
    }

    pub(crate) fn is_nested(&self) -> bool {
        self.id.parent().is_some()
    }

    /// Otherwise it counts against the limits of its parent.
    pub(crate) fn has_own_cgroups(&self) -> bool {
        !self.is_nested() || !self.is_debug && self.linux().is_some_and(|linux| !linux.share_cgroups())
    }
}

/// The container itself, then its parent, and so on.
pub(crate) fn lineage(container: &ContainerId) -> impl Iterator<Item = ContainerId> + use<> {
    std::iter::successors(Some(container.clone()), ContainerId::parent)
}

/// A provisioned root filesystem, and how its author meant it to be run.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub root: PathBuf,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub working_dir: Option<PathBuf>,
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

#[cfg(test)]
impl Subject {
    /// A container whose `ContainerInfo` has these JSON members.
    pub(crate) fn asking(id: &str, members: &str) -> Self {
        let comma = if members.is_empty() { "" } else { "," };
        let info = protocol::wire::parse_json(&format!(r#"{{"type": "MESOS"{comma} {members}}}"#)).unwrap();
        Self { id: id.into(), sandbox: "/sandbox".into(), info: Some(Box::new(info)), ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_with_no_limit_adds_its_request_to_the_containers() {
        let (total, each) = ("cpus:2.5;mem:300".parse().unwrap(), "cpus:1;mem:100".parse().unwrap());
        let (none, some) = (BTreeMap::new(), BTreeMap::from([("cpus".into(), 4.0), ("mem".into(), f64::INFINITY)]));
        assert_eq!(Limits::of(&total, [(&each, &none)]), Limits::default());
        let limits = Limits::of(&total, [(&each, &none), (&each, &some)]);
        assert_eq!(limits, Limits { cpus: Some(5.5), mem: Some(f64::INFINITY) });
    }
}

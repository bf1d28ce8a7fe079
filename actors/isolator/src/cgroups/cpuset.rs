//! `cgroups/cpuset`: keeps containers on the processors and memory nodes that the agent's root cgroup has.

use super::{Allotment, Cgroup, Controlled, Controller, Hierarchy, leash};
use crate::Result;
use crate::catalogue::Kind;

pub const KIND: Kind =
    Kind::new("cgroups/cpuset", |settings| Controlled::boxed(settings, Cpuset)).brings(&[leash::NAME]);

struct Cpuset;

impl Controller for Cpuset {
    const LEGACY: &str = "cpuset";
    const UNIFIED: Option<&str> = Some("cpuset");

    /// An empty set means the parent's in version 2, but in version 1 that no process may join.
    fn start(&self, hierarchy: &Hierarchy, cgroup: &Cgroup, _: &Allotment) -> Result<()> {
        if cgroup.is_unified() {
            return Ok(());
        }
        for [parent, child] in hierarchy.way_to(cgroup).array_windows() {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if child.read(file)?.trim().is_empty() {
                    child.write(file, parent.read(file)?.trim())?;
                }
            }
        }
        Ok(())
    }
}

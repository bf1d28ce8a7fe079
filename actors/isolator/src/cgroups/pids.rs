//! `cgroups/pids`: counts a container's threads, and holds them to `--cgroups_pids_limit`.

use protocol::v1::ResourceStatistics;

use super::{Allotment, Cgroup, Controlled, Controller, leash};
use crate::Result;
use crate::catalogue::Kind;

pub const KIND: Kind =
    Kind::new("cgroups/pids", |settings| Controlled::boxed(settings, Pids { limit: settings.cgroups_pids_limit }))
        .brings(&[leash::NAME]);

struct Pids {
    limit: Option<u32>,
}

impl Controller for Pids {
    const LEGACY: &str = "pids";
    const UNIFIED: Option<&str> = Some("pids");

    fn resize(&self, cgroup: &Cgroup, _: &Allotment) -> Result<()> {
        self.limit.map_or(Ok(()), |limit| cgroup.write("pids.max", limit))
    }

    fn measure(&self, cgroup: &Cgroup, _: &Allotment) -> Result<ResourceStatistics> {
        let threads = cgroup.number("pids.current")?.and_then(|count| count.try_into().ok());
        Ok(ResourceStatistics { threads, ..ResourceStatistics::default() })
    }
}

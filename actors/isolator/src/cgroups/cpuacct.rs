//! The processor time that a container has used. It comes with `cgroups/cpu`, but in version 1 may be mounted apart.

use protocol::v1::ResourceStatistics;

use super::{Allotment, Cgroup, Controlled, Controller, leash};
use crate::Result;
use crate::catalogue::Kind;

pub const KIND: Kind = Kind::new("cgroups/cpuacct", |settings| {
    Controlled::boxed(settings, Accounting { counts_processes: settings.cgroups_cpu_enable_pids_and_tids_count })
})
.brings(&[leash::NAME]);

struct Accounting {
    counts_processes: bool,
}

impl Controller for Accounting {
    const LEGACY: &str = "cpuacct";
    const UNIFIED: Option<&str> = None;

    fn measure(&self, cgroup: &Cgroup, _: &Allotment) -> Result<ResourceStatistics> {
        let count = |file| -> Result<_> {
            Ok(if self.counts_processes { cgroup.members(file)?.len().try_into().ok() } else { None })
        };
        Ok(ResourceStatistics {
            processes: count("cgroup.procs")?,
            threads: count(cgroup.pick("tasks", "cgroup.threads"))?,
            ..times(cgroup)?
        })
    }
}

pub(super) fn times(cgroup: &Cgroup) -> Result<ResourceStatistics> {
    let stat = cgroup.table(cgroup.pick("cpuacct.stat", "cpu.stat"))?;
    let per_second = cgroup.pick(procfs::ticks_per_second() as f64, 1e6);
    let seconds = |name| stat.get(name).map(|time| *time as f64 / per_second);
    Ok(ResourceStatistics {
        cpus_user_time_secs: seconds(cgroup.pick("user", "user_usec")),
        cpus_system_time_secs: seconds(cgroup.pick("system", "system_usec")),
        ..ResourceStatistics::default()
    })
}

//! `cgroups/cpu`: a share of the processors by `cpus`, and a quota by the task's limit or `--cgroups_enable_cfs`.

use std::io::ErrorKind;

use protocol::v1::ResourceStatistics;

use super::{Allotment, Cgroup, Controlled, Controller, leash, units};
use crate::Result;
use crate::catalogue::Kind;
use crate::error::unless_absent;

pub const KIND: Kind = Kind::new("cgroups/cpu", |settings| {
    let (has_quotas, demotes_revocable) = (settings.cgroups_enable_cfs, settings.revocable_cpu_low_priority);
    Controlled::boxed(settings, Cpu { has_quotas, demotes_revocable })
})
.brings(&[leash::NAME, "cgroups/cpuacct"]);

/// In microseconds. It is the kernel's default.
const PERIOD: u32 = 100_000;
const LEAST_QUOTA: u64 = 1000;
/// Beyond this the kernel would refuse a quota, and no host could use it up.
const MOST_CPUS: f64 = 1e6;

struct Cpu {
    has_quotas: bool,
    demotes_revocable: bool,
}

impl Cpu {
    fn limit(&self, Allotment { resources, limits }: &Allotment) -> Option<f64> {
        limits.cpus.or(self.has_quotas.then(|| resources.amount("cpus").to_f64()))
    }
}

impl Controller for Cpu {
    const LEGACY: &str = "cpu";
    const UNIFIED: Option<&str> = Some("cpu");

    fn resize(&self, cgroup: &Cgroup, allotment: &Allotment) -> Result<()> {
        let cpus = allotment.resources.amount("cpus").to_f64();
        let is_demoted =
            self.demotes_revocable && allotment.resources.any(|kind| kind.revocable && kind.name == "cpus");
        let quota = self.limit(allotment).filter(|limit| *limit < MOST_CPUS);
        let quota = quota.map(|limit| units(limit, PERIOD).max(LEAST_QUOTA).to_string());
        if cgroup.is_unified() {
            cgroup.write("cpu.weight", units(cpus, if is_demoted { 1 } else { 100 }).clamp(1, 10_000))?;
            cgroup.write("cpu.max", format_args!("{} {PERIOD}", quota.as_deref().unwrap_or("max")))
        } else {
            cgroup.write("cpu.shares", units(cpus, if is_demoted { 10 } else { 1024 }).clamp(2, 1 << 18))?;
            match cgroup.write("cpu.cfs_quota_us", quota.as_deref().unwrap_or("-1")) {
                // No quota may be below a child's. That child is on its way out, and its end brings another update.
                Err(error) if error.cause.kind() == ErrorKind::InvalidInput && cgroup.family()?.len() > 2 => Ok(()),
                written => written,
            }
        }
    }

    /// The kernel holds a removed cgroup's quota against its parent's for a while longer.
    fn stop(&self, cgroup: &Cgroup) -> Result<()> {
        unless_absent(cgroup.write("cpu.cfs_quota_us", -1))
    }

    fn measure(&self, cgroup: &Cgroup, allotment: &Allotment) -> Result<ResourceStatistics> {
        let cpus_soft_limit = Some(allotment.resources.amount("cpus").to_f64());
        let share = ResourceStatistics { cpus_soft_limit, ..ResourceStatistics::default() };
        let Some(limit) = self.limit(allotment) else { return Ok(share) };
        let all_cpus = || std::thread::available_parallelism().ok().map(|count| count.get() as f64);
        let cpus_limit = if limit.is_finite() { Some(limit) } else { all_cpus() };
        Ok(ResourceStatistics { cpus_limit, cpus_soft_limit, ..throttling(cgroup)? })
    }
}

pub(super) fn throttling(cgroup: &Cgroup) -> Result<ResourceStatistics> {
    let stat = cgroup.table("cpu.stat")?;
    let count = |name| stat.get(name).map(|count| u32::try_from(*count).unwrap_or(u32::MAX));
    let (throttled, per_second) = cgroup.pick(("throttled_time", 1e9), ("throttled_usec", 1e6));
    Ok(ResourceStatistics {
        cpus_nr_periods: count("nr_periods"),
        cpus_nr_throttled: count("nr_throttled"),
        cpus_throttled_time_secs: stat.get(throttled).map(|time| *time as f64 / per_second),
        ..ResourceStatistics::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_counts_for_more_than_the_flag() {
        const FILES: [&str; 4] = ["cpu.shares", "cpu.cfs_quota_us", "cpu.weight", "cpu.max"];
        for (has_quotas, resources, limit, expected) in [
            (false, "cpus:0.5", None, ["512", "-1", "50", "max 100000"]),
            (true, "cpus:0.5", None, ["512", "50000", "50", "50000 100000"]),
            (true, "cpus:0.001", None, ["2", "1000", "1", "1000 100000"]),
            (false, "cpus:0.5", Some(2.0), ["512", "200000", "50", "200000 100000"]),
            (true, "cpus:500", Some(f64::INFINITY), ["262144", "-1", "10000", "max 100000"]),
        ] {
            let written = FILES.map(|file| {
                let (_folder, cgroup) = Cgroup::fake(FILES[2..].contains(&file), &FILES.map(|file| (file, "")));
                let cpu = Cpu { has_quotas, demotes_revocable: true };
                cpu.resize(&cgroup, &Allotment::of(resources, limit, None)).and_then(|()| cgroup.read(file)).unwrap()
            });
            assert_eq!(written, expected);
        }
    }
}

//! `cgroups/mem`: holds a container to its memory, and raises a limitation when it runs out.

use futures::FutureExt;
use process::{Map, Recipient};
use protocol::ContainerId;
use protocol::v1::ResourceStatistics;

use super::oom::Watch;
use super::{Allotment, Cgroup, Controlled, Controller, Hierarchy, leash, units};
use crate::catalogue::Kind;
use crate::error::cannot;
use crate::{Isolation, Limitation, Result, Settings, Setup, Step, Subject};

pub const KIND: Kind = Kind::new("cgroups/mem", create).brings(&[leash::NAME]);

pub const MEGABYTE: u32 = 1 << 20;
/// Less than this is hardly enough to start a program.
const LEAST: u64 = 32 << 20;
/// Version 1 shows no limit as a number above this.
const UNLIMITED: u64 = 1 << 62;

struct Memory {
    limits_swap: bool,
    /// In bytes.
    on_host: u64,
}

impl Allotment {
    fn guaranteed_bytes(&self) -> u64 {
        units(self.resources.amount("mem").to_f64(), MEGABYTE).clamp(LEAST, UNLIMITED)
    }

    /// `None` is unlimited.
    fn most_bytes(&self) -> Option<u64> {
        let most = self.limits.mem.map_or(self.guaranteed_bytes(), |limit| units(limit, MEGABYTE).max(LEAST));
        (most < UNLIMITED).then_some(most)
    }
}

impl Cgroup {
    /// `None` is unlimited.
    pub(super) fn memory_limit(&self) -> Result<Option<u64>> {
        Ok(self.number(self.pick("memory.limit_in_bytes", "memory.max"))?.filter(|limit| *limit < UNLIMITED))
    }
}

impl Memory {
    /// Version 1 refuses a limit on memory and swap that is below the one on memory, so the order matters.
    fn limit(&self, cgroup: &Cgroup, bytes: Option<u64>, is_raise: bool) -> Result<()> {
        let limit = bytes.map_or(cgroup.pick("-1", "max").to_owned(), |bytes| bytes.to_string());
        let memory = || cgroup.write(cgroup.pick("memory.limit_in_bytes", "memory.max"), &limit);
        let (swap_file, swap_limit) = cgroup.pick(("memory.memsw.limit_in_bytes", &*limit), ("memory.swap.max", "0"));
        let swap = || if self.limits_swap { cgroup.write(swap_file, swap_limit) } else { Ok(()) };
        if is_raise { swap().and_then(|()| memory()) } else { memory().and_then(|()| swap()) }
    }

    fn guarantee(cgroup: &Cgroup, allotment: &Allotment) -> Result<()> {
        cgroup.write(cgroup.pick("memory.soft_limit_in_bytes", "memory.low"), allotment.guaranteed_bytes())
    }
}

impl Controller for Memory {
    const LEGACY: &str = "memory";
    const UNIFIED: Option<&str> = Some("memory");

    fn start(&self, _: &Hierarchy, cgroup: &Cgroup, allotment: &Allotment) -> Result<()> {
        Self::guarantee(cgroup, allotment)?;
        self.limit(cgroup, allotment.most_bytes(), false)
    }

    /// The limit is never lowered: the kernel would answer by killing whichever task is left.
    fn resize(&self, cgroup: &Cgroup, allotment: &Allotment) -> Result<()> {
        Self::guarantee(cgroup, allotment)?;
        let wanted = allotment.most_bytes();
        let is_raise = cgroup.memory_limit()?.is_some_and(|now| wanted.is_none_or(|wanted| wanted > now));
        if is_raise { self.limit(cgroup, wanted, true) } else { Ok(()) }
    }

    fn measure(&self, cgroup: &Cgroup, allotment: &Allotment) -> Result<ResourceStatistics> {
        let stat = cgroup.table("memory.stat")?;
        let figure = |legacy, unified| stat.get(cgroup.pick(legacy, unified)).copied();
        let total = cgroup.number(cgroup.pick("memory.usage_in_bytes", "memory.current"))?;
        let (swap, kernel) = if cgroup.is_unified() {
            (cgroup.number("memory.swap.current")?, stat.get("kernel").copied())
        } else {
            (stat.get("total_swap").copied(), cgroup.number("memory.kmem.usage_in_bytes")?)
        };
        Ok(ResourceStatistics {
            mem_limit_bytes: allotment.most_bytes().is_none().then_some(self.on_host),
            mem_total_bytes: total,
            mem_total_memsw_bytes: total.filter(|_| self.limits_swap).map(|total| total + swap.unwrap_or_default()),
            mem_kmem_usage_bytes: kernel,
            mem_swap_bytes: swap,
            mem_rss_bytes: figure("total_rss", "anon"),
            mem_anon_bytes: figure("total_rss", "anon"),
            mem_cache_bytes: figure("total_cache", "file"),
            mem_file_bytes: figure("total_cache", "file"),
            mem_mapped_file_bytes: figure("total_mapped_file", "file_mapped"),
            mem_unevictable_bytes: figure("total_unevictable", "unevictable"),
            ..ResourceStatistics::default()
        })
    }
}

/// The controller, and a watch on each cgroup that it has.
struct Watched {
    memory: Controlled<Memory>,
    watches: Map<ContainerId, Watch>,
    alarm: Recipient<Limitation>,
}

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    let host = rustix::system::sysinfo();
    let on_host = host.totalram as u64 * u64::from(host.mem_unit);
    let memory = Controlled::new(settings, Memory { limits_swap: settings.cgroups_limit_swap, on_host })?;
    if settings.cgroups_limit_swap {
        let root = memory.hierarchy.root();
        let file = root.open(root.pick("memory.memsw.limit_in_bytes", "memory.swap.max"));
        file.map_err(cannot("honour --cgroups_limit_swap"))?;
    }
    Ok(Box::new(Watched { memory, watches: Map::default(), alarm: Recipient::new(drop) }))
}

impl Watched {
    fn watch(&mut self, container: &ContainerId) {
        if self.memory.owners.contains_key(container) {
            let watch = Watch::start(container.clone(), self.memory.hierarchy.of(container), self.alarm.clone());
            self.watches.insert(container.clone(), watch);
        }
    }
}

impl Isolation for Watched {
    fn recover(&mut self, running: &[(Subject, u32)], alarm: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        let held = self.memory.recover(running, alarm.clone());
        self.alarm = alarm;
        running.iter().for_each(|(container, _)| self.watch(&container.id));
        held
    }

    /// When the host itself runs out, those who may go beyond their guarantee are killed first, the smallest foremost.
    fn prepare(&mut self, container: &Subject, mut setup: Setup) -> Step<Setup> {
        let allotment = Allotment::from(container);
        let guaranteed = allotment.guaranteed_bytes();
        if container.has_own_cgroups() && allotment.most_bytes() != Some(guaranteed) {
            let thousandths = guaranteed.saturating_mul(1000) / self.memory.controller.on_host.max(1);
            setup.oom_score_adjustment = Some(1000_u64.saturating_sub(thousandths));
        }
        self.memory.prepare(container, setup)
    }

    fn isolate(&mut self, container: &ContainerId, _: u32) -> Step<()> {
        self.watch(container);
        crate::done(())
    }

    fn update(&mut self, container: &Subject) -> Step<()> {
        self.memory.update(container)
    }

    fn usage(&mut self, container: &ContainerId) -> Step<ResourceStatistics> {
        self.memory.usage(container)
    }

    /// The death of the victim can be heard of before its cause, so the cgroup is asked once more before it goes.
    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        let last_look = self.memory.owner_of(container).and_then(|owner| self.watches.get(&owner)).map(Watch::look);
        self.watches.swap_remove(container);
        let removal = self.memory.cleanup(container);
        futures::future::OptionFuture::from(last_look).then(|_| removal).boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_rises_but_never_falls() {
        let (_folder, cgroup) = Cgroup::fake(true, &[("memory.max", "67108864\n"), ("memory.low", "")]);
        let after = |resources, limit| {
            let memory = Memory { limits_swap: false, on_host: 0 };
            memory.resize(&cgroup, &Allotment::of(resources, None, limit)).unwrap();
            ["memory.low", "memory.max"].map(|file| cgroup.number(file).unwrap().map(|bytes| bytes >> 20))
        };
        assert_eq!(after("mem:128", None), [Some(128), Some(128)]);
        assert_eq!(after("mem:1", None), [Some(32), Some(128)]);
        assert_eq!(after("mem:64", Some(256.0)), [Some(64), Some(256)]);
        assert_eq!(after("mem:64", Some(f64::INFINITY)), [Some(64), None]);
        assert_eq!(after("mem:64", None), [Some(64), None]);
    }
}

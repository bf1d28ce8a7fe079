//! `posix/cpu` and `posix/mem`. They limit nothing, but measure what a container's processes use.

use futures::FutureExt;
use process::{Map, Recipient};
use procfs::process::{Process, Stat};
use protocol::ContainerId;
use protocol::v1::ResourceStatistics;

use crate::catalogue::Kind;
use crate::{Isolation, Limitation, Step, Subject, done};

pub const CPU: Kind = Kind::new("posix/cpu", |_| Ok(Box::new(Meter::new(cpu))));
pub const MEM: Kind = Kind::new("posix/mem", |_| Ok(Box::new(Meter::new(memory))));

type Measure = fn(&[Stat]) -> ResourceStatistics;

struct Meter {
    measure: Measure,
    first_processes: Map<ContainerId, u32>,
}

impl Meter {
    fn new(measure: Measure) -> Self {
        Self { measure, first_processes: Map::default() }
    }
}

impl Isolation for Meter {
    fn recover(&mut self, running: &[(Subject, u32)], _: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        self.first_processes.extend(running.iter().map(|(container, pid)| (container.id.clone(), *pid)));
        done(Vec::new())
    }

    fn isolate(&mut self, container: &ContainerId, pid: u32) -> Step<()> {
        self.first_processes.insert(container.clone(), pid);
        done(())
    }

    fn usage(&mut self, container: &ContainerId) -> Step<ResourceStatistics> {
        let (measure, first) = (self.measure, self.first_processes.get(container).copied());
        process::blocking(move || Ok(measure(&first.map(processes).unwrap_or_default()))).boxed_local()
    }

    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        self.first_processes.swap_remove(container);
        done(())
    }
}

/// Children that have been waited for count too, so that the figures do not fall when one ends.
fn cpu(processes: &[Stat]) -> ResourceStatistics {
    let seconds =
        |ticks: fn(&Stat) -> f64| Some(processes.iter().map(ticks).sum::<f64>() / procfs::ticks_per_second() as f64);
    ResourceStatistics {
        cpus_user_time_secs: seconds(|stat| stat.utime as f64 + stat.cutime as f64),
        cpus_system_time_secs: seconds(|stat| stat.stime as f64 + stat.cstime as f64),
        processes: processes.len().try_into().ok(),
        threads: processes.iter().map(|stat| stat.num_threads).sum::<i64>().try_into().ok(),
        ..ResourceStatistics::default()
    }
}

fn memory(processes: &[Stat]) -> ResourceStatistics {
    let pages: u64 = processes.iter().map(|stat| stat.rss).sum();
    ResourceStatistics { mem_rss_bytes: Some(pages * procfs::page_size()), ..ResourceStatistics::default() }
}

/// All below the first process's parent. That is the supervisor, which adopts the container's orphans.
fn processes(first: u32) -> Vec<Stat> {
    let supervisor = Process::new(first.cast_signed()).and_then(|first| first.stat()).ok().map(|stat| stat.ppid);
    let mut found: Vec<Stat> = supervisor.filter(|pid| *pid > 1).map(children).unwrap_or_default();
    let mut visited = 0;
    while let Some(parent) = found.get(visited) {
        found.extend(children(parent.pid));
        visited += 1;
    }
    found
}

/// A process that ends while we look is left out.
fn children(parent: i32) -> Vec<Stat> {
    let threads = Process::new(parent).and_then(|parent| parent.tasks()).into_iter().flatten().flatten();
    let pids = threads.flat_map(|thread| thread.children().unwrap_or_default());
    pids.filter_map(|pid| Process::new(pid.cast_signed()).and_then(|child| child.stat()).ok()).collect()
}

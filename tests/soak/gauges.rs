//! Each daemon's memory, descriptors and disk over time, and whether they end flat.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use procfs::process::Process;

use crate::Result;
use crate::site::{Site, below, with_nursery};

struct Gauge {
    name: &'static str,
    /// How much it may rise by chance, beside [`TOLERANCE`].
    noise: u64,
}

const GAUGES: [Gauge; 3] = [
    Gauge { name: "memory (KiB)", noise: 512 },
    Gauge { name: "descriptors", noise: 4 },
    Gauge { name: "disk (KiB)", noise: 256 },
];
/// In percent.
const TOLERANCE: u64 = 5;

type Series = Vec<(Duration, [u64; 3])>;

pub struct Gauges {
    series: BTreeMap<&'static str, Series>,
    file: Option<File>,
}

impl Gauges {
    pub fn new(path: Option<&Path>) -> Result<Self> {
        let mut file = path.map(File::create).transpose()?;
        let names = GAUGES.map(|gauge| gauge.name).join(",");
        file.iter_mut().try_for_each(|file| writeln!(file, "seconds,daemon,{names}"))?;
        Ok(Self { series: BTreeMap::new(), file })
    }

    pub fn sample(&mut self, site: &Site, at: Duration) -> Result {
        for daemon in site.daemons() {
            let Some(pid) = daemon.pid()? else { continue };
            let (mut memory, mut descriptors) = (0, 0);
            for process in with_nursery(pid).into_iter().map(Process::new) {
                let process = process?;
                let status = process.status()?;
                // The binary's own pages come and go with the host's page cache.
                memory += status.rssanon.unwrap_or_default() + status.vmswap.unwrap_or_default();
                descriptors += process.fd_count()? as u64;
            }
            let blocks =
                below(&daemon.work_dir).into_iter().filter_map(|it| Some(it.symlink_metadata().ok()?.blocks()));
            let disk = blocks.sum::<u64>() / 2;
            self.series.entry(daemon.name).or_default().push((at, [memory, descriptors, disk]));
            if let Some(file) = &mut self.file {
                writeln!(file, "{},{},{memory},{descriptors},{disk}", at.as_secs(), daemon.name)?;
            }
        }
        Ok(())
    }

    /// Prints the levels just after halfway and at the end, and returns what has grown.
    pub fn judge(&self, length: Duration) -> Vec<String> {
        let mut faults = Vec::new();
        println!("{:10}{:14}{:>10}{:>10}", "", "", "halfway", "end");
        for (daemon, series) in &self.series {
            for (index, gauge) in GAUGES.iter().enumerate() {
                let (before, after) = levels(series, index, length);
                println!("{daemon:10}{:14}{before:10}{after:10}", gauge.name);
                if gauge.has_grown(before, after) {
                    faults.push(format!("{daemon}: {} grew from {before} to {after}", gauge.name));
                }
            }
        }
        faults
    }
}

impl Gauge {
    fn has_grown(&self, before: u64, after: u64) -> bool {
        after > before + before * TOLERANCE / 100 + self.noise
    }
}

/// The lower quartiles of the fourth sixth of the run, and of the last: running tasks raise the peaks, a leak the floor.
fn levels(series: &Series, index: usize, length: Duration) -> (u64, u64) {
    let level = |sixth: u32| {
        let window = length * (sixth - 1) / 6..length * sixth / 6;
        let mut values = Vec::from_iter(series.iter().filter(|(at, _)| window.contains(at)).map(|(_, all)| all[index]));
        values.sort_unstable();
        values.get(values.len() / 4).copied().unwrap_or_default()
    };
    (level(4), level(6))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grows(descriptors: impl Fn(u64) -> u64) -> bool {
        let series = (0..1800).map(|second| (Duration::from_secs(second), [0, descriptors(second), 0])).collect();
        let (before, after) = levels(&series, 1, Duration::from_secs(1800));
        GAUGES[1].has_grown(before, after)
    }

    #[test]
    fn a_slow_leak_is_growth_but_warming_up_and_peaks_are_not() {
        assert!(grows(|second| 20 + second / 60));
        assert!(!grows(|second| 20 + second.min(800) / 10));
        assert!(!grows(|second| 20 + second % 2 * second));
    }
}

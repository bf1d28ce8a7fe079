//! What a container uses whose cgroups somebody else has made. They are found through one of its processes.

use std::fs;
use std::path::Path;

use procfs::process::MountInfo;
use protocol::v1::ResourceStatistics;

use super::{Cgroup, cpu, cpuacct};
use crate::Result;
use crate::error::{at_path, refusal};

/// It blocks. `proc` is where that filesystem is mounted.
pub fn measure_by_pid(proc: &Path, pid: u32, with_throttling: bool) -> Result<ResourceStatistics> {
    let read = |file: &Path| fs::read_to_string(file).map_err(at_path("read", file));
    let (memberships, mounts) = (read(&proc.join(format!("{pid}/cgroup")))?, read(&proc.join("self/mountinfo"))?);
    let mounts: Vec<_> = mounts.lines().filter_map(|line| MountInfo::from_line(line).ok()).collect();
    let measure = |subsystem: &str, figures: &dyn Fn(&Cgroup) -> Result<ResourceStatistics>| {
        let measured = locate(subsystem, &memberships, &mounts).and_then(|cgroup| figures(&cgroup));
        measured.map_err(|error| refusal(format!("the '{subsystem}' subsystem"), error))
    };
    let times = measure("cpuacct", &cpuacct::times)?;
    let memory = measure("memory", &|cgroup| {
        let mem_rss_bytes = cgroup.table("memory.stat")?.get(cgroup.pick("total_rss", "anon")).copied();
        Ok(ResourceStatistics { mem_rss_bytes, ..ResourceStatistics::default() })
    })?;
    let throttling = with_throttling.then(|| measure("cpu", &cpu::throttling)).transpose()?;
    Ok(ResourceStatistics {
        cpus_user_time_secs: times.cpus_user_time_secs,
        cpus_system_time_secs: times.cpus_system_time_secs,
        mem_rss_bytes: memory.mem_rss_bytes,
        ..throttling.unwrap_or_default()
    })
}

/// Version 1 if it has the subsystem, and otherwise version 2, whose line names none.
fn locate(subsystem: &str, memberships: &str, mounts: &[MountInfo]) -> Result<Cgroup> {
    let path_under = |name: &str| {
        let mut lines = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        lines.find(|(names, _)| names.split(',').any(|each| each == name)).map(|(_, path)| Path::new(path))
    };
    let found = path_under(subsystem).map(|path| (path, false)).or_else(|| Some((path_under("")?, true)));
    // The root's figures are the whole host's. A process is there only on its way out.
    let (path, is_unified) = found
        .filter(|(path, _)| path.parent().is_some())
        .ok_or_else(|| refusal("the process", "it has no cgroup of its own"))?;
    let has_it = |mount: &&MountInfo| match &*mount.fs_type {
        "cgroup" => !is_unified && mount.super_options.contains_key(subsystem),
        kind => is_unified && kind == "cgroup2",
    };
    let below = |mount: &MountInfo| Some(mount.mount_point.join(path.strip_prefix(&mount.root).ok()?));
    let folder = mounts.iter().filter(has_it).find_map(below).ok_or_else(|| refusal("its hierarchy", "not mounted"))?;
    Ok(Cgroup::found_at(folder, is_unified))
}

#[cfg(test)]
mod tests {
    use super::*;

    const APART: &str = "3:cpu:/d/c\n2:cpuacct:/d/c\n1:memory:/d/c\n0::/";
    const CPU: &str = "nr_periods 7\nnr_throttled 3\nthrottled_time 2500000000";

    /// Each hierarchy is mounted in a folder that has its name.
    fn measure(memberships: &str, files: &[(&str, &str)], with_throttling: bool) -> Result<[Option<f64>; 5], String> {
        let (folder, _) = Cgroup::fake(false, &[files, &[("9/cgroup", memberships), ("self/mountinfo", "")]].concat());
        let mount = |name: &str| {
            let (place, kind) = (folder.path().join(name), if name == "v2" { "cgroup2" } else { "cgroup" });
            format!("1 1 0:1 / {} rw - {kind} none rw,{name}\n", place.display())
        };
        let mounts: String = files.iter().filter_map(|(file, _)| file.split('/').next()).map(mount).collect();
        fs::write(folder.path().join("self/mountinfo"), mounts).unwrap();
        let all = measure_by_pid(folder.path(), 9, with_throttling).map_err(|error| error.to_string())?;
        let counts = [all.cpus_nr_periods, all.cpus_nr_throttled].map(|count| count.map(f64::from));
        let rss = all.mem_rss_bytes.map(|bytes| bytes as f64);
        Ok([all.cpus_user_time_secs, rss, counts[0], counts[1], all.cpus_throttled_time_secs])
    }

    #[test]
    fn every_layout_gives_the_same_figures() {
        let ticks = format!("user {}\nsystem 0", procfs::ticks_per_second() * 2);
        let memory = ("memory/d/c/memory.stat", "rss 1\ntotal_rss 4096");
        let unified = "user_usec 2000000\nnr_periods 7\nnr_throttled 3\nthrottled_usec 2500000";
        for (memberships, files) in [
            (APART, vec![("cpu/d/c/cpu.stat", CPU), ("cpuacct/d/c/cpuacct.stat", &*ticks), memory]),
            (
                "2:cpu,cpuacct:/d/c\n1:memory:/d/c",
                vec![("cpu,cpuacct/d/c/cpu.stat", CPU), ("cpu,cpuacct/d/c/cpuacct.stat", &*ticks), memory],
            ),
            ("0::/d/c", vec![("v2/d/c/cpu.stat", unified), ("v2/d/c/memory.stat", "anon 4096")]),
        ] {
            assert_eq!(measure(memberships, &files, true), Ok([2.0, 4096.0, 7.0, 3.0, 2.5].map(Some)));
            assert_eq!(measure(memberships, &files, false), Ok([Some(2.0), Some(4096.0), None, None, None]));
        }
    }

    #[test]
    fn a_missing_key_is_left_out_and_an_error_names_its_subsystem() {
        let files =
            [("cpuacct/d/c/cpuacct.stat", ""), ("memory/d/c/memory.stat", ""), ("cpu/d/c/cpu.stat", "nr_periods 7")];
        assert_eq!(measure(APART, &files, true), Ok([None, None, Some(7.0), None, None]));
        assert_eq!(measure(APART, &files[..2], true).unwrap_err(), "the 'cpu' subsystem: its hierarchy: not mounted");
        assert!(measure(APART, &files[..2], false).is_ok());
        let leaving = measure(&APART.replace("memory:/d/c", "memory:/"), &files, true).unwrap_err();
        assert_eq!(leaving, "the 'memory' subsystem: the process: it has no cgroup of its own");
    }
}

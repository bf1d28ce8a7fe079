//! What this host has of all that a daemon needs. It is only looked at.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, FromArgMatches};
use isolator::Selection;
use nix::unistd::{AccessFlags, Uid, access};

use super::Verdict::{self, Failed, Warning};
use super::{Failure, Finding, settings, value};
use crate::cli::flags::NetworkFlags;
use crate::daemon::{self, IsolationFlags, Listening, WorkDirLock};

/// Each isolator that has a controller, with that one's names in versions 1 and 2. Every cgroup of version 2 has what
/// `devices` needs.
const CONTROLLERS: [(&str, &str, Option<&str>); 6] = [
    ("cgroups/cpu", "cpu", Some("cpu")),
    ("cgroups/mem", "memory", Some("memory")),
    ("cgroups/pids", "pids", Some("pids")),
    ("cgroups/blkio", "blkio", Some("io")),
    ("cgroups/cpuset", "cpuset", Some("cpuset")),
    ("cgroups/devices", "devices", None),
];
const NAMESPACES: [&str; 5] = ["mnt", "pid", "ipc", "net", "uts"];

pub struct Host {
    proc: PathBuf,
    cgroups: PathBuf,
    is_root: bool,
}

impl Host {
    pub fn this() -> Self {
        Self { proc: "/proc".into(), cgroups: "/sys/fs/cgroup".into(), is_root: Uid::effective().is_root() }
    }

    /// With no flags, nothing is needed, and so nothing that is missing is a failure.
    pub fn survey(&self) -> Vec<Finding> {
        let socket = Path::new("/var/run/docker.sock");
        let engine = match socket.metadata().is_ok_and(|found| found.file_type().is_socket()) {
            true => Verdict::Ok.of("engine", format!("Docker has a socket at {}", socket.display())),
            false => Warning.of("engine", format!("Docker has no socket at {}", socket.display())),
        };
        vec![
            self.kernel(true),
            self.user(Warning, "the Linux launcher needs root"),
            self.cgroups(Warning, |_| true),
            self.namespaces(Warning),
            self.seccomp(Warning),
            self.overlay(),
            engine,
            Verdict::Ok.of("gpus", format!("NVIDIA's driver lists {}", self.gpu_count())),
        ]
    }

    /// There is no selection if the flags for it are refused.
    pub fn for_agent(mut self, matches: &ArgMatches, selection: Option<&Selection>) -> Vec<Finding> {
        self.cgroups = value(matches, "cgroups_hierarchy").cloned().unwrap_or(self.cgroups);
        let Some(selection) = selection.filter(|selection| selection.has_linux_launcher()) else {
            let switches_user = value(matches, "switch_user") == Some(&true);
            let user = switches_user.then(|| self.user(Warning, "tasks of other users will fail"));
            let seccomp = selection.filter(|it| it.has("linux/seccomp")).map(|_| self.seccomp(Failed));
            return [Some(self.kernel(false)), user, seccomp].into_iter().flatten().collect();
        };
        let mut findings = vec![
            self.kernel(true),
            self.user(Failed, "the Linux launcher needs root"),
            self.cgroups(Failed, |isolator| selection.has(isolator)),
            self.namespaces(Failed),
        ];
        findings.extend(selection.has("linux/seccomp").then(|| self.seccomp(Failed)));
        findings.extend(matches.contains_id("image_providers").then(|| self.overlay()));
        findings
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.proc.join(file)).unwrap_or_default()
    }

    fn gpu_count(&self) -> usize {
        self.proc.join("driver/nvidia/gpus").read_dir().map_or(0, Iterator::count)
    }

    fn unified(&self) -> Option<PathBuf> {
        let mounts = [self.cgroups.clone(), self.cgroups.join("unified")];
        mounts.into_iter().map(|mount| mount.join("cgroup.controllers")).find(|file| file.exists())
    }

    /// Distributions bring features back to older kernels, so a number proves no lack.
    fn kernel(&self, has_linux_launcher: bool) -> Finding {
        let (minor, feature) = match has_linux_launcher {
            true if self.unified().is_some() => (14, "cgroup.kill"),
            true => (12, "mount_setattr"),
            false => (11, "close_range"),
        };
        let release = self.read("sys/kernel/osrelease").trim().to_owned();
        let numbers: Vec<u32> = release.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect();
        if numbers[..] >= [5, minor][..] {
            return Verdict::Ok.of("kernel", format!("Linux {release}"));
        }
        Warning.of("kernel", format!("Linux {release}, but an agent needs {feature} as of 5.{minor}"))
    }

    fn user(&self, otherwise: Verdict, why: &str) -> Finding {
        if self.is_root { Verdict::Ok.of("user", "root") } else { otherwise.of("user", format!("not root: {why}")) }
    }

    /// As for the isolators, a controller that version 1 has mounted counts first.
    fn cgroups(&self, otherwise: Verdict, is_wanted: impl Fn(&str) -> bool) -> Finding {
        let is_legacy = |name: &str| self.cgroups.join(name).join("tasks").exists();
        let unified = self.unified().map(|file| std::fs::read_to_string(file).unwrap_or_default());
        let version = match (CONTROLLERS.iter().any(|(_, name, _)| is_legacy(name)), &unified) {
            (true, Some(_)) => "versions 1 and 2",
            (false, Some(_)) => "version 2",
            (_, None) if is_legacy("freezer") => "version 1",
            (_, None) => {
                let place = self.cgroups.display();
                return otherwise.of("cgroups", format!("neither cgroup2 nor freezer is mounted at {place}"));
            }
        };
        let is_unified = |name: Option<&str>| {
            unified.as_ref().is_some_and(|all| name.is_none_or(|name| all.split_whitespace().any(|it| it == name)))
        };
        let lacking = CONTROLLERS.iter().filter(|(it, v1, v2)| is_wanted(it) && !is_legacy(v1) && !is_unified(*v2));
        match lacking.map(|(isolator, ..)| *isolator).collect::<Vec<_>>().join(", ") {
            lacking if lacking.is_empty() => Verdict::Ok.of("cgroups", version),
            lacking => otherwise.of("cgroups", format!("{version}, with no controller for {lacking}")),
        }
    }

    fn namespaces(&self, otherwise: Verdict) -> Finding {
        let is_lacking = |name: &&str| {
            !self.proc.join("self/ns").join(name).exists()
                || self.read(&format!("sys/user/max_{name}_namespaces")).trim() == "0"
        };
        match NAMESPACES.into_iter().filter(is_lacking).collect::<Vec<_>>().join(", ") {
            lacking if lacking.is_empty() => Verdict::Ok.of("namespaces", NAMESPACES.join(", ")),
            lacking => otherwise.of("namespaces", format!("the kernel allows none for {lacking}")),
        }
    }

    fn seccomp(&self, otherwise: Verdict) -> Finding {
        match self.proc.join("sys/kernel/seccomp").exists() {
            true => Verdict::Ok.of("seccomp", "the kernel has filters"),
            false => otherwise.of("seccomp", "the kernel has no filters"),
        }
    }

    fn overlay(&self) -> Finding {
        match self.read("filesystems").split_whitespace().any(|name| name == "overlay") {
            true => Verdict::Ok.of("overlayfs", "images can be mounted"),
            false => Warning.of("overlayfs", "it is not loaded; unless it loads on first use, images are copied"),
        }
    }
}

pub fn gpus(matches: &ArgMatches, mut isolation: IsolationFlags) -> Option<Finding> {
    let listed = Host::this().gpu_count();
    if !isolation.select(true).ok()?.has(isolator::gpu::NAME) {
        let unused = format!("NVIDIA's driver lists {listed}, but gpu/nvidia is not in --isolation");
        return (listed > 0).then(|| Warning.of("gpus", unused));
    }
    // An agent's own search would load that module.
    if listed > 0 && !Path::new("/dev/nvidia-uvm").exists() {
        return Some(Warning.of("gpus", format!("NVIDIA's driver lists {listed}; the agent will load nvidia-uvm")));
    }
    let mut declared = settings::resources(matches).ok()?;
    Some(match isolation.find_gpus(&mut declared, &settings::default_role(matches)) {
        Ok(()) => {
            Verdict::Ok.of("gpus", format!("{} to offer", isolator::gpu::count_in(&declared.into_iter().collect())))
        }
        Err(error) => Failed.of("gpus", error),
    })
}

/// It holds the port for an instant.
pub async fn port(matches: &ArgMatches) -> Result<Finding, Failure> {
    let endpoint = NetworkFlags::from_arg_matches(matches)?.endpoint(value(matches, "port").copied().unwrap_or(0));
    let is_chosen = !endpoint.bind.ip().is_unspecified() || endpoint.advertise_ip.is_some();
    Ok(match endpoint.listen().await {
        Ok(Listening { address, .. }) if address.ip().is_loopback() && !is_chosen => {
            Warning.of("port", format!("this host's name leads to {address}, which no other can reach; give --ip"))
        }
        Ok(Listening { address, hostname, .. }) => {
            Verdict::Ok.of("port", format!("it is free, and others will know it as {hostname} at {address}"))
        }
        Err(error) => Failed.of("port", error),
    })
}

pub fn work_dir(matches: &ArgMatches) -> Option<Finding> {
    let check = |path: &Path| -> Result<&str, Failure> {
        let path = std::path::absolute(path)?;
        let nearest = path.ancestors().find(|folder| folder.exists()).unwrap_or(&path);
        daemon::refuse_foreign(&path)?;
        if !nearest.is_dir() {
            return Err(format!("{} is not a folder", nearest.display()).into());
        }
        access(nearest, AccessFlags::W_OK)
            .map_err(|error| format!("cannot write to {}: {error}", nearest.display()))?;
        if nearest != path {
            return Ok("it will be made");
        }
        Ok(WorkDirLock::take(&path).map(|_| "it is there, and not in use")?)
    };
    Some(match check(value::<PathBuf>(matches, "work_dir")?) {
        Ok(state) => Verdict::Ok.of("work dir", state),
        Err(error) => Failed.of("work dir", error),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(files: &[(&str, &str)]) -> (tempfile::TempDir, Host) {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = folder.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let host = Host { proc: folder.path().join("proc"), cgroups: folder.path().join("cg"), is_root: false };
        (folder, host)
    }

    #[test]
    fn each_layout_of_cgroups_is_held_against_the_isolators() {
        let check = |files: &[(&str, &str)]| {
            let (_folder, host) = host(files);
            let found = host.cgroups(Failed, |it| ["cgroups/mem", "cgroups/devices"].contains(&it));
            (found.verdict, found.detail)
        };
        assert_eq!(check(&[("cg/cgroup.controllers", "cpu memory\n")]), (Verdict::Ok, "version 2".into()));
        let lacking = (Failed, "version 2, with no controller for cgroups/mem".into());
        assert_eq!(check(&[("cg/cgroup.controllers", "cpu\n")]), lacking);
        let hybrid = [("cg/memory/tasks", ""), ("cg/unified/cgroup.controllers", "")];
        assert_eq!(check(&hybrid), (Verdict::Ok, "versions 1 and 2".into()));
        let legacy = [("cg/memory/tasks", ""), ("cg/freezer/tasks", "")];
        assert_eq!(check(&legacy), (Failed, "version 1, with no controller for cgroups/devices".into()));
        assert!(check(&legacy[..1]).1.starts_with("neither cgroup2 nor freezer"));
    }

    #[test]
    fn an_old_kernel_is_named_with_what_it_lacks() {
        let verdicts = |release| {
            let (_folder, host) = host(&[("proc/sys/kernel/osrelease", release), ("cg/cgroup.controllers", "")]);
            [false, true].map(|has_linux_launcher| host.kernel(has_linux_launcher).verdict)
        };
        assert_eq!(verdicts("3.10.0-1160.el7.x86_64\n"), [Warning, Warning]);
        assert_eq!(verdicts("5.13.0-52-generic\n"), [Verdict::Ok, Warning]);
        assert_eq!(verdicts("6.1-rc1\n"), [Verdict::Ok, Verdict::Ok]);
    }
}

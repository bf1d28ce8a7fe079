//! `disk/du`: measures sandboxes and persistent volumes by walking them, and can end a container that outgrows either.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use process::{Guard, Map, Recipient, blocking, time};
use protocol::resources::{Format, Kind as ResourceKind, SourceType};
use protocol::v1::task_status::Reason;
use protocol::v1::{DiskStatistics, ResourceStatistics};
use protocol::{ContainerId, Resources};

use crate::catalogue::Kind;
use crate::{Isolation, Limitation, Setup, Step, Subject, done};

pub const KIND: Kind = Kind::new("disk/du", |settings| {
    let (interval, is_enforced) = (settings.container_disk_watch_interval, settings.enforce_container_disk_quota);
    let roots = settings.roots_dir.join("containers");
    Ok(Box::new(DiskUse { interval, is_enforced, roots, containers: Rc::default(), _walker: None }))
});

/// Each with the folders that it is charged for. A nested sandbox is not among them, for it lies in its parent's.
type Containers = Rc<RefCell<Map<ContainerId, BTreeMap<PathBuf, Quota>>>>;

struct DiskUse {
    interval: Duration,
    is_enforced: bool,
    roots: PathBuf,
    containers: Containers,
    _walker: Option<Guard>,
}

struct Quota {
    disk: Resources,
    /// In bytes, as last measured.
    used: Option<u64>,
}

impl Quota {
    /// `None` if the task asked for no disk.
    fn limit(&self) -> Option<u64> {
        (!self.disk.is_empty()).then(|| self.disk.amount("disk").thousandths().saturating_mul(1 << 20) / 1000)
    }

    /// A MOUNT disk needs no check, since its filesystem is full when the quota is.
    fn excess(&self, container: &ContainerId) -> Option<Limitation> {
        let (used, limit) = self.used.zip(self.limit())?;
        let is_excess = used > limit && !self.disk.any(|kind| kind.source_type() == Some(SourceType::Mount));
        is_excess.then(|| Limitation {
            container: container.clone(),
            resources: self.disk.clone(),
            reason: Reason::ContainerLimitationDisk,
            message: format!("Disk usage ({}KB) exceeds quota ({}KB)", used.div_ceil(1024), limit / 1024),
        })
    }

    fn statistics(&self) -> DiskStatistics {
        let disk = self.disk.to_wire(Format::Stack, None).pop().and_then(|resource| resource.disk).unwrap_or_default();
        DiskStatistics {
            source: disk.source,
            persistence: disk.persistence,
            limit_bytes: self.limit(),
            used_bytes: self.used,
        }
    }
}

impl DiskUse {
    fn track(&self, container: &Subject) {
        let is_at = |kind: &ResourceKind, path: &Path| {
            let volume = kind.disk.as_ref().and_then(|disk| disk.volume.0.as_ref());
            volume.is_some_and(|volume| Path::new(".").join(&volume.container_path) == Path::new(".").join(path))
        };
        let resources = &container.resources;
        let sandbox = resources.filter(|kind| kind.name == "disk" && !kind.is_persistent_volume());
        let volumes = container.volumes.iter().map(|it| (&it.folder, resources.filter(|kind| is_at(kind, &it.path))));
        let mut containers = self.containers.borrow_mut();
        let quotas = containers.entry(container.id.clone()).or_default();
        let quota = |(folder, disk): (&PathBuf, _)| {
            (folder.clone(), Quota { disk, used: quotas.get(folder).and_then(|earlier| earlier.used) })
        };
        let sandbox = (!container.is_nested()).then_some((&container.sandbox, sandbox));
        *quotas = volumes.chain(sandbox).map(quota).collect();
    }
}

impl Isolation for DiskUse {
    fn recover(&mut self, running: &[(Subject, u32)], alarm: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        running.iter().for_each(|(container, _)| self.track(container));
        let alarm = Some(alarm).filter(|_| self.is_enforced);
        self._walker =
            Some(process::spawn(walk_for_ever(self.containers.clone(), self.roots.clone(), self.interval, alarm)));
        done(Vec::new())
    }

    fn prepare(&mut self, container: &Subject, setup: Setup) -> Step<Setup> {
        self.track(container);
        done(setup)
    }

    fn update(&mut self, container: &Subject) -> Step<()> {
        self.track(container);
        done(())
    }

    fn usage(&mut self, container: &ContainerId) -> Step<ResourceStatistics> {
        let containers = self.containers.borrow();
        let quotas = || containers.get(container).into_iter().flat_map(BTreeMap::values);
        let sandbox = quotas().find(|quota| !quota.disk.any(ResourceKind::is_persistent_volume));
        done(ResourceStatistics {
            disk_limit_bytes: sandbox.and_then(Quota::limit),
            disk_used_bytes: sandbox.and_then(|quota| quota.used),
            disk_statistics: quotas().map(Quota::statistics).collect(),
            ..ResourceStatistics::default()
        })
    }

    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        self.containers.borrow_mut().swap_remove(container);
        done(())
    }
}

/// One folder at a time, to go easy on the disk. Each is judged by the quota that it has once it has been walked.
async fn walk_for_ever(
    containers: Containers,
    roots: PathBuf,
    interval: Duration,
    alarm: Option<Recipient<Limitation>>,
) {
    loop {
        time::sleep(interval).await;
        let mut families = BTreeMap::<_, Vec<_>>::new();
        containers.borrow().keys().for_each(|id| families.entry(id.top()).or_default().push(roots.join(id.as_str())));
        let mut due = Vec::new();
        for (id, quotas) in containers.borrow().iter() {
            for (folder, quota) in quotas {
                // What is written to an image counts as the sandbox's.
                let is_sandbox = !quota.disk.any(ResourceKind::is_persistent_volume);
                let images = is_sandbox.then(|| families.remove(id)).flatten().unwrap_or_default();
                due.push((id.clone(), folder.clone(), images));
            }
        }
        for (container, folder, images) in due {
            let (used, folder) = blocking(move || (size_of_tree(&folder) + size_of_writes(&images), folder)).await;
            let mut containers = containers.borrow_mut();
            let Some(quota) = containers.get_mut(&container).and_then(|it| it.get_mut(&folder)) else { continue };
            quota.used = Some(used);
            if let Some((alarm, limitation)) = alarm.as_ref().zip(quota.excess(&container)) {
                alarm.tell(limitation);
                containers.swap_remove(&container);
            }
        }
    }
}

fn size_of_writes(images: &[PathBuf]) -> u64 {
    let roots = images.iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    roots.map(|root| size_of_tree(&root.path().join("upper"))).sum()
}

/// The bytes on disk, as `du` counts them. It follows no link, crosses no mount, and passes over what vanishes.
fn size_of_tree(top: &Path) -> u64 {
    let Ok(first) = top.metadata() else { return 0 };
    let (mut blocks, mut folders, mut seen) = (first.blocks(), vec![top.to_owned()], BTreeSet::new());
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Some(found) = entry.metadata().ok().filter(|it| !it.is_dir() || it.dev() == first.dev()) else {
                continue;
            };
            if found.is_dir() {
                folders.push(entry.path());
            }
            if found.is_dir() || found.nlink() == 1 || seen.insert(found.ino()) {
                blocks += found.blocks();
            }
        }
    }
    blocks * 512
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_counts_once_and_only_where_it_is() {
        let (sandbox, volume) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let noise: Vec<_> = (0_u32..1 << 18).flat_map(|n| n.wrapping_mul(2_654_435_761).to_le_bytes()).collect();
        fs::create_dir(sandbox.path().join("deep")).unwrap();
        fs::write(sandbox.path().join("deep/file"), &noise).unwrap();
        fs::hard_link(sandbox.path().join("deep/file"), sandbox.path().join("again")).unwrap();
        fs::write(volume.path().join("file"), &noise).unwrap();
        std::os::unix::fs::symlink(volume.path(), sandbox.path().join("data")).unwrap();
        assert_eq!(size_of_tree(sandbox.path()) >> 20, 1);
    }
}

//! A fake host's volumes and disks.

use std::io;
use std::path::{Path, PathBuf};

use agent::host::{Attachment, Disks, VolumeChange};
use containerizer::host::HostStep;
use protocol::resources::{Resource, SourceType};
use protocol::{ContainerId, Resources, Scalar, v1};

use super::host::{Host, Stored};
use super::host_traits::part_of;
use crate::sim::Step;

const POOL: &str = "pool";

/// So many MiB of RAW disk, from a local storage provider.
pub fn storage_pool(mib: u32) -> Resources {
    agent::pool(POOL.into(), POOL.to_owned(), None, Scalar::whole(mib.into()))
}

pub fn providers(resources: &Resources) -> Vec<(v1::ResourceProviderInfo, Resources)> {
    let info = v1::ResourceProviderInfo {
        id: Some(POOL.into()),
        r#type: "simulated".to_owned(),
        name: POOL.to_owned(),
        ..Default::default()
    };
    Some(resources.filter(|kind| kind.provider.is_some()))
        .filter(|pool| !pool.is_empty())
        .map(|pool| (info, pool))
        .into_iter()
        .collect()
}

pub fn entry_of(disk: &Resource) -> Option<(Stored, PathBuf)> {
    Some((Stored::Disk, disk.kind().disk.as_ref()?.source.as_ref()?.id.as_ref()?.into()))
}

impl Host {
    fn users_of(&self, folder: &Path) -> Vec<ContainerId> {
        self.containers_where(|remains| remains.is_running() && remains.volumes.iter().any(|(own, _)| own == folder))
    }

    /// For a container that is about to start.
    pub fn check_volumes_of(&self, id: &ContainerId) {
        for (folder, is_shared) in self.change(id, |remains| remains.volumes.clone()) {
            if !self.stored().contains(&(Stored::Volume, folder.clone()))
                || !(is_shared || self.users_of(&folder).is_empty())
            {
                self.violate(
                    "a task's volumes exist, and are its own unless shared",
                    format!("{} of container {id}", folder.display()),
                );
            }
        }
    }

    fn remove_volume(&self, folder: PathBuf) {
        if let Some(user) = self.users_of(&folder).pop() {
            self.violate("a volume in use stays", format!("{} is taken from container {user}", folder.display()));
        }
        self.stored().remove(&(Stored::Volume, folder));
    }
}

impl Disks for Host {
    fn change_volume(&self, change: &VolumeChange) -> HostStep<()> {
        let (gone, made) = match change.clone() {
            VolumeChange::Create { folder } => (None, Some(folder)),
            VolumeChange::Move { from, to } => (Some(from), Some(to)),
            VolumeChange::Destroy { folder, .. } => (Some(folder), None),
        };
        self.step(Step::Volume, &ContainerId::default(), |host, _| {
            gone.into_iter().for_each(|folder| host.remove_volume(folder));
            host.stored().extend(made.map(|folder| (Stored::Volume, folder)));
        })
    }

    fn attach(&self, sandbox: &Path, volumes: Vec<Attachment>) -> HostStep<()> {
        let volumes = volumes.into_iter().map(|volume| (volume.folder, volume.is_shared)).collect();
        self.step(Step::Sandbox, &part_of(sandbox, 0).into(), |host, id| {
            host.change(id, |remains| remains.volumes = volumes)
        })
    }

    fn detach(&self, sandbox: &Path, _: Vec<Attachment>) -> HostStep<()> {
        self.step(Step::Sandbox, &part_of(sandbox, 0).into(), |host, id| {
            host.change(id, |remains| remains.volumes.clear())
        })
    }

    fn place_of(&self, _: &Resource, _: SourceType, id: &str) -> io::Result<PathBuf> {
        Ok(Path::new("/pool").join(id))
    }

    /// Like the real one, it starts afresh, so that one which fails leaves nothing of an earlier try.
    fn create_disk(&self, disk: &Resource) -> HostStep<()> {
        let entry = entry_of(disk).inspect(|entry| _ = self.stored().remove(entry));
        self.step(Step::Disk, &ContainerId::default(), |host, _| host.stored().extend(entry))
    }

    fn restore_disk(&self, _: &Resource) -> HostStep<()> {
        self.step(Step::Disk, &ContainerId::default(), |_, _| ())
    }

    fn destroy_disk(&self, disk: &Resource) -> HostStep<()> {
        let entry = entry_of(disk);
        self.step(Step::Disk, &ContainerId::default(), move |host, _| {
            entry.iter().for_each(|entry| _ = host.stored().remove(entry))
        })
    }
}

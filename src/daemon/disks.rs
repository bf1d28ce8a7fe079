//! Persistent volumes on the real disk, and the disks that the local storage provider makes.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use agent::host::{Attachment, Disks, VolumeChange};
use containerizer::host::HostStep;
use containerizer::premises::remove_tree;
use futures::FutureExt;
use nix::unistd::Uid;
use process::blocking;
use protocol::resources::{Resource, SourceType};

use super::links;
use super::storage::{LoopDisk, Pool};

pub struct LocalDisks(pub Vec<Pool>);

impl LocalDisks {
    fn pool_of(&self, disk: &Resource) -> io::Result<&Pool> {
        let pool = self.0.iter().find(|pool| disk.kind().provider == pool.info.id);
        pool.ok_or_else(|| io::Error::other(format!("the resource provider of {disk} is not configured")))
    }

    fn on_loop_disk<F: Future<Output = io::Result<()>> + 'static>(
        &self,
        disk: &Resource,
        work: impl FnOnce(LoopDisk) -> F + 'static,
    ) -> HostStep<()> {
        let disk = self.pool_of(disk).map(|pool| pool.disk(disk));
        async move { work(disk?).await }.boxed_local()
    }
}

impl Disks for LocalDisks {
    fn change_volume(&self, change: &VolumeChange) -> HostStep<()> {
        let change = change.clone();
        blocking(move || {
            apply(&change).map_err(|error| io::Error::new(error.kind(), format!("cannot {change}: {error}")))
        })
        .boxed_local()
    }

    fn attach(&self, sandbox: &Path, volumes: Vec<Attachment>) -> HostStep<()> {
        for_each_volume(sandbox, volumes, attach)
    }

    fn detach(&self, sandbox: &Path, volumes: Vec<Attachment>) -> HostStep<()> {
        for_each_volume(sandbox, volumes, |sandbox, volume| links::remove(sandbox, &volume.path))
    }

    fn place_of(&self, pool: &Resource, target: SourceType, id: &str) -> io::Result<PathBuf> {
        Ok(self.pool_of(pool)?.place_of(target, id))
    }

    fn create_disk(&self, disk: &Resource) -> HostStep<()> {
        self.on_loop_disk(disk, LoopDisk::create)
    }

    fn restore_disk(&self, disk: &Resource) -> HostStep<()> {
        self.on_loop_disk(disk, async |disk| disk.bring_up().await)
    }

    fn destroy_disk(&self, disk: &Resource) -> HostStep<()> {
        self.on_loop_disk(disk, async |disk| disk.destroy().await)
    }
}

pub fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn apply(change: &VolumeChange) -> io::Result<()> {
    match change {
        VolumeChange::Create { folder } => fs::create_dir_all(folder),
        VolumeChange::Move { from, to } => {
            to.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| unless_absent(fs::rename(from, to)))
        }
        VolumeChange::Destroy { folder, keeps_folder: false } => {
            let (parent, name) = folder.parent().zip(folder.file_name()).ok_or(ErrorKind::InvalidInput)?;
            unless_absent(File::open(parent).and_then(|parent| remove_tree(&parent, name)))
        }
        VolumeChange::Destroy { folder, keeps_folder: true } => {
            unless_absent(File::open(folder).and_then(|opened| {
                fs::read_dir(folder)?.try_for_each(|entry| remove_tree(&opened, &entry?.file_name()))
            }))
        }
    }
}

fn for_each_volume(
    sandbox: &Path,
    volumes: Vec<Attachment>,
    work: fn(&Path, &Attachment) -> io::Result<()>,
) -> HostStep<()> {
    let sandbox = sandbox.to_owned();
    let named = |volume: &Attachment, error: io::Error| {
        io::Error::new(error.kind(), format!("volume {}: {error}", volume.path.display()))
    };
    blocking(move || volumes.iter().try_for_each(|volume| work(&sandbox, volume).map_err(|error| named(volume, error))))
        .boxed_local()
}

/// The volume becomes the sandbox's owner's. A shared one does only while it is empty, so that it is not taken from others.
fn attach(sandbox: &Path, Attachment { folder, path, is_shared, .. }: &Attachment) -> io::Result<()> {
    let (owner, is_untouched) = (fs::metadata(sandbox)?, fs::read_dir(folder)?.next().is_none());
    if owner.uid() != Uid::effective().as_raw() && (!is_shared || is_untouched) {
        chown(folder, Some(owner.uid()), Some(owner.gid()))?;
    }
    links::make(sandbox, path, folder)
}

//! Work on volumes and disks. It is done in order for each of them, so one that is stuck holds up no other.

use std::path::{Path, PathBuf};

use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared, join_all};
use process::detach;
use protocol::Resources;
use protocol::resources::Kind;

use crate::volumes::folder_of;

#[derive(Default)]
pub struct DiskWork(Vec<(Vec<PathBuf>, Shared<LocalBoxFuture<'static, ()>>)>);

impl DiskWork {
    /// Resolves when all the work so far on any of `places` has ended durably.
    pub fn done_with(&self, places: &[PathBuf]) -> impl Future<Output = ()> + use<> {
        let earlier = self.0.iter().filter(|(own, _)| own.iter().any(|place| places.contains(place)));
        join_all(earlier.map(|(_, work)| work.clone()).collect::<Vec<_>>()).map(drop)
    }

    pub fn queue(&mut self, places: Vec<PathBuf>, work: impl Future<Output = ()> + 'static) {
        self.0.retain(|(_, work)| work.peek().is_none());
        let work = self.done_with(&places).then(|()| work).boxed_local().shared();
        detach(work.clone());
        self.0.push((places, work));
    }
}

/// Of the volumes and the providers' disks among `resources`. A volume that fills a MOUNT disk has the disk's place.
pub fn places(work_dir: &Path, resources: &Resources) -> Vec<PathBuf> {
    let of_disk = |kind: &Kind| {
        let source = kind.disk.as_ref()?.source.as_ref().filter(|source| source.id.is_some())?;
        source.root.as_ref().or(source.id.as_ref()).map(PathBuf::from)
    };
    resources.iter().filter_map(|each| folder_of(work_dir, each.kind()).or_else(|| of_disk(each.kind()))).collect()
}

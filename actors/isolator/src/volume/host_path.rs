//! `volume/host_path`: mounts files and folders of the host.

use std::path::{Component, Path, PathBuf};

use super::{Origin, origins, volumes};
use crate::catalogue::Kind;
use crate::error::at_path;
use crate::setup::Source;
use crate::{Isolation, Result, Setup, Step, Subject, done, filesystem, off_thread, paths};

pub const KIND: Kind = Kind::new("volume/host_path", |settings| {
    Ok(Box::new(HostPaths { may_create_in: settings.host_path_volume_force_creation.clone() }))
})
.brings(&[filesystem::NAME])
.provides("A volume with a host path", is_asked);

fn is_asked(info: &protocol::v1::ContainerInfo) -> bool {
    origins(info).any(|origin| matches!(origin, Origin::Host { .. }))
}

#[derive(Clone)]
struct HostPaths {
    may_create_in: Vec<PathBuf>,
}

impl Isolation for HostPaths {
    fn prepare(&mut self, container: &Subject, mut setup: Setup) -> Step<Setup> {
        if !container.info.as_deref().is_some_and(is_asked) {
            return done(setup);
        }
        let (this, container) = (self.clone(), container.clone());
        off_thread(move || this.mount_all(&container, &mut setup).map(|()| setup))
    }
}

impl HostPaths {
    fn mount_all(&self, container: &Subject, setup: &mut Setup) -> Result<()> {
        for (origin, place) in volumes(container) {
            let Origin::Host { path, is_bidirectional } = origin else { continue };
            if !path.is_absolute() {
                return Err(place.refusal(format!("the host path {} is not absolute", path.display())));
            }
            if !path.exists() && !self.create(path).map_err(at_path("make", path))? {
                return Err(place.refusal(format!("the host path {} does not exist", path.display())));
            }
            if is_bidirectional && !is_on_shared_mount(path).map_err(at_path("find the mount of", path))? {
                return Err(
                    place.refusal(format!("{} is not on a shared mount, as BIDIRECTIONAL needs", path.display()))
                );
            }
            let source = if is_bidirectional { Source::Bidirectional } else { Source::Host };
            place.mount(source(path.to_owned()), container, setup)?;
        }
        Ok(())
    }

    /// Returns whether that is allowed. It goes by where links lead, since earlier tasks may have made some.
    fn create(&self, path: &Path) -> std::io::Result<bool> {
        let place = paths::resolve(path)?;
        let is_allowed = !path.components().any(|part| part == Component::ParentDir)
            && self.may_create_in.iter().any(|folder| paths::resolve(folder).is_ok_and(|it| place.starts_with(it)));
        if is_allowed {
            paths::open_or_make(&place, paths::Shape::Folder)?;
        }
        Ok(is_allowed)
    }
}

fn is_on_shared_mount(path: &Path) -> std::io::Result<bool> {
    use procfs::process::{MountOptFields, Process};
    let path = path.canonicalize()?;
    let mounts = Process::myself().and_then(|this| this.mountinfo()).map_err(std::io::Error::other)?;
    let above = mounts.into_iter().filter(|mount| path.starts_with(&mount.mount_point));
    let nearest = above.max_by_key(|mount| mount.mount_point.as_os_str().len());
    Ok(nearest.is_some_and(|mount| mount.opt_fields.iter().any(|field| matches!(field, MountOptFields::Shared(_)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_path_is_made_only_where_the_operator_allows() {
        let folder = tempfile::tempdir().unwrap();
        let allowed = folder.path().join("allowed");
        let paths = HostPaths { may_create_in: vec![allowed.clone()] };
        assert!(paths.create(&allowed.join("a/b")).unwrap() && allowed.join("a/b").is_dir());
        std::os::unix::fs::symlink(folder.path(), allowed.join("out")).unwrap();
        for path in ["allowed-not", "allowed/../other", "allowed/out/other"] {
            assert!(!paths.create(&folder.path().join(path)).unwrap(), "{path}");
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}

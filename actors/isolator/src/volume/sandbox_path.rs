//! `volume/sandbox_path`: a folder in the container's own sandbox or in its parent's, which is how the tasks of a group
//! share files. It is a mount if the container has a mount namespace, and otherwise a link.

use std::path::{Path, PathBuf};

use process::{Map, Recipient};
use protocol::ContainerId;
use protocol::v1::volume::source::sandbox_path::Type as Whose;

use super::{Origin, Place, origins, volumes};
use crate::catalogue::Kind;
use crate::error::at_path;
use crate::paths::{self, Shape};
use crate::setup::Source;
use crate::{Isolation, Limitation, PersistentVolume, Result, Setup, Step, Subject, done, off_thread};

pub const NAME: &str = "volume/sandbox_path";
pub const KIND: Kind =
    Kind::new(NAME, |_| Ok(Box::<SandboxPaths>::default())).provides("A volume with a sandbox path", is_asked);

fn is_asked(info: &protocol::v1::ContainerInfo) -> bool {
    origins(info).any(|origin| matches!(origin, Origin::Sandbox { .. }))
}

#[derive(Default)]
struct SandboxPaths(Map<ContainerId, Sandbox>);

#[derive(Clone)]
struct Sandbox {
    path: PathBuf,
    volumes: Vec<PersistentVolume>,
}

impl Sandbox {
    fn of(container: &Subject) -> Self {
        Self { path: container.sandbox.clone(), volumes: container.volumes.clone() }
    }

    /// Where a path leads, made if it is missing, and whether it may only be read. Tasks can put links in a sandbox, so
    /// none is trusted to leave it, except into a persistent volume that the container has.
    fn locate(&self, path: &Path, place: &Place) -> Result<(PathBuf, bool)> {
        let found = paths::resolve(&self.path.join(path)).map_err(at_path("resolve", path))?;
        let holds = |volume: &&PersistentVolume| volume.folder.canonicalize().is_ok_and(|it| found.starts_with(it));
        let volume = self.volumes.iter().find(holds);
        if path.is_absolute() || volume.is_none() && !found.starts_with(&self.path) {
            return Err(place.refusal(format!("{} is not a relative path inside the sandbox", path.display())));
        }
        paths::open_or_make(&found, Shape::Folder).map_err(at_path("make", &found))?;
        Ok((found, volume.is_some_and(|volume| volume.is_read_only)))
    }
}

impl Isolation for SandboxPaths {
    fn recover(&mut self, running: &[(Subject, u32)], _: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        self.0 = running.iter().map(|(container, _)| (container.id.clone(), Sandbox::of(container))).collect();
        done(Vec::new())
    }

    fn prepare(&mut self, container: &Subject, mut setup: Setup) -> Step<Setup> {
        self.0.insert(container.id.clone(), Sandbox::of(container));
        if !container.info.as_deref().is_some_and(is_asked) {
            return done(setup);
        }
        let (parent, container) = (container.id.parent().and_then(|id| self.0.get(&id).cloned()), container.clone());
        off_thread(move || provide_all(&container, parent.as_ref(), &mut setup).map(|()| setup))
    }

    fn update(&mut self, container: &Subject) -> Step<()> {
        if let Some(sandbox) = self.0.get_mut(&container.id) {
            *sandbox = Sandbox::of(container);
        }
        done(())
    }

    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        self.0.swap_remove(container);
        done(())
    }
}

fn provide_all(container: &Subject, parent: Option<&Sandbox>, setup: &mut Setup) -> Result<()> {
    let own = Sandbox::of(container);
    for (origin, place) in volumes(container) {
        let Origin::Sandbox { path, whose } = origin else { continue };
        let sandbox = match whose {
            Whose::Self_ => &own,
            Whose::Parent => parent.ok_or_else(|| place.refusal("only a nested container has a PARENT sandbox"))?,
            Whose::Unknown => return Err(place.refusal("its 'sandbox_path' is neither SELF nor PARENT")),
        };
        let target = place.target(container, setup)?;
        let (source, is_read_only) = sandbox.locate(path, &place)?;
        if setup.has_own_mounts() {
            let place = Place { is_read_only: place.is_read_only || is_read_only, ..place };
            place.mount(Source::Exact(source), container, setup)?;
        } else if place.is_read_only || place.path.is_absolute() {
            return Err(place.refusal("to be read-only or outside the sandbox, it needs the isolator filesystem/linux"));
        } else {
            link(&source, &target).map_err(at_path("make the link", &target))?;
        }
    }
    Ok(())
}

fn link(source: &Path, target: &Path) -> std::io::Result<()> {
    let (folder, name) = target.parent().zip(target.file_name()).ok_or(std::io::ErrorKind::InvalidInput)?;
    Ok(rustix::fs::symlinkat(source, paths::open_or_make(folder, Shape::Folder)?, name)?)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_leads_only_into_the_parents_sandbox_or_its_volumes() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        ["parent", "volume", "host"].iter().for_each(|name| fs::create_dir(top.join(name)).unwrap());
        symlink(top.join("volume"), top.join("parent/data")).unwrap();
        symlink(top.join("host"), top.join("parent/escape")).unwrap();
        let volume = PersistentVolume { folder: top.join("volume"), path: "data".into(), is_read_only: false };
        let parent = Sandbox { path: top.join("parent"), volumes: vec![volume] };
        let linked = |path: &str, mode: &str| {
            let source =
                format!(r#"{{"type": "SANDBOX_PATH", "sandbox_path": {{"type": "PARENT", "path": "{path}"}}}}"#);
            let volumes =
                format!(r#""volumes": [{{"mode": "{mode}", "container_path": "in/box", "source": {source}}}]"#);
            let own = tempfile::tempdir_in(&top).unwrap();
            let container = Subject { sandbox: own.path().into(), ..Subject::asking("p.c", &volumes) };
            provide_all(&container, Some(&parent), &mut Setup::default()).ok()?;
            own.path().join("in/box").canonicalize().ok()
        };
        assert_eq!(linked("a/b", "RW"), Some(top.join("parent/a/b")));
        assert_eq!(linked("data/a", "RW"), Some(top.join("volume/a")));
        assert_eq!([linked("escape/a", "RW"), linked("../host/a", "RW"), linked("a", "RO")], [None, None, None]);
        assert_eq!(top.join("host").read_dir().unwrap().count(), 0);
    }
}

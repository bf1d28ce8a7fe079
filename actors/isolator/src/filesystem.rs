//! `filesystem/posix`, which is the host's files as they are, and `filesystem/linux`: a mount namespace, the image as
//! the root, and the sandbox and persistent volumes within it.

use std::path::{Path, PathBuf};

use process::{Map, Recipient};
use protocol::ContainerId;

use crate::catalogue::Kind;
use crate::cgroups::leash;
use crate::error::refusal;
use crate::setup::{Mount, Namespace, Source};
use crate::subject::lineage;
use crate::{
    Isolation, Limitation, PersistentVolume, Result, Settings, Setup, Step, Subject, at_once, done, enact, off_thread,
    rule,
};

pub const NAME: &str = "filesystem/linux";
pub const POSIX: Kind = Kind::new("filesystem/posix", |_| rule(|_, _| Ok(())));
pub const LINUX: Kind = Kind::new(NAME, create).brings(&[leash::NAME, "volume/host_path", "volume/image"]);

struct Filesystem {
    /// Where a container with an image sees its sandbox.
    sandbox_directory: PathBuf,
    /// Of each container but the debug ones, which have their parent's.
    views: Map<ContainerId, View>,
}

/// What a container sees.
struct View {
    has_image: bool,
    pid: Option<u32>,
    /// The persistent volumes that are mounted.
    volumes: Vec<PersistentVolume>,
}

impl View {
    /// A volume's link in the sandbox is all that a container needs, unless it has another root or may only read.
    fn of(container: &Subject, pid: Option<u32>) -> Self {
        let has_image = container.info.iter().flat_map(|info| &info.mesos).any(|mesos| mesos.image.is_some());
        let volumes = container.volumes.iter().filter(|volume| has_image || volume.is_read_only).cloned().collect();
        Self { has_image, pid, volumes }
    }

    /// Each volume is mounted where its link leads.
    fn mounts_beyond(&self, others: &[PersistentVolume]) -> Vec<Mount> {
        let mount = |PersistentVolume { folder, is_read_only, .. }: &PersistentVolume| Mount {
            source: Source::Host(folder.clone()),
            target: folder.clone(),
            is_read_only: *is_read_only,
        };
        self.volumes.iter().filter(|volume| !others.contains(volume)).map(mount).collect()
    }
}

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    let sandbox_directory = settings.sandbox_directory.clone();
    if !sandbox_directory.is_absolute() || sandbox_directory.file_name().is_none() {
        return Err(refusal("--sandbox_directory", "it must be an absolute path, and not the root"));
    }
    Ok(Box::new(Filesystem { sandbox_directory, views: Map::default() }))
}

impl Isolation for Filesystem {
    fn recover(&mut self, running: &[(Subject, u32)], _: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        let own = running.iter().filter(|(container, _)| !container.is_debug);
        self.views = own.map(|(container, pid)| (container.id.clone(), View::of(container, Some(*pid)))).collect();
        done(Vec::new())
    }

    fn prepare(&mut self, container: &Subject, mut setup: Setup) -> Step<Setup> {
        if container.is_debug && container.image.is_some() {
            return at_once(Err(refusal("a debug container", "it has its parent's root, and no image of its own")));
        }
        if container.is_debug {
            let has_image =
                lineage(&container.id).find_map(|id| self.views.get(&id)).is_some_and(|view| view.has_image);
            return done(Setup { sandbox: has_image.then(|| self.sandbox_directory.clone()), ..setup });
        }
        setup.created.insert(Namespace::Mount);
        if let Some(image) = &container.image {
            (setup.root, setup.sandbox) = (Some(image.root.clone()), Some(self.sandbox_directory.clone()));
            setup.mount(Mount::writable(Source::Exact(container.sandbox.clone()), &self.sandbox_directory));
        }
        let view = View::of(container, None);
        setup.mounts.extend(view.mounts_beyond(&[]));
        self.views.insert(container.id.clone(), view);
        done(setup)
    }

    fn isolate(&mut self, container: &ContainerId, pid: u32) -> Step<()> {
        if let Some(view) = self.views.get_mut(container) {
            view.pid = Some(pid);
        }
        done(())
    }

    /// The tasks of an executor come and go with their volumes.
    fn update(&mut self, container: &Subject) -> Step<()> {
        let Some(view @ &mut View { pid: Some(pid), .. }) = self.views.get_mut(&container.id) else { return done(()) };
        let before = std::mem::replace(view, View::of(container, Some(pid)));
        let (added, removed) = (view.mounts_beyond(&before.volumes), before.mounts_beyond(&view.volumes));
        if added.is_empty() && removed.is_empty() {
            return done(());
        }
        let own_ground = if view.has_image { Path::new("/") } else { &container.sandbox }.to_owned();
        off_thread(move || enact::mounts::amend(pid, &added, &removed, &own_ground))
    }

    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        self.views.swap_remove(container);
        done(())
    }
}

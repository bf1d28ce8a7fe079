//! The cgroup isolators. Each is a [`Controller`], which knows a few files, inside the life cycle that they share.

pub mod blkio;
pub mod cpu;
pub mod cpuacct;
pub mod cpuset;
pub mod devices;
pub mod foreign;
pub mod leash;
pub mod mem;
mod oom;
pub mod pids;
mod tree;

use std::sync::Arc;

use process::{Map, Recipient};
use protocol::v1::ResourceStatistics;
use protocol::{ContainerId, Resources};

pub use self::tree::{Cgroup, Hierarchy};
use crate::error::refusal;
use crate::subject::lineage;
use crate::{Isolation, Limitation, Limits, Result, Settings, Setup, Step, Subject, done, off_thread};

/// What a container may use.
#[derive(Clone)]
struct Allotment {
    resources: Resources,
    limits: Limits,
}

impl From<&Subject> for Allotment {
    fn from(container: &Subject) -> Self {
        Self { resources: container.resources.clone(), limits: container.limits }
    }
}

/// Its methods block.
trait Controller: Send + Sync + 'static {
    /// Its name in version 1.
    const LEGACY: &str;
    /// Its name in version 2, unless every cgroup there has what it needs.
    const UNIFIED: Option<&str>;

    /// Sets up a cgroup that has no process yet.
    fn start(&self, _: &Hierarchy, cgroup: &Cgroup, allotment: &Allotment) -> Result<()> {
        self.resize(cgroup, allotment)
    }

    fn resize(&self, _: &Cgroup, _: &Allotment) -> Result<()> {
        Ok(())
    }

    /// Before a cgroup of version 1 is removed.
    fn stop(&self, _: &Cgroup) -> Result<()> {
        Ok(())
    }

    fn measure(&self, _: &Cgroup, _: &Allotment) -> Result<ResourceStatistics> {
        Ok(ResourceStatistics::default())
    }
}

/// A controller as an isolator.
struct Controlled<C> {
    controller: Arc<C>,
    hierarchy: Arc<Hierarchy>,
    /// The containers that have cgroups of their own.
    owners: Map<ContainerId, Allotment>,
}

impl<C: Controller> Controlled<C> {
    fn new(settings: &Settings, controller: C) -> Result<Self> {
        let hierarchy = Hierarchy::for_controller(settings, C::LEGACY)?;
        Self::enable(&hierarchy.way_to(hierarchy.root()))?;
        Ok(Self { controller: Arc::new(controller), hierarchy: Arc::new(hierarchy), owners: Map::default() })
    }

    fn boxed(settings: &Settings, controller: C) -> Result<Box<dyn Isolation>> {
        Ok(Box::new(Self::new(settings, controller)?))
    }

    /// In version 2, a cgroup has a controller only if all above it hand it down.
    fn enable(ancestors: &[Cgroup]) -> Result<()> {
        let Some(name) = C::UNIFIED else { return Ok(()) };
        for cgroup in ancestors.iter().filter(|cgroup| cgroup.is_unified()) {
            let lists =
                |file| Ok::<_, crate::IsolatorError>(cgroup.read(file)?.split_whitespace().any(|it| it == name));
            if !lists("cgroup.controllers")? {
                return Err(refusal(cgroup.path().display(), format!("it has no {name} controller")));
            }
            if !lists("cgroup.subtree_control")? {
                cgroup.write("cgroup.subtree_control", format_args!("+{name}"))?;
            }
        }
        Ok(())
    }

    /// The container against whose limits this one counts, which may be itself.
    fn owner_of(&self, container: &ContainerId) -> Option<ContainerId> {
        lineage(container).find(|id| self.owners.contains_key(id))
    }
}

impl<C: Controller> Isolation for Controlled<C> {
    /// Limits are left as the kernel has them.
    fn recover(&mut self, running: &[(Subject, u32)], _: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        let owners = running.iter().map(|(container, _)| container).filter(|container| container.has_own_cgroups());
        // A container may be older than the use of this isolator.
        let owners = owners.filter(|container| self.hierarchy.of(&container.id).path().exists());
        self.owners = owners.map(|container| (container.id.clone(), container.into())).collect();
        let hierarchy = self.hierarchy.clone();
        off_thread(move || hierarchy.containers())
    }

    fn prepare(&mut self, container: &Subject, mut setup: Setup) -> Step<Setup> {
        if container.has_own_cgroups() {
            self.owners.insert(container.id.clone(), container.into());
        }
        let Some(owner) = self.owner_of(&container.id) else { return done(setup) };
        let cgroup = self.hierarchy.of(&owner);
        setup.cgroups.extend((!cgroup.is_unified()).then(|| cgroup.home()));
        if setup.root.is_some() {
            self.hierarchy.show(&cgroup, C::LEGACY, &mut setup);
        }
        if owner != container.id {
            return done(setup);
        }
        let (controller, hierarchy, allotment) = (self.controller.clone(), self.hierarchy.clone(), container.into());
        let is_nested = container.is_nested();
        off_thread(move || {
            cgroup.create()?;
            if is_nested && let Some((_, ancestors)) = hierarchy.way_to(&cgroup).split_last() {
                Self::enable(ancestors)?;
            }
            controller.start(&hierarchy, &cgroup, &allotment).map(|()| setup)
        })
    }

    fn update(&mut self, container: &Subject) -> Step<()> {
        let Some(allotment) = self.owners.get_mut(&container.id) else { return done(()) };
        *allotment = container.into();
        let (controller, cgroup, allotment) =
            (self.controller.clone(), self.hierarchy.of(&container.id), allotment.clone());
        off_thread(move || controller.resize(&cgroup, &allotment))
    }

    fn usage(&mut self, container: &ContainerId) -> Step<ResourceStatistics> {
        let Some(allotment) = self.owners.get(container).cloned() else { return done(ResourceStatistics::default()) };
        let (controller, cgroup) = (self.controller.clone(), self.hierarchy.of(container));
        off_thread(move || controller.measure(&cgroup, &allotment))
    }

    /// In version 2 all controllers have one cgroup between them. It is the launcher's, which is cleaned up last.
    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        self.owners.swap_remove(container);
        let (controller, cgroup) = (self.controller.clone(), self.hierarchy.of(container));
        if cgroup.is_unified() {
            return done(());
        }
        off_thread(move || controller.stop(&cgroup).and_then(|()| cgroup.remove()))
    }
}

/// An amount as a count of smaller units, of which there are `per_whole` in one.
#[expect(clippy::cast_possible_truncation, reason = "it saturates, which suits a limit")]
fn units(amount: f64, per_whole: u32) -> u64 {
    (amount * f64::from(per_whole)).round() as u64
}

#[cfg(test)]
impl Allotment {
    fn of(resources: &str, cpus: Option<f64>, mem: Option<f64>) -> Self {
        Self { resources: resources.parse().unwrap(), limits: Limits { cpus, mem } }
    }
}

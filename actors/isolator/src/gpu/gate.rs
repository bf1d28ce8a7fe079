//! How `gpu/nvidia` acts on a real host: through the devices cgroup, and by mounts into an image.

use std::sync::Arc;

use protocol::ContainerId;
use rustix::fs::FileType;

use super::{Device, Gate, Inventory, NAME, Nvidia};
use crate::catalogue::Kind;
use crate::cgroups::devices::Turnstile;
use crate::error::refusal;
use crate::setup::{self, Mount, Source};
use crate::{Isolation, Result, Settings, Setup, Step, filesystem, off_thread};

pub const KIND: Kind = Kind::new(NAME, create).brings(&["cgroups/devices", filesystem::NAME]);

struct Kernel {
    turnstile: Arc<Turnstile>,
    inventory: Arc<Inventory>,
}

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    let pool = settings.gpus.clone().ok_or_else(|| refusal(NAME, "this agent has no GPU allocator"))?;
    let kernel = Kernel { turnstile: Arc::new(Turnstile::new(settings)?), inventory: pool.inventory };
    Ok(Box::new(Nvidia::new(pool.allocator, kernel)))
}

impl Gate for Kernel {
    fn admit(&self, container: &ContainerId, gpus: &[Device]) -> Step<()> {
        let (turnstile, container, Inventory { gpus: all, controls, .. }) =
            (self.turnstile.clone(), container.clone(), &*self.inventory);
        let is_open = |device: &Device| gpus.contains(device) || !gpus.is_empty() && controls.contains(device);
        let (open, shut): (Vec<_>, Vec<_>) = all.iter().chain(controls).cloned().partition(is_open);
        off_thread(move || turnstile.set(&container, &open, &shut))
    }

    /// An image gets the node of every GPU, since its container may be given more.
    fn furnish(&self, container: &ContainerId, has_any: bool, setup: &mut Setup) {
        self.turnstile.lead_to(container, setup);
        if setup.root.is_none() {
            return;
        }
        let (Inventory { gpus, controls, driver }, mode) =
            (&*self.inventory, FileType::CharacterDevice.as_raw_mode() | 0o666);
        let nodes = gpus.iter().chain(controls).cloned();
        setup.devices.extend(nodes.map(|Device { path, number }| setup::Device { path, mode, number }));
        if has_any {
            for (inside, outside) in &driver.files {
                setup.mount(Mount::read_only(Source::Host(outside.clone()), inside));
            }
            setup.environment.extend(driver.variables(&setup.environment));
        }
    }
}

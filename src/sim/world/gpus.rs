//! A fake host's GPUs, under the real allocator and the real `gpu/nvidia`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::{FutureExt, TryFutureExt};
use isolator::IsolatorError;
use isolator::gpu::{self, Device, Gate, GpuAllocator, Holders, Register};
use process::{Node, Pid};
use protocol::{ContainerId, Resources};

use super::host::{Host, Remains};
use crate::sim::Step;

const ONE_HOLDER: &str = "each GPU has one holder";

/// The allocator's file, which outlives the agent.
#[derive(Clone, Default)]
pub struct FakeRegister(pub Rc<RefCell<Holders>>);

impl Register for FakeRegister {
    fn save(&self, holders: Holders) -> isolator::Step<()> {
        self.0.replace(holders);
        isolator::done(())
    }
}

impl FakeRegister {
    /// `None` if there are no GPUs among the resources.
    pub fn start_allocator(&self, node: &Node, resources: &Resources) -> Option<Pid<GpuAllocator>> {
        let device = |number: usize| Device { path: format!("/dev/nvidia{number}").into(), number: number as u64 };
        let gpus: Vec<_> = (0..gpu::count_in(resources)).map(device).collect();
        (!gpus.is_empty()).then(|| GpuAllocator::spawn(node, gpus, self.0.borrow().clone(), Box::new(self.clone())))
    }
}

pub fn isolator(allocator: Pid<GpuAllocator>, host: Host) -> (String, Box<dyn isolator::Isolation>) {
    (gpu::NAME.to_owned(), Box::new(gpu::Nvidia::new(allocator, host)))
}

impl Gate for Host {
    fn admit(&self, container: &ContainerId, gpus: &[Device]) -> isolator::Step<()> {
        let gpus = gpus.to_vec();
        let admitted = self.step(Step::Devices, container, |host, id| {
            host.change(id, |remains| remains.gpus = gpus);
            host.check_gpus();
        });
        admitted.map_err(|cause| IsolatorError { action: "simulated".to_owned(), cause }).boxed_local()
    }
}

impl Host {
    /// It goes by what running processes can open, and not by what the allocator believes. Whoever uses GPUs must be able
    /// to open as many, and only a container and those nested in it may see the same one.
    pub fn check_gpus(&self) {
        let mut seen_by = BTreeMap::new();
        for id in self.containers_where(|it: &Remains| it.is_running() && (!it.gpus.is_empty() || uses(it) > 0)) {
            let (gpus, used) = self.change(&id, |remains| (remains.gpus.clone(), uses(remains)));
            if gpus.len() < used {
                self.violate(ONE_HOLDER, format!("container {id} uses {used} GPUs, and can open {}", gpus.len()));
            }
            for Device { path, .. } in gpus {
                let (top, user) = seen_by.entry(path.clone()).or_insert((id.top(), None));
                let rival = (used > 0).then(|| user.replace(id.clone())).flatten();
                if let Some(other) = rival.or((*top != id.top()).then(|| top.clone())) {
                    self.violate(ONE_HOLDER, format!("containers {other} and {id} can both open {}", path.display()));
                }
            }
        }
    }
}

fn uses(remains: &Remains) -> usize {
    gpu::count_in(&remains.load)
}

//! Daemons that die, at a given time or at a given message, and are started again as a service manager would.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use agent::{Farewell, Halted};
use futures::channel::oneshot;
use process::observer::{Delivery, Observer};
use process::runtime;
use process::time::{self, Instant};
use rand::RngExt;

use super::World;

/// After an agent has left of its own accord.
const RESTART_DELAY: Duration = Duration::from_secs(20);

/// Freezes its node at a chosen message. It stays set while the node is down, and so can catch it recovering.
#[derive(Default)]
pub struct Tripwire(RefCell<Option<(u32, oneshot::Sender<()>)>>);

impl Tripwire {
    pub fn clear(&self) {
        self.0.take();
    }
}

impl Observer for Tripwire {
    fn admit(&self, delivery: &Delivery<'_>) -> bool {
        let mut wire = self.0.borrow_mut();
        if let Some((left, _)) = wire.as_mut().filter(|_| !crate::trace::is_routine(delivery.span)) {
            *left = left.saturating_sub(1);
            if let Some((_, tripped)) = wire.take_if(|(left, _)| *left == 0) {
                delivery.node.freeze();
                let _ = tripped.send(());
            }
        }
        true
    }
}

impl World {
    /// Calls `crash` when `after` more messages have passed the wire.
    pub(super) fn trip(self: &Rc<Self>, wire: &Tripwire, after: u32, crash: impl FnOnce(&Rc<Self>) + 'static) {
        let ((trip, tripped), world) = (oneshot::channel(), self.clone());
        wire.0.replace(Some((after, trip)));
        self.outside.run(async move {
            if tripped.await.is_ok() {
                // The node may have tripped while it was still being started.
                runtime::settle().await;
                crash(&world);
            }
        });
    }

    fn toss(&self) -> bool {
        self.random.borrow_mut().random()
    }

    pub(super) fn crash_master(self: &Rc<Self>, until: Instant) {
        if let Some(election) = &self.election {
            return self.crash_leader(election, until);
        }
        let world = self.clone();
        self.master_outage.extend(until);
        if self.master.take().is_some() {
            self.switchboard.set_master(None);
            self.outside.run(async move {
                runtime::settle().await;
                world.master_disk.finish(world.toss());
                world.master_outage.over().await;
                world.boot_master().await;
            });
        }
    }

    pub(super) fn crash_agent(self: &Rc<Self>, number: usize, until: Instant) {
        let world = self.clone();
        self.machines[number].outage.extend(until);
        if self.machines[number].running.take().is_some() {
            self.outside.run(async move {
                let machine = &world.machines[number];
                runtime::settle().await;
                machine.disk.finish(world.toss());
                machine.host.lose_agent();
                machine.outage.over().await;
                if machine.has_lost_power.take() {
                    machine.host.reboot();
                }
                world.boot_agent(number).await;
            });
        }
    }

    /// No connection is closed, so the master finds out only by its pings.
    pub(super) fn cut_power(self: &Rc<Self>, number: usize, until: Instant) {
        self.machines[number].has_lost_power.set(true);
        self.machines[number].path.partition(until);
        self.crash_agent(number, until);
    }

    pub(super) fn retire_agent(&self, number: usize, until: Instant) {
        self.machines[number].outage.extend(until);
        self.machines[number].agent().inspect(|actors| actors.agent.tell(agent::Retire));
    }

    /// An agent that is told that it is gone is started once to clean up, as its operator would do.
    pub(super) fn restart_when_halted(self: &Rc<Self>, number: usize, halted: Halted) {
        let world = self.clone();
        self.outside.run(async move {
            match halted.await {
                Ok(Ok(farewell)) => {
                    world.machines[number].is_gone.set(matches!(farewell, Farewell::Dismissed { is_gone: true, .. }));
                    world.crash_agent(number, time::deadline(RESTART_DELAY));
                }
                Ok(Err(error)) => world.watch.violate("agents go on", format!("agent{number}: {error}")),
                Err(_crashed) => {}
            }
        });
    }
}

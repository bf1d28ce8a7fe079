//! The leak ledger: what failed destroys still hold. It is withheld from offers until a retry succeeds.

use std::collections::BTreeMap;

use containerizer::Termination;
use containerizer::messages::Forget;
use process::{Handle, detach, message};
use protocol::link::ToMaster;
use protocol::{ContainerId, Resources, tags};

use crate::Agent;

/// Answered with what is withheld for each container.
pub struct GetLeaks;
struct LeakReleased(ContainerId);

message!(GetLeaks => BTreeMap<ContainerId, Resources>);
message!(LeakReleased, about | it | tags!(it.0));

impl Agent {
    pub(crate) fn withheld(&self) -> Resources {
        self.leaks.values().sum()
    }

    /// Must come before the master is told that the container's resources, `held`, are free.
    pub(crate) fn note_leak(&mut self, container: &ContainerId, end: &Termination, held: Resources) {
        if !end.report.is_clean() {
            self.leaks.insert(container.clone(), held);
            self.save_leak(container);
        }
    }

    /// If the container has leaked, it also holds `freed`, which the master is about to hear is free.
    pub(crate) fn extend_leak(&mut self, container: &ContainerId, freed: &Resources) {
        if let Some(held) = self.leaks.get_mut(container) {
            *held += freed;
            self.save_leak(container);
        }
    }

    /// Lets go of a container's exit status, once what we have made of it is durable.
    pub(crate) fn forget_container(&mut self, container: ContainerId) {
        self.networks.swap_remove(&container);
        let (synced, containerizer, agent) = (self.journal.synced(), self.containerizer.clone(), self.cx.pid().clone());
        let is_leak = self.leaks.contains_key(&container);
        detach(async move {
            synced.await;
            if containerizer.ask(Forget(container.clone())).await.is_ok() && is_leak {
                agent.tell(LeakReleased(container));
            }
        });
    }
}

impl Handle<GetLeaks> for Agent {
    fn handle(&mut self, _: GetLeaks) -> BTreeMap<ContainerId, Resources> {
        self.leaks.clone()
    }
}

impl Handle<LeakReleased> for Agent {
    fn handle(&mut self, LeakReleased(container): LeakReleased) {
        tracing::info!("nothing is left of container {container} any more");
        self.leaks.remove(&container);
        self.save_leak(&container);
        self.session.send(ToMaster::Withheld(self.withheld()));
    }
}

//! The leak ledger: what failed destroys still hold. It is withheld from offers until a retry succeeds.

use containerizer::Termination;
use containerizer::messages::Forget;
use process::{Handle, detach, message};
use protocol::link::ToMaster;
use protocol::{ContainerId, Resources, tags};

use crate::Agent;

struct LeakReleased(ContainerId);
message!(LeakReleased, about | it | tags!(it.0));

impl Agent {
    pub(crate) fn withheld(&self) -> Resources {
        self.leaks.values().sum()
    }

    /// Must come before the master is told that the container's resources, `held`, are free.
    pub(crate) fn note_leak(&mut self, container: &ContainerId, end: &Termination, held: Resources) {
        if !end.report.is_clean() {
            self.counters.count("container_destroy_errors");
            self.leaks.insert(container.clone(), held);
            self.save_leak(container);
        }
    }

    /// Lets go of a container's exit status, once what we have made of it is durable.
    pub(crate) fn forget_container(&self, container: ContainerId) {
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

impl Handle<LeakReleased> for Agent {
    fn handle(&mut self, LeakReleased(container): LeakReleased) {
        tracing::info!("nothing is left of container {container} any more");
        self.leaks.remove(&container);
        self.save_leak(&container);
        self.session.send(ToMaster::Withheld(self.withheld()));
    }
}

//! Telling the agent where containers are on the network.

use futures::future::join_all;
use process::Handle;

use crate::Containerizer;
use crate::actor::Crew;
use crate::messages::{Attached, Subject, WatchNetworks};

impl Crew {
    /// A nested container may be on its parent's networks without naming any.
    pub async fn announce_networks(&self, Subject { id, info, is_debug, .. }: &Subject) {
        let names_any = info.as_ref().is_some_and(|info| !info.network_infos.is_empty());
        let Some(watcher) = self.watcher.get().filter(|_| !is_debug && (names_any || id.parent().is_some())) else {
            return;
        };
        let asks = self.isolators.iter().map(|(_, isolator)| isolator.ask(isolator::Networks(id.clone())));
        let networks: Vec<_> = join_all(asks).await.into_iter().flatten().flatten().collect();
        if !networks.is_empty() {
            watcher.tell(Attached(id.clone(), networks, None));
        }
    }
}

impl Handle<WatchNetworks> for Containerizer {
    fn handle(&mut self, WatchNetworks(watcher): WatchNetworks) {
        let _ = self.crew.watcher.set(watcher);
    }
}

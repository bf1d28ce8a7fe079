//! Where containers are on the network.

use containerizer::messages::Attached;
use process::Handle;
use protocol::ContainerId;
use protocol::v1::NetworkInfo;
use protocol::v1::network_info::{IpAddress, Protocol};

use crate::Agent;

impl Agent {
    /// A container on no named network has the agent's address.
    pub(crate) fn networks_of(&self, container: &ContainerId) -> Vec<NetworkInfo> {
        self.networks.get(container).cloned().unwrap_or_else(|| {
            let ip = self.config.address.ip();
            let protocol = if ip.is_ipv4() { Protocol::IPv4 } else { Protocol::IPv6 };
            let address = IpAddress { protocol: Some(protocol.into()), ip_address: Some(ip.to_string()) };
            vec![NetworkInfo { ip_addresses: vec![address], ..NetworkInfo::default() }]
        })
    }
}

impl Handle<Attached> for Agent {
    /// Containers that the operator API launched have no status of ours, and we would not hear of their end.
    fn handle(&mut self, Attached(container, networks, description): Attached) {
        let run = self.runs.values_mut().find(|run| run.record.container == container);
        let is_ours = run.is_some() || self.executors.values().any(|executor| executor.record.container == container);
        if let Some(run) = run.filter(|run| run.record.is_docker() && description.is_some()) {
            run.description = description;
        }
        if is_ours && !networks.is_empty() {
            self.networks.insert(container, networks);
        }
    }
}

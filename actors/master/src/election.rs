//! Becoming the leader. There is no way back: a master that has been deposed exits.

use std::time::Duration;

use allocator::messages::{SetQuotas, SetWeights};
use process::{Handle, message};
use protocol::quota::RoleQuota;
use registrar::zookeeper::{self, Candidate, Victory};
use registrar::{Recovered, Registry};

use crate::agents::Agents;
use crate::snapshot::GetInfo;
use crate::{Actors, Master};

/// This master leads from now on, and takes the cluster up where the registry leaves off.
pub struct Elected {
    pub registry: Registry,
    pub fetch_time: Duration,
}
message!(Elected);

impl Handle<Elected> for Master {
    fn handle(&mut self, Elected { registry, fetch_time }: Elected) {
        self.elected = Some(self.now());
        self.registrar.tell(Recovered(registry.records(), fetch_time));
        let has_quotas = !registry.quotas.is_empty();
        self.agents = Agents::recover(&self.cx, &self.config, registry.agents, registry.deactivated, has_quotas);
        self.maintenance = registry.maintenance.into();
        // What an operator has set since outranks the flag.
        self.policy.weights.extend(registry.weights);
        self.allocator.tell(SetWeights(self.policy.weights.clone()));
        self.policy.quotas =
            registry.quotas.iter().map(|RoleQuota(role, quota)| (role.clone(), quota.clone())).collect();
        self.intended_quotas = self.policy.quotas.clone();
        self.allocator.tell(SetQuotas(registry.quotas));
    }
}

impl Actors {
    /// Follows other masters until this one is the leader. It must be [standing by](Master::stand_by).
    pub async fn win(&self, candidate: &Candidate) -> Result<(), zookeeper::Error> {
        let info = self.master.ask(GetInfo).await.map_err(|_| zookeeper::Error::Deposed)?.info;
        let Victory { registry, fetch_time } = candidate.win(&info).await?;
        self.master.tell(Elected { registry, fetch_time });
        Ok(())
    }
}

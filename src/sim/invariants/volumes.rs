//! Operations neither make nor lose resources, and the host has just the volumes and disks that its agent says.

use std::collections::BTreeSet;

use super::Breach;
use super::books::{Books, ensure};
use crate::sim::world::{Stored, World, entry_of};

pub fn check(books: &Books, world: &World) -> Result<(), Breach> {
    let work_dir = agent::Config::default().work_dir;
    for (number, (agent, machine)) in books.agents.iter().zip(&world.machines).enumerate() {
        let Some(snapshot) = agent.as_ref().map(|books| &books.snapshot) else { continue };
        ensure(
            snapshot.total.quantities() == machine.spec.resources.quantities(),
            "operations conserve every quantity",
            || format!("agent{number} began with {:?}, and has {:?}", machine.spec.resources, snapshot.total),
        )?;
        if snapshot.operations.iter().all(|operation| operation.outcome.is_some()) {
            let volumes = snapshot
                .total
                .iter()
                .filter_map(|each| Some((Stored::Volume, agent::folder_of(&work_dir, each.kind())?)));
            let (expected, found): (BTreeSet<_>, _) = (
                volumes.chain(snapshot.total.iter().filter_map(|each| entry_of(&each))).collect(),
                machine.host.stored(),
            );
            ensure(expected == *found, "the host has the agent's volumes and disks", || {
                format!("agent{number} has {expected:?}, its host {found:?}")
            })?;
        }
    }
    Ok(())
}

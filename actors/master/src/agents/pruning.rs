//! Keeps the registry small: agents that are unreachable or gone are forgotten, the oldest first.

use process::time::Timestamp;
use process::{Handle, message};
use protocol::AgentId;

use super::Absence;
use super::standing::Step;
use crate::{Config, Master};

pub struct Prune;
message!(Prune);

impl Handle<Prune> for Master {
    fn handle(&mut self, _: Prune) {
        self.agents.next_pruning = self.cx.after(self.config.registry_gc_interval, Prune);
        let (mut unreachable, mut gone) = (Vec::new(), Vec::new());
        for (id, absence) in self.agents.absent.iter().filter(|(id, _)| !self.agents.is_changing(id)) {
            match absence {
                Absence::Unreachable { since, .. } => unreachable.push((*since, id.clone())),
                Absence::Gone { since } => gone.push((*since, id.clone())),
                Absence::Awaited { .. } => {}
            }
        }
        let surplus = [unreachable, gone].map(|list| surplus(list, self.now(), &self.config));
        surplus.iter().flatten().for_each(|id| self.record(id, Step::Prune));
    }
}

/// Those that are too old, or too many.
fn surplus(mut list: Vec<(Timestamp, AgentId)>, now: Timestamp, config: &Config) -> Vec<AgentId> {
    list.sort_unstable();
    let too_old = list.partition_point(|(since, _)| now.0.saturating_sub(since.0) > config.registry_max_agent_age);
    let too_many = list.len().saturating_sub(config.registry_max_agent_count);
    list.into_iter().take(too_old.max(too_many)).map(|(_, id)| id).collect()
}

impl Master {
    /// From now on its tasks are TASK_UNKNOWN.
    pub(super) fn prune_agent(&mut self, id: &AgentId) {
        tracing::info!("agent {id} is pruned from the registry");
        self.agents.absent.swap_remove(id);
        self.agents.services.swap_remove(id);
        self.frameworks.values_mut().for_each(|state| state.unreachable_tasks.retain(|_, task| task.agent_id != *id));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_oldest_go_first_by_age_and_by_count() {
        let at = |seconds| Timestamp(Duration::from_secs(seconds));
        let pruned = |age, registry_max_agent_count| {
            let config = Config { registry_max_agent_age: at(age).0, registry_max_agent_count, ..Config::default() };
            let list = vec![(at(30), "a".into()), (at(10), "c".into()), (at(20), "b".into())];
            surplus(list, at(40), &config).iter().map(AgentId::as_str).collect::<String>()
        };
        assert_eq!([pruned(30, 3), pruned(29, 3), pruned(29, 1), pruned(0, 9)], ["", "c", "cb", "cba"]);
    }
}

//! The books of master, allocator and agents at one instant, and whether they add up.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use allocator::messages::{Audit, Holder, Holding, Ledger};
use futures::future::{OptionFuture, join_all};
use master::snapshot::{AgentView, Snapshot};
use process::Map;
use process::runtime::settle;
use protocol::{AgentId, ExecutorKey, Resources, Task, TaskKey};

use super::Breach;
use crate::sim::world::{World, address_of};

pub struct Books {
    pub master: Snapshot,
    pub allocator: Ledger,
    /// In the order of the machines, for those whose agent is running.
    pub agents: Vec<Option<AgentBooks>>,
}

pub struct AgentBooks {
    pub snapshot: agent::snapshot::Snapshot,
    /// Nothing is on its way to or from the master, or to the disk.
    pub is_quiet: bool,
}

pub fn ensure(holds: bool, invariant: &'static str, detail: impl FnOnce() -> String) -> Result<(), Breach> {
    if holds { Ok(()) } else { Err((invariant, detail())) }
}

/// Shared volumes can be held many times over, so they are left out of sums.
fn exclusive(resources: &Resources) -> Resources {
    resources.filter(|kind| !kind.shared)
}

impl Books {
    /// `None` while the master is down.
    pub async fn gather(world: &World) -> Option<Self> {
        // With every mailbox empty, these questions are the next thing that each actor handles.
        settle().await;
        let actors = world.switchboard.master()?.actors;
        let (master, allocator) = (actors.master.ask(master::snapshot::GetSnapshot), actors.allocator.ask(Audit));
        let agents = world.machines.iter().map(|machine| {
            let is_quiet = machine.path.is_quiet() && machine.disk.is_idle();
            let snapshot =
                OptionFuture::from(machine.agent().map(|actors| actors.agent.ask(agent::snapshot::GetSnapshot)));
            async move { Some(AgentBooks { snapshot: snapshot.await?.ok()?, is_quiet }) }
        });
        let agents = join_all(agents).await;
        Some(Self { master: master.await.ok()?, allocator: allocator.await.ok()?, agents })
    }

    pub fn size(&self) -> u64 {
        (self.agents.len() + self.master.offers.len() + self.tasks().count()) as u64
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.master.frameworks.iter().flat_map(|view| &view.tasks).map(|task| &**task)
    }

    fn views_by_address(&self) -> Map<SocketAddr, &AgentView> {
        self.master.agents.iter().filter(|view| view.connected).map(|view| (view.host.address, view)).collect()
    }

    pub fn check(&self) -> Result<(), Breach> {
        self.check_sums()?;
        self.check_master_against_allocator()?;
        self.check_master_against_agents()?;
        self.allocator
            .overlooked
            .as_ref()
            .map_or(Ok(()), |offer| Err(("a full round would offer nothing", format!("{offer:?}"))))
    }

    fn check_sums(&self) -> Result<(), Breach> {
        self.allocator.agents.iter().try_for_each(|(id, ledger)| {
            let offered: Resources = ledger.holdings.values().map(|holding| &holding.offered).sum();
            let used: Resources = ledger.holdings.values().map(|holding| &holding.used).sum();
            let (total, free, withheld) = (&ledger.total, &ledger.free, &ledger.withheld);
            let parts = [free, &offered, &used, withheld].map(exclusive);
            // Ranges would hide an overlap in a sum, so the parts are also taken away one by one.
            let rest = parts.iter().try_fold(exclusive(total), |rest, part| rest.contains(part).then(|| rest - part));
            ensure(rest.is_some_and(|rest| rest.is_empty()), "total = free + offered + used + withheld", || {
                format!("agent {id}: {total:?} against {free:?} + {offered:?} + {used:?} + {withheld:?}")
            })
        })
    }

    fn check_master_against_allocator(&self) -> Result<(), Breach> {
        let mut unclaimed: Map<_, _> = self.master.agents.iter().map(|view| (&view.id, view.total.clone())).collect();
        let mut holdings = Map::<AgentId, BTreeMap<Holder, Holding>>::default();
        let offered = self.master.offers.iter().map(|offer| (offer.holder.clone(), &offer.resources, true));
        let used = self
            .tasks()
            .filter(|task| !task.state.is_terminal())
            .map(|task| (master::holder_of(task), &task.resources, false));
        let executors = self.master.executors.iter().filter(|executor| !executor.resources.is_empty());
        let executors = executors.map(|executor| (master::holder_of_executor(executor), &executor.resources, false));
        for (holder, resources, is_offer) in used.chain(executors).chain(offered) {
            let rest = unclaimed.get_mut(&holder.agent_id).filter(|rest| rest.contains(resources));
            let rest = rest.ok_or_else(|| {
                ("nothing is offered twice", format!("{resources:?} of {holder:?} is also someone else's"))
            })?;
            *rest -= &exclusive(resources);
            let holding = holdings.entry(holder.agent_id.clone()).or_default().entry(holder).or_default();
            *(if is_offer { &mut holding.offered } else { &mut holding.used }) += resources;
        }
        const AGREE: &str = "master and allocator agree";
        ensure(self.master.agents.len() == self.allocator.agents.len(), AGREE, || {
            "they know different agents".to_owned()
        })?;
        self.master.agents.iter().try_for_each(|view| {
            let (own, ledger) =
                (holdings.swap_remove(&view.id).unwrap_or_default(), self.allocator.agents.get(&view.id));
            let agrees = ledger.is_some_and(|ledger| {
                (&ledger.total, &ledger.withheld, &ledger.holdings) == (&view.total, &view.withheld, &own)
            });
            ensure(agrees, AGREE, || {
                format!(
                    "agent {}: the master has {own:?} and withholds {:?}, the allocator {ledger:?}",
                    view.id, view.withheld
                )
            })
        })
    }

    fn check_master_against_agents(&self) -> Result<(), Breach> {
        let (views, mut live) = (self.views_by_address(), Map::<&AgentId, BTreeSet<TaskKey>>::default());
        self.tasks()
            .filter(|task| !task.state.is_terminal())
            .for_each(|task| _ = live.entry(&task.agent_id).or_default().insert(task.key()));
        let mut executors = Map::<&AgentId, BTreeSet<ExecutorKey>>::default();
        self.master
            .executors
            .iter()
            .for_each(|each| _ = executors.entry(&each.agent_id).or_default().insert(each.key()));
        for (number, books) in self.agents.iter().enumerate() {
            let Some(AgentBooks { snapshot, is_quiet: true }) =
                books.as_ref().filter(|books| books.snapshot.is_registered && !books.snapshot.holds_messages)
            else {
                continue;
            };
            let Some(view) = views.get(&address_of(number)) else {
                return Err((
                    "master and agent agree",
                    format!("agent{number} is registered, but the master does not have it connected"),
                ));
            };
            let (dying, wanted): (Vec<_>, Vec<_>) =
                snapshot.runs.iter().filter(|run| !run.task.state.is_terminal()).partition(|run| run.is_abandoned);
            let (leaving, staying): (Vec<_>, Vec<_>) =
                snapshot.executors.iter().filter(|each| !each.is_implied).partition(|each| each.is_abandoned);
            let dying =
                dying.iter().map(|run| &run.task.resources).chain(leaving.iter().map(|each| &each.executor.resources));
            let withheld = dying.fold(snapshot.withheld.clone(), |withheld, held| withheld + held);
            let (tasks, staying) =
                (wanted.iter().map(|run| run.task.key()), staying.iter().map(|each| each.executor.key()));
            let at_agent = (tasks.collect(), staying.collect(), &snapshot.total, &withheld);
            let (tasks, staying) = (live.swap_remove(&view.id), executors.swap_remove(&view.id));
            let at_master = (tasks.unwrap_or_default(), staying.unwrap_or_default(), &view.total, &view.withheld);
            ensure(at_agent == at_master, "master and agent agree", || {
                format!(
                    "tasks, executors, total and withheld are {at_agent:?} on agent{number}, and {at_master:?} on the master"
                )
            })?;
        }
        Ok(())
    }

    /// What still shows of a fault.
    pub fn unsettled(&self) -> Option<String> {
        let views = self.views_by_address();
        self.agents.iter().enumerate().find_map(|(number, books)| {
            let view = views
                .get(&address_of(number))
                .filter(|_| books.as_ref().is_some_and(|books| books.snapshot.is_registered));
            match view {
                None => Some(format!("agent{number} is not registered")),
                Some(view) => (!view.withheld.is_empty()).then(|| format!("agent{number} withholds {}", view.withheld)),
            }
        })
    }

    /// What still shows of a framework.
    pub fn occupant(&self) -> Option<String> {
        let on_agent = || {
            self.agents
                .iter()
                .flatten()
                .flat_map(|books| &books.snapshot.runs)
                .map(|run| format!("an agent has task {}", run.task.id))
                .next()
        };
        self.master
            .frameworks
            .first()
            .map(|view| format!("the master has framework {}", view.framework.id))
            .or_else(on_agent)
    }
}

//! Checks each offer against an allocator that works everything out from scratch, straight from the definitions.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use protocol::quota::{Quota, RoleQuota};
use protocol::{AgentId, Quantities, Resources, Role, Scalar};

use super::{Bench, resources, role};
use crate::messages::{Holder, Offer};

const ROLES: [&str; 6] = ["a", "a/x", "a/y", "a/y/z", "b", "c"];
const NAMES: [&str; 2] = ["cpus", "mem"];

#[derive(Clone, Debug)]
enum Event {
    Agent { cpus: u32, reserved: u32, role: usize },
    RemoveAgent(usize),
    Framework(usize),
    RemoveFramework(usize),
    Quota { role: usize, guarantee: u32, limit: Option<u32>, of_memory: bool },
    Weight(usize, u32),
    Launch(usize),
    Decline(usize),
    Finish(usize),
}

fn any_event() -> impl Strategy<Value = Event> {
    let (role, pick) = (0..ROLES.len(), 0..100_usize);
    prop_oneof![
        3 => (1..9_u32, 0..3_u32, role.clone()).prop_map(|(cpus, reserved, role)| Event::Agent { cpus, reserved, role }),
        1 => pick.clone().prop_map(Event::RemoveAgent),
        3 => role.clone().prop_map(Event::Framework),
        1 => pick.clone().prop_map(Event::RemoveFramework),
        3 => (role.clone(), 0..6_u32, prop::option::of(0..6_u32), any::<bool>())
            .prop_map(|(role, guarantee, more, of_memory)| Event::Quota { role, guarantee, limit: more.map(|more| guarantee + more), of_memory }),
        1 => (role, 1..5_u32).prop_map(|(role, weight)| Event::Weight(role, weight)),
        5 => pick.clone().prop_map(Event::Launch),
        4 => pick.clone().prop_map(Event::Decline),
        3 => pick.prop_map(Event::Finish),
    ]
}

#[derive(Default)]
struct Model {
    agents: BTreeMap<AgentId, Resources>,
    frameworks: BTreeMap<String, Role>,
    quotas: BTreeMap<Role, Quota>,
    weights: BTreeMap<Role, f64>,
    offers: Vec<Offer>,
    tasks: Vec<Offer>,
}

impl Model {
    fn held(&self, by: impl Fn(&Holder) -> bool) -> Resources {
        self.offers.iter().chain(&self.tasks).filter(|each| by(&each.holder)).map(|each| &each.resources).sum()
    }

    fn free(&self, agent: &AgentId) -> Resources {
        self.agents[agent].clone() - &self.held(|holder| holder.agent_id == *agent)
    }

    fn consumed(&self, subtree: &Role, name: &str) -> Scalar {
        let reserved = self.agents.values().map(|total| {
            total.filter(|kind| kind.reserved_for().is_some_and(|role| role.is_within(subtree))).amount(name)
        });
        reserved.sum::<Scalar>()
            + self.held(|holder| holder.role.is_within(subtree)).filter(|kind| !kind.is_reserved()).amount(name)
    }

    /// What must be kept for the roles below `parent`, if `sated` were to consume without bound.
    fn unmet_below(&self, parent: Option<&Role>, name: &str, sated: Option<&Role>) -> Scalar {
        let unmet = |child: Role| {
            let guarantee = self
                .quotas
                .get(&child)
                .filter(|_| !sated.is_some_and(|sated| sated.is_within(&child)))
                .map(|quota| quota.guarantees.get(name));
            (guarantee.unwrap_or_default() - self.consumed(&child, name)).max(self.unmet_below(
                Some(&child),
                name,
                sated,
            ))
        };
        ROLES.map(role).into_iter().filter(|child| child.parent().as_ref() == parent).map(unmet).sum()
    }

    /// What a role could be offered of an agent, and whether that would go towards a guarantee.
    fn offerable(&self, role: &Role, agent: &AgentId) -> Option<(Resources, bool)> {
        let free = self.free(agent).allocatable_to(role);
        let (mut offer, mut is_needy) = (free.filter(|kind| kind.is_reserved()), false);
        for name in NAMES {
            let unreserved = |resources: Resources| resources.filter(|kind| !kind.is_reserved()).amount(name);
            let required = self.unmet_below(None, name, None);
            let own = required - self.unmet_below(None, name, Some(role));
            let surplus = self.agents.keys().map(|agent| unreserved(self.free(agent))).sum::<Scalar>() - required;
            let limits =
                self.quotas.iter().filter(|(limited, _)| role.is_within(limited)).filter_map(|(limited, quota)| {
                    Some(
                        *quota.limits.get(name)?
                            - self.consumed(limited, name)
                            - self.unmet_below(Some(limited), name, Some(role)),
                    )
                });
            is_needy |= !own.is_zero() && !unreserved(free.clone()).is_zero();
            offer += &Resources::scalar(name, limits.chain([own + surplus, unreserved(free.clone())]).min()?);
        }
        crate::Config::default().minimum.is_met_by(&offer.quantities()).then_some((offer, is_needy))
    }

    /// The name and weighted share of each node from the top of the tree down to the framework.
    fn standing(&self, framework: &str) -> Vec<(String, f64)> {
        let total: Quantities = self.agents.values().map(Resources::quantities).sum();
        let share = |by: &dyn Fn(&Holder) -> bool| self.held(by).quantities().dominant_share(&total);
        let own = &self.frameworks[framework];
        let mut path: Vec<_> = std::iter::successors(Some(own.clone()), Role::parent)
            .map(|role| {
                (
                    role.to_string(),
                    share(&|holder| holder.role.is_within(&role)) / self.weights.get(&role).unwrap_or(&1.0),
                )
            })
            .collect();
        path.reverse();
        path.push((".".to_owned(), share(&|holder| holder.role == *own)));
        path.push((framework.to_owned(), share(&|holder| holder.framework_id.as_str() == framework)));
        path
    }

    fn admit(&mut self, offer: Offer) -> Result<(), TestCaseError> {
        let Holder { framework_id, role, agent_id } = &offer.holder;
        let (expected, is_needy) = self.offerable(role, agent_id).unwrap_or_default();
        prop_assert_eq!(&offer.resources, &expected);
        for (rival, rival_role) in &self.frameworks {
            let Some((_, is_rival_needy)) = self.offerable(rival_role, agent_id) else { continue };
            let parting = self
                .standing(framework_id.as_str())
                .into_iter()
                .zip(self.standing(rival))
                .find(|(ours, theirs)| ours.0 != theirs.0);
            // A role at its limit can still take its reservations, but has no claim to go first for them.
            let has_claim =
                !self.offerable(rival_role, agent_id).is_some_and(|(offer, _)| offer.any(|kind| kind.is_reserved()));
            prop_assert!(is_needy || !is_rival_needy || !has_claim, "{} is needy, but {:?}", rival, offer);
            let is_fair = parting.is_none_or(|(ours, theirs)| ours.1 <= theirs.1);
            prop_assert!(
                is_fair || (is_needy && !(is_rival_needy && has_claim)),
                "{} is poorer, but {:?}",
                rival,
                offer
            );
        }
        self.offers.push(offer);
        Ok(())
    }

    fn play(&mut self, bench: &mut Bench, serial: usize, event: Event) {
        let take = |list: &mut Vec<Offer>, pick: usize| (!list.is_empty()).then(|| list.swap_remove(pick % list.len()));
        match event {
            Event::Agent { cpus, reserved, role } => {
                let (id, total) = (
                    format!("agent{serial}"),
                    format!("cpus:{cpus};mem:{};cpus({}):{reserved}", 64 * (10 - cpus), ROLES[role]),
                );
                bench.agent(&id, &total);
                self.agents.insert(id.into(), resources(&total));
            }
            Event::RemoveAgent(pick) => {
                let Some(id) = self.agents.keys().cycle().nth(pick).cloned() else { return };
                bench.books.remove_agent(&id);
                self.agents.remove(&id);
                [&mut self.offers, &mut self.tasks]
                    .into_iter()
                    .for_each(|list| list.retain(|each| each.holder.agent_id != id));
            }
            Event::Framework(which) => {
                bench.framework(&format!("framework{serial}"), &[ROLES[which]]);
                self.frameworks.insert(format!("framework{serial}"), role(ROLES[which]));
            }
            Event::RemoveFramework(pick) => {
                let Some(id) = self.frameworks.keys().cycle().nth(pick).cloned() else { return };
                bench.books.remove_framework(&id.as_str().into());
                self.frameworks.remove(&id);
                [&mut self.offers, &mut self.tasks]
                    .into_iter()
                    .for_each(|list| list.retain(|each| each.holder.framework_id.as_str() != id));
            }
            Event::Quota { role: which, guarantee, limit, of_memory } => {
                let (name, unit) = if of_memory { ("mem", 64) } else { ("cpus", 1) };
                let amount = |units: u32| Scalar::whole(u64::from(units) * unit);
                let quota = Quota {
                    guarantees: [(name, amount(guarantee))].into_iter().collect(),
                    limits: limit.iter().map(|limit| (name.to_owned(), amount(*limit))).collect(),
                };
                bench.books.set_quotas(vec![RoleQuota(role(ROLES[which]), quota.clone())]);
                self.quotas.insert(role(ROLES[which]), quota);
            }
            Event::Weight(which, weight) => {
                bench.books.set_weights([(role(ROLES[which]), f64::from(weight))].into());
                self.weights.insert(role(ROLES[which]), f64::from(weight));
            }
            Event::Launch(pick) => {
                let Some(offer) = take(&mut self.offers, pick) else { return };
                let used = offer
                    .resources
                    .cut_to(|name| Some(Scalar::whole(if name == "cpus" { 1 + pick as u64 % 3 } else { 64 })));
                bench.launch(&offer, used.clone(), 0);
                self.tasks.push(Offer { resources: used, ..offer });
            }
            Event::Decline(pick) => take(&mut self.offers, pick).iter().for_each(|offer| bench.decline(offer, 0)),
            Event::Finish(pick) => {
                take(&mut self.tasks, pick).iter().for_each(|task| bench.free(task, task.resources.clone()))
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_offer_is_the_one_that_the_slow_allocator_would_make(events in prop::collection::vec(any_event(), 1..60)) {
        let (mut bench, mut model) = (Bench::new(), Model::default());
        for (serial, event) in events.into_iter().enumerate() {
            model.play(&mut bench, serial, event);
            bench.after(10).into_iter().try_for_each(|offer| model.admit(offer))?;
            for name in NAMES {
                prop_assert_eq!(bench.books.tree.headroom().get(name), model.unmet_below(None, name, None));
            }
            for (role, agent) in model.frameworks.values().flat_map(|role| model.agents.keys().map(move |agent| (role, agent))) {
                prop_assert_eq!(model.offerable(role, agent), None, "{} could still be offered some of {}", role, agent);
            }
        }
    }
}

//! Weights and quota. A change is checked, then stored, and only then takes effect.

use std::collections::BTreeMap;

use allocator::messages::{Holder, SetQuotas, SetWeights};
use process::{Handle, Later, message};
use protocol::quota::{Quota, RoleQuota};
use protocol::{Quantities, Resources, Role, Scalar};
use registrar::Change;

use crate::Master;

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub weights: BTreeMap<Role, f64>,
    pub quotas: BTreeMap<Role, Quota>,
}

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("role '{0}' is not among the master's --roles")]
    UnlistedRole(Role),
    #[error("role '{0}' has no quota")]
    NoQuota(Role),
    #[error("role '{0}' has quota already")]
    HasQuota(Role),
    #[error("the roles below '{role}' are guaranteed {below} {name}, which is more than its own guarantee or limit")]
    Children { role: Role, name: String, below: Scalar },
    #[error("all guarantees come to {guaranteed}, but the cluster has only {capacity}; 'force' overrides this")]
    Capacity { guaranteed: Quantities, capacity: Quantities },
    #[error("role '{role}' already consumes {consumed} {name}, which is above the limit; 'force' overrides this")]
    BelowUse { role: Role, name: String, consumed: Scalar },
}

pub struct UpdateWeights(pub BTreeMap<Role, f64>);

pub struct UpdateQuotas {
    pub quotas: Vec<RoleQuota>,
    pub force: bool,
    /// For the older calls, which only add a quota or only remove one: whether the roles must have one now.
    pub must_exist: Option<bool>,
}

struct WeightsStored(BTreeMap<Role, f64>);
struct QuotasStored(Vec<RoleQuota>);
struct RescindFrom(Vec<Holder>);

message!(UpdateWeights => Result<(), PolicyError>);
message!(UpdateQuotas => Result<(), PolicyError>);
message!(WeightsStored);
message!(QuotasStored);
message!(RescindFrom);

impl Handle<UpdateWeights> for Master {
    fn handle(&mut self, UpdateWeights(weights): UpdateWeights) -> Later<Result<(), PolicyError>> {
        let stored =
            self.check_listed(weights.keys()).map(|()| self.registrar.ask(Change::PutWeights(weights.clone())));
        self.once_stored(stored, WeightsStored(weights))
    }
}

impl Handle<UpdateQuotas> for Master {
    fn handle(&mut self, update: UpdateQuotas) -> Later<Result<(), PolicyError>> {
        let stored = self.check_quotas(&update).map(|intended| {
            self.intended_quotas = intended;
            self.registrar.ask(Change::PutQuotas(update.quotas.clone()))
        });
        self.once_stored(stored, QuotasStored(update.quotas))
    }
}

impl Handle<WeightsStored> for Master {
    /// Offers that were made under the old weights are made anew, if the change concerns anyone.
    fn handle(&mut self, WeightsStored(weights): WeightsStored) {
        let in_use = self
            .frameworks
            .values()
            .flat_map(|state| &state.framework.roles)
            .any(|role| weights.keys().any(|changed| role.is_within(changed)));
        let offers: Vec<_> = self.offers.keys().filter(|_| in_use).cloned().collect();
        offers.iter().for_each(|offer| self.rescind(offer));
        self.policy.weights.extend(weights.clone());
        self.allocator.tell(SetWeights(weights));
    }
}

impl Handle<QuotasStored> for Master {
    fn handle(&mut self, QuotasStored(quotas): QuotasStored) -> Later<()> {
        apply(&mut self.policy.quotas, &quotas);
        let (in_the_way, master) = (self.allocator.ask(SetQuotas(quotas)), self.cx.pid().clone());
        Later::or_discard(async move { master.ask(RescindFrom(in_the_way.await.ok()?)).await.ok() })
    }
}

impl Handle<RescindFrom> for Master {
    fn handle(&mut self, RescindFrom(holders): RescindFrom) {
        for holder in holders {
            let offers = self.agents.known.get(&holder.agent_id).into_iter().flat_map(|agent| &agent.offers);
            let theirs: Vec<_> = offers.filter(|id| self.offers[*id].holder == holder).cloned().collect();
            theirs.iter().for_each(|offer| self.rescind(offer));
        }
    }
}

impl Master {
    fn once_stored<M: process::Message<Reply = ()>>(
        &self,
        stored: Result<impl Future<Output = Result<(), process::Discarded>> + 'static, PolicyError>,
        effect: M,
    ) -> Later<Result<(), PolicyError>>
    where
        Self: Handle<M>,
    {
        let master = self.cx.pid().clone();
        Later::or_discard(async move {
            match stored {
                Ok(stored) => stored.await.ok()?,
                Err(error) => return Some(Err(error)),
            }
            master.ask(effect).await.ok().map(Ok)
        })
    }

    fn check_listed<'a>(&self, mut roles: impl Iterator<Item = &'a Role>) -> Result<(), PolicyError> {
        roles.find(|role| !self.config.allows(role)).map_or(Ok(()), |role| Err(PolicyError::UnlistedRole(role.clone())))
    }

    /// Against the quotas as they will be once every earlier change is stored. Returns them with this one too.
    fn check_quotas(
        &self,
        UpdateQuotas { quotas, force, must_exist }: &UpdateQuotas,
    ) -> Result<BTreeMap<Role, Quota>, PolicyError> {
        self.check_listed(quotas.iter().map(|RoleQuota(role, _)| role))?;
        for RoleQuota(role, quota) in quotas {
            match (must_exist, self.intended_quotas.contains_key(role)) {
                (Some(true), false) => return Err(PolicyError::NoQuota(role.clone())),
                (Some(false), true) => return Err(PolicyError::HasQuota(role.clone())),
                _ if *force || quota.limits.is_empty() => {}
                _ => check_above_use(role, quota, &self.consumed_by(role))?,
            }
        }
        let mut intended = self.intended_quotas.clone();
        apply(&mut intended, quotas);
        let guaranteed = check_tree(&intended)?;
        let capacity: Quantities = self.agents.known.values().map(|agent| agent.total.quantities()).sum();
        // A change that guarantees nothing cannot make matters worse.
        let adds_guarantees = quotas.iter().any(|RoleQuota(_, quota)| !quota.guarantees.is_empty());
        if adds_guarantees && !force && !capacity.contains(&guaranteed) {
            Err(PolicyError::Capacity { guaranteed, capacity })
        } else {
            Ok(intended)
        }
    }

    fn consumed_by(&self, subtree: &Role) -> Quantities {
        let reserved =
            self.agents.known.values().map(|agent| {
                agent.total.filter(|kind| kind.reserved_for().is_some_and(|role| role.is_within(subtree)))
            });
        let used = self.uses().filter(|(role, _)| role.is_within(subtree));
        reserved
            .chain(used.map(|(_, resources)| resources.filter(|kind| !kind.is_reserved())))
            .map(|part: Resources| part.quantities())
            .sum()
    }
}

fn apply(quotas: &mut BTreeMap<Role, Quota>, changes: &[RoleQuota]) {
    quotas.extend(changes.iter().map(|RoleQuota(role, quota)| (role.clone(), quota.clone())));
    quotas.retain(|_, quota| !quota.is_empty());
}

fn check_above_use(role: &Role, quota: &Quota, consumed: &Quantities) -> Result<(), PolicyError> {
    let exceeded = quota.limits.iter().find(|(name, limit)| consumed.get(name) > **limit);
    exceeded.map_or(Ok(()), |(name, _)| {
        Err(PolicyError::BelowUse { role: role.clone(), name: name.clone(), consumed: consumed.get(name) })
    })
}

/// Children's guarantees must fit within their ancestors' quota. Returns what the whole tree is guaranteed.
fn check_tree(quotas: &BTreeMap<Role, Quota>) -> Result<Quantities, PolicyError> {
    let (mut below, mut all) = (BTreeMap::<Role, Quantities>::new(), Quantities::default());
    below.extend(quotas.keys().map(|role| (role.clone(), Quantities::default())));
    // A role sorts before all that lie below it, so children are taken first.
    while let Some((role, children)) = below.pop_last() {
        let quota = quotas.get(&role).cloned().unwrap_or_default();
        let ceiling = |name: &str| {
            Some(quota.guarantees.get(name)).filter(|own| !own.is_zero()).or_else(|| quota.limits.get(name).copied())
        };
        if let Some((name, sum)) =
            children.iter().find(|(name, sum)| ceiling(name).is_some_and(|ceiling| ceiling < *sum))
        {
            return Err(PolicyError::Children { role, name: name.to_owned(), below: sum });
        }
        let mut own = quota.guarantees;
        own -= &children;
        own += &children;
        *role.parent().map_or(&mut all, |parent| below.entry(parent).or_default()) += &own;
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use process::store::MemoryStore;
    use process::testing::on_node;
    use registrar::Registry;

    use super::*;
    use crate::Config;
    use crate::snapshot::GetSnapshot;

    fn quota(role: &str, guarantees: &str) -> RoleQuota {
        RoleQuota(
            role.parse().unwrap(),
            Quota { guarantees: guarantees.parse::<Resources>().unwrap().quantities(), ..Quota::default() },
        )
    }

    #[test]
    fn children_must_fit_their_parent_and_count_once() {
        let check = |quotas: &[(&str, &str)]| {
            let quotas = quotas
                .iter()
                .map(|(role, guarantees)| quota(role, guarantees))
                .map(|RoleQuota(role, quota)| (role, quota));
            check_tree(&quotas.collect()).map(|all| all.to_string()).map_err(|error| error.to_string())
        };
        assert_eq!(
            check(&[("a", "cpus:5"), ("a/x/y", "cpus:2;mem:1"), ("a/z", "cpus:3"), ("a-b/c", "cpus:1")]).unwrap(),
            "cpus:6; mem:1"
        );
        assert!(
            check(&[("a", "cpus:4"), ("a/x/y", "cpus:2"), ("a/z", "cpus:3")])
                .unwrap_err()
                .contains("below 'a' are guaranteed 5 cpus")
        );
    }

    #[test]
    fn mesos_9786_of_two_removals_at_once_one_takes_effect_and_what_was_answered_is_stored() {
        on_node(async |node| {
            let store = MemoryStore::default();
            let start = || {
                Master::spawn(
                    &node,
                    Config::default(),
                    Rc::new(store.clone()),
                    Registry::read(&store.records()).unwrap(),
                )
                .master
            };
            let master = start();
            master
                .ask(UpdateQuotas {
                    quotas: vec![quota("a", "cpus:1"), quota("b", "cpus:1")],
                    force: true,
                    must_exist: None,
                })
                .await
                .unwrap()
                .unwrap();
            let [first, second] = [(); 2].map(|()| {
                master.ask(UpdateQuotas { quotas: vec![quota("a", "")], force: false, must_exist: Some(true) })
            });
            assert!(matches!((first.await, second.await), (Ok(Ok(())), Ok(Err(PolicyError::NoQuota(_))))));
            let quotas = start().ask(GetSnapshot).await.unwrap().policy.quotas;
            assert_eq!(quotas.keys().map(Role::as_str).collect::<Vec<_>>(), ["b"]);
        });
    }
}

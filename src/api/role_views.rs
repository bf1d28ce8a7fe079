//! Roles, weights and quota, as operators are shown them.

use std::collections::BTreeMap;

use protocol::authorization::Action;
use protocol::resources::{Format, Value};
use protocol::v1::quota::{QuotaInfo, QuotaStatus};
use protocol::{FrameworkId, Quantities, Resources, Role, Scalar, v1};

use super::json::Json;
use super::sight::Sight;

/// What a role and all below it hold.
#[derive(Default)]
struct Account<'a> {
    /// Its own.
    frameworks: Vec<&'a FrameworkId>,
    allocated: Quantities,
    offered: Quantities,
    reserved: Quantities,
    /// What counts towards quota: all that is reserved, and what is in use besides.
    consumed: Quantities,
}

/// With ranges and sets as how many there are.
fn counted(resources: &Resources) -> Quantities {
    let mut all = resources.quantities();
    for resource in resources.iter() {
        let count = match resource.value() {
            Value::Ranges(ranges) => ranges.count(),
            Value::Set(items) => items.len() as u64,
            Value::Scalar(_) | Value::Whole { .. } => continue,
        };
        all += &Quantities::from_iter([(resource.kind().name.as_str(), Scalar::whole(count))]);
    }
    all
}

/// Of every role that has a framework, a weight, quota or a reservation, and of its ancestors.
fn accounts(sight: &Sight) -> BTreeMap<Role, Account<'_>> {
    let (snapshot, mut accounts) = (&sight.snapshot, BTreeMap::<Role, Account<'_>>::new());
    let mut book = |role: &Role, change: &dyn Fn(&mut Account<'_>)| {
        std::iter::successors(Some(role.clone()), Role::parent)
            .for_each(|role| change(accounts.entry(role).or_default()));
    };
    let subscribed = snapshot.frameworks.iter().flat_map(|view| &view.framework.roles);
    let configured = snapshot.policy.weights.keys().chain(snapshot.policy.quotas.keys()).chain(&snapshot.listed_roles);
    configured.chain(subscribed).for_each(|role| book(role, &|_| ()));
    for (role, reserved) in snapshot.agents.iter().flat_map(|agent| super::legacy::reservations(&agent.total, counted))
    {
        book(&role, &|account| {
            account.reserved += &reserved;
            account.consumed += &reserved;
        });
    }
    // Agent by agent, or the same port on two of them would count once.
    for ((role, _), usage) in sight.usage_by(|holding| (holding.role, holding.agent)) {
        let [used, offered, unreserved] =
            [&usage.used, &usage.offered, &super::legacy::unreserved(&usage.used)].map(counted);
        book(role, &|account| {
            account.allocated += &used;
            account.offered += &offered;
            account.consumed += &unreserved;
        });
    }
    for framework in snapshot.frameworks.iter().map(|view| &view.framework) {
        framework
            .roles
            .iter()
            .for_each(|role| accounts.entry(role.clone()).or_default().frameworks.push(&framework.id));
    }
    accounts.retain(|role, _| sight.approver.sees_role(role));
    accounts
}

impl Account<'_> {
    fn held(&self) -> Quantities {
        [self.allocated.clone(), self.offered.clone()].into_iter().sum()
    }
}

fn weight_of(sight: &Sight, role: &Role) -> f64 {
    sight.snapshot.policy.weights.get(role).copied().unwrap_or(1.0)
}

fn as_resources(quantities: &Quantities) -> Vec<v1::Resource> {
    let all =
        quantities.iter().fold(Resources::default(), |all, (name, amount)| all + &Resources::scalar(name, amount));
    all.to_wire(Format::Stack, None)
}

pub fn roles(sight: &Sight) -> Vec<v1::Role> {
    let describe = |(role, account): (Role, Account<'_>)| v1::Role {
        name: role.to_string(),
        weight: weight_of(sight, &role),
        resources: as_resources(&account.held()),
        frameworks: account.frameworks.into_iter().cloned().collect(),
    };
    accounts(sight).into_iter().map(describe).collect()
}

/// What `/roles` answers.
pub fn older_roles(json: &mut Json<'_>, sight: &Sight) {
    fn amounts<'a>(all: impl Iterator<Item = (&'a str, Scalar)>) -> BTreeMap<&'a str, f64> {
        all.map(|(name, amount)| (name, amount.to_f64())).collect()
    }
    json.object(|json| {
        json.key("roles").list(accounts(sight), |json, (role, account)| {
            let quota = sight.snapshot.policy.quotas.get(&role).cloned().unwrap_or_default();
            json.object(|json| {
                json.field("name", &role);
                json.field("weight", weight_of(sight, &role));
                json.key("quota").object(|json| {
                    json.field("role", &role);
                    json.field("guarantee", amounts(quota.guarantees.iter()));
                    json.field("limit", amounts(quota.limits.iter().map(|(name, limit)| (name.as_str(), *limit))));
                    json.field("consumed", amounts(account.consumed.iter()));
                });
                json.field("resources", amounts(account.held().iter()));
                json.field("allocated", amounts(account.allocated.iter()));
                json.field("offered", amounts(account.offered.iter()));
                json.field("reserved", amounts(account.reserved.iter()));
                json.field("frameworks", &account.frameworks);
            });
        });
    });
}

pub fn weights(sight: &Sight) -> Vec<v1::WeightInfo> {
    let weights = sight.snapshot.policy.weights.iter();
    weights.map(|(role, weight)| v1::WeightInfo { role: Some(role.to_string()), weight: *weight }).collect()
}

#[expect(deprecated, reason = "older clients read `infos`")]
pub fn quotas(Sight { snapshot, approver, .. }: &Sight) -> QuotaStatus {
    let quotas = || snapshot.policy.quotas.iter().filter(|(role, _)| approver.may_on(Action::GetQuota, role.as_str()));
    let info = |role: &Role, guarantees| QuotaInfo {
        role: Some(role.to_string()),
        guarantee: as_resources(guarantees),
        principal: None,
    };
    QuotaStatus {
        infos: quotas().map(|(role, quota)| info(role, &quota.guarantees)).collect(),
        configs: quotas().map(|(role, quota)| quota.to_wire(role)).collect(),
    }
}

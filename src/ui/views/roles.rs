//! The tree of roles.

use std::collections::{BTreeMap, BTreeSet};

use protocol::quota::Quota;
use protocol::{FrameworkId, Quantities, Role};
use serde_json::{Value, json};

use super::listing::{self, Key, Row};
use super::{Load, Query, Scene, amounts, joined, loads};
use crate::api::ApiError;

/// All but the weight and the quota are sums over the role and those below it.
#[derive(Default)]
struct Subtree {
    load: Load,
    reserved: Quantities,
    frameworks: BTreeSet<FrameworkId>,
}

fn subtrees(scene: &Scene<'_>) -> BTreeMap<Role, Subtree> {
    let (snapshot, mut tree) = (scene.snapshot, BTreeMap::<Role, Subtree>::new());
    let mut note = |role: &Role, change: &dyn Fn(&mut Subtree)| {
        std::iter::successors(Some(role.clone()), Role::parent).for_each(|role| change(tree.entry(role).or_default()));
    };
    let configured = snapshot.policy.weights.keys().chain(snapshot.policy.quotas.keys()).chain(&snapshot.listed_roles);
    configured.for_each(|role| note(role, &|_| ()));
    for view in &snapshot.frameworks {
        view.framework
            .roles
            .iter()
            .for_each(|role| note(role, &|it| _ = it.frameworks.insert(view.framework.id.clone())));
    }
    for (role, load) in loads(scene.sight, |place| place.role) {
        note(role, &|subtree| {
            subtree.load.used += &load.used;
            subtree.load.offered += &load.offered;
            subtree.load.tasks += load.tasks;
            subtree.load.offers += load.offers;
        });
    }
    for resource in snapshot.agents.iter().flat_map(|agent| agent.total.iter()) {
        if let Some((role, amount)) = resource.kind().reserved_for().zip(resource.amount()) {
            let reserved = Quantities::from_iter([(resource.kind().name.as_str(), amount)]);
            note(role, &|subtree| subtree.reserved += &reserved);
        }
    }
    tree.retain(|role, _| scene.sight.approver.sees_role(role));
    tree
}

pub fn list(scene: &Scene<'_>, query: &Query) -> Result<Value, ApiError> {
    let (tree, policy, total) = (subtrees(scene), &scene.snapshot.policy, scene.total());
    let weight = |role: &Role| policy.weights.get(role).copied().unwrap_or(1.0);
    let mut competing = BTreeMap::<Option<Role>, f64>::new();
    for (role, _) in tree.iter().filter(|(_, subtree)| !subtree.frameworks.is_empty()) {
        *competing.entry(role.parent()).or_default() += weight(role);
    }
    // A role's own frameworks stand beside its children, with a weight of 1 between them.
    for role in scene.snapshot.frameworks.iter().flat_map(|view| &view.framework.roles).collect::<BTreeSet<_>>() {
        *competing.entry(Some(role.clone())).or_default() += 1.0;
    }
    let fair_share = |role: &Role| {
        let path = std::iter::successors(Some(role.clone()), Role::parent);
        path.map(|role| Some(weight(&role) / competing.get(&role.parent())?)).product::<Option<f64>>()
    };
    let mut roles: Vec<_> = tree.iter().collect();
    roles.sort_by(|(a, _), (b, _)| a.as_str().split('/').cmp(b.as_str().split('/')));
    let rows = roles.into_iter().enumerate().map(|(place, (role, subtree))| Listed {
        place,
        role,
        subtree,
        weight: weight(role),
        quota: policy.quotas.get(role),
        share: subtree.load.held().dominant_share(&total),
        fair_share: fair_share(role).filter(|_| !subtree.frameworks.is_empty()),
    });
    listing::page(rows, query)
}

struct Listed<'a> {
    place: usize,
    role: &'a Role,
    subtree: &'a Subtree,
    weight: f64,
    quota: Option<&'a Quota>,
    share: f64,
    /// What weights alone would give it if every role that has a framework wanted all of one resource.
    fair_share: Option<f64>,
}

impl Row for Listed<'_> {
    const ORDER: &'static str = "tree";

    fn state(&self) -> &'static str {
        if self.subtree.frameworks.is_empty() { "idle" } else { "subscribed" }
    }

    fn texts(&self, look_in: &mut impl FnMut(&str)) {
        look_in(self.role.as_str());
    }

    fn key(&self, column: &str) -> Option<Key<'_>> {
        Some(Key::Number(match column {
            "tree" => self.place as f64,
            "weight" => self.weight,
            "share" => self.share,
            "tasks" => self.subtree.load.tasks as f64,
            "cpus" | "mem" | "disk" | "gpus" => self.subtree.load.used.get(column).to_f64(),
            _ => return None,
        }))
    }

    fn to_json(&self) -> Value {
        let Quota { guarantees, limits } = self.quota.cloned().unwrap_or_default();
        let own = json!({
            "id": self.role,
            "weight": self.weight,
            "share": self.share,
            "fair_share": self.fair_share,
            "frameworks": self.subtree.frameworks.len(),
            "reserved": amounts(&self.subtree.reserved),
            "guarantees": amounts(&guarantees),
            "limits": limits.into_iter().map(|(name, limit)| (name, limit.to_f64())).collect::<Value>(),
        });
        joined(own, self.subtree.load.to_json())
    }
}

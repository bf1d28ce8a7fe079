//! The master's state as one caller may see it. Every view is made from this, so none can show more.

use std::hash::Hash;
use std::sync::Arc;

use master::snapshot::{FrameworkView, OfferView, Snapshot};
use process::Map;
use protocol::authorization::{Action, Approver};
use protocol::{AgentId, Executor, Framework, FrameworkId, Resources, Role, Task};

pub struct Sight {
    /// Without the frameworks, tasks, executors, offers, operations and weights that the caller may not view. An
    /// agent's total is whole, so that sums are right: pass it through [`Approver::visible`] to show reservations.
    pub snapshot: Snapshot,
    pub approver: Approver,
    hidden: Hidden,
}

/// What is left out, but still counts in sums.
#[derive(Default)]
struct Hidden {
    tasks: Vec<Arc<Task>>,
    executors: Vec<Arc<Executor>>,
    offers: Vec<OfferView>,
}

/// What one task, executor or offer holds.
pub struct Holding<'a> {
    pub framework: &'a FrameworkId,
    pub agent: &'a AgentId,
    pub role: &'a Role,
    pub resources: &'a Resources,
    pub is_offer: bool,
}

#[derive(Clone, Default)]
pub struct Usage {
    pub used: Resources,
    pub offered: Resources,
}

impl Sight {
    pub fn new(mut snapshot: Snapshot, approver: Approver) -> Self {
        let hidden = if approver.sees_all_work() { Hidden::default() } else { hide_work(&mut snapshot, &approver) };
        snapshot.operations.retain(|operation| approver.sees_operation(operation));
        snapshot.policy.weights.retain(|role, _| approver.sees_role(role));
        snapshot
            .policy
            .quotas
            .retain(|role, _| approver.sees_role(role) || approver.may_on(Action::GetQuota, role.as_str()));
        snapshot.listed_roles.retain(|role| approver.sees_role(role));
        Self { snapshot, approver, hidden }
    }

    pub fn visible(&self, resources: &Resources) -> Resources {
        self.approver.visible(resources)
    }

    /// Also of what the caller may not view, so these are only for sums.
    pub fn holdings(&self) -> impl Iterator<Item = Holding<'_>> {
        let (Snapshot { frameworks, executors, offers, .. }, hidden) = (&self.snapshot, &self.hidden);
        let used = |framework, agent, role, resources| Holding { framework, agent, role, resources, is_offer: false };
        let tasks = frameworks.iter().flat_map(|view| &view.tasks).chain(&hidden.tasks);
        let tasks = tasks.filter(|task| !task.state.is_terminal());
        let executors = executors.iter().chain(&hidden.executors);
        let offered = offers.iter().chain(&hidden.offers).map(move |OfferView { holder, resources, .. }| Holding {
            is_offer: true,
            ..used(&holder.framework_id, &holder.agent_id, &holder.role, resources)
        });
        (tasks.map(move |it| used(&it.framework_id, &it.agent_id, &it.role, &it.resources)))
            .chain(executors.map(move |it| used(&it.framework_id, &it.agent_id, &it.role, &it.resources)))
            .chain(offered)
    }

    pub fn usage_by<'a, K: Hash + Eq>(&'a self, key: impl Fn(&Holding<'a>) -> K) -> Map<K, Usage> {
        let (mut all, mut place) = (Map::<K, Usage>::default(), 0);
        for holding in self.holdings() {
            // Tasks come in runs, and comparing shared ids is much cheaper than hashing them.
            let key = key(&holding);
            if all.get_index(place).is_none_or(|(last, _)| *last != key) {
                let entry = all.entry(key);
                place = entry.index();
                entry.or_default();
            }
            let usage = &mut all[place];
            *(if holding.is_offer { &mut usage.offered } else { &mut usage.used }) += holding.resources;
        }
        all
    }

    /// Those that are there, then those that were.
    pub fn all_frameworks(&self) -> impl Iterator<Item = &FrameworkView> {
        self.snapshot.frameworks.iter().chain(&self.snapshot.completed_frameworks)
    }
}

pub fn all_tasks(view: &FrameworkView) -> impl Iterator<Item = &Task> {
    view.tasks.iter().chain(&view.unreachable_tasks).chain(&view.completed_tasks).map(|task| &**task)
}

pub fn grouped<'a, T, K: Hash + Eq>(items: &'a [T], key: impl Fn(&'a T) -> K) -> Map<K, Vec<&'a T>> {
    let mut groups = Map::<K, Vec<_>>::default();
    items.iter().for_each(|item| groups.entry(key(item)).or_default().push(item));
    groups
}

fn hide_work(snapshot: &mut Snapshot, approver: &Approver) -> Hidden {
    let mut hidden = Hidden::default();
    for views in [&mut snapshot.frameworks, &mut snapshot.completed_frameworks] {
        for FrameworkView { framework, tasks, unreachable_tasks, completed_tasks, .. } in &mut *views {
            hidden.tasks.extend(tasks.extract_if(.., |task| !approver.sees_task(framework, task)));
            unreachable_tasks.retain(|task| approver.sees_task(framework, task));
            completed_tasks.retain(|task| approver.sees_task(framework, task));
        }
        views.retain(|view| approver.sees_framework(&view.framework));
    }
    let seen: Map<_, &Framework> =
        snapshot.frameworks.iter().map(|view| (&view.framework.id, &*view.framework)).collect();
    let is_seen = |it: &Executor| seen.get(&it.framework_id).is_some_and(|own| approver.sees_executor(own, it));
    hidden.executors.extend(snapshot.executors.extract_if(.., |executor| !is_seen(executor)));
    hidden.offers.extend(snapshot.offers.extract_if(.., |offer| !seen.contains_key(&offer.holder.framework_id)));
    snapshot.inverse_offers.retain(|offer| seen.contains_key(&offer.framework_id));
    hidden
}

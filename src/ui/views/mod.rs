//! What each page shows, as JSON. These are no API: they change with the pages.

mod agents;
mod frameworks;
mod listing;
mod offers;
mod overview;
mod roles;
mod sites;
mod tasks;

use std::hash::Hash;

use master::snapshot::Snapshot;
use process::Map;
use process::time::Timestamp;
use protocol::{AgentId, FrameworkId, Quantities, Role, v1};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::sites::{Site, site};
use crate::api::{ApiError, Sight};

pub fn show(name: &str, sight: &Sight, query: &Query) -> Result<Value, ApiError> {
    let view = match name {
        "overview" => overview::show,
        "agents" => agents::list,
        "agent" => agents::show,
        "frameworks" => frameworks::list,
        "framework" => frameworks::show,
        "offers" => offers::list,
        "roles" => roles::list,
        "tasks" => tasks::list,
        "task" => tasks::show,
        _ => return Err(ApiError::NotFound(format!("the view {name:?}"))),
    };
    Ok(joined(view(&Scene::of(sight), query)?, json!({"now": sight.snapshot.taken.seconds()})))
}

/// One shape for all views. Each reads the part that applies to it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Query {
    pub agent: Option<AgentId>,
    pub framework: Option<FrameworkId>,
    pub task: Option<String>,
    /// A container's id, which tells apart tasks that have had the same id.
    pub run: Option<String>,
    /// With all below it.
    pub role: Option<Role>,
    /// Words that must all occur in a row.
    pub search: String,
    /// Separated by commas. With none, rows in any state are listed.
    pub state: String,
    /// A column, with `-` before it for the greatest first.
    pub sort: String,
    pub offset: usize,
    pub limit: Option<usize>,
}

/// What a caller sees of the cluster, with the names that go with its ids.
struct Scene<'a> {
    sight: &'a Sight,
    snapshot: &'a Snapshot,
    hosts: Map<&'a AgentId, &'a str>,
    frameworks: Map<&'a FrameworkId, &'a str>,
}

impl<'a> Scene<'a> {
    fn of(sight: &'a Sight) -> Self {
        let snapshot = &sight.snapshot;
        let frameworks = snapshot.frameworks.iter().chain(&snapshot.completed_frameworks).map(|view| &view.framework);
        Self {
            sight,
            snapshot,
            hosts: snapshot.agents.iter().map(|agent| (&agent.id, agent.host.info.hostname.as_str())).collect(),
            frameworks: frameworks.map(|framework| (&framework.id, framework.info.name.as_str())).collect(),
        }
    }

    fn host(&self, id: &'a AgentId) -> &'a str {
        self.hosts.get(id).map_or(id.as_str(), |host| host)
    }

    fn framework_name(&self, id: &'a FrameworkId) -> &'a str {
        self.frameworks.get(id).filter(|name| !name.is_empty()).map_or(id.as_str(), |name| name)
    }

    fn total(&self) -> Quantities {
        self.snapshot.agents.iter().map(|agent| agent.total.quantities()).sum()
    }
}

/// Whose a task, an executor or an offer is, and where.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    framework: &'a FrameworkId,
    role: &'a Role,
    agent: &'a AgentId,
}

impl Place<'_> {
    fn is_within(self, query: &Query) -> bool {
        query.framework.as_ref().is_none_or(|id| id == self.framework)
            && query.agent.as_ref().is_none_or(|id| id == self.agent)
            && query.role.as_ref().is_none_or(|role| self.role.is_within(role))
    }
}

#[derive(Clone, Default)]
pub struct Load {
    pub used: Quantities,
    pub offered: Quantities,
    /// Those that have not ended.
    pub tasks: usize,
    offers: usize,
    oldest_offer: Option<Timestamp>,
}

impl Load {
    fn held(&self) -> Quantities {
        [self.used.clone(), self.offered.clone()].into_iter().sum()
    }

    fn to_json(&self) -> Value {
        json!({
            "used": amounts(&self.used),
            "offered": amounts(&self.offered),
            "tasks": self.tasks,
            "offers": self.offers,
            "oldest_offer": self.oldest_offer.map(Timestamp::seconds),
        })
    }
}

/// Sums up tasks, executors and offers under the key that each one's place is given. Amounts include what the caller
/// may not view, or a full agent would look free to them.
pub fn loads<'a, K: Hash + Eq>(sight: &'a Sight, key: impl Fn(Place<'a>) -> K) -> Map<K, Load> {
    let mut loads = Map::<K, Load>::default();
    for holding in sight.holdings() {
        let place = Place { framework: holding.framework, role: holding.role, agent: holding.agent };
        let load = loads.entry(key(place)).or_default();
        *(if holding.is_offer { &mut load.offered } else { &mut load.used }) += &holding.resources.quantities();
    }
    for task in sight.snapshot.frameworks.iter().flat_map(|view| &view.tasks).filter(|task| !task.state.is_terminal()) {
        loads.entry(key(tasks::place(task))).or_default().tasks += 1;
    }
    for offer in &sight.snapshot.offers {
        let load = loads.entry(key(offers::place(offer))).or_default();
        load.offers += 1;
        load.oldest_offer = Some(load.oldest_offer.map_or(offer.made, |oldest| oldest.min(offer.made)));
    }
    loads
}

fn amounts(all: &Quantities) -> Value {
    all.iter().map(|(name, amount)| (name, amount.to_f64())).collect()
}

fn labels(labels: Option<&v1::Labels>) -> Value {
    labels.iter().flat_map(|all| &all.labels).map(|label| json!([label.key, label.value])).collect()
}

/// One object with the fields of both.
fn joined(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

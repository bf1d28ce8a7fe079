//! The cluster at a glance.

use std::collections::BTreeMap;

use protocol::Quantities;
use serde_json::{Value, json};

use super::listing::Row;
use super::{Query, Scene, agents, amounts, frameworks, joined, loads, offers, tasks};
use crate::api::ApiError;

/// In seconds. What ended earlier than this is no news.
const RECENT: f64 = 900.0;

pub fn show(scene: &Scene<'_>, _: &Query) -> Result<Value, ApiError> {
    let snapshot = scene.snapshot;
    let is_news = |task: &&protocol::Task| {
        !task.state.is_terminal() || tasks::changed(task).is_some_and(|time| snapshot.taken.seconds() - time < RECENT)
    };
    let withholding = || snapshot.agents.iter().filter(|agent| !agent.withheld.is_empty());
    let own = json!({
        "total": amounts(&scene.total()),
        "withheld": amounts(&withholding().map(|agent| agent.withheld.quantities()).sum::<Quantities>()),
        "agents_withholding": withholding().count(),
        "recent": RECENT,
        "states": {
            "agents": count(agents::rows(scene).map(|row| row.state())),
            "frameworks": count(snapshot.frameworks.iter().map(frameworks::standing)),
            "offers": count(snapshot.offers.iter().map(|offer| offers::standing(offer, scene))),
            "tasks": count(tasks::all(snapshot).filter(is_news).map(tasks::standing)),
        },
    });
    Ok(joined(own, loads(scene.sight, |_| ()).swap_remove(&()).unwrap_or_default().to_json()))
}

fn count(states: impl Iterator<Item = &'static str>) -> BTreeMap<&'static str, usize> {
    let mut counts = BTreeMap::new();
    states.for_each(|state| *counts.entry(state).or_default() += 1);
    counts
}

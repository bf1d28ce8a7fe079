//! The table of agents, and one agent.

use master::snapshot::{AgentView, UnreachableView};
use process::time::Timestamp;
use protocol::resources::Kind;
use protocol::v1::DrainState;
use protocol::{AgentId, Quantities, Scalar, attributes};
use serde_json::{Value, json};

use super::listing::{self, Key, Row};
use super::{Load, Query, Scene, amounts, joined, loads};
use crate::api::ApiError;

/// Those that are registered, and then those that the master only remembers.
pub fn rows<'a>(scene: &Scene<'a>) -> impl Iterator<Item = Listed<'a>> {
    let mut loads = loads(scene.sight, |place| place.agent);
    let registered = scene.snapshot.agents.iter().map(move |view| Listed {
        id: &view.id,
        host: &view.host.info.hostname,
        state: standing(view),
        since: Some(view.registered),
        view: Some(view),
        total: view.total.quantities(),
        load: loads.swap_remove(&view.id).unwrap_or_default(),
    });
    let absent = |id, host, state, since| Listed {
        id,
        host,
        state,
        since,
        view: None,
        total: Quantities::default(),
        load: Load::default(),
    };
    let awaited = scene.snapshot.awaited_agents.iter();
    let awaited = awaited.filter_map(move |info| Some(absent(info.id.as_ref()?, &info.hostname, "awaited", None)));
    let unreachable = scene.snapshot.unreachable_agents.iter();
    let unreachable = unreachable.map(move |UnreachableView { id, hostname, since }| {
        absent(id, hostname.as_deref().unwrap_or(id.as_str()), "unreachable", Some(*since))
    });
    registered.chain(awaited).chain(unreachable)
}

fn standing(agent: &AgentView) -> &'static str {
    match agent.drain.as_ref().map(|drain| drain.state()) {
        Some(DrainState::Drained) => "drained",
        Some(_) => "draining",
        None if !agent.connected => "disconnected",
        None if agent.deactivated => "deactivated",
        None => "active",
    }
}

pub fn list(scene: &Scene<'_>, query: &Query) -> Result<Value, ApiError> {
    listing::page(rows(scene), query)
}

pub fn show(scene: &Scene<'_>, query: &Query) -> Result<Value, ApiError> {
    let id = query.agent.as_ref().ok_or(ApiError::Missing("agent"))?;
    let row = rows(scene).find(|row| row.id == id).ok_or_else(|| ApiError::NotFound(format!("agent {id:?}")))?;
    let Some(view) = row.view else { return Ok(row.to_json()) };
    let (visible, domain) = (scene.sight.visible(&view.total), view.host.info.domain.as_ref());
    let domain = domain.and_then(|domain| domain.fault_domain.as_ref());
    let reservations = visible.iter().filter_map(|resource| {
        let (kind, last) = (resource.kind(), resource.kind().reservations.last()?);
        let volume = kind.disk.as_ref().and_then(|disk| disk.persistence_id.as_ref());
        Some(json!({
            "role": last.role,
            "dynamic": last.dynamic,
            "volume": volume,
            "name": kind.name.as_str(),
            "amount": resource.amount().map(Scalar::to_f64),
            "text": resource.to_string(),
        }))
    });
    let details = json!({
        "all_resources": visible.map_kinds(|kind| Kind::named(kind.name)).to_string(),
        "domain": domain.map(|it| format!("{} / {}", it.region.name, it.zone.name)),
        "reregistered": view.reregistered.map(Timestamp::seconds),
        "reservations": reservations.collect::<Value>(),
    });
    Ok(joined(row.to_json(), details))
}

pub struct Listed<'a> {
    id: &'a AgentId,
    host: &'a str,
    state: &'static str,
    since: Option<Timestamp>,
    view: Option<&'a AgentView>,
    total: Quantities,
    load: Load,
}

impl Listed<'_> {
    fn attributes(&self) -> String {
        self.view.map(|view| attributes::format(&view.host.info.attributes)).unwrap_or_default()
    }

    fn withheld(&self) -> Quantities {
        self.view.map(|view| view.withheld.quantities()).unwrap_or_default()
    }
}

impl Row for Listed<'_> {
    const ORDER: &'static str = "host";

    fn state(&self) -> &'static str {
        self.state
    }

    fn texts(&self, look_in: &mut impl FnMut(&str)) {
        let address = self.view.map(|view| view.host.address.to_string()).unwrap_or_default();
        [self.id.as_str(), self.host, &self.attributes(), &address].into_iter().for_each(look_in);
    }

    fn key(&self, column: &str) -> Option<Key<'_>> {
        Some(match column {
            "host" => Key::Text(self.host),
            "state" => Key::Text(self.state),
            "since" => Key::Number(self.since.map_or(0.0, Timestamp::seconds)),
            "tasks" => Key::Number(self.load.tasks as f64),
            "withheld" => Key::Number(self.withheld().dominant_share(&self.total)),
            "cpus" | "mem" | "disk" | "gpus" => {
                // With none at all, it is not a number, and `max` drops that.
                Key::Number((self.load.used.get(column).to_f64() / self.total.get(column).to_f64()).max(-1.0))
            }
            _ => return None,
        })
    }

    fn to_json(&self) -> Value {
        let own = json!({
            "id": self.id,
            "host": self.host,
            "state": self.state,
            "address": self.view.map(|view| view.host.address),
            "connected": self.view.is_some_and(|view| view.connected),
            "since": self.since.map(Timestamp::seconds),
            "drain_started": self.view.and_then(|view| view.drain_started).map(Timestamp::seconds),
            "attributes": self.attributes(),
            "total": amounts(&self.total),
            "withheld": amounts(&self.withheld()),
        });
        joined(own, self.load.to_json())
    }
}

//! The table of frameworks, and one framework.

use master::snapshot::FrameworkView;
use process::time::Timestamp;
use protocol::Role;
use serde_json::{Value, json};

use super::listing::{self, Key, Row};
use super::{Load, Query, Scene, joined, labels, loads};
use crate::api::ApiError;

pub fn standing(view: &FrameworkView) -> &'static str {
    match () {
        () if view.unregistered.is_some() => "removed",
        () if view.active => "active",
        () if view.connected => "inactive",
        () => "disconnected",
    }
}

fn rows<'a>(scene: &Scene<'a>) -> impl Iterator<Item = Listed<'a>> {
    let (mut loads, total) = (loads(scene.sight, |place| place.framework), scene.total());
    scene.snapshot.frameworks.iter().chain(&scene.snapshot.completed_frameworks).map(move |view| {
        let load = loads.swap_remove(&view.framework.id).unwrap_or_default();
        Listed { view, share: load.used.dominant_share(&total), load }
    })
}

pub fn list(scene: &Scene<'_>, query: &Query) -> Result<Value, ApiError> {
    let is_in_role = |row: &Listed| {
        query.role.as_ref().is_none_or(|wanted| row.view.framework.roles.iter().any(|role| role.is_within(wanted)))
    };
    listing::page(rows(scene).filter(is_in_role), query)
}

pub fn show(scene: &Scene<'_>, query: &Query) -> Result<Value, ApiError> {
    let id = query.framework.as_ref().ok_or(ApiError::Missing("framework"))?;
    let row = rows(scene).find(|row| row.view.framework.id == *id);
    let row = row.ok_or_else(|| ApiError::NotFound(format!("framework {id:?}")))?;
    let info = &row.view.framework.info;
    let details = json!({
        "user": info.user,
        "principal": info.principal,
        "hostname": info.hostname,
        "webui_url": info.webui_url,
        "checkpoint": info.checkpoint(),
        "failover_timeout": info.failover_timeout(),
        "capabilities": info.capabilities.iter().map(|each| each.r#type().as_str_name()).collect::<Value>(),
        "labels": labels(info.labels.as_ref()),
        "reregistered": row.view.reregistered.map(Timestamp::seconds),
        "removed": row.view.unregistered.map(Timestamp::seconds),
    });
    Ok(joined(row.to_json(), details))
}

struct Listed<'a> {
    view: &'a FrameworkView,
    load: Load,
    share: f64,
}

impl Row for Listed<'_> {
    const ORDER: &'static str = "-share";

    fn state(&self) -> &'static str {
        standing(self.view)
    }

    fn texts(&self, look_in: &mut impl FnMut(&str)) {
        let (framework, info) = (&self.view.framework, &self.view.framework.info);
        let own = [framework.id.as_str(), &info.name, &info.user, info.principal(), info.hostname()];
        own.into_iter().chain(framework.roles.iter().map(Role::as_str)).for_each(look_in);
    }

    fn key(&self, column: &str) -> Option<Key<'_>> {
        Some(match column {
            "name" => Key::Text(&self.view.framework.info.name),
            "state" => Key::Text(self.state()),
            "share" => Key::Number(self.share),
            "tasks" => Key::Number(self.load.tasks as f64),
            "offers" => Key::Number(self.load.offers as f64),
            "registered" => Key::Number(self.view.registered.map_or(0.0, Timestamp::seconds)),
            "cpus" | "mem" | "disk" | "gpus" => Key::Number(self.load.used.get(column).to_f64()),
            _ => return None,
        })
    }

    fn to_json(&self) -> Value {
        let own = json!({
            "id": self.view.framework.id,
            "name": self.view.framework.info.name,
            "state": self.state(),
            "roles": self.view.framework.roles,
            "share": self.share,
            "registered": self.view.registered.map(Timestamp::seconds),
        });
        joined(own, self.load.to_json())
    }
}

//! How Mesos's older JSON endpoints write resources, attributes and tasks.

use std::collections::BTreeMap;

use protocol::resources::{Format, Kind, Ranges, Resource, Value as Amount};
use protocol::wire::{Shaped, to_json_value};
use protocol::{Resources, Role, Task, v1};
use serde_json::{Map, Value, json};

/// Those endpoints leave a key out where they have no value.
pub fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    object
}

pub fn list<'a, M: Shaped + 'a>(messages: impl IntoIterator<Item = &'a M>) -> Value {
    messages.into_iter().map(to_json_value).collect()
}

pub fn labels(labels: Option<&v1::Labels>) -> Option<Value> {
    labels.map(|labels| list(&labels.labels))
}

/// By name alone, with the four common scalars even if they are zero.
pub fn resources(all: &Resources) -> Value {
    let by_name = all.map_kinds(|kind| Kind::named(kind.name));
    let entry = |resource: Resource| {
        let value = match resource.value() {
            Amount::Ranges(ranges) => json!(ranges.to_string()),
            Amount::Set(items) => json!(format!("{{{}}}", items.iter().cloned().collect::<Vec<_>>().join(", "))),
            Amount::Scalar(_) | Amount::Whole { .. } => json!(all.amount(&resource.kind().name).to_f64()),
        };
        (resource.kind().name.to_string(), value)
    };
    let zeros = ["cpus", "disk", "gpus", "mem"].map(|name| (name.to_owned(), json!(0.0)));
    zeros.into_iter().chain(by_name.iter().map(entry)).collect::<Map<_, _>>().into()
}

pub fn resources_in_full(all: &Resources) -> Value {
    list(&all.to_wire(Format::Endpoint, None))
}

/// What is reserved, by role, each written by `write`.
pub fn reservations(all: &Resources, write: fn(&Resources) -> Value) -> Value {
    let mut by_role = BTreeMap::<Role, Resources>::new();
    for resource in all.iter() {
        resource
            .kind()
            .reserved_for()
            .into_iter()
            .for_each(|role| *by_role.entry(role.clone()).or_default() += &resource);
    }
    by_role.iter().map(|(role, reserved)| (role.to_string(), write(reserved))).collect()
}

pub fn attributes(all: &[v1::Attribute]) -> Value {
    let value = |v1::Attribute { scalar, ranges, text, .. }: &v1::Attribute| {
        let ranges =
            ranges.as_ref().and_then(|ranges| Ranges::new(ranges.range.iter().map(|each| (each.begin, each.end))).ok());
        let text = ranges.map(|ranges| ranges.to_string()).or(text.clone().map(|text| text.value));
        scalar.map_or(json!(text), |scalar| json!(scalar.value))
    };
    all.iter().map(|attribute| (attribute.name.clone(), value(attribute))).collect()
}

pub fn task(task: &Task) -> Value {
    let wire = task.to_wire();
    // JSON has no number for a limit that is infinite.
    let limit = |value: f64| if value.is_finite() { json!(value) } else { json!("Infinity") };
    let limits: Map<_, _> = wire.limits.iter().map(|(name, amount)| (name.clone(), limit(amount.value))).collect();
    without_nulls(json!({
        "id": task.id,
        "name": task.name,
        "framework_id": task.framework_id,
        "executor_id": wire.executor_id.unwrap_or_default(),
        "slave_id": task.agent_id,
        "state": task.state.as_str_name(),
        "resources": resources(&task.resources),
        "limits": Some(limits).filter(|limits| !limits.is_empty()),
        "role": task.role.as_str(),
        "statuses": task.statuses.iter().map(status).collect::<Value>(),
        "user": wire.user,
        "labels": labels(wire.labels.as_ref()),
        "discovery": wire.discovery.as_deref().map(to_json_value),
        "container": wire.container.as_deref().map(to_json_value),
        "health_check": wire.health_check.as_deref().map(to_json_value),
    }))
}

fn status(status: &v1::TaskStatus) -> Value {
    without_nulls(json!({
        "state": status.state().as_str_name(),
        "timestamp": status.timestamp,
        "labels": labels(status.labels.as_ref()),
        "container_status": status.container_status.as_deref().map(to_json_value),
        "healthy": status.healthy,
    }))
}

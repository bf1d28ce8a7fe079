//! How Mesos's older JSON endpoints write resources, attributes and tasks.

use std::collections::BTreeMap;

use protocol::authorization::{Action, Approver};
use protocol::resources::{Format, Kind, Ranges, Value as Amount};
use protocol::secrets::Redact;
use protocol::wire::to_json_value;
use protocol::{Capability, Executor, Framework, MESOS_VERSION, Resources, Role, Status, Task, v1};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::Settings;
use super::json::Json;

const COMMON: [&str; 4] = ["cpus", "disk", "gpus", "mem"];

/// By name alone, with the four common scalars even if they are zero.
pub fn resources(all: &Resources) -> ByName {
    ByName(all.clone())
}

pub struct ByName(Resources);

impl Serialize for ByName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(all), mut map) = (self, serializer.serialize_map(None)?);
        COMMON.iter().try_for_each(|name| map.serialize_entry(name, &all.amount(name).to_f64()))?;
        if all.has_only_common_scalars() {
            return map.end();
        }
        let mut others = all.filter(|kind| !COMMON.contains(&kind.name.as_str()));
        if others.any(|kind| !kind.is_plain()) {
            others = others.map_kinds(|kind| Kind::named(kind.name));
        }
        for resource in others.iter() {
            let name = resource.kind().name.as_str();
            match resource.value() {
                Amount::Ranges(ranges) => map.serialize_entry(name, &ranges.to_string()),
                Amount::Set(items) => map.serialize_entry(name, &set(items)),
                Amount::Scalar(_) | Amount::Whole { .. } => map.serialize_entry(name, &all.amount(name).to_f64()),
            }?;
        }
        map.end()
    }
}

fn set<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    format!("{{{}}}", Vec::from_iter(items.into_iter().map(String::as_str)).join(", "))
}

pub fn resources_in_full(all: &Resources) -> Value {
    all.to_wire(Format::Endpoint, None).iter().map(to_json_value).collect()
}

pub fn unreserved(all: &Resources) -> Resources {
    all.filter(|kind| !kind.is_reserved())
}

/// What is reserved, by role, each written by `write`.
pub fn reservations<T>(all: &Resources, write: fn(&Resources) -> T) -> BTreeMap<Role, T> {
    let mut by_role = BTreeMap::<Role, Resources>::new();
    for resource in all.iter() {
        if let Some(role) = resource.kind().reserved_for() {
            *by_role.entry(role.clone()).or_default() += &resource;
        }
    }
    by_role.into_iter().map(|(role, reserved)| (role, write(&reserved))).collect()
}

pub fn attributes(all: &[v1::Attribute]) -> Value {
    let value = |v1::Attribute { scalar, ranges, set: items, text, .. }: &v1::Attribute| {
        let ranges =
            ranges.as_ref().and_then(|ranges| Ranges::new(ranges.range.iter().map(|each| (each.begin, each.end))).ok());
        let text = (ranges.map(|ranges| ranges.to_string()))
            .or(items.as_ref().map(|items| set(&items.item)))
            .or(text.clone().map(|text| text.value));
        scalar.map_or(json!(text), |scalar| json!(scalar.value))
    };
    all.iter().map(|attribute| (attribute.name.clone(), value(attribute))).collect()
}

/// The fields that the `/state` of both daemons begins with.
pub fn daemon(json: &mut Json<'_>, settings: &Settings, approver: &Approver) {
    json.field("version", MESOS_VERSION);
    json.field("mesolith_version", env!("CARGO_PKG_VERSION"));
    if approver.may(Action::ViewFlags) {
        ["cluster", "log_dir"].into_iter().for_each(|name| json.optional(name, settings.flags.get(name)));
        json.field("flags", &settings.flags);
    }
}

/// The fields that both daemons give a framework, besides its id, name and hostname.
pub fn framework_terms(json: &mut Json<'_>, Framework { info, roles, capabilities, .. }: &Framework) {
    json.field("user", &info.user);
    json.field("failover_timeout", info.failover_timeout());
    json.field("checkpoint", info.checkpoint());
    json.optional("principal", info.principal.as_ref());
    if capabilities.has(Capability::MultiRole) {
        json.field("roles", &info.roles);
    } else {
        json.optional("role", roles.first());
    }
}

/// The fields that both daemons give an executor, besides its id and resources.
pub fn executor_terms(json: &mut Json<'_>, Executor { info, role, .. }: &Executor) {
    json.field("name", info.name());
    json.field("role", role);
    labels(json, info.labels.as_ref());
    json.optional("type", info.r#type.map(|_| info.r#type().as_str_name()));
}

pub fn labels(json: &mut Json<'_>, labels: Option<&v1::Labels>) {
    labels.into_iter().for_each(|labels| json.messages("labels", &labels.labels));
}

pub fn task(json: &mut Json<'_>, task: &Task) {
    json.object(|json| {
        json.field("id", &task.id);
        json.field("name", &task.name);
        json.field("framework_id", &task.framework_id);
        json.field("executor_id", task.executor_id().map_or("", |id| id.as_str()));
        json.field("slave_id", &task.agent_id);
        json.key("state").word(task.state.as_str_name());
        json.field("resources", resources(&task.resources));
        json.field("role", &task.role);
        json.key("statuses").list(&task.statuses, status);
        let Some(details) = &task.details else { return };
        // JSON has no number for a limit that is infinite.
        let limit = |value: f64| if value.is_finite() { json!(value) } else { json!("Infinity") };
        let limits: BTreeMap<_, _> = details.limits.iter().map(|(name, value)| (name, limit(*value))).collect();
        json.optional("limits", Some(limits).filter(|limits| !limits.is_empty()));
        json.optional("user", details.user.as_ref());
        labels(json, details.labels.as_ref());
        json.message("discovery", details.discovery.as_deref());
        json.message("container", details.container.as_deref());
        json.message("health_check", details.health_check.clone().redacted().as_deref());
    });
}

fn status(json: &mut Json<'_>, status: &Status) {
    json.object(|json| {
        json.key("state").word(status.state().as_str_name());
        json.field("timestamp", status.timestamp.unwrap_or(0.0));
        labels(json, status.rest().and_then(|rest| rest.labels.as_ref()));
        json.optional("healthy", status.healthy);
        let Some(container) = &status.container_status else { return };
        json.key("container_status").object(|json| {
            container.container_id.iter().for_each(|id| container_id(json.key("container_id"), id));
            if !container.network_infos.is_empty() {
                json.key("network_infos").list(&container.network_infos, network);
            }
            json.message("cgroup_info", container.cgroup_info.as_ref());
            json.optional("executor_pid", container.executor_pid);
        });
    });
}

fn container_id(json: &mut Json<'_>, id: &v1::ContainerId) {
    json.object(|json| {
        json.field("value", &id.value);
        id.parent.iter().for_each(|parent| container_id(json.key("parent"), parent));
    });
}

/// Unlike in the v1 API, its labels are a flat list.
fn network(json: &mut Json<'_>, network: &v1::NetworkInfo) {
    json.object(|json| {
        json.key("ip_addresses").list(&network.ip_addresses, |json, address| {
            json.object(|json| {
                json.field("protocol", address.protocol().as_str_name());
                json.optional("ip_address", address.ip_address.as_ref());
            });
        });
        json.optional("name", network.name.as_ref());
        json.optional("groups", Some(&network.groups).filter(|groups| !groups.is_empty()));
        labels(json, network.labels.as_ref());
        if !network.port_mappings.is_empty() {
            json.key("port_mappings").list(&network.port_mappings, |json, mapping| {
                json.object(|json| {
                    json.field("host_port", mapping.host_port);
                    json.field("container_port", mapping.container_port);
                    json.optional("protocol", mapping.protocol.as_ref());
                });
            });
        }
    });
}

#[cfg(test)]
mod tests {
    use protocol::wire::from_json_value;

    use super::*;

    #[test]
    fn a_container_s_status_is_as_in_the_v1_api_but_for_its_labels() {
        let (labels, mapping) =
            (json!([{"key": "k"}]), json!({"host_port": 1, "container_port": 2, "protocol": "udp"}));
        let container = |labels: Value| {
            let addresses = json!([{"protocol": "IPv6", "ip_address": "::1"}]);
            json!({
                "container_id": {"value": "inner", "parent": {"value": "outer"}},
                "network_infos": [{"ip_addresses": addresses, "name": "n", "groups": ["g"], "labels": labels, "port_mappings": [mapping]}],
                "executor_pid": 7,
            })
        };
        let wire = json!({"task_id": {"value": "t"}, "state": "TASK_RUNNING", "container_status": container(json!({"labels": labels}))});
        let written = Json::write(drop, |json| status(json, &from_json_value::<v1::TaskStatus>(&wire).unwrap().into()));
        assert_eq!(serde_json::from_slice::<Value>(&written).unwrap()["container_status"], container(labels));
    }
}

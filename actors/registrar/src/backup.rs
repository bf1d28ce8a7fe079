//! The registry as one JSON document, which people can read and `mesolith registry import` can restore.

use std::collections::BTreeMap;
use std::time::Duration;

use process::time::Timestamp;
use protocol::quota::RoleQuota;
use protocol::wire::{Shaped, from_json_value, to_json_value};
use protocol::{AgentId, Role, ids, v1};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{AgentEntry, Maintenance, Registry};

const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("it is no export of a registry: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("it has format {0}, but this release reads only format {FORMAT}")]
    Format(u32),
    #[error("the agent id {0:?} {1}")]
    AgentId(String, ids::IdError),
    #[error("the agent under {0:?} has another id")]
    OtherId(String),
    #[error("the weight of {0} is not a positive number")]
    Weight(Role),
    #[error(transparent)]
    Quota(#[from] protocol::quota::QuotaError),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    format: u32,
    agents: BTreeMap<AgentId, Agent>,
    deactivated: BTreeMap<AgentId, Option<Wire<v1::DrainInfo>>>,
    maintenance_schedule: Wire<v1::maintenance::Schedule>,
    down_machines: Vec<Wire<v1::MachineId>>,
    quotas: Vec<Wire<v1::quota::QuotaConfig>>,
    weights: BTreeMap<Role, f64>,
}

/// Times are in nanoseconds since the Unix epoch.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Agent {
    Admitted(Wire<v1::AgentInfo>),
    UnreachableSince(u64),
    GoneSince(u64),
}

/// One of Mesos's messages, in the JSON of its APIs.
#[derive(Default)]
struct Wire<M>(M);

impl<M: Shaped> Serialize for Wire<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        to_json_value(&self.0).serialize(serializer)
    }
}

impl<'de, M: Shaped> Deserialize<'de> for Wire<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_json_value(&serde_json::Value::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

pub fn write(registry: Registry) -> String {
    serde_json::to_string_pretty(&Document::from(registry)).expect("every key is a string")
}

impl From<Registry> for Document {
    fn from(registry: Registry) -> Self {
        let Registry { agents, deactivated, maintenance: Maintenance { schedule, down }, quotas, weights } = registry;
        let agent = |entry| match entry {
            AgentEntry::Admitted(info) => Agent::Admitted(Wire(info)),
            AgentEntry::Unreachable { since } => Agent::UnreachableSince(since.nanoseconds().unsigned_abs()),
            AgentEntry::Gone { since } => Agent::GoneSince(since.nanoseconds().unsigned_abs()),
        };
        Self {
            format: FORMAT,
            agents: agents.into_iter().map(|(id, entry)| (id, agent(entry))).collect(),
            deactivated: deactivated.into_iter().map(|(id, drain)| (id, drain.map(Wire))).collect(),
            maintenance_schedule: Wire(schedule),
            down_machines: down.into_iter().map(Wire).collect(),
            quotas: quotas.into_iter().map(|quota| Wire(quota.into())).collect(),
            weights: weights.into_iter().collect(),
        }
    }
}

pub fn read(text: &str) -> Result<Registry, BackupError> {
    /// Read on its own first, because the rest of a newer document may be anything.
    #[derive(Deserialize)]
    struct Stamp {
        format: u32,
    }
    match serde_json::from_str(text)? {
        Stamp { format: FORMAT } => {}
        Stamp { format } => return Err(BackupError::Format(format)),
    }
    let Document { format: _, agents, deactivated, maintenance_schedule, down_machines, quotas, weights } =
        serde_json::from_str(text)?;
    for id in agents.keys().chain(deactivated.keys()) {
        ids::validate(id.as_str()).map_err(|cause| BackupError::AgentId(id.to_string(), cause))?;
    }
    if let Some((role, _)) = weights.iter().find(|(_, weight)| !weight.is_normal() || **weight < 0.0) {
        return Err(BackupError::Weight(role.clone()));
    }
    let down = down_machines.into_iter().map(|machine| machine.0).collect();
    Ok(Registry {
        agents: agents.into_iter().map(|(id, agent)| agent.under(id)).collect::<Result<_, _>>()?,
        deactivated: deactivated.into_iter().map(|(id, drain)| (id, drain.map(|drain| drain.0))).collect(),
        maintenance: Maintenance { schedule: maintenance_schedule.0, down },
        quotas: quotas.into_iter().map(|quota| RoleQuota::try_from(quota.0)).collect::<Result<_, _>>()?,
        weights: weights.into_iter().collect(),
    })
}

impl Agent {
    fn under(self, id: AgentId) -> Result<(AgentId, AgentEntry), BackupError> {
        let time = |nanoseconds| Timestamp(Duration::from_nanos(nanoseconds));
        let entry = match self {
            Self::Admitted(Wire(info)) if info.id.as_ref() == Some(&id) => AgentEntry::Admitted(info),
            Self::Admitted(_) => return Err(BackupError::OtherId(id.to_string())),
            Self::UnreachableSince(since) => AgentEntry::Unreachable { since: time(since) },
            Self::GoneSince(since) => AgentEntry::Gone { since: time(since) },
        };
        Ok((id, entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../tests/formats/registry-export-1.json");

    #[test]
    fn the_first_format_is_read_and_written_without_loss() {
        let registry = Registry::read(&read(SAMPLE).unwrap().records()).unwrap();
        assert_eq!((registry.agents.len(), registry.deactivated.len(), registry.maintenance.down.len()), (3, 2, 1));
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&write(registry)), json(SAMPLE));
    }

    #[test]
    fn what_a_master_could_not_use_is_refused() {
        for (text, cause) in [
            ("", "it is no export"),
            ("{}", "missing field `format`"),
            (r#"{"format": 2, "agents": 7}"#, "it has format 2"),
            (r#"{"format": 1, "agent": {}}"#, "unknown field `agent`"),
            (r#"{"format": 1, "agents": {"a/b": {"gone_since": 1}}}"#, "must not contain '/'"),
            (r#"{"format": 1, "agents": {"a": {"admitted": {}}}}"#, "'hostname' is required"),
            (r#"{"format": 1, "agents": {"a": {"admitted": {"hostname": "h"}}}}"#, "has another id"),
            (r#"{"format": 1, "weights": {"r": 0}}"#, "the weight of r"),
            (r#"{"format": 1, "quotas": [{"role": "*"}]}"#, "cannot have quota"),
        ] {
            let error = read(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}

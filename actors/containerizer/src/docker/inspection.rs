//! Reading what the engine says of containers.

use protocol::ContainerId;
use protocol::v1::NetworkInfo;
use protocol::v1::network_info::{IpAddress, Protocol};
use serde_json::Value;
use uuid::Uuid;

use super::UNSEEN;

const PREFIX: &str = "mesos-";

pub fn name_of(id: &ContainerId) -> String {
    format!("{PREFIX}{id}")
}

/// Mesos's names are `mesos-UUID`, and were `mesos-AGENT.UUID` and `mesos-AGENT.UUID.executor`.
pub fn id_in(name: &str) -> Option<ContainerId> {
    let parts: Vec<_> = name.trim_start_matches('/').strip_prefix(PREFIX)?.split('.').collect();
    let (&[id] | &[_, id] | &[_, id, "executor"]) = &parts[..] else { return None };
    (id.len() == 36 && Uuid::try_parse(id).is_ok()).then(|| id.into())
}

/// The engine may be in another pid namespace, or the process long gone, and the pid then somebody else's.
pub fn checked_pid(pid: Option<i64>, engines_id: &str) -> u32 {
    let is_in_it = |pid: &u32| {
        !engines_id.is_empty()
            && std::fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|it| it.contains(engines_id))
    };
    pid.and_then(|pid| pid.try_into().ok()).filter(is_in_it).unwrap_or(UNSEEN)
}

/// None for a container on the host's network, or on none. `asked` is the one that its task names.
pub fn networks(described: &Value, asked: Option<&NetworkInfo>) -> Vec<NetworkInfo> {
    let all = described["NetworkSettings"]["Networks"].as_object();
    let own = all.and_then(|all| all.get(described["HostConfig"]["NetworkMode"].as_str()?).or(all.values().next()));
    let address = |(key, protocol): (&str, Protocol)| {
        let text = own?[key].as_str().filter(|text| !text.is_empty())?;
        Some(IpAddress { protocol: Some(protocol.into()), ip_address: Some(text.to_owned()) })
    };
    let kinds = [("IPAddress", Protocol::IPv4), ("GlobalIPv6Address", Protocol::IPv6)];
    let ip_addresses: Vec<_> = kinds.into_iter().filter_map(address).collect();
    let network =
        (!ip_addresses.is_empty()).then(|| NetworkInfo { ip_addresses, ..asked.cloned().unwrap_or_default() });
    network.into_iter().collect()
}

/// As `docker inspect` prints it, but without the values of the `hidden` variables.
pub fn description(mut described: Value, hidden: &[String]) -> Vec<u8> {
    for variable in described.pointer_mut("/Config/Env").and_then(Value::as_array_mut).into_iter().flatten() {
        let name = variable.as_str().and_then(|text| text.split('=').next()).unwrap_or_default();
        if hidden.iter().any(|secret| secret == name) {
            *variable = format!("{name}=").into();
        }
    }
    Value::Array(vec![described]).to_string().into_bytes()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_mesoss_names_are_taken_for_containers() {
        let id = "0f0e0d0c-0b0a-4908-8706-050403020100";
        for name in ["/mesos-ID", "mesos-S1.ID", "/mesos-S1.ID.executor"] {
            assert_eq!(id_in(&name.replace("ID", id)), Some(id.into()), "{name}");
        }
        for name in ["/mesos-master", "/other-ID", "/mesos-ID-2", "/mesos-ID.db", "/app/mesos-ID", "/mesos-"] {
            assert_eq!(id_in(&name.replace("ID", id)), None, "{name}");
        }
    }

    #[test]
    fn a_pid_that_is_not_in_the_container_is_not_trusted() {
        for engines_id in ["", "f00df00d"] {
            assert_eq!(checked_pid(Some(std::process::id().into()), engines_id), UNSEEN);
        }
    }

    #[test]
    fn a_description_has_no_secret() {
        let described = json!({"Config": {"Env": ["KEY=hunter=2", "KEYS=3"]}});
        assert_eq!(description(described, &["KEY".to_owned()]), br#"[{"Config":{"Env":["KEY=","KEYS=3"]}}]"#);
    }
}

//! The operator's network configurations, and what each plugin is to be told for one container.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use protocol::v1::NetworkInfo;
use protocol::v1::network_info::{IpAddress, Protocol};
use protocol::wire::{from_json_value, to_json_value};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Result;
use crate::error::{at_path, refusal};

/// Mesos's own plugin. It wraps another, and does what the standard `portmap` does after it.
const MESOS_PORT_MAPPER: &str = "mesos-cni-port-mapper";

/// One container's place on one network. It has all that leaving takes, whatever becomes of the operator's files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Network {
    pub name: String,
    pub interface: String,
    /// The task's `NetworkInfo`.
    asked: Value,
    /// Each plugin's configuration, in order.
    pub chain: Vec<Value>,
    /// What the last plugin answered.
    pub result: Option<Value>,
}

/// The configurations in a folder, by the name of their network. A faulty file costs only its own network.
pub fn read_all(folder: &Path) -> Result<BTreeMap<String, Value>> {
    let entries = folder.read_dir().map_err(at_path("list", folder))?;
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    paths.sort();
    let mut all = BTreeMap::new();
    for path in paths {
        match read(&path) {
            Ok((name, config)) => _ = all.entry(name).or_insert(config),
            Err(error) => tracing::warn!("passed over a network: {error}"),
        }
    }
    Ok(all)
}

fn read(path: &Path) -> Result<(String, Value)> {
    let text = std::fs::read_to_string(path).map_err(at_path("read", path))?;
    let config: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(at_path("parse", path))?;
    let name = config["name"].as_str().ok_or_else(|| refusal(path.display(), "it has no 'name'"))?;
    Ok((name.to_owned(), config))
}

impl Network {
    /// The folder is read for each launch, so networks can come and go without a restart.
    pub fn plan_all(folder: &Path, asked: &[NetworkInfo]) -> Result<Vec<Self>> {
        let configs = read_all(folder)?;
        let plan = |(place, info): (usize, &NetworkInfo)| {
            let refuse = |why| refusal(format!("network {:?}", info.name()), why);
            if asked[..place].iter().any(|earlier| earlier.name == info.name) {
                return Err(refuse("it is named twice".to_owned()));
            }
            let config =
                configs.get(info.name()).ok_or_else(|| refuse(format!("it is not in {}", folder.display())))?;
            let chain = chain(config, info).map_err(|why| refuse(why.to_owned()))?;
            let (name, interface) = (info.name().to_owned(), format!("eth{place}"));
            Ok(Self { name, interface, asked: to_json_value(info), chain, result: None })
        };
        asked.iter().enumerate().map(plan).collect()
    }

    /// Results have listed `ips` since version 0.3 of the specification, and had `ip4` and `ip6` before.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let Some(result) = &self.result else { return Vec::new() };
        let listed = result["ips"].as_array().into_iter().flatten().map(|ip| &ip["address"]);
        let all = listed.chain([&result["ip4"]["ip"], &result["ip6"]["ip"]]);
        all.filter_map(|address| address.as_str()?.split('/').next()?.parse().ok()).collect()
    }

    pub fn to_wire(&self) -> NetworkInfo {
        let to_wire = |address: IpAddr| IpAddress {
            protocol: Some(if address.is_ipv4() { Protocol::IPv4 } else { Protocol::IPv6 }.into()),
            ip_address: Some(address.to_string()),
        };
        let ip_addresses = self.addresses().into_iter().map(to_wire).collect();
        NetworkInfo { ip_addresses, ..from_json_value(&self.asked).unwrap_or_default() }
    }
}

fn chain(config: &Value, asked: &NetworkInfo) -> Result<Vec<Value>, &'static str> {
    let mut chain = match &config["plugins"] {
        Value::Array(plugins) => plugins.clone(),
        _ if config["type"] == MESOS_PORT_MAPPER => vec![config["delegate"].clone()],
        _ => vec![config.clone()],
    };
    let is_sound =
        |plugin: &Value| plugin["type"].is_string() && (plugin["args"].is_object() || plugin["args"].is_null());
    if chain.is_empty() || !chain.iter().all(is_sound) {
        return Err("each of its plugins needs a 'type', and any 'args' must be an object");
    }
    let (mappings, maps_ports) =
        (port_mappings(asked)?, |plugin: &Value| plugin["capabilities"]["portMappings"] == true);
    if !mappings.is_empty() && !chain.iter().any(maps_ports) {
        chain.push(json!({"type": "portmap", "capabilities": {"portMappings": true}}));
    }
    let version =
        [&config["cniVersion"], &chain[0]["cniVersion"]].into_iter().find_map(Value::as_str).map(str::to_owned);
    // Chains came with 0.3.0, and no version at all means 0.1.0.
    let version = version.unwrap_or(if chain.len() > 1 { "0.3.0" } else { "0.1.0" }.to_owned());
    let wanted: Vec<_> = asked.ip_addresses.iter().filter_map(|address| address.ip_address.as_ref()).collect();
    for plugin in &mut chain {
        (plugin["name"], plugin["cniVersion"]) = (config["name"].clone(), json!(version));
        plugin["args"]["org.apache.mesos"] = json!({"network_info": to_json_value(asked)});
        if !wanted.is_empty() {
            plugin["args"]["cni"] = json!({"ips": wanted});
        }
        if maps_ports(plugin) {
            plugin["runtimeConfig"] = json!({"portMappings": mappings});
        }
    }
    Ok(chain)
}

fn port_mappings(asked: &NetworkInfo) -> Result<Vec<Value>, &'static str> {
    let mapping = |mapping: &protocol::v1::network_info::PortMapping| {
        let protocol = mapping.protocol.as_deref().unwrap_or("tcp").to_lowercase();
        let are_ports = [mapping.host_port, mapping.container_port].iter().all(|port| (1..=65535).contains(port));
        if !are_ports || !["tcp", "udp", "sctp"].contains(&protocol.as_str()) {
            return Err("a port mapping needs ports from 1 to 65535, and tcp, udp or sctp");
        }
        Ok(json!({"hostPort": mapping.host_port, "containerPort": mapping.container_port, "protocol": protocol}))
    };
    asked.port_mappings.iter().map(mapping).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(json: Value) -> NetworkInfo {
        from_json_value(&json).unwrap()
    }

    #[test]
    fn ports_are_mapped_whichever_way_the_network_is_written() {
        let mapped = asked(json!({"name": "n", "port_mappings": [{"host_port": 31000, "container_port": 80}]}));
        let portmap = json!({"type": "portmap", "capabilities": {"portMappings": true}});
        for config in [
            json!({"name": "n", "type": "bridge"}),
            json!({"name": "n", "type": MESOS_PORT_MAPPER, "delegate": {"type": "bridge"}}),
            json!({"name": "n", "plugins": [{"type": "bridge"}, portmap]}),
        ] {
            let [bridge, portmap] = chain(&config, &mapped).unwrap().try_into().unwrap();
            assert_eq!([&bridge["type"], &bridge["name"], &portmap["cniVersion"]], ["bridge", "n", "0.3.0"]);
            assert_eq!(bridge["args"]["org.apache.mesos"]["network_info"]["name"], "n");
            let expected = json!([{"hostPort": 31000, "containerPort": 80, "protocol": "tcp"}]);
            assert_eq!(portmap["runtimeConfig"]["portMappings"], expected);
        }
    }

    #[test]
    fn a_faulty_file_costs_only_its_own_network() {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("a", "{"),
            ("b", "\u{feff}{\"name\": \"b\",\r\n\"type\": \"t\"}"),
            ("c", r#"{"name": "c", "plugins": [7]}"#),
        ];
        files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
        let plan = |names: &[&str]| {
            let asked: Vec<_> = names.iter().map(|name| asked(json!({"name": name}))).collect();
            Network::plan_all(folder.path(), &asked).map(|networks| networks.len()).map_err(|error| error.to_string())
        };
        assert_eq!(plan(&["b"]), Ok(1));
        assert!(plan(&["a"]).unwrap_err().starts_with(r#"network "a": it is not in"#));
        assert!(plan(&["c"]).unwrap_err().contains("needs a 'type'"));
        assert!(plan(&["b", "b"]).unwrap_err().contains("twice"));
    }
}

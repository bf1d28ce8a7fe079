//! The options of `docker run` that a task may give as `parameters`, and where each goes in a request to the engine.

use serde_json::{Map, Value, json};

use self::Form::{List, One, Pairs, Special};
use super::values::{device, flag, nanoseconds, ports, scaled, security, size, split_protocol, throttle, ulimit};

/// How an option's value is read, and whether it adds to its field or replaces it.
#[derive(Clone, Copy)]
enum Form {
    One(Read),
    List(Read),
    /// `NAME`, this mark and a value, for an object.
    Pairs(char),
    Special(fn(&mut Value, &str) -> Option<()>),
}

type Read = fn(&str) -> Option<Value>;

const TEXT: Read = |text| Some(text.into());
const NUMBER: Read = |text| Some(text.parse::<i64>().ok()?.into());
const SIZE: Read = |text| Some(size(text)?.into());
const FLAG: Read = |text| Some(flag(text)?.into());

/// The option's names, the path of its field, and its form. `H` is `HostConfig`.
const OPTIONS: &[(&str, &str, Form)] = &[
    ("add-host", "H/ExtraHosts", List(|text| Some(text.replacen('=', ":", 1).into()))),
    ("blkio-weight", "H/BlkioWeight", One(|text| Some(text.parse::<u16>().ok()?.into()))),
    ("cap-add", "H/CapAdd", List(TEXT)),
    ("cap-drop", "H/CapDrop", List(TEXT)),
    ("cgroup-parent", "H/CgroupParent", One(TEXT)),
    ("cgroupns", "H/CgroupnsMode", One(|text| ["host", "private"].contains(&text).then(|| text.into()))),
    ("cpu-period", "H/CpuPeriod", One(NUMBER)),
    ("cpu-quota", "H/CpuQuota", One(NUMBER)),
    ("cpu-shares", "H/CpuShares", One(NUMBER)),
    ("cpus", "H/NanoCpus", One(|text| Some(scaled(text, 1e9)?.into()))),
    ("cpuset-cpus", "H/CpusetCpus", One(TEXT)),
    ("cpuset-mems", "H/CpusetMems", One(TEXT)),
    ("device", "H/Devices", List(device)),
    ("device-cgroup-rule", "H/DeviceCgroupRules", List(TEXT)),
    ("device-read-bps", "H/BlkioDeviceReadBps", List(throttle)),
    ("device-read-iops", "H/BlkioDeviceReadIOps", List(throttle)),
    ("device-write-bps", "H/BlkioDeviceWriteBps", List(throttle)),
    ("device-write-iops", "H/BlkioDeviceWriteIOps", List(throttle)),
    ("dns", "H/Dns", List(TEXT)),
    ("dns-opt dns-option", "H/DnsOptions", List(TEXT)),
    ("dns-search", "H/DnsSearch", List(TEXT)),
    ("domainname", "Domainname", One(TEXT)),
    ("entrypoint", "Entrypoint", One(|text| Some(json!([text])))),
    ("env", "", Special(variable)),
    ("expose", "", Special(expose)),
    ("group-add", "H/GroupAdd", List(TEXT)),
    ("health-cmd", "Healthcheck/Test", One(|text| Some(json!(["CMD-SHELL", text])))),
    ("health-interval", "Healthcheck/Interval", One(nanoseconds)),
    ("health-retries", "Healthcheck/Retries", One(NUMBER)),
    ("health-start-period", "Healthcheck/StartPeriod", One(nanoseconds)),
    ("health-timeout", "Healthcheck/Timeout", One(nanoseconds)),
    ("hostname", "Hostname", One(TEXT)),
    ("init", "H/Init", One(FLAG)),
    ("interactive", "OpenStdin", One(FLAG)),
    ("ip", "E/IPAMConfig/IPv4Address", One(TEXT)),
    ("ip6", "E/IPAMConfig/IPv6Address", One(TEXT)),
    ("ipc", "H/IpcMode", One(TEXT)),
    ("label", "Labels", Pairs('=')),
    ("link", "H/Links", List(TEXT)),
    ("log-driver", "H/LogConfig/Type", One(TEXT)),
    ("log-opt", "H/LogConfig/Config", Pairs('=')),
    ("memory", "H/Memory", One(SIZE)),
    ("memory-reservation", "H/MemoryReservation", One(SIZE)),
    ("memory-swap", "H/MemorySwap", One(|text| if text == "-1" { NUMBER(text) } else { SIZE(text) })),
    ("memory-swappiness", "H/MemorySwappiness", One(NUMBER)),
    ("mount", "H/Mounts", List(mount)),
    ("net network", "H/NetworkMode", One(TEXT)),
    ("net-alias network-alias", "E/Aliases", List(TEXT)),
    ("no-healthcheck", "Healthcheck/Test", One(|text| Some(if flag(text)? { json!(["NONE"]) } else { json!([]) }))),
    ("oom-kill-disable", "H/OomKillDisable", One(FLAG)),
    ("oom-score-adj", "H/OomScoreAdj", One(NUMBER)),
    ("pid", "H/PidMode", One(TEXT)),
    ("pids-limit", "H/PidsLimit", One(NUMBER)),
    ("privileged", "H/Privileged", One(FLAG)),
    ("publish", "", Special(publish)),
    ("publish-all", "H/PublishAllPorts", One(FLAG)),
    ("read-only", "H/ReadonlyRootfs", One(FLAG)),
    // A container that came back after its task had ended would run on resources that are somebody else's.
    ("restart", "H/RestartPolicy/Name", One(|text| (text == "no").then(|| text.into()))),
    ("rm", "H/AutoRemove", One(FLAG)),
    ("runtime", "H/Runtime", One(TEXT)),
    ("security-opt", "H/SecurityOpt", List(security)),
    ("shm-size", "H/ShmSize", One(SIZE)),
    ("stop-signal", "StopSignal", One(TEXT)),
    ("stop-timeout", "StopTimeout", One(NUMBER)),
    ("storage-opt", "H/StorageOpt", Pairs('=')),
    ("sysctl", "H/Sysctls", Pairs('=')),
    ("tmpfs", "H/Tmpfs", Pairs(':')),
    ("ulimit", "H/Ulimits", List(ulimit)),
    ("user", "User", One(TEXT)),
    ("userns", "H/UsernsMode", One(TEXT)),
    ("uts", "H/UTSMode", One(TEXT)),
    ("volume", "", Special(volume)),
    ("volume-driver", "H/VolumeDriver", One(TEXT)),
    ("volumes-from", "H/VolumesFrom", List(TEXT)),
    ("workdir", "WorkingDir", One(TEXT)),
];

/// Where the settings for the container's network, `E` above, are kept until its name is certain.
pub const ENDPOINT: &str = "E";

/// The error does not quote the value, which may be a password.
pub fn apply(request: &mut Value, key: &str, text: &str) -> Result<(), String> {
    let known = OPTIONS.iter().find(|(names, ..)| names.split(' ').any(|name| name == key));
    let (_, path, form) = known.ok_or_else(|| format!("the parameter {key:?} is not supported"))?;
    let applied = match *form {
        One(read) => read(text).map(|value| *field(request, path) = value),
        List(read) => read(text).map(|value| push(field(request, path), value)),
        Pairs(mark) => {
            let (name, value) = text.split_once(mark).unwrap_or((text, ""));
            (!name.is_empty()).then(|| field(request, path)[name] = value.into())
        }
        Special(apply) => apply(request, text),
    };
    applied.ok_or_else(|| format!("the value of the parameter {key:?} is not supported"))
}

fn field<'a>(request: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('/').fold(request, |object, name| &mut object[if name == "H" { "HostConfig" } else { name }])
}

pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        empty => *empty = json!([item]),
    }
}

/// A name alone would be looked up in the environment of a `docker` command, and there is none.
fn variable(request: &mut Value, text: &str) -> Option<()> {
    let (name, _) = text.split_once('=').filter(|(name, _)| !name.is_empty())?;
    let is_other = |old: &Value| old.as_str().and_then(|old| old.split('=').next()) != Some(name);
    if let Some(variables) = request["Env"].as_array_mut() {
        variables.retain(is_other);
    }
    push(&mut request["Env"], text.into());
    Some(())
}

fn volume(request: &mut Value, text: &str) -> Option<()> {
    if text.contains(':') {
        push(field(request, "H/Binds"), text.into());
    } else {
        request["Volumes"][text] = json!({});
    }
    Some(())
}

fn mount(text: &str) -> Option<Value> {
    let mut mount = json!({"Type": "volume"});
    for part in text.split(',') {
        let (name, value) = part.split_once('=').unwrap_or((part, "true"));
        let (path, value) = match name {
            "type" if ["bind", "volume", "tmpfs"].contains(&value) => ("Type", TEXT(value)),
            "source" | "src" => ("Source", TEXT(value)),
            "target" | "destination" | "dst" => ("Target", TEXT(value)),
            "readonly" | "ro" => ("ReadOnly", FLAG(value)),
            "bind-propagation" => ("BindOptions/Propagation", TEXT(value)),
            "volume-driver" => ("VolumeOptions/DriverConfig/Name", TEXT(value)),
            "volume-nocopy" => ("VolumeOptions/NoCopy", FLAG(value)),
            "tmpfs-size" => ("TmpfsOptions/SizeBytes", SIZE(value)),
            "tmpfs-mode" => ("TmpfsOptions/Mode", u32::from_str_radix(value, 8).ok().map(Value::from)),
            "volume-opt" => {
                let (option, value) = value.split_once('=')?;
                field(&mut mount, "VolumeOptions/DriverConfig/Options")[option] = value.into();
                continue;
            }
            _ => return None,
        };
        *field(&mut mount, path) = value?;
    }
    Some(mount)
}

fn expose(request: &mut Value, text: &str) -> Option<()> {
    let (range, protocol) = split_protocol(text)?;
    ports(range)?.for_each(|port| request["ExposedPorts"][format!("{port}/{protocol}")] = Map::new().into());
    Some(())
}

/// `[[ADDRESS:][HOST_PORTS]:]PORTS[/PROTOCOL]`.
pub fn publish(request: &mut Value, text: &str) -> Option<()> {
    let (rest, protocol) = split_protocol(text)?;
    let mut parts = rest.rsplitn(3, ':');
    let (inside, outside) = (ports(parts.next()?)?, parts.next().unwrap_or_default());
    let address = parts.next().unwrap_or_default().trim_matches(['[', ']']);
    let mut outside =
        if outside.is_empty() { None } else { Some(ports(outside).filter(|it| it.len() == inside.len())?) };
    for port in inside.map(|port| format!("{port}/{protocol}")) {
        let host_port = outside.as_mut().and_then(Iterator::next).map(|port| port.to_string()).unwrap_or_default();
        push(&mut field(request, "H/PortBindings")[&port], json!({"HostIp": address, "HostPort": host_port}));
        request["ExposedPorts"][&port] = Map::new().into();
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use bollard::models::{ContainerCreateBody, EndpointSettings};

    use super::*;

    fn translated(key: &str, text: &str) -> Result<Value, String> {
        let mut request = json!({});
        apply(&mut request, key, text).map(|()| request)
    }

    #[test]
    fn values_are_read_as_the_docker_command_reads_them() {
        for (key, text, path, expected) in [
            ("shm-size", "1.5GiB", "H/ShmSize", json!(3 << 29)),
            ("memory", "64m", "H/Memory", json!(64 << 20)),
            ("memory-swap", "-1", "H/MemorySwap", json!(-1)),
            ("cpus", "0.3", "H/NanoCpus", json!(300_000_000)),
            ("health-interval", "1m30s", "Healthcheck/Interval", json!(90_000_000_000_u64)),
            ("label", "a=b=c", "Labels", json!({"a": "b=c"})),
            ("tmpfs", "/run", "H/Tmpfs", json!({"/run": ""})),
            ("ulimit", "nofile=1:2", "H/Ulimits", json!([{"Name": "nofile", "Soft": 1, "Hard": 2}])),
            (
                "mount",
                "type=bind,src=/a,dst=/b,ro",
                "H/Mounts",
                json!([{"Type": "bind", "Source": "/a", "Target": "/b", "ReadOnly": true}]),
            ),
            ("publish", "[::1]:90:80/UDP", "H/PortBindings", json!({"80/udp": [{"HostIp": "::1", "HostPort": "90"}]})),
            ("expose", "80-81", "ExposedPorts", json!({"80/tcp": {}, "81/tcp": {}})),
        ] {
            assert_eq!(*field(&mut translated(key, text).unwrap(), path), expected, "{key}");
        }
    }

    #[test]
    fn what_cannot_be_translated_is_named() {
        assert_eq!(translated("gpus", "all").unwrap_err(), r#"the parameter "gpus" is not supported"#);
        for (key, text) in [
            ("restart", "always"),
            ("env", "NAME"),
            ("memory", "lots"),
            ("memory", "-1g"),
            ("read-only", "yes"),
            ("publish", "1-3:1-2"),
            ("health-timeout", "5"),
            ("security-opt", "seccomp=/etc/profile.json"),
        ] {
            assert_eq!(
                translated(key, text).unwrap_err(),
                format!("the value of the parameter {key:?} is not supported")
            );
        }
    }

    /// bollard would drop a field that it does not know without a word.
    #[test]
    fn every_option_reaches_the_engine() {
        for (names, ..) in OPTIONS {
            let key = names.split(' ').next().unwrap();
            let samples = ["1", "1s", "host", "no", "a=1", "/dev/a:1", "dst=/a,volume-opt=b=c,tmpfs-size=1"];
            let mut request = samples.iter().find_map(|text| translated(key, text).ok()).expect(key);
            let kept = match request.get(ENDPOINT).cloned() {
                Some(endpoint) => {
                    request = endpoint;
                    json!(serde_json::from_value::<EndpointSettings>(request.clone()).unwrap())
                }
                None => json!(serde_json::from_value::<ContainerCreateBody>(request.clone()).unwrap()),
            };
            assert_eq!(kept, request, "{key}");
        }
    }
}

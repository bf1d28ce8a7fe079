//! From a container as Mesos describes it to the request that creates it. Nothing here does I/O.

use std::collections::BTreeMap;
use std::path::Path;

use isolator::Subject;
use isolator::gpu::Device;
use protocol::resources::Ranges;
use protocol::v1::container_info::DockerInfo;
use protocol::v1::container_info::docker_info::Network;
use protocol::v1::volume::Mode;
use protocol::v1::volume::source::Type;
use protocol::v1::volume::source::sandbox_path::Type as Whose;
use protocol::v1::{self, ContainerInfo, mount_propagation};
use serde_json::{Value, json};

use super::Settings;
use super::inspection::name_of;
use super::limits::{self, Capacity};
use super::parameters::{self, ENDPOINT, push};
use crate::host::Program;

/// Its value is the work dir of the agent that made the container.
pub const OWNER_LABEL: &str = "mesolith.agent";

pub struct Creation<'a> {
    pub container: &'a Subject,
    pub program: &'a Program,
    pub gpus: &'a [Device],
    pub settings: &'a Settings,
    pub capacity: Capacity,
}

impl Creation<'_> {
    pub fn request(&self) -> Result<Value, String> {
        let info = self.container.info.as_deref();
        let (info, docker) = info.zip(info.and_then(|info| info.docker.as_ref())).ok_or("it has no 'docker'")?;
        check_demands(info)?;
        let (Program { path, arguments, is_shell, terminal, .. }, Settings { owner, is_guest, .. }) =
            (self.program, self.settings);
        let words: Vec<_> = if *is_shell {
            arguments.iter().skip(1).collect()
        } else {
            [path].into_iter().filter(|path| !path.is_empty()).chain(arguments).collect()
        };
        let mut request = json!({
            "Image": docker.image,
            "Entrypoint": is_shell.then_some([path]),
            "Cmd": (!words.is_empty()).then_some(words),
            "Env": self.variables(),
            "Tty": terminal.is_some(),
            "OpenStdin": terminal.is_some(),
            "HostConfig": limits::of(self.container, self.settings),
        });
        let host = &mut request["HostConfig"];
        (host["Privileged"], host["OomScoreAdj"]) =
            (docker.privileged().into(), json!(limits::oom_score(self.container, self.capacity)));
        // Whatever becomes of the agent.
        host["AutoRemove"] = (*is_guest).into();
        self.mount_all(host, info, docker)?;
        self.add_gpus(host);
        self.connect(&mut request, info, docker)?;
        docker.parameters.iter().try_for_each(|it| parameters::apply(&mut request, &it.key, &it.value))?;
        self.finish_network(&mut request);
        request["Labels"][OWNER_LABEL] = owner.as_str().into();
        Ok(request)
    }

    fn variables(&self) -> Vec<String> {
        let Program { defaults, environment, .. } = self.program;
        let place = self.settings.sandbox_directory.display().to_string();
        let ours =
            [("MESOS_SANDBOX".to_owned(), place), ("MESOS_CONTAINER_NAME".to_owned(), name_of(&self.container.id))];
        assignments(&defaults.clone().into_iter().chain(environment.clone()).chain(ours).collect())
    }

    /// A persistent volume is a link in the sandbox, and is mounted where that leads.
    #[expect(deprecated, reason = "frameworks still name the driver there")]
    fn mount_all(&self, host: &mut Value, info: &ContainerInfo, docker: &DockerInfo) -> Result<(), String> {
        let Subject { sandbox, volumes, .. } = self.container;
        push(&mut host["Mounts"], bind(sandbox, &self.settings.sandbox_directory, false));
        volumes.iter().for_each(|it| push(&mut host["Mounts"], bind(&it.folder, &it.folder, it.is_read_only)));
        let of_volumes =
            info.volumes.iter().filter_map(|it| it.source.as_ref()?.docker_volume.as_ref()?.driver.as_ref());
        let mut drivers = of_volumes.chain(&docker.volume_driver);
        let driver = drivers.next();
        if drivers.any(|other| Some(other) != driver) {
            return Err("a container can have only one volume driver".to_owned());
        }
        host["VolumeDriver"] = json!(driver);
        for volume in &info.volumes {
            let mounted = self.mount(host, volume, docker.volume_driver.is_some());
            mounted.map_err(|why| format!("the volume {:?} {why}", volume.container_path))?;
        }
        Ok(())
    }

    fn mount(&self, host: &mut Value, volume: &v1::Volume, has_driver: bool) -> Result<(), &'static str> {
        let (sandbox, source) = (&self.container.sandbox, volume.source.clone().unwrap_or_default());
        let propagation = source.host_path.as_ref().and_then(|it| it.mount_propagation).map(|it| it.mode());
        let is_bidirectional = propagation == Some(mount_propagation::Mode::Bidirectional);
        let origin = match (volume.host_path.as_deref().map(Path::new), source.r#type()) {
            (Some(path), _) if path.is_relative() && Path::new(&volume.container_path).is_relative() => {
                return Err("has a relative path both on the host and in the container");
            }
            // With a driver, it is the name of a volume.
            (Some(path), _) => Some(if has_driver { path.to_owned() } else { sandbox.join(path) }),
            (None, Type::DockerVolume) => source.docker_volume.map(|it| it.name.into()),
            (None, Type::HostPath) => source.host_path.map(|it| sandbox.join(it.path)),
            (None, Type::SandboxPath) => {
                source.sandbox_path.filter(|it| it.r#type() == Whose::Self_).map(|it| sandbox.join(it.path))
            }
            (None, _) => None,
        };
        let origin = origin.ok_or("is not a host path, a path in the container's own sandbox or a Docker volume")?;
        let (target, is_read_only) =
            (self.settings.sandbox_directory.join(&volume.container_path), volume.mode() == Mode::Ro);
        // Only the older form makes a folder that is missing, but it cannot say a colon.
        let paths = format!("{}:{}", origin.display(), target.display());
        if paths.matches(':').count() == 1 {
            let (mode, sharing) =
                (if is_read_only { "ro" } else { "rw" }, if is_bidirectional { ",rshared" } else { "" });
            push(&mut host["Binds"], format!("{paths}:{mode}{sharing}").into());
        } else {
            let mut mount = bind(&origin, &target, is_read_only);
            if is_bidirectional {
                mount["BindOptions"] = json!({"Propagation": "rshared"});
            }
            push(&mut host["Mounts"], mount);
        }
        Ok(())
    }

    fn add_gpus(&self, host: &mut Value) {
        let Some(inventory) = self.settings.gpus.as_ref().filter(|_| !self.gpus.is_empty()) else { return };
        for Device { path, .. } in self.gpus.iter().chain(&inventory.controls) {
            push(&mut host["Devices"], json!({"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rw"}));
        }
        inventory
            .driver
            .files
            .iter()
            .for_each(|(inside, outside)| push(&mut host["Mounts"], bind(outside, inside, true)));
    }

    fn connect(&self, request: &mut Value, info: &ContainerInfo, docker: &DockerInfo) -> Result<(), String> {
        let network = match (docker.network(), &info.network_infos[..]) {
            (Network::Host, _) if info.hostname.is_some() => Err("a container on the host's network has no 'hostname'"),
            (Network::Host | Network::None, _) if !docker.port_mappings.is_empty() => {
                Err("'port_mappings' need the BRIDGE network or a USER one")
            }
            (Network::Host, _) => Ok("host"),
            (Network::None, _) => Ok("none"),
            (Network::Bridge, _) => Ok("bridge"),
            (Network::User, [v1::NetworkInfo { name: Some(name), .. }]) => Ok(name.as_str()),
            (Network::User, _) => Err("a USER network needs exactly one of 'network_infos', with a 'name'"),
        };
        (request["HostConfig"]["NetworkMode"], request["Hostname"]) = (network?.into(), json!(info.hostname));
        let given = isolator::ports_in(&self.container.resources);
        for mapping in &docker.port_mappings {
            let (outside, inside) = (mapping.host_port, mapping.container_port);
            if !Ranges::new([(outside.into(), outside.into())]).is_ok_and(|port| given.contains(&port)) {
                return Err(format!("the port {outside} is not among its resources"));
            }
            let text = format!("{outside}:{inside}/{}", mapping.protocol.as_deref().unwrap_or("tcp"));
            parameters::publish(request, &text).ok_or_else(|| format!("the port mapping {text:?} is not valid"))?;
        }
        Ok(())
    }

    /// A parameter may have changed the network, or named servers of its own.
    fn finish_network(&self, request: &mut Value) {
        let network = request["HostConfig"]["NetworkMode"].as_str().unwrap_or_default().to_owned();
        if let Some(endpoint) = request.as_object_mut().and_then(|fields| fields.remove(ENDPOINT)) {
            request["NetworkingConfig"]["EndpointsConfig"][&network] = endpoint;
        }
        let host = &mut request["HostConfig"];
        let is_its_own = !["host", "none"].contains(&&*network) && !network.starts_with("container:");
        let is_unset = ["Dns", "DnsSearch", "DnsOptions"].iter().all(|name| host.get(name).is_none());
        if let Some(dns) = self.settings.default_dns.in_docker(&network).filter(|_| is_its_own && is_unset) {
            (host["Dns"], host["DnsSearch"]) = (json!(dns.nameservers), json!(dns.search));
            host["DnsOptions"] = json!(dns.options);
        }
    }
}

/// A task must not run with less isolation than it asked for.
fn check_demands(info: &ContainerInfo) -> Result<(), &'static str> {
    let linux = info.linux_info.clone().unwrap_or_default();
    let restricts = linux.effective_capabilities.is_some() || linux.bounding_capabilities.is_some();
    if restricts || linux.seccomp.is_some() || info.rlimit_info.as_ref().is_some_and(|it| !it.rlimits.is_empty()) {
        return Err(
            "in Docker, capabilities, seccomp and rlimits are the parameters cap-drop, security-opt and ulimit",
        );
    }
    Ok(())
}

fn bind(source: &Path, target: &Path, is_read_only: bool) -> Value {
    json!({"Type": "bind", "Source": source.to_string_lossy(), "Target": target.to_string_lossy(), "ReadOnly": is_read_only})
}

pub fn assignments(variables: &BTreeMap<String, String>) -> Vec<String> {
    variables.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

#[cfg(test)]
mod tests {
    use isolator::Limits;

    use super::*;

    const HOST: Capacity = Capacity { cpus: 8.0, bytes: 1000 << 20 };

    fn container(mut info: Value) -> Subject {
        (info["type"], info["docker"]["image"]) = ("DOCKER".into(), "i".into());
        Subject {
            id: "c".into(),
            resources: "cpus:0.29;mem:100;ports:[80-81]".parse().unwrap(),
            sandbox: "/runs/a:b".into(),
            info: Some(Box::new(protocol::wire::from_json_value(&info).unwrap())),
            ..Subject::default()
        }
    }

    fn settings() -> Settings {
        let dns = json!({"docker": [{"network_mode": "USER", "dns": {"nameservers": ["192.0.2.1"]}}]});
        let default_dns = serde_json::from_value(dns).unwrap();
        Settings { sandbox_directory: "/box".into(), owner: "/work".into(), default_dns, ..Settings::default() }
    }

    fn request(container: &Subject) -> Result<Value, String> {
        Creation { container, program: &Program::default(), gpus: &[], settings: &settings(), capacity: HOST }.request()
    }

    #[test]
    fn a_limit_makes_the_request_a_guarantee() {
        let limits = Limits { cpus: Some(0.29), mem: Some(f64::INFINITY) };
        let container = Subject { limits, ..container(json!({})) };
        let host = &request(&container).unwrap()["HostConfig"];
        let fields =
            ["CpuShares", "CpuQuota", "Memory", "MemoryReservation", "OomScoreAdj"].map(|it| host[it].as_i64());
        assert_eq!(fields, [Some(296), Some(29_000), None, Some(100 << 20), Some(900)]);
        assert_eq!(limits::allowance(&container, &settings(), HOST).mem_limit_bytes, Some(HOST.bytes));
    }

    #[test]
    fn a_path_with_a_colon_stays_whole() {
        let volume = |path| json!({"host_path": path, "container_path": "/in", "mode": "RO"});
        let host = &request(&container(json!({"volumes": [volume("/etc"), volume("data")]}))).unwrap()["HostConfig"];
        assert_eq!(host["Binds"], json!(["/etc:/in:ro"]));
        let mounts = [("/runs/a:b", "/box", false), ("/runs/a:b/data", "/in", true)];
        assert_eq!(host["Mounts"], json!(mounts.map(|(from, to, mode)| bind(from.as_ref(), to.as_ref(), mode))));
    }

    #[test]
    fn parameters_have_the_last_word_but_on_the_owner() {
        let given =
            [("network-alias", "db"), ("net", "own"), ("label", "mesolith.agent=x"), ("env", "MESOS_SANDBOX=/")];
        let parameters = given.map(|(key, value)| json!({"key": key, "value": value}));
        let request = request(&container(json!({"docker": {"parameters": parameters}}))).unwrap();
        assert_eq!(request["NetworkingConfig"]["EndpointsConfig"], json!({"own": {"Aliases": ["db"]}}));
        assert_eq!(request["HostConfig"]["Dns"], json!(["192.0.2.1"]));
        assert_eq!(request["Env"], json!(["MESOS_CONTAINER_NAME=mesos-c", "MESOS_SANDBOX=/"]));
        assert_eq!(request["Labels"][OWNER_LABEL], "/work");
    }

    #[test]
    fn what_docker_cannot_give_is_refused() {
        let mapped = |network, port| json!({"docker": {"network": network, "port_mappings": [{"host_port": port, "container_port": 1}]}});
        let volume = |source| json!({"volumes": [{"mode": "RW", "container_path": "v", "source": source}]});
        for (info, cause) in [
            (mapped("HOST", 80), "need the BRIDGE network"),
            (mapped("BRIDGE", 82), "the port 82 is not among its resources"),
            (mapped("USER", 80), "exactly one of 'network_infos'"),
            (json!({"hostname": "h"}), "has no 'hostname'"),
            (json!({"linux_info": {"bounding_capabilities": {}}}), "cap-drop"),
            (volume(json!({"type": "SECRET", "secret": {}})), r#"the volume "v" is not a host path"#),
        ] {
            let error = request(&container(info)).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}

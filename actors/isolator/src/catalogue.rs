//! Which isolators there are, which of them an agent uses, and whether those can give a task what it asks for.

use protocol::v1::{ContainerInfo, container_info};

use crate::{
    Hierarchy, Isolation, IsolatorError, Result, Settings, cgroups, disk, docker, filesystem, gpu, linux, namespaces,
    network, posix, volume,
};

/// In order of preparation. Cleanup runs the other way, so mounts and networks go before the cgroups do.
const KINDS: &[Kind] = &[
    cgroups::leash::KIND,
    filesystem::POSIX,
    filesystem::LINUX,
    posix::meter::CPU,
    posix::meter::MEM,
    posix::rlimits::KIND,
    cgroups::cpu::KIND,
    cgroups::cpuacct::KIND,
    cgroups::mem::KIND,
    cgroups::pids::KIND,
    cgroups::blkio::KIND,
    cgroups::cpuset::KIND,
    cgroups::devices::KIND,
    linux::capabilities::KIND,
    linux::devices::KIND,
    linux::nnp::KIND,
    linux::seccomp::KIND,
    namespaces::ipc::KIND,
    namespaces::pid::KIND,
    docker::KIND,
    gpu::KIND,
    volume::sandbox_path::KIND,
    volume::host_path::KIND,
    volume::image::KIND,
    volume::secret::KIND,
    disk::KIND,
    network::cni::KIND,
    network::ports::KIND,
];

/// Other names that `--isolation` takes. The agent itself puts secrets into the environment.
const ALIASES: &[(&str, &str)] = &[
    ("cgroups/all", "cgroups/cpu cgroups/mem cgroups/pids cgroups/blkio cgroups/cpuset cgroups/devices"),
    ("cgroups", "cgroups/cpu cgroups/mem"),
    ("process", "posix/cpu posix/mem"),
    ("posix/disk", "disk/du"),
    ("environment_secret", ""),
];

/// One isolator, before it is made.
pub(crate) struct Kind {
    name: &'static str,
    create: fn(&Settings) -> Result<Box<dyn Isolation>>,
    companions: &'static [&'static str],
    demand: Option<Demand>,
}

/// What a task can ask for, and whether it does.
type Demand = (&'static str, fn(&ContainerInfo) -> bool);

impl Kind {
    pub const fn new(name: &'static str, create: fn(&Settings) -> Result<Box<dyn Isolation>>) -> Self {
        Self { name, create, companions: &[], demand: None }
    }

    /// Those that are in use whenever this one is.
    pub const fn brings(self, companions: &'static [&'static str]) -> Self {
        Self { companions, ..self }
    }

    /// A task that asks for `what` cannot run without this isolator.
    pub const fn provides(self, what: &'static str, is_asked: fn(&ContainerInfo) -> bool) -> Self {
        Self { demand: Some((what, is_asked)), ..self }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("the isolator {0:?} is not supported, and running without it would weaken isolation")]
    Unknown(String),
    #[error("the isolator {0} needs the Linux launcher, but --launcher is posix")]
    Launcher(String),
    #[error("cannot start the isolator {name}: {cause}")]
    Start { name: &'static str, cause: IsolatorError },
}

/// The isolators that an agent uses: those that were named, and those that they bring.
#[derive(Clone, Debug)]
pub struct Selection(Vec<&'static str>);

pub struct Isolators {
    /// By name, in order of preparation.
    pub all: Vec<(String, Box<dyn Isolation>)>,
    /// Where the Linux launcher has its cgroups, if it is in use.
    pub leashes: Option<Hierarchy>,
}

impl Selection {
    /// With no word on the Linux launcher, it is used if an isolator needs it.
    pub fn new(names: &[impl AsRef<str>], linux_launcher: Option<bool>) -> Result<Self, SelectionError> {
        let mut selection = Self(Vec::new());
        selection.add(volume::sandbox_path::NAME)?;
        for name in names.iter().map(|name| name.as_ref().trim()).filter(|name| !name.is_empty()) {
            selection.add(name)?;
            if linux_launcher == Some(false) && selection.has_linux_launcher() {
                return Err(SelectionError::Launcher(name.to_owned()));
            }
        }
        if linux_launcher == Some(true) {
            selection.add(cgroups::leash::NAME)?;
        }
        Ok(selection)
    }

    fn add(&mut self, name: &str) -> Result<(), SelectionError> {
        if let Some((_, meant)) = ALIASES.iter().find(|(alias, _)| *alias == name) {
            return meant.split_whitespace().try_for_each(|name| self.add(name));
        }
        let kind = KINDS.iter().find(|kind| kind.name == name).ok_or_else(|| SelectionError::Unknown(name.into()))?;
        if self.has(name) {
            return Ok(());
        }
        self.0.push(kind.name);
        kind.companions.iter().try_for_each(|name| self.add(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(&name)
    }

    pub fn has_linux_launcher(&self) -> bool {
        self.has(cgroups::leash::NAME)
    }

    /// Blocks while each isolator checks its settings and readies the host.
    pub fn create(&self, settings: &Settings) -> Result<Isolators, SelectionError> {
        let failed = |name| move |cause| SelectionError::Start { name, cause };
        let create = |kind: &Kind| Ok((kind.name.to_owned(), (kind.create)(settings).map_err(failed(kind.name))?));
        let all = KINDS.iter().filter(|kind| self.has(kind.name)).map(create).collect::<Result<_, _>>()?;
        let leashes = self.has_linux_launcher().then(|| Hierarchy::for_leashes(settings));
        Ok(Isolators { all, leashes: leashes.transpose().map_err(failed(cgroups::leash::NAME))? })
    }
}

/// Something that a task asks for, and that the agent cannot give it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unmet {
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("{what} needs the isolator {isolator}, which is not in the agent's --isolation")]
    Isolator { what: &'static str, isolator: &'static str },
    #[error("{what} needs {containerizer} in the agent's --containerizers")]
    Containerizer { what: &'static str, containerizer: &'static str },
}

/// A task must not run with less isolation than it asked for.
pub fn check_demands(info: &ContainerInfo, is_in_use: impl Fn(&str) -> bool) -> Result<(), Unmet> {
    if info.r#type() == container_info::Type::Docker {
        return Err(Unmet::Containerizer { what: "A container of type DOCKER", containerizer: "docker" });
    }
    if info.volumes.iter().any(|each| matches!(volume::Origin::of(each), volume::Origin::Unsupported)) {
        return Err(Unmet::Unsupported("A volume that is not a host path, a sandbox path, an image or a secret"));
    }
    let unmet = KINDS.iter().find_map(|kind| {
        let (what, is_asked) = kind.demand?;
        (is_asked(info) && !is_in_use(kind.name)).then_some(Unmet::Isolator { what, isolator: kind.name })
    });
    unmet.map_or(Ok(()), Err)
}

#[cfg(test)]
impl Kind {
    /// What this isolator makes of a container, if it needs no runtime for that.
    pub fn try_on(&self, settings: &Settings, container: &crate::Subject) -> Result<crate::Setup, String> {
        let prepare = || {
            let setup = (self.create)(settings)?.prepare(container, crate::Setup::default());
            futures::FutureExt::now_or_never(setup).unwrap()
        };
        prepare().map_err(|error| error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Subject;

    #[test]
    fn an_isolator_brings_what_it_needs() {
        let selection = Selection::new(&["namespaces/pid"], None).unwrap();
        assert!(selection.has_linux_launcher() && selection.has("filesystem/linux") && selection.has("network/cni"));
        assert!(!Selection::new(&["process", " posix/rlimits", ""], None).unwrap().has_linux_launcher());
        let names: Vec<_> = KINDS.iter().map(|kind| kind.name).chain(ALIASES.iter().map(|alias| alias.0)).collect();
        assert_eq!(Selection::new(&names, None).unwrap().0.len(), KINDS.len());
    }

    #[test]
    fn what_cannot_be_had_is_refused() {
        let refusal = |name, launcher| Selection::new(&["posix/cpu", name], launcher).unwrap_err().to_string();
        assert!(refusal("disk/xfs", None).contains(r#""disk/xfs" is not supported"#));
        assert!(refusal("cgroups/mem", Some(false)).contains("cgroups/mem needs the Linux launcher"));
    }

    #[test]
    fn each_demand_needs_its_isolator() {
        let volume = |rest| format!(r#""volumes": [{{"mode": "RO", "container_path": "v", {rest}}}]"#);
        for (members, isolator) in [
            (r#""hostname": "h""#.to_owned(), "network/cni"),
            (r#""network_infos": [{"name": "n"}]"#.into(), "network/cni"),
            (r#""mesos": {"image": {"type": "DOCKER"}}"#.into(), "docker/runtime"),
            (r#""rlimit_info": {"rlimits": [{"type": "RLMT_CORE"}]}"#.into(), "posix/rlimits"),
            (r#""linux_info": {"bounding_capabilities": {}}"#.into(), "linux/capabilities"),
            (r#""linux_info": {"seccomp": {"profile_name": "p"}}"#.into(), "linux/seccomp"),
            (r#""linux_info": {"share_pid_namespace": false}"#.into(), "namespaces/pid"),
            (r#""linux_info": {"ipc_mode": "PRIVATE"}"#.into(), "namespaces/ipc"),
            (volume(r#""host_path": "/etc""#), "volume/host_path"),
            (volume(r#""host_path": "etc""#), "volume/sandbox_path"),
            (volume(r#""image": {"type": "DOCKER"}"#), "volume/image"),
            (volume(r#""source": {"type": "SECRET", "secret": {}}"#), "volume/secret"),
        ] {
            let info = Subject::asking("c", &members).info.unwrap();
            assert_eq!(check_demands(&info, |name| name == isolator), Ok(()), "{members}");
            assert!(check_demands(&info, |name| name != isolator).unwrap_err().to_string().contains(isolator));
        }
        let foreign = Subject::asking("c", &volume(r#""source": {"type": "DOCKER_VOLUME"}"#)).info.unwrap();
        assert!(matches!(check_demands(&foreign, |_| true), Err(Unmet::Unsupported(_))));
    }
}

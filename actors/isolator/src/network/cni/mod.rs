//! `network/cni`: attaches a container to named networks through CNI plugins, and gives it the hostname and the files in
//! `/etc` that go with them. A nested container that names no network is on its parent's.

mod names;
mod network;
mod plugins;
mod record;

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures::FutureExt;
use process::{Map, Recipient, blocking};
use protocol::ContainerId;
use protocol::v1::{ContainerInfo, NetworkInfo, ResourceStatistics};

pub use self::names::{DefaultDns, Dns};
use self::network::Network;
use self::plugins::Plugins;
use self::record::{Folder, Record};
use crate::catalogue::Kind;
use crate::cgroups::leash;
use crate::error::refusal;
use crate::setup::{Mount, Namespace, Source};
use crate::subject::lineage;
use crate::{Isolation, IsolatorError, Limitation, Result, Settings, Setup, Step, Subject, at_once, done, off_thread};

pub const KIND: Kind = Kind::new("network/cni", create)
    .brings(&[leash::NAME])
    .provides("A named network or a hostname", |info| info.hostname.is_some() || named_networks(info).next().is_some());

fn named_networks(info: &ContainerInfo) -> impl Iterator<Item = &NetworkInfo> {
    info.network_infos.iter().filter(|network| network.name.is_some())
}

#[derive(Clone)]
struct Cni(Rc<Shared>);

struct Shared {
    state_dir: PathBuf,
    config_dir: Option<PathBuf>,
    plugins: Plugins,
    default_dns: DefaultDns,
    /// The containers that have a folder in `state_dir`, and what is recorded there if it can be read.
    attached: RefCell<Map<ContainerId, Attached>>,
}

#[derive(Clone, Default)]
struct Attached {
    record: Option<Record>,
    pid: Option<u32>,
}

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    let (config_dir, plugins) = (settings.network_cni_config_dir.clone(), &settings.network_cni_plugins_dir);
    if config_dir.is_some() && plugins.is_empty() {
        return Err(refusal("--network_cni_config_dir", "it needs --network_cni_plugins_dir"));
    }
    config_dir.as_deref().map(network::read_all).transpose()?;
    Ok(Box::new(Cni(Rc::new(Shared {
        state_dir: settings.state_dir.join("cni"),
        config_dir,
        plugins: Plugins(plugins.clone()),
        default_dns: settings.default_container_dns.clone(),
        attached: RefCell::default(),
    }))))
}

impl Cni {
    fn folder(&self, container: &ContainerId) -> Folder {
        Folder::of(&self.0.state_dir, container)
    }

    /// The container whose networks this one is on, which may be itself.
    fn owner_of(&self, container: &ContainerId) -> Option<ContainerId> {
        lineage(container).find(|id| self.0.attached.borrow().contains_key(id))
    }

    async fn save(&self, container: &ContainerId, record: &Record) -> Result<()> {
        self.0.attached.borrow_mut().entry(container.clone()).or_default().record = Some(record.clone());
        let (folder, record) = (self.folder(container), record.clone());
        blocking(move || folder.save(&record)).await
    }

    /// The record is durable before any plugin runs, so that whatever a plugin does is undone some day.
    async fn plan(self, container: ContainerId, hostname: String, asked: Vec<NetworkInfo>) -> Result<()> {
        let folder = self.0.config_dir.clone();
        let folder = folder.ok_or_else(|| refusal("a named network", "the agent has no --network_cni_config_dir"))?;
        let networks = blocking(move || Network::plan_all(&folder, &asked)).await?;
        networks
            .iter()
            .flat_map(|network| &network.chain)
            .try_for_each(|plugin| self.0.plugins.find(plugin).map(drop))?;
        self.save(&container, &Record::new(hostname, networks)).await
    }

    async fn attach(self, container: ContainerId, mut record: Record, pid: u32) -> Result<()> {
        let folder = self.folder(&container);
        let namespace = blocking({
            let folder = folder.clone();
            move || folder.hold_namespace(pid)
        });
        let namespace = namespace.await?;
        for network in &mut record.networks {
            self.0.plugins.add(&container, &namespace, network).await?;
        }
        self.save(&container, &record).await?;
        let default_dns = self.0.default_dns.clone();
        blocking(move || names::write_files(&folder, &record, &default_dns)).await
    }

    /// Every network is left even if one cannot be, and the record stays until all have been.
    async fn detach(self, container: ContainerId) -> Result<()> {
        let folder = self.folder(&container);
        let (record, namespace) = blocking({
            let folder = folder.clone();
            move || (folder.load(), folder.held_namespace())
        })
        .await;
        let mut failures = Vec::new();
        for network in record?.iter().flat_map(|record| record.networks.iter().rev()) {
            failures.extend(self.0.plugins.delete(&container, namespace.as_deref(), network).await);
        }
        if !failures.is_empty() {
            let cause = io::Error::other(failures.iter().map(ToString::to_string).collect::<Vec<_>>().join(", and "));
            return Err(IsolatorError { action: "cannot leave its networks".to_owned(), cause });
        }
        blocking(move || folder.remove()).await?;
        self.0.attached.borrow_mut().swap_remove(&container);
        Ok(())
    }
}

/// Shows the container the files of `folder` as those of `/etc`. On the host's root it can only cover what is there.
fn mount_files(folder: &Path, setup: &mut Setup) {
    for name in names::FILES {
        let (source, target) = (folder.join(name), Path::new("/etc").join(name));
        let is_a_volumes = setup.mounts.iter().any(|mount| target.starts_with(&mount.target));
        if !is_a_volumes && (target.exists() || setup.root.is_some() && source != target) {
            let is_read_only = source == target;
            setup.mount(Mount { source: Source::Host(source), target, is_read_only });
        }
    }
}

impl Isolation for Cni {
    fn recover(&mut self, running: &[(Subject, u32)], _: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        let pids: Map<_, _> = running.iter().map(|(container, pid)| (container.id.clone(), *pid)).collect();
        let (this, state_dir) = (self.clone(), self.0.state_dir.clone());
        let load = move |id: ContainerId| {
            let record = Folder::of(&state_dir, &id).load().ok().flatten();
            (id.clone(), Attached { record, pid: pids.get(&id).copied() })
        };
        let state_dir = self.0.state_dir.clone();
        async move {
            let found = blocking(move || Folder::containers(&state_dir).map(|ids| ids.into_iter().map(load).collect()));
            this.0.attached.replace(found.await?);
            Ok(this.0.attached.borrow().keys().cloned().collect())
        }
        .boxed_local()
    }

    fn prepare(&mut self, container: &Subject, mut setup: Setup) -> Step<Setup> {
        let asked: Vec<_> = container.info.as_deref().into_iter().flat_map(named_networks).cloned().collect();
        setup.hostname = container.info.as_ref().and_then(|info| info.hostname.clone());
        if let Some(Err(error)) = setup.hostname.as_deref().map(names::check_hostname) {
            return at_once(Err(error));
        }
        if container.is_debug {
            let refused = || Err(refusal("a debug container", "it has its parent's networks and hostname"));
            return at_once(if asked.is_empty() && setup.hostname.is_none() { Ok(setup) } else { refused() });
        }
        if asked.is_empty() {
            setup.created.extend(setup.hostname.is_some().then_some(Namespace::Uts));
            setup.joined.extend([Namespace::Network, Namespace::Uts].into_iter().filter(|_| container.is_nested()));
            match self.owner_of(&container.id) {
                Some(owner) => {
                    mount_files(self.folder(&owner).path(), &mut setup);
                    let address = self.networks(&owner).into_iter().flat_map(|network| network.ip_addresses).next();
                    let address = address.and_then(|address| address.ip_address);
                    setup.environment.extend(address.map(|address| ("MESOS_CONTAINER_IP".to_owned(), address)));
                }
                None if setup.root.is_some() => mount_files(Path::new("/etc"), &mut setup),
                None => {}
            }
            return done(setup);
        }
        setup.created.extend([Namespace::Network, Namespace::Uts]);
        // The agent's address is not one that the container could listen at.
        setup.environment.insert("LIBPROCESS_IP".to_owned(), "0.0.0.0".to_owned());
        mount_files(self.folder(&container.id).path(), &mut setup);
        let hostname = setup.hostname.get_or_insert_with(|| container.id.to_wire().value).clone();
        self.clone().plan(container.id.clone(), hostname, asked).map(|planned| planned.map(|()| setup)).boxed_local()
    }

    fn isolate(&mut self, container: &ContainerId, pid: u32) -> Step<()> {
        let mut attached = self.0.attached.borrow_mut();
        let Some(Attached { record: Some(record), pid: first }) = attached.get_mut(container) else { return done(()) };
        *first = Some(pid);
        self.clone().attach(container.clone(), record.clone(), pid).boxed_local()
    }

    fn usage(&mut self, container: &ContainerId) -> Step<ResourceStatistics> {
        let pid = self.0.attached.borrow().get(container).and_then(|attached| attached.pid);
        pid.map_or_else(|| done(ResourceStatistics::default()), |pid| off_thread(move || traffic(pid)))
    }

    fn networks(&self, container: &ContainerId) -> Vec<NetworkInfo> {
        let attached = self.0.attached.borrow();
        let record = self.owner_of(container).and_then(|owner| attached.get(&owner)?.record.as_ref());
        record.iter().flat_map(|record| &record.networks).map(Network::to_wire).collect()
    }

    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        let is_attached = self.0.attached.borrow().contains_key(container);
        if is_attached { self.clone().detach(container.clone()).boxed_local() } else { done(()) }
    }
}

/// Over all interfaces but the loopback.
fn traffic(pid: u32) -> Result<ResourceStatistics> {
    let interfaces = procfs::process::Process::new(pid.cast_signed()).and_then(|process| process.dev_status());
    let interfaces = interfaces.map_err(io::Error::other).map_err(crate::error::cannot("read the interfaces"))?;
    let sum = |figure: fn(&procfs::net::DeviceStatus) -> u64| {
        Some(interfaces.values().filter(|interface| interface.name != "lo").map(figure).sum())
    };
    Ok(ResourceStatistics {
        net_rx_bytes: sum(|it| it.recv_bytes),
        net_rx_packets: sum(|it| it.recv_packets),
        net_rx_errors: sum(|it| it.recv_errs),
        net_rx_dropped: sum(|it| it.recv_drop),
        net_tx_bytes: sum(|it| it.sent_bytes),
        net_tx_packets: sum(|it| it.sent_packets),
        net_tx_errors: sum(|it| it.sent_errs),
        net_tx_dropped: sum(|it| it.sent_drop),
        ..ResourceStatistics::default()
    })
}

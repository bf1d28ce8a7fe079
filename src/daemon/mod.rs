//! From settings to running actors on a real host.

mod disks;
mod docker;
mod election;
mod endpoint;
mod fetching;
mod following;
mod gpus;
pub mod guest;
mod host;
mod images;
mod instrumented;
mod isolation;
mod links;
mod lock;
pub mod logging;
mod master_flags;
mod memory;
mod prober;
mod readiness;
mod sandboxes;
mod storage;
pub mod store;
pub mod write_ahead;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use agent::collector::{self, Collector};
use agent::{Agent, AgentError, Halted};
use containerizer::supervisor::{Folders, Supervisors};
use isolator::Isolators;
use process::link::Dialer;
use process::store::{MemoryStore, Records, Store};
use protocol::link::{ToAgent, ToMaster};
use registrar::{RegistryError, zookeeper};
use tokio::signal::unix::{SignalKind, signal};

pub use self::docker::{DockerFlags, parse_socket};
pub use self::election::{ElectionFlags, Office, REGISTRY_FILE, Tenure, parse_session_timeout};
pub use self::endpoint::{Endpoint, Listening};
pub use self::fetching::FetcherFlags;
pub use self::following::LeaderDialer;
pub use self::host::detect_resources;
pub use self::images::{ImageFlags, RegistryFlags};
pub use self::instrumented::{Instrumented, TraceFlags, flush_spans};
pub use self::isolation::{IsolationError, IsolationFlags};
pub use self::lock::WorkDirLock;
pub use self::master_flags::{MasterFlags, parse_weights};
pub use self::readiness::announce_readiness;
pub use self::sandboxes::SandboxFlags;
pub use self::storage::read_pools;
use self::store::StoreError;
use self::write_ahead::LoggedStore;
use crate::api::{AgentApi, MasterApi};

/// In the work dir of an agent.
pub const CHECKPOINTS_FILE: &str = "meta/agent.redb";

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Registry(#[from] RegistryError),
    #[error(transparent)]
    Overdue(#[from] registrar::Overdue),
    #[error("--zk: {0}")]
    ZooKeeperUrl(#[from] zookeeper::UrlError),
    #[error("--quorum is required with --zk")]
    NoQuorum,
    #[error(transparent)]
    Election(#[from] zookeeper::Error),
    #[error("this master is no longer the leader: {0}")]
    Deposed(zookeeper::Error),
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error(transparent)]
    Images(#[from] images::ImagesError),
    #[error(transparent)]
    Isolation(#[from] IsolationError),
    #[error("{0} was written by Apache Mesos; give mesolith a work dir of its own")]
    ForeignWorkDir(PathBuf),
    #[error("{0} is in use by another daemon; two cannot share a work dir")]
    SharedWorkDir(PathBuf),
}

/// For `map_err`: says what could not be done.
pub fn cannot<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> DaemonError {
    move |cause| DaemonError::Io { action: action.into(), cause: cause.into() }
}

/// Runs `main` on this thread, with the real clock. A panic in any actor ends the process, which would otherwise go on
/// without that actor; what is durable then brings it back.
pub fn run<T, E: From<DaemonError>>(main: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        instrumented::write_last_words();
        std::process::abort();
    }));
    containerizer::supervisor::raise_descriptor_limit();
    process::runtime::run_real(main).map_err(cannot("start the runtime"))?
}

/// Resolves at SIGTERM, SIGINT or, unless `nohup` has had it ignored, SIGHUP, which from this call on no longer end the process.
pub fn stop_requested() -> Result<impl Future<Output = ()>, DaemonError> {
    let listen = |kind| signal(kind).map_err(cannot("listen for signals"));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let hang_up = hang_up()?;
    Ok(async move {
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = hang_up => {}
        }
    })
}

/// Resolves at SIGUSR1, which from this call on no longer ends the process.
pub fn retirement_requested() -> Result<impl Future<Output = ()>, DaemonError> {
    let mut listener = signal(SignalKind::user_defined1()).map_err(cannot("listen for signals"))?;
    Ok(async move { _ = listener.recv().await })
}

/// Listening for a signal would undo `nohup`, so one that is ignored never comes.
pub fn hang_up() -> Result<impl Future<Output = ()>, DaemonError> {
    let is_ignored =
        procfs::process::Process::myself().and_then(|this| this.status()).is_ok_and(|status| status.sigign & 1 != 0);
    let listener =
        (!is_ignored).then(|| signal(SignalKind::hangup())).transpose().map_err(cannot("listen for signals"))?;
    Ok(async move {
        match listener {
            Some(mut listener) => drop(listener.recv().await),
            None => std::future::pending().await,
        }
    })
}

/// Makes the work dir, and returns its absolute path.
pub fn prepare_work_dir(path: &Path) -> Result<PathBuf, DaemonError> {
    let path = std::fs::create_dir_all(path)
        .and_then(|()| path.canonicalize())
        .map_err(cannot(format!("use the work dir {}", path.display())))?;
    refuse_foreign(&path).map(|()| path)
}

pub fn refuse_foreign(work_dir: &Path) -> Result<(), DaemonError> {
    let is_foreign = ["replicated_log", "meta/slaves"].iter().any(|mark| work_dir.join(mark).exists());
    if is_foreign { Err(DaemonError::ForeignWorkDir(work_dir.to_owned())) } else { Ok(()) }
}

/// The store that was opened, or if none was, one that lasts as long as the process.
fn or_in_memory(
    opened: Option<Result<(impl Store + 'static, Records), StoreError>>,
) -> Result<(Rc<dyn Store>, Records), DaemonError> {
    Ok(match opened.transpose()? {
        Some((store, records)) => (Rc::new(store), records),
        None => (Rc::new(MemoryStore::default()), Records::new()),
    })
}

pub fn start_master(
    daemon: &Instrumented,
    config: master::Config,
    office: &Office,
) -> Result<(MasterApi, Tenure), DaemonError> {
    office.work_dir.iter().for_each(|folder| daemon.record_a_panic_in(folder));
    let tenure = office.start(&daemon.node, config)?;
    let mut api = MasterApi::new(tenure.actors.clone(), Some(daemon.instruments.clone()));
    api.leadership = tenure.leadership();
    process::detach(memory::keep_releasing());
    Ok((api, tenure))
}

/// How an agent sits on its host.
pub struct AgentSite {
    pub runtime_dir: PathBuf,
    pub isolation: IsolationFlags,
    pub docker: DockerFlags,
    pub fetcher: FetcherFlags,
    pub images: ImageFlags,
    pub provider_config_dir: Option<PathBuf>,
    /// `None` keeps every sandbox.
    pub collection: Option<collector::Config>,
    /// Whether checkpoints are kept. They are of no use to an agent that will never be restarted.
    pub is_durable: bool,
    pub master: Rc<dyn Dialer<ToMaster, ToAgent>>,
}

pub fn start_agent(
    daemon: &Instrumented,
    mut config: agent::Config,
    site: AgentSite,
) -> Result<(AgentApi, Halted), DaemonError> {
    site.isolation.select(site.docker.is_enabled())?;
    let work_dir = config.work_dir.clone();
    config.boot_id =
        procfs::sys::kernel::random::boot_id().map_err(io::Error::other).map_err(cannot("read the boot id"))?;
    config.containerizer.is_restartable = site.is_durable;
    config.docker_stop_timeout = site.docker.docker_stop_timeout;
    let pools =
        site.provider_config_dir.map(|folder| storage::read_pools(&folder, &work_dir)).transpose()?.unwrap_or_default();
    config.providers = pools.iter().map(|pool| (pool.info.clone(), pool.raw.clone())).collect();
    let (store, checkpoints) =
        or_in_memory(site.is_durable.then(|| LoggedStore::open(work_dir.join(CHECKPOINTS_FILE), agent::FORMATS)))?;
    // Agents may be given one runtime dir between them, and must not take each other's containers for orphans.
    let own_name = work_dir.to_string_lossy().replace('%', "%25").replace('/', "%2F");
    let runtime = if site.runtime_dir.starts_with(&work_dir) {
        site.runtime_dir.join("containers")
    } else {
        site.runtime_dir.join(own_name)
    };
    let (Isolators { all: isolators, leashes }, shared) =
        site.isolation.start(&daemon.node, &work_dir, &config.resources)?;
    let docker = site.docker.start(&work_dir, !site.is_durable, &shared, &site.images)?;
    // This path still works after an upgrade has replaced the file.
    let launcher =
        Supervisors::new("/proc/self/exe".into(), Folders { runtime, exits: work_dir.join("meta/exits") }, leashes);
    let fetcher = site.fetcher.start(&work_dir)?;
    let fetches = fetcher.statistics();
    let (root_filesystems, images) = site.images.start(&work_dir, site.fetcher.fetcher_stall_timeout)?;
    let containerizer = containerizer::Parts {
        launcher: Rc::new(launcher.map_err(cannot("start the launcher"))?),
        fetcher: Rc::new(fetcher),
        premises: Rc::new(containerizer::premises::LocalPremises),
        isolators,
        root_filesystems,
        docker,
    };
    let disk = Rc::new(sandboxes::WorkDir(work_dir.clone()));
    let parts = agent::Parts {
        collector: site.collection.map(|config| Collector::spawn(&daemon.node, config, disk)),
        master: site.master,
        sandboxes: Rc::new(sandboxes::OnDisk),
        disks: Rc::new(disks::LocalDisks(pools)),
        prober: Rc::new(prober::OnLoopback),
        containerizer,
        store,
        checkpoints,
    };
    let (actors, halted) = Agent::spawn(&daemon.node, config, parts)?;
    daemon.record_a_panic_in(&work_dir);
    process::detach(memory::keep_releasing());
    Ok((AgentApi::new(actors, work_dir, daemon.instruments.clone(), fetches, images), halted))
}

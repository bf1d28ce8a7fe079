//! A whole cluster in this process, as a guest on its host: it needs no root, and leaves nothing behind.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all, ready};
use process::link::{self, Dialer, Link};
use process::time;
use protocol::Role;
use protocol::authorization::Caller;
use protocol::link::{ToAgent, ToMaster};
use protocol::resources::Resource;
use tempfile::TempDir;

use super::{
    AgentSite, DaemonError, DockerFlags, FetcherFlags, ImageFlags, Instrumented, IsolationFlags, Office, TraceFlags,
    cannot, detect_resources, flush_spans, prepare_work_dir, start_agent, start_master,
};
use crate::api::{AgentApi, MasterApi};

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Guest {
    folder: TempDir,
    flags: TraceFlags,
    /// Agents that are added once this is set run their tasks in images, which needs root.
    pub images: Option<ImageFlags>,
    pub docker: DockerFlags,
    isolations: Vec<IsolationFlags>,
    pub master: MasterApi,
    pub agents: Vec<AgentApi>,
}

impl Guest {
    pub fn start(address: SocketAddr, flags: TraceFlags) -> Result<Self, DaemonError> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("mesolith-")
            .permissions(private)
            .tempdir()
            .map_err(cannot("make a temporary folder"))?;
        let daemon = Instrumented::new("master", flags)?;
        daemon.record_a_panic_in(folder.path());
        let (master, _) =
            start_master(&daemon, master::Config { address, ..master::Config::default() }, &Office::default())?;
        Ok(Self {
            folder,
            flags,
            images: None,
            docker: DockerFlags::default(),
            isolations: Vec::new(),
            master,
            agents: Vec::new(),
        })
    }

    /// Its tasks run as our own user, whichever they name, and do not outlive it.
    pub fn add_agent(&mut self, address: SocketAddr, declared: Vec<Resource>) -> Result<AgentApi, DaemonError> {
        let name = format!("agent{}", self.agents.len());
        let work_dir = prepare_work_dir(&self.folder.path().join(&name))?;
        let cgroups_root = format!("{}-{name}", self.folder().file_name().unwrap_or_default().display());
        // The host's PATH means nothing in an image, which brings its own.
        let (isolators, path) = match self.images {
            _ if self.docker.is_enabled() => (["posix/cpu", "posix/mem"], None),
            Some(_) => (["filesystem/linux", "docker/runtime"], None),
            None => (["posix/cpu", "posix/mem"], std::env::var("PATH").ok()),
        };
        let isolation = IsolationFlags::for_guest(&isolators, cgroups_root.into());
        self.isolations.push(isolation.clone());
        let site = AgentSite {
            runtime_dir: work_dir.join("run"),
            isolation,
            docker: self.docker.clone(),
            fetcher: FetcherFlags::default(),
            images: self.images.clone().unwrap_or_default(),
            provider_config_dir: None,
            collection: None,
            is_durable: false,
            master: Rc::new(InProcess(self.master.clone())),
        };
        let config = agent::Config {
            address,
            resources: detect_resources(declared, &Role::DEFAULT, &work_dir)?,
            work_dir,
            switch_user: false,
            environment: path.into_iter().map(|path| ("PATH".to_owned(), path)).collect(),
            recovery_timeout: Duration::ZERO,
            // Downloads may be large, a stall fails them anyway, and whoever waits can press Ctrl-C.
            launch_timeout: time::FOREVER,
            ..agent::Config::default()
        };
        let (api, _) = start_agent(&Instrumented::new(&name, self.flags)?, config, site)?;
        self.agents.push(api.clone());
        Ok(api)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Kills whatever still runs, and removes the folder.
    pub async fn stop(self) -> Result<(), DaemonError> {
        let stopped = join_all(self.agents.iter().map(|api| api.actors.agent.ask(agent::Shutdown)));
        if time::within(SHUTDOWN_TIMEOUT, stopped).await.is_err() {
            tracing::error!("some tasks have not ended after {SHUTDOWN_TIMEOUT:?}");
        }
        join_all(self.agents.iter().map(|api| &api.instruments).chain(&self.master.instruments).map(flush_spans)).await;
        for error in self.isolations.iter().filter_map(|isolation| isolation.remove_root_cgroup().err()) {
            tracing::error!("{error}");
        }
        let action = format!("remove {}", self.folder().display());
        make_removable(self.folder());
        self.folder.close().map_err(cannot(action))
    }
}

/// Tasks leave read-only folders behind, which only root could empty as they are.
fn make_removable(folder: &Path) {
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    let folders = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.for_each(|entry| make_removable(&entry.path()));
}

struct InProcess(MasterApi);

impl Dialer<ToMaster, ToAgent> for InProcess {
    fn dial(&self) -> LocalBoxFuture<'static, io::Result<Link<ToMaster, ToAgent>>> {
        let (near, far) = link::pair();
        ready(self.0.connect_agent(&Caller::default(), far).map(|()| near).map_err(io::Error::other)).boxed_local()
    }
}

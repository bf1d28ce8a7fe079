//! The real engine, through its API on a Unix socket.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, ContainerSummary, ExecConfig};
use bollard::query_parameters::{
    CreateContainerOptions, CreateImageOptions, ListContainersOptions, RemoveContainerOptions,
};
use futures::{FutureExt, StreamExt, stream};
use isolator::Subject;
use isolator::gpu::{Device, Inventory};
use isolator::settings::DefaultDns;
use process::blocking;
use process::time::{self, Backoff};
use protocol::ContainerId;
use protocol::v1::ResourceStatistics;
use provisioner::{Credentials, Reference};
use serde_json::Value;
use transfer::web::root_cause;

use super::inspection::{self, checked_pid, id_in, name_of};
use super::limits::{self, Capacity};
use super::records::Records;
use super::spec::{Creation, OWNER_LABEL, assignments};
use super::{Call, Engine, EngineError, Inspection, Remembered, Remote, Target, UNSEEN};
use crate::host::{Program, Streams};
use crate::premises::at_path;

const NOT_FOUND: u16 = 404;
/// The container is not running, or is being removed.
const CONFLICT: u16 = 409;
const LOOK_AGAIN: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(200));
/// A pull says nothing while the engine waits for a registry, or syncs a layer.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
const REMOVALS_AT_ONCE: usize = 8;
const LONGEST_LOGIN_FILE: u64 = 1 << 20;

#[derive(Default)]
pub struct Settings {
    pub socket: PathBuf,
    pub timeout: Duration,
    /// The folder for the agent's record of its containers.
    pub records: PathBuf,
    /// What tells this agent from others on its host.
    pub owner: String,
    /// The engine removes each container as soon as it has ended.
    pub is_guest: bool,
    pub sandbox_directory: PathBuf,
    pub has_cpu_quotas: bool,
    pub default_dns: DefaultDns,
    pub credentials: Credentials,
    pub gpus: Option<Arc<Inventory>>,
}

pub struct Client(Rc<Shared>);

struct Shared {
    settings: Settings,
    capacity: Capacity,
    records: Records,
    /// For descriptions, which frameworks are given whole. bollard keeps only the fields of the latest engine.
    http: reqwest::Client,
}

impl From<Error> for EngineError {
    fn from(error: Error) -> Self {
        match error {
            Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
                Self::Refused(message.trim().to_owned())
            }
            other => Self::Silent(root_cause(&other)),
        }
    }
}

fn status_of<T>(answer: &Result<T, Error>) -> Option<u16> {
    let Err(Error::DockerResponseServerError { status_code, .. }) = answer else { return None };
    Some(*status_code)
}

fn invalid(cause: impl ToString) -> EngineError {
    EngineError::Invalid(cause.to_string())
}

impl Client {
    /// The engine need not be there yet.
    pub fn new(settings: Settings) -> io::Result<Self> {
        let http = transfer::web::direct_client().unix_socket(settings.socket.clone()).pool_max_idle_per_host(0);
        let capacity = Capacity {
            cpus: std::thread::available_parallelism()?.get() as f64,
            bytes: nix::sys::sysinfo::sysinfo()?.ram_total(),
        };
        let (records, http) = (Records(settings.records.clone()), http.build().map_err(io::Error::other)?);
        Ok(Self(Rc::new(Shared { settings, capacity, records, http })))
    }

    fn call<T>(&self, work: impl AsyncFnOnce(&Shared) -> Result<T, EngineError> + 'static) -> Call<T> {
        let shared = self.0.clone();
        async move { work(&shared).await }.boxed_local()
    }
}

impl Shared {
    /// It holds no connection, so an engine that has restarted is simply found again.
    fn api(&self) -> Result<bollard::Docker, EngineError> {
        let socket = self.settings.socket.to_string_lossy();
        Ok(bollard::Docker::connect_with_unix(&socket, LONGEST_SILENCE.as_secs(), bollard::API_DEFAULT_VERSION)?)
    }

    async fn record<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Records) -> io::Result<T> + Send + 'static,
    ) -> Result<T, EngineError> {
        let records = self.records.clone();
        Ok(blocking(move || work(&records)).await?)
    }

    fn remote(&self, target: Target) -> Remote {
        Remote { socket: self.settings.socket.clone(), target, timeout: self.settings.timeout }
    }

    /// `None` if there is no such container or image.
    async fn describe(&self, kind: &str, name: &str) -> Result<Option<Value>, EngineError> {
        let silent = |error: reqwest::Error| {
            EngineError::Silent(format!("{}: {}", self.settings.socket.display(), root_cause(&error)))
        };
        let request = self.http.get(format!("http://docker/{kind}/{name}/json")).timeout(self.settings.timeout);
        let answer = request.send().await.map_err(silent)?;
        let (status, body) = (answer.status(), answer.bytes().await.map_err(silent)?);
        let unclear = || format!("the Docker engine gave no description of {name} ({status})");
        match serde_json::from_slice::<Value>(&body) {
            _ if status == NOT_FOUND => Ok(None),
            Ok(described) if status.is_success() => Ok(Some(described)),
            Ok(refusal) => Err(EngineError::Refused(refusal["message"].as_str().map_or_else(unclear, str::to_owned))),
            Err(_) => Err(EngineError::Refused(unclear())),
        }
    }

    async fn pull(&self, image: &Reference, sandbox: PathBuf) -> Result<(), EngineError> {
        let fetched = blocking(move || logins_in(&sandbox)).await?;
        let login = fetched.as_ref().unwrap_or(&self.settings.credentials).for_image(image);
        let credentials = login.map(|(server, login)| DockerCredentials {
            username: Some(login.user),
            password: Some(login.password),
            serveraddress: Some(server),
            ..DockerCredentials::default()
        });
        let options = CreateImageOptions { from_image: Some(image.to_string()), ..CreateImageOptions::default() };
        let mut progress = std::pin::pin!(self.api()?.create_image(Some(options), None, credentials));
        let stalled = |late: time::TimedOut| EngineError::Silent(late.to_string());
        while time::within(LONGEST_SILENCE, progress.next()).await.map_err(stalled)?.transpose()?.is_some() {}
        Ok(())
    }

    /// Extends the search paths that the container would have, so that the driver's files are found.
    async fn lead_to_driver(
        &self,
        request: &mut ContainerCreateBody,
        inventory: &Inventory,
    ) -> Result<(), EngineError> {
        let image = self.describe("images", request.image.as_deref().unwrap_or_default()).await?.unwrap_or_default();
        let of_image = image["Config"]["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let all = of_image.chain(request.env.iter().flatten().map(String::as_str)).filter_map(|it| it.split_once('='));
        let mut all: BTreeMap<_, _> = all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        all.extend(inventory.driver.variables(&all));
        request.env = Some(assignments(&all));
        Ok(())
    }

    async fn remove(&self, name: &str) -> Result<(), EngineError> {
        let (options, mut backoff) = (RemoveContainerOptions { v: true, force: true, link: false }, LOOK_AGAIN);
        loop {
            let answer = self.api()?.remove_container(name, Some(options.clone())).await;
            match status_of(&answer) {
                Some(NOT_FOUND) => return Ok(()),
                Some(CONFLICT) => time::sleep(backoff.next_delay()).await,
                _ => return Ok(answer?),
            }
        }
    }

    /// The engine's id of a container that bears one of Mesos's names, and that no agent lays claim to.
    fn orphan(&self, ContainerSummary { id, names, labels, .. }: ContainerSummary) -> Option<(String, ContainerId)> {
        let owner = labels.as_ref().and_then(|labels| labels.get(OWNER_LABEL));
        let named = names?.iter().find_map(|name| id_in(name));
        id.zip(named).filter(|_| owner.is_none_or(|owner| *owner == self.settings.owner))
    }
}

/// As in Mesos, logins among a task's files count in place of the agent's.
fn logins_in(sandbox: &Path) -> Result<Option<Credentials>, EngineError> {
    let places = [".docker/config.json", ".dockercfg"].map(|name| sandbox.join(name));
    let Some(path) = places.iter().find(|path| path.is_file()) else { return Ok(None) };
    let mut json = Vec::new();
    File::open(path).and_then(|file| file.take(LONGEST_LOGIN_FILE).read_to_end(&mut json)).map_err(at_path(path))?;
    Credentials::parse(&json).map(Some).map_err(|error| invalid(format!("{}: {error}", path.display())))
}

impl Engine for Client {
    fn recover(&self) -> Call<Vec<Remembered>> {
        self.call(async |this| this.record(Records::all).await)
    }

    /// A container's record is written before it is created, so one that is launched meanwhile is safe.
    fn sweep(&self) -> Call<()> {
        self.call(async |this| {
            let filters = Some([("name".to_owned(), vec!["mesos-".to_owned()])].into());
            let options = ListContainersOptions { all: true, filters, ..ListContainersOptions::default() };
            let found = this.api()?.list_containers(Some(options)).await?.into_iter().filter_map(|it| this.orphan(it));
            let removals = stream::iter(found).map(async |(engines_id, id): (String, ContainerId)| {
                let is_live = this.record(move |records| Ok(records.is_live(&id))).await?;
                if is_live { Ok(()) } else { this.remove(&engines_id).await }
            });
            removals.buffer_unordered(REMOVALS_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
        })
    }

    fn pull(&self, container: &Subject) -> Call<()> {
        let docker = container.info.as_ref().and_then(|info| info.docker.clone()).unwrap_or_default();
        let sandbox = container.sandbox.clone();
        self.call(async move |this| {
            // What parses is safe in a URL.
            let image: Reference = docker.image.parse().map_err(invalid)?;
            // It is asked even if the pull is forced, which finds out soon whether the engine answers at all.
            let is_there = this.describe("images", &docker.image).await?.is_some();
            if is_there && !docker.force_pull_image() { Ok(()) } else { this.pull(&image, sandbox).await }
        })
    }

    fn create(&self, container: &Subject, program: &Program, gpus: &[Device]) -> Call<Remote> {
        let Shared { settings, capacity, .. } = &*self.0;
        let request = Creation { container, program, gpus, settings, capacity: *capacity }.request();
        let (id, inventory) = (container.id.clone(), settings.gpus.clone().filter(|_| !gpus.is_empty()));
        self.call(async move |this| {
            let mut request = serde_json::from_value(request.map_err(invalid)?).map_err(invalid)?;
            if let Some(inventory) = inventory {
                this.lead_to_driver(&mut request, &inventory).await?;
            }
            let options = CreateContainerOptions { name: Some(name_of(&id)), ..CreateContainerOptions::default() };
            this.record(move |records| records.note(&id, Vec::new())).await?;
            Ok(this.remote(Target::Container(this.api()?.create_container(Some(options), request).await?.id)))
        })
    }

    fn start(&self, id: &ContainerId) -> Call<()> {
        let name = name_of(id);
        self.call(async move |this| Ok(this.api()?.start_container(&name, None).await?))
    }

    fn inspect(&self, container: &Subject, hidden: Vec<String>) -> Call<Inspection> {
        let (id, asked) =
            (container.id.clone(), container.info.as_ref().and_then(|it| it.network_infos.first().cloned()));
        self.call(async move |this| {
            // One that removes itself may have done so already.
            let Some(described) = this.describe("containers", &name_of(&id)).await? else {
                return Ok(Inspection { pid: UNSEEN, ..Inspection::default() });
            };
            let networks = inspection::networks(&described, asked.as_ref());
            this.record(move |records| {
                if !networks.is_empty() {
                    records.note(&id, networks.clone())?;
                }
                let pid = checked_pid(described["State"]["Pid"].as_i64(), described["Id"].as_str().unwrap_or_default());
                Ok(Inspection { pid, networks, description: Some(inspection::description(described, &hidden)) })
            })
            .await
        })
    }

    fn create_command(&self, id: &ContainerId, program: &Program, user: Option<String>) -> Call<Remote> {
        let Program { path, arguments, defaults, environment, terminal, streams, .. } = program;
        let request = ExecConfig {
            cmd: Some([path].into_iter().chain(arguments.iter().skip(1)).cloned().collect()),
            env: Some(assignments(&defaults.clone().into_iter().chain(environment.clone()).collect())),
            user,
            tty: Some(terminal.is_some()),
            attach_stdin: Some(*streams == Streams::Session),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let name = name_of(&id.top());
        self.call(async move |this| Ok(this.remote(Target::Command(this.api()?.create_exec(&name, request).await?.id))))
    }

    /// The engine answers a start before there is a process.
    fn pid_of_command(&self, _: &ContainerId, command: &Remote) -> Call<u32> {
        let (Target::Command(id) | Target::Container(id)) = command.target.clone();
        self.call(async move |this| {
            let mut backoff = LOOK_AGAIN;
            loop {
                let found = this.api()?.inspect_exec(&id).await?;
                if found.pid > Some(0) || found.running != Some(true) && found.exit_code.is_some() {
                    return Ok(blocking(move || checked_pid(found.pid, &found.container_id.unwrap_or_default())).await);
                }
                time::sleep(backoff.next_delay()).await;
            }
        })
    }

    fn update(&self, container: &Subject) -> Call<()> {
        let (name, container) = (name_of(&container.id), container.clone());
        self.call(async move |this| {
            let described = this.describe("containers", &name).await?;
            // Its end is on its way, and says more.
            let Some(described) = described.filter(|it| it["State"]["Running"] == true) else { return Ok(()) };
            let update = limits::update(&container, &described, &this.settings, this.capacity).map_err(invalid)?;
            let update = serde_json::from_value(update).map_err(invalid)?;
            Ok(this.api()?.update_container(&name, update).await?)
        })
    }

    fn usage(&self, container: &Subject, pid: u32) -> Call<ResourceStatistics> {
        let Shared { settings, capacity, .. } = &*self.0;
        let ResourceStatistics { cpus_limit, cpus_soft_limit, mem_limit_bytes, mem_soft_limit_bytes, .. } =
            limits::allowance(container, settings, *capacity);
        let with_throttling = settings.has_cpu_quotas;
        let measure = move || {
            let used = isolator::measure_by_pid(Path::new("/proc"), pid, with_throttling).map_err(io::Error::from)?;
            Ok(ResourceStatistics { cpus_limit, cpus_soft_limit, mem_limit_bytes, mem_soft_limit_bytes, ..used })
        };
        blocking(measure).boxed_local()
    }

    /// The engine answers once the container has ended.
    fn kill(&self, id: &ContainerId) -> Call<()> {
        let name = name_of(id);
        self.call(async move |this| {
            let answer = this.api()?.kill_container(&name, None).await;
            if status_of(&answer).is_none() {
                return Ok(answer?);
            }
            // It may have ended by itself, for which engines have different answers.
            match this.describe("containers", &name).await {
                Ok(described) if described.as_ref().is_none_or(|it| it["State"]["Running"] == false) => Ok(()),
                _ => Ok(answer?),
            }
        })
    }

    fn retire(&self, id: &ContainerId) -> Call<()> {
        let id = id.clone();
        self.call(async |this| this.record(move |records| records.retire(&id)).await)
    }

    fn remove(&self, id: &ContainerId) -> Call<()> {
        let id = id.clone();
        self.call(async |this| {
            this.remove(&name_of(&id)).await?;
            this.record(move |records| records.erase(&id)).await
        })
    }
}

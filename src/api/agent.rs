//! The agent's operator API.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use agent::snapshot::{GetInfo, GetMetrics, GetSnapshot};
use containerizer::messages::Usage;
use futures::future::join_all;
use process::Set;
use protocol::authorization::{Action, Caller};
use protocol::metrics::Metrics;
use protocol::v1::agent::response::{self, Type as Answered, get_containers::Container};
use protocol::v1::agent::{Call, Response, call::Type};

use super::agent_sight::{AgentSight, user_of};
use super::files::SandboxFile;
use super::images::ImageStore;
use super::{
    Answer, ApiError, Daemon, Rule, Settings, agent_views as views, metrics, required, verbosity, version_info,
};
use crate::trace::{Instruments, Query, Recording};

#[derive(Clone)]
pub struct AgentApi {
    pub actors: agent::Actors,
    pub instruments: Instruments,
    pub(super) work_dir: PathBuf,
    fetches: Arc<fetcher::Statistics>,
    pub(super) images: Option<ImageStore>,
    pub settings: Arc<Settings>,
}

impl AgentApi {
    pub fn new(
        actors: agent::Actors,
        work_dir: PathBuf,
        instruments: Instruments,
        fetches: Arc<fetcher::Statistics>,
        images: Option<ImageStore>,
    ) -> Self {
        Self { actors, instruments, work_dir, fetches, images, settings: Arc::default() }
    }

    /// The agent, as the caller may see it.
    pub async fn sight(&self, caller: &Caller) -> Result<Answer<AgentSight>, ApiError> {
        let (snapshot, approver) = (self.actors.agent.ask(GetSnapshot).await?, self.approver(caller));
        Ok(Answer::work(|| Ok(AgentSight::new(snapshot, approver))))
    }

    /// The running containers that the caller may view, with what they use.
    pub async fn containers(&self, caller: &Caller) -> Result<Vec<Container>, ApiError> {
        let (mut executors, approver) = (self.actors.agent.ask(GetSnapshot).await?.executors, self.approver(caller));
        executors.retain(|view| approver.may_on(Action::ViewContainer, user_of(view)));
        let usages =
            join_all(executors.iter().map(|view| self.actors.containerizer.ask(Usage(view.container.clone())))).await;
        Ok(executors
            .iter()
            .zip(usages)
            .filter_map(|(view, usage)| Some(views::container(view, usage.ok()??)))
            .collect())
    }

    /// The calls that only ask.
    pub async fn operate(&self, caller: &Caller, call: Call) -> Result<Answer<Response>, ApiError> {
        let (kind, approver) = (call.r#type(), self.approver(caller));
        Rule::of_agent_call(kind).check(&approver)?;
        let mut reply =
            Response { r#type: Answered::from_str_name(kind.as_str_name()).map(Into::into), ..Response::default() };
        match kind {
            Type::Unknown => return Err(ApiError::Missing("type")),
            Type::GetHealth => reply.get_health = Some(response::GetHealth { healthy: true }),
            Type::GetVersion => reply.get_version = Some(response::GetVersion { version_info: version_info() }),
            Type::GetMetrics => {
                required(call.get_metrics, "get_metrics")?;
                let listed = self.metrics(caller).await?.map(metrics::list);
                return Ok(listed
                    .map(move |metrics| Response { get_metrics: Some(response::GetMetrics { metrics }), ..reply }));
            }
            Type::GetFlags => reply.get_flags = Some(response::GetFlags { flags: self.settings.flag_list() }),
            Type::GetLoggingLevel => {
                reply.get_logging_level = Some(response::GetLoggingLevel { level: verbosity::level() })
            }
            Type::GetAgent => {
                let agent::snapshot::Snapshot { info, drain, .. } = self.actors.agent.ask(GetSnapshot).await?;
                reply.get_agent = Some(response::GetAgent {
                    agent_info: Some(approver.visible_info(&info)),
                    drain_config: drain.map(|drain| drain.config),
                    estimated_drain_start_time: drain.map(|drain| drain.started.into()),
                });
            }
            Type::GetContainers => {
                let mut containers = self.containers(caller).await?;
                containers.extend(self.other_containers(caller, call.get_containers.unwrap_or_default()).await?);
                reply.get_containers = Some(response::GetContainers { containers });
            }
            Type::GetFrameworks
            | Type::GetExecutors
            | Type::GetTasks
            | Type::GetState
            | Type::GetOperations
            | Type::GetResourceProviders => {
                let sight = self.sight(caller).await?;
                return Ok(sight.map(move |sight| Response { r#type: reply.r#type, ..views::respond(kind, &sight) }));
            }
            Type::ListFiles => {
                let folder = self.file(caller, &required(call.list_files, "list_files")?.path).await?;
                return Ok(Answer::work(move || {
                    Ok(Response { list_files: Some(response::ListFiles { file_infos: folder.list()? }), ..reply })
                }));
            }
            Type::ReadFile => {
                let read = required(call.read_file, "read_file")?;
                let file = self.file(caller, &read.path).await?;
                return Ok(Answer::work(move || {
                    Ok(Response { read_file: Some(file.read(read.offset, read.length)?), ..reply })
                }));
            }
            other => return Err(ApiError::Unsupported(other.as_str_name())),
        }
        Ok(Answer::Ready(reply))
    }
}

impl Daemon for AgentApi {
    const LOG: &str = "/slave/log";

    fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    fn instruments(&self) -> Result<&Instruments, ApiError> {
        Ok(&self.instruments)
    }

    async fn metrics(&self, _: &Caller) -> Result<Answer<Metrics>, ApiError> {
        let mut metrics = self.actors.agent.ask(GetMetrics).await?;
        self.fetches.add_to(&mut metrics);
        self.add_leak_metrics(&mut metrics).await?;
        if let Some(collector) = &self.actors.collector {
            metrics.0.extend(collector.ask(agent::collector::GetMetrics).await?.0);
        }
        metrics.0.extend(metrics::of_process(&self.instruments).0);
        Ok(Answer::Ready(metrics))
    }

    async fn trace(&self, caller: &Caller, query: Query) -> Result<Answer<Recording>, ApiError> {
        let recording = self.instruments.recording(query);
        if self.approver(caller).sees_all_work() {
            return Ok(Answer::work(|| Ok(recording())));
        }
        Ok(self.sight(caller).await?.map(|AgentSight { snapshot, .. }| {
            let tasks = snapshot.runs.iter().chain(&snapshot.completed).map(|run| &run.task);
            recording()
                .only_about(&tasks.map(|task| (task.framework_id.as_str(), task.id.as_str())).collect::<Set<_>>())
        }))
    }

    async fn sandbox_file(&self, caller: &Caller, path: &str) -> Result<SandboxFile, ApiError> {
        let id = self.actors.agent.ask(GetInfo).await?.id;
        let file = id.and_then(|id| SandboxFile::locate(&self.work_dir.join("slaves").join(id.as_str()), path));
        let file = file.ok_or_else(|| ApiError::NotFound(format!("{path:?}")))?;
        self.check_sandbox(caller, &file).await.map(|()| file)
    }

    async fn sandboxes(&self, caller: &Caller) -> Result<BTreeMap<PathBuf, PathBuf>, ApiError> {
        self.sandbox_names(caller).await
    }
}

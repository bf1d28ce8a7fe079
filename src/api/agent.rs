//! The agent's operator API.

use std::path::PathBuf;
use std::sync::Arc;

use agent::snapshot::{GetInfo, GetMetrics, GetSnapshot};
use containerizer::messages::Usage;
use futures::future::join_all;
use protocol::authorization::{Action, Authorizer, Caller, PermitAll};
use protocol::metrics::Metrics;
use protocol::v1::agent::response::{self, Type as Answered, get_containers::Container};
use protocol::v1::agent::{Call, Response, call::Type};

use super::files::SandboxFile;
use super::images::ImageStore;
use super::{
    Answer, ApiError, Observable, agent_views as views, authorize, metric_list, required, version_info, with_counters,
};
use crate::trace::Instruments;

#[derive(Clone)]
pub struct AgentApi {
    pub actors: agent::Actors,
    pub instruments: Instruments,
    pub(super) work_dir: PathBuf,
    fetches: Arc<fetcher::Statistics>,
    pub(super) images: Option<ImageStore>,
    authorizer: Arc<dyn Authorizer>,
}

impl AgentApi {
    pub fn new(
        actors: agent::Actors,
        work_dir: PathBuf,
        instruments: Instruments,
        fetches: Arc<fetcher::Statistics>,
        images: Option<ImageStore>,
    ) -> Self {
        Self { actors, instruments, work_dir, fetches, images, authorizer: Arc::new(PermitAll) }
    }

    pub(super) fn authorize(&self, caller: &Caller, action: Action<'_>) -> Result<(), ApiError> {
        authorize(&*self.authorizer, caller, action)
    }

    pub async fn metrics(&self, caller: &Caller) -> Result<Metrics, ApiError> {
        self.authorize(caller, Action::ViewCluster)?;
        let mut metrics = self.actors.agent.ask(GetMetrics).await?;
        self.fetches.add_to(&mut metrics);
        self.add_leak_metrics(&mut metrics).await?;
        if let Some(collector) = &self.actors.collector {
            metrics.0.extend(collector.ask(agent::collector::GetMetrics).await?.0);
        }
        Ok(with_counters(metrics, Some(&self.instruments)))
    }

    /// The file at a path in a sandbox, given either in full or from `/frameworks` on.
    pub async fn file(&self, caller: &Caller, path: &str) -> Result<SandboxFile, ApiError> {
        self.authorize(caller, Action::AccessSandbox(path))?;
        let id = self.actors.agent.ask(GetInfo).await?.id;
        let file = id.and_then(|id| SandboxFile::locate(&self.work_dir.join("slaves").join(id.as_str()), path));
        file.ok_or_else(|| ApiError::NotFound(format!("{path:?}")))
    }

    /// The running containers, with what they use.
    pub async fn containers(&self, caller: &Caller) -> Result<Vec<Container>, ApiError> {
        self.authorize(caller, Action::ViewCluster)?;
        let executors = self.actors.agent.ask(GetSnapshot).await?.executors;
        let usages =
            join_all(executors.iter().map(|view| self.actors.containerizer.ask(Usage(view.container.clone())))).await;
        Ok(executors
            .iter()
            .zip(usages)
            .filter_map(|(view, usage)| Some(views::container(view, usage.ok()??)))
            .collect())
    }

    pub async fn state(&self, caller: &Caller) -> Result<Answer<serde_json::Value>, ApiError> {
        self.authorize(caller, Action::ViewCluster)?;
        let snapshot = self.actors.agent.ask(GetSnapshot).await?;
        Ok(Answer::work(move || Ok(super::agent_state::state(&snapshot))))
    }

    pub async fn operate(&self, caller: &Caller, call: Call) -> Result<Answer<Response>, ApiError> {
        self.authorize(caller, Action::ViewCluster)?;
        let kind = call.r#type();
        let mut reply =
            Response { r#type: Answered::from_str_name(kind.as_str_name()).map(Into::into), ..Response::default() };
        match kind {
            Type::Unknown => return Err(ApiError::Missing("type")),
            Type::GetHealth => reply.get_health = Some(response::GetHealth { healthy: true }),
            Type::GetVersion => reply.get_version = Some(response::GetVersion { version_info: version_info() }),
            Type::GetMetrics => {
                required(call.get_metrics, "get_metrics")?;
                reply.get_metrics = Some(response::GetMetrics { metrics: metric_list(self.metrics(caller).await?) });
            }
            Type::GetAgent => {
                let agent::snapshot::Snapshot { info, drain, .. } = self.actors.agent.ask(GetSnapshot).await?;
                reply.get_agent = Some(response::GetAgent {
                    agent_info: Some(info),
                    drain_config: drain.map(|drain| drain.config),
                    estimated_drain_start_time: drain.map(|drain| drain.started.into()),
                });
            }
            Type::GetContainers => {
                let mut containers = self.containers(caller).await?;
                containers.extend(self.other_containers(call.get_containers.unwrap_or_default()).await?);
                reply.get_containers = Some(response::GetContainers { containers });
            }
            Type::GetFrameworks
            | Type::GetExecutors
            | Type::GetTasks
            | Type::GetState
            | Type::GetOperations
            | Type::GetResourceProviders => {
                let snapshot = self.actors.agent.ask(GetSnapshot).await?;
                return Ok(Answer::work(move || {
                    Ok(Response { r#type: reply.r#type, ..views::respond(kind, &snapshot) })
                }));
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

impl Observable for AgentApi {
    fn instruments(&self, caller: &Caller) -> Result<&Instruments, ApiError> {
        self.authorize(caller, Action::ViewTraces).map(|()| &self.instruments)
    }
}

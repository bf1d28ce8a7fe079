//! The agent's operator API.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use agent::snapshot::{GetInfo, GetMetrics, GetSnapshot};
use containerizer::messages::Usage;
use futures::future::join_all;
use protocol::authorization::{Action, Caller};
use protocol::metrics::Metrics;
use protocol::v1::agent::response::{self, Type as Answered, get_containers::Container};
use protocol::v1::agent::{Call, Response, call, call::Type};
use protocol::{TaskKey, v1};

use super::agent_sight::{AgentSight, user_of};
use super::files::SandboxFile;
use super::images::ImageStore;
use super::sessions::ProcessOutput;
use super::{
    Answer, ApiError, Daemon, Rule, Settings, agent_views as views, metrics, required, verbosity, version_info,
};
use crate::trace::Instruments;

#[derive(Clone)]
pub struct AgentApi {
    pub actors: agent::Actors,
    pub instruments: Instruments,
    pub(super) work_dir: PathBuf,
    fetches: Arc<fetcher::Statistics>,
    pub(super) images: Option<ImageStore>,
    pub settings: Arc<Settings>,
}

/// What has come of an operator's call.
pub enum Handled {
    Done,
    /// The container to be launched is there already.
    Already,
    Answered(Box<Answer<Response>>),
    Output(ProcessOutput),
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

    #[expect(deprecated, reason = "executors still make the older calls")]
    pub async fn operate(&self, caller: &Caller, call: Call) -> Result<Handled, ApiError> {
        let kind = call.r#type();
        Rule::of_agent_call(kind).check(&self.approver(caller))?;
        let answered = |reply| Ok(Handled::Answered(Box::new(Answer::Ready(reply))));
        match kind {
            Type::LaunchContainer => {
                self.launch(caller, required(call.launch_container, "launch_container")?, false).await
            }
            Type::LaunchNestedContainer => {
                let call::LaunchNestedContainer { container_id, command, container } =
                    required(call.launch_nested_container, "launch_nested_container")?;
                let container_id = nested(container_id)?;
                let launch = call::LaunchContainer { container_id, command, container, ..Default::default() };
                self.launch(caller, launch, false).await
            }
            Type::LaunchNestedContainerSession => {
                let call::LaunchNestedContainerSession { container_id, command, container } =
                    required(call.launch_nested_container_session, "launch_nested_container_session")?;
                let container_id = nested(container_id)?;
                let launch = call::LaunchContainer { container_id, command, container, ..Default::default() };
                self.open_session(caller, launch).await
            }
            Type::AttachContainerOutput => {
                let id = required(call.attach_container_output, "attach_container_output")?.container_id;
                self.output_of(self.admit(caller, &id, Action::AttachOutput).await?).await.map(Handled::Output)
            }
            Type::WaitContainer => {
                let end = self.wait(caller, &required(call.wait_container, "wait_container")?.container_id).await?;
                answered(Response { wait_container: Some(end), ..response_to(kind) })
            }
            Type::WaitNestedContainer => {
                let id = nested(required(call.wait_nested_container, "wait_nested_container")?.container_id)?;
                let response::WaitContainer { exit_status, state, reason, limitation, message } =
                    self.wait(caller, &id).await?;
                let end = response::WaitNestedContainer { exit_status, state, reason, limitation, message };
                answered(Response { wait_nested_container: Some(end), ..response_to(kind) })
            }
            Type::KillContainer => {
                let kill = required(call.kill_container, "kill_container")?;
                self.kill(caller, &kill.container_id, kill.signal).await
            }
            Type::KillNestedContainer => {
                let kill = required(call.kill_nested_container, "kill_nested_container")?;
                self.kill(caller, &nested(kill.container_id)?, kill.signal).await
            }
            Type::RemoveContainer => {
                self.remove(caller, &required(call.remove_container, "remove_container")?.container_id).await
            }
            Type::RemoveNestedContainer => {
                let id = required(call.remove_nested_container, "remove_nested_container")?.container_id;
                self.remove(caller, &nested(id)?).await
            }
            Type::PruneImages => {
                self.prune_images(&call.prune_images.unwrap_or_default().excluded_images).await.map(|()| Handled::Done)
            }
            Type::SetLoggingLevel => {
                let set = required(call.set_logging_level, "set_logging_level")?;
                verbosity::set_by_call(set.level, set.duration).map(|()| Handled::Done)
            }
            _ => Ok(Handled::Answered(Box::new(self.answer(caller, call).await?))),
        }
    }

    /// The calls that only ask.
    pub async fn answer(&self, caller: &Caller, call: Call) -> Result<Answer<Response>, ApiError> {
        let (kind, approver) = (call.r#type(), self.approver(caller));
        Rule::of_agent_call(kind).check(&approver)?;
        let mut reply = response_to(kind);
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
                    agent_info: Some(approver.visible_info(info)),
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

    async fn visible_tasks(&self, caller: &Caller) -> Result<Answer<Vec<TaskKey>>, ApiError> {
        Ok(self.sight(caller).await?.map(|AgentSight { snapshot, .. }| {
            snapshot.runs.iter().chain(&snapshot.completed).map(|run| run.task.key()).collect()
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

/// A response's type has the name of its call's, but not the number.
fn response_to(call: Type) -> Response {
    Response { r#type: Answered::from_str_name(call.as_str_name()).map(Into::into), ..Response::default() }
}

fn nested(id: v1::ContainerId) -> Result<v1::ContainerId, ApiError> {
    required(id.parent.as_ref(), "container_id.parent")?;
    Ok(id)
}

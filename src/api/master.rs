//! The master's scheduler and operator APIs.

use std::sync::Arc;

use allocator::messages::Explain;
use master::snapshot::{GetInfo, GetSnapshot};
use master::{
    AgentConnected, CallError, Claim, GetMetrics, OperateError, PolicyError, SchedulerCall, StreamId, Subscribe,
    Teardown,
};
use process::link::{Link, Silence};
use process::time::Instant;
use protocol::authorization::{Action, Authorizer, Caller, PermitAll};
use protocol::link::{ToAgent, ToMaster};
use protocol::metrics::Metrics;
use protocol::v1::master::response::{self, Type as Answered};
use protocol::v1::master::{Call, Response, call::Type};
use protocol::v1::scheduler;

use super::why::{self, Why};
use super::{
    Answer, ApiError, Observable, authorize, maintenance, master_views as views, metric_list, required, roles,
    version_info, with_counters,
};
use crate::trace::Instruments;

#[derive(Clone)]
pub struct MasterApi {
    pub actors: master::Actors,
    /// A simulated master has none.
    pub instruments: Option<Instruments>,
    authorizer: Arc<dyn Authorizer>,
}

/// A framework's stream of events. Dropping it disconnects the framework.
pub struct Subscription {
    pub stream_id: StreamId,
    pub link: Link<Silence, scheduler::Event>,
}

/// How far a call has got when it is answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receipt {
    /// Its outcome will come as events.
    Accepted,
    Done,
}

/// An operator's call either changes something, and has no response, or asks.
pub enum Operated {
    Changed(Receipt),
    Answered(Box<Answer<Response>>),
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NotSubscribed(_) => Self::Forbidden(error.into()),
            CallError::Unsupported(what) => Self::Unsupported(what),
            _ => Self::invalid(error),
        }
    }
}

impl MasterApi {
    pub fn new(actors: master::Actors, instruments: Option<Instruments>) -> Self {
        Self { actors, instruments, authorizer: Arc::new(PermitAll) }
    }

    fn authorize(&self, caller: &Caller, action: Action<'_>) -> Result<(), ApiError> {
        authorize(&*self.authorizer, caller, action)
    }

    pub fn connect_agent(&self, caller: &Caller, link: Link<ToAgent, ToMaster>) -> Result<(), ApiError> {
        self.authorize(caller, Action::RegisterAgent)?;
        self.actors.master.tell(AgentConnected(link));
        Ok(())
    }

    pub async fn subscribe(&self, caller: &Caller, call: scheduler::Call) -> Result<Subscription, ApiError> {
        self.subscribe_with(caller, call, None).await
    }

    pub async fn subscribe_with(
        &self,
        caller: &Caller,
        call: scheduler::Call,
        claim: Option<Claim>,
    ) -> Result<Subscription, ApiError> {
        let subscribe = *required(call.subscribe, "subscribe")?;
        if call.framework_id.unwrap_or_default() != subscribe.framework_info.id.clone().unwrap_or_default() {
            return Err(ApiError::invalid("'framework_id' differs from 'subscribe.framework_info.id'"));
        }
        self.authorize(caller, Action::RegisterFramework(&subscribe.framework_info))?;
        let (stream_id, link) = self.actors.master.ask(Subscribe(subscribe, claim)).await?;
        Ok(Subscription { stream_id, link })
    }

    pub async fn schedule(
        &self,
        caller: &Caller,
        stream_id: Option<StreamId>,
        call: scheduler::Call,
    ) -> Result<Receipt, ApiError> {
        self.authorize(caller, Action::ActAsFramework(&call.framework_id.clone().unwrap_or_default()))?;
        let receipt =
            if call.r#type() == scheduler::call::Type::UpdateFramework { Receipt::Done } else { Receipt::Accepted };
        self.actors.master.ask(SchedulerCall { call, stream_id }).await??;
        Ok(receipt)
    }

    pub async fn metrics(&self, caller: &Caller) -> Result<Metrics, ApiError> {
        self.authorize(caller, Action::ViewCluster)?;
        Ok(with_counters(self.actors.master.ask(GetMetrics).await?, self.instruments.as_ref()))
    }

    pub async fn why(&self, caller: &Caller, framework: &str) -> Result<Answer<Why>, ApiError> {
        self.authorize(caller, Action::ViewCluster)?;
        let snapshot = self.actors.master.ask(GetSnapshot).await?;
        let framework = why::find(&snapshot, framework)?;
        let (explanation, now) = (self.actors.allocator.ask(Explain(framework.id.clone())).await?, Instant::now());
        Ok(Answer::work(move || Ok(why::why(&snapshot, &framework, explanation, now))))
    }

    pub async fn operate(&self, caller: &Caller, call: Call) -> Result<Operated, ApiError> {
        let master = &self.actors.master;
        match call.r#type() {
            Type::Teardown => {
                let id = required(call.teardown, "teardown")?.framework_id;
                self.authorize(caller, Action::TeardownFramework(&id))?;
                master.ask(Teardown(id)).await??;
            }
            Type::UpdateWeights => {
                self.authorize(caller, Action::UpdateWeights)?;
                master.ask(roles::read_weights(call)?).await?.map_err(ApiError::invalid)?;
            }
            Type::UpdateQuota | Type::SetQuota | Type::RemoveQuota => {
                self.authorize(caller, Action::UpdateQuota)?;
                let is_older_call = call.r#type() == Type::SetQuota;
                master.ask(roles::read_quotas(call)?).await?.map_err(|error| match error {
                    PolicyError::Capacity { .. } if is_older_call => ApiError::Conflict(error.into()),
                    _ => ApiError::invalid(error),
                })?;
            }
            Type::ReserveResources
            | Type::UnreserveResources
            | Type::CreateVolumes
            | Type::DestroyVolumes
            | Type::GrowVolume
            | Type::ShrinkVolume => {
                let operation = roles::read_operation(call)?;
                self.authorize(caller, Action::Operate(&operation.1))?;
                master.ask(operation).await?.map_err(|error| match error {
                    OperateError::NotFree { .. } | OperateError::Disconnected(_) => ApiError::Conflict(error.into()),
                    _ => ApiError::invalid(error),
                })?;
                return Ok(Operated::Changed(Receipt::Accepted));
            }
            Type::UpdateMaintenanceSchedule
            | Type::StartMaintenance
            | Type::StopMaintenance
            | Type::DrainAgent
            | Type::DeactivateAgent
            | Type::ReactivateAgent
            | Type::MarkAgentGone => maintenance::change(master, call).await?,
            _ => return self.view(caller, call).await.map(|answer| Operated::Answered(Box::new(answer))),
        }
        Ok(Operated::Changed(Receipt::Done))
    }

    async fn view(&self, caller: &Caller, call: Call) -> Result<Answer<Response>, ApiError> {
        self.authorize(caller, Action::ViewCluster)?;
        let (kind, mut reply) = (call.r#type(), Response::default());
        match kind {
            Type::Unknown => return Err(ApiError::Missing("type")),
            Type::GetHealth => reply.get_health = Some(response::GetHealth { healthy: true }),
            Type::GetVersion => reply.get_version = Some(response::GetVersion { version_info: version_info() }),
            Type::GetMetrics => {
                required(call.get_metrics, "get_metrics")?;
                reply.get_metrics = Some(response::GetMetrics { metrics: metric_list(self.metrics(caller).await?) });
            }
            Type::GetMaster => {
                let (info, started) = self.actors.master.ask(GetInfo).await?;
                let started = Some(started.seconds());
                reply.get_master =
                    Some(response::GetMaster { master_info: Some(info), start_time: started, elected_time: started });
            }
            Type::GetAgents
            | Type::GetFrameworks
            | Type::GetTasks
            | Type::GetExecutors
            | Type::GetState
            | Type::GetOperations
            | Type::GetRoles
            | Type::GetWeights
            | Type::GetQuota => {
                let snapshot = self.actors.master.ask(GetSnapshot).await?;
                return Ok(Answer::work(move || Ok(answering(kind, views::respond(kind, &snapshot)))));
            }
            Type::GetMaintenanceSchedule | Type::GetMaintenanceStatus => {
                let reply = maintenance::view(&self.actors.master, kind).await?;
                return Ok(Answer::work(move || Ok(answering(kind, reply))));
            }
            // The master has no files of its own to show.
            Type::ListFiles => {
                return Err(ApiError::NotFound(format!("{:?}", required(call.list_files, "list_files")?.path)));
            }
            Type::ReadFile => {
                return Err(ApiError::NotFound(format!("{:?}", required(call.read_file, "read_file")?.path)));
            }
            other => return Err(ApiError::Unsupported(other.as_str_name())),
        }
        Ok(Answer::Ready(answering(kind, reply)))
    }
}

impl Observable for MasterApi {
    fn instruments(&self, caller: &Caller) -> Result<&Instruments, ApiError> {
        self.authorize(caller, Action::ViewTraces)?;
        self.instruments.as_ref().ok_or(ApiError::Unsupported("Tracing a simulated master"))
    }
}

/// A response's type has the name of its call's, but not the number.
fn answering(call: Type, reply: Response) -> Response {
    Response { r#type: Answered::from_str_name(call.as_str_name()).map(Into::into), ..reply }
}

//! The master's scheduler and operator APIs.

use std::sync::Arc;

use allocator::messages::Explain;
use master::snapshot::{GetInfo, GetSnapshot, Info, Snapshot};
use master::{
    AgentConnected, CallError, Claim, GetMetrics, Notice, Operate, OperateError, OwnerOfStream, PolicyError,
    SchedulerCall, StreamId, Subscribe, Teardown, Watch,
};
use process::Discarded;
use process::link::{Link, Silence};
use process::time::Instant;
use protocol::Role;
use protocol::authorization::{Action, Approver, Caller};
use protocol::link::{ToAgent, ToMaster};
use protocol::metrics::Metrics;
use protocol::quota::RoleQuota;
use protocol::v1::master::response::{self, Type as Answered};
use protocol::v1::master::{Call, Response, call::Type};
use protocol::v1::scheduler;
use protocol::wire::{Encoding, Pieces, Writer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::sight::all_tasks;
use super::why::{self, Why};
use super::{
    Answer, ApiError, Daemon, Events, Rule, Settings, Sight, maintenance, master_views as views, metrics, permitted,
    required, roles, verbosity, version_info,
};
use crate::client::Relay;
use crate::trace::Instruments;
use crate::ui::history::History;

/// How many views of the whole cluster are made at once. More would only take the processor from the actors.
const TURNS: usize = 2;

#[derive(Clone)]
pub struct MasterApi {
    pub actors: master::Actors,
    /// A simulated master has none.
    pub instruments: Option<Instruments>,
    pub settings: Arc<Settings>,
    pub history: History,
    pub relay: Relay,
    pub leadership: registrar::Leadership,
    turns: Arc<Semaphore>,
}

/// A framework's stream of events. Dropping it disconnects the framework.
pub struct Subscription {
    pub stream_id: StreamId,
    pub link: Link<Silence, Notice>,
}

/// How far a call has got when it is answered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Receipt {
    /// Its outcome will come as events.
    Accepted,
    Done,
}

/// An operator's call either changes something, and has no response, or asks, or subscribes.
pub enum Operated {
    Changed(Receipt),
    Answered(Box<Answer<Response>>),
    Subscribed(Box<Events>),
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NotSubscribed(_) | CallError::Unauthorized => Self::Forbidden(error.into()),
            CallError::Unsupported(what) => Self::Unsupported(what),
            _ => Self::invalid(error),
        }
    }
}

impl MasterApi {
    pub fn new(actors: master::Actors, instruments: Option<Instruments>) -> Self {
        Self {
            actors,
            instruments,
            settings: Arc::default(),
            history: History::default(),
            relay: Relay::default(),
            leadership: Default::default(),
            turns: Arc::new(Semaphore::new(TURNS)),
        }
    }

    pub fn connect_agent(&self, caller: &Caller, link: Link<ToAgent, ToMaster>) -> Result<(), ApiError> {
        let refuse = |error: &ApiError| link.outbox.send(ToAgent::Refused { cause: error.to_string() });
        self.authorize(caller, Action::RegisterAgent).inspect_err(refuse)?;
        self.actors.master.tell(AgentConnected(link, self.approver(caller)));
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
        let mut subscribe = *required(call.subscribe, "subscribe")?;
        if call.framework_id.unwrap_or_default() != subscribe.framework_info.id.clone().unwrap_or_default() {
            return Err(ApiError::invalid("'framework_id' differs from 'subscribe.framework_info.id'"));
        }
        if let Some(own) = &caller.principal
            && subscribe.framework_info.principal.get_or_insert_with(|| own.clone()) != own
        {
            return Err(ApiError::invalid(format!(
                "'framework_info.principal' must be {own:?}, who has authenticated"
            )));
        }
        let (stream_id, link) = self.actors.master.ask(Subscribe(subscribe, claim)).await?;
        Ok(Subscription { stream_id, link })
    }

    pub async fn schedule(
        &self,
        caller: &Caller,
        stream_id: Option<StreamId>,
        call: scheduler::Call,
    ) -> Result<Receipt, ApiError> {
        self.schedule_ahead_of(0, caller, stream_id, call).await
    }

    /// For a sender that does not wait for answers, and has `unread` more calls under way.
    pub async fn schedule_ahead_of(
        &self,
        unread: usize,
        caller: &Caller,
        stream_id: Option<StreamId>,
        call: scheduler::Call,
    ) -> Result<Receipt, ApiError> {
        // A call that will be refused takes nobody's turn.
        if let Some((throttle, stream_id)) = self.settings.throttle.as_ref().zip(stream_id.clone())
            && let Some(framework) =
                self.actors.master.ask(OwnerOfStream(call.framework_id.clone().unwrap_or_default(), stream_id)).await?
        {
            throttle.pass(framework.info.principal.as_deref(), unread).await?;
        }
        let receipt =
            if call.r#type() == scheduler::call::Type::UpdateFramework { Receipt::Done } else { Receipt::Accepted };
        self.actors.master.ask(SchedulerCall { call, stream_id, principal: caller.principal.clone() }).await??;
        Ok(receipt)
    }

    /// The cluster, as the caller may see it.
    pub async fn sight(&self, caller: &Caller) -> Result<Answer<Sight>, ApiError> {
        let turn = self.turn().await?;
        Ok(in_turn(self.actors.master.ask(GetSnapshot).await?, self.approver(caller), turn))
    }

    /// What `view` makes of the cluster, as the caller may see it.
    pub async fn view<T>(
        &self,
        caller: &Caller,
        view: impl FnOnce(&Sight) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<Answer<T>, ApiError> {
        self.sight(caller).await?.then(|sight| view(&sight))
    }

    /// It is taken before the snapshot, so that a crowd of callers does not make the master take one after another.
    async fn turn(&self) -> Result<OwnedSemaphorePermit, Discarded> {
        self.turns.clone().acquire_owned().await.map_err(|_| Discarded)
    }

    pub async fn identity(&self) -> Result<response::GetMaster, ApiError> {
        let Info { info, started, elected } = self.actors.master.ask(GetInfo).await?;
        let (start_time, elected_time) = (Some(started.seconds()), elected.map(|time| time.seconds()));
        Ok(response::GetMaster { master_info: Some(info), start_time, elected_time })
    }

    /// What `mesolith registry import` can restore. A part of it would pass for a backup, so it is all or nothing.
    pub async fn registry(&self, caller: &Caller) -> Result<Answer<registrar::backup::Document>, ApiError> {
        let approver = self.approver(caller);
        super::rules::REGISTRY
            .actions()
            .iter()
            .try_for_each(|action| super::permitted(approver.may_on_all(*action), *action))?;
        let records = self.actors.registrar.ask(registrar::GetRecords).await?;
        Ok(Answer::work(move || Ok(registrar::Registry::read(&records).map_err(ApiError::invalid)?.into())))
    }

    pub async fn why(&self, caller: &Caller, framework: &str) -> Result<Answer<Why>, ApiError> {
        let sight = Sight::new(self.actors.master.ask(GetSnapshot).await?, self.approver(caller));
        let framework = why::find(&sight.snapshot, framework)?;
        let (explanation, now) = (self.actors.allocator.ask(Explain(framework.id.clone())).await?, Instant::now());
        Ok(Answer::work(move || Ok(why::why(&sight, &framework, explanation, now))))
    }

    /// What [`Self::operate`] would answer to GET_STATE or a part of it, already encoded. `None` for any other call.
    pub async fn state_in_pieces(
        &self,
        caller: &Caller,
        call: Type,
        encoding: Encoding,
    ) -> Result<Option<Answer<Pieces>>, ApiError> {
        if !views::is_state_or_part(call) {
            return Ok(None);
        }
        Rule::of_master_call(call).check(&self.approver(caller))?;
        let write = move |sight: &Sight| {
            Ok(Writer::write::<Response>(encoding, |out| {
                out.fields(&answering(call, Response::default()));
                views::write_state_or_part(out, call, sight);
            }))
        };
        self.view(caller, write).await.map(Some)
    }

    pub async fn operate(&self, caller: &Caller, call: Call) -> Result<Operated, ApiError> {
        let (master, approver) = (&self.actors.master, self.approver(caller));
        Rule::of_master_call(call.r#type()).check(&approver)?;
        match call.r#type() {
            Type::Subscribe => {
                let turn = self.turn().await?;
                let (snapshot, feed) = master.ask(Watch).await?;
                let sight = in_turn(snapshot, approver.clone(), turn);
                return Ok(Operated::Subscribed(Box::new(Events::new(sight, feed, approver))));
            }
            Type::SetLoggingLevel => {
                let set = required(call.set_logging_level, "set_logging_level")?;
                verbosity::set_by_call(set.level, set.duration)?;
            }
            Type::Teardown => {
                master.ask(Teardown(required(call.teardown, "teardown")?.framework_id, approver)).await??
            }
            Type::UpdateWeights => {
                let update = roles::read_weights(call)?;
                permitted_for(&approver, Action::UpdateWeight, update.0.keys())?;
                master.ask(update).await?.map_err(ApiError::invalid)?;
            }
            Type::UpdateQuota | Type::SetQuota | Type::RemoveQuota => {
                let is_older_call = call.r#type() == Type::SetQuota;
                let update = roles::read_quotas(call)?;
                permitted_for(&approver, Action::UpdateQuota, update.quotas.iter().map(|RoleQuota(role, _)| role))?;
                master.ask(update).await?.map_err(|error| match error {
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
                let (agent_id, operation) = roles::read_operation(call)?;
                master.ask(Operate(agent_id, operation, approver)).await?.map_err(|error| match error {
                    OperateError::NotFree { .. } | OperateError::Disconnected(_) => ApiError::Conflict(error.into()),
                    OperateError::Unauthorized => ApiError::Forbidden(error.into()),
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
            | Type::MarkAgentGone => maintenance::change(master, call, &approver).await?,
            kind => {
                let answer = self.answer(caller, call).await?.map(move |reply| answering(kind, reply));
                return Ok(Operated::Answered(Box::new(answer)));
            }
        }
        Ok(Operated::Changed(Receipt::Done))
    }

    async fn answer(&self, caller: &Caller, call: Call) -> Result<Answer<Response>, ApiError> {
        let (kind, mut reply) = (call.r#type(), Response::default());
        match kind {
            Type::Unknown => return Err(ApiError::Missing("type")),
            Type::GetHealth => reply.get_health = Some(response::GetHealth { healthy: true }),
            Type::GetVersion => reply.get_version = Some(response::GetVersion { version_info: version_info() }),
            Type::GetFlags => reply.get_flags = Some(response::GetFlags { flags: self.settings.flag_list() }),
            Type::GetLoggingLevel => {
                reply.get_logging_level = Some(response::GetLoggingLevel { level: verbosity::level() })
            }
            Type::GetMaster => reply.get_master = Some(self.identity().await?),
            Type::GetMetrics => {
                required(call.get_metrics, "get_metrics")?;
                let listed = self.metrics(caller).await?.map(metrics::list);
                return Ok(listed
                    .map(move |metrics| Response { get_metrics: Some(response::GetMetrics { metrics }), ..reply }));
            }
            Type::GetAgents
            | Type::GetFrameworks
            | Type::GetTasks
            | Type::GetExecutors
            | Type::GetState
            | Type::GetOperations
            | Type::GetRoles
            | Type::GetWeights
            | Type::GetQuota => return self.view(caller, move |sight| Ok(views::respond(kind, sight))).await,
            Type::GetMaintenanceSchedule | Type::GetMaintenanceStatus => {
                let reply = maintenance::view(&self.actors.master, kind, &self.approver(caller)).await?;
                return Ok(Answer::work(|| Ok(reply)));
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
                    let piece = file.read(read.offset, read.length)?;
                    Ok(Response { read_file: Some(response::ReadFile { size: piece.size, data: piece.data }), ..reply })
                }));
            }
            other => return Err(ApiError::Unsupported(other.as_str_name())),
        }
        Ok(Answer::Ready(reply))
    }
}

impl Daemon for MasterApi {
    const LOG: &str = "/master/log";

    fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    fn instruments(&self) -> Result<&Instruments, ApiError> {
        self.instruments.as_ref().ok_or(ApiError::Unsupported("Tracing a simulated master"))
    }

    async fn metrics(&self, caller: &Caller) -> Result<Answer<Metrics>, ApiError> {
        let (approver, mut all) =
            (self.approver(caller), self.instruments.as_ref().map(metrics::of_process).unwrap_or_default());
        let (own, frameworks) = self.actors.master.ask(GetMetrics).await?;
        let allocator = self.actors.allocator.ask(allocator::messages::GetMetrics(approver.clone())).await?;
        let registrar = self.actors.registrar.ask(registrar::GetMetrics).await?;
        let are_published = !self.settings.hides_framework_metrics;
        Ok(Answer::work(move || {
            all.0.extend(own.0.into_iter().chain(allocator.0).chain(registrar.0));
            metrics::add_frameworks(&mut all, &frameworks, &approver, are_published);
            Ok(all)
        }))
    }

    async fn visible_tasks(&self, caller: &Caller) -> Result<Answer<Vec<protocol::TaskKey>>, ApiError> {
        self.view(caller, |sight| Ok(sight.all_frameworks().flat_map(all_tasks).map(|task| task.key()).collect())).await
    }
}

fn in_turn(snapshot: Snapshot, approver: Approver, turn: OwnedSemaphorePermit) -> Answer<Sight> {
    Answer::Work(Box::new(|| Ok(Sight::new(snapshot, approver))), Some(turn))
}

/// A call that names no role needs the right for one that no rule names.
fn permitted_for<'a>(
    approver: &Approver,
    action: Action,
    roles: impl Iterator<Item = &'a Role>,
) -> Result<(), ApiError> {
    let verdict = roles.map(|role| approver.may_on(action, role.as_str())).min();
    permitted(verdict.unwrap_or_else(|| approver.may(action)), action)
}

/// A response's type has the name of its call's, but not the number.
fn answering(call: Type, reply: Response) -> Response {
    Response { r#type: Answered::from_str_name(call.as_str_name()).map(Into::into), ..reply }
}

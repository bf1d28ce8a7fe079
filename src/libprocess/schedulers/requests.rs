//! What a scheduler sends, as v1 calls.

use protocol::v1::offer::{Operation, operation};
use protocol::v1::scheduler::Call;
use protocol::v1::scheduler::call::{self, Type};
use protocol::{FrameworkId, v0, v1};

use crate::api::ApiError;
use crate::libprocess::message::{Dropped, Message, Named};

pub enum Request {
    Subscribe {
        call: Box<call::Subscribe>,
        force: bool,
    },
    Call(Box<Call>),
    Deactivate(FrameworkId),
    /// Its sender is to be told so.
    Invalid(&'static str),
}

impl Request {
    pub async fn read(message: &Message) -> Result<Self, Dropped> {
        Ok(match message.kind.as_str() {
            v0::Call::NAME => {
                let head: v0::Call = message.read().await?;
                if head.r#type() == Type::Subscribe {
                    subscription(head)?
                } else {
                    Self::Call(Box::new(message.read().await?))
                }
            }
            v0::DeactivateFrameworkMessage::NAME => {
                Self::Deactivate(message.read::<v0::DeactivateFrameworkMessage>().await?.framework_id)
            }
            v0::RegisterFrameworkMessage::NAME => match message.read::<v0::RegisterFrameworkMessage>().await? {
                it if id_in(&it.framework).is_some() => Self::Invalid("Registering with 'id' already set"),
                it => registration(it.framework, false),
            },
            v0::ReregisterFrameworkMessage::NAME => match message.read::<v0::ReregisterFrameworkMessage>().await? {
                it if id_in(&it.framework).is_none() => Self::Invalid("Re-registering without an 'id'"),
                it => registration(it.framework, it.failover),
            },
            _ => Self::Call(Box::new(older_call(message).await?)),
        })
    }
}

pub fn id_in(info: &v1::FrameworkInfo) -> Option<&FrameworkId> {
    info.id.as_ref().filter(|id| !id.as_str().is_empty())
}

fn subscription(head: v0::Call) -> Result<Request, ApiError> {
    let v0::call::Subscribe { framework_info, force, suppressed_roles, offer_constraints } =
        head.subscribe.ok_or(ApiError::Missing("subscribe"))?;
    if head.framework_id.unwrap_or_default() != framework_info.id.clone().unwrap_or_default() {
        return Err(ApiError::invalid("'framework_id' differs from 'subscribe.framework_info.id'"));
    }
    let call = Box::new(call::Subscribe { framework_info, suppressed_roles, offer_constraints });
    Ok(Request::Subscribe { call, force: force.unwrap_or_default() })
}

fn registration(framework_info: v1::FrameworkInfo, force: bool) -> Request {
    Request::Subscribe { call: Box::new(call::Subscribe { framework_info, ..Default::default() }), force }
}

fn bare(kind: Type, framework_id: FrameworkId) -> Call {
    Call { r#type: Some(kind.into()), framework_id: Some(framework_id), ..Call::default() }
}

/// Drivers in other languages than C++ still send a type of message for each call.
async fn older_call(message: &Message) -> Result<Call, Dropped> {
    Ok(match message.kind.as_str() {
        v0::UnregisterFrameworkMessage::NAME => {
            bare(Type::Teardown, message.read::<v0::UnregisterFrameworkMessage>().await?.framework_id)
        }
        v0::LaunchTasksMessage::NAME => launch(message.read().await?),
        v0::ReviveOffersMessage::NAME => {
            let v0::ReviveOffersMessage { framework_id, roles } = message.read().await?;
            Call { revive: Some(call::Revive { roles }), ..bare(Type::Revive, framework_id) }
        }
        v0::KillTaskMessage::NAME => {
            let v0::KillTaskMessage { framework_id, task_id, kill_policy } = message.read().await?;
            Call { kill: Some(call::Kill { task_id, agent_id: None, kill_policy }), ..bare(Type::Kill, framework_id) }
        }
        v0::StatusUpdateAcknowledgementMessage::NAME => {
            let v0::StatusUpdateAcknowledgementMessage { agent_id, framework_id, task_id, uuid } =
                message.read().await?;
            let acknowledge = Some(call::Acknowledge { agent_id, task_id, uuid });
            Call { acknowledge, ..bare(Type::Acknowledge, framework_id) }
        }
        v0::ReconcileTasksMessage::NAME => {
            let v0::ReconcileTasksMessage { framework_id, statuses } = message.read().await?;
            let tasks =
                statuses.into_iter().map(|it| call::reconcile::Task { task_id: it.task_id, agent_id: it.agent_id });
            Call { reconcile: Some(call::Reconcile { tasks: tasks.collect() }), ..bare(Type::Reconcile, framework_id) }
        }
        v0::FrameworkToExecutorMessage::NAME => {
            let v0::FrameworkToExecutorMessage { agent_id, framework_id, executor_id, data } = message.read().await?;
            Call { message: Some(call::Message { agent_id, executor_id, data }), ..bare(Type::Message, framework_id) }
        }
        v0::ResourceRequestMessage::NAME => {
            let v0::ResourceRequestMessage { framework_id, requests } = message.read().await?;
            Call { request: Some(call::Request { requests }), ..bare(Type::Request, framework_id) }
        }
        _ => return Err(Dropped::Unknown),
    })
}

/// To launch nothing is to decline.
fn launch(v0::LaunchTasksMessage { framework_id, tasks, filters, offer_ids }: v0::LaunchTasksMessage) -> Call {
    let filters = Some(filters);
    if tasks.is_empty() {
        return Call { decline: Some(call::Decline { offer_ids, filters }), ..bare(Type::Decline, framework_id) };
    }
    let launch = Some(operation::Launch { task_infos: tasks });
    let operations = vec![Operation { r#type: Some(operation::Type::Launch.into()), launch, ..Operation::default() }];
    Call { accept: Some(call::Accept { offer_ids, operations, filters }), ..bare(Type::Accept, framework_id) }
}

/// Takes out the operations that ask for feedback, which no message could carry. Returns whether there were any.
pub fn remove_feedback(call: &mut Call) -> bool {
    // A launch may not have an id on any API, and the master answers that with an update for each task.
    let asks = |it: &mut Operation| {
        it.id.is_some() && !matches!(it.r#type(), operation::Type::Launch | operation::Type::LaunchGroup)
    };
    call.accept.as_mut().is_some_and(|accept| accept.operations.extract_if(.., asks).count() > 0)
}

//! Every scheduler call but SUBSCRIBE: who may make it, and where it goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use allocator::messages::{Revive, Suppress};
use process::trace::Tags;
use process::{Handle, Message};
use protocol::v1::allocator::inverse_offer_status::Status;
use protocol::v1::scheduler::Call;
use protocol::v1::scheduler::call::{self, Type};
use protocol::{Framework, FrameworkId, Role, TaskId, tags};

use super::StreamId;
use super::terms::{self, Terms, TermsError};
use crate::Master;

const UUID_BYTES: usize = 16;

pub struct SchedulerCall {
    pub call: Call,
    pub stream_id: Option<StreamId>,
    /// Whom the caller has authenticated as.
    pub principal: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("'{0}' is required")]
    Missing(&'static str),
    #[error("'{0}' is not a UUID of 16 bytes")]
    Uuid(&'static str),
    #[error("framework {0} is not known")]
    UnknownFramework(FrameworkId),
    #[error("framework {0} is not subscribed")]
    NotSubscribed(FrameworkId),
    #[error("the 'Mesos-Stream-Id' header is missing, or is not that of the framework's current subscription")]
    WrongStream,
    #[error("the authenticated principal is not the framework's")]
    WrongPrincipal,
    #[error("the ACLs do not allow this")]
    Unauthorized,
    #[error(transparent)]
    Terms(#[from] TermsError),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
}

impl Message for SchedulerCall {
    type Reply = Result<(), CallError>;

    fn name(&self) -> &'static str {
        self.call.r#type().as_str_name()
    }

    fn tags(&self) -> Tags {
        tags!(self.call.framework_id, self.task_id())
    }

    fn failure(reply: &Self::Reply) -> Option<String> {
        reply.as_ref().err().map(ToString::to_string)
    }
}

impl SchedulerCall {
    fn task_id(&self) -> Option<TaskId> {
        let killed = self.call.kill.as_ref().map(|kill| &kill.task_id);
        killed.or(self.call.acknowledge.as_ref().map(|acknowledge| &acknowledge.task_id)).cloned()
    }
}

/// The framework, if that is the stream of its current subscription.
pub struct OwnerOfStream(pub FrameworkId, pub StreamId);
process::message!(OwnerOfStream => Option<Arc<Framework>>);

impl Handle<OwnerOfStream> for Master {
    fn handle(&mut self, OwnerOfStream(id, stream_id): OwnerOfStream) -> Option<Arc<Framework>> {
        let state = self.frameworks.get(&id)?;
        (state.stream()?.id == stream_id).then(|| state.framework.clone())
    }
}

impl Handle<SchedulerCall> for Master {
    fn handle(&mut self, SchedulerCall { mut call, stream_id, principal }: SchedulerCall) -> Result<(), CallError> {
        if call.r#type != Some(call.r#type().into()) {
            return Err(CallError::Missing("type"));
        }
        let id = required(call.framework_id.take(), "framework_id")?;
        self.cut_off_if_stalled(&id);
        let state = self.frameworks.get(&id).ok_or_else(|| CallError::UnknownFramework(id.clone()))?;
        if principal.is_some() && principal != state.framework.info.principal {
            return Err(CallError::WrongPrincipal);
        }
        let stream = state.stream().ok_or_else(|| CallError::NotSubscribed(id.clone()))?;
        if stream_id.as_ref() != Some(&stream.id) {
            return Err(CallError::WrongStream);
        }
        state.count("calls", call.r#type().as_str_name());
        self.counters.count(counter_of(call.r#type()));
        self.dispatch(id, call)
    }
}

impl Master {
    fn dispatch(&mut self, id: FrameworkId, call: Call) -> Result<(), CallError> {
        match call.r#type() {
            Type::Teardown => self.remove_framework(&id, "it asked to be torn down"),
            Type::Accept => self.accept(&id, required(call.accept, "accept")?),
            Type::Decline => self.decline(&id, &required(call.decline, "decline")?),
            Type::AcceptInverseOffers => {
                let answer = required(call.accept_inverse_offers, "accept_inverse_offers")?;
                self.answer_inverse_offers(&id, &answer.inverse_offer_ids, Status::Accept, answer.filters);
            }
            Type::DeclineInverseOffers => {
                let answer = required(call.decline_inverse_offers, "decline_inverse_offers")?;
                self.answer_inverse_offers(&id, &answer.inverse_offer_ids, Status::Decline, answer.filters);
            }
            Type::Revive => {
                let roles = self.named_or_all_roles(&id, &call.revive.unwrap_or_default().roles);
                self.renew_inverse_offers(&id);
                self.allocator.tell(Revive { framework_id: id, roles });
            }
            Type::Suppress => {
                let roles = self.named_or_all_roles(&id, &call.suppress.unwrap_or_default().roles);
                self.allocator.tell(Suppress { framework_id: id, roles });
            }
            Type::Kill => self.kill(&id, required(call.kill, "kill")?),
            Type::Acknowledge => {
                let acknowledge = required(call.acknowledge, "acknowledge")?;
                if acknowledge.uuid.len() != UUID_BYTES {
                    return Err(CallError::Uuid("acknowledge.uuid"));
                }
                self.acknowledge(id, acknowledge);
            }
            Type::Reconcile => self.reconcile(&id, required(call.reconcile, "reconcile")?.tasks),
            Type::AcknowledgeOperationStatus => {
                let acknowledge = required(call.acknowledge_operation_status, "acknowledge_operation_status")?;
                required(acknowledge.agent_id.as_ref(), "acknowledge_operation_status.agent_id")?;
                if acknowledge.uuid.len() != UUID_BYTES {
                    return Err(CallError::Uuid("acknowledge_operation_status.uuid"));
                }
                self.acknowledge_operation(&id, &acknowledge);
            }
            Type::ReconcileOperations => {
                self.reconcile_operations(&id, required(call.reconcile_operations, "reconcile_operations")?.operations);
            }
            Type::UpdateFramework => {
                let updated = self.update_framework(&id, *required(call.update_framework, "update_framework")?);
                updated.map_err(|error| match error {
                    TermsError::Unauthorized(_) => CallError::Unauthorized,
                    _ => error.into(),
                })?;
            }
            // Mesos's allocator ignores requests too.
            Type::Request => drop(required(call.request, "request")?),
            Type::Shutdown => self.shut_down_executor(id, required(call.shutdown, "shutdown")?),
            Type::Message => self.message_to_executor(id, required(call.message, "message")?),
            other => return Err(CallError::Unsupported(other.as_str_name())),
        }
        Ok(())
    }

    /// Mesos drops a call that names a role wrongly, and answers 202. Telling the caller is kinder, but would abort
    /// drivers that work there, so it is only logged.
    fn named_or_all_roles(&self, id: &FrameworkId, names: &[String]) -> BTreeSet<Role> {
        let framework = &self.frameworks[id].framework;
        if names.is_empty() {
            return framework.roles.clone();
        }
        terms::own_roles(framework, names)
            .inspect_err(|error| tracing::warn!("dropped a call of framework {id}: {error}"))
            .unwrap_or_default()
    }

    fn update_framework(&mut self, id: &FrameworkId, update: call::UpdateFramework) -> Result<(), TermsError> {
        terms::check_unchanged(&self.frameworks[id].framework.info, &update.framework_info)?;
        let terms =
            Terms::read(update.framework_info, &update.suppressed_roles, update.offer_constraints, &self.config)?;
        self.apply_terms(terms);
        Ok(())
    }
}

fn required<T>(field: Option<T>, name: &'static str) -> Result<T, CallError> {
    field.ok_or(CallError::Missing(name))
}

fn counter_of(call: Type) -> &'static str {
    match call {
        Type::Teardown => "messages_unregister_framework",
        Type::Accept => "messages_launch_tasks",
        Type::Decline => "messages_decline_offers",
        Type::Revive => "messages_revive_offers",
        Type::Suppress => "messages_suppress_offers",
        Type::Kill => "messages_kill_task",
        Type::Acknowledge => "messages_status_update_acknowledgement",
        Type::AcknowledgeOperationStatus => "messages_operation_status_update_acknowledgement",
        Type::Reconcile => "messages_reconcile_tasks",
        Type::ReconcileOperations => "messages_reconcile_operations",
        Type::Message => "messages_framework_to_executor",
        Type::Request => "messages_resource_request",
        _ => "messages_other",
    }
}

//! A framework's life: subscription, heartbeats, failover and teardown.

use std::sync::Arc;

use allocator::messages::{DeactivateFramework, PutFramework, RemoveFramework};
use process::link::{self, Link, Silence};
use process::{Handle, Set, message};
use protocol::authorization::{Action, Approver};
use protocol::link::ToAgent;
use protocol::v1::TaskState;
use protocol::v1::scheduler::event::{self, Type};
use protocol::v1::scheduler::{Event, call};
use protocol::v1::task_status::Reason;
use protocol::{Framework, FrameworkId, Task, tags};

use super::terms::{self, Terms, TermsError};
use super::{CallError, Claim, FrameworkState, Notice, Presence, Stream, error_event, event_of};
use crate::snapshot::FrameworkView;
use crate::{Change, Master, push_bounded, take_next};

/// A framework that cannot fail over must still have time to find a new master.
const LEAST_AFTER_RESTART: std::time::Duration = std::time::Duration::from_secs(600);

/// Ties a scheduler's calls to its current subscription.
pub type StreamId = String;

/// Opens a stream of events. A subscription that is refused gets one ERROR event, and then the stream ends.
pub struct Subscribe(pub call::Subscribe, pub Option<Claim>);
/// An operator ends a framework.
pub struct Teardown(pub FrameworkId, pub Approver);
struct StreamClosed(FrameworkId, StreamId);
struct Heartbeat(FrameworkId);
struct FailoverTimedOut(FrameworkId);

message!(Subscribe => (StreamId, Link<Silence, Notice>), about |it| tags!(it.0.framework_info.id));
message!(Teardown => Result<(), CallError>, about |it| tags!(it.0));
message!(StreamClosed, about | it | tags!(it.0));
message!(Heartbeat, about | it | tags!(it.0));
message!(FailoverTimedOut, about | it | tags!(it.0));

impl Handle<Subscribe> for Master {
    fn handle(&mut self, Subscribe(call, claim): Subscribe) -> (StreamId, Link<Silence, Notice>) {
        let ((near, far), stream_id) = (link::pair(), self.cx.node().uuid().to_string());
        match self.terms_of_subscription(call, claim.as_ref()) {
            Ok(terms) => self.subscribe(terms, claim, stream_id.clone(), near),
            Err(refusal) => {
                tracing::warn!("refused a subscription: {refusal}");
                near.outbox.send(Notice::Other(Box::new(error_event(refusal.to_string()))));
            }
        }
        (stream_id, far)
    }
}

impl Handle<Teardown> for Master {
    fn handle(&mut self, Teardown(id, approver): Teardown) -> Result<(), CallError> {
        let state = self.frameworks.get(&id).ok_or_else(|| CallError::UnknownFramework(id.clone()))?;
        if !approver.may_on_optional(Action::TeardownFramework, state.framework.info.principal.as_deref()) {
            return Err(CallError::Unauthorized);
        }
        state.send(error_event(TermsError::Removed.to_string()));
        self.remove_framework(&id, "an operator tore it down");
        Ok(())
    }
}

impl Handle<StreamClosed> for Master {
    fn handle(&mut self, StreamClosed(id, stream_id): StreamClosed) {
        if self.frameworks.get(&id).and_then(FrameworkState::stream).is_some_and(|stream| stream.id == stream_id) {
            self.disconnect_framework(&id, "it closed its stream");
        }
    }
}

impl Handle<Heartbeat> for Master {
    fn handle(&mut self, Heartbeat(id): Heartbeat) {
        self.cut_off_if_stalled(&id);
        let Some(state) = self.frameworks.get_mut(&id) else { return };
        state.send(event_of(Type::Heartbeat));
        if let Presence::Connected(stream) = &mut state.presence {
            stream.heartbeat = self.cx.after(self.config.heartbeat_interval, Heartbeat(id));
        }
    }
}

impl Handle<FailoverTimedOut> for Master {
    fn handle(&mut self, FailoverTimedOut(id): FailoverTimedOut) {
        self.remove_framework(&id, "its failover timeout has passed");
    }
}

impl Master {
    fn terms_of_subscription(&mut self, call: call::Subscribe, claim: Option<&Claim>) -> Result<Terms, TermsError> {
        let mut info = call.framework_info;
        let id = info.id.take().filter(|id| !id.as_str().is_empty());
        self.counters.count(if id.is_some() { "messages_reregister_framework" } else { "messages_register_framework" });
        let id = id.unwrap_or_else(|| format!("{}-{:04}", self.info.id, take_next(&mut self.serials.framework)).into());
        if self.is_completed(&id) {
            return Err(TermsError::Removed);
        }
        if self.frameworks.get(&id).zip(claim).is_some_and(|(state, claim)| !state.yields_to(claim)) {
            return Err(TermsError::FailedOver);
        }
        info.id = Some(id.clone());
        if let Some(known) = self.frameworks.get(&id).map(|state| &state.framework.info) {
            // On a failover Mesos keeps these two without complaint, and schedulers have come to rely on that.
            (info.user, info.checkpoint) = (known.user.clone(), known.checkpoint);
            terms::check_unchanged(known, &info)?;
        }
        Terms::read(info, &call.suppressed_roles, call.offer_constraints, &self.config)
    }

    fn subscribe(&mut self, terms: Terms, claim: Option<Claim>, stream_id: StreamId, link: Link<Notice, Silence>) {
        let (id, now) = (terms.framework.id.clone(), self.now());
        tracing::info!("framework {id} ({:?}) has subscribed", terms.framework.info.name);
        let state =
            self.frameworks.entry(id.clone()).or_insert_with(|| FrameworkState::recovered(terms.framework.clone()));
        let returning = claim.as_ref().filter(|claim| state.is_held_by(claim));
        if returning.is_none() {
            state.send(error_event(TermsError::FailedOver.to_string()));
        }
        let remembers_offers = returning.is_some_and(|claim| !claim.takes_over);
        state.claim = claim;
        state.reregistered = state.registered.and(Some(now));
        state.registered.get_or_insert(now);
        state.awaited.take();

        let subscribed = event::Subscribed {
            framework_id: id.clone(),
            heartbeat_interval_seconds: Some(self.config.heartbeat_interval.as_secs_f64()),
            master_info: Some(self.info.clone()),
        };
        let closed = (id.clone(), stream_id.clone());
        state.presence = Presence::Connected(Stream {
            id: stream_id,
            is_active: true,
            outbox: link.outbox,
            _watcher: self.cx.attach(link.inbox, move |_| StreamClosed(closed.0.clone(), closed.1.clone())),
            heartbeat: self.cx.after(self.config.heartbeat_interval, Heartbeat(id.clone())),
        });
        state.send(Event { subscribed: Some(subscribed), ..event_of(Type::Subscribed) });
        // Some clients see an event only once the next one begins.
        state.send(event_of(Type::Heartbeat));
        state.count("calls", call::Type::Subscribe.as_str_name());
        if remembers_offers {
            self.rescind_all_of(&id);
        }
        // The new scheduler knows nothing of what the old one was offered or had declined.
        self.take_back_offers(&id);
        self.apply_terms(terms);
        self.renew_inverse_offers(&id);
    }

    /// Takes up a framework that an agent has brought word of. Unless it subscribes in time, it is removed.
    pub(crate) fn recover_framework(&mut self, framework: Arc<Framework>) {
        let (id, patience) = (framework.id.clone(), framework.failover_timeout.max(LEAST_AFTER_RESTART));
        let awaited = Some(self.cx.after(patience, FailoverTimedOut(id.clone())));
        self.frameworks.insert(id, FrameworkState { awaited, ..FrameworkState::recovered(framework) });
    }

    pub(super) fn apply_terms(&mut self, Terms { framework, wishes, constraints }: Terms) {
        let Some(state) = self.frameworks.get_mut(&framework.id) else { return };
        (state.framework, state.constraints) = (framework.clone(), constraints);
        let active = state.is_active();
        let operating = state.operations.values().map(|(agent_id, _)| agent_id);
        let agents: Set<_> = state.tasks.values().map(|live| &live.task.agent_id).chain(operating).cloned().collect();
        let offers = state.offers.iter().filter(|id| !framework.roles.contains(&self.offers[*id].holder.role));
        let for_former_roles: Vec<_> = offers.cloned().collect();
        for_former_roles.iter().for_each(|offer| self.rescind(offer));
        agents.iter().for_each(|agent| self.agents.send(agent, ToAgent::FrameworkUpdated(framework.clone())));
        self.announce_framework(&framework.id);
        self.allocator.tell(PutFramework { framework, active, wishes });
    }

    pub(super) fn cut_off_if_stalled(&mut self, id: &FrameworkId) {
        if self.frameworks.get(id).is_some_and(FrameworkState::has_stopped_reading) {
            self.disconnect_framework(id, "it has stopped reading its events");
        }
    }

    fn disconnect_framework(&mut self, id: &FrameworkId, cause: &str) {
        let Some(state) = self.frameworks.get_mut(id) else { return };
        tracing::info!("framework {id} is disconnected: {cause}");
        let failover = self.cx.after(state.framework.failover_timeout, FailoverTimedOut(id.clone()));
        state.presence = Presence::Disconnected { _failover: failover };
        self.take_back_offers(id);
        self.announce_framework(id);
    }

    fn take_back_offers(&mut self, id: &FrameworkId) {
        self.allocator.tell(DeactivateFramework(id.clone()));
        self.maintenance.start_afresh_with(id);
        for offer in self.frameworks[id].offers.clone() {
            self.return_offer(&offer, std::time::Duration::ZERO);
        }
    }

    /// Ends a framework for good. Its tasks' resources are withheld until their agents have killed them.
    pub(super) fn remove_framework(&mut self, id: &FrameworkId, cause: &str) {
        let Some(state) = self.frameworks.get_mut(id) else { return };
        tracing::info!("framework {id} is removed: {cause}");
        state.presence = Presence::Recovered;
        for (_, task) in std::mem::take(&mut state.unreachable_tasks) {
            let task = Task { state: TaskState::TaskKilled, ..Arc::unwrap_or_clone(task) };
            push_bounded(&mut state.completed_tasks, Arc::new(task), self.config.max_completed_tasks_per_framework);
        }
        let (offers, tasks): (_, Vec<_>) = (state.offers.clone(), state.tasks.keys().cloned().collect());
        offers.iter().for_each(|offer| drop(self.take_offer(offer)));
        let hosts = self.agents.known.iter().filter(|(_, agent)| !agent.executors.is_empty());
        for agent_id in hosts.map(|(agent_id, _)| agent_id.clone()).collect::<Vec<_>>() {
            self.abandon_executors(&agent_id, |_, framework_id| framework_id == id);
        }
        for task in tasks {
            self.abandon(
                &(id.clone(), task),
                TaskState::TaskKilled,
                Reason::FrameworkRemoved,
                "The framework was removed",
            );
        }
        self.allocator.tell(RemoveFramework(id.clone()));
        self.maintenance.forget_answers_of(id);
        if let Some(state) = self.frameworks.swap_remove(id) {
            let view = FrameworkView { unregistered: Some(self.now()), recovered: false, ..FrameworkView::of(&state) };
            self.watchers.tell(|| Change::FrameworkRemoved(state.framework.clone()));
            push_bounded(&mut self.completed_frameworks, view, self.config.max_completed_frameworks);
        }
    }

    pub(crate) fn is_completed(&self, id: &FrameworkId) -> bool {
        self.completed_frameworks.iter().any(|view| view.framework.id == *id)
    }
}

//! One scheduler's conversation: its requests in order, and its subscription, which stands in for a v1 stream.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::RemoteHandle;
use futures::{FutureExt, StreamExt};
use master::{Claim, StreamId};
use process::time::{self, Instant};
use protocol::authorization::Caller;
use protocol::v1::scheduler::Call;
use protocol::v1::scheduler::call::{self, Type};
use protocol::{FrameworkId, v0};
use tokio::sync::mpsc;

use super::Schedulers;
use super::authenticator::Proof;
use super::events::Relay;
use super::requests::{self, Request, id_in};
use crate::api::{ApiError, Subscription};
use crate::http::allowance::Allowance;
use crate::libprocess::message::Dropped;
use crate::libprocess::pid::{MASTER, Upid};
use crate::libprocess::port::Processes;
use crate::libprocess::post::Peer;

/// A driver that stops sends TEARDOWN and exits. The two reach us on different connections, and in either order.
const LAST_WORDS: Duration = Duration::from_millis(50);
const DISCONNECTED: &str = "Framework disconnected";

pub struct Letter {
    pub request: Request,
    pub source: IpAddr,
    pub allowance: Allowance,
}

pub struct Session<'a> {
    master: &'a Schedulers,
    pid: &'a Upid,
    subscribed: Option<Subscribed>,
}

struct Subscribed {
    scheduler: Peer,
    proof: Option<Proof>,
    welcome: v0::FrameworkRegisteredMessage,
    stream_id: StreamId,
    /// It ends with the stream. Dropping it disconnects the framework.
    relay: RemoteHandle<()>,
    /// Set once the scheduler has exited.
    closes: Option<Instant>,
}

enum Turn {
    Letter(Letter),
    StreamEnded,
    SchedulerExited,
}

impl Subscribed {
    async fn next(&mut self, letters: &mut mpsc::Receiver<Letter>) -> Turn {
        let (scheduler, closes) = (&self.scheduler, &mut self.closes);
        let exited = async {
            scheduler.exited().await;
            time::sleep_until(*closes.get_or_insert_with(|| time::deadline(LAST_WORDS))).await;
        };
        tokio::select! {
            biased;
            () = &mut self.relay => Turn::StreamEnded,
            Some(letter) = letters.recv() => Turn::Letter(letter),
            () = exited => Turn::SchedulerExited,
        }
    }
}

fn caller_of(proof: Option<&Proof>) -> Caller {
    proof.map_or_else(Caller::default, |proof| Caller::named(&proof.principal))
}

fn fatal(error: ApiError) -> Dropped {
    match error {
        ApiError::Unavailable(_) => error.into(),
        _ => Dropped::Fatal(error.to_string()),
    }
}

impl<'a> Session<'a> {
    pub fn new(master: &'a Schedulers, pid: &'a Upid) -> Self {
        Self { master, pid, subscribed: None }
    }

    /// Returns when the scheduler is not subscribed, and has nothing more to say.
    pub async fn run(mut self, mut letters: mpsc::Receiver<Letter>) {
        while let Some(Letter { request, source, allowance: _held }) = self.next(&mut letters).await {
            let Err(cause) = self.handle(request, source, letters.len()).await else { continue };
            tracing::warn!("dropped a call from {}: {cause}", self.pid);
            self.master.count_dropped();
            if let Dropped::Fatal(message) = cause {
                self.abort_driver(message);
            }
        }
    }

    async fn next(&mut self, letters: &mut mpsc::Receiver<Letter>) -> Option<Letter> {
        let Some(subscribed) = &mut self.subscribed else { return letters.try_recv().ok() };
        match subscribed.next(letters).await {
            Turn::Letter(letter) => return Some(letter),
            Turn::StreamEnded => self.master.authenticator.forget(self.pid),
            // If it lives after all, it has no heartbeats to miss, and would wait for offers for ever.
            Turn::SchedulerExited => self.abort_driver(DISCONNECTED.to_owned()),
        }
        self.subscribed = None;
        letters.try_recv().ok()
    }

    fn abort_driver(&self, message: String) {
        if let Ok(scheduler) = self.master.post.peer(MASTER, self.pid) {
            scheduler.send_if_room(v0::FrameworkErrorMessage { message });
        }
    }

    /// `unread` more wait behind it.
    async fn handle(&mut self, request: Request, source: IpAddr, unread: usize) -> Result<(), Dropped> {
        if self.subscribed.as_ref().and_then(|it| it.proof.as_ref()).is_some_and(|proof| proof.source != source) {
            return Err(Dropped::WrongSender);
        }
        match request {
            Request::Subscribe { call, force } => self.subscribe(call, force, source).await,
            Request::Call(call) => self.call(*call, unread).await,
            Request::Deactivate(id) => {
                let Subscribed { stream_id, .. } = self.subscription_to(&id).ok_or(Dropped::WrongSender)?;
                Ok(self.master.api.deactivate(id, stream_id.clone()).await?)
            }
            Request::Invalid(fault) => Err(Dropped::Fatal(fault.to_owned())),
        }
    }

    fn subscription_to(&self, id: &FrameworkId) -> Option<&Subscribed> {
        self.subscribed.as_ref().filter(|subscribed| subscribed.welcome.framework_id == *id)
    }

    /// Whether the master has this pid as the framework's latest scheduler.
    async fn holds(&self, id: &FrameworkId) -> bool {
        self.master.api.scheduler_pid(id).await == Some(self.pid.to_string())
    }

    async fn subscribe(&mut self, call: Box<call::Subscribe>, force: bool, source: IpAddr) -> Result<(), Dropped> {
        let (proof, id) = (self.master.authenticator.admit(self.pid)?, id_in(&call.framework_info).cloned());
        if proof.as_ref().is_some_and(|proof| proof.source != source) {
            return Err(Dropped::WrongSender);
        }
        match (&self.subscribed, &id) {
            // A driver asks again until it is answered.
            (Some(Subscribed { scheduler, welcome, .. }), None) => {
                scheduler.send_if_room(welcome.clone());
                return Ok(());
            }
            (Some(Subscribed { welcome, .. }), Some(id)) if welcome.framework_id != *id => {
                return Err(Dropped::Unexpected("its sender is subscribed as another framework"));
            }
            _ => {}
        }
        let is_return = match &id {
            Some(id) => !force && self.holds(id).await,
            None => false,
        };
        let (caller, scheduler) = (caller_of(proof.as_ref()), self.master.post.peer(MASTER, self.pid)?);
        let call =
            Call { r#type: Some(Type::Subscribe.into()), framework_id: id, subscribe: Some(call), ..Call::default() };
        let hosts = proof.as_ref().map(|proof| [proof.source, self.pid.address.ip()]);
        let claim = Claim { pid: self.pid.to_string(), hosts, takes_over: force };
        let Subscription { stream_id, link } =
            self.master.api.subscribe_with(&caller, call, Some(claim)).await.map_err(fatal)?;

        let mut events = Box::pin(link.into_stream().map(master::Notice::into_event));
        let first = events.next().await.unwrap_or_default();
        let answer = first.subscribed.ok_or_else(|| Dropped::Fatal(first.error.unwrap_or_default().message))?;
        let (framework_id, master_info) = (answer.framework_id, answer.master_info.unwrap_or_default());
        let welcome =
            v0::FrameworkRegisteredMessage { framework_id: framework_id.clone(), master_info: master_info.clone() };
        // Nothing of an earlier stream may follow the answer.
        self.subscribed = None;
        let (relay, peer) =
            (Relay::new(self.master.api.clone(), scheduler.clone(), framework_id.clone()), scheduler.clone());
        let (work, relay) = async move {
            if is_return {
                peer.send(v0::FrameworkReregisteredMessage { framework_id, master_info }).await;
            } else {
                peer.send(v0::FrameworkRegisteredMessage { framework_id, master_info }).await;
            }
            relay.run(events).await;
        }
        .remote_handle();
        process::detach(work);
        self.subscribed = Some(Subscribed { scheduler, proof, welcome, stream_id, relay, closes: None });
        Ok(())
    }

    async fn call(&self, mut call: Call, unread: usize) -> Result<(), Dropped> {
        let (id, kind) = (call.framework_id.clone().ok_or(ApiError::Missing("framework_id"))?, call.r#type());
        let Some(Subscribed { proof, stream_id, .. }) = self.subscription_to(&id) else {
            return Err(if self.holds(&id).await {
                Dropped::Fatal(DISCONNECTED.to_owned())
            } else {
                Dropped::WrongSender
            });
        };
        if matches!(kind, Type::AcknowledgeOperationStatus | Type::ReconcileOperations) {
            return Err(Dropped::Unexpected("operation feedback needs the v1 API"));
        }
        if requests::remove_feedback(&mut call) {
            self.abort_driver("An offer operation has an 'id', but operation feedback needs the v1 API".to_owned());
        }
        let caller = caller_of(proof.as_ref());
        if let Some(call::UpdateFramework { framework_info: info, .. }) = call.update_framework.as_deref_mut() {
            // It may have left this to the master when it subscribed, and must not seem to change it now.
            info.principal = info.principal.take().or_else(|| caller.principal.clone());
        }
        match self.master.api.schedule_ahead_of(unread, &caller, Some(stream_id.clone()), call).await {
            Ok(_) => Ok(()),
            Err(error @ ApiError::OverCapacity(_)) => Err(fatal(error)),
            // The scheduler has no other way to learn that it is not what it believes itself to be.
            Err(error) if kind == Type::UpdateFramework => Err(fatal(error)),
            Err(error) => Err(error.into()),
        }
    }
}

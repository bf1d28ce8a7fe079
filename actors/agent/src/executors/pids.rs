//! Executors that have a pid. Such a one does not look for a restarted agent: it waits to be called.

use std::net::IpAddr;

use process::link::{Link, Silence};
use process::{Handle, Later, message};
use protocol::link::ToMaster;
use protocol::v1::executor::Event;
use protocol::{ExecutorKey, tags};

use super::{ExecutorError, SubscribeExecutor};
use crate::Agent;

/// Subscribes an executor, at most once in each run of the agent. It is answered when the pid is durable.
pub struct SubscribeFrom(pub String, pub SubscribeExecutor);
/// The pids of those that have not subscribed since the agent started.
pub struct GetAwaitedPids;
/// For an executor, from the pid and the host of one who says that it is the framework's scheduler.
pub struct DirectMessage(pub (String, IpAddr), pub ExecutorKey, pub Vec<u8>);

message!(SubscribeFrom => Result<Link<Silence, Event>, ExecutorError>, about |it| tags!(it.1.0.0, it.1.0.1));
message!(GetAwaitedPids => Vec<String>);
message!(DirectMessage, about | it | tags!(it.1.0, it.1.1));

impl Agent {
    fn take_pid(&mut self, key: &ExecutorKey, pid: String) -> Result<(), ExecutorError> {
        let executor = self.custom_executor(key)?;
        if executor.has_subscribed || executor.record.called_at.as_ref().is_some_and(|known| *known != pid) {
            return Err(ExecutorError::Invalid("the executor has already registered"));
        }
        if executor.record.called_at.replace(pid).is_none() {
            self.save_executor(key);
        }
        Ok(())
    }
}

impl Handle<SubscribeFrom> for Agent {
    fn handle(
        &mut self,
        SubscribeFrom(pid, subscribe): SubscribeFrom,
    ) -> Later<Result<Link<Silence, Event>, ExecutorError>> {
        let taken = self.take_pid(&subscribe.0, pid);
        let (synced, link) = (self.journal.synced(), taken.and_then(|()| self.subscribe_executor(subscribe)));
        Later::new(async move {
            synced.await;
            link
        })
    }
}

impl Handle<GetAwaitedPids> for Agent {
    fn handle(&mut self, _: GetAwaitedPids) -> Vec<String> {
        let awaited = self.executors.values().filter(|executor| !executor.has_subscribed);
        awaited.filter_map(|executor| executor.record.called_at.clone()).collect()
    }
}

impl Handle<DirectMessage> for Agent {
    fn handle(&mut self, DirectMessage(sender, executor, data): DirectMessage) {
        let is_here = self.executors.contains_key(&executor);
        if !(is_here
            && self.session.send_unless_busy(ToMaster::DirectMessage { sender: Box::new(sender), executor, data }))
        {
            self.counters.count("invalid_framework_messages");
        }
    }
}

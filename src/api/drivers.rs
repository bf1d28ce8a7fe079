//! What schedulers and executors need beyond the v1 APIs if they are known by a pid, as libmesos's drivers are.

use std::net::{IpAddr, SocketAddr};

use agent::{DirectMessage, GetAwaitedPids, SubscribeExecutor, SubscribeFrom};
use futures::Stream;
use master::snapshot::GetAgentAddress;
use master::{Deactivate, GetSchedulerPid, StreamId};
use protocol::v1::executor::{Event, call};
use protocol::{AgentId, ExecutorKey, FrameworkId};

use super::{AgentApi, ApiError, MasterApi};

impl MasterApi {
    pub async fn deactivate(&self, id: FrameworkId, stream_id: StreamId) -> Result<(), ApiError> {
        Ok(self.actors.master.ask(Deactivate(id, stream_id)).await??)
    }

    pub async fn scheduler_pid(&self, id: &FrameworkId) -> Option<String> {
        self.actors.master.ask(GetSchedulerPid(id.clone())).await.ok()?
    }

    pub async fn agent_address(&self, id: &AgentId) -> Option<SocketAddr> {
        self.actors.master.ask(GetAgentAddress(id.clone())).await.ok()?
    }

    pub fn count(&self, counter: &'static str) {
        self.actors.master.tell(master::Count(counter));
    }
}

impl AgentApi {
    /// After a restart of the agent, the executor will wait to be called at `pid`.
    pub async fn subscribe_executor_at(
        &self,
        pid: String,
        key: ExecutorKey,
        held: call::Subscribe,
    ) -> Result<impl Stream<Item = Event> + use<>, ApiError> {
        Ok(self.actors.agent.ask(SubscribeFrom(pid, SubscribeExecutor(key, held))).await??.into_stream())
    }

    /// The agent's id, and the pids of the executors that wait to be called, if any do.
    pub async fn awaited_executors(&self) -> Result<Option<(AgentId, Vec<String>)>, ApiError> {
        let pids = self.actors.agent.ask(GetAwaitedPids).await?;
        let id = self.actors.agent.ask(agent::snapshot::GetInfo).await?.id;
        Ok(id.filter(|_| !pids.is_empty()).map(|id| (id, pids)))
    }

    /// The message is delivered if the master knows `sender`, a pid and a host, as the framework's scheduler.
    pub fn message_executor(&self, sender: (String, IpAddr), key: ExecutorKey, data: Vec<u8>) {
        self.actors.agent.tell(DirectMessage(sender, key, data));
    }

    pub fn count(&self, counter: &'static str) {
        self.actors.agent.tell(agent::snapshot::Count(counter));
    }
}

//! A subscription's events, as the messages that a scheduler driver takes.

use std::net::SocketAddr;
use std::pin::pin;

use futures::{Stream, StreamExt};
use process::Map;
use protocol::v1::scheduler::{Event, event};
use protocol::v1::{TaskStatus, Url};
use protocol::{AgentId, FrameworkId, v0};

use crate::api::MasterApi;
use crate::libprocess::pid::{AGENT, Upid};
use crate::libprocess::post::Peer;

pub struct Relay {
    api: MasterApi,
    scheduler: Peer,
    framework_id: FrameworkId,
    agents: Map<AgentId, String>,
}

impl Relay {
    pub fn new(api: MasterApi, scheduler: Peer, framework_id: FrameworkId) -> Self {
        Self { api, scheduler, framework_id, agents: Map::default() }
    }

    pub async fn run(mut self, events: impl Stream<Item = Event>) {
        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            self.pass_on(event).await;
        }
    }

    /// No message stands for a heartbeat, or for the status of an operation.
    async fn pass_on(&mut self, event: Event) {
        let framework_id = self.framework_id.clone();
        match event {
            Event { offers: Some(event::Offers { offers }), .. } => {
                let pids = offers.iter().map(|offer| self.pid_at(offer.url.as_ref())).collect();
                self.scheduler.send(v0::ResourceOffersMessage { offers, pids }).await;
            }
            Event { inverse_offers: Some(event::InverseOffers { inverse_offers }), .. } => {
                let pids = inverse_offers.iter().map(|offer| self.pid_at(offer.url.as_ref())).collect();
                self.scheduler.send(v0::InverseOffersMessage { inverse_offers, pids }).await;
            }
            Event { rescind: Some(event::Rescind { offer_id }), .. } => {
                self.scheduler.send(v0::RescindResourceOfferMessage { offer_id }).await;
            }
            Event { rescind_inverse_offer: Some(event::RescindInverseOffer { inverse_offer_id }), .. } => {
                self.scheduler.send(v0::RescindInverseOfferMessage { inverse_offer_id }).await;
            }
            Event { update: Some(event::Update { status }), .. } => self.update(status).await,
            Event { message: Some(event::Message { agent_id, executor_id, data }), .. } => {
                self.scheduler.send(v0::ExecutorToFrameworkMessage { agent_id, framework_id, executor_id, data }).await;
            }
            Event { failure: Some(event::Failure { agent_id: Some(agent_id), executor_id, status }), .. } => {
                if let Some((executor_id, status)) = executor_id.zip(status) {
                    self.scheduler
                        .send(v0::ExitedExecutorMessage { agent_id, framework_id, executor_id, status })
                        .await;
                } else {
                    self.agents.swap_remove(&agent_id);
                    self.scheduler.send(v0::LostSlaveMessage { agent_id }).await;
                }
            }
            Event { error: Some(event::Error { message }), .. } => {
                self.scheduler.send(v0::FrameworkErrorMessage { message }).await;
            }
            _ => {}
        }
    }

    /// A driver acknowledges an update that has either a uuid or a pid, so it gets both or neither.
    async fn update(&mut self, status: TaskStatus) {
        let pid = match status.agent_id.as_ref().filter(|_| status.uuid.is_some()) {
            Some(agent_id) => Some(self.pid_of(agent_id).await),
            None => None,
        };
        let update = v0::StatusUpdate {
            framework_id: self.framework_id.clone(),
            executor_id: status.executor_id.clone(),
            agent_id: status.agent_id.clone(),
            timestamp: status.timestamp(),
            uuid: status.uuid.clone().filter(|_| pid.is_some()),
            status,
        };
        self.scheduler.send(v0::StatusUpdateMessage { update, pid }).await;
    }

    fn pid_at(&self, url: Option<&Url>) -> String {
        let address = |Url { address, .. }: &Url| {
            Some(SocketAddr::new(address.ip().parse().ok()?, address.port.try_into().ok()?))
        };
        url.and_then(address)
            .map_or_else(|| self.scheduler.from.clone(), |address| Upid::new(AGENT, address))
            .to_string()
    }

    /// Should the agent have been removed meanwhile, the master stands in for it.
    async fn pid_of(&mut self, agent_id: &AgentId) -> String {
        if let Some(pid) = self.agents.get(agent_id) {
            return pid.clone();
        }
        let Some(address) = self.api.agent_address(agent_id).await else { return self.scheduler.from.to_string() };
        self.agents.entry(agent_id.clone()).or_insert(Upid::new(AGENT, address).to_string()).clone()
    }
}

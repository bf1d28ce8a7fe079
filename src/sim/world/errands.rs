//! An operator who takes agents and machines out of service through the API, one at a time, and puts them back.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use agent::snapshot::GetInfo;
use master::snapshot::GetSnapshot;
use process::time::{self, Instant};
use protocol::AgentId;
use protocol::wire::from_json_value;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::outage::Outage;
use super::{World, address_of};
use crate::client::Error;
use crate::sim::invariants::Promise;
use crate::sim::operator::insist;

/// How often it looks whether an agent has drained.
const POLL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Errand {
    Deactivate,
    Drain,
    Maintain,
    MarkGone,
    DrainForGood,
}

#[derive(Default)]
pub struct Desk {
    turn: Mutex<()>,
    wait: Outage,
    /// Counts healings, each of which calls off the errands from before it.
    healings: Cell<u64>,
}

impl Desk {
    pub fn heal(&self) {
        self.healings.update(|count| count + 1);
        self.wait.end();
    }

    pub fn is_idle(&self) -> bool {
        self.turn.try_lock().is_ok()
    }
}

impl World {
    pub(super) fn send_on_errand(self: &Rc<Self>, errand: Errand, agent: usize, until: Instant) {
        let (world, healings) = (self.clone(), self.desk.healings.get());
        self.outside.run(async move {
            let _turn = world.desk.turn.lock().await;
            if world.desk.healings.get() == healings {
                Clerk { world: &world, agent, until, healings }.run(errand).await;
            }
        });
    }
}

struct Clerk<'a> {
    world: &'a World,
    agent: usize,
    until: Instant,
    healings: u64,
}

impl Clerk<'_> {
    async fn run(&self, errand: Errand) -> Option<()> {
        let (call, mark_gone) = match errand {
            Errand::Maintain => return self.maintain().await,
            Errand::Deactivate => ("DEACTIVATE_AGENT", false),
            Errand::Drain => ("DRAIN_AGENT", false),
            Errand::DrainForGood => ("DRAIN_AGENT", true),
            Errand::MarkGone => ("MARK_AGENT_GONE", true),
        };
        let id = self.agent_id().await?;
        let fields = json!({"agent_id": {"value": id}, "mark_gone": mark_gone, "max_grace_period": {"seconds": 1}});
        let promise = match errand {
            Errand::MarkGone => Promise::Gone(id.clone()),
            _ => Promise::Deactivated(id.clone()),
        };
        self.obtain(&promise, call, &fields).await;
        if !mark_gone {
            self.wait(self.until).await;
            self.world.promises.release(&promise);
            let is_draining = |error: Error| error.to_string().contains("still draining");
            while self.call("REACTIVATE_AGENT", &fields).await.is_err_and(is_draining) && !self.has_replaced(&id).await
            {
                time::sleep(POLL).await;
            }
        }
        Some(())
    }

    async fn maintain(&self) -> Option<()> {
        let address = address_of(self.agent);
        let machines = json!([{"hostname": self.world.hostname_of(self.agent), "ip": address.ip()}]);
        let window = json!({"machine_ids": machines, "unavailability": {"start": {"nanoseconds": 0}}});
        let (scheduled, down) = (Promise::Scheduled(address), Promise::Down(address));
        self.obtain(&scheduled, "UPDATE_MAINTENANCE_SCHEDULE", &json!({"schedule": {"windows": [window]}})).await;
        self.wait(Instant::now() + self.until.saturating_duration_since(Instant::now()) / 2).await;
        self.obtain(&down, "START_MAINTENANCE", &json!({"machines": machines})).await;
        self.wait(self.until).await;
        [scheduled, down].iter().for_each(|promise| self.world.promises.release(promise));
        self.call("STOP_MAINTENANCE", &json!({"machines": machines})).await.ok()
    }

    /// As the master knows it, whether or not it is there.
    async fn agent_id(&self) -> Option<AgentId> {
        let snapshot = self.world.switchboard.master()?.actors.master.ask(GetSnapshot).await.ok()?;
        let hostname = self.world.hostname_of(self.agent);
        let present = snapshot.agents.into_iter().filter(|view| view.host.address == address_of(self.agent));
        let awaited = snapshot.awaited_agents.into_iter().filter(|info| info.hostname == hostname);
        let unreachable = snapshot.unreachable_agents.into_iter().filter(|it| it.hostname.as_ref() == Some(&hostname));
        present.map(|it| it.id).chain(awaited.filter_map(|it| it.id)).chain(unreachable.map(|it| it.id)).next()
    }

    /// An agent that died before it had heard its id comes back with another, and the first never drains.
    async fn has_replaced(&self, id: &AgentId) -> bool {
        let Some(actors) = self.world.machines[self.agent].agent() else { return false };
        actors.agent.ask(GetInfo).await.is_ok_and(|info| info.id.is_some_and(|own| own != *id))
    }

    async fn wait(&self, until: Instant) {
        if self.world.desk.healings.get() == self.healings {
            self.world.desk.wait.extend(until);
            self.world.desk.wait.over().await;
        }
    }

    /// Holds the master to `promise`, if it acknowledges the call.
    async fn obtain(&self, promise: &Promise, call: &str, fields: &Value) {
        self.world.promises.ask_for(promise);
        if self.call(call, fields).await.is_ok() {
            self.world.promises.confirm(promise);
        }
    }

    async fn call(&self, kind: &str, fields: &Value) -> Result<(), Error> {
        let call = from_json_value(&json!({"type": kind, kind.to_lowercase(): fields}));
        insist(&self.world.switchboard.client(), call.expect("the errands' calls are well formed")).await
    }
}

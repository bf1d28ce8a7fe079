//! Agents: what the master keeps of each, and the links on which they speak.

mod admission;
mod departure;
mod liveness;
mod pruning;
mod recovery;
mod service;
mod standing;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use allocator::messages::{Holder, Holding, PutAgent, Withhold};
use process::link::{Link, LinkEvent, Outbox};
use process::time::{Instant, Timestamp};
use process::trace::Tags;
use process::{Guard, Handle, Map, Message, Set, Timer, message};
use protocol::authorization::Approver;
use protocol::link::{Registration, ToAgent, ToMaster};
use protocol::operation::{Operation, OperationKey};
use protocol::{AgentId, Executor, OfferId, Resources, TaskKey, v1};

pub use self::departure::Removal;
pub use self::service::{AgentOrder, OrderAgent, OrderError, Service};
use crate::executors::{Executors, holder_of_executor};
use crate::snapshot::Host;
use crate::tasks::{held_by, holder_of};
use crate::{Master, take_next};

/// Numbers links in the order in which they were opened.
type ConnectionId = u64;

pub struct Agents {
    pub known: Map<AgentId, AgentState>,
    pub absent: Map<AgentId, Absence>,
    connections: Map<ConnectionId, Connection>,
    /// Who last asked to register from each address, and as which incarnation.
    by_address: Map<SocketAddr, (AgentId, String)>,
    /// Of those that an operator has taken out of service, whether they are known or absent.
    services: Map<AgentId, Service>,
    underway: standing::Underway,
    /// Of those that have left the cluster, whether or not the registry still has them. The oldest comes first.
    written_off: Map<AgentId, Abandoned>,
    removals: liveness::RemovalQueue,
    hold: Option<recovery::Hold>,
    next_sweep: Timer,
    next_pruning: Timer,
}

pub struct AgentState {
    pub host: Arc<Host>,
    /// The latest link that it registered on, which may have closed.
    connection: ConnectionId,
    incarnation: String,
    /// Changes whenever the allocator's books on this agent are replaced.
    pub epoch: u64,
    pub registered: Timestamp,
    pub reregistered: Option<Timestamp>,
    unanswered_pings: u32,
    /// It has missed too many pings, and waits its turn to be marked unreachable.
    is_overdue: bool,
    can_drain: bool,
    pub drain_started: Option<Timestamp>,
    /// When its machine is scheduled for maintenance.
    pub unavailability: Option<v1::Unavailability>,
    pub total: Resources,
    /// What the agent says that failed cleanups hold.
    leaked: Resources,
    /// Tasks that were written off, and what they hold until the agent has killed them.
    pub abandoned: BTreeMap<TaskKey, Resources>,
    pub tasks: Set<TaskKey>,
    pub executors: Executors,
    pub runs_executors: bool,
    pub offers: Vec<OfferId>,
    pub operations: BTreeMap<OperationKey, Operation>,
}

/// An agent that is in the registry, but not in the cluster.
pub enum Absence {
    /// It has until then to register, and nothing can be said of its tasks meanwhile.
    Awaited { info: v1::AgentInfo, until: Instant },
    Unreachable {
        since: Timestamp,
        /// Unless it was marked before the master restarted.
        hostname: Option<String>,
    },
    /// An operator has said that it will never be back.
    Gone { since: Timestamp },
}

/// What an agent has yet to kill, should it come back.
#[derive(Default)]
struct Abandoned {
    tasks: Vec<TaskKey>,
    executors: Executors,
}

struct Connection {
    outbox: Outbox<ToAgent>,
    _reader: Guard,
    opened: Instant,
    approver: Approver,
    /// Set once it has been admitted.
    agent_id: Option<AgentId>,
}

impl AgentState {
    pub fn withheld(&self) -> Resources {
        let executors = self.executors.values().filter(|live| live.is_abandoned).map(|live| &live.executor.resources);
        let dying =
            self.abandoned.values().chain(executors).fold(self.leaked.clone(), |withheld, held| withheld + held);
        self.operations.values().fold(dying, |withheld, operation| withheld + &operation.held())
    }

    /// Those that hold their resources in their framework's name.
    pub fn live_executors(&self) -> impl Iterator<Item = &Arc<Executor>> {
        self.executors.values().filter(|live| !live.is_abandoned).map(|live| &live.executor)
    }
}

impl Agents {
    fn connection_of(&self, id: &AgentId) -> Option<&Connection> {
        self.connections.get(&self.known.get(id)?.connection)
    }

    fn refusal_of_acls(
        &self,
        connection: ConnectionId,
        Registration { info, .. }: &Registration,
    ) -> Option<&'static str> {
        let declared = Resources::from_wire(&info.resources).unwrap_or_default();
        let may_bring = self.connections.get(&connection)?.approver.may_bring(&declared);
        (!may_bring).then_some(
            "it is not authorized for the reservations in its --resources; see 'reserve_resources' in the ACLs",
        )
    }

    pub fn is_connected(&self, id: &AgentId) -> bool {
        self.connection_of(id).is_some()
    }

    /// It is connected, and no operator has deactivated it.
    pub fn is_active(&self, id: &AgentId) -> bool {
        self.is_connected(id) && !self.services.contains_key(id)
    }

    pub fn are_any_awaited(&self) -> bool {
        self.absent.values().any(|absence| matches!(absence, Absence::Awaited { .. }))
    }

    /// Sends a message, if the agent is there to hear it.
    pub fn send(&self, id: &AgentId, message: ToAgent) {
        if let Some(connection) = self.connection_of(id) {
            connection.outbox.send(message);
        }
    }
}

/// An agent has opened a link.
pub struct AgentConnected(pub Link<ToAgent, ToMaster>, pub Approver);
message!(AgentConnected);

struct FromAgent(ConnectionId, LinkEvent<ToMaster>);

impl Message for FromAgent {
    type Reply = ();

    fn name(&self) -> &'static str {
        if let LinkEvent::Message(message) = &self.1 { message.name() } else { "AgentExited" }
    }

    fn tags(&self) -> Tags {
        if let LinkEvent::Message(message) = &self.1 { message.tags() } else { Tags::default() }
    }
}

impl Handle<AgentConnected> for Master {
    fn handle(&mut self, AgentConnected(Link { outbox, inbox }, approver): AgentConnected) {
        let id = take_next(&mut self.serials.connection);
        let reader = self.cx.attach(inbox, move |event| FromAgent(id, event));
        self.agents
            .connections
            .insert(id, Connection { outbox, _reader: reader, opened: Instant::now(), approver, agent_id: None });
    }
}

impl Handle<FromAgent> for Master {
    fn handle(&mut self, FromAgent(connection, event): FromAgent) {
        // What was queued when we closed a link is no longer the agent's word.
        let Some(agent_id) = self.agents.connections.get(&connection).map(|open| open.agent_id.clone()) else { return };
        match (event, agent_id) {
            (LinkEvent::Message(ToMaster::Register(registration)), None) => self.register(connection, *registration),
            (LinkEvent::Message(message), Some(agent_id)) => self.hear(&agent_id, message),
            (LinkEvent::Exited, Some(agent_id)) => self.disconnect_agent(&agent_id),
            (_, None) => drop(self.agents.connections.swap_remove(&connection)),
        }
    }
}

impl Master {
    fn hear(&mut self, id: &AgentId, message: ToMaster) {
        let agent = &mut self.agents.known[id];
        agent.unanswered_pings = 0;
        let was_overdue = agent.is_overdue;
        match message {
            ToMaster::Pong => {}
            ToMaster::Register(_) => self.counters.count("dropped_messages"),
            ToMaster::Update { framework_id, status } => self.forward_update(id, framework_id, *status),
            ToMaster::Ended { framework_id, task_id, state, withheld } => {
                let key = (framework_id, task_id);
                agent.leaked = withheld;
                // This may have crossed the order to abandon it. Whatever it still holds is now among the leaks.
                agent.abandoned.entry(key.clone()).and_modify(|held| *held = Resources::default());
                match self.task_on(id, &key) {
                    Some(live) if !live.task.state.is_terminal() => self.end_task(&key, state),
                    _ => self.withhold(id),
                }
            }
            ToMaster::Forgotten { framework_id, task_id, withheld } => {
                agent.abandoned.remove(&(framework_id, task_id));
                agent.leaked = withheld;
                self.withhold(id);
                self.check_if_drained(id);
            }
            ToMaster::OperationEnded(operation) => self.operation_ended(id, *operation),
            ToMaster::ExecutorEnded { executor, status, withheld } => {
                agent.leaked = withheld;
                self.executor_ended(id, &executor, status);
            }
            ToMaster::Message(executor, data) => self.message_to_framework(id, executor, data),
            ToMaster::DirectMessage { sender, executor, data } => self.vouch_for_message(id, &sender, executor, data),
            ToMaster::Withheld(withheld) => {
                agent.leaked = withheld;
                self.withhold(id);
            }
            ToMaster::Unregister => {
                self.counters.count("messages_unregister_slave");
                self.remove_agent(id, Removal::Unregistered);
            }
        }
        if was_overdue {
            self.reprieve(id);
        }
    }

    pub(crate) fn withhold(&self, id: &AgentId) {
        self.allocator.tell(Withhold { agent_id: id.clone(), withheld: self.agents.known[id].withheld() });
    }

    /// Replaces the allocator's books on an agent with ours. Offers that are on their way here become void.
    pub(crate) fn restate(&mut self, id: &AgentId) {
        let active = self.agents.is_active(id) && !self.agents.known[id].is_overdue && self.agents.hold.is_none();
        let agent = &mut self.agents.known[id];
        agent.epoch = take_next(&mut self.serials.epoch);
        let mut holdings = BTreeMap::<Holder, Holding>::new();
        for (framework_id, task_id) in &agent.tasks {
            let task = &self.frameworks[framework_id].tasks[task_id].task;
            holdings.entry(holder_of(task)).or_default().used += &held_by(task);
        }
        for executor in agent.live_executors() {
            holdings.entry(holder_of_executor(executor)).or_default().used += &executor.resources;
        }
        for offer in agent.offers.iter().map(|id| &self.offers[id]) {
            holdings.entry(offer.holder.clone()).or_default().offered += &offer.resources;
        }
        let (info, total, withheld) = (agent.host.info.clone(), agent.total.clone(), agent.withheld());
        self.allocator.tell(PutAgent {
            agent_id: id.clone(),
            epoch: agent.epoch,
            info,
            total,
            withheld,
            holdings,
            active,
        });
    }
}

//! A cheap copy of the master's state, from which large answers are built off its thread.

use std::net::SocketAddr;
use std::sync::Arc;

use allocator::messages::Holder;
use process::time::Timestamp;
use process::{Handle, message};
use prost::Message;
use protocol::operation::Operation;
use protocol::{AgentId, Capability, Executor, Framework, OfferId, Resources, Role, Task, v1};

use crate::agents::{Absence, AgentState, Agents, Service};
use crate::census::Census;
use crate::frameworks::{FrameworkState, Presence};
use crate::{Master, Policy, address_of};

pub struct GetSnapshot;
message!(GetSnapshot => Snapshot);

pub struct GetInfo;
message!(GetInfo => Info);

pub struct Info {
    pub info: v1::MasterInfo,
    pub started: Timestamp,
    pub elected: Option<Timestamp>,
}

pub struct GetAgentAddress(pub AgentId);
message!(GetAgentAddress => Option<SocketAddr>);

pub struct Snapshot {
    pub agents: Vec<AgentView>,
    /// In the registry, and not back yet since the master restarted.
    pub awaited_agents: Vec<v1::AgentInfo>,
    pub unreachable_agents: Vec<UnreachableView>,
    pub frameworks: Vec<FrameworkView>,
    pub completed_frameworks: Vec<FrameworkView>,
    pub executors: Vec<Arc<Executor>>,
    pub offers: Vec<OfferView>,
    pub inverse_offers: Vec<v1::InverseOffer>,
    pub operations: Vec<Operation>,
    pub policy: Policy,
    /// The master's `--roles`.
    pub listed_roles: Vec<Role>,
    pub taken: Timestamp,
}

/// What stays the same of an agent for as long as it is registered.
pub struct Host {
    /// Without its resources.
    pub info: Arc<v1::AgentInfo>,
    /// The protobuf of those, which takes a tenth of their memory. They are only ever shown.
    declared: Box<[u8]>,
    pub address: SocketAddr,
    pub providers: Vec<v1::ResourceProviderInfo>,
    pub(crate) url: v1::Url,
}

impl Host {
    pub(crate) fn new(mut info: v1::AgentInfo, address: SocketAddr, providers: Vec<v1::ResourceProviderInfo>) -> Self {
        let (scheme, path) = ("http".to_owned(), Some("/slave(1)".to_owned()));
        let url = v1::Url { scheme, address: address_of(&info.hostname, address), path, ..v1::Url::default() };
        let declared = v1::AgentInfo { resources: std::mem::take(&mut info.resources), ..Default::default() };
        Self { info: Arc::new(info), declared: declared.encode_to_vec().into(), address, providers, url }
    }

    /// As the agent gave it.
    pub fn full_info(&self) -> v1::AgentInfo {
        let declared = v1::AgentInfo::decode(&*self.declared).expect("prost reads what it has written");
        v1::AgentInfo { resources: declared.resources, ..(*self.info).clone() }
    }
}

pub struct AgentView {
    pub id: AgentId,
    pub host: Arc<Host>,
    pub connected: bool,
    /// It is connected, and not deactivated.
    pub active: bool,
    pub deactivated: bool,
    pub drain: Option<v1::DrainInfo>,
    pub drain_started: Option<Timestamp>,
    /// When its machine is scheduled for maintenance.
    pub unavailability: Option<v1::Unavailability>,
    pub registered: Timestamp,
    pub reregistered: Option<Timestamp>,
    pub total: Resources,
    pub withheld: Resources,
}

pub struct UnreachableView {
    pub id: AgentId,
    /// Unless it was marked before the master restarted.
    pub hostname: Option<String>,
    pub since: Timestamp,
}

impl AgentView {
    pub(crate) fn of(agents: &Agents, id: &AgentId) -> Self {
        let agent = &agents.known[id];
        Self {
            id: id.clone(),
            host: agent.host.clone(),
            connected: agents.is_connected(id),
            active: agents.is_active(id),
            deactivated: agents.service_of(id) != Service::Full,
            drain: agents.service_of(id).drain_info(),
            drain_started: agent.drain_started,
            unavailability: agent.unavailability,
            registered: agent.registered,
            reregistered: agent.reregistered,
            total: agent.total.clone(),
            withheld: agent.withheld(),
        }
    }
}

#[derive(Clone)]
pub struct FrameworkView {
    pub framework: Arc<Framework>,
    pub constraints: Option<Arc<v1::scheduler::OfferConstraints>>,
    /// Of its latest scheduler, if that has one.
    pub pid: Option<String>,
    pub active: bool,
    pub connected: bool,
    pub recovered: bool,
    pub registered: Option<Timestamp>,
    pub reregistered: Option<Timestamp>,
    pub unregistered: Option<Timestamp>,
    pub tasks: Vec<Arc<Task>>,
    pub unreachable_tasks: Vec<Arc<Task>>,
    pub completed_tasks: Vec<Arc<Task>>,
}

impl FrameworkView {
    pub(crate) fn of(state: &FrameworkState) -> Self {
        debug_assert!(state.census == Census::of(state.tasks.values().map(|live| &*live.task)));
        Self {
            framework: state.framework.clone(),
            constraints: state.constraints.clone(),
            pid: state.pid().cloned(),
            active: state.is_active(),
            connected: state.is_connected(),
            recovered: matches!(state.presence, Presence::Recovered),
            registered: state.registered,
            reregistered: state.reregistered,
            unregistered: None,
            tasks: state.tasks.values().map(|live| live.task.clone()).collect(),
            unreachable_tasks: state.unreachable_tasks.values().cloned().collect(),
            completed_tasks: state.completed_tasks.iter().cloned().collect(),
        }
    }
}

pub struct OfferView {
    pub id: OfferId,
    pub holder: Holder,
    pub resources: Resources,
    pub made: Timestamp,
    pub unavailability: Option<v1::Unavailability>,
}

impl OfferView {
    /// The offer in the form that its framework understands.
    pub fn to_wire(&self, framework: &Framework, host: &Host) -> v1::Offer {
        let role = framework.capabilities.has(Capability::MultiRole).then_some(&self.holder.role);
        v1::Offer {
            id: self.id.clone(),
            framework_id: self.holder.framework_id.clone(),
            agent_id: self.holder.agent_id.clone(),
            hostname: host.info.hostname.clone(),
            url: Some(host.url.clone()),
            domain: host.info.domain.clone(),
            resources: self.resources.to_wire(framework.capabilities.format(), role),
            attributes: host.info.attributes.clone(),
            allocation_info: role.map(|role| v1::resource::AllocationInfo { role: Some(role.to_string()) }),
            executor_ids: Vec::new(),
            unavailability: self.unavailability,
        }
    }
}

impl Handle<GetSnapshot> for Master {
    fn handle(&mut self, _: GetSnapshot) -> Snapshot {
        self.announce_untold_ends();
        let agents = self.agents.known.keys().map(|id| AgentView::of(&self.agents, id));
        let awaited = self.agents.absent.values().filter_map(|absence| match absence {
            Absence::Awaited { info, .. } => Some(info.clone()),
            Absence::Unreachable { .. } | Absence::Gone { .. } => None,
        });
        let unreachable = self.agents.absent.iter().filter_map(|(id, absence)| match absence {
            Absence::Unreachable { since, hostname } => {
                Some(UnreachableView { id: id.clone(), hostname: hostname.clone(), since: *since })
            }
            Absence::Awaited { .. } | Absence::Gone { .. } => None,
        });
        let offers = self.offers.iter().map(|(id, offer)| OfferView {
            id: id.clone(),
            holder: offer.holder.clone(),
            resources: offer.resources.clone(),
            made: offer.made,
            unavailability: self.agents.known[&offer.holder.agent_id].unavailability,
        });
        Snapshot {
            agents: agents.collect(),
            awaited_agents: awaited.collect(),
            unreachable_agents: unreachable.collect(),
            frameworks: self.frameworks.values().map(FrameworkView::of).collect(),
            completed_frameworks: self.completed_frameworks.iter().cloned().collect(),
            executors: self.agents.known.values().flat_map(AgentState::live_executors).cloned().collect(),
            offers: offers.collect(),
            inverse_offers: self.standing_inverse_offers(),
            operations: self.agents.known.values().flat_map(|agent| agent.operations.values()).cloned().collect(),
            policy: self.policy.clone(),
            listed_roles: self.config.roles.iter().flatten().cloned().collect(),
            taken: self.now(),
        }
    }
}

impl Handle<GetInfo> for Master {
    fn handle(&mut self, _: GetInfo) -> Info {
        Info { info: self.info.clone(), started: self.started, elected: self.elected }
    }
}

impl Handle<GetAgentAddress> for Master {
    fn handle(&mut self, GetAgentAddress(id): GetAgentAddress) -> Option<SocketAddr> {
        self.agents.known.get(&id).map(|agent| agent.host.address)
    }
}

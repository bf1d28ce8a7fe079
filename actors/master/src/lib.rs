//! The master: frameworks, agents, offers and tasks.
//!
//! This crate is internal to mesolith. Its one actor is spread over a module for each of those, with the handlers
//! beside the state that they change.

mod accept;
mod agents;
mod census;
mod config;
mod election;
mod executors;
mod frameworks;
mod maintenance;
mod metrics;
mod offers;
mod operations;
mod reconcile;
mod roles;
pub mod snapshot;
mod tasks;
mod watchers;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use allocator::Allocator;
use process::store::Store;
use process::time::Timestamp;
use process::{Context, Map, Node, Pid};
use protocol::metrics::{Counters, Tally};
use protocol::quota::Quota;
use protocol::{FrameworkId, MESOS_VERSION, OfferId, Role, v1};
use registrar::{Registrar, Registry};

pub use agents::{AgentConnected, AgentOrder, OrderAgent, OrderError};
pub use census::{GetTotals, Totals};
pub use config::Config;
pub use election::Elected;
pub use executors::holder_of_executor;
pub use frameworks::{
    CallError, Claim, Deactivate, FrameworkMetrics, GetSchedulerPid, Notice, OwnerOfStream, SchedulerCall, StreamId,
    Subscribe, Teardown,
};
pub use maintenance::{GetMaintenance, Maintain, MaintenanceError};
pub use metrics::{Count, GetMetrics};
pub use operations::{Operate, OperateError};
pub use roles::{Policy, PolicyError, UpdateQuotas, UpdateWeights};
pub use tasks::holder_of;
pub use watchers::{Change, Feed, Watch};

pub struct Master {
    cx: Context<Self>,
    config: Config,
    info: v1::MasterInfo,
    started: Timestamp,
    elected: Option<Timestamp>,
    allocator: Pid<Allocator>,
    registrar: Pid<Registrar>,
    frameworks: Map<FrameworkId, frameworks::FrameworkState>,
    completed_frameworks: VecDeque<snapshot::FrameworkView>,
    agents: agents::Agents,
    offers: Map<OfferId, offers::Offer>,
    maintenance: maintenance::Maintenance,
    policy: Policy,
    /// With the changes that are still being stored.
    intended_quotas: BTreeMap<Role, Quota>,
    serials: Serials,
    counters: Counters,
    tally: Tally,
    watchers: watchers::Watchers,
}

/// The actors of a running master.
#[derive(Clone)]
pub struct Actors {
    pub master: Pid<Master>,
    pub allocator: Pid<Allocator>,
    pub registrar: Pid<Registrar>,
}

/// Ids are the master's own id and a number, so a restarted master never repeats one.
#[derive(Default)]
struct Serials {
    framework: u64,
    agent: u64,
    offer: u64,
    connection: u64,
    epoch: u64,
}

fn take_next(serial: &mut u64) -> u64 {
    std::mem::replace(serial, *serial + 1)
}

impl Master {
    /// Starts a master that is alone, and so leads at once. `registry` is what `store` held.
    pub fn spawn(node: &Node, config: Config, store: Rc<dyn Store>, registry: Registry) -> Actors {
        let actors = Self::stand_by(node, config, store);
        actors.master.tell(Elected { registry, fetch_time: Duration::ZERO });
        actors
    }

    /// Starts a master, with its allocator and registrar. It knows nothing of the cluster until it is [`Elected`].
    pub fn stand_by(node: &Node, config: Config, store: Rc<dyn Store>) -> Actors {
        let registrar = Registrar::spawn(node, store);
        let mut allocator = None;
        let master = node.spawn("master", |cx: Context<Self>| Self {
            allocator: allocator.insert(Allocator::spawn(node, config.allocator.clone(), cx.pid().recipient())).clone(),
            registrar: registrar.clone(),
            info: describe(node.uuid().to_string(), &config),
            started: node.now(),
            elected: None,
            frameworks: Map::default(),
            completed_frameworks: VecDeque::new(),
            agents: agents::Agents::recover(&cx, &config, BTreeMap::new(), BTreeMap::new(), false),
            maintenance: registrar::Maintenance::default().into(),
            offers: Map::default(),
            policy: Policy { weights: config.allocator.weights.clone(), quotas: BTreeMap::new() },
            intended_quotas: BTreeMap::new(),
            serials: Serials::default(),
            counters: Counters::new(metrics::COUNTERS),
            tally: metrics::empty_tally(),
            watchers: watchers::Watchers::default(),
            config,
            cx,
        });
        let allocator = allocator.expect("`spawn` has called its closure");
        Actors { master, allocator, registrar }
    }

    fn now(&self) -> Timestamp {
        self.cx.node().now()
    }
}

fn describe(id: String, Config { address, hostname, domain, .. }: &Config) -> v1::MasterInfo {
    use v1::master_info::{Capability, capability::Type};
    v1::MasterInfo {
        id,
        // The four bytes in network order, read as the little-endian integer that Mesos sends.
        ip: if let SocketAddr::V4(v4) = address { u32::from_le_bytes(v4.ip().octets()) } else { 0 },
        port: address.port().into(),
        pid: Some(format!("master@{address}")),
        hostname: Some(hostname.clone()),
        version: Some(MESOS_VERSION.to_owned()),
        address: Some(address_of(hostname, *address)),
        domain: domain.clone(),
        capabilities: [Type::AgentUpdate, Type::AgentDraining, Type::QuotaV2]
            .map(|kind| Capability { r#type: Some(kind.into()) })
            .into(),
    }
}

fn address_of(hostname: &str, address: SocketAddr) -> v1::Address {
    v1::Address { hostname: Some(hostname.to_owned()), ip: Some(address.ip().to_string()), port: address.port().into() }
}

/// Appends to a history that keeps only its latest `limit` entries.
fn push_bounded<T>(history: &mut VecDeque<T>, entry: T, limit: usize) {
    history.push_back(entry);
    if history.len() > limit {
        history.pop_front();
    }
}

//! The agent: runs one host's tasks, reports on them reliably, and finds them again after a restart.
//!
//! This crate is internal to mesolith. Command tasks and task groups have no executor process: this actor drives
//! them, and reports them as Mesos's own executors would.

mod checkpoint;
mod checks;
pub mod collector;
mod config;
mod disk_work;
mod drain;
mod ending;
mod environment;
mod estate;
mod executors;
mod farewell;
mod history;
pub mod host;
mod identity;
mod launch;
mod leaks;
mod networks;
mod operations;
mod recovery;
mod run;
mod session;
pub mod snapshot;
mod subjects;
mod updates;
mod verdict;
mod volumes;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use containerizer::Containerizer;
use containerizer::messages::WatchNetworks;
use futures::channel::oneshot;
use process::link::Dialer;
use process::store::{Journal, Records, Store};
use process::time::Timestamp;
use process::{Context, Map, Node, Pid};
use protocol::link::{ToAgent, ToMaster};
use protocol::metrics::Counters;
use protocol::operation::OperationKey;
use protocol::{ContainerId, ExecutorKey, Resources, TaskKey, v1};

pub use checkpoint::{FORMATS, Saved};
pub use config::{Config, Notary, Reconfiguration, Recovery};
pub use drain::Drain;
pub use ending::Shutdown;
pub use estate::Estate;
pub use executors::{
    ContainerOfExecutor, DirectMessage, ExecutorCall, ExecutorError, GetAwaitedPids, SubscribeExecutor, SubscribeFrom,
};
pub use farewell::{Farewell, Retire};
pub use leaks::GetLeaks;
pub use recovery::AgentError;
pub use subjects::executor_allowance;
pub use volumes::{folder_of, pool};

/// What an agent is built from.
pub struct Parts {
    pub master: Rc<dyn Dialer<ToMaster, ToAgent>>,
    pub sandboxes: Rc<dyn host::Sandboxes>,
    pub disks: Rc<dyn host::Disks>,
    pub prober: Rc<dyn host::Prober>,
    /// `None` keeps every sandbox.
    pub collector: Option<Pid<collector::Collector>>,
    pub containerizer: containerizer::Parts,
    pub store: Rc<dyn Store>,
    /// What the store held at the start.
    pub checkpoints: Records,
}

pub struct Agent {
    cx: Context<Self>,
    config: Config,
    /// Has an id once the agent has registered, now or before a restart.
    info: v1::AgentInfo,
    started: Timestamp,
    session: session::Session,
    sandboxes: Rc<dyn host::Sandboxes>,
    disks: Rc<dyn host::Disks>,
    prober: Rc<dyn host::Prober>,
    disk_work: disk_work::DiskWork,
    /// What was declared, as operations have converted it.
    total: Resources,
    /// What the paths of volumes start from: the work dir, or after an import that of Mesos's agent.
    volumes_home: PathBuf,
    /// An operation stays here until its end has been acknowledged.
    operations: BTreeMap<OperationKey, operations::Tracked>,
    containerizer: Pid<Containerizer>,
    collector: Option<Pid<collector::Collector>>,
    journal: Journal,
    /// A task stays here until its end has been acknowledged.
    runs: Map<TaskKey, run::Run>,
    executors: Map<ExecutorKey, executors::ExecutorRun>,
    history: history::History,
    /// What failed destroys still hold. It is withheld from offers until a retry succeeds.
    leaks: BTreeMap<ContainerId, Resources>,
    /// Of the containers that are on named networks.
    networks: Map<ContainerId, Vec<v1::NetworkInfo>>,
    counters: Counters,
    /// How long it took to find its containers again, once it has.
    recovery_time: Option<Duration>,
    leaving: Option<farewell::Leaving>,
    halt: Option<oneshot::Sender<Result<Farewell, AgentError>>>,
}

/// The actors of a running agent.
#[derive(Clone)]
pub struct Actors {
    pub agent: Pid<Agent>,
    pub containerizer: Pid<Containerizer>,
    pub collector: Option<Pid<collector::Collector>>,
}

/// Resolves when the agent has left, or cannot go on.
pub type Halted = oneshot::Receiver<Result<Farewell, AgentError>>;

impl Agent {
    /// Starts an agent with its containerizer. It recovers what the checkpoints describe, and then registers.
    pub fn spawn(node: &Node, config: Config, parts: Parts) -> Result<(Actors, Halted), AgentError> {
        let saved = checkpoint::Saved::read(&parts.checkpoints)?;
        let info = identity::describe(&config, &saved)?;
        let total = identity::total(&config, saved.total.as_ref())?;
        let containerizer = Containerizer::spawn(node, config.containerizer.clone(), parts.containerizer);
        let (halt, halted) = oneshot::channel();
        let agent = node.spawn("agent", |cx| {
            let mut agent = Self {
                session: session::Session::new(node, &config, parts.master),
                info,
                started: node.now(),
                sandboxes: parts.sandboxes,
                disks: parts.disks,
                prober: parts.prober,
                disk_work: disk_work::DiskWork::default(),
                total,
                volumes_home: Estate::of(&saved).volumes_home.unwrap_or_else(|| config.work_dir.clone()),
                operations: BTreeMap::new(),
                containerizer: containerizer.clone(),
                collector: parts.collector.clone(),
                journal: Journal::new(parts.store),
                runs: Map::default(),
                executors: Map::default(),
                history: history::History::new(config.max_completed_executors_per_framework),
                leaks: BTreeMap::new(),
                networks: Map::default(),
                counters: Counters::new(snapshot::COUNTERS),
                recovery_time: None,
                leaving: None,
                halt: Some(halt),
                config,
                cx,
            };
            containerizer.tell(WatchNetworks(agent.cx.pid().recipient()));
            agent.recover(saved);
            agent
        });
        Ok((Actors { agent, containerizer, collector: parts.collector }, halted))
    }

    fn now(&self) -> Timestamp {
        self.cx.node().now()
    }

    fn tell_collector(&self, news: impl FnOnce() -> collector::Sandbox) {
        self.collector.as_ref().inspect(|collector| collector.tell(news()));
    }

    fn halt(&mut self, outcome: Result<Farewell, AgentError>) {
        self.session.close();
        self.halt.take().map(|halt| halt.send(outcome));
    }
}

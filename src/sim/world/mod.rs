//! The simulated cluster: real actors, booted on fake hosts.

mod crashes;
mod disk;
mod election;
mod engine;
mod errands;
mod executor;
mod gpus;
mod host;
mod host_traits;
mod network;
mod outage;
mod processes;
mod storage;
mod switchboard;
pub mod trespass;

use std::cell::{Cell, RefCell};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use agent::{Agent, Recovery};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt};
use master::Master;
use process::observer::Observer;
use process::time::Clock;
use process::{Guard, Node, detach, runtime, time};
use protocol::authorization::Acls;
use protocol::{Resources, v1};
use rand::{RngExt, SeedableRng};
use registrar::Registry;

use self::crashes::Tripwire;
use self::disk::Disk;
use self::election::Election;
pub use self::election::MAX_MASTERS;
use self::engine::FakeEngine;
use self::errands::{Desk, Errand};
use self::gpus::FakeRegister;
pub use self::host::{Host, Stored};
use self::network::Path;
use self::outage::Outage;
pub use self::storage::{entry_of, storage_pool};
pub use self::switchboard::Switchboard;
use super::invariants::Promises;
use super::watch::Watch;
use super::{Behaviour, Fault, Random};
use crate::api::{MasterApi, Settings};

pub const MAX_AGENTS: usize = 200_000;

#[derive(Clone, Debug)]
pub struct AgentSpec {
    pub resources: Resources,
    pub attributes: Vec<v1::Attribute>,
    pub hostname: Option<String>,
}

/// All that a world is built from.
pub struct Blueprint {
    pub seed: u64,
    pub master: master::Config,
    /// The masters', and the agents'.
    pub acls: [Arc<Acls>; 2],
    /// More than one elect their leader through ZooKeeper.
    pub masters: usize,
    pub agents: Vec<AgentSpec>,
    pub timing: Timing,
    pub commands: Rc<dyn Fn(&str) -> Behaviour>,
    /// Sees every node.
    pub observer: Option<Rc<dyn Observer>>,
}

/// In whole milliseconds, which is all that the virtual clock can tell apart.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// One way, between the master and an agent or a scheduler.
    pub network: Duration,
    pub disk_sync: Duration,
    /// Each step of a launch or a destroy takes between nothing and this.
    pub longest_step: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { network: Duration::from_millis(1), disk_sync: Duration::from_millis(1), longest_step: Duration::ZERO }
    }
}

impl Blueprint {
    pub fn new(seed: u64) -> Self {
        let (master, commands) = (master::Config::default(), Rc::new(Behaviour::of_shell));
        let (acls, timing) = (trespass::acls(), Timing::default());
        Self { seed, master, acls, masters: 1, agents: Vec::new(), timing, commands, observer: None }
    }
}

/// Starts tasks that belong to no node, and so outlive the crash of whichever node asked.
#[derive(Clone)]
pub struct Outside(futures::channel::mpsc::UnboundedSender<LocalBoxFuture<'static, ()>>);

impl Outside {
    fn new() -> Self {
        let (sender, tasks) = futures::channel::mpsc::unbounded();
        detach(tasks.for_each(async |task| detach(task)));
        Self(sender)
    }

    pub fn run(&self, task: impl Future<Output = ()> + 'static) {
        let _ = self.0.unbounded_send(task.boxed_local());
    }
}

pub struct World {
    pub watch: Rc<Watch>,
    pub switchboard: Switchboard,
    pub machines: Vec<Machine>,
    pub clock: Clock,
    pub desk: Desk,
    pub promises: Rc<Promises>,
    master: RefCell<Option<Guard>>,
    master_config: master::Config,
    agent_acls: Arc<Acls>,
    master_disk: Disk,
    master_outage: Outage,
    master_tripwire: Rc<Tripwire>,
    election: Option<Election>,
    observer: Option<Rc<dyn Observer>>,
    outside: Outside,
    random: RefCell<Random>,
}

/// An agent's host, its disk and its way to the master, and the agent if it is running.
pub struct Machine {
    pub spec: AgentSpec,
    pub host: Host,
    pub engine: FakeEngine,
    pub gpu_holders: FakeRegister,
    pub disk: Disk,
    pub path: Path,
    running: RefCell<Option<(agent::Actors, Guard)>>,
    outage: Outage,
    tripwire: Rc<Tripwire>,
    has_lost_power: Cell<bool>,
    is_gone: Cell<bool>,
}

impl Machine {
    pub fn agent(&self) -> Option<agent::Actors> {
        self.running.borrow().as_ref().map(|(actors, _)| actors.clone())
    }
}

impl World {
    pub async fn start(blueprint: Blueprint) -> Rc<Self> {
        let Blueprint { seed, master, acls: [acls, agent_acls], masters, agents, timing, commands, observer } =
            blueprint;
        let (watch, outside, mut random) = (Watch::start(), Outside::new(), Random::seed_from_u64(seed));
        let switchboard = Switchboard::new(timing.network, watch.clone());
        let surroundings = Rc::new(host::Surroundings {
            watch: watch.clone(),
            switchboard: switchboard.clone(),
            outside: outside.clone(),
            commands,
            longest_step: timing.longest_step,
            random: RefCell::new(Random::seed_from_u64(random.random())),
        });
        let with_host = |spec: AgentSpec| (Host::new(surroundings.clone(), spec.resources.clone()), spec);
        let machine = |(host, spec): (Host, AgentSpec)| Machine {
            engine: FakeEngine::new(host.clone()),
            gpu_holders: FakeRegister::default(),
            host,
            disk: Disk::new(timing.disk_sync),
            path: Path::new(timing.network, switchboard.clone(), outside.clone()),
            running: RefCell::new(None),
            outage: Outage::default(),
            tripwire: Rc::default(),
            has_lost_power: Cell::new(false),
            is_gone: Cell::new(false),
            spec,
        };
        let world = Rc::new(Self {
            machines: agents.into_iter().map(with_host).map(machine).collect(),
            election: (masters > 1).then(|| Election::new(masters, timing.network, watch.clone())),
            watch,
            switchboard,
            clock: Clock::starting_now(),
            master: RefCell::new(None),
            master_config: master::Config { acls, ..master },
            agent_acls,
            master_disk: Disk::new(timing.disk_sync),
            master_outage: Outage::default(),
            master_tripwire: Rc::default(),
            desk: Desk::default(),
            promises: Rc::default(),
            observer,
            outside,
            random: RefCell::new(random),
        });
        match &world.election {
            Some(election) => world.hold_election(election).await,
            None => world.boot_master().await,
        }
        futures::future::join_all((0..world.machines.len()).map(|agent| world.boot_agent(agent))).await;
        world
    }

    fn node(&self, name: String) -> Node {
        let node = Node::simulated(name, self.clock, self.random.borrow_mut().random());
        node.observe(self.watch.clone());
        self.observer.iter().for_each(|observer| node.observe(observer.clone()));
        node
    }

    async fn boot_master(&self) {
        let (node, config, disk) =
            (self.node("master".to_owned()), self.master_config.clone(), self.master_disk.clone());
        node.observe(self.master_tripwire.clone());
        node.observe(self.promises.clone());
        let registry = Registry::read(&disk.records()).expect("a simulated disk damages nothing");
        let (actors, guard) = runtime::boot(move || Master::spawn(&node, config, Rc::new(disk), registry)).await;
        self.switchboard.set_master(Some(self.api_of(actors)));
        self.master.replace(Some(guard));
    }

    fn api_of(&self, master: master::Actors) -> MasterApi {
        let mut api = MasterApi::new(master, None);
        api.settings = Arc::new(Settings { acls: self.master_config.acls.clone(), ..Settings::default() });
        api
    }

    fn hostname_of(&self, agent: usize) -> String {
        self.machines[agent].spec.hostname.clone().unwrap_or_else(|| format!("agent{agent}"))
    }

    async fn boot_agent(self: &Rc<Self>, number: usize) {
        let Machine { spec, host, engine, gpu_holders, disk, path, running, tripwire, is_gone, .. } =
            &self.machines[number];
        let config = agent::Config {
            address: address_of(number),
            hostname: self.hostname_of(number),
            boot_id: host.boot_id(),
            recovery: if is_gone.get() { Recovery::Cleanup } else { Recovery::Reconnect },
            resources: spec.resources.filter(|kind| kind.provider.is_none()),
            providers: storage::providers(&spec.resources),
            attributes: spec.attributes.clone(),
            acls: self.agent_acls.clone(),
            // Simulated agents serve no API, so nobody could ask.
            max_completed_executors_per_framework: 0,
            ..agent::Config::default()
        };
        let leader_dialer = self.election.as_ref().map(|election| election.dialer(number, path.clone()));
        let mut parts = agent::Parts {
            master: Rc::new(path.clone()),
            sandboxes: Rc::new(host.clone()),
            disks: Rc::new(host.clone()),
            prober: Rc::new(host.clone()),
            collector: None,
            containerizer: host_traits::containerizer_parts(host),
            store: Rc::new(disk.clone()),
            checkpoints: disk.records(),
        };
        let node = self.node(format!("agent{number}"));
        node.observe(tripwire.clone());
        let (own_host, engine, gpu_holders) = (host.clone(), engine.clone(), gpu_holders.clone());
        let start = move || {
            parts.master = leader_dialer.map_or(parts.master, |make| make());
            let gpus = gpu_holders.start_allocator(&node, &config.resources);
            parts.containerizer.isolators.extend(gpus.clone().map(|allocator| gpus::isolator(allocator, own_host)));
            parts.containerizer.docker = Some(engine.containerizer(gpus));
            Agent::spawn(&node, config, parts).expect("an agent restarts as it was")
        };
        let ((actors, halted), guard) = runtime::boot(start).await;
        host.set_agent(Some(actors.agent.clone()));
        running.replace(Some((actors, guard)));
        self.restart_when_halted(number, halted);
    }

    pub fn inject(self: &Rc<Self>, fault: &Fault) {
        let until = time::deadline(fault.lasting());
        match *fault {
            Fault::Delay { agent, by, .. } => self.machines[agent].path.slow_down(by, until),
            Fault::Cut { agent } => self.machines[agent].path.cut(),
            Fault::Partition { agent, .. } => self.machines[agent].path.partition(until),
            Fault::SchedulerDisconnect { ref framework, .. } => self.switchboard.disconnect(framework, until),
            Fault::TaskCrash { agent } => self.machines[agent].host.crash_a_task(),
            Fault::IgnoreSigterm { agent, .. } => self.machines[agent].host.ignore_sigterm(until),
            Fault::StepFails { agent, step, .. } => self.machines[agent].host.fail(step, until),
            Fault::StepHangs { agent, step, .. } => self.machines[agent].host.hang(step, until),
            Fault::KillDuring { agent, step } => self.machines[agent].host.kill_during(step),
            Fault::EngineRestart { agent, .. } => self.machines[agent].engine.stop(until),
            Fault::AgentRestart { agent, .. } => self.crash_agent(agent, until),
            Fault::MasterRestart { .. } => self.crash_master(until),
            Fault::AgentCrash { agent, after, lasting } => {
                self.trip(&self.machines[agent].tripwire, after, move |world| {
                    world.crash_agent(agent, time::deadline(lasting));
                });
            }
            Fault::SessionExpiry { .. } => self.election.iter().for_each(|election| election.expire_session(until)),
            Fault::LeaderCutOff { .. } => self.election.iter().for_each(|election| election.cut_leader_off(until)),
            Fault::ZooKeeperOutage { .. } => self.election.iter().for_each(|election| election.go_down(until)),
            Fault::MasterCrash { after, lasting } => {
                self.trip(&self.master_tripwire, after, move |world| world.crash_master(time::deadline(lasting)));
            }
            Fault::Reboot { agent, .. } => self.cut_power(agent, until),
            Fault::Retire { agent, .. } => self.retire_agent(agent, until),
            Fault::Deactivate { agent, .. } => self.send_on_errand(Errand::Deactivate, agent, until),
            Fault::Drain { agent, .. } => self.send_on_errand(Errand::Drain, agent, until),
            Fault::Maintenance { agent, .. } => self.send_on_errand(Errand::Maintain, agent, until),
            Fault::MarkGone { agent, drains_first: false } => self.send_on_errand(Errand::MarkGone, agent, until),
            Fault::MarkGone { agent, drains_first: true } => self.send_on_errand(Errand::DrainForGood, agent, until),
            Fault::Trespass => self.outside.run(trespass::trespass(self.clone())),
        }
    }

    pub fn heal(&self) {
        self.master_outage.end();
        self.master_tripwire.clear();
        self.desk.heal();
        self.switchboard.heal();
        self.election.iter().for_each(Election::heal);
        for machine in &self.machines {
            machine.tripwire.clear();
            machine.outage.end();
            machine.path.heal();
            machine.host.heal();
            machine.engine.heal();
        }
    }

    /// Ends every node. The world's tasks and nodes refer to each other, so none would otherwise be freed.
    pub fn demolish(&self) {
        self.master.take();
        self.election.iter().for_each(Election::demolish);
        self.switchboard.set_master(None);
        for machine in &self.machines {
            machine.running.take();
            machine.host.set_agent(None);
        }
    }
}

/// In the block that is set aside for benchmarks. Nothing is ever sent there.
pub fn address_of(agent: usize) -> SocketAddr {
    let ip = u32::from(Ipv4Addr::new(198, 18, 0, 1)).wrapping_add(u32::try_from(agent).unwrap_or(u32::MAX));
    (Ipv4Addr::from(ip), 5051).into()
}

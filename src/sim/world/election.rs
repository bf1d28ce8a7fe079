//! Several masters, and the ZooKeeper that they share with the agents.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::ready;
use process::link::Dialer;
use process::time::{self, Instant};
use process::{Guard, detach, runtime};
use protocol::link::{ToAgent, ToMaster};
use registrar::zookeeper::simulated::Servers;
use registrar::zookeeper::{Candidate, SESSION_TIMEOUT, Settings};

use super::World;
use super::network::Path;
use super::outage::Outage;
use crate::daemon::{DaemonError, LeaderDialer, Tenure};
use crate::sim::invariants::Succession;
use crate::sim::watch::Watch;

pub const MAX_MASTERS: usize = 9;
/// The defaults of the master's flags.
const SETTINGS: Settings = Settings { fetch_timeout: Duration::from_secs(60), keeps_registry: true };
const STORE_TIMEOUT: Duration = Duration::from_secs(20);
/// How soon the service manager starts a master that has exited.
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Masters are ZooKeeper's first peers, and agents come after them.
pub struct Election {
    servers: Servers,
    seats: Vec<Seat>,
    /// The seat of the latest to win, while it runs.
    leader: Rc<Cell<Option<usize>>>,
    succession: Rc<Succession>,
    _timekeeping: Guard,
}

#[derive(Default)]
struct Seat {
    running: RefCell<Option<Guard>>,
    outage: Outage,
}

impl Election {
    pub fn new(masters: usize, latency: Duration, watch: Rc<Watch>) -> Self {
        let (servers, timekeeping) = Servers::new(latency, SESSION_TIMEOUT);
        Self {
            servers,
            seats: std::iter::repeat_with(Seat::default).take(masters).collect(),
            leader: Rc::default(),
            succession: Succession::new(watch),
            _timekeeping: process::spawn(timekeeping),
        }
    }

    /// The leader loses its session, and cannot reach ZooKeeper to learn of that.
    pub fn expire_session(&self, until: Instant) {
        if let Some(leader) = self.leader.get() {
            self.servers.cut_off(leader, until);
            self.servers.expire(leader);
        }
    }

    pub fn cut_leader_off(&self, until: Instant) {
        self.leader.get().into_iter().for_each(|leader| self.servers.cut_off(leader, until));
    }

    pub fn go_down(&self, until: Instant) {
        self.servers.go_down(until);
    }

    pub fn heal(&self) {
        self.servers.heal();
        self.seats.iter().for_each(|seat| seat.outage.end());
    }

    pub fn demolish(&self) {
        self.seats.iter().for_each(|seat| drop(seat.running.take()));
    }

    /// Makes an agent's dialer, which has to be done on that agent's node.
    pub fn dialer(&self, agent: usize, path: Path) -> impl FnOnce() -> Rc<dyn Dialer<ToMaster, ToAgent>> + use<> {
        let (zookeeper, leader) = (self.servers.peer(self.seats.len() + agent), self.leader.clone());
        move || {
            Rc::new(LeaderDialer::new(zookeeper, move |named| match leader.get() {
                Some(seat) if named.port == u32::from(port_of(seat)) => path.dial(),
                _ => ready(Err(io::ErrorKind::ConnectionRefused.into())).boxed_local(),
            }))
        }
    }
}

fn port_of(seat: usize) -> u16 {
    (5050..).nth(seat).unwrap_or_default()
}

impl World {
    /// Returns once one of them leads.
    pub(super) async fn hold_election(self: &Rc<Self>, election: &Election) {
        for seat in 0..election.seats.len() {
            self.boot_candidate(seat).await;
        }
        while election.leader.get().is_none() {
            time::sleep(Duration::from_millis(1)).await;
        }
    }

    async fn boot_candidate(self: &Rc<Self>, seat: usize) {
        let Some(election) = &self.election else { return };
        let (node, mut config) = (self.node(format!("master{seat}")), self.master_config.clone());
        config.address.set_port(port_of(seat));
        let candidate = Candidate::new(election.servers.peer(seat), SETTINGS);
        let (world, leader, succession) = (self.clone(), election.leader.clone(), election.succession.clone());
        let start = move || {
            let mut tenure =
                Tenure::contested(&node, config, succession.tap(candidate.store()), candidate, STORE_TIMEOUT);
            succession.observe(&node);
            let api = world.api_of(tenure.actors.clone());
            detach(async move {
                let take_office = || {
                    node.observe(world.master_tripwire.clone());
                    node.observe(world.promises.clone());
                    leader.set(Some(seat));
                    world.switchboard.set_master(Some(api));
                };
                if let DaemonError::Election(error) = tenure.serve(take_office).await {
                    world.watch.violate("followers go on", format!("master{seat}: {error}"));
                }
                world.stop_candidate(seat, time::deadline(RESTART_DELAY));
            });
        };
        let ((), guard) = runtime::boot(start).await;
        election.seats[seat].running.replace(Some(guard));
    }

    pub(super) fn crash_leader(self: &Rc<Self>, election: &Election, until: Instant) {
        election.leader.get().into_iter().for_each(|leader| self.stop_candidate(leader, until));
    }

    fn stop_candidate(self: &Rc<Self>, seat: usize, until: Instant) {
        let Some(election) = &self.election else { return };
        election.seats[seat].outage.extend(until);
        if election.seats[seat].running.take().is_none() {
            return;
        }
        if election.leader.get() == Some(seat) {
            election.leader.set(None);
            self.switchboard.set_master(None);
        }
        let world = self.clone();
        self.outside.run(async move {
            runtime::settle().await;
            if let Some(election) = &world.election {
                election.seats[seat].outage.over().await;
            }
            world.boot_candidate(seat).await;
        });
    }
}

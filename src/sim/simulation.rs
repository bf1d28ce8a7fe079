//! The simulator as a library: a cluster for a test to run its own framework on.

use std::rc::Rc;
use std::time::Duration;

use process::runtime;
use protocol::attributes;

use super::world::{AgentSpec, Blueprint, MAX_MASTERS, World};
use super::{Behaviour, Fault, Violation, invariants};
use crate::client::Client;
use crate::daemon::MasterFlags;

/// Why a simulation did not succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something that the [`Simulation`] was given could not be read.
    #[error("{0}")]
    Setting(String),
    /// The cluster broke one of its own invariants. That is a bug in mesolith, unless an actor of yours panicked.
    #[error("with seed {seed}, {violation}")]
    #[non_exhaustive]
    Violated {
        /// The seed that gives this run.
        seed: u64,
        /// The first violation.
        violation: Violation,
    },
}

/// Describes a cluster, and runs a test on it.
#[must_use]
pub struct Simulation {
    blueprint: Blueprint,
    master_flags: Vec<String>,
    error: Option<String>,
}

impl Simulation {
    /// A cluster with a master and no agents yet.
    pub fn new(seed: u64) -> Self {
        Self { blueprint: Blueprint::new(seed), master_flags: Vec::new(), error: None }
    }

    /// Adds `count` agents, each with `resources` such as `cpus:4;mem:4096`.
    pub fn agents(self, count: usize, resources: &str) -> Self {
        self.agents_with_attributes(count, resources, "")
    }

    /// Like [`Simulation::agents`], with `attributes` such as `rack:r1`.
    pub fn agents_with_attributes(mut self, count: usize, resources: &str, attributes: &str) -> Self {
        let read = || -> Result<_, Box<dyn std::error::Error>> {
            Ok(AgentSpec { resources: resources.parse()?, attributes: attributes::parse(attributes)?, hostname: None })
        };
        match read() {
            Ok(spec) => self.blueprint.agents.extend(std::iter::repeat_n(spec, count)),
            Err(error) => self.error = Some(error.to_string()),
        }
        self
    }

    /// Makes it `count` masters, from 1 to 9. Several elect a leader through a ZooKeeper, and clients reach that one.
    pub fn masters(mut self, count: usize) -> Self {
        self.blueprint.masters = count;
        if !(1..=MAX_MASTERS).contains(&count) {
            self.error = Some(format!("there can be 1 to {MAX_MASTERS} masters"));
        }
        self
    }

    /// Sets one of the flags of `mesolith master`, such as `offer_timeout` to `30secs`.
    pub fn master_flag(mut self, name: &str, value: &str) -> Self {
        self.master_flags.push(format!("--{name}={value}"));
        self
    }

    /// Decides what each task does, from its shell line or its words joined by spaces. The default is
    /// [`Behaviour::of_shell`].
    pub fn commands(mut self, behaviour: impl Fn(&str) -> Behaviour + 'static) -> Self {
        self.blueprint.commands = Rc::new(behaviour);
        self
    }

    /// Runs `test`, in which tokio's clock is virtual too. It must not be called inside another tokio runtime.
    ///
    /// Afterwards all faults are healed and all frameworks torn down, and nothing may be left of any task.
    pub fn run<T>(mut self, test: impl AsyncFnOnce(Cluster) -> T) -> Result<T, Error> {
        self.error.map_or(Ok(()), |error| Err(Error::Setting(error)))?;
        self.blueprint.master = MasterFlags::read(self.master_flags).map_err(Error::Setting)?.config();
        let seed = self.blueprint.seed;
        runtime::run_virtual(async {
            let world = World::start(self.blueprint).await;
            let outcome = invariants::checked(&world, test(Cluster(world.clone()))).await;
            outcome.map_err(|mut violations| Error::Violated { seed, violation: violations.swap_remove(0) })
        })
    }
}

/// A simulated cluster that is running.
#[derive(Clone)]
pub struct Cluster(Rc<World>);

impl Cluster {
    /// A client that works like one of a real master.
    pub fn client(&self) -> Client {
        self.0.switchboard.client()
    }

    /// Lets `delay` pass, with all that happens in it.
    pub async fn advance(&self, delay: Duration) {
        process::testing::advance(delay).await;
    }

    /// The virtual time since the start.
    pub fn elapsed(&self) -> Duration {
        self.0.watch.elapsed()
    }

    /// Makes a fault happen now.
    ///
    /// # Panics
    ///
    /// If it names an agent that the cluster does not have.
    pub fn inject(&self, fault: Fault) {
        self.0.inject(&fault);
    }

    /// Ends every fault now.
    pub fn heal(&self) {
        self.0.heal();
    }

    /// A hash of every message so far. The same seed and the same test give the same digest.
    pub fn digest(&self) -> u64 {
        self.0.watch.digest()
    }
}

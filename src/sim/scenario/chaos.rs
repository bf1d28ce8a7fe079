//! A scenario drawn from a seed alone: a small, busy cluster in which much goes wrong.

use std::time::Duration;

use protocol::quota::{Quota, RoleQuota};
use protocol::{Quantities, Resources, Role, Scalar};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::faults::{FaultPlan, Kind};
use super::{ExecutorKind, FrameworkPlan, Habit, HealthCheck, JobSource, ReservationPlan, Scenario, between};
use crate::sim::Random;
use crate::sim::world::{AgentSpec, Timing, storage_pool};

const ROLES: [&str; 5] = ["*", "eng", "eng/web", "eng/db", "ops"];
/// Jobs arrive and faults strike within about this time.
const BUSY: Duration = Duration::from_secs(600);

struct Dice(Random);

impl Scenario {
    pub fn chaos(seed: u64) -> Self {
        // Not the run's own stream of numbers, which starts from the same seed.
        let mut dice = Dice(Random::seed_from_u64(!seed));
        let agents: Vec<_> = (0..dice.0.random_range(2..=6)).map(|_| dice.agent()).collect();
        let mut frameworks: Vec<_> = (0..dice.0.random_range(1..=4)).map(|number| dice.framework(number)).collect();
        frameworks.extend((0..dice.0.random_range(0..=2)).map(|number| {
            let habit = Habit::Stateful { every: dice.milliseconds(20_000, 60_000) };
            FrameworkPlan {
                checkpoint: dice.0.random_bool(0.7),
                ..FrameworkPlan::new(format!("stateful{number}"), dice.named_role(), habit)
            }
        }));
        let quotas = (0..dice.0.random_range(0..=4)).flat_map(|_| dice.quota()).collect();
        let reservations = (0..dice.0.random_range(0..=2)).map(|_| dice.reservation()).collect();
        // Each run has only some kinds of fault, so that the milder ones are not always drowned out.
        let kinds: Vec<_> = Kind::COMMON.into_iter().filter(|_| dice.0.random_bool(0.6)).collect();
        let masters = if seed.is_multiple_of(3) { dice.0.random_range(2..=3) } else { 1 };
        let kinds = kinds.into_iter().chain(Kind::OF_ELECTIONS.into_iter().filter(|_| masters > 1));
        let kinds = kinds.chain((seed % 4 == 1).then_some(Kind::Trespass));
        let faults = kinds.flat_map(|kind| dice.faults(kind)).collect();
        let timing = Timing {
            network: dice.milliseconds(0, 50),
            disk_sync: dice.milliseconds(0, 200),
            longest_step: dice.milliseconds(0, 500),
        };
        Self {
            master: dice.master(),
            masters,
            timing,
            agents,
            frameworks,
            quotas,
            reservations,
            faults,
            must_finish: true,
            ..Self::empty("chaos".to_owned())
        }
    }
}

impl Dice {
    /// Small values are as likely as large ones.
    fn milliseconds(&mut self, least: u64, most: u64) -> Duration {
        let ceiling = most >> self.0.random_range(0..=most.ilog2());
        Duration::from_millis(self.0.random_range(least..=ceiling.max(least)))
    }

    fn role(&mut self) -> Role {
        ROLES.choose(&mut self.0).and_then(|role| role.parse().ok()).unwrap_or(Role::DEFAULT)
    }

    fn named_role(&mut self) -> Role {
        std::iter::repeat_with(|| self.role()).find(|role| !role.is_default()).unwrap_or(Role::DEFAULT)
    }

    /// It may well starve a job, so it is taken away again.
    fn quota(&mut self) -> [(Duration, RoleQuota); 2] {
        let (role, guarantee) = (self.named_role(), Scalar::whole(self.0.random_range(0..=6)));
        let limit =
            self.0.random_bool(0.6).then(|| ("cpus".to_owned(), guarantee + Scalar::whole(self.0.random_range(0..=6))));
        let quota =
            Quota { guarantees: [("cpus", guarantee)].into_iter().collect(), limits: limit.into_iter().collect() };
        [
            (between(&mut self.0, (Duration::ZERO, BUSY / 2)), RoleQuota(role.clone(), quota)),
            (BUSY, RoleQuota(role, Quota::default())),
        ]
    }

    fn reservation(&mut self) -> ReservationPlan {
        let resources = Resources::scalar("mem", Scalar::whole(self.0.random_range(1..=256)));
        ReservationPlan { role: self.named_role(), resources, agents: self.0.random_range(1..=3) }
    }

    fn master(&mut self) -> master::Config {
        let mut config = master::Config {
            offer_timeout: self.0.random_bool(0.3).then(|| self.milliseconds(5000, 60_000)),
            agent_ping_timeout: self.milliseconds(2000, 15_000),
            max_agent_ping_timeouts: self.0.random_range(2..=5),
            agent_reregister_timeout: self.milliseconds(10_000, 600_000),
            agent_removal_interval: self.0.random_bool(0.2).then(|| self.milliseconds(1000, 600_000)),
            recovery_agent_removal_limit: if self.0.random_bool(0.2) { 0.4 } else { 1.0 },
            allocator_recovery_timeout: self.milliseconds(1000, 600_000),
            registry_gc_interval: self.milliseconds(60_000, 900_000),
            registry_max_agent_age: if self.0.random_bool(0.3) { Duration::ZERO } else { process::time::FOREVER },
            ..master::Config::default()
        };
        config.allocator.interval = self.milliseconds(500, 2000);
        config.allocator.weights =
            (0..self.0.random_range(0..3)).map(|_| (self.role(), self.0.random_range(0.5..4.0))).collect();
        config
    }

    fn agent(&mut self) -> AgentSpec {
        let gpus = self.0.random_range(0..=4);
        let (cpus, reserved, role) = (self.0.random_range(3..=8), self.0.random_range(0..=2), self.role());
        let resources = format!(
            "gpus:{gpus};cpus:{cpus};mem:{};disk:1000;ports:[31000-32000];cpus({role}):{reserved}",
            cpus * 1024
        );
        AgentSpec {
            resources: resources.parse::<Resources>().expect("the text is well formed")
                + &storage_pool(self.0.random_range(0..=2) * 200),
            attributes: Vec::new(),
            hostname: None,
        }
    }

    fn needs(&mut self, most_millicpus: u64) -> Quantities {
        let cpus = Scalar::from_thousandths(self.0.random_range(100..=most_millicpus));
        [("cpus", cpus), ("mem", Scalar::whole(self.0.random_range(32..=256)))].into_iter().collect()
    }

    /// Services are small enough to leave room for every job, so all jobs must finish.
    fn framework(&mut self, number: usize) -> FrameworkPlan {
        let mut habit = match if number == 0 { 0 } else { self.0.random_range(0..5) } {
            0..=2 => {
                let count = self.0.random_range(10..=60_u32);
                let (every, longest) =
                    (between(&mut self.0, (Duration::ZERO, BUSY / count)), self.milliseconds(1000, 120_000));
                Habit::Batch(Some(JobSource {
                    count: count as usize,
                    every,
                    run_time: (Duration::ZERO, longest),
                    needs: self.needs(1900),
                }))
            }
            3 => Habit::Service { instances: self.0.random_range(1..=3), needs: self.needs(200) },
            _ => Habit::Hoarder { hold: self.milliseconds(1000, 30_000) },
        };
        let kinds = [ExecutorKind::Command, ExecutorKind::Default, ExecutorKind::Custom];
        let executor = kinds.choose(&mut self.0).copied().filter(|_| matches!(habit, Habit::Batch(_)));
        let docker = executor != Some(ExecutorKind::Default) && self.0.random_bool(0.4);
        // The GPUs of a running Docker container cannot change, so the tasks of an executor in one can have none.
        if let Habit::Batch(Some(JobSource { needs, .. })) = &mut habit
            && !(docker && executor == Some(ExecutorKind::Custom))
            && self.0.random_bool(0.4)
        {
            *needs += &[("gpus", Scalar::whole(self.0.random_range(1..=2)))].into_iter().collect();
        }
        let plan = FrameworkPlan::new(format!("framework{number}"), self.role(), habit);
        FrameworkPlan {
            executor: executor.unwrap_or_default(),
            docker,
            health_check: [None, Some(HealthCheck::Command), Some(HealthCheck::Tcp)]
                .choose(&mut self.0)
                .copied()
                .flatten(),
            checkpoint: self.0.random_bool(0.7),
            partition_aware: self.0.random_bool(0.5),
            failover_timeout: if self.0.random_bool(0.3) {
                self.milliseconds(0, 60_000)
            } else {
                plan.failover_timeout
            },
            tasks_per_offer: if self.0.random_bool(0.3) { 1 } else { plan.tasks_per_offer },
            ..plan
        }
    }

    fn faults(&mut self, kind: Kind) -> Vec<FaultPlan> {
        let most = match kind {
            Kind::MasterRestart | Kind::Reboot | Kind::Retire | Kind::MarkGone => 3,
            Kind::Deactivate | Kind::Drain | Kind::Maintenance => 2,
            Kind::SessionExpiry | Kind::LeaderCutOff | Kind::ZooKeeperOutage => 3,
            Kind::MasterCrash | Kind::Trespass => 6,
            _ => 12,
        };
        let strikes = self.0.random_range(1..=most);
        let strike = |_| FaultPlan {
            kind,
            at: between(&mut self.0, (Duration::ZERO, BUSY)),
            every: None,
            lasting: self.milliseconds(1, 1_000_000),
            agent: None,
            count: self.0.random_range(1..=2),
            framework: None,
            step: None,
            by: self.milliseconds(1, 30_000),
        };
        (0..strikes).map(strike).collect()
    }
}

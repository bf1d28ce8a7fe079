//! Faults as a scenario plans them: at a given time or at random, on given agents or on any.

use std::time::Duration;

use rand::RngExt;
use rand::seq::{IndexedRandom, index};
use serde::Deserialize;

use super::next_arrival;
use crate::sim::{Fault, Random, Step};

/// The most times that one plan strikes.
const MAX_STRIKES: usize = 1_000_000;
/// More messages than the life of a task has, so that a crash is as likely at any point of it.
const MOST_BEFORE_A_CRASH: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Delay,
    Cut,
    Partition,
    SchedulerDisconnect,
    TaskCrash,
    IgnoreSigterm,
    StepFails,
    StepHangs,
    KillDuring,
    EngineRestart,
    AgentRestart,
    MasterRestart,
    AgentCrash,
    MasterCrash,
    Reboot,
    Retire,
    Deactivate,
    Drain,
    Maintenance,
    MarkGone,
    SessionExpiry,
    LeaderCutOff,
    #[serde(rename = "zookeeper_outage")]
    ZooKeeperOutage,
    Trespass,
}

impl Kind {
    /// Those that need several masters.
    pub const OF_ELECTIONS: [Self; 3] = [Self::SessionExpiry, Self::LeaderCutOff, Self::ZooKeeperOutage];
    /// Those that any seed of `--chaos` may have.
    pub const COMMON: [Self; 20] = [
        Self::Delay,
        Self::Cut,
        Self::Partition,
        Self::SchedulerDisconnect,
        Self::TaskCrash,
        Self::IgnoreSigterm,
        Self::StepFails,
        Self::StepHangs,
        Self::KillDuring,
        Self::EngineRestart,
        Self::AgentRestart,
        Self::MasterRestart,
        Self::AgentCrash,
        Self::MasterCrash,
        Self::Reboot,
        Self::Retire,
        Self::Deactivate,
        Self::Drain,
        Self::Maintenance,
        Self::MarkGone,
    ];
}

/// Whatever is `None` is drawn from the seed at each strike.
#[derive(Clone, Debug)]
pub struct FaultPlan {
    pub kind: Kind,
    pub at: Duration,
    /// With this, it strikes at random from `at` on, so often on average.
    pub every: Option<Duration>,
    pub lasting: Duration,
    pub agent: Option<usize>,
    /// How many agents it strikes at once: those from `agent` on, if that is given.
    pub count: usize,
    pub framework: Option<String>,
    pub step: Option<Step>,
    pub by: Duration,
}

impl FaultPlan {
    /// Each strike up to `horizon`, with its time.
    pub fn draw(
        &self,
        random: &mut Random,
        horizon: Duration,
        agents: usize,
        frameworks: &[String],
    ) -> Vec<(Duration, Fault)> {
        let times: Vec<_> = match self.every {
            None => vec![self.at],
            Some(every) => {
                let times = std::iter::successors(Some(self.at), |last| Some(*last + next_arrival(random, every)));
                times.skip(1).take_while(|time| *time < horizon).take(MAX_STRIKES).collect()
            }
        };
        let mut strikes = Vec::new();
        for time in times {
            let victims = match (self.kind, self.agent) {
                (Kind::MasterRestart | Kind::MasterCrash | Kind::SchedulerDisconnect | Kind::Trespass, _) => vec![0],
                (kind, _) if Kind::OF_ELECTIONS.contains(&kind) => vec![0],
                (_, Some(first)) => (first..agents).take(self.count).collect(),
                (_, None) => index::sample(random, agents, self.count.min(agents)).into_vec(),
            };
            strikes.extend(victims.into_iter().map(|agent| (time, self.strike(random, agent, frameworks))));
        }
        strikes
    }

    fn strike(&self, random: &mut Random, agent: usize, frameworks: &[String]) -> Fault {
        let steps = if self.kind == Kind::KillDuring {
            [&Step::LAUNCH[..], &Step::IN_DOCKER].concat()
        } else {
            [&Step::LAUNCH[..], &Step::IN_DOCKER, &Step::OTHERS].concat()
        };
        let (lasting, step) =
            (self.lasting, self.step.or_else(|| steps.choose(random).copied()).unwrap_or(Step::Fetch));
        match self.kind {
            Kind::Delay => Fault::Delay { agent, by: self.by, lasting },
            Kind::Cut => Fault::Cut { agent },
            Kind::Partition => Fault::Partition { agent, lasting },
            Kind::SchedulerDisconnect => Fault::SchedulerDisconnect {
                framework: self.framework.as_ref().or(frameworks.choose(random)).cloned().unwrap_or_default(),
                lasting,
            },
            Kind::TaskCrash => Fault::TaskCrash { agent },
            Kind::IgnoreSigterm => Fault::IgnoreSigterm { agent, lasting },
            Kind::StepFails => Fault::StepFails { agent, step, lasting },
            Kind::StepHangs => Fault::StepHangs { agent, step, lasting },
            Kind::KillDuring => Fault::KillDuring { agent, step },
            Kind::EngineRestart => Fault::EngineRestart { agent, lasting },
            Kind::AgentRestart => Fault::AgentRestart { agent, lasting },
            Kind::MasterRestart => Fault::MasterRestart { lasting },
            Kind::AgentCrash => {
                Fault::AgentCrash { agent, after: random.random_range(0..MOST_BEFORE_A_CRASH), lasting }
            }
            Kind::MasterCrash => Fault::MasterCrash { after: random.random_range(0..MOST_BEFORE_A_CRASH), lasting },
            Kind::Reboot => Fault::Reboot { agent, lasting },
            Kind::Retire => Fault::Retire { agent, lasting },
            Kind::Deactivate => Fault::Deactivate { agent, lasting },
            Kind::Drain => Fault::Drain { agent, lasting },
            Kind::Maintenance => Fault::Maintenance { agent, lasting },
            Kind::MarkGone => Fault::MarkGone { agent, drains_first: random.random() },
            Kind::SessionExpiry => Fault::SessionExpiry { lasting },
            Kind::LeaderCutOff => Fault::LeaderCutOff { lasting },
            Kind::ZooKeeperOutage => Fault::ZooKeeperOutage { lasting },
            Kind::Trespass => Fault::Trespass,
        }
    }
}

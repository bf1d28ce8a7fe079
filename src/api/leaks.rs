//! The leak ledger: what failed destroys still hold, and why.

use std::time::Duration;

use agent::GetLeaks;
use containerizer::Outcome;
use containerizer::messages::{Leaks, Retry};
use process::time::{self, Instant};
use protocol::authorization::{Action, Caller};
use protocol::metrics::Metrics;
use protocol::{ContainerId, Resources};
use serde::{Deserialize, Serialize};

use super::{AgentApi, ApiError, Daemon};

/// A retry whose steps hang takes minutes. Its caller is told how things stand before the client gives up.
const RETRY_PATIENCE: Duration = Duration::from_secs(45);

#[derive(Serialize, Deserialize)]
pub struct Ledger {
    pub leaks: Vec<Leak>,
}

#[derive(Serialize, Deserialize)]
pub struct Leak {
    pub container_id: ContainerId,
    /// What is kept out of offers, as `--resources` would have it.
    pub withheld: String,
    /// Since the agent started.
    pub tries: u32,
    pub next_try_in_secs: f64,
    /// Those of the last try that are not done.
    pub steps: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub stage: String,
    /// The isolator or the nested container.
    pub part: Option<String>,
    /// `failed`, `discarded` or `deferred`.
    pub outcome: String,
    pub error: Option<String>,
}

impl Leak {
    fn of(containerizer::Leak { container, report, tries, next_try }: containerizer::Leak) -> Self {
        let describe = |containerizer::Step { stage, part, outcome }| {
            let (outcome, error) = match outcome {
                Outcome::Done => return None,
                Outcome::Failed(error) => ("failed", Some(error)),
                Outcome::Discarded => ("discarded", None),
                Outcome::Deferred => ("deferred", None),
            };
            Some(Step { stage: stage.name().to_owned(), part, outcome: outcome.to_owned(), error })
        };
        Self {
            container_id: container,
            withheld: String::new(),
            tries,
            next_try_in_secs: next_try.saturating_duration_since(Instant::now()).as_secs_f64(),
            steps: report.steps.into_iter().filter_map(describe).collect(),
        }
    }
}

impl AgentApi {
    /// Those of the containers that the caller may view. The containerizer knows what is left, and the agent what it
    /// withholds for that.
    pub async fn leaks(&self, caller: &Caller) -> Result<Ledger, ApiError> {
        let (left, withheld) = (self.actors.containerizer.ask(Leaks).await?, self.actors.agent.ask(GetLeaks).await?);
        let (approver, mut leaks) = (self.approver(caller), Vec::new());
        for leak in left.leaks.into_iter().map(Leak::of) {
            if self.may_on_container(caller, Action::ViewContainer, &leak.container_id).await? {
                let withheld = withheld.get(&leak.container_id).map(|held| approver.visible(held).to_string());
                leaks.push(Leak { withheld: withheld.unwrap_or_default(), ..leak });
            }
        }
        leaks.sort_by(|a, b| a.container_id.cmp(&b.container_id));
        Ok(Ledger { leaks })
    }

    /// Tries now to destroy what is left of one container or of all, and returns the ledger after that.
    pub async fn retry_leaks(&self, caller: &Caller, chosen: Option<ContainerId>) -> Result<Ledger, ApiError> {
        let leaks = self.leaks(caller).await?.leaks;
        if let Some(id) = chosen.as_ref().filter(|id| leaks.iter().all(|leak| leak.container_id != **id)) {
            return Err(ApiError::NotFound(format!("a leak of container {id:?}")));
        }
        let _ = time::within(RETRY_PATIENCE, self.actors.containerizer.ask(Retry(chosen))).await;
        self.leaks(caller).await
    }

    pub(super) async fn add_leak_metrics(&self, metrics: &mut Metrics) -> Result<(), ApiError> {
        let ledger = self.actors.containerizer.ask(Leaks).await?;
        metrics.set("containerizer/mesos/container_destroy_errors", ledger.destroy_errors as f64);
        metrics.set_count("mesolith/leaked_containers", ledger.leaks.len());
        let withheld: Resources = self.actors.agent.ask(GetLeaks).await?.values().sum();
        for name in ["cpus", "mem", "disk", "gpus"] {
            metrics.set(format!("mesolith/{name}_withheld"), withheld.amount(name).to_f64());
        }
        Ok(())
    }
}

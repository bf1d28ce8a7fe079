//! Where a master keeps its registry, and whether it has to be elected.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use clap::Parser;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, pending};
use master::{Actors, Elected, Master};
use process::Node;
use process::time::{self, Instant};
use protocol::duration;
use registrar::zookeeper::{Candidate, Settings, ZooKeeper};
use registrar::{Leadership, Overdue, Registry};

use super::store::RedbStore;
use super::{DaemonError, or_in_memory};

/// In the work dir of a master that is alone.
pub const REGISTRY_FILE: &str = "meta/registry.redb";
const RESIGNATION_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Parser)]
#[command(rename_all = "snake_case", next_help_heading = "Several masters")]
pub struct ElectionFlags {
    // Not parsed by clap, which would quote the password in its error.
    /// Elect the leader, and keep the registry, at zk://[USER:PASSWORD@]HOST:PORT,.../PATH
    #[arg(long, value_name = "URL")]
    zk: Option<String>,
    /// A majority of the masters. It is required with --zk, as in Mesos, but ZooKeeper does the replicating
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    quorum: Option<u32>,
    /// How long a leader goes on without ZooKeeper, and about how long it takes to replace one that has died
    #[arg(long, value_name = "DURATION", default_value = "10secs", value_parser = parse_session_timeout)]
    zk_session_timeout: Duration,
    /// A master that has been elected exits if it cannot read the registry in this time
    #[arg(long, value_name = "DURATION", default_value = "1mins", value_parser = duration::parse_positive)]
    registry_fetch_timeout: Duration,
    /// A master exits if it cannot write to the registry in this time
    #[arg(long, value_name = "DURATION", default_value = "20secs", value_parser = duration::parse_positive)]
    registry_store_timeout: Duration,
}

/// ZooKeeper counts milliseconds in 32 bits, and grants far less than a day.
pub fn parse_session_timeout(text: &str) -> Result<Duration, duration::DurationError> {
    Ok(duration::parse_positive(text)?.min(Duration::from_secs(86_400)))
}

/// How a master comes by its registry.
pub struct Office {
    /// With none, the registry is not kept.
    pub work_dir: Option<PathBuf>,
    pub zookeeper: Option<ZooKeeper>,
    fetch_timeout: Duration,
    pub store_timeout: Duration,
}

impl Default for Office {
    fn default() -> Self {
        ElectionFlags::parse_from(["defaults"]).office(None, None)
    }
}

impl ElectionFlags {
    /// `work_dir` is `None` for a registry that is not kept.
    pub fn check(&self, work_dir: Option<PathBuf>) -> Result<Office, DaemonError> {
        let zookeeper = self.zk.as_deref().map(|url| ZooKeeper::at(url, self.zk_session_timeout)).transpose()?;
        if zookeeper.is_some() && work_dir.is_some() && self.quorum.is_none() {
            return Err(DaemonError::NoQuorum);
        }
        Ok(self.office(work_dir, zookeeper))
    }

    fn office(&self, work_dir: Option<PathBuf>, zookeeper: Option<ZooKeeper>) -> Office {
        Office {
            work_dir,
            zookeeper,
            fetch_timeout: self.registry_fetch_timeout,
            store_timeout: self.registry_store_timeout,
        }
    }

    pub fn warning(&self, work_dir: Option<&Path>) -> Option<String> {
        match (&self.zk, work_dir.map(|folder| folder.join(REGISTRY_FILE))) {
            (None, _) if self.quorum > Some(1) => {
                Some("--quorum has no effect: without --zk this master is alone".to_owned())
            }
            (Some(_), Some(file)) if file.exists() => {
                Some(format!("{} is not used with --zk; `mesolith registry` can move it to ZooKeeper", file.display()))
            }
            _ => None,
        }
    }
}

/// A master's time in office, from its start to its exit.
pub struct Tenure {
    pub actors: Actors,
    candidate: Option<Candidate>,
    overdue: LocalBoxFuture<'static, Overdue>,
}

impl Office {
    pub fn start(&self, node: &Node, config: master::Config) -> Result<Tenure, DaemonError> {
        if let Some(zookeeper) = self.zookeeper.clone() {
            let settings = Settings { fetch_timeout: self.fetch_timeout, keeps_registry: self.work_dir.is_some() };
            let candidate = Candidate::new(zookeeper, settings);
            return Ok(Tenure::contested(node, config, candidate.store(), candidate, self.store_timeout));
        }
        let began = Instant::now();
        let (store, records) = or_in_memory(
            self.work_dir.as_ref().map(|dir| RedbStore::open(dir.join(REGISTRY_FILE), registrar::FORMAT)),
        )?;
        let (registry, (store, overdue)) = (Registry::read(&records)?, registrar::punctual(store, self.store_timeout));
        let actors = Master::stand_by(node, config, store);
        actors.master.tell(Elected { registry, fetch_time: began.elapsed() });
        Ok(Tenure { actors, candidate: None, overdue: overdue.boxed_local() })
    }
}

impl Tenure {
    /// `store` is the candidate's, which a simulation taps.
    pub fn contested(
        node: &Node,
        config: master::Config,
        store: Rc<dyn process::store::Store>,
        candidate: Candidate,
        store_timeout: Duration,
    ) -> Self {
        node.observe(Rc::new(candidate.leadership()));
        let (store, overdue) = registrar::punctual(store, store_timeout);
        Self {
            actors: Master::stand_by(node, config, store),
            candidate: Some(candidate),
            overdue: overdue.boxed_local(),
        }
    }

    pub fn leadership(&self) -> Leadership {
        self.candidate.as_ref().map(Candidate::leadership).unwrap_or_default()
    }

    /// Stands for election and then leads, for as long as this master can. It must exit after that.
    pub async fn serve(&mut self, on_victory: impl FnOnce()) -> DaemonError {
        let lead = async {
            let Some(candidate) = &self.candidate else { return pending().await };
            if let Err(error) = self.actors.win(candidate).await {
                return error.into();
            }
            on_victory();
            DaemonError::Deposed(candidate.hold().await)
        };
        tokio::select! {
            biased;
            error = lead => error,
            overdue = &mut self.overdue => overdue.into(),
        }
    }

    /// Lets the next master take over at once.
    pub async fn resign(&self) {
        let Some(candidate) = &self.candidate else { return };
        if !matches!(time::within(RESIGNATION_TIMEOUT, candidate.resign()).await, Ok(Ok(()))) {
            tracing::debug!("the other masters will notice this one's exit when its session expires");
        }
    }
}

//! After a restart of the agent: finds out what the launcher, the isolators and the provisioner still hold.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use isolator::{Limits, Subject};
use process::{Discarded, Map, Set, time};
use protocol::{ContainerId, Resources, v1};
use serde::{Deserialize, Serialize};

use crate::actor::Crew;
use crate::docker::Remembered;
use crate::host::Survivor;
use crate::messages::Attached;

#[derive(Debug, thiserror::Error)]
#[error("could not recover the {part}: {cause}")]
pub struct RecoveryError {
    part: String,
    cause: String,
}

/// What the containerizer must know to take up a nested or standalone container of which the agent has no record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Papers {
    resources: Resources,
    cpus_limit: Option<f64>,
    mem_limit: Option<f64>,
    sandbox: PathBuf,
    info: Option<Box<v1::ContainerInfo>>,
}

impl Papers {
    pub fn of(Subject { resources, limits, sandbox, info, .. }: &Subject) -> Self {
        let (resources, sandbox, info) = (resources.clone(), sandbox.clone(), info.clone());
        Self { resources, cpus_limit: limits.cpus, mem_limit: limits.mem, sandbox, info }
    }

    /// Before they are written down, when the container has ended. Volumes and images can carry secrets.
    pub fn drop_secrets(&mut self) {
        self.info = None;
    }

    fn into_subject(self, id: ContainerId) -> Subject {
        let Self { resources, cpus_limit, mem_limit, sandbox, info } = self;
        Subject {
            id,
            resources,
            limits: Limits { cpus: cpus_limit, mem: mem_limit },
            sandbox,
            info,
            ..Subject::default()
        }
    }
}

#[derive(Default)]
pub struct Kept {
    pub subject: Subject,
    pub is_standalone: bool,
    /// The pid of its command, if that had started.
    pub started: Option<u32>,
}

pub struct Recovered {
    /// Parents come before their children.
    pub wanted: Vec<Kept>,
    pub orphans: Vec<ContainerId>,
    /// Those of both that the Docker engine may be running.
    pub in_docker: Set<ContainerId>,
}

/// Those that the agent names, those that are standalone, and whatever is nested in either and has papers.
fn choose(named: Vec<Subject>, mut survivors: Vec<Survivor>) -> Map<ContainerId, Kept> {
    let mut kept: Map<_, _> =
        named.into_iter().map(|subject| (subject.id.clone(), Kept { subject, ..Kept::default() })).collect();
    survivors.sort_by(|a, b| a.id.cmp(&b.id));
    for Survivor { id, started, papers } in survivors {
        if let Some(named) = kept.get_mut(&id) {
            named.started = started;
            if let Some(papers) = papers {
                named.subject.sandbox = papers.sandbox;
            }
        } else if let Some(papers) = papers.filter(|_| id.parent().is_none_or(|parent| kept.contains_key(&parent))) {
            let is_standalone = id.parent().is_none();
            kept.insert(id.clone(), Kept { subject: papers.into_subject(id), is_standalone, started });
        }
    }
    kept.sort_keys();
    kept
}

pub async fn recover(crew: &Crew, named: Vec<Subject>) -> Result<Recovered, RecoveryError> {
    let survivors = bounded(crew, "launcher", async { Ok(crew.launcher.recover().await) }).await?;
    let mut held: Set<_> = survivors.iter().map(|survivor| survivor.id.clone()).collect();
    let wanted = choose(named, survivors);
    let in_docker = recover_docker(crew).await?;
    held.extend(in_docker.iter().cloned());
    let own = wanted.values().filter(|kept| !in_docker.contains(&kept.subject.id));
    let running: Arc<[_]> = own.filter_map(|kept| Some((kept.subject.clone(), kept.started?))).collect();

    for (name, isolator) in &crew.isolators {
        let recover = isolator::Recover { running: running.clone(), alarm: crew.cx.pid().recipient() };
        held.extend(bounded(crew, &format!("isolator {name}"), isolator.ask(recover)).await?);
    }
    held.extend(bounded(crew, "provisioner", crew.provisioner.ask(provisioner::Recover)).await?);
    held.retain(|id| !wanted.contains_key(id));
    Ok(Recovered { wanted: wanted.into_values().collect(), orphans: held.into_iter().collect(), in_docker })
}

async fn recover_docker(crew: &Crew) -> Result<Set<ContainerId>, RecoveryError> {
    let Some(docker) = &crew.docker else { return Ok(Set::default()) };
    let announce = |Remembered { id, networks, .. }| {
        if let Some(watcher) = crew.watcher.get() {
            watcher.tell(Attached(id.clone(), networks, None));
        }
        id
    };
    let failed = |error| RecoveryError { part: "Docker containerizer".to_owned(), cause: format!("{error}") };
    Ok(docker.recover().await.map_err(failed)?.into_iter().map(announce).collect())
}

async fn bounded<T, E: Display>(
    crew: &Crew,
    part: &str,
    step: impl Future<Output = Result<Result<T, E>, Discarded>>,
) -> Result<T, RecoveryError> {
    let failed = |cause: &dyn Display| RecoveryError { part: part.to_owned(), cause: cause.to_string() };
    let reply = time::within(crew.config.step_timeout, step).await.map_err(|late| failed(&late))?;
    reply.map_err(|discarded| failed(&discarded))?.map_err(|error| failed(&error))
}

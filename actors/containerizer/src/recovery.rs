//! After a restart of the agent: finds out what the launcher, the isolators and the provisioner still hold.

use std::fmt::Display;
use std::sync::Arc;

use isolator::Subject;
use process::{Discarded, Map, Set, time};
use protocol::ContainerId;

use crate::actor::Crew;

#[derive(Debug, thiserror::Error)]
#[error("could not recover the {part}: {cause}")]
pub struct RecoveryError {
    part: String,
    cause: String,
}

pub struct Recovered {
    /// Those that the agent asked for, with the pid of each whose command had started.
    pub wanted: Vec<(Subject, Option<u32>)>,
    pub orphans: Vec<ContainerId>,
}

pub async fn recover(crew: &Crew, wanted: Vec<Subject>) -> Result<Recovered, RecoveryError> {
    let survivors = bounded(crew, "launcher", async { Ok(crew.launcher.recover().await) }).await?;
    let pids: Map<_, _> = survivors.into_iter().map(|survivor| (survivor.id, survivor.started)).collect();
    let wanted: Vec<_> = wanted
        .into_iter()
        .map(|subject| (pids.get(&subject.id).copied().flatten(), subject))
        .map(|(pid, subject)| (subject, pid))
        .collect();
    let running: Arc<[_]> = wanted.iter().filter_map(|(subject, pid)| Some((subject.clone(), (*pid)?))).collect();

    let mut held: Set<_> = pids.into_keys().collect();
    for (name, isolator) in &crew.isolators {
        let recover = isolator::Recover { running: running.clone(), alarm: crew.cx.pid().recipient() };
        held.extend(bounded(crew, &format!("isolator {name}"), isolator.ask(recover)).await?);
    }
    held.extend(bounded(crew, "provisioner", crew.provisioner.ask(provisioner::Recover)).await?);
    wanted.iter().for_each(|(subject, _)| _ = held.swap_remove(&subject.id));
    Ok(Recovered { wanted, orphans: held.into_iter().collect() })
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

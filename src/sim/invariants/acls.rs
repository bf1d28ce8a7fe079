//! What the ACLs refuse leaves no trace on any agent.

use protocol::v1::TaskState;
use protocol::{Framework, Resources};

use super::Breach;
use super::books::{Books, ensure};
use crate::sim::world::trespass::PRINCIPAL;

pub const REFUSALS_HOLD: &str = "what the ACLs refuse has no effect";

pub(super) fn check(books: &Books) -> Result<(), Breach> {
    let is_trespasser = |framework: &Framework| framework.info.principal.as_deref() == Some(PRINCIPAL);
    let has_reserved = |total: &Resources| {
        total.any(|kind| kind.reservations.iter().any(|each| each.principal.as_deref() == Some(PRINCIPAL)))
    };
    books.agents.iter().flatten().map(|books| &books.snapshot).try_for_each(|agent| {
        let runs = agent.runs.iter().filter(|run| run.task.state != TaskState::TaskError).map(|run| &run.framework);
        let executors = agent.executors.iter().filter(|view| !view.is_implied).map(|view| &view.framework);
        let has_work = runs.chain(executors).any(|framework| is_trespasser(framework));
        ensure(!has_work && !has_reserved(&agent.total), REFUSALS_HOLD, || {
            format!("{PRINCIPAL} has a task, an executor or a reservation on {}", agent.info.hostname)
        })
    })
}

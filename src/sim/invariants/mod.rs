//! What must hold in every run. It is all checked from outside the actors, through what they answer and send.

pub mod acls;
mod books;
mod events;
mod promises;
mod quota;
mod streams;
mod succession;
#[cfg(test)]
mod tests;
mod volumes;

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use process::runtime::settle;
use process::time::{self, Backoff, Instant};
use protocol::v1::DrainState;
use protocol::v1::master::{Call, call};

use self::books::Books;
pub use self::promises::{Promise, Promises};
pub use self::streams::Streams;
pub use self::succession::Succession;
use super::Violation;
use super::world::World;

/// The name of an invariant, and how it is broken.
pub type Breach = (&'static str, String);

/// Long enough for every backoff in master and agent to have come round several times.
const CONVERGENCE_LIMIT: Duration = Duration::from_secs(3600);

/// A cluster of no more agents than this, with few tasks, is audited far more often.
const SMALL: usize = 8;

/// Runs `main` under audit. Then heals the cluster and tears its frameworks down, checking that each converges.
pub async fn checked<T>(world: &Rc<World>, main: impl Future<Output = T>) -> Result<T, Vec<Violation>> {
    let whole_run = async {
        let value = main.await;
        world.heal();
        converge(world, "the cluster converges", async || unsettled(world).await).await;
        converge(world, "nothing is left", async || tear_down(world).await).await;
        audit(world).await;
        value
    };
    let value = tokio::select! {
        biased;
        () = world.watch.first_violation() => None,
        () = audit_for_ever(world) => None,
        value = whole_run => Some(value),
    };
    world.demolish();
    let violations = world.watch.stop();
    value.filter(|_| violations.is_empty()).ok_or(violations)
}

/// An audit costs as much as the cluster is large, so it comes after that much activity, and never on a timer.
async fn audit_for_ever(world: &World) {
    let (mut mirror, mut mirror_due) = (events::Mirror::default(), 0);
    loop {
        let size = audit(world).await;
        let is_small = world.machines.len() <= SMALL && size < 200;
        if let Some(master) = world.switchboard.master().filter(|_| is_small && world.watch.delivered() >= mirror_due) {
            match mirror.check(&master).await {
                // GET_STATE has the history too, so it costs more the longer a run has gone on.
                Ok(tasks) => mirror_due = world.watch.delivered() + 4 * tasks as u64,
                Err((invariant, detail)) => world.watch.violate(invariant, detail),
            }
        }
        world.watch.after_messages(20 + size * if is_small { 1 } else { 50 }).await;
    }
}

/// Returns how many things it looked at.
async fn audit(world: &World) -> u64 {
    let Some(books) = Books::gather(world).await else { return 0 };
    if let Err((invariant, detail)) = books
        .check()
        .and_then(|()| quota::check(&books, world.watch.last_jolt()))
        .and_then(|()| world.promises.check(&books.master))
        .and_then(|()| volumes::check(&books, world))
        .and_then(|()| acls::check(&books))
    {
        world.watch.violate(invariant, detail);
    }
    books.size()
}

/// Waits until `obstacle` finds none.
async fn converge(world: &World, invariant: &'static str, obstacle: impl AsyncFn() -> Option<String>) {
    let (began, mut backoff) = (Instant::now(), Backoff::new(Duration::from_millis(50), Duration::from_secs(60)));
    while let Some(obstacle) = obstacle().await {
        if began.elapsed() > CONVERGENCE_LIMIT {
            return world.watch.violate(invariant, format!("an hour after the last fault, {obstacle}"));
        }
        time::sleep(backoff.next_delay()).await;
    }
}

async fn unsettled(world: &World) -> Option<String> {
    match Books::gather(world).await {
        Some(books) => books.unsettled(),
        None => Some("the master is down".to_owned()),
    }
}

async fn tear_down(world: &World) -> Option<String> {
    let Some(books) = Books::gather(world).await else { return Some("the master is down".to_owned()) };
    let client = world.switchboard.client();
    let teardowns = books.master.frameworks.iter().map(|view| {
        let teardown = Some(call::Teardown { framework_id: view.framework.id.clone() });
        client.operate(Call { r#type: Some(call::Type::Teardown.into()), teardown, ..Call::default() })
    });
    join_all(teardowns).await;
    settle().await;
    let on_a_host = || {
        world.machines.iter().enumerate().find_map(|(number, machine)| {
            let holder = || machine.gpu_holders.0.borrow().values().next().cloned();
            let container = machine.host.leftovers().pop().or_else(|| machine.engine.leftover()).or_else(holder);
            let container = container.map(|id| format!("container {id}"));
            let checkpoint = || {
                machine.disk.records().into_keys().find(|key| key.contains('/')).map(|key| format!("checkpoint {key}"))
            };
            container.or_else(checkpoint).map(|what| format!("agent{number} still has {what}"))
        })
    };
    let out_of_service = || {
        let mut drains = books.master.agents.iter().filter_map(|view| view.drain);
        let is_at_work = !world.desk.is_idle() || drains.any(|drain| drain.state() == DrainState::Draining);
        is_at_work.then(|| "an agent is still draining, or its operator still waiting".to_owned())
    };
    books.unsettled().or_else(|| books.occupant()).or_else(on_a_host).or_else(out_of_service)
}

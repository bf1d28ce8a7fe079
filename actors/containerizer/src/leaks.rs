//! What failed destroys have left behind, and trying them again.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use process::time::{self, Backoff, Instant};
use process::{Handle, Later};
use protocol::ContainerId;
use tokio::sync::Notify;

use crate::messages::{Leaks, Retry};
use crate::{Containerizer, Report};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub leaks: Vec<Leak>,
    /// How many destroys have failed since the start, however often each was tried.
    pub destroy_errors: u64,
}

/// A container that could not be destroyed entirely.
#[derive(Clone, Debug)]
pub struct Leak {
    pub container: ContainerId,
    /// Of the last try.
    pub report: Report,
    pub tries: u32,
    pub next_try: Instant,
}

/// One container's entry in the ledger, if it has one.
#[derive(Default)]
pub struct Remains {
    leak: RefCell<Option<Leak>>,
    /// Those who want a try now. Each is dropped when one that began after its request is over.
    impatient: RefCell<Vec<oneshot::Sender<()>>>,
    hurry: Notify,
}

impl Remains {
    /// Enters a failure in the ledger. The future then repeats `attempt` until it leaves nothing.
    pub fn retry_until_clean(
        &self,
        container: &ContainerId,
        report: Report,
        attempt: impl AsyncFn() -> Report,
    ) -> impl Future<Output = ()> {
        let (mut backoff, mut tries) = (RETRY, 0);
        let mut note = move |report: Report| {
            let delay = backoff.next_delay();
            tries += 1;
            let leak = (!report.is_clean()).then(|| {
                tracing::error!("container {container}: {report}; trying again in {delay:?}");
                Leak { container: container.clone(), report, tries, next_try: time::deadline(delay) }
            });
            self.leak.replace(leak);
            self.leak.borrow().is_some().then_some(delay)
        };
        let mut pause = note(report);
        async move {
            while let Some(delay) = pause {
                let _ = time::within(delay, self.hurry.notified()).await;
                let _answered_after = self.impatient.take();
                pause = note(attempt().await);
            }
            self.impatient.take();
        }
    }

    /// Cuts the pause before the next try short.
    pub fn hurry(&self) {
        self.hurry.notify_one();
    }

    async fn retry_now(&self) {
        if self.leak.borrow().is_some() {
            let (request, answer) = oneshot::channel();
            self.impatient.borrow_mut().push(request);
            self.hurry();
            answer.map(drop).await;
        }
    }
}

impl Handle<Leaks> for Containerizer {
    fn handle(&mut self, _: Leaks) -> Ledger {
        let leaks = self.containers.values().filter_map(|container| container.remains.leak.borrow().clone());
        Ledger { leaks: leaks.collect(), destroy_errors: self.crew.destroy_errors.get() }
    }
}

impl Handle<Retry> for Containerizer {
    /// The innermost first, because a parent cannot be released before its children.
    fn handle(&mut self, Retry(chosen): Retry) -> Later<()> {
        let is_chosen = |id: &ContainerId| {
            let mut lineage = std::iter::successors(Some(id.clone()), ContainerId::parent);
            chosen.as_ref().is_none_or(|chosen| lineage.any(|id| id == *chosen))
        };
        let leaking = self.containers.values().filter(|container| container.remains.leak.borrow().is_some());
        let mut due: Vec<_> = leaking.filter(|container| is_chosen(container.id())).cloned().collect();
        let depth = |id: &ContainerId| id.as_str().matches('.').count();
        due.sort_by_key(|container| Reverse(depth(container.id())));
        Later::new(async move {
            for level in due.chunk_by(|a, b| depth(a.id()) == depth(b.id())) {
                futures::future::join_all(level.iter().map(|container| container.remains.retry_now())).await;
            }
        })
    }
}

//! One leader after another: none acts once the next has begun, and each finds all that those before it had stored.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use master::Elected;
use process::Node;
use process::observer::{Delivery, Observer};
use process::store::{Batch, MemoryStore, Records, Store, StoreError};

use crate::sim::watch::Watch;

pub struct Succession {
    watch: Rc<Watch>,
    /// How many masters have been elected.
    terms: Cell<u64>,
    acknowledged: MemoryStore,
    /// A write that has not been answered, which the next leader may find or not.
    in_doubt: RefCell<Option<Arc<Batch>>>,
}

impl Succession {
    pub fn new(watch: Rc<Watch>) -> Rc<Self> {
        Rc::new(Self { watch, terms: Cell::new(0), acknowledged: MemoryStore::default(), in_doubt: RefCell::default() })
    }

    /// It must come after the observer of the master's lease, so that it sees only what that lets through.
    pub fn observe(self: &Rc<Self>, node: &Node) {
        node.observe(Rc::new(Witness { succession: self.clone(), term: Cell::new(None) }));
    }

    pub fn tap(self: &Rc<Self>, store: Rc<dyn Store>) -> Rc<dyn Store> {
        Rc::new(Tap { succession: self.clone(), store })
    }

    /// Returns the new term.
    fn hand_over(&self, found: &Records) -> u64 {
        let in_doubt = self.in_doubt.take();
        in_doubt
            .iter()
            .filter(|_| *found != self.acknowledged.records())
            .for_each(|batch| self.acknowledged.apply(batch));
        let expected = self.acknowledged.records();
        if let Some(key) = expected.keys().chain(found.keys()).find(|key| expected.get(*key) != found.get(*key)) {
            self.watch.violate("no acknowledged write is lost", format!("the new leader has another {key:?}"));
        }
        self.terms.update(|terms| terms + 1);
        self.terms.get()
    }
}

/// Watches one master.
struct Witness {
    succession: Rc<Succession>,
    term: Cell<Option<u64>>,
}

impl Observer for Witness {
    fn admit(&self, Delivery { node, span, message }: &Delivery<'_>) -> bool {
        if let Some(Elected { registry, .. }) = message.downcast_ref() {
            self.term.set(Some(self.succession.hand_over(&registry.records())));
        } else if self.term.get().is_some_and(|term| term < self.succession.terms.get()) {
            let detail = format!("{} handles {} after another has been elected", node.name(), span.name);
            self.succession.watch.violate("one master leads", detail);
        }
        true
    }
}

struct Tap {
    succession: Rc<Succession>,
    store: Rc<dyn Store>,
}

impl Store for Tap {
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), StoreError>> {
        let (succession, commit) = (self.succession.clone(), self.store.commit(batch.clone()));
        succession.in_doubt.replace(Some(batch.clone()));
        async move {
            commit.await?;
            succession.in_doubt.take();
            succession.acknowledged.apply(&batch);
            Ok(())
        }
        .boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use master::{GetMetrics, Master, UpdateWeights};
    use process::testing::{run_virtual, settle};
    use process::time::Clock;
    use registrar::Registry;

    use super::*;

    #[test]
    fn a_second_leader_and_a_lost_write_are_both_caught() {
        run_virtual(async {
            let watch = Watch::start();
            let succession = Succession::new(watch.clone());
            let elect = || {
                let node = Node::simulated("master", Clock::starting_now(), 0);
                succession.observe(&node);
                let store = succession.tap(Rc::new(MemoryStore::default()));
                let master = Master::stand_by(&node, master::Config::default(), store).master;
                master.tell(Elected { registry: Registry::default(), fetch_time: Duration::ZERO });
                master
            };
            let first = elect();
            first.ask(UpdateWeights([("role".parse().unwrap(), 2.0)].into())).await.unwrap().unwrap();
            settle().await;
            let _second = elect();
            settle().await;
            first.ask(GetMetrics).await.unwrap();
            let broken: Vec<_> = watch.stop().iter().map(|violation| violation.invariant).collect();
            assert_eq!(broken[..2], ["no acknowledged write is lost", "one master leads"]);
        });
    }
}

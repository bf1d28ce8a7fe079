//! Durable records, synced in groups.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{LocalBoxFuture, ready};
use serde::Serialize;

use crate::time::{self, Backoff};
use crate::{encoding, task, trace};

pub type Records = BTreeMap<String, Vec<u8>>;
/// Records to write, or with `None` to delete.
pub type Batch = BTreeMap<String, Option<Vec<u8>>>;
pub type StoreError = Box<dyn std::error::Error + Send + Sync>;

const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));

/// A disk that holds records by key.
pub trait Store {
    /// Applies the whole batch or none of it, and resolves once it would survive a loss of power.
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), StoreError>>;
}

pub fn apply(batch: &Batch, records: &mut Records) {
    for (key, value) in batch {
        match value {
            Some(value) => records.insert(key.clone(), value.clone()),
            None => records.remove(key),
        };
    }
}

/// A store that lasts as long as the process does, for clusters that are never restarted.
#[derive(Clone, Default)]
pub struct MemoryStore(Rc<RefCell<Records>>);

impl MemoryStore {
    pub fn records(&self) -> Records {
        self.0.borrow().clone()
    }

    pub fn apply(&self, batch: &Batch) {
        apply(batch, &mut self.0.borrow_mut());
    }
}

impl Store for MemoryStore {
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), StoreError>> {
        self.apply(&batch);
        ready(Ok(())).boxed_local()
    }
}

/// Writes to a [`Store`] in order. All that is written while one commit is under way shares the next.
///
/// A commit that fails is retried until it succeeds: whatever waits on it must not happen before.
#[derive(Clone)]
pub struct Journal {
    store: Rc<dyn Store>,
    queue: Rc<RefCell<Queue>>,
}

#[derive(Default)]
struct Queue {
    batch: Batch,
    waiters: Vec<oneshot::Sender<()>>,
    committing: bool,
}

impl Journal {
    pub fn new(store: Rc<dyn Store>) -> Self {
        Self { store, queue: Rc::default() }
    }

    pub fn put<T: Serialize>(&self, key: String, record: &T) {
        self.write(key, Some(encoding::encode(record)));
    }

    pub fn delete(&self, key: String) {
        self.write(key, None);
    }

    /// Resolves once all that has been written so far is durable. Waiters are woken in order.
    pub fn synced(&self) -> impl Future<Output = ()> + use<> {
        let (waiter, synced) = oneshot::channel();
        let mut queue = self.queue.borrow_mut();
        if queue.committing {
            queue.waiters.push(waiter);
        }
        synced.map(drop)
    }

    /// Writes bytes as they are, or with `None` deletes.
    pub fn write(&self, key: String, value: Option<Vec<u8>>) {
        let mut queue = self.queue.borrow_mut();
        queue.batch.insert(key, value);
        if !std::mem::replace(&mut queue.committing, true) {
            task::detach(trace::scoped(None, self.clone().commit_all()));
        }
    }

    async fn commit_all(self) {
        loop {
            let Queue { batch, waiters, .. } = self.queue.replace(Queue { committing: true, ..Queue::default() });
            if batch.is_empty() && waiters.is_empty() {
                self.queue.borrow_mut().committing = false;
                return;
            }
            if !batch.is_empty() {
                self.commit(Arc::new(batch)).await;
            }
            waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
        }
    }

    async fn commit(&self, batch: Arc<Batch>) {
        let mut backoff = RETRY;
        while let Err(error) = self.store.commit(batch.clone()).await {
            let delay = backoff.next_delay();
            tracing::error!("{error}; trying again in {delay:?}");
            time::sleep(delay).await;
        }
    }
}

//! A disk on which a commit takes time, and is lost if its daemon dies first.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use process::store::{Batch, MemoryStore, Records, Store, StoreError};
use process::time;

#[derive(Clone)]
pub struct Disk {
    durable: MemoryStore,
    sync_time: Duration,
    /// Each commit that is under way holds a weak reference, which a crash drops too.
    writers: Rc<()>,
}

impl Disk {
    pub fn new(sync_time: Duration) -> Self {
        Self { durable: MemoryStore::default(), sync_time, writers: Rc::new(()) }
    }

    pub fn records(&self) -> Records {
        self.durable.records()
    }

    pub fn is_idle(&self) -> bool {
        Rc::weak_count(&self.writers) == 0
    }
}

impl Store for Disk {
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), StoreError>> {
        let (durable, writing) = (self.durable.clone(), Rc::downgrade(&self.writers));
        let write = move |()| {
            durable.apply(&batch);
            drop(writing);
            Ok(())
        };
        time::sleep(self.sync_time).map(write).boxed_local()
    }
}

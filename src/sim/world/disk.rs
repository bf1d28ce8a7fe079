//! A disk on which a commit takes time. If its daemon dies first, the commit may or may not have been made.

use std::cell::RefCell;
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
    /// A journal makes one commit at a time.
    unsynced: Rc<RefCell<Option<Arc<Batch>>>>,
}

impl Disk {
    pub fn new(sync_time: Duration) -> Self {
        Self { durable: MemoryStore::default(), sync_time, unsynced: Rc::default() }
    }

    pub fn records(&self) -> Records {
        self.durable.records()
    }

    pub fn is_idle(&self) -> bool {
        self.unsynced.borrow().is_none()
    }

    /// Ends the commit that is under way, if there is one.
    pub fn finish(&self, is_kept: bool) {
        self.unsynced.take().filter(|_| is_kept).inspect(|batch| self.durable.apply(batch));
    }
}

impl Store for Disk {
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), StoreError>> {
        self.unsynced.replace(Some(batch));
        let disk = self.clone();
        time::sleep(self.sync_time).map(move |()| disk.finish(true)).map(Ok).boxed_local()
    }
}

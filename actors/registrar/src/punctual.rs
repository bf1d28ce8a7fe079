//! A deadline on the registry's writes. Everything waits for them, so a master that cannot make one has to give up.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{LocalBoxFuture, pending};
use process::store::{Batch, Store, StoreError};
use process::time::{self, Backoff};

const RETRY: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

#[derive(Debug, thiserror::Error)]
#[error("the registry could not be written within {limit:?}: {}", cause.as_ref().map_or("no answer came".into(), ToString::to_string))]
pub struct Overdue {
    limit: Duration,
    cause: Option<StoreError>,
}

/// A store that tries each commit for as long as `limit`. If that is not enough, the commit never resolves, and the
/// future does.
pub fn punctual(store: Rc<dyn Store>, limit: Duration) -> (Rc<dyn Store>, impl Future<Output = Overdue>) {
    let (alarm, rung) = oneshot::channel();
    let overdue = async {
        match rung.await {
            Ok(overdue) => overdue,
            Err(oneshot::Canceled) => pending().await,
        }
    };
    (Rc::new(Punctual { store, limit, alarm: Rc::new(Cell::new(Some(alarm))) }), overdue)
}

#[derive(Clone)]
struct Punctual {
    store: Rc<dyn Store>,
    limit: Duration,
    alarm: Rc<Cell<Option<oneshot::Sender<Overdue>>>>,
}

impl Store for Punctual {
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), StoreError>> {
        let Self { store, limit, alarm } = self.clone();
        async move {
            let (mut cause, mut backoff) = (None, RETRY);
            let insist = async {
                while let Err(error) = store.commit(batch.clone()).await {
                    tracing::error!("{error}; trying again");
                    cause = Some(error);
                    time::sleep(backoff.next_delay()).await;
                }
            };
            if time::within(limit, insist).await.is_err() {
                alarm.take().map(|alarm| alarm.send(Overdue { limit, cause }));
                pending::<()>().await;
            }
            Ok(())
        }
        .boxed_local()
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use futures::future::{Either, ready, select};
    use process::testing::run_virtual;
    use process::time::Instant;

    use super::*;

    struct FullUntil(Instant);

    impl Store for FullUntil {
        fn commit(&self, _: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), StoreError>> {
            let full = io::Error::from(io::ErrorKind::StorageFull);
            ready(if Instant::now() < self.0 { Err(full.into()) } else { Ok(()) }).boxed_local()
        }
    }

    #[test]
    fn a_full_disk_is_waited_for_only_so_long() {
        let outcome = |full_for| {
            run_virtual(async {
                let disk = Rc::new(FullUntil(time::deadline(Duration::from_secs(full_for))));
                let (store, overdue) = punctual(disk, Duration::from_secs(20));
                match select(store.commit(Arc::default()), overdue.boxed_local()).await {
                    Either::Left((committed, _)) => committed.map_err(|error| error.to_string()),
                    Either::Right((overdue, _)) => Err(overdue.to_string()),
                }
            })
        };
        assert_eq!(outcome(15), Ok(()));
        assert_eq!(outcome(25).unwrap_err(), "the registry could not be written within 20s: no storage space");
    }
}

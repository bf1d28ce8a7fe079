//! Work that is done once for all who want it at the same time.

use std::cell::RefCell;
use std::hash::Hash;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared, WeakShared};
use process::Map;

type Work<T> = LocalBoxFuture<'static, T>;
type Table<K, T> = Rc<RefCell<Map<K, WeakShared<Work<T>>>>>;

/// Work in flight. It goes on while anyone waits for it, and is dropped when nobody does.
pub struct Flights<K, T>(Table<K, T>);

impl<K, T> Default for Flights<K, T> {
    fn default() -> Self {
        Self(Rc::default())
    }
}

impl<K: Clone + Eq + Hash + 'static, T: Clone + 'static> Flights<K, T> {
    /// The work for `key` that is in flight, or else `work`.
    pub fn join(&self, key: K, work: impl Future<Output = T> + 'static) -> Shared<Work<T>> {
        let in_flight = self.0.borrow().get(&key).and_then(WeakShared::upgrade);
        in_flight.unwrap_or_else(|| {
            let listing = Listing { table: self.0.clone(), key: key.clone() };
            let flight = work.inspect(move |_| drop(listing)).boxed_local().shared();
            self.0.borrow_mut().extend(flight.downgrade().map(|weak| (key, weak)));
            flight
        })
    }
}

/// Takes work off the table, whether it has ended or been given up.
struct Listing<K: Eq + Hash, T> {
    table: Table<K, T>,
    key: K,
}

impl<K: Eq + Hash, T> Drop for Listing<K, T> {
    fn drop(&mut self) {
        self.table.borrow_mut().swap_remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use futures::future::{pending, ready};

    use super::*;

    #[test]
    fn work_lasts_while_anyone_waits_and_no_longer() {
        let flights = Flights::default();
        let (first, second) = (flights.join("key", ready(1)), flights.join("key", ready(2)));
        drop(first);
        assert_eq!(second.now_or_never(), Some(1));
        drop(flights.join("key", pending()));
        assert_eq!(flights.join("key", ready(3)).now_or_never(), Some(3));
        assert!(flights.0.borrow().is_empty());
    }
}

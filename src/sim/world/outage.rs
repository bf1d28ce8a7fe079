//! A stretch of time during which something is broken.

use std::cell::Cell;

use process::time::{self, Instant};
use tokio::sync::Notify;

#[derive(Default)]
pub struct Outage {
    until: Cell<Option<Instant>>,
    ended: Notify,
}

impl Outage {
    pub fn extend(&self, until: Instant) {
        self.until.set(self.until.get().max(Some(until)));
    }

    pub fn end(&self) {
        if self.until.take().is_some() {
            self.ended.notify_waiters();
        }
    }

    pub fn is_on(&self) -> bool {
        self.until.get().is_some_and(|until| until > Instant::now())
    }

    pub async fn over(&self) {
        while let Some(until) = self.until.get().filter(|_| self.is_on()) {
            tokio::select! {
                biased;
                () = self.ended.notified() => {}
                () = time::sleep_until(until) => {}
            }
        }
    }
}

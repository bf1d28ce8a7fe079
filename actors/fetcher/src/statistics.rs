//! The fetcher's metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use protocol::metrics::Metrics;

#[derive(Debug, Default)]
pub struct Statistics {
    succeeded: AtomicU64,
    failed: AtomicU64,
    cache_size: u64,
    /// It counts what downloads under way have announced.
    cache_used: AtomicU64,
}

impl Statistics {
    pub(crate) fn new(cache_size: u64) -> Self {
        Self { cache_size, ..Self::default() }
    }

    pub fn add_to(&self, metrics: &mut Metrics) {
        let values = [
            ("task_fetches_succeeded", self.succeeded.load(Relaxed)),
            ("task_fetches_failed", self.failed.load(Relaxed)),
            ("cache_size_total_bytes", self.cache_size),
            ("cache_size_used_bytes", self.cache_used.load(Relaxed)),
        ];
        for (name, value) in values {
            metrics.set(format!("containerizer/fetcher/{name}"), value as f64);
        }
    }

    pub(crate) fn attempt(self: &Arc<Self>) -> Attempt {
        Attempt { statistics: self.clone(), has_succeeded: false }
    }

    pub(crate) fn cache_free(&self) -> u64 {
        self.cache_size - self.cache_used.load(Relaxed)
    }

    pub(crate) fn reserve(&self, bytes: u64) {
        self.cache_used.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn release(&self, bytes: u64) {
        self.cache_used.fetch_sub(bytes, Relaxed);
    }
}

/// One task's fetch. It is counted when it is dropped, so one that was cancelled counts as failed.
pub struct Attempt {
    statistics: Arc<Statistics>,
    has_succeeded: bool,
}

impl Attempt {
    pub fn succeed(mut self) {
        self.has_succeeded = true;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if self.has_succeeded { &self.statistics.succeeded } else { &self.statistics.failed }.fetch_add(1, Relaxed);
    }
}

//! Time that can be virtual: monotonic instants, the wall clock, deadlines and backoff.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
pub use tokio::time::{Instant, sleep_until};

/// Peers choose many delays. Any longer than this is as good as for ever, and could overflow an [`Instant`].
pub const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The moment that is `delay` from now.
pub fn deadline(delay: Duration) -> Instant {
    Instant::now() + delay.min(FOREVER)
}

pub async fn sleep(delay: Duration) {
    sleep_until(deadline(delay)).await;
}

/// Waits for `work`, but no longer than `limit`.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, TimedOut> {
    tokio::time::timeout_at(deadline(limit), work).await.map_err(|_| TimedOut(limit))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out after {0:?}")]
pub struct TimedOut(pub Duration);

/// A moment on the wall clock, as the time since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub Duration);

impl Timestamp {
    pub fn seconds(self) -> f64 {
        self.0.as_secs_f64()
    }

    pub fn nanoseconds(self) -> i64 {
        i64::try_from(self.0.as_nanos()).unwrap_or(i64::MAX)
    }
}

/// Where a node gets its wall time.
#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Reads `epoch` at `origin`, and moves with the runtime's paused clock.
    Virtual {
        origin: Instant,
        epoch: Timestamp,
    },
}

impl Clock {
    /// A virtual clock that reads 2030-01-01T00:00:00Z now.
    pub fn starting_now() -> Self {
        Self::Virtual { origin: Instant::now(), epoch: Timestamp(Duration::from_secs(1_893_456_000)) }
    }

    /// What the clock read at an earlier instant.
    pub fn at(self, instant: Instant) -> Timestamp {
        match self {
            Self::System => Timestamp(self.now().0.saturating_sub(instant.elapsed())),
            Self::Virtual { origin, epoch } => Timestamp(epoch.0 + (instant - origin)),
        }
    }

    #[expect(clippy::disallowed_methods, reason = "the one place that reads the real wall clock")]
    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp(SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()),
            Self::Virtual { .. } => self.at(Instant::now()),
        }
    }
}

/// Delays that double, up to a ceiling.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    next: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, ceiling: Duration) -> Self {
        Self { next: first, ceiling }
    }

    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next.min(self.ceiling);
        self.next = delay.saturating_mul(2);
        delay
    }
}

//! The logging level that an operator can raise for a while. Like the log, it belongs to the process.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use process::time::{self, Instant};
use protocol::v1;

use super::ApiError;

static RAISED: Mutex<Option<(u32, Instant)>> = Mutex::new(None);

/// Above 0, debug lines are logged.
pub fn level() -> u32 {
    let raised = *RAISED.lock().unwrap_or_else(PoisonError::into_inner);
    raised.filter(|(_, until)| Instant::now() < *until).map_or(0, |(level, _)| level)
}

pub fn set(level: u32, duration: Duration) {
    *RAISED.lock().unwrap_or_else(PoisonError::into_inner) = Some((level, time::deadline(duration)));
}

pub(super) fn set_by_call(level: u32, duration: v1::DurationInfo) -> Result<(), ApiError> {
    set(level, duration.to_duration().ok_or_else(|| ApiError::invalid("'duration' must not be negative"))?);
    Ok(())
}

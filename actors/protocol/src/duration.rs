//! Durations as Mesos writes them: `5secs` in flags, seconds or nanoseconds in messages.

use std::time::Duration;

use process::time::{FOREVER, Timestamp};

use crate::v1;

const UNITS: [(&str, f64); 8] = [
    ("weeks", 604_800.0),
    ("days", 86_400.0),
    ("hrs", 3600.0),
    ("mins", 60.0),
    ("secs", 1.0),
    ("ms", 1e-3),
    ("us", 1e-6),
    ("ns", 1e-9),
];
/// Not Mesos's, but what people type.
const SHORT_UNITS: [(&str, f64); 5] = [("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0), ("d", 86_400.0)];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0:?} is not a duration; write a number and one of ns, us, ms, secs, mins, hrs, days or weeks")]
    Malformed(String),
    #[error("the duration must be at least 1ms")]
    TooShort,
}

pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let read = || {
        let (number, unit) = text.trim().split_at(text.trim().find(char::is_alphabetic)?);
        let (_, seconds) = UNITS.iter().chain(&SHORT_UNITS).find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
        Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * seconds).ok()
    };
    read().map(|duration| duration.min(FOREVER)).ok_or_else(|| DurationError::Malformed(text.to_owned()))
}

/// For an interval or a timeout, which at zero would make a daemon spin.
pub fn parse_positive(text: &str) -> Result<Duration, DurationError> {
    Some(parse(text)?).filter(|duration| *duration >= Duration::from_millis(1)).ok_or(DurationError::TooShort)
}

/// Writes a duration in the largest unit that it is a whole number of.
pub fn format(duration: Duration) -> String {
    let in_unit = |(name, seconds): (&str, f64)| {
        let unit = Duration::from_secs_f64(seconds).as_nanos();
        duration.as_nanos().is_multiple_of(unit).then(|| format!("{}{name}", duration.as_nanos() / unit))
    };
    UNITS.into_iter().filter(|_| !duration.is_zero()).find_map(in_unit).unwrap_or_else(|| "0ns".to_owned())
}

/// A client's number of seconds, unless it is negative or not a number. A huge one saturates.
pub fn from_seconds(seconds: f64) -> Option<Duration> {
    (seconds >= 0.0).then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

impl v1::DurationInfo {
    /// `None` if it is negative.
    pub fn to_duration(&self) -> Option<Duration> {
        u64::try_from(self.nanoseconds).ok().map(Duration::from_nanos)
    }
}

impl From<Duration> for v1::DurationInfo {
    fn from(duration: Duration) -> Self {
        Self { nanoseconds: i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX) }
    }
}

impl From<Timestamp> for v1::TimeInfo {
    fn from(time: Timestamp) -> Self {
        Self { nanoseconds: time.nanoseconds() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_read_and_written() {
        for (text, written) in [("100ms", "100ms"), ("1.5secs", "1500ms"), (" 2 H ", "2hrs"), ("14days", "2weeks")] {
            assert_eq!(format(parse(text).unwrap()), written);
        }
        for bad in ["", "soon", "5", "-1secs", "1e400secs", "1 fortnight"] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}

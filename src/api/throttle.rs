//! `--rate_limits`: how fast the frameworks of each principal may make calls.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use process::time::{self, Instant};
use protocol::v1;
use protocol::wire::{WireError, parse_json};

#[derive(Debug, thiserror::Error)]
pub enum RateLimitsError {
    #[error(transparent)]
    Unreadable(#[from] WireError),
    #[error("principal {0:?} is listed twice")]
    Repeated(String),
    #[error("{0} calls a second is not a positive rate")]
    Rate(f64),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the call was dropped: capacity({0}) exceeded")]
pub struct OverCapacity(u64);

pub struct Throttle {
    /// `None` for a principal that is listed without a rate.
    listed: BTreeMap<String, Option<Limit>>,
    /// All others share it.
    rest: Option<Limit>,
}

struct Limit {
    interval: Duration,
    capacity: Option<u64>,
    /// When the last call that was taken may go.
    last_turn: Mutex<Option<Instant>>,
}

impl Throttle {
    pub fn parse(json: &str) -> Result<Self, RateLimitsError> {
        let (limits, mut listed) = (parse_json::<v1::RateLimits>(json)?, BTreeMap::new());
        for v1::RateLimit { qps, principal, capacity } in limits.limits {
            if listed.insert(principal.clone(), Limit::new(qps, capacity)?).is_some() {
                return Err(RateLimitsError::Repeated(principal));
            }
        }
        Ok(Self { listed, rest: Limit::new(limits.aggregate_default_qps, limits.aggregate_default_capacity)? })
    }

    /// Waits for a call's turn. `unread` more of the same sender's wait behind it, and count against the capacity.
    pub async fn pass(&self, principal: Option<&str>, unread: usize) -> Result<(), OverCapacity> {
        let Some(limit) = principal.and_then(|name| self.listed.get(name)).unwrap_or(&self.rest) else { return Ok(()) };
        time::sleep_until(limit.next_turn(unread)?).await;
        Ok(())
    }
}

impl Limit {
    fn new(rate: Option<f64>, capacity: Option<u64>) -> Result<Option<Self>, RateLimitsError> {
        let Some(rate) = rate else { return Ok(None) };
        let interval = Duration::try_from_secs_f64(rate.recip()).map_err(|_| RateLimitsError::Rate(rate))?;
        Ok(Some(Self { interval: interval.min(time::FOREVER), capacity, last_turn: Mutex::default() }))
    }

    fn next_turn(&self, unread: usize) -> Result<Instant, OverCapacity> {
        let (mut last, now) = (self.last_turn.lock().expect("nothing panics under this lock"), Instant::now());
        let ahead = last.map_or(Duration::ZERO, |last| last.saturating_duration_since(now));
        let waiting = ahead.as_nanos().div_ceil(self.interval.as_nanos().max(1)) + unread as u128;
        if let Some(capacity) = self.capacity.filter(|capacity| waiting > 0 && waiting >= u128::from(*capacity)) {
            return Err(OverCapacity(capacity));
        }
        let turn = last.map_or(now, |last| (last + self.interval).clamp(now, time::deadline(time::FOREVER)));
        Ok(*last.insert(turn))
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_principal_has_its_rate_and_the_rest_share_one() {
        let limits = r#"{"limits": [{"principal": "slow", "qps": 2, "capacity": 2}, {"principal": "free"}],
                         "aggregate_default_qps": 10}"#;
        let (throttle, start) = (Throttle::parse(limits).unwrap(), Instant::now());
        let senders = ["slow", "slow", "slow", "slow", "free", "free", "a", "b"].map(Some).into_iter().chain([None]);
        let passed = senders.map(async |who| throttle.pass(who, 0).await.ok().map(|()| start.elapsed().as_millis()));
        let expected = [Some(0), Some(500), Some(1000), None, Some(0), Some(0), Some(0), Some(100), Some(200)];
        assert_eq!(join_all(passed).await, expected);
        assert_eq!(throttle.pass(Some("slow"), 2).await, Err(OverCapacity(2)));
    }

    #[test]
    fn limits_that_make_no_sense_are_refused() {
        let refusal = |json| Throttle::parse(json).err().unwrap().to_string();
        assert!(refusal(r#"{"limits": [{"principal": "a"}, {"principal": "a"}]}"#).contains("listed twice"));
        assert!(refusal(r#"{"aggregate_default_qps": 0}"#).contains("not a positive rate"));
        assert!(refusal(r#"{"limits": [{"qps": 1}]}"#).contains("'limits.principal' is required"));
    }
}

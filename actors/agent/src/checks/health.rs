//! When a task's health is reported, and when it is killed for it.

/// What a task's health checks have found so far.
#[derive(Default)]
pub struct Health {
    /// The grace period ends with the first success.
    has_passed: bool,
    is_reported_healthy: bool,
    consecutive_failures: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Finding {
    NothingNew,
    Healthy,
    Unhealthy,
    Hopeless,
}

impl Health {
    /// Goes on from what was last reported. Failures before a restart of the agent are not counted.
    pub fn after(reported: Option<bool>) -> Self {
        Self { has_passed: reported.is_some(), is_reported_healthy: reported == Some(true), consecutive_failures: 0 }
    }

    /// Each failure that counts is reported, but only the first of several successes.
    pub fn judge(&mut self, has_passed: bool, is_in_grace: bool, most_failures: u32) -> Finding {
        if has_passed {
            (self.has_passed, self.consecutive_failures) = (true, 0);
            return if std::mem::replace(&mut self.is_reported_healthy, true) {
                Finding::NothingNew
            } else {
                Finding::Healthy
            };
        }
        if is_in_grace && !self.has_passed {
            return Finding::NothingNew;
        }
        (self.is_reported_healthy, self.consecutive_failures) = (false, self.consecutive_failures.saturating_add(1));
        if self.consecutive_failures < most_failures { Finding::Unhealthy } else { Finding::Hopeless }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each result is `+` or `-`, and the first three fall in the grace period.
    fn findings(reported: Option<bool>, results: &str) -> String {
        let mut health = Health::after(reported);
        let letter = |(place, result)| match health.judge(result == '+', place < 3, 3) {
            Finding::NothingNew => '.',
            Finding::Healthy => 'h',
            Finding::Unhealthy => 'u',
            Finding::Hopeless => 'X',
        };
        results.chars().enumerate().map(letter).collect()
    }

    #[test]
    fn failures_count_in_a_row_and_only_after_the_grace_period_or_a_success() {
        assert_eq!(findings(None, "------"), "...uuX");
        assert_eq!(findings(None, "-+--++---"), ".huuh.uuX");
        assert_eq!([Some(true), Some(false)].map(|reported| findings(reported, "+-")), [".u", "hu"]);
    }
}

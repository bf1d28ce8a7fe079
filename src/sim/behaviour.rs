//! What a simulated task does, since no program really runs.

use std::time::Duration;

use process::time::FOREVER;
use protocol::duration;

/// How a simulated process behaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Behaviour {
    pub(crate) run_time: Duration,
    pub(crate) exit_code: u8,
    pub(crate) ignores_sigterm: bool,
    pub(crate) is_executor: bool,
}

impl Behaviour {
    /// A process that exits with 0 after `run_time`, unless SIGTERM ends it first.
    pub fn runs_for(run_time: Duration) -> Self {
        Self { run_time: run_time.min(FOREVER), ..Self::default() }
    }

    /// A custom executor. It runs each task's command, or else its `data`, and leaves when it has been idle for a while.
    pub fn executor() -> Self {
        Self { is_executor: true, ..Self::runs_for(FOREVER) }
    }

    /// Exits with this code instead.
    #[must_use]
    pub fn exits_with(self, exit_code: u8) -> Self {
        Self { exit_code, ..self }
    }

    /// Only SIGKILL ends it early.
    #[must_use]
    pub fn ignoring_sigterm(self) -> Self {
        Self { ignores_sigterm: true, ..self }
    }

    /// Reads a shell line of `sleep`, `exit`, `true`, `false`, `echo`, `trap '' TERM` and `executor`, joined by `;`.
    /// Any other command exits with 127, as one that is not found does.
    pub fn of_shell(line: &str) -> Self {
        let mut behaviour = Self::default();
        for command in line.split(';') {
            let words: Vec<_> = command.split_whitespace().collect();
            behaviour.exit_code = match words[..] {
                [] => behaviour.exit_code,
                ["true"] | ["echo", ..] => 0,
                ["false"] => 1,
                ["executor"] => return Self::executor(),
                ["exit", code] => return behaviour.exits_with(code.parse().unwrap_or(2)),
                ["trap", "''", "TERM"] => {
                    behaviour.ignores_sigterm = true;
                    0
                }
                ["sleep", seconds] if let Some(time) = seconds.parse().ok().and_then(duration::from_seconds) => {
                    behaviour.run_time = behaviour.run_time.saturating_add(time).min(FOREVER);
                    0
                }
                _ => return behaviour.exits_with(127),
            };
        }
        behaviour
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shell_lines() {
        let slow = Behaviour::runs_for(Duration::from_millis(2500));
        assert_eq!(
            Behaviour::of_shell("trap '' TERM; sleep 2; sleep 0.5; exit 3; sleep 9"),
            slow.exits_with(3).ignoring_sigterm()
        );
        assert_eq!(Behaviour::of_shell("sleep infinity").run_time, FOREVER);
        assert_eq!(["false;", "echo hi", "make"].map(|line| Behaviour::of_shell(line).exit_code), [1, 0, 127]);
    }
}

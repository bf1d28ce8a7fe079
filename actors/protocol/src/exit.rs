//! How a command's end is worded in a task status. Frameworks parse these messages, so they are Mesos's own.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

const EXITED: &str = "Command exited with status ";
const EXITED_IN_DOCKER: &str = "Container exited with status ";
const SIGNALLED: &str = "Command terminated with signal ";
/// What `strsignal` calls the signals that end a process, by their numbers on Linux.
const SIGNALS: [(i32, &str); 18] = [
    (1, "Hangup"),
    (2, "Interrupt"),
    (3, "Quit"),
    (4, "Illegal instruction"),
    (5, "Trace/breakpoint trap"),
    (6, "Aborted"),
    (7, "Bus error"),
    (8, "Floating point exception"),
    (9, "Killed"),
    (10, "User defined signal 1"),
    (11, "Segmentation fault"),
    (12, "User defined signal 2"),
    (13, "Broken pipe"),
    (14, "Alarm clock"),
    (15, "Terminated"),
    (24, "CPU time limit exceeded"),
    (25, "File size limit exceeded"),
    (31, "Bad system call"),
];

pub fn describe(exit: ExitStatus) -> String {
    let signal = exit.signal().unwrap_or_default();
    match (exit.code(), SIGNALS.iter().find(|(number, _)| *number == signal)) {
        (Some(code), _) => format!("{EXITED}{code}"),
        (None, Some((_, name))) => format!("{SIGNALLED}{name}"),
        (None, None) => format!("{SIGNALLED}{signal}"),
    }
}

/// The engine gives a signal as a code, as a shell would.
pub fn describe_in_docker(exit: ExitStatus) -> String {
    format!("{EXITED_IN_DOCKER}{}", exit.code().or(exit.signal().map(|signal| 128 + signal)).unwrap_or_default())
}

/// The code that a shell would give for the end that a status's message describes.
pub fn shell_code(message: &str) -> Option<u8> {
    let first = message.split(';').next()?;
    if let Some(code) = first.strip_prefix(EXITED).or(first.strip_prefix(EXITED_IN_DOCKER)) {
        return code.parse().ok();
    }
    let name = first.strip_prefix(SIGNALLED)?;
    let signal =
        SIGNALS.iter().find(|(_, own)| *own == name).map(|(number, _)| *number).or_else(|| name.parse().ok())?;
    u8::try_from(signal).ok()?.checked_add(128)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_gives_the_code_back() {
        for (raw, code) in [(0, 0), (3 << 8, 3), (9, 137), (40, 168)] {
            assert_eq!(shell_code(&format!("{}; more", describe(ExitStatus::from_raw(raw)))), Some(code));
            assert_eq!(shell_code(&describe_in_docker(ExitStatus::from_raw(raw))), Some(code));
        }
        assert_eq!(shell_code("Failed to launch container"), None);
    }
}

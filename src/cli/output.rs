//! Passing a task's output on, and what a command does when nobody reads its own.

use std::io::{self, Write};
use std::process::ExitCode;

use super::Failure;

/// What a shell gives for a command whose reader has gone, as under `| head`.
pub const BROKEN_PIPE: u8 = 141;

#[derive(Clone, Copy)]
pub enum Channel {
    Stdout,
    Stderr,
}

impl Channel {
    /// That of its file in a sandbox.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }

    /// It blocks.
    pub fn write(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Stdout => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Self::Stderr => io::stderr().write_all(bytes),
        }
    }

    /// Resolves when the bytes are written, so a slow reader slows their source.
    pub async fn show(self, bytes: Vec<u8>) -> io::Result<()> {
        process::blocking(move || self.write(&bytes)).await
    }

    pub fn gap_notice(self) -> String {
        format!("some of the task's {} was rotated away unread", self.name())
    }
}

pub fn has_no_reader(failure: &Failure) -> bool {
    failure.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// For a command whose exit code says only whether it failed. A reader who has had enough is no failure.
pub fn until_unread(outcome: Result<(), Failure>) -> Result<ExitCode, Failure> {
    match outcome {
        Err(failure) if !has_no_reader(&failure) => Err(failure),
        _ => Ok(ExitCode::SUCCESS),
    }
}

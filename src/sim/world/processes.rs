//! A fake process. It does not run: it only knows when it will end.

use std::cell::Cell;
use std::time::Duration;

use process::time::{self, Instant};
use protocol::ExecutorKey;
use tokio::sync::Notify;

use crate::sim::Behaviour;

pub struct Process {
    pub pid: u32,
    pub has_started: Cell<bool>,
    pub behaviour: Behaviour,
    pub orphan_limit: Duration,
    pub part: Part,
    /// When it ends, and with what wait status.
    end: Cell<Option<(Instant, i32)>>,
    changed: Notify,
}

/// What a process is there for.
pub enum Part {
    CommandTask,
    /// A task of a group, or a check.
    Nested,
    /// It only holds the containers of a group.
    Idle,
    Executor(ExecutorKey),
}

impl Process {
    pub fn new(pid: u32, behaviour: Behaviour, orphan_limit: Duration, part: Part) -> Self {
        Self {
            pid,
            has_started: Cell::new(false),
            behaviour,
            orphan_limit,
            part,
            end: Cell::new(None),
            changed: Notify::new(),
        }
    }

    /// An end can only be brought forward.
    pub fn end_at(&self, at: Instant, status: i32) {
        if self.end.get().is_none_or(|(planned, _)| at < planned) {
            self.end.set(Some((at, status)));
            self.changed.notify_waiters();
        }
    }

    pub fn status(&self) -> Option<i32> {
        self.end.get().filter(|(at, _)| *at <= Instant::now()).map(|(_, status)| status)
    }

    pub fn is_running(&self) -> bool {
        self.has_started.get() && self.status().is_none()
    }

    pub async fn ended(&self) -> i32 {
        loop {
            let due = match (self.status(), self.end.get()) {
                (Some(status), _) => return status,
                (None, end) => end.map_or_else(|| time::deadline(time::FOREVER), |(at, _)| at),
            };
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                () = time::sleep_until(due) => {}
            }
        }
    }
}

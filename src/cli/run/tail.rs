//! Follows a task's output on its agent, through any rotations.

use std::io;
use std::time::Duration;

use futures::future::try_join;
use process::time::{self, Backoff};
use tokio_util::sync::CancellationToken;

use super::console::Console;
use crate::cli::output::Channel;
use crate::client::Client;

const POLL: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(250));
/// A line that grows longer than this is written as it is, without waiting for its end.
const LONGEST_LINE: usize = 1 << 20;

pub struct Tail {
    pub client: Client,
    pub console: Console,
    pub agent: String,
    /// Its path in the files API.
    pub sandbox: String,
    /// Goes before each line, when several tasks share the terminal.
    pub prefix: Option<String>,
    pub task_ended: CancellationToken,
}

impl Tail {
    /// Resolves when the task has ended and all its output has been written.
    pub async fn follow(self) -> io::Result<()> {
        try_join(self.follow_log(Channel::Stdout), self.follow_log(Channel::Stderr)).await.map(drop)
    }

    async fn follow_log(&self, channel: Channel) -> io::Result<()> {
        let name = channel.name();
        let (path, mut cursor, mut unfinished, mut poll) = (format!("{}/{name}", self.sandbox), None, Vec::new(), POLL);
        loop {
            let is_last_chance = self.task_ended.is_cancelled();
            let data = match self.client.read_log(&self.agent, &path, cursor.as_deref()).await {
                Ok(piece) => {
                    if piece.follows_gap {
                        self.console.note(channel.gap_notice());
                    }
                    cursor = Some(piece.cursor);
                    piece.data
                }
                Err(error) if is_last_chance => {
                    self.console.note(format!("the rest of the task's {name} could not be read: {error}"));
                    Vec::new()
                }
                // The agent may be restarting.
                Err(_) => Vec::new(),
            };
            let (is_idle, is_over) = (data.is_empty(), data.is_empty() && is_last_chance);
            unfinished.extend(data);
            let ready = self.take_ready(&mut unfinished, is_over);
            if !ready.is_empty() {
                self.console.write(channel, ready).await?;
            }
            match (is_over, is_idle) {
                (true, _) => return Ok(()),
                (_, true) => drop(self.task_ended.run_until_cancelled(time::sleep(poll.next_delay())).await),
                _ => poll = POLL,
            }
        }
    }

    fn take_ready(&self, unfinished: &mut Vec<u8>, is_over: bool) -> Vec<u8> {
        let Some(prefix) = &self.prefix else { return std::mem::take(unfinished) };
        let whole_lines = unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let length =
            if is_over || unfinished.len() - whole_lines > LONGEST_LINE { unfinished.len() } else { whole_lines };
        let ready: Vec<u8> = unfinished.drain(..length).collect();
        let lines = ready.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line));
        lines.flat_map(|line| [prefix.as_bytes(), line, b"\n"]).collect::<Vec<_>>().concat()
    }
}

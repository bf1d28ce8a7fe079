//! Follows a task's output through its agent's files API.

use std::io;
use std::time::Duration;

use process::time::{self, Backoff};
use protocol::v1::agent::{Call, call, response};
use tokio_util::sync::CancellationToken;

use super::console::{Channel, Console};
use crate::client::{Client, Error};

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
        futures::future::try_join(
            self.follow_file("stdout", Channel::Stdout),
            self.follow_file("stderr", Channel::Stderr),
        )
        .await
        .map(drop)
    }

    async fn follow_file(&self, name: &str, channel: Channel) -> io::Result<()> {
        let (mut offset, mut unfinished, mut poll) = (0, Vec::new(), POLL);
        loop {
            let is_last_chance = self.task_ended.is_cancelled();
            let data = match self.read(name, offset).await {
                // `> /dev/stderr` truncates the file, which then starts over.
                Ok(read) if read.size < offset => {
                    offset = 0;
                    continue;
                }
                Ok(read) => read.data,
                Err(error) if is_last_chance => {
                    self.console.note(format!("the rest of the task's {name} could not be read: {error}"));
                    Vec::new()
                }
                // The agent may be restarting.
                Err(_) => Vec::new(),
            };
            let (is_idle, is_over) = (data.is_empty(), data.is_empty() && is_last_chance);
            offset += data.len() as u64;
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

    async fn read(&self, name: &str, offset: u64) -> Result<response::ReadFile, Error> {
        let read_file = Some(call::ReadFile { path: format!("{}/{name}", self.sandbox), offset, length: None });
        let call = Call { r#type: Some(call::Type::ReadFile.into()), read_file, ..Call::default() };
        Ok(self.client.operate_agent(&self.agent, call).await?.read_file.unwrap_or_default())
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

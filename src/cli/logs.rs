//! `mesolith logs`.

use std::process::ExitCode;
use std::time::Duration;

use process::time::{self, Backoff, Instant};
use protocol::v1::{self, TaskState, agent};

use super::Failure;
use super::output::{Channel, until_unread};
use super::task::{TaskName, agent_of, is_same};
use crate::api::files::sandbox_of;
use crate::client::{Client, Error};
use crate::daemon;

const POLL: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(250));
/// How often a follower asks whether the task has ended.
const END_POLL: Duration = Duration::from_secs(1);

/// Print a task's standard output and standard error
///
/// Each goes to the same stream here, from the oldest rotated file that is left. A task on a custom executor shares
/// that executor's output.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith logs web.1
  mesolith logs -f web --master 10.0.0.1:5050 2>&1 | grep ERROR")]
pub struct Args {
    /// Go on printing until the task has ended
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    task: TaskName,
}

pub fn main(args: &Args) -> Result<ExitCode, Failure> {
    until_unread(daemon::run(print(args)))
}

async fn print(Args { follow, task: name }: &Args) -> Result<(), Failure> {
    let client = name.master.client()?;
    let mut task = name.find(&client).await?;
    while *follow && task.state() == TaskState::TaskStaging {
        time::sleep(END_POLL).await;
        task = name.find(&client).await?;
    }
    let (agent, sandbox) = (agent_of(&client, &task).await?, sandbox_of(&task));
    let mut logs = [Channel::Stdout, Channel::Stderr].map(|channel| Log {
        channel,
        path: format!("{sandbox}/{}", channel.name()),
        cursor: None,
    });
    let mut has_ended = !follow || task.state().is_terminal();
    let (mut poll, mut ask_at) = (POLL, Instant::now());
    loop {
        for log in &mut logs {
            match log.catch_up(&client, &agent).await {
                Ok(true) => poll = POLL,
                Err(error) if has_ended || !error.downcast_ref().is_some_and(may_pass) => return Err(error),
                Ok(false) | Err(_) => {}
            }
        }
        if has_ended {
            return Ok(());
        }
        if ask_at <= Instant::now() {
            (has_ended, ask_at) = (is_over(&client, &agent, &task).await?, time::deadline(END_POLL));
        }
        time::sleep(poll.next_delay()).await;
    }
}

/// The agent may be restarting, or the log yet to be made. But one who is refused would wait in vain.
fn may_pass(error: &Error) -> bool {
    !matches!(error, Error::Rejected { status: 401 | 403, .. })
}

/// The agent's list of tasks is far shorter than the master's, so the master is asked only while the agent is away.
async fn is_over(client: &Client, agent: &str, task: &v1::Task) -> Result<bool, Error> {
    let call = agent::Call { r#type: Some(agent::call::Type::GetTasks.into()), ..Default::default() };
    let live = match client.operate_agent(agent, call).await.map(|response| response.get_tasks.unwrap_or_default()) {
        Ok(lists) => [lists.pending_tasks, lists.queued_tasks, lists.launched_tasks].concat(),
        Err(_) => client.get(v1::master::call::Type::GetTasks).await?.get_tasks.unwrap_or_default().tasks,
    };
    Ok(!live.iter().any(|other| is_same(other, task) && !other.state().is_terminal()))
}

struct Log {
    channel: Channel,
    path: String,
    cursor: Option<String>,
}

impl Log {
    /// Returns whether there was anything new.
    async fn catch_up(&mut self, client: &Client, agent: &str) -> Result<bool, Failure> {
        loop {
            let piece = client.read_log(agent, &self.path, self.cursor.as_deref()).await?;
            if piece.follows_gap {
                Channel::Stderr.show(format!("mesolith: {}\n", self.channel.gap_notice()).into()).await?;
            }
            let is_new = !piece.data.is_empty();
            self.channel.show(piece.data).await?;
            self.cursor = Some(piece.cursor);
            if piece.is_at_end {
                return Ok(is_new);
            }
        }
    }
}

//! `mesolith exec`.

use std::io::{self, IsTerminal, Read};
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::{ExitCode, ExitStatus};

use futures::channel::mpsc;
use futures::stream::{self, BoxStream};
use futures::{SinkExt, Stream, StreamExt, TryStreamExt};
use nix::sys::termios::{self, SetArg, Termios};
use protocol::v1::agent::process_io::{self, Control, Data, control, data};
use protocol::v1::agent::{Call, ProcessIo, call};
use protocol::v1::{self, TaskState, container_info, environment, tty_info};
use rand::TryRng;
use rand::rngs::SysRng;
use tokio::signal::unix::{SignalKind, signal};

use super::Failure;
use super::output::{BROKEN_PIPE, Channel, has_no_reader};
use super::task::{TaskName, agent_of};
use crate::api::files::container_of;
use crate::client::{Client, Error};
use crate::daemon;

/// What a terminal takes for the end of input.
const CTRL_D: u8 = 4;
/// What a shell gives for a command that was interrupted.
const INTERRUPTED: u8 = 130;

/// Run a command inside a task's container
///
/// It runs in the task's working directory, with its environment and as its user, and with no shell. It is killed if
/// this command ends first. Its exit code becomes ours.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith exec web.1 -- ls -l
  mesolith exec -it web --master 10.0.0.1:5050 -- sh
  mesolith exec -i db -- psql < schema.sql")]
pub struct Args {
    /// Pass standard input on to it
    #[arg(short, long)]
    interactive: bool,
    /// Give it a terminal
    #[arg(short, long)]
    tty: bool,
    /// Run it as this user
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    task: TaskName,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub fn main(args: &Args) -> Result<ExitCode, Failure> {
    daemon::run(async {
        let client = args.task.master.client()?;
        let task = args.task.find(&client).await?;
        let is_running = matches!(task.state(), TaskState::TaskRunning | TaskState::TaskKilling);
        let parent = container_of(&task.statuses).filter(|_| is_running).cloned().map(Box::new);
        let not_running = || format!("task {:?} is {}, not running", task.task_id, task.state().as_str_name());
        let value = format!("exec-{:016x}", SysRng.try_next_u64()?);
        let id = v1::ContainerId { value, parent: Some(parent.ok_or_else(not_running)?) };
        let (agent, stop) = (agent_of(&client, &task).await?, daemon::stop_requested()?);

        let given_up = tokio::select! {
            biased;
            () = stop => Some(INTERRUPTED),
            outcome = args.converse(&agent, &id) => match outcome {
                Err(error) if has_no_reader(&error) => Some(BROKEN_PIPE),
                outcome => outcome.map(|()| None)?,
            },
        };
        let code = conclude(&client, &agent, id).await;
        Ok(given_up.map_or(code, Ok)?.into())
    })
}

impl Args {
    /// Resolves when all the output is written. Dropping it kills the command.
    async fn converse(&self, agent: &str, id: &v1::ContainerId) -> Result<(), Failure> {
        let http = self.task.master.over_http()?;
        let resizes = if self.tty { resizes()?.boxed() } else { stream::empty().boxed() };
        let mut output = pin!(http.open_session(agent, self.session(id.clone())).await?);
        let _raw = (self.tty && self.interactive && io::stdin().is_terminal()).then(RawMode::enter).transpose()?;
        let input = stream::select(self.input()?, resizes);
        let print = async {
            while let Some(record) =
                output.try_next().await.map_err(|error| format!("the session was cut off: {error}"))?
            {
                let Some(data) = record.data else { continue };
                let channel = if data.r#type() == data::Type::Stderr { Channel::Stderr } else { Channel::Stdout };
                channel.show(data.data.unwrap_or_default()).await?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            printed = print => printed,
            // Input also fails when the command has ended, or the agent has gone. The output tells of both.
            Err(refusal @ Error::Rejected { status: ..=403 | 405.., .. }) = http.feed(agent, id.clone(), input) => {
                Err(refusal.into())
            }
        }
    }

    fn session(&self, container_id: v1::ContainerId) -> call::LaunchNestedContainerSession {
        let kind_of_terminal = std::env::var("TERM").ok().filter(|_| self.tty).map(|value| {
            let variable = environment::Variable { name: "TERM".into(), value: Some(value), ..Default::default() };
            v1::Environment { variables: vec![variable] }
        });
        let command = v1::CommandInfo {
            shell: Some(false),
            value: self.command.first().cloned(),
            arguments: self.command.clone(),
            user: self.user.clone(),
            environment: kind_of_terminal,
            ..Default::default()
        };
        let container = self.tty.then(|| v1::ContainerInfo {
            r#type: container_info::Type::Mesos.into(),
            tty_info: Some(our_terminal()),
            ..Default::default()
        });
        call::LaunchNestedContainerSession { container_id, command: Some(command), container }
    }

    /// Our standard input if it is asked for, and then its end.
    fn input(&self) -> io::Result<BoxStream<'static, ProcessIo>> {
        let typed = if self.interactive { standard_input()?.boxed() } else { stream::empty().boxed() };
        // The first may only end a line.
        let end = if self.tty { self.interactive.then(|| vec![CTRL_D; 2]) } else { Some(Vec::new()) };
        let record = |bytes| {
            let data = Some(Data { r#type: Some(data::Type::Stdin.into()), data: Some(bytes) });
            ProcessIo { r#type: Some(process_io::Type::Data.into()), data, control: None }
        };
        Ok(typed.chain(stream::iter(end)).map(record).boxed())
    }
}

/// Read by a thread of its own, because a read cannot be cancelled, and our exit must not wait for it.
fn standard_input() -> io::Result<impl Stream<Item = Vec<u8>>> {
    let (mut sender, chunks) = mpsc::channel(1);
    std::thread::Builder::new().spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer)
            && futures::executor::block_on(sender.send(buffer[..length].to_vec())).is_ok()
        {}
    })?;
    Ok(chunks)
}

fn our_terminal() -> v1::TtyInfo {
    let size = terminal_size::terminal_size();
    let window_size =
        size.map(|(width, height)| tty_info::WindowSize { rows: height.0.into(), columns: width.0.into() });
    v1::TtyInfo { window_size }
}

fn resizes() -> io::Result<impl Stream<Item = ProcessIo>> {
    let mut changes = signal(SignalKind::window_change())?;
    Ok(stream::poll_fn(move |cx| changes.poll_recv(cx)).filter_map(async |()| {
        let tty_info = Some(our_terminal()).filter(|terminal| terminal.window_size.is_some())?;
        let control =
            Control { r#type: Some(control::Type::TtyInfo.into()), tty_info: Some(tty_info), heartbeat: None };
        Some(ProcessIo { r#type: Some(process_io::Type::Control.into()), control: Some(control), data: None })
    }))
}

/// While this is held our terminal interprets nothing, so that even Ctrl-C reaches the container's.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> nix::Result<Self> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw).map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // The terminal may have hung up.
        let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}

/// Learns the command's exit code, and clears its container away.
async fn conclude(client: &Client, agent: &str, container_id: v1::ContainerId) -> Result<u8, Failure> {
    let call = |kind: call::Type| Call { r#type: Some(kind.into()), ..Call::default() };
    let wait_container = Some(call::WaitContainer { container_id: container_id.clone() });
    let end = match client.operate_agent(agent, Call { wait_container, ..call(call::Type::WaitContainer) }).await {
        Err(Error::Rejected { status: 404, .. }) => return Err("the task has ended, and the command with it".into()),
        end => end?.wait_container.unwrap_or_default(),
    };
    // If this fails, the container goes with its task.
    let remove_container = Some(call::RemoveContainer { container_id });
    let _ = client.operate_agent(agent, Call { remove_container, ..call(call::Type::RemoveContainer) }).await;

    let status = end.exit_status.map(ExitStatus::from_raw);
    let code = status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
    Ok(code.and_then(|code| code.try_into().ok()).ok_or("the command's exit status was lost")?)
}

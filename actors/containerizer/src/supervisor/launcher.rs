//! The launcher, POSIX or Linux: the agent's side of the supervisors.

#![expect(clippy::disallowed_types, reason = "this never runs in a simulation")]

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::{mpsc, oneshot};
use futures::future::{LocalBoxFuture, join_all};
use futures::{FutureExt, StreamExt};
use isolator::Hierarchy;
use process::{Map, blocking, briefly, detach, encoding, time};
use protocol::ContainerId;
use serde::Serialize;
use tokio::sync::watch;

use super::attach::Connection;
use super::files::{Folders, Socket};
use super::linux::Linux;
use super::supply::Supply;
use super::wire::{AGENT_TIMEOUT, Assignment, Order, Status};
use super::{attach, child, family};
use crate::host::{AttachError, Attaching, Heritage, HostStep, InputSink, Launcher, OutputStream, Program, Survivor};

/// How long recovery waits for a supervisor's first word, before it goes on without.
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Supervisors(Rc<Shared>);

struct Shared {
    supply: Supply,
    linux: Option<Linux>,
    folders: Folders,
    lines: RefCell<Map<ContainerId, Line>>,
}

/// The connection to one supervisor.
#[derive(Clone)]
struct Line {
    orders: mpsc::UnboundedSender<Bytes>,
    /// It closes when the supervisor is gone and has been cleaned up after.
    status: watch::Receiver<Status>,
    heirs: Rc<Heirs>,
    /// The supervisor may go on to another container.
    is_reusable: bool,
}

/// Those who wait for an answer to `Describe`, in order.
type Heirs = RefCell<VecDeque<oneshot::Sender<Heritage>>>;

impl Line {
    /// If the supervisor is gone, the status says so.
    fn send(&self, message: &impl Serialize) {
        let _ = self.orders.unbounded_send(encoding::encode(message).into());
    }

    /// The first process, if the supervisor is of version 1 and so must not be sent later orders.
    fn of_version_1(&self) -> Option<u32> {
        let status = self.status.borrow();
        status.pid.filter(|_| status.version == 1 && status.exit.is_none())
    }

    fn is_up_to_date(&self) -> bool {
        self.status.borrow().version > 1
    }

    /// The status once `reached` accepts it, or once it will never change again.
    async fn until(mut self, reached: impl Fn(&Status) -> bool) -> Status {
        let _ = self.status.wait_for(|status| reached(status) || status.is_empty).await;
        self.status.borrow().clone()
    }
}

impl Supervisors {
    /// With a hierarchy for its cgroups, it is the Linux launcher.
    pub fn new(binary: PathBuf, folders: Folders, leashes: Option<Hierarchy>) -> io::Result<Self> {
        folders.create()?;
        let linux = leashes.map(|leashes| Linux::new(leashes, &binary)).transpose()?;
        let executable = linux.as_ref().map_or(binary, Linux::executable);
        let supply = Supply::new(executable, folders.runtime.clone());
        Ok(Self(Rc::new(Shared { supply, linux, folders, lines: RefCell::default() })))
    }

    fn line(&self, id: &ContainerId) -> Option<Line> {
        self.0.lines.borrow().get(id).cloned()
    }

    fn start(&self, id: &ContainerId, order: &Order) -> HostStep<()> {
        let line = self.line(id);
        if let Some(line) = line.as_ref().filter(|line| !line.status.borrow().has_started) {
            line.send(order);
        }
        async move {
            let status = line.ok_or(io::ErrorKind::NotFound)?.until(|status| status.has_started).await;
            if status.has_started { Ok(()) } else { Err(gone(status)) }
        }
        .boxed_local()
    }

    /// Where the container's door is, if it has one.
    fn door(&self, id: &ContainerId) -> Result<Folders, AttachError> {
        let has_door = self.line(id).ok_or(AttachError::NotRunning)?.status.borrow().has_door;
        has_door.then(|| self.0.folders.clone()).ok_or(AttachError::NotAttachable)
    }

    fn open_line(&self, id: ContainerId, connection: io::Result<Connection>, is_reusable: bool) -> Line {
        let ((orders, outgoing), (publisher, status)) = (mpsc::unbounded(), watch::channel(Status::default()));
        let (heirs, shared) = (Rc::<Heirs>::default(), self.0.clone());
        let line = Line { orders, status, heirs: heirs.clone(), is_reusable };
        self.0.lines.borrow_mut().insert(id.clone(), line.clone());
        detach(async move {
            match async { converse(connection?, outgoing, &publisher, &heirs).await }.await {
                Ok(Some(vacant)) => shared.supply.take_back(vacant),
                Ok(None) => {}
                Err(error) => tracing::debug!("no word from the supervisor of container {id}: {error}"),
            }
            heirs.take();
            if !publisher.borrow().is_empty {
                let last = publisher.borrow().clone();
                publisher.send_replace(last_word(shared.folders.clone(), id, last).await);
            }
        });
        line
    }
}

/// Returns the connection if the supervisor is vacant, and `None` if it has left.
async fn converse(
    connection: Connection,
    orders: mpsc::UnboundedReceiver<Bytes>,
    status: &watch::Sender<Status>,
    heirs: &Heirs,
) -> io::Result<Option<Connection>> {
    let (mut sink, mut frames) = connection.split();
    let is_vacant = || status.borrow().is_vacant;
    let listen = async {
        while !is_vacant()
            && let Some(frame) = frames.next().await
        {
            let frame = frame?;
            if let Ok(news) = encoding::decode(&frame) {
                status.send_replace(news);
            } else if let Some(heir) = heirs.borrow_mut().pop_front() {
                let _ = heir.send(encoding::decode(&frame).map_err(io::Error::other)?);
            }
        }
        Ok(())
    };
    // An order may find that the supervisor has left. Its last status is then still to be read.
    let has_left =
        |error: &io::Error| matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset);
    let speak = orders.map(Ok).forward(&mut sink).map(|spoken| spoken.err().filter(|error| !has_left(error)));
    tokio::select! {
        biased;
        heard = listen => heard,
        Some(error) = speak => Err(error),
    }?;
    Ok(frames.reunite(sink).ok().filter(|_| is_vacant()))
}

/// How a container ended whose supervisor is gone. If that left no exit file it was killed, and so must be whatever
/// it had in its care.
async fn last_word(folders: Folders, id: ContainerId, last: Status) -> Status {
    let (exit, birth) = blocking(move || (folders.read_exit(&id), folders.read_birth(&id))).await;
    if let Some(status) = exit {
        return status;
    }
    let Some(birth) = birth.map(std::sync::Arc::new) else { return Status { is_empty: true, ..last } };
    while blocking({
        let birth = birth.clone();
        move || birth.kill_session()
    })
    .await
    {
        time::sleep(Duration::from_millis(50)).await;
    }
    Status { is_empty: true, ..last }
}

fn gone(status: Status) -> io::Error {
    io::Error::other(status.failure.unwrap_or_else(|| "the container's process ended before it could start".to_owned()))
}

impl Launcher for Supervisors {
    fn recover(&self) -> HostStep<Vec<Survivor>> {
        let (this, folders) = (self.clone(), self.0.folders.clone());
        let connect_all = move || {
            Ok::<Vec<_>, io::Error>(
                folders.containers()?.into_iter().map(|id| (folders.connect(&id, Socket::Agent), id)).collect(),
            )
        };
        async move {
            let greetings = blocking(connect_all).await?.into_iter().map(async |(socket, id)| {
                let line = this.open_line(id.clone(), socket.and_then(attach::framed), false);
                match time::within(GREETING_TIMEOUT, line.until(|status| status.pid.is_some())).await {
                    Ok(Status { pid, has_started, papers, .. }) => {
                        Survivor { id, started: pid.filter(|_| has_started), papers }
                    }
                    // It is there, but stopped or starved. Its container may well be running.
                    Err(_) => {
                        Survivor { started: this.0.folders.read_birth(&id).map(|birth| birth.pid), id, papers: None }
                    }
                }
            });
            Ok(join_all(greetings).await)
        }
        .boxed_local()
    }

    fn fork(&self, id: &ContainerId, program: Program) -> HostStep<u32> {
        let (this, id) = (self.clone(), id.clone());
        async move {
            // Any other container begins as a copy of its supervisor, whose memory must not hold another's secrets.
            let (supply, is_reusable) = (&this.0.supply, program.needs_no_hold());
            let connection = if is_reusable { supply.any().await } else { supply.fresh().await }?;
            let line = this.open_line(id.clone(), Ok(connection), is_reusable);
            line.send(&Assignment {
                id,
                folders: this.0.folders.clone(),
                program,
                descriptor_limit: super::limits::inherited(),
            });
            let status = line.until(|status| status.pid.is_some()).await;
            status.pid.ok_or_else(|| gone(status))
        }
        .boxed_local()
    }

    fn has_started(&self, id: &ContainerId) -> bool {
        self.line(id).is_some_and(|line| line.status.borrow().has_started)
    }

    fn exec(&self, id: &ContainerId) -> HostStep<()> {
        self.start(id, &Order::Exec)
    }

    fn adopt(&self, id: &ContainerId, pid: u32) -> HostStep<()> {
        self.start(id, &Order::Adopt(pid))
    }

    fn wait(&self, id: &ContainerId) -> LocalBoxFuture<'static, Option<ExitStatus>> {
        let line = self.line(id);
        async move { line?.until(|status| status.exit.is_some()).await.exit.map(ExitStatus::from_raw) }.boxed_local()
    }

    fn terminate(&self, id: &ContainerId, grace: Duration) {
        self.line(id).inspect(|line| line.send(&Order::Terminate { grace }));
    }

    fn signal(&self, id: &ContainerId, signal: i32) {
        match self.line(id) {
            Some(line) if line.is_up_to_date() => line.send(&Order::Signal(signal)),
            line if let Some(pid) = line.as_ref().and_then(Line::of_version_1) => child::send_signal(pid, signal),
            _ => {}
        }
    }

    fn heritage(&self, id: &ContainerId) -> HostStep<Heritage> {
        let line = self.line(id);
        async move {
            let ended = || io::Error::other("its supervisor does not answer");
            let line = line.ok_or_else(ended)?;
            if !line.is_up_to_date() || line.orders.is_closed() {
                let pid = line.of_version_1().ok_or_else(ended)?;
                return blocking(move || family::heritage_of(pid)).await.map_err(io::Error::other);
            }
            let (heir, heritage) = oneshot::channel();
            line.heirs.borrow_mut().push_back(heir);
            line.send(&Order::Describe);
            time::within(AGENT_TIMEOUT, heritage).await.ok().and_then(Result::ok).ok_or_else(ended)
        }
        .boxed_local()
    }

    fn attach_output(&self, id: &ContainerId) -> Attaching<OutputStream> {
        let (door, id) = (self.door(id), id.clone());
        async move { attach::output(door?, id).await }.boxed_local()
    }

    fn attach_input(&self, id: &ContainerId) -> Attaching<Box<dyn InputSink>> {
        let (door, id) = (self.door(id), id.clone());
        async move { attach::input(door?, id).await }.boxed_local()
    }

    fn kill(&self, id: &ContainerId) -> HostStep<()> {
        let line = self.line(id).filter(|line| !line.status.borrow().is_empty);
        let by_supervisor = async move {
            if let Some(line) = line {
                line.send(&Order::Kill);
                line.until(|_| false).await;
            }
        };
        match &self.0.linux {
            Some(linux) => linux.kill(id, by_supervisor).boxed_local(),
            None => by_supervisor.map(Ok).boxed_local(),
        }
    }

    fn forget(&self, id: &ContainerId) -> LocalBoxFuture<'static, ()> {
        let (line, folders, id) = (self.0.lines.borrow_mut().swap_remove(id), self.0.folders.clone(), id.clone());
        async move {
            let Some(mut line) = line else { return };
            line.send(if line.is_reusable { &Order::Vacate } else { &Order::Release });
            let _ = time::within(GREETING_TIMEOUT, line.status.wait_for(|_| false)).await;
            if !line.status.borrow().is_vacant {
                briefly(move || folders.remove_all(&id)).await;
            }
        }
        .boxed_local()
    }
}

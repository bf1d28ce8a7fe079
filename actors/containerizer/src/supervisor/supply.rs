//! Where the agent gets a supervisor: from its nursery, or from among those whose containers have just gone.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use process::{Guard, blocking, time};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::Interest;
use tokio::sync::Mutex;

use super::attach::{self, Connection};
use super::nursery::NAME;

/// How long a supervisor without a container is kept for the next. It gives up by itself after `AGENT_TIMEOUT`.
const LINGER: Duration = Duration::from_secs(2);

pub struct Supply {
    executable: PathBuf,
    folder: PathBuf,
    /// It is started for the first container, and again should it die.
    nursery: Mutex<Option<Nursery>>,
    /// Oldest first, each with the task that will let it go.
    vacant: Rc<RefCell<VecDeque<(Connection, Guard)>>>,
}

impl Supply {
    pub fn new(executable: PathBuf, folder: PathBuf) -> Self {
        Self { executable, folder, nursery: Mutex::default(), vacant: Rc::default() }
    }

    /// A supervisor that has never known another container.
    pub async fn fresh(&self) -> io::Result<Connection> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut nursery = self.nursery.lock().await;
        let is_sent = match &*nursery {
            Some(nursery) => nursery.send(&theirs).await.is_ok(),
            None => false,
        };
        if !is_sent {
            nursery.insert(Nursery::start(&self.executable, &self.folder).await?).send(&theirs).await?;
        }
        attach::framed(ours)
    }

    /// One that is vacant says nothing, unless it has left.
    pub async fn any(&self) -> io::Result<Connection> {
        let is_there = |connection: &mut Connection| connection.next().now_or_never().is_none();
        let vacant = std::iter::from_fn(|| self.vacant.borrow_mut().pop_back())
            .find_map(|(mut connection, _)| is_there(&mut connection).then_some(connection));
        match vacant {
            Some(connection) => Ok(connection),
            None => self.fresh().await,
        }
    }

    pub fn take_back(&self, connection: Connection) {
        let vacant = Rc::downgrade(&self.vacant);
        let dismissal = process::spawn(async move {
            time::sleep(LINGER).await;
            vacant.upgrade().and_then(|vacant| vacant.borrow_mut().pop_front());
        });
        self.vacant.borrow_mut().push_back((connection, dismissal));
    }
}

struct Nursery {
    socket: tokio::net::UnixStream,
    process: Child,
}

impl Nursery {
    async fn start(executable: &Path, folder: &Path) -> io::Result<Self> {
        let (ours, theirs) = tokio::net::UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        let mut command = Command::new(executable);
        command.arg0(NAME).env_clear().current_dir(folder);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { socket: ours, process: blocking(move || command.spawn()).await? })
    }

    async fn send(&self, socket: &UnixStream) -> io::Result<()> {
        let send = || {
            let (sockets, mut space) = ([socket.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut attached = SendAncillaryBuffer::new(&mut space);
            attached.push(SendAncillaryMessage::ScmRights(&sockets));
            Ok(sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut attached, SendFlags::NOSIGNAL)?)
        };
        self.socket.async_io(Interest::WRITABLE, send).await.map(drop)
    }
}

/// It would leave by itself, but only after a guest cluster had returned to the shell.
impl Drop for Nursery {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

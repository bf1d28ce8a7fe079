//! Connections that we open to peers: one for each address, for as long as anyone holds a [`Peer`] there.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, TryFutureExt};
use process::{Map, detach, time};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{Semaphore, mpsc};

use super::frame;
use super::message::{Dropped, Named};
use super::pid::Upid;

pub const MAX_LINES: usize = 4096;
/// Messages. Any more wait in the master or the agent, whose own limits then apply.
const BACKLOG: usize = 64;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that takes nothing for this long has exited. It is long, because a scheduler does not survive the verdict.
const STALL_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a peer has to read the last of a connection that we have done with.
const LINGER: Duration = Duration::from_secs(5);

trait Duplex: AsyncRead + AsyncWrite {}
impl<T: AsyncRead + AsyncWrite> Duplex for T {}

type Connecting = LocalBoxFuture<'static, io::Result<Pin<Box<dyn Duplex>>>>;

pub struct Post {
    /// Where peers reach us.
    address: SocketAddr,
    connect: Box<dyn Fn(SocketAddr) -> Connecting>,
    lines: Rc<RefCell<Map<SocketAddr, mpsc::WeakSender<Vec<u8>>>>>,
    room: Arc<Semaphore>,
}

impl Post {
    pub fn new<F, S>(address: SocketAddr, connect: impl Fn(SocketAddr) -> F + 'static) -> Self
    where
        F: Future<Output = io::Result<S>> + 'static,
        S: AsyncRead + AsyncWrite + 'static,
    {
        let boxed = |stream: S| -> Pin<Box<dyn Duplex>> { Box::pin(stream) };
        let connect = Box::new(move |to| connect(to).map_ok(boxed).boxed_local());
        Self { address, connect, lines: Rc::default(), room: Arc::new(Semaphore::new(MAX_LINES)) }
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// The way from our process of that name to another.
    pub(super) fn peer(&self, from: &str, to: &Upid) -> Result<Peer, Dropped> {
        let open = self.lines.borrow().get(&to.address).and_then(mpsc::WeakSender::upgrade);
        let line = open.filter(|line| !line.is_closed()).map_or_else(|| self.open(to.address), Ok)?;
        Ok(Peer { from: Upid::new(from, self.address), to: to.clone(), line })
    }

    fn open(&self, address: SocketAddr) -> Result<mpsc::Sender<Vec<u8>>, Dropped> {
        let place = self.room.clone().try_acquire_owned().map_err(|_| Dropped::Crowded)?;
        let ((line, queued), lines) = (mpsc::channel(BACKLOG), self.lines.clone());
        lines.borrow_mut().insert(address, line.downgrade());
        let connecting = (self.connect)(address);
        detach(async move {
            if let Err(error) = carry(connecting, queued).await {
                tracing::info!("the connection to {address} has ended: {error}");
            }
            let mut lines = lines.borrow_mut();
            if lines.get(&address).and_then(mpsc::WeakSender::upgrade).is_none_or(|latest| latest.is_closed()) {
                lines.swap_remove(&address);
            }
            drop(place);
        });
        Ok(line)
    }
}

async fn carry(connecting: Connecting, mut queued: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    let connection = time::within(CONNECT_TIMEOUT, connecting).await.map_err(io::Error::other)??;
    let ((mut reader, writer), mut nowhere) = (tokio::io::split(connection), tokio::io::sink());
    let write = async {
        let mut writer = BufWriter::new(writer);
        while let Some(frame) = queued.recv().await {
            let send = async {
                writer.write_all(&frame).await?;
                if queued.is_empty() { writer.flush().await } else { Ok(()) }
            };
            time::within(STALL_TIMEOUT, send).await.map_err(io::Error::other)??;
        }
        // To close with replies unread would reset the connection, and could take our last message with it.
        time::within(LINGER, writer.shutdown()).await.map_err(io::Error::other)??;
        time::sleep(LINGER).await;
        Ok(())
    };
    tokio::select! {
        biased;
        written = write => written,
        replies = tokio::io::copy(&mut reader, &mut nowhere) => replies.map(drop),
    }
}

/// A process elsewhere, as one of ours sees it. Messages to it arrive in order, until it has exited.
#[derive(Clone)]
pub struct Peer {
    pub from: Upid,
    pub to: Upid,
    line: mpsc::Sender<Vec<u8>>,
}

impl Peer {
    /// Waits for room in the backlog.
    pub async fn send<M: Named>(&self, message: M) {
        let _ = self.line.send(self.frame(&message)).await;
    }

    /// For a peer that we must not wait for. The message is lost if the backlog is full.
    pub fn send_if_room<M: Named>(&self, message: M) {
        let _ = self.line.try_send(self.frame(&message));
    }

    fn frame<M: Named>(&self, message: &M) -> Vec<u8> {
        frame::write(&self.from, &self.to, M::NAME, &message.encode_to_vec())
    }

    /// Resolves when our connection to it has closed, or could not be made.
    pub async fn exited(&self) {
        self.line.closed().await;
    }

    pub fn has_exited(&self) -> bool {
        self.line.is_closed()
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use process::testing::{advance, run_virtual};
    use protocol::v0;
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    #[test]
    fn connections_are_shared_bounded_and_closed_after_their_last_message() {
        run_virtual(async {
            let (opened, mut far_ends) = mpsc::unbounded_channel();
            let post = Post::new(([127, 0, 0, 1], 1).into(), move |_| {
                let (near, far) = duplex(64);
                opened.send(far).unwrap();
                ready(Ok(near))
            });
            let peer = |name, port: usize| post.peer("us", &format!("{name}@127.0.0.2:{port}").parse().unwrap());
            let peers: Vec<_> = (1..=MAX_LINES).map(|port| peer("a", port).unwrap()).collect();
            assert!(peer("b", 1).is_ok() && matches!(peer("a", MAX_LINES + 1), Err(Dropped::Crowded)));

            (0..2 * BACKLOG).for_each(|_| peers[0].send_if_room(v0::ShutdownExecutorMessage {}));
            drop(peers);
            let mut text = String::new();
            far_ends.recv().await.unwrap().read_to_string(&mut text).await.unwrap();
            assert_eq!(text.matches("POST /a/").count(), BACKLOG);
            advance(2 * LINGER).await;
            assert!(post.lines.borrow().is_empty() && peer("a", MAX_LINES + 1).is_ok());
        });
    }
}

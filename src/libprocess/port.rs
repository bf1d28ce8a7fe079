//! Connections that peers have opened to us. We read them in order, and never close one for being idle.

use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use process::time;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};

use super::frame::{self, Frame, FrameError};
use super::message::{Dropped, Message};
use super::pid::Upid;

/// How long a message may take to arrive once it has begun.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(60);
/// A sender that takes no replies for this long gets no more. Its messages still count.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
/// Replies to messages that came together share a write, up to this many bytes.
const REPLY_BATCH: usize = 16 << 10;

/// The processes of one daemon.
pub trait Processes {
    fn has(&self, name: &str) -> bool;
    /// The connection's next message waits for this.
    fn take(self: Rc<Self>, message: Message) -> LocalBoxFuture<'static, Result<(), Dropped>>;
    fn count_dropped(&self);
}

/// A daemon as drivers see it.
#[derive(Clone)]
pub struct Port {
    pub(super) processes: Rc<dyn Processes>,
    /// Refuses a message whose pid is not at the address that it came from.
    pub(super) requires_ip_match: bool,
}

impl Port {
    pub async fn serve(self, connection: impl AsyncRead + AsyncWrite, source: IpAddr) {
        let (mut connection, mut replies) = (pin!(BufReader::new(connection)), Replies::default());
        while connection.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty()) {
            let frame = time::within(ARRIVAL_TIMEOUT, frame::read(&mut connection)).await;
            match frame.unwrap_or(Err(FrameError::Malformed("it did not arrive in time"))) {
                Ok(frame) => replies.add(self.deliver(frame, source.to_canonical()).await),
                Err(error) => {
                    tracing::warn!("dropped a message from {source}, and its connection: {error}");
                    self.processes.count_dropped();
                    let is_too_large = matches!(error, FrameError::TooLarge);
                    replies.add(if is_too_large { "413 Content Too Large" } else { "400 Bad Request" });
                    return replies.write(&mut connection).await;
                }
            }
            if connection.buffer().is_empty() || replies.waiting.len() >= REPLY_BATCH {
                replies.write(&mut connection).await;
            }
            // Lets the actors drain their mailboxes, so that a fast peer cannot fill them without bound.
            tokio::task::consume_budget().await;
        }
    }

    /// Returns the status of the reply, which says only whether there is such a process.
    async fn deliver(&self, Frame { from, to, kind, body }: Frame, source: IpAddr) -> &'static str {
        let Some(from) = from.filter(|_| self.processes.has(&to)) else { return "404 Not Found" };
        let (status, outcome) = match from.parse::<Upid>() {
            Ok(from) if self.requires_ip_match && from.address.ip() != source => {
                ("400 Bad Request", Err(Dropped::WrongSender))
            }
            Ok(from) => {
                let take = async {
                    let (body, allowance) = body.kept.map(|(body, allowance)| (body.into(), allowance.into()))?;
                    self.processes.clone().take(Message { from, source, to, kind: kind.clone(), body, allowance }).await
                };
                ("202 Accepted", take.await)
            }
            Err(error) => ("202 Accepted", Err(error.into())),
        };
        if let Err(cause) = outcome {
            let [kind, from] = [&kind, &from].map(|text| text.escape_default().take(100).collect::<String>());
            tracing::warn!("dropped a {kind} from {from} at {source}: {cause}");
            self.processes.count_dropped();
        }
        status
    }
}

#[derive(Default)]
struct Replies {
    waiting: String,
    is_unheard: bool,
}

impl Replies {
    fn add(&mut self, status: &str) {
        self.waiting.extend(["HTTP/1.1 ", status, "\r\nContent-Length: 0\r\n\r\n"]);
    }

    /// A failure ends nothing: a driver may hang up straight after its last message.
    async fn write(&mut self, connection: &mut (impl AsyncWrite + Unpin)) {
        let write = async {
            connection.write_all(self.waiting.as_bytes()).await?;
            connection.flush().await
        };
        self.is_unheard = self.is_unheard || !matches!(time::within(REPLY_TIMEOUT, write).await, Ok(Ok(())));
        self.waiting.clear();
    }
}

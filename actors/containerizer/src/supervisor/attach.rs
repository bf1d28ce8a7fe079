//! The agent's side of a supervisor's door, where clients attach to a container.

use std::io;

use futures::future::BoxFuture;
use futures::{FutureExt, SinkExt, StreamExt, stream};
use process::{blocking, encoding, time};
use protocol::ContainerId;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::files::{Folders, Socket};
use super::relay::CHUNK;
use super::wire::{AGENT_TIMEOUT, MAX_MESSAGE, Visit};
use crate::host::{AttachError, Input, InputSink, Output, OutputStream};

pub type Connection = Framed<UnixStream, LengthDelimitedCodec>;

pub fn framed(socket: std::os::unix::net::UnixStream) -> io::Result<Connection> {
    socket.set_nonblocking(true)?;
    Ok(LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE).new_framed(UnixStream::from_std(socket)?))
}

pub async fn output(folders: Folders, id: ContainerId) -> Result<OutputStream, AttachError> {
    let outputs = stream::try_unfold(knock(folders, id, Visit::Reader).await?, async |mut door| {
        Ok(hear::<Option<Output>>(&mut door).await?.map(|output| (output, door)))
    });
    Ok(outputs.boxed())
}

pub async fn input(folders: Folders, id: ContainerId) -> Result<Box<dyn InputSink>, AttachError> {
    Ok(Box::new(knock(folders, id, Visit::Writer).await?))
}

async fn knock(folders: Folders, id: ContainerId, visit: Visit) -> Result<Connection, AttachError> {
    let knocking = async {
        let mut door = framed(blocking(move || folders.connect(&id, Socket::Door)).await?)?;
        SinkExt::send(&mut door, bytes::Bytes::from(encoding::encode(&visit))).await?;
        io::Result::Ok(hear::<bool>(&mut door).await?.then_some(door))
    };
    match time::within(AGENT_TIMEOUT, knocking).await {
        Ok(Ok(door)) => door.ok_or(AttachError::Busy),
        // The door closes behind the container's last output.
        Ok(Err(error)) if has_left(&error) => Err(AttachError::NotRunning),
        Ok(Err(error)) => Err(error.into()),
        Err(late) => Err(io::Error::other(late).into()),
    }
}

fn has_left(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}

async fn hear<T: DeserializeOwned>(door: &mut Connection) -> io::Result<T> {
    let cut_off = || io::Error::new(io::ErrorKind::UnexpectedEof, "cut off by the container's supervisor");
    encoding::decode(&door.next().await.ok_or_else(cut_off)??).map_err(io::Error::other)
}

impl InputSink for Connection {
    fn send(&mut self, input: Input) -> BoxFuture<'_, io::Result<()>> {
        let pieces = match input {
            Input::Data(data) => data.chunks(CHUNK).map(|chunk| Input::Data(chunk.to_vec())).collect(),
            other => vec![other],
        };
        async move {
            for piece in pieces {
                SinkExt::send(self, bytes::Bytes::from(encoding::encode(&piece))).await?;
            }
            Ok(())
        }
        .boxed()
    }

    fn closed(&mut self) -> BoxFuture<'_, ()> {
        self.next().map(drop).boxed()
    }

    fn finish(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        async move {
            if SinkExt::<bytes::Bytes>::close(&mut *self).await.is_ok() {
                self.closed().await;
            }
        }
        .boxed()
    }
}

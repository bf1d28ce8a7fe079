//! Carries links over a byte stream.
//!
//! A frame is a big-endian `u32` length and then one [encoded](crate::encoding) record. Each names a channel, so
//! that many links can share a connection. Only the side that dialled opens channels.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use futures::stream::{self, LocalBoxStream};
use futures::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::codec::{FramedRead, LengthDelimitedCodec};

use super::{Inbox, Link, Outbox, Parcel, pair};
use crate::{Map, encoding, time};

/// The largest frame, in bytes. An agent's re-registration, with all its tasks, is the largest message.
pub const MAX_FRAME: usize = 256 << 20;
/// A peer that takes no bytes for this long is cut off, which bounds what can queue up for it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// Frames that are ready together share one write, up to this many.
const BATCH: usize = 256;
/// Or until they come to this many bytes.
const LARGE_WRITE: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Unreadable(#[from] encoding::DecodeError),
    #[error("the peer stopped reading: {0}")]
    Stalled(#[from] time::TimedOut),
}

#[derive(Serialize, Deserialize)]
enum Frame<M> {
    Open(u32),
    Carry(u32, Parcel<M>),
    Close(u32),
}

/// Carries each of `far_ends` to the peer, until the connection ends, or they all have and no more will come.
pub async fn dial<Sent, Received>(
    connection: impl AsyncRead + AsyncWrite,
    far_ends: impl Stream<Item = Link<Received, Sent>> + Unpin,
) -> Result<(), TransportError>
where
    Sent: Serialize + 'static,
    Received: DeserializeOwned,
{
    let (reader, writer) = tokio::io::split(connection);
    let channels = Channels::default();
    let opened = far_ends.zip(stream::iter(0..)).map(|(link, channel)| {
        channels.borrow_mut().insert(channel, link.outbox);
        stream::iter([Frame::Open(channel)]).chain(frames_of(channel, link.inbox)).boxed_local()
    });
    tokio::select! {
        biased;
        result = write(writer, opened, &channels) => result,
        result = read(reader, &channels, |_| ()) => result,
    }
}

/// Hands `welcome` a link for each channel that the peer opens, until the connection ends.
pub async fn accept<Sent, Received>(
    connection: impl AsyncRead + AsyncWrite,
    mut welcome: impl FnMut(Link<Sent, Received>),
) -> Result<(), TransportError>
where
    Sent: Serialize + 'static,
    Received: DeserializeOwned,
{
    let (reader, writer) = tokio::io::split(connection);
    let channels = Channels::default();
    let (opener, opened) = futures::channel::mpsc::unbounded();
    let open = |channel| {
        let (near, far) = pair();
        channels.borrow_mut().insert(channel, far.outbox);
        let _ = opener.unbounded_send(frames_of(channel, far.inbox));
        welcome(near);
    };
    tokio::select! {
        biased;
        result = write(writer, opened, &channels) => result,
        result = read(reader, &channels, open) => result,
    }
}

type Channels<M> = RefCell<Map<u32, Outbox<M>>>;

fn append<M: Serialize>(frame: &Frame<M>, bytes: &mut Vec<u8>) -> io::Result<()> {
    let start = bytes.len() + size_of::<u32>();
    bytes.resize(start, 0);
    encoding::append(frame, bytes);
    let length = u32::try_from(bytes.len() - start).ok().filter(|length| *length as usize <= MAX_FRAME);
    let length =
        length.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "a message is larger than 256 MiB"))?;
    bytes[start - size_of::<u32>()..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn frames_of<M: 'static>(channel: u32, inbox: Inbox<M>) -> LocalBoxStream<'static, Frame<M>> {
    inbox.0.map(move |parcel| Frame::Carry(channel, parcel)).chain(stream::iter([Frame::Close(channel)])).boxed_local()
}

async fn read<M: DeserializeOwned>(
    reader: impl AsyncRead + Unpin,
    channels: &Channels<M>,
    mut open: impl FnMut(u32),
) -> Result<(), TransportError> {
    let mut frames = FramedRead::new(reader, LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME).new_codec());
    while let Some(frame) = frames.next().await {
        match encoding::decode(&frame?)? {
            Frame::Open(channel) => open(channel),
            // A frame for a channel that we have closed crossed our `Close` on the way.
            Frame::Carry(channel, parcel) => {
                channels.borrow().get(&channel).map_or((), |outbox| outbox.forward(parcel))
            }
            Frame::Close(channel) => drop(channels.borrow_mut().swap_remove(&channel)),
        }
        // Lets the actors drain their mailboxes, so that a fast peer cannot fill them without bound.
        tokio::task::consume_budget().await;
    }
    Ok(())
}

async fn write<Sent: Serialize, Received>(
    mut writer: impl AsyncWrite + Unpin,
    opened: impl Stream<Item = LocalBoxStream<'static, Frame<Sent>>> + Unpin,
    channels: &Channels<Received>,
) -> Result<(), TransportError> {
    let mut batches = opened.flatten_unordered(None).ready_chunks(BATCH);
    while let Some(batch) = batches.next().await {
        let send = async {
            // An idle connection keeps no buffer, as a master may have tens of thousands.
            let mut bytes = Vec::with_capacity(512 * batch.len());
            for frame in batch {
                if let Frame::Close(channel) = frame {
                    channels.borrow_mut().swap_remove(&channel);
                }
                append(&frame, &mut bytes)?;
                if bytes.len() >= LARGE_WRITE {
                    writer.write_all(&bytes).await?;
                    bytes.clear();
                }
            }
            writer.write_all(&bytes).await?;
            writer.flush().await
        };
        time::within(WRITE_TIMEOUT, send).await??;
    }
    Ok(())
}

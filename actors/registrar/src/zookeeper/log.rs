//! The registry as a log of batches.
//!
//! A request to ZooKeeper must be under 1 MiB, and so must the list of a znode's children. So a batch of any size is
//! cut into chunks, which count only once the head says so, and a long log is replaced by a snapshot.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use process::encoding::{decode, encode};
use process::store::{Batch, Records};
use serde_bytes::Bytes;

use super::Error;
use super::layout::{Fence, Head, Layout, json};
use super::session::{Failure, Readers, Write};

const CHUNK_BYTES: usize = 512 << 10;
/// How far the log may grow past its snapshot before a new one is written.
const MAX_GROWTH: Size = Size { chunks: 1000, bytes: 16 << 20 };
const READS_AT_ONCE: usize = 16;
const DELETIONS_AT_ONCE: usize = 100;

/// A record to write, or with `None` to delete. A batch is its length in eight bytes, and then a list of these.
type Entry<'a> = (&'a str, Option<&'a Bytes>);

#[derive(Clone, Copy, Default)]
struct Size {
    chunks: u64,
    bytes: usize,
}

#[derive(Default)]
pub struct Contents {
    head: Head,
    pub records: Records,
    /// Of all batches but the first.
    growth: Size,
}

impl Contents {
    /// What the log held at one moment, even while a leader writes to it.
    pub async fn read(layout: &Layout) -> Result<Self, Error> {
        let mut head: Head = layout.read(&layout.head()).await?.0;
        loop {
            let missing = match read_chunks(layout, head.first..head.end).await {
                Ok(bytes) => return Self::replay(head, &bytes).map_err(|cause| Error::damaged(&layout.log(), cause)),
                Err(Error::At { path, cause: Failure::Missing }) => path,
                Err(error) => return Err(error),
            };
            let earlier = std::mem::replace(&mut head, layout.read(&layout.head()).await?.0);
            if head.first == earlier.first {
                return Err(Error::damaged(&missing, "it is missing"));
            }
        }
    }

    fn replay(head: Head, mut bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let mut contents = Self { head, ..Self::default() };
        let mut is_first = true;
        while !bytes.is_empty() {
            let (batch, rest) = split_batch(bytes).ok_or("a batch is cut short")?;
            let entries: Vec<(String, Option<serde_bytes::ByteBuf>)> = decode(batch)?;
            apply(
                &mut contents.records,
                entries.iter().map(|(key, value)| (key.as_str(), value.as_deref().map(|value| Bytes::new(value)))),
            );
            if !std::mem::take(&mut is_first) {
                contents.growth = contents.growth.with(bytes.len() - rest.len());
            }
            bytes = rest;
        }
        Ok(contents)
    }
}

impl Size {
    fn with(self, batch_bytes: usize) -> Self {
        Self { chunks: self.chunks + batch_bytes.div_ceil(CHUNK_BYTES) as u64, bytes: self.bytes + batch_bytes }
    }
}

async fn chunk_numbers(layout: &Layout) -> Result<Vec<u64>, Error> {
    let folder = layout.log();
    let names = layout.session.children(&folder).await.map_err(Error::at(&folder))?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

async fn read_chunks(layout: &Layout, numbers: Range<u64>) -> Result<Vec<u8>, Error> {
    let read = async |number| {
        let path = layout.chunk(number);
        layout.session.read(&path).await.map(|znode| znode.data).map_err(Error::at(&path))
    };
    stream::iter(numbers).map(read).buffered(READS_AT_ONCE).try_concat().await
}

fn split_batch(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u64::from_be_bytes(*length).try_into().ok()?)
}

fn frame<'a>(entries: impl Iterator<Item = Entry<'a>>) -> Vec<u8> {
    let batch = encode(&entries.collect::<Vec<_>>());
    [&(batch.len() as u64).to_be_bytes()[..], &batch].concat()
}

fn entries(batch: &Batch) -> impl Iterator<Item = Entry<'_>> {
    batch.iter().map(|(key, value)| (key.as_str(), value.as_deref().map(Bytes::new)))
}

fn apply<'a>(records: &mut Records, entries: impl Iterator<Item = Entry<'a>>) {
    for (key, value) in entries {
        match value {
            Some(value) => records.insert(key.to_owned(), value.to_vec()),
            None => records.remove(key),
        };
    }
}

/// The log, for the one who may write it.
pub struct Log {
    fence: Fence,
    pub contents: Contents,
}

impl Log {
    pub async fn open(fence: Fence) -> Result<Self, Error> {
        let log = Self { contents: Contents::read(&fence.layout).await?, fence };
        log.sweep().await?;
        Ok(log)
    }

    /// A log that is only to be [replaced](Self::replace). Until then, whatever is there stays as it is.
    pub async fn unread(fence: Fence) -> Result<Self, Error> {
        let end = chunk_numbers(&fence.layout).await?.into_iter().max().map_or(0, |last| last.saturating_add(1));
        // A damaged head may name chunks that are missing, and ours must not pass for those.
        let named = fence.layout.read::<Head>(&fence.layout.head()).await;
        let end = match named {
            Ok((head, _)) => end.max(head.end),
            Err(Error::Damaged { .. }) => end,
            Err(error) => return Err(error),
        };
        Ok(Self { contents: Contents { head: Head { first: end, end }, ..Contents::default() }, fence })
    }

    /// Applies the whole batch or none of it. After an error, the next call must have the same batch.
    pub async fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        let bytes = frame(entries(batch));
        let growth = self.contents.growth.with(bytes.len());
        if growth.chunks > MAX_GROWTH.chunks || growth.bytes > MAX_GROWTH.bytes {
            let mut records = self.contents.records.clone();
            apply(&mut records, entries(batch));
            return self.replace(records).await;
        }
        self.contents.head = self.append(&bytes, self.contents.head.first).await?;
        self.contents.growth = growth;
        apply(&mut self.contents.records, entries(batch));
        Ok(())
    }

    pub async fn replace(&mut self, records: Records) -> Result<(), Error> {
        let bytes = frame(records.iter().map(|(key, value)| (key.as_str(), Some(Bytes::new(value)))));
        let head = self.append(&bytes, self.contents.head.end).await?;
        self.contents = Contents { head, records, growth: Size::default() };
        if let Err(error) = self.sweep().await {
            tracing::warn!("the registry's old chunks stay until its next snapshot: {error}");
        }
        Ok(())
    }

    /// The head is moved together with the last chunk. Returns it.
    async fn append(&self, bytes: &[u8], first: u64) -> Result<Head, Error> {
        let (layout, start) = (&self.fence.layout, self.contents.head.end);
        let head = Head { first, end: start + bytes.len().div_ceil(CHUNK_BYTES) as u64 };
        for (number, chunk) in (start..).zip(bytes.chunks(CHUNK_BYTES)) {
            let create = Write::Create { path: layout.chunk(number), data: chunk.to_vec(), readers: Readers::Masters };
            let conclude = (number + 1 == head.end).then(|| Write::Set { path: layout.head(), data: json(&head) });
            match self.fence.write([create].into_iter().chain(conclude)).await {
                // Nobody else can have made it, so it is from a try of ours whose answer was lost.
                Ok(()) | Err(Error::At { cause: Failure::Exists, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(head)
    }

    /// Deletes what a snapshot has replaced, and what a former leader left unfinished.
    async fn sweep(&self) -> Result<(), Error> {
        let (layout, Head { first, end }) = (&self.fence.layout, self.contents.head);
        let mut stale = chunk_numbers(layout).await?;
        stale.retain(|number| !(first..end).contains(number));
        for some in stale.chunks(DELETIONS_AT_ONCE) {
            self.fence.write(some.iter().map(|number| Write::Delete { path: layout.chunk(*number) })).await?;
        }
        Ok(())
    }
}

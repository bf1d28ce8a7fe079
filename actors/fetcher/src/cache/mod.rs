//! Downloads that are kept for later tasks. Only the agent can open them, and each user has entries of their own.

use std::cell::{Cell, RefCell};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use futures::channel::mpsc;
use process::Map;
use reqwest::Url;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter};
use transfer::Flights;
use transfer::web::{Download, Web, WebError};

use crate::{FetchError, Statistics};

/// The size alone would not bound the number of empty files.
const MOST_ENTRIES: usize = 10_000;
const BUFFER: usize = 256 << 10;

/// The user's id, and the URL.
type Key = (Option<u32>, Url);

pub struct Cache {
    folder: PathBuf,
    web: Rc<Web>,
    statistics: Arc<Statistics>,
    /// The least recently used comes first.
    entries: RefCell<Map<Key, Rc<Entry>>>,
    downloads: Flights<Key, Result<Downloaded, WebError>>,
    bin: mpsc::UnboundedSender<TempPath>,
}

/// A file with its share of the cache's size. Both go when nobody holds it any more.
pub struct Entry {
    path: Option<TempPath>,
    size: Cell<u64>,
    statistics: Arc<Statistics>,
    bin: mpsc::UnboundedSender<TempPath>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.statistics.release(self.size.get());
        if let Some(path) = self.path.take() {
            let _ = self.bin.unbounded_send(path);
        }
    }
}

pub enum Found {
    /// It is not evicted while the entry is held.
    Cached(File, Rc<Entry>),
    Arriving(Box<Arriving>),
}

#[derive(Clone)]
enum Downloaded {
    Kept(Rc<Entry>),
    /// The first who asks carries on with the download, if it can be carried on.
    NotKept(Rc<Cell<Option<Box<Arriving>>>>),
}

impl Cache {
    /// What an earlier agent left is removed, because nothing says whether it is whole.
    pub fn start(folder: PathBuf, web: Rc<Web>, statistics: Arc<Statistics>) -> io::Result<Rc<Self>> {
        fs::remove_dir_all(&folder)
            .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        make_private(&folder)?;
        // Removing a large file takes too long for the actors' thread.
        let (bin, rubbish) = mpsc::unbounded::<TempPath>();
        process::detach(rubbish.for_each(|path| process::blocking(|| drop(path))));
        Ok(Rc::new(Self { folder, web, statistics, entries: RefCell::default(), downloads: Flights::default(), bin }))
    }

    /// `None` if the cache cannot help, and the caller must download for itself.
    pub async fn get(self: &Rc<Self>, url: &Url, user: Option<u32>) -> Result<Option<Found>, WebError> {
        let key = (user, url.clone());
        while let Some(entry) = self.touch(&key) {
            if let Some(file) = entry.open().await {
                return Ok(Some(Found::Cached(file, entry)));
            }
            self.entries.borrow_mut().retain(|_, other| !Rc::ptr_eq(other, &entry));
        }
        Ok(match self.downloads.join(key.clone(), self.clone().download(key)).await? {
            Downloaded::Kept(entry) => entry.open().await.map(|file| Found::Cached(file, entry)),
            Downloaded::NotKept(rest) => rest.take().map(Found::Arriving),
        })
    }

    fn touch(&self, key: &Key) -> Option<Rc<Entry>> {
        let mut entries = self.entries.borrow_mut();
        let (key, entry) = entries.shift_remove_entry(key)?;
        entries.insert(key, entry.clone());
        Some(entry)
    }

    async fn download(self: Rc<Self>, key: Key) -> Result<Downloaded, WebError> {
        let download = self.web.send(|client| client.get(key.1.clone())).await?.whole()?;
        let downloaded = self.store(download).await.unwrap_or_else(|error| {
            tracing::warn!("cannot write to the fetcher's cache in {}: {error}", self.folder.display());
            Ok(Downloaded::NotKept(Rc::default()))
        })?;
        if let Downloaded::Kept(entry) = &downloaded {
            self.entries.borrow_mut().insert(key, entry.clone());
        }
        Ok(downloaded)
    }

    /// The outer error is the disk's, and the inner the server's.
    async fn store(&self, mut download: Download) -> io::Result<Result<Downloaded, WebError>> {
        let not_kept = |arriving| Ok(Ok(Downloaded::NotKept(Rc::new(Cell::new(Some(Box::new(arriving)))))));
        let folder = self.folder.clone();
        let made = process::blocking(move || make_private(&folder).and_then(|()| NamedTempFile::new_in(folder)));
        let (file, path) = made.await?.into_parts();
        let (statistics, bin) = (self.statistics.clone(), self.bin.clone());
        let entry = Entry { path: Some(path), size: Cell::new(0), statistics, bin };
        if !self.grow(&entry, download.head().content_length().unwrap_or(0)) {
            return not_kept(download.into());
        }
        let (mut file, mut length) = (BufWriter::with_capacity(BUFFER, tokio::fs::File::from(file)), 0);
        loop {
            let chunk = match download.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return file.flush().await.map(|()| Ok(Downloaded::Kept(Rc::new(entry)))),
                Err(error) => return Ok(Err(error)),
            };
            length += chunk.len() as u64;
            file.write_all(&chunk).await?;
            if !self.grow(&entry, length) {
                file.rewind().await?;
                return not_kept(Arriving { beginning: Some(file.into_inner()), rest: download });
            }
        }
    }

    /// Gives an entry at least `size`, if evicting entries that are not in use makes enough room. If not, none goes.
    fn grow(&self, entry: &Entry, size: u64) -> bool {
        let (needed, mut entries) = (size.saturating_sub(entry.size.get()), self.entries.borrow_mut());
        let is_idle = |entry: &Rc<Entry>| Rc::strong_count(entry) == 1;
        if needed > self.statistics.cache_free() || entries.len() >= MOST_ENTRIES {
            let idle: u64 = entries.values().filter(|entry| is_idle(entry)).map(|entry| entry.size.get()).sum();
            if needed > self.statistics.cache_free() + idle {
                return false;
            }
            while (needed > self.statistics.cache_free() || entries.len() >= MOST_ENTRIES)
                && let Some(oldest) = entries.values().position(is_idle)
            {
                entries.shift_remove_index(oldest);
            }
        }
        self.statistics.reserve(needed);
        entry.size.update(|size| size + needed);
        true
    }
}

impl Entry {
    /// `None` if something else on the host has removed or changed the file.
    async fn open(&self) -> Option<File> {
        let (path, size) = (self.path.as_deref()?.to_owned(), self.size.get());
        let is_whole = move |file: &File| file.metadata().is_ok_and(|metadata| metadata.len() == size);
        process::blocking(move || File::open(path).ok().filter(is_whole)).await
    }
}

fn make_private(folder: &Path) -> io::Result<()> {
    folder.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// A download on its way to one sandbox.
pub struct Arriving {
    /// What had come before it turned out too large for the cache.
    beginning: Option<tokio::fs::File>,
    rest: Download,
}

impl From<Download> for Arriving {
    fn from(rest: Download) -> Self {
        Self { beginning: None, rest }
    }
}

impl Arriving {
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, FetchError> {
        if let Some(file) = &mut self.beginning {
            let mut chunk = Vec::with_capacity(BUFFER);
            if file.read_buf(&mut chunk).await.map_err(FetchError::Cache)? > 0 {
                return Ok(Some(chunk.into()));
            }
            self.beginning = None;
        }
        Ok(self.rest.chunk().await?)
    }
}

#[cfg(test)]
mod tests;

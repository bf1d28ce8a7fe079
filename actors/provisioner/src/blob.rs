//! Bytes on the local disk, and blocking work on them that can be given up.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

/// Runs blocking work that is told when this future has been dropped.
pub async fn interruptible<T: Send + 'static>(work: impl FnOnce(&CancellationToken) -> T + Send + 'static) -> T {
    let unwanted = CancellationToken::new();
    let _guard = unwanted.clone().drop_guard();
    process::blocking(move || work(&unwanted)).await
}

pub fn check(unwanted: &CancellationToken) -> io::Result<()> {
    if unwanted.is_cancelled() { Err(io::Error::other("it is no longer wanted")) } else { Ok(()) }
}

/// A reader that fails once its work is unwanted.
pub struct Interruptible<'a, R>(pub R, pub &'a CancellationToken);

impl<R: Read> Read for Interruptible<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        check(self.1).and_then(|()| self.0.read(buffer))
    }
}

/// A part of a file. Each clone reads it for itself.
#[derive(Clone)]
pub struct Blob {
    pub file: Arc<File>,
    pub offset: u64,
    pub length: u64,
}

impl Read for Blob {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min(self.length.try_into().unwrap_or(usize::MAX));
        let length = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += length as u64;
        self.length -= length as u64;
        Ok(length)
    }
}

//! A writer that gives up on a peer which has stopped reading, so that its answer or its stream is let go.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::time::Sleep;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Impatient<W> {
    writer: W,
    /// Runs while the peer takes nothing.
    stall: Option<Pin<Box<Sleep>>>,
    is_write_waiting: bool,
}

impl<W: Unpin> Impatient<W> {
    pub fn new(writer: W) -> Self {
        Self { writer, stall: None, is_write_waiting: false }
    }

    fn watch<T>(&mut self, cx: &mut Context<'_>, progress: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if progress.is_ready() {
            self.stall = None;
            return progress;
        }
        ready!(self.stall.get_or_insert_with(|| Box::pin(tokio::time::sleep(PATIENCE))).as_mut().poll(cx));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the peer has stopped reading")))
    }
}

impl<W: AsyncWrite + Unpin> AsyncWrite for Impatient<W> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let progress = Pin::new(&mut self.writer).poll_write(cx, bytes);
        self.is_write_waiting = progress.is_pending();
        self.watch(cx, progress)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let progress = Pin::new(&mut self.writer).poll_flush(cx);
        // A plain socket counts as flushed even while a write waits, so that is no sign of its peer.
        if progress.is_ready() && self.is_write_waiting { progress } else { self.watch(cx, progress) }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let progress = Pin::new(&mut self.writer).poll_shutdown(cx);
        self.watch(cx, progress)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_reader_is_served_and_one_that_stops_is_not() {
        let (near, mut far) = tokio::io::duplex(1);
        let mut writer = Impatient::new(near);
        let read_slowly = async {
            for _ in 0..5 {
                tokio::time::sleep(PATIENCE / 2).await;
                far.read_u8().await.unwrap();
            }
        };
        tokio::join!(writer.write_all(&[0; 5]), read_slowly).0.unwrap();
        assert_eq!(writer.write_all(&[0; 2]).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}

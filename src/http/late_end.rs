//! Lets a request be handled whose sender has not waited for the answer, as an executor that reports and exits.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::Sleep;

/// The end of a connection, one tick late. actix-web drops a request that it reads together with the end.
#[derive(Default)]
pub struct LateEnd(Option<Pin<Box<Sleep>>>);

impl AsyncRead for LateEnd {
    fn poll_read(mut self: Pin<&mut Self>, waker: &mut Context<'_>, _: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.0
            .get_or_insert_with(|| Box::pin(tokio::time::sleep(Duration::from_millis(1))))
            .as_mut()
            .poll(waker)
            .map(Ok)
    }
}

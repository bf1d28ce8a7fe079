//! The signals that stop a job: the first kills its tasks, and the second does not wait for them.

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Failure;

/// Each resolves to the code that a shell gives a process which that signal has ended. `second` must be
/// polled for `first` to resolve.
pub struct Signals {
    pub first: LocalBoxFuture<'static, u8>,
    pub second: LocalBoxFuture<'static, u8>,
}

impl Signals {
    pub fn listen() -> Result<Self, Failure> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut hang_up = Box::pin(crate::daemon::hang_up()?.fuse());
        let mut next = async move || {
            tokio::select! {
                biased;
                _ = interrupt.recv() => 128 + 2,
                _ = terminate.recv() => 128 + 15,
                () = &mut hang_up => 128 + 1,
            }
        };
        let (announce, first) = futures::channel::oneshot::channel();
        let second = async move {
            let _ = announce.send(next().await);
            next().await
        };
        Ok(Self { first: first.map(|code| code.unwrap_or_default()).boxed_local(), second: second.boxed_local() })
    }
}

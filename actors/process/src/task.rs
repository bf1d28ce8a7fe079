//! Tasks beside the actors. They carry on the current trace, and die with their node.

#![expect(clippy::disallowed_methods, reason = "these are the wrappers that the rule points to")]

use tokio::task::AbortHandle;

use crate::trace;

/// Ends its task when dropped.
#[must_use = "dropping a guard ends its task"]
pub struct Guard(AbortHandle);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Runs `work` until it is done or the guard is dropped.
pub fn spawn(work: impl Future<Output = ()> + 'static) -> Guard {
    Guard(tokio::task::spawn_local(trace::scoped(trace::current(), work)).abort_handle())
}

/// Runs `work` until it is done.
pub fn detach(work: impl Future<Output = ()> + 'static) {
    tokio::task::spawn_local(trace::scoped(trace::current(), work));
}

/// Runs blocking work off the actors' thread. Virtual time cannot wait for it, so only real hosts call this.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}

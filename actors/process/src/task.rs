//! Tasks beside the actors. They carry on the current trace, and die with their node.
//!
//! Each reaches tokio in a box. Otherwise every kind of future would have its own copy of the runtime's code, which
//! comes to megabytes.

#![expect(clippy::disallowed_methods, reason = "these are the wrappers that the rule points to")]

use std::sync::LazyLock;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinError, JoinHandle};

use crate::{time, trace};

/// More threads than cores would do brief work no sooner, and each keeps memory of its own.
static TURNS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));
/// A disk that hangs must not hold up work that is for another.
const LONGEST_WAIT_FOR_A_TURN: Duration = Duration::from_millis(100);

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
    Guard(start(Box::pin(work)).abort_handle())
}

/// Runs `work` until it is done.
pub fn detach(work: impl Future<Output = ()> + 'static) {
    start(Box::pin(work));
}

fn start(work: LocalBoxFuture<'static, ()>) -> JoinHandle<()> {
    tokio::task::spawn_local(trace::scoped(trace::current(), work))
}

/// Runs blocking work off the actors' thread. Virtual time cannot wait for it, so only real hosts call this.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, value) = oneshot::channel();
    on_another_thread(Box::new(move || drop(sender.send(work())))).await;
    value.await.expect("the work has returned")
}

/// Like [`blocking`], for a few system calls. A burst of such work takes turns on a few threads.
pub async fn briefly<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = time::within(LONGEST_WAIT_FOR_A_TURN, TURNS.acquire()).await;
    blocking(move || {
        let _turn = turn;
        work()
    })
    .await
}

async fn on_another_thread(work: Box<dyn FnOnce() + Send>) {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(()) => {}
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}

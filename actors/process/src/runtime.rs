//! The two runtimes that actors run on, and nodes that can be crashed.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use futures::channel::oneshot;
use tokio::runtime::Builder;
use tokio::task::LocalSet;

use crate::{Guard, task, trace};

/// Blocking work is short system calls, so more threads than this would only cost memory.
const BLOCKING_THREADS: usize = 16;

/// Runs `main` on this thread with the real clock and real I/O. Every actor and task ends when it returns.
pub fn run_real<T>(main: impl Future<Output = T>) -> io::Result<T> {
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(BLOCKING_THREADS).build()?;
    let value = LocalSet::new().block_on(&runtime, main);
    runtime.shutdown_timeout(Duration::from_secs(1));
    Ok(value)
}

thread_local! {
    static SETTLING: RefCell<Vec<oneshot::Sender<()>>> = RefCell::default();
}

/// Runs `main` on virtual time, which stands still while anything can run, and then jumps to the next timer.
pub fn run_virtual<T>(main: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .on_thread_park(|| SETTLING.take().into_iter().for_each(|waiter| _ = waiter.send(())))
        .build()
        .expect("a runtime without I/O asks nothing of the kernel");
    LocalSet::new().block_on(&runtime, main)
}

/// Under [`run_virtual`], waits until nothing more can happen at this instant. Time does not move.
pub async fn settle() {
    let (waiter, settled) = oneshot::channel();
    SETTLING.with_borrow_mut(|waiters| waiters.push(waiter));
    let _ = settled.await;
}

/// Calls `start` in a world of its own. Dropping the guard crashes it: every actor, timer and task that was started
/// there dies without a further effect.
pub async fn boot<T: 'static>(start: impl FnOnce() -> T + 'static) -> (T, Guard) {
    let (started, value) = oneshot::channel();
    let world = LocalSet::new();
    world.spawn_local(async move {
        let _ = started.send(start());
        std::future::pending::<()>().await;
    });
    let guard = trace::within(None, || task::spawn(world));
    (value.await.expect("the guard keeps the world alive until `start` has returned"), guard)
}

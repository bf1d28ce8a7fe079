//! Gives memory back to the kernel.

#![expect(unsafe_code, reason = "a call of glibc's that no crate of ours wraps")]

use std::time::Duration;

use process::time;

const INTERVAL: Duration = Duration::from_secs(5);

/// Neither allocator does so by itself for all that is free. A daemon would keep whatever its worst moment took: a
/// failover, a large answer, or a backlog behind a slow disk.
pub async fn keep_releasing() {
    loop {
        time::sleep(INTERVAL).await;
        mimalloc::collect(true);
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes an integer, and touches only what is free.
        unsafe {
            nix::libc::malloc_trim(0)
        };
    }
}

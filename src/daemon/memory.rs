//! Gives memory back to the kernel.

use std::time::Duration;

use process::time;

const INTERVAL: Duration = Duration::from_secs(5);

/// mimalloc does so only in the course of later work. A master that falls quiet after a failover or a large answer
/// would keep all that this took.
pub async fn keep_releasing() {
    loop {
        time::sleep(INTERVAL).await;
        mimalloc::collect(true);
    }
}

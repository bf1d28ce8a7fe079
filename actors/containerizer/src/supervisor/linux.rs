//! What the Linux launcher adds on the agent's side.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use isolator::{Cgroup, Hierarchy, enact};
use process::time::{self, Backoff};
use protocol::ContainerId;

const LOOK_AGAIN: Backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(200));

pub struct Linux {
    leashes: Hierarchy,
    /// A container's pid 1 is a copy of its supervisor, and so shows the container the binary that it runs from.
    read_only_binary: OwnedFd,
}

impl Linux {
    pub fn new(leashes: Hierarchy, binary: &Path) -> io::Result<Self> {
        Ok(Self { leashes, read_only_binary: enact::read_only_view(binary)? })
    }

    pub fn executable(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.read_only_binary.as_raw_fd()).into()
    }

    /// The cgroup has the last word. The supervisor may be stuck or dead, and does not see what is left in a pid
    /// namespace that the container shares.
    pub fn kill<F: Future<Output = ()>>(
        &self,
        id: &ContainerId,
        by_supervisor: F,
    ) -> impl Future<Output = io::Result<()>> + use<F> {
        let leash = self.leashes.of(id);
        async move {
            let had_any = futures::join!(kill_any(leash.clone()), by_supervisor).0?;
            let mut backoff = LOOK_AGAIN;
            while had_any && kill_any(leash.clone()).await? {
                time::sleep(backoff.next_delay()).await;
            }
            Ok(())
        }
    }
}

/// Returns whether there was any process.
async fn kill_any(leash: Cgroup) -> io::Result<bool> {
    process::briefly(move || {
        let has_any = leash.is_populated()?;
        if has_any {
            leash.kill()?;
        }
        Ok(has_any)
    })
    .await
}

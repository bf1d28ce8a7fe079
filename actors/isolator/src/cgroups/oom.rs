//! Hearing that a cgroup has run out of memory.

use std::cell::Cell;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;

use process::{Guard, Recipient, briefly};
use protocol::v1::task_status::Reason;
use protocol::{ContainerId, Resources, Scalar};
use rustix::event::{EventfdFlags, eventfd};
use tokio::io::Interest;

use super::Cgroup;
use super::mem::MEGABYTE;
use crate::error::cannot;
use crate::{Limitation, Result, sys};

/// Raises one limitation at most, and stops when it is dropped.
pub struct Watch {
    watched: Rc<Watched>,
    _listener: Guard,
}

struct Watched {
    container: ContainerId,
    cgroup: Cgroup,
    alarm: Recipient<Limitation>,
    has_raised: Cell<bool>,
}

impl Watch {
    pub fn start(container: ContainerId, cgroup: Cgroup, alarm: Recipient<Limitation>) -> Self {
        let watched = Rc::new(Watched { container, cgroup, alarm, has_raised: Cell::new(false) });
        let listening = watched.clone();
        let listener = process::spawn(async move {
            // The kernel still holds the container to its limit, and the look at its end still finds the cause.
            if let Err(error) = listening.listen().await {
                tracing::warn!("container {}: {error}", listening.container);
            }
        });
        Self { watched, _listener: listener }
    }

    /// Raises the limitation now, if the kernel has counted a reason to.
    pub fn look(&self) -> impl Future<Output = ()> + use<> {
        let watched = self.watched.clone();
        async move { watched.look(false).await }
    }
}

impl Watched {
    async fn listen(&self) -> Result<()> {
        let (cgroup, interest) = (self.cgroup.clone(), self.cgroup.pick(Interest::READABLE, Interest::PRIORITY));
        let events = briefly(move || subscribe(&cgroup)).await?;
        let events = sys::register(events, interest).map_err(cannot("listen for lack of memory"))?;
        // It may have happened before we listened, or while no agent did.
        self.look(false).await;
        while !self.has_raised.get() {
            events.ready(interest).await.map_err(cannot("listen for lack of memory"))?.clear_ready();
            // Version 1 tells of nothing else, and does so before it counts the kill. Version 2 tells of much else.
            self.look(!self.cgroup.is_unified()).await;
        }
        Ok(())
    }

    async fn look(&self, is_certain: bool) {
        let (container, cgroup) = (self.container.clone(), self.cgroup.clone());
        let found = briefly(move || (is_certain || has_run_out(&cgroup)).then(|| limitation(container, &cgroup)));
        if let Some(limitation) = found.await
            && !self.has_raised.replace(true)
        {
            self.alarm.tell(limitation);
        }
    }
}

fn subscribe(cgroup: &Cgroup) -> Result<OwnedFd> {
    if cgroup.is_unified() {
        return Ok(cgroup.open("memory.events.local")?.into());
    }
    let events = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(cannot("make an eventfd"))?;
    let control = cgroup.open("memory.oom_control")?;
    cgroup.write("cgroup.event_control", format_args!("{} {}", events.as_raw_fd(), control.as_raw_fd()))?;
    Ok(events)
}

/// Neither count includes a nested container that has a limit of its own.
fn has_run_out(cgroup: &Cgroup) -> bool {
    let (file, row) = cgroup.pick(("memory.oom_control", "oom_kill"), ("memory.events.local", "oom"));
    cgroup.table(file).is_ok_and(|counts| counts.get(row).is_some_and(|count| *count > 0))
}

fn limitation(container: ContainerId, cgroup: &Cgroup) -> Limitation {
    let megabytes = |bytes: Result<Option<u64>>| Some(bytes.ok()?? / u64::from(MEGABYTE));
    let limit = megabytes(cgroup.memory_limit());
    // Version 2 has kept the peak only since Linux 5.19.
    let peak = megabytes(cgroup.number(cgroup.pick("memory.max_usage_in_bytes", "memory.peak"))).or(limit);
    let [requested, used] = [limit, peak].map(|size| size.map_or("unlimited".to_owned(), |size| format!("{size}MB")));
    Limitation {
        container,
        resources: Resources::scalar("mem", Scalar::whole(peak.unwrap_or_default())),
        reason: Reason::ContainerLimitationMemory,
        message: format!("Memory limit exceeded: Requested: {requested} Maximum Used: {used}"),
    }
}

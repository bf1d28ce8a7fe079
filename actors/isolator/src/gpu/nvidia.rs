//! `gpu/nvidia`: a container can open the GPUs that it holds, and no others.
//!
//! A top container holds as many as its resources say, and grows and shrinks with its tasks. A nested one that has GPUs
//! takes them from its parent, so that a shrink can never take a device from under it. Any other sees its parent's.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use futures::FutureExt;
use process::{Discarded, Pid, Recipient};
use protocol::ContainerId;
use tokio::sync::Mutex;

use super::{Allocate, Audit, Device, GpuAllocator, Held, Release, count_in};
use crate::error::cannot;
use crate::subject::lineage;
use crate::{Isolation, IsolatorError, Limitation, Result, Setup, Step, Subject, done};

/// Keeps containers from devices.
pub trait Gate: 'static {
    /// From now on, the container can open these GPUs and no others.
    fn admit(&self, container: &ContainerId, gpus: &[Device]) -> Step<()>;

    /// Adds what the container needs in order to use them.
    fn furnish(&self, _container: &ContainerId, _has_any: bool, _setup: &mut Setup) {}
}

#[derive(Clone)]
pub struct Nvidia {
    allocator: Pid<GpuAllocator>,
    gate: Rc<dyn Gate>,
    /// Parents come before their children.
    members: Rc<RefCell<BTreeMap<ContainerId, Member>>>,
}

struct Member {
    wanted: usize,
    /// A top container and those in it have one between them, and change only while they hold it.
    turn: Rc<Mutex<()>>,
}

fn unreached(discarded: Discarded) -> IsolatorError {
    cannot("reach the GPU allocator")(io::Error::other(discarded))
}

impl Nvidia {
    pub fn new(allocator: Pid<GpuAllocator>, gate: impl Gate) -> Self {
        Self { allocator, gate: Rc::new(gate), members: Rc::default() }
    }

    fn enrol(&self, container: &Subject) {
        let member = Member { wanted: count_in(&container.resources), turn: self.turn(&container.id) };
        self.members.borrow_mut().insert(container.id.clone(), member);
    }

    fn turn(&self, container: &ContainerId) -> Rc<Mutex<()>> {
        self.members.borrow().get(&container.top()).map(|top| top.turn.clone()).unwrap_or_default()
    }

    fn wanted(&self, container: &ContainerId) -> Option<usize> {
        self.members.borrow().get(container).map(|member| member.wanted)
    }

    fn in_turn<T: 'static>(
        &self,
        container: &ContainerId,
        work: impl AsyncFnOnce(Self) -> Result<T> + 'static,
    ) -> Step<T> {
        let (this, turn) = (self.clone(), self.turn(container));
        async move {
            let _turn = turn.lock().await;
            work(this).await
        }
        .boxed_local()
    }

    async fn allocate(&self, container: &ContainerId) -> Result<Vec<Device>> {
        let wanted = self.wanted(container).unwrap_or_default();
        self.allocator.ask(Allocate(container.clone(), wanted)).await.map_err(unreached)?
    }

    /// What the container is to see.
    async fn view(&self, container: &ContainerId) -> Result<Vec<Device>> {
        let owner = lineage(container).find(|id| self.wanted(id) > Some(0)).unwrap_or_else(|| container.top());
        self.allocator.ask(Held(owner)).await.map_err(unreached)
    }

    async fn admit_all(&self, top: &ContainerId, but: &[Device]) -> Result<()> {
        let family: Vec<_> = self.members.borrow().keys().filter(|id| id.top() == *top).cloned().collect();
        for member in family {
            let mut view = self.view(&member).await?;
            view.retain(|gpu| !but.contains(gpu));
            self.gate.admit(&member, &view).await?;
        }
        Ok(())
    }

    /// Gives back what a top container has too much of, once nobody in it can open that.
    async fn trim(&self, top: &ContainerId) -> Result<()> {
        let Some(wanted) = self.wanted(top) else { return Ok(()) };
        let held = self.allocator.ask(Held(top.clone())).await.map_err(unreached)?;
        let holders = self.allocator.ask(Audit).await.map_err(unreached)?;
        let own = held.iter().rev().filter(|gpu| holders.get(&gpu.path) == Some(top));
        let excess: Vec<_> = own.take(held.len().saturating_sub(wanted)).cloned().collect();
        if excess.is_empty() {
            return Ok(());
        }
        self.admit_all(top, &excess).await?;
        self.allocator.ask(Release(top.clone(), Some(excess))).await.map_err(unreached)?
    }

    /// The shrink is tried again at the next change, and a container that is gone leaves nothing for it to fail on.
    async fn try_to_trim(&self, top: &ContainerId) {
        if let Err(error) = self.trim(top).await {
            tracing::error!("container {top} keeps GPUs that it no longer needs: {error}");
        }
    }
}

impl Isolation for Nvidia {
    fn recover(&mut self, running: &[(Subject, u32)], _: Recipient<Limitation>) -> Step<Vec<ContainerId>> {
        running.iter().for_each(|(container, _)| self.enrol(container));
        let (this, ids) = (self.clone(), self.members.borrow().keys().cloned().collect::<Vec<_>>());
        let mut trims = async move {
            for top in ids.iter().filter(|id| id.parent().is_none()) {
                let turn = this.turn(top);
                let _turn = turn.lock().await;
                this.try_to_trim(top).await;
            }
        }
        .boxed_local();
        let allocator = self.allocator.clone();
        async move {
            // What is not given back yet stays held, so a cgroup that hangs need not keep the agent from starting.
            if process::time::within(super::allocator::PATIENCE, &mut trims).await.is_err() {
                process::detach(trims);
            }
            Ok(allocator.ask(Audit).await.map_err(unreached)?.values().flat_map(lineage).collect())
        }
        .boxed_local()
    }

    fn prepare(&mut self, container: &Subject, mut setup: Setup) -> Step<Setup> {
        self.enrol(container);
        let id = container.id.clone();
        self.in_turn(&container.id, async move |this| {
            this.allocate(&id).await?;
            let view = this.view(&id).await?;
            this.gate.admit(&id, &view).await?;
            this.gate.furnish(&id, !view.is_empty(), &mut setup);
            Ok(setup)
        })
    }

    fn update(&mut self, container: &Subject) -> Step<()> {
        let (id, wanted) = (container.id.clone(), count_in(&container.resources));
        if container.is_nested() || self.wanted(&id).is_none() {
            return done(());
        }
        self.in_turn(&container.id, async move |this| {
            if let Some(member) = this.members.borrow_mut().get_mut(&id) {
                member.wanted = wanted;
            }
            let before = this.allocator.ask(Held(id.clone())).await.map_err(unreached)?;
            if this.allocate(&id).await? == before { this.trim(&id).await } else { this.admit_all(&id, &[]).await }
        })
    }

    fn cleanup(&mut self, container: &ContainerId) -> Step<()> {
        let id = container.clone();
        self.in_turn(container, async move |this| {
            this.members.borrow_mut().remove(&id);
            this.allocator.ask(Release(id.clone(), None)).await.map_err(unreached)??;
            this.try_to_trim(&id.top()).await;
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use process::testing::on_node;

    use super::*;
    use crate::gpu::allocator::tests::start;

    type Views = Rc<RefCell<BTreeMap<String, Vec<u64>>>>;

    impl Gate for Views {
        fn admit(&self, container: &ContainerId, gpus: &[Device]) -> Step<()> {
            self.borrow_mut().insert(container.to_string(), gpus.iter().map(|gpu| gpu.number).collect());
            done(())
        }
    }

    fn with(id: &str, gpus: u32) -> Subject {
        Subject { id: id.into(), resources: format!("gpus:{gpus}").parse().unwrap(), ..Subject::default() }
    }

    impl Gate for std::time::Duration {
        fn admit(&self, _: &ContainerId, _: &[Device]) -> Step<()> {
            process::time::sleep(*self).map(Ok).boxed_local()
        }
    }

    #[test]
    fn a_shrink_that_hangs_does_not_hold_up_recovery() {
        on_node(async |node| {
            let (register, hang) = (Rc::default(), std::time::Duration::from_secs(600));
            let mut before = Nvidia::new(start(&node, 2, &register), Views::default());
            before.prepare(&with("pod", 2), Setup::default()).await.unwrap();
            let mut after = Nvidia::new(start(&node, 2, &register), hang);
            after.recover(&[(with("pod", 1), 7)], Recipient::new(drop)).await.unwrap();
            assert_eq!(register.borrow().len(), 2);
            process::testing::advance(hang).await;
            assert_eq!(register.borrow().len(), 1);
        });
    }

    #[test]
    fn a_pod_never_gives_up_the_device_of_a_task_that_is_still_there() {
        on_node(async |node| {
            let (register, views) = (Rc::default(), Views::default());
            let mut isolator = Nvidia::new(start(&node, 2, &register), views.clone());
            isolator.prepare(&with("pod", 0), Setup::default()).await.unwrap();
            isolator.update(&with("pod", 2)).await.unwrap();
            for container in [with("pod.a", 1), with("pod.b", 1), with("pod.b.check", 0)] {
                isolator.prepare(&container, Setup::default()).await.unwrap();
            }
            let seen = || ["pod", "pod.a", "pod.b", "pod.b.check"].map(|id| views.borrow()[id].clone());
            assert_eq!(seen(), [vec![0, 1], vec![0], vec![1], vec![1]]);

            // Task a has been reported ended, but its destroy has failed.
            isolator.update(&with("pod", 1)).await.unwrap();
            assert_eq!(register.borrow().len(), 2);
            isolator.cleanup(&"pod.a".into()).await.unwrap();
            isolator.prepare(&with("other", 1), Setup::default()).await.unwrap();
            assert_eq!(["pod", "pod.b", "other"].map(|id| views.borrow()[id].clone()), [[1], [1], [0]]);
        });
    }
}

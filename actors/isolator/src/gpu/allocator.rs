//! The one actor on an agent that hands out its GPUs, so that no device has two holders.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use process::{Handle, Later, Node, Pid, message, time};
use protocol::{ContainerId, tags};
use tokio::sync::{Mutex, Notify};

use super::{Device, NAME};
use crate::error::refusal;
use crate::subject::lineage;
use crate::{IsolatorError, Result, Step};

/// The GPUs of an executor's task are offered again as it ends, which is a moment before its container has shrunk.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// By the path of each device that is held.
pub type Holders = BTreeMap<PathBuf, ContainerId>;

/// Keeps the holders for the next agent.
pub trait Register {
    fn save(&self, holders: Holders) -> Step<()>;
}

/// Brings a container, with those nested in it, up to so many GPUs, and is answered with all that they hold. A nested
/// container takes its own from its parent.
pub struct Allocate(pub ContainerId, pub usize);

/// Gives back these of a container's own GPUs, or all of them. Those of a nested container return to its parent.
pub struct Release(pub ContainerId, pub Option<Vec<Device>>);

/// Answered with what a container holds, with those nested in it.
pub struct Held(pub ContainerId);

pub struct Audit;

message!(Allocate => Result<Vec<Device>, IsolatorError>, about |it| tags!(it.0));
message!(Release => Result<(), IsolatorError>, about |it| tags!(it.0));
message!(Held => Vec<Device>, about |it| tags!(it.0));
message!(Audit => Holders);

pub struct GpuAllocator(Rc<Shared>);

struct Shared {
    books: RefCell<Books>,
    released: Notify,
    register: Box<dyn Register>,
    /// What the register has. It is locked during a save.
    saved: Mutex<Holders>,
}

struct Books {
    gpus: Vec<Device>,
    holders: Holders,
}

impl Books {
    fn held(&self, container: &ContainerId) -> Vec<Device> {
        let is_within = |holder: &ContainerId| lineage(holder).any(|id| id == *container);
        self.gpus.iter().filter(|gpu| self.holders.get(&gpu.path).is_some_and(is_within)).cloned().collect()
    }

    /// All that is missing or none, so that two who wait cannot starve each other.
    fn take(&mut self, container: &ContainerId, count: usize) -> bool {
        let (missing, giver) = (count.saturating_sub(self.held(container).len()), container.parent());
        let available = self.gpus.iter().filter(|gpu| self.holders.get(&gpu.path) == giver.as_ref());
        let taken: Vec<_> = available.take(missing).map(|gpu| (gpu.path.clone(), container.clone())).collect();
        let is_enough = taken.len() == missing;
        self.holders.extend(taken.into_iter().filter(|_| is_enough));
        is_enough
    }

    fn give_back(&mut self, container: &ContainerId, chosen: Option<&[Device]>) {
        self.holders.retain(|path, holder| {
            let is_chosen = chosen.is_none_or(|chosen| chosen.iter().any(|gpu| gpu.path == *path));
            holder != container || !is_chosen || container.parent().map(|parent| *holder = parent).is_some()
        });
    }
}

impl GpuAllocator {
    /// `holders` is what the register was last given.
    pub fn spawn(node: &Node, gpus: Vec<Device>, holders: Holders, register: Box<dyn Register>) -> Pid<Self> {
        let (saved, books) = (Mutex::new(holders.clone()), RefCell::new(Books { gpus, holders }));
        node.spawn("gpu-allocator", |_| Self(Rc::new(Shared { books, released: Notify::new(), register, saved })))
    }
}

impl Shared {
    async fn save(&self) -> Result<()> {
        let mut saved = self.saved.lock().await;
        let holders = self.books.borrow().holders.clone();
        if holders != *saved {
            self.register.save(holders.clone()).await?;
            *saved = holders;
        }
        Ok(())
    }
}

impl Handle<Allocate> for GpuAllocator {
    fn handle(&mut self, Allocate(container, count): Allocate) -> Later<Result<Vec<Device>>> {
        let this = self.0.clone();
        Later::new(async move {
            let take = async {
                while !this.books.borrow_mut().take(&container, count) {
                    this.released.notified().await;
                }
            };
            time::within(PATIENCE, take).await.map_err(|_| {
                let books = this.books.borrow();
                let (held, all) = (books.holders.len(), books.gpus.len());
                refusal(format!("cannot allocate {count} GPUs"), format!("containers hold {held} of {NAME}'s {all}"))
            })?;
            this.save().await?;
            Ok(this.books.borrow().held(&container))
        })
    }
}

impl Handle<Release> for GpuAllocator {
    fn handle(&mut self, Release(container, chosen): Release) -> Later<Result<()>> {
        let this = self.0.clone();
        this.books.borrow_mut().give_back(&container, chosen.as_deref());
        this.released.notify_waiters();
        Later::new(async move { this.save().await })
    }
}

impl Handle<Held> for GpuAllocator {
    fn handle(&mut self, Held(container): Held) -> Vec<Device> {
        self.0.books.borrow().held(&container)
    }
}

impl Handle<Audit> for GpuAllocator {
    fn handle(&mut self, _: Audit) -> Holders {
        self.0.books.borrow().holders.clone()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use process::testing::{advance, on_node};

    use super::*;

    impl Register for Rc<RefCell<Holders>> {
        fn save(&self, holders: Holders) -> Step<()> {
            self.replace(holders);
            crate::done(())
        }
    }

    pub fn start(node: &Node, count: u64, register: &Rc<RefCell<Holders>>) -> Pid<GpuAllocator> {
        let gpus = (0..count).map(|number| Device { path: number.to_string().into(), number }).collect();
        GpuAllocator::spawn(node, gpus, register.borrow().clone(), Box::new(register.clone()))
    }

    async fn allocate(allocator: &Pid<GpuAllocator>, id: &str, count: usize) -> Result<Vec<u64>, String> {
        let gpus = allocator.ask(Allocate(id.into(), count)).await.unwrap().map_err(|error| error.to_string())?;
        Ok(gpus.iter().map(|gpu| gpu.number).collect())
    }

    #[test]
    fn a_launch_just_as_the_holder_ends_waits_for_the_device() {
        on_node(async |node| {
            let allocator = start(&node, 2, &Rc::default());
            assert_eq!(allocate(&allocator, "old", 1).await, Ok(vec![0]));
            let release = async {
                advance(PATIENCE / 2).await;
                allocator.tell(Release("old".into(), None));
            };
            assert_eq!(futures::join!(allocate(&allocator, "new", 2), release).0, Ok(vec![0, 1]));
        });
    }

    #[test]
    fn no_device_is_given_twice_even_after_a_restart() {
        on_node(async |node| {
            let register = Rc::default();
            assert_eq!(allocate(&start(&node, 3, &register), "a", 2).await, Ok(vec![0, 1]));
            let allocator = start(&node, 3, &register);
            let refusal = "cannot allocate 2 GPUs: containers hold 2 of gpu/nvidia's 3";
            assert_eq!(allocate(&allocator, "b", 2).await, Err(refusal.to_owned()));
            assert_eq!(allocate(&allocator, "c", 1).await, Ok(vec![2]));
            assert_eq!(allocate(&allocator, "a", 2).await, Ok(vec![0, 1]));
        });
    }
}

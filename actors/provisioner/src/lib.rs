//! The provisioner, which gives containers their root filesystems. It is asked at every launch and every destroy.
//!
//! This crate is internal to mesolith.

use std::io;
use std::path::PathBuf;

use futures::FutureExt;
use futures::future::{AbortHandle, Abortable, LocalBoxFuture, ready};
use process::{Handle, Later, Map, Node, Pid, message};
use protocol::{ContainerId, tags, v1};

#[derive(Debug, thiserror::Error)]
pub enum ProvisionError {
    #[error("the task names the image {0:?}, but container images are not supported")]
    Unsupported(String),
    #[error("provisioning was cancelled")]
    Cancelled,
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

pub type Step<T> = LocalBoxFuture<'static, Result<T, ProvisionError>>;

/// Makes and removes root filesystems.
pub trait Backend {
    /// Every container for which anything is held.
    fn recover(&mut self) -> Step<Vec<ContainerId>>;

    /// The container's root, or `None` for the host's. Dropping the future cancels the work, and `destroy` then
    /// removes what it left.
    fn provision(&mut self, container: &ContainerId, image: Option<&v1::Image>) -> Step<Option<PathBuf>>;

    /// It is retried if it fails, and succeeds if nothing is held.
    fn destroy(&mut self, container: &ContainerId) -> Step<()>;
}

/// Runs every container on the host's own filesystem.
pub struct HostRoot;

impl Backend for HostRoot {
    fn recover(&mut self) -> Step<Vec<ContainerId>> {
        ready(Ok(Vec::new())).boxed_local()
    }

    fn provision(&mut self, _: &ContainerId, image: Option<&v1::Image>) -> Step<Option<PathBuf>> {
        let name = |image: &v1::Image| {
            let docker = image.docker.as_ref().map(|docker| docker.name.clone());
            docker.or_else(|| image.appc.as_ref().map(|appc| appc.name.clone())).unwrap_or_default()
        };
        ready(image.map_or(Ok(None), |image| Err(ProvisionError::Unsupported(name(image))))).boxed_local()
    }

    fn destroy(&mut self, _: &ContainerId) -> Step<()> {
        ready(Ok(())).boxed_local()
    }
}

pub struct Provisioner {
    backend: Box<dyn Backend>,
    cancellers: Map<ContainerId, AbortHandle>,
}

impl Provisioner {
    pub fn spawn(node: &Node, backend: Box<dyn Backend>) -> Pid<Self> {
        node.spawn("provisioner", |_| Self { backend, cancellers: Map::default() })
    }
}

pub struct Recover;
pub struct Provision(pub ContainerId, pub Option<v1::Image>);
/// Makes a pending [`Provision`] answer soon.
pub struct Cancel(pub ContainerId);
pub struct Destroy(pub ContainerId);

message!(Recover => Result<Vec<ContainerId>, ProvisionError>);
message!(Provision => Result<Option<PathBuf>, ProvisionError>, about |it| tags!(it.0));
message!(Cancel, about | it | tags!(it.0));
message!(Destroy => Result<(), ProvisionError>, about |it| tags!(it.0));

impl Handle<Recover> for Provisioner {
    fn handle(&mut self, _: Recover) -> Later<Result<Vec<ContainerId>, ProvisionError>> {
        Later::new(self.backend.recover())
    }
}

impl Handle<Provision> for Provisioner {
    fn handle(&mut self, Provision(container, image): Provision) -> Later<Result<Option<PathBuf>, ProvisionError>> {
        let (canceller, registration) = AbortHandle::new_pair();
        let work = Abortable::new(self.backend.provision(&container, image.as_ref()), registration);
        self.cancellers.insert(container, canceller);
        Later::new(work.map(|outcome| outcome.unwrap_or(Err(ProvisionError::Cancelled))))
    }
}

impl Handle<Cancel> for Provisioner {
    fn handle(&mut self, Cancel(container): Cancel) {
        self.cancellers.get(&container).inspect(|canceller| canceller.abort());
    }
}

impl Handle<Destroy> for Provisioner {
    fn handle(&mut self, Destroy(container): Destroy) -> Later<Result<(), ProvisionError>> {
        self.cancellers.swap_remove(&container);
        Later::new(self.backend.destroy(&container))
    }
}

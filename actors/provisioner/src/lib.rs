//! The provisioner, which gives containers their root filesystems. It is asked at every launch and every destroy.
//!
//! This crate is internal to mesolith.

mod archive;
mod blob;
mod credentials;
mod digest;
mod error;
mod images;
mod layer;
mod manifest;
mod progress;
mod pull;
mod reference;
mod registry;
mod rootfs;
mod store;

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use process::{Handle, Later, Map, Node, Pid, message};
use protocol::{ContainerId, tags, v1};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub use self::credentials::Credentials;
pub use self::error::{ProvisionError, PullError};
pub use self::images::{Config, Images};
pub use self::progress::Pull;
pub use self::pull::Origin;
pub use self::reference::Reference;
pub use self::rootfs::Layering;
pub use self::store::Store;

pub type Step<T> = LocalBoxFuture<'static, Result<T, ProvisionError>>;

/// A root filesystem made from an image. It is writable, and belongs to one container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rootfs {
    pub path: PathBuf,
    pub config: ImageConfig,
}

/// How an image wants to be run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageConfig {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub working_dir: Option<PathBuf>,
    /// `USER` or `USER:GROUP`, each a number or a name in the image's own files.
    pub user: Option<String>,
}

/// Makes and removes root filesystems.
pub trait Backend {
    /// Every container for which anything is held.
    fn recover(&mut self) -> Step<Vec<ContainerId>>;

    /// One more root filesystem for the container, or `None` for no image. Dropping the future cancels the work, and
    /// `destroy` then removes what it left.
    fn provision(&mut self, container: &ContainerId, image: Option<&v1::Image>) -> Step<Option<Rootfs>>;

    /// Removes all of the container's. It is retried if it fails, and succeeds if nothing is held.
    fn destroy(&mut self, container: &ContainerId) -> Step<()>;
}

/// Runs every container on the host's own filesystem.
pub struct HostRoot;

impl Backend for HostRoot {
    fn recover(&mut self) -> Step<Vec<ContainerId>> {
        ready(Ok(Vec::new())).boxed_local()
    }

    fn provision(&mut self, _: &ContainerId, image: Option<&v1::Image>) -> Step<Option<Rootfs>> {
        ready(image.map_or(Ok(None), |_| Err(ProvisionError::NoProvider))).boxed_local()
    }

    fn destroy(&mut self, _: &ContainerId) -> Step<()> {
        ready(Ok(())).boxed_local()
    }
}

pub struct Provisioner {
    backend: Box<dyn Backend>,
    cancellers: Map<ContainerId, CancellationToken>,
}

impl Provisioner {
    pub fn spawn(node: &Node, backend: Box<dyn Backend>) -> Pid<Self> {
        node.spawn("provisioner", |_| Self { backend, cancellers: Map::default() })
    }
}

pub struct Recover;
/// A container may ask several times, also at once: for its own image, and for each volume that is an image.
pub struct Provision(pub ContainerId, pub Option<v1::Image>);
/// Makes every pending [`Provision`] of the container answer soon, and any later one until its [`Destroy`].
pub struct Cancel(pub ContainerId);
pub struct Destroy(pub ContainerId);

message!(Recover => Result<Vec<ContainerId>, ProvisionError>);
message!(Provision => Result<Option<Rootfs>, ProvisionError>, about |it| tags!(it.0));
message!(Cancel, about | it | tags!(it.0));
message!(Destroy => Result<(), ProvisionError>, about |it| tags!(it.0));

impl Handle<Recover> for Provisioner {
    fn handle(&mut self, _: Recover) -> Later<Result<Vec<ContainerId>, ProvisionError>> {
        Later::new(self.backend.recover())
    }
}

impl Handle<Provision> for Provisioner {
    fn handle(&mut self, Provision(container, image): Provision) -> Later<Result<Option<Rootfs>, ProvisionError>> {
        let work = self.backend.provision(&container, image.as_ref());
        let canceller = self.cancellers.entry(container).or_default().clone();
        Later::new(canceller.run_until_cancelled_owned(work).map(|done| done.unwrap_or(Err(ProvisionError::Cancelled))))
    }
}

impl Handle<Cancel> for Provisioner {
    fn handle(&mut self, Cancel(container): Cancel) {
        if let Some(canceller) = self.cancellers.get(&container) {
            canceller.cancel();
        }
    }
}

impl Handle<Destroy> for Provisioner {
    fn handle(&mut self, Destroy(container): Destroy) -> Later<Result<(), ProvisionError>> {
        if let Some(canceller) = self.cancellers.swap_remove(&container) {
            canceller.cancel();
        }
        Later::new(self.backend.destroy(&container))
    }
}

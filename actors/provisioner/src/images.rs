//! The real [`Backend`]: root filesystems from Docker and OCI images.
//!
//! Each root is a folder `containers/CONTAINER/UNIQUE`, with a copy of its image's record. That is all there is to
//! recover, and it keeps the layers from being pruned even if the image's name has come to mean another.

use std::cell::RefCell;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::ready;
use process::Map;
use protocol::{ContainerId, v1};
use tokio::sync::{RwLock, Semaphore};
use tokio_util::sync::CancellationToken;
use transfer::web::Web;

use crate::blob::interruptible;
use crate::error::{PathError, at};
use crate::pull::Puller;
use crate::store::{Image, entries, make_private};
use crate::{Backend, Credentials, Layering, Origin, ProvisionError, Reference, Rootfs, Step, Store, rootfs};

const RECORD: &str = "image.json";
/// Copying or removing a root can take long, and must leave threads for the agent's other blocking work.
const ROOTS_AT_ONCE: usize = 3;

pub struct Config {
    /// Where containers' roots are made. Like `store_dir`, it is an absolute path, and ours alone.
    pub work_dir: PathBuf,
    pub store_dir: PathBuf,
    /// With none, nothing is provisioned, but what an earlier agent provisioned is still destroyed.
    pub origin: Option<Origin>,
    /// With none, an overlay if the host allows it.
    pub layering: Option<Layering>,
    pub credentials: Credentials,
    pub stall_timeout: Duration,
}

pub struct Images {
    folder: PathBuf,
    store: Arc<Store>,
    puller: Option<Rc<Puller>>,
    credentials: Credentials,
    makers: Rc<Semaphore>,
    removers: Rc<Semaphore>,
    containers: Rc<RefCell<Map<ContainerId, Rc<Holdings>>>>,
}

#[derive(Default)]
struct Holdings {
    images: RefCell<Vec<Arc<Image>>>,
    /// Shared by the threads that make roots, which may outlast a cancelled provision. Removal takes it alone.
    disk: Arc<RwLock<()>>,
}

impl Images {
    /// It blocks while it clears away what an earlier agent left half done.
    pub fn open(config: Config) -> Result<Self, ProvisionError> {
        let folder = config.work_dir.join("containers");
        [&config.work_dir, &folder].into_iter().try_for_each(|folder| make_private(folder))?;
        let layering = config.layering.map_or_else(|| Layering::best(&config.work_dir.join("trial")), Ok)?;
        let (store, mut containers) = (Arc::new(Store::open(config.store_dir, layering)?), Map::default());
        for container in entries(&folder)?.iter().filter(|path| path.is_dir()) {
            let images = entries(container)?.into_iter().filter_map(|root| Image::read(&root.join(RECORD)));
            let images = RefCell::new(images.map(|image| store.hold(image)).collect());
            let id = ContainerId::from(&*container.file_name().unwrap_or_default().to_string_lossy());
            containers.insert(id, Rc::new(Holdings { images, ..Holdings::default() }));
        }
        store.sweep()?;
        let puller = config.origin.map(|origin| Puller::new(origin, Web::new(config.stall_timeout), store.clone()));
        Ok(Self {
            folder,
            store,
            puller,
            credentials: config.credentials,
            makers: Rc::new(Semaphore::new(ROOTS_AT_ONCE)),
            removers: Rc::new(Semaphore::new(ROOTS_AT_ONCE)),
            containers: Rc::new(RefCell::new(containers)),
        })
    }

    pub fn store(&self) -> Arc<Store> {
        self.store.clone()
    }

    fn begin(&self, container: &ContainerId, wanted: &v1::Image) -> Result<Step<Option<Rootfs>>, ProvisionError> {
        let (puller, reference) = (self.puller.clone().ok_or(ProvisionError::NoProvider)?, Reference::of(wanted)?);
        let credentials =
            self.credentials.clone().with(wanted.docker.as_ref().and_then(|docker| docker.config.as_ref()))?;
        let (store, folder, name) = (self.store.clone(), self.folder_of(container)?, reference.to_string());
        let holdings = self.containers.borrow_mut().entry(container.clone()).or_default().clone();
        let (obtain, makers) = (puller.obtain(reference, credentials, wanted.cached()), self.makers.clone());
        let provision = async move {
            let image = obtain.await.map_err(|cause| ProvisionError::Pull { image: name, cause })?;
            holdings.images.borrow_mut().push(image.clone());
            let _turn = makers.acquire().await;
            let at_work = holdings.disk.clone().read_owned().await;
            interruptible(move |unwanted| {
                let _at_work = at_work;
                make_root(&store, &image, &folder, unwanted).map(Some)
            })
            .await
        };
        Ok(provision.boxed_local())
    }

    fn folder_of(&self, container: &ContainerId) -> Result<PathBuf, PathError> {
        let folder = self.folder.join(container.as_str());
        let is_one_name = folder.file_name().is_some_and(|name| name == container.as_str());
        if is_one_name { Ok(folder) } else { Err(at(&folder)(io::Error::from(ErrorKind::InvalidFilename))) }
    }
}

fn make_root(
    store: &Store,
    image: &Image,
    container: &Path,
    unwanted: &CancellationToken,
) -> Result<Rootfs, ProvisionError> {
    let folder = fs::create_dir_all(container).and_then(|()| tempfile::TempDir::with_prefix_in("", container));
    let folder = folder.map_err(at(container))?.keep();
    fs::write(folder.join(RECORD), serde_json::to_vec(image).map_err(at(&folder))?).map_err(at(&folder))?;
    let path = image.layering.make(&folder, &store.layers_of(image), unwanted)?;
    Ok(Rootfs { path, config: image.config.clone() })
}

/// Every root is tried, whatever became of the others.
fn remove_roots(container: &Path) -> Result<(), PathError> {
    let roots = if container.exists() { entries(container)? } else { Vec::new() };
    roots.iter().map(|root| rootfs::remove(root)).fold(Ok(()), Result::and)?;
    rootfs::remove_tree(container)
}

impl Backend for Images {
    fn recover(&mut self) -> Step<Vec<ContainerId>> {
        ready(Ok(self.containers.borrow().keys().cloned().collect())).boxed_local()
    }

    fn provision(&mut self, container: &ContainerId, image: Option<&v1::Image>) -> Step<Option<Rootfs>> {
        let Some(image) = image else { return ready(Ok(None)).boxed_local() };
        self.begin(container, image).unwrap_or_else(|error| ready(Err(error)).boxed_local())
    }

    fn destroy(&mut self, container: &ContainerId) -> Step<()> {
        let Some(holdings) = self.containers.borrow().get(container).cloned() else {
            return ready(Ok(())).boxed_local();
        };
        let (containers, container, folder) = (self.containers.clone(), container.clone(), self.folder_of(container));
        let removers = self.removers.clone();
        async move {
            let (folder, _alone, _turn) = (folder?, holdings.disk.write().await, removers.acquire().await);
            process::blocking(move || remove_roots(&folder)).await?;
            containers.borrow_mut().swap_remove(&container);
            Ok(())
        }
        .boxed_local()
    }
}

//! The provisioner's flags, and pruning when the disk fills.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use process::time;
use protocol::v1;
use protocol::wire::parse_json;
use provisioner::{Backend, Credentials, HostRoot, Images, Layering, ProvisionError, Reference};
use serde::Deserialize;

use super::fetching::own_folder;
use crate::api::images::{ImageStore, references};

const DEFAULT_REGISTRY: &str = "https://registry-1.docker.io";

#[derive(Clone, Default, clap::Args)]
#[command(rename_all = "snake_case", next_help_heading = "Images")]
pub struct ImageFlags {
    /// The kinds of image that tasks may use. Only docker, which includes OCI, is supported
    #[arg(long, value_name = "NAMES")]
    image_providers: Option<String>,
    /// How layers become a root filesystem [default: overlay if one can be mounted, else copy]
    #[arg(long, value_name = "NAME")]
    image_provisioner_backend: Option<BackendName>,
    /// Where images and their layers are kept [default: images, in the work dir]
    #[arg(long, value_name = "DIR")]
    docker_store_dir: Option<PathBuf>,
    /// When to remove unused images, and which to keep, as JSON
    #[arg(long, value_name = "JSON", value_parser = Collection::parse)]
    image_gc_config: Option<Collection>,
    #[command(flatten)]
    registry: RegistryFlags,
}

// They are parsed later, because clap would quote a bad value, and it may hold a password.
#[derive(Clone, Default, clap::Args)]
#[command(rename_all = "snake_case")]
pub struct RegistryFlags {
    /// The URL of the registry for images that name none, or a folder with NAME.tar for each [default: Docker Hub]
    #[arg(long, value_name = "URL_OR_DIR")]
    docker_registry: Option<String>,
    /// Logins for registries: the path of Docker's config.json, or its content
    #[arg(long, value_name = "PATH_OR_JSON")]
    docker_config: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendName {
    /// Mounts the layers, which needs root
    Overlay,
    /// Copies them for each container
    Copy,
}

#[derive(Debug, thiserror::Error)]
pub enum ImagesError {
    #[error("--{flag}: {cause}")]
    Flag { flag: &'static str, cause: String },
    #[error("cannot open the image store: {0}")]
    Store(#[from] ProvisionError),
}

fn bad<E: ToString>(flag: &'static str) -> impl Fn(E) -> ImagesError {
    move |cause| ImagesError::Flag { flag, cause: cause.to_string() }
}

impl ImageFlags {
    pub fn pulling_from(registry: RegistryFlags) -> Self {
        Self { image_providers: Some("docker".to_owned()), registry, ..Self::default() }
    }

    pub(super) fn start(
        self,
        work_dir: &Path,
        stall_timeout: Duration,
    ) -> Result<(Box<dyn Backend>, Option<ImageStore>), ImagesError> {
        let (origin, roots) = (self.origin()?, work_dir.join("provisioner"));
        // An earlier agent's roots must be removed in the end, even if this one makes none.
        if origin.is_none() && !roots.exists() {
            return Ok((Box::new(HostRoot), None));
        }
        let store_dir = own_folder(self.docker_store_dir.as_deref(), work_dir, "images");
        let images = Images::open(provisioner::Config {
            work_dir: roots,
            store_dir: std::path::absolute(store_dir).map_err(bad("docker_store_dir"))?,
            origin,
            layering: self.image_provisioner_backend.map(|name| match name {
                BackendName::Overlay => Layering::Overlay,
                BackendName::Copy => Layering::Copy,
            }),
            credentials: self.registry.credentials()?,
            stall_timeout,
        })?;
        let excluded = self.image_gc_config.iter().flat_map(|collection| collection.excluded.clone()).collect();
        let store = ImageStore { store: images.store(), excluded };
        self.image_gc_config.into_iter().for_each(|collection| process::detach(collection.watch(store.clone())));
        Ok((Box::new(images), Some(store)))
    }

    /// Finds the mistakes that `start` would, and touches nothing.
    pub fn check(&self) -> Result<(), ImagesError> {
        self.origin().and_then(|_| self.credentials()).map(drop)
    }

    /// `None` if tasks may use no images.
    fn origin(&self) -> Result<Option<provisioner::Origin>, ImagesError> {
        let origin = self.registry.docker_registry.as_deref().unwrap_or(DEFAULT_REGISTRY).parse();
        self.is_enabled()?.then_some(origin).transpose().map_err(bad("docker_registry"))
    }

    /// For an agent that has the Docker engine pull.
    pub fn for_logins_only(self) -> Self {
        Self { image_providers: None, ..self }
    }

    pub(super) fn credentials(&self) -> Result<Credentials, ImagesError> {
        self.registry.credentials()
    }

    fn is_enabled(&self) -> Result<bool, ImagesError> {
        let mut is_enabled = false;
        for name in self.image_providers.iter().flat_map(|names| names.split(',')) {
            match name.trim().to_lowercase().as_str() {
                "docker" => is_enabled = true,
                "appc" => tracing::warn!("--image_providers: appc is not supported, and tasks that use it will fail"),
                "" => {}
                other => return Err(bad("image_providers")(format!("there is no provider {other:?}"))),
            }
        }
        Ok(is_enabled)
    }
}

impl RegistryFlags {
    fn credentials(&self) -> Result<Credentials, ImagesError> {
        let json = match self.docker_config.as_deref().map(str::trim) {
            None => return Ok(Credentials::default()),
            Some(json) if json.contains('{') => json.into(),
            Some(path) => std::fs::read(path).map_err(bad("docker_config"))?,
        };
        Credentials::parse(&json).map_err(bad("docker_config"))
    }
}

#[derive(Clone)]
struct Collection {
    /// The part of the store's disk that should stay free.
    headroom: f64,
    interval: Duration,
    excluded: Vec<Reference>,
}

impl Collection {
    fn parse(json: &str) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        #[derive(Deserialize)]
        struct Given {
            image_disk_headroom: f64,
            image_disk_watch_interval: serde_json::Value,
            #[serde(default)]
            excluded_images: Vec<serde_json::Value>,
        }
        let given: Given = serde_json::from_str(json)?;
        let interval = parse_json::<v1::DurationInfo>(&given.image_disk_watch_interval.to_string())?.nanoseconds;
        if !(0.0..=1.0).contains(&given.image_disk_headroom) || interval < 1_000_000 {
            return Err("the headroom must be from 0 to 1, and the interval at least 1ms".into());
        }
        let excluded = given.excluded_images.iter().map(|image| parse_json(&image.to_string()));
        let excluded = references(&excluded.collect::<Result<Vec<_>, _>>()?)?;
        Ok(Self {
            headroom: given.image_disk_headroom,
            interval: Duration::from_nanos(interval.unsigned_abs()),
            excluded,
        })
    }

    async fn watch(self, images: ImageStore) {
        loop {
            time::sleep(self.interval).await;
            let store = images.store.clone();
            let disk = process::blocking(move || nix::sys::statvfs::statvfs(store.folder())).await;
            let is_full =
                disk.is_ok_and(|disk| (disk.blocks_available() as f64) < disk.blocks() as f64 * self.headroom);
            if is_full && let Err(error) = images.prune(Vec::new()).await {
                tracing::error!("cannot prune images: {error}");
            }
        }
    }
}

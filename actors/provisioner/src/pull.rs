//! Getting an image into the store. Pulls share whatever they have in common, and work that nobody waits for stops.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::str::FromStr;
use std::sync::Arc;

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use reqwest::Url;
use tokio::sync::Semaphore;
use transfer::Flights;
use transfer::web::Web;

use crate::blob::{Blob, Interruptible, interruptible};
use crate::digest::Digest;
use crate::error::at;
use crate::manifest::{Descriptor, Recipe};
use crate::progress::{Counted, LayerProgress};
use crate::registry::Repository;
use crate::store::Image;
use crate::{Credentials, PullError, Reference, Store, archive};

const LAYERS_AT_ONCE_IN_A_PULL: usize = 4;
/// Each takes a thread of the few that the agent has for all its blocking work.
const UNPACKINGS_AT_ONCE: usize = 4;

/// Where images come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// For names that have no registry of their own.
    Registry(Url),
    /// A folder with `NAME.tar` for each image. No registry is ever asked.
    Archives(PathBuf),
}

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match Url::parse(text) {
            _ if text.starts_with('/') => Ok(Self::Archives(text.into())),
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                Err("a login belongs in --docker_config")
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self::Registry(url)),
            _ => Err("it must be an http or https URL, or the absolute path of a folder of archives"),
        }
    }
}

enum LayerSource {
    Remote(Rc<Repository>, Descriptor),
    Local(Blob),
}

type Outcome<T> = Result<T, Arc<PullError>>;

pub struct Puller {
    origin: Origin,
    web: Rc<Web>,
    store: Arc<Store>,
    pulls: Flights<(Reference, Credentials), Outcome<Arc<Image>>>,
    layers: Flights<Digest, Outcome<()>>,
    unpackers: Semaphore,
}

impl Puller {
    pub fn new(origin: Origin, web: Web, store: Arc<Store>) -> Rc<Self> {
        let (pulls, layers, unpackers) = (Flights::default(), Flights::default(), Semaphore::new(UNPACKINGS_AT_ONCE));
        Rc::new(Self { origin, web: Rc::new(web), store, pulls, layers, unpackers })
    }

    /// With `may_be_cached`, an image that the store has is taken without asking whether its tag has moved.
    pub async fn obtain(
        self: Rc<Self>,
        reference: Reference,
        credentials: Credentials,
        may_be_cached: bool,
    ) -> Outcome<Arc<Image>> {
        let (store, name) = (self.store.clone(), reference.to_string());
        if may_be_cached && let Some(image) = process::blocking(move || store.find(&name)).await {
            return Ok(image);
        }
        self.pulls.join((reference.clone(), credentials.clone()), self.clone().pull(reference, credentials)).await
    }

    async fn pull(self: Rc<Self>, reference: Reference, credentials: Credentials) -> Outcome<Arc<Image>> {
        let Recipe { config, layers } = self.recipe(&reference, &credentials).await?;
        let (store, digests) = (self.store.clone(), layers.iter().map(|(digest, _)| digest.clone()).collect());
        let image = Image { name: reference.to_string(), config, layering: store.layering, layers: digests };
        let (image, present): (_, Vec<_>) = process::blocking(move || {
            let image = store.hold(image);
            (image.clone(), image.layers.iter().filter(|digest| store.has_layer(digest)).cloned().collect())
        })
        .await;

        let missing: Vec<_> = layers.into_iter().filter(|(digest, _)| !present.contains(digest)).collect();
        let progress =
            self.store.board.begin(image.name.clone(), missing.iter().map(|(digest, source)| (digest, source.size())));
        stream::iter(missing.into_iter().zip(progress.layers.clone()))
            .map(|((digest, source), progress)| self.layer(digest, Rc::new(source), progress))
            .buffer_unordered(LAYERS_AT_ONCE_IN_A_PULL)
            .try_collect::<()>()
            .await?;

        let (store, _turn) = (self.store.clone(), self.unpackers.acquire().await);
        let image = process::blocking(move || store.record(&image).map(|()| image)).await.map_err(PullError::from)?;
        tracing::info!("pulled {reference}, of whose {} layers {} were new", image.layers.len(), progress.layers.len());
        Ok(image)
    }

    async fn recipe(&self, reference: &Reference, credentials: &Credentials) -> Result<Recipe<LayerSource>, PullError> {
        match &self.origin {
            Origin::Registry(default) => {
                let (registry, name) = reference.locate(default);
                let login = credentials.login(registry.authority());
                let repository = Rc::new(Repository::new(self.web.clone(), registry, name, login));
                let recipe = repository.recipe(&reference.version(), reference.digest.as_ref()).await?;
                Ok(recipe.map(|layer| LayerSource::Remote(repository.clone(), layer)))
            }
            Origin::Archives(folder) => {
                let (folder, reference, staging) = (folder.clone(), reference.clone(), self.store.staging());
                let _turn = self.unpackers.acquire().await;
                let recipe = interruptible(move |unwanted| archive::recipe(&folder, &reference, &staging, unwanted));
                Ok(recipe.await?.map(LayerSource::Local))
            }
        }
    }

    /// Another pull's failure to get the layer is not ours: its registry or its login may be to blame.
    async fn layer(
        self: &Rc<Self>,
        digest: Digest,
        source: Rc<LayerSource>,
        progress: Arc<LayerProgress>,
    ) -> Outcome<()> {
        let is_own_attempt = Rc::new(Cell::new(false));
        loop {
            let attempt = self.clone().add_layer(digest.clone(), source.clone(), progress.clone());
            let is_own = is_own_attempt.clone();
            let attempt = attempt.inspect_err(move |_| is_own.set(true)).map_err(Arc::new);
            match self.layers.join(digest.clone(), attempt).await {
                Err(_) if !is_own_attempt.get() => {}
                outcome => return outcome.inspect(|()| progress.set_stored()),
            }
        }
    }

    async fn add_layer(
        self: Rc<Self>,
        digest: Digest,
        source: Rc<LayerSource>,
        progress: Arc<LayerProgress>,
    ) -> Result<(), PullError> {
        // Another pull may have brought it while it waited for its turn.
        let (store, wanted) = (self.store.clone(), digest.clone());
        if process::blocking(move || store.has_layer(&wanted)).await {
            return Ok(());
        }
        let (store, staging) = (self.store.clone(), self.store.staging());
        let (blob, announced) = match &*source {
            LayerSource::Remote(repository, layer) => {
                (repository.layer(layer, &staging, &progress).await?, Some(layer.digest.clone()))
            }
            LayerSource::Local(blob) => (blob.clone(), None),
        };
        let _turn = self.unpackers.acquire().await;
        interruptible(move |unwanted| {
            // Before any decoder sees it.
            if let Some(announced) = announced {
                announced
                    .expect(announced.hashing(Interruptible(blob.clone(), unwanted)).finish().map_err(at(&staging))?)?;
            }
            store.add_layer(&digest, Counted(blob, &progress), unwanted)
        })
        .await
    }
}

impl LayerSource {
    fn size(&self) -> u64 {
        match self {
            Self::Remote(_, layer) => layer.size,
            Self::Local(blob) => blob.length,
        }
    }
}

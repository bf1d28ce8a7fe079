//! The documents that describe an image, in OCI's form and in Docker's schema 2, as far as we need them.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::digest::Digest;
use crate::{ImageConfig, PullError};

pub const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
/// Documents are held in memory.
pub const LARGEST_DOCUMENT: u64 = 8 << 20;
/// The most that overlayfs stacks.
pub const MOST_LAYERS: usize = 500;
/// How many indexes may lead to a manifest.
const DEEPEST_INDEX: usize = 4;

#[derive(Clone, Debug, Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
}

#[derive(Clone, Debug, Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

/// An index or a manifest. Its fields say which, because not every writer gives a media type.
#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

impl Manifest {
    /// Follows indexes from `document` down to the manifest for this host.
    pub async fn resolve(
        mut document: Vec<u8>,
        read: impl AsyncFn(&Digest) -> Result<Vec<u8>, PullError>,
    ) -> Result<Self, PullError> {
        for _ in 0..=DEEPEST_INDEX {
            let digest = match parse("the manifest", &document)? {
                Document { config: Some(config), layers: Some(layers), .. } => return Ok(Self { config, layers }),
                Document { manifests: Some(choices), .. } => choose(&choices)?.digest.clone(),
                _ => return Err(PullError::malformed("the manifest", "it is neither OCI's nor Docker's schema 2")),
            };
            document = read(&digest).await?;
            digest.verify(&document)?;
        }
        Err(PullError::malformed("the manifest", format!("it lies beneath more than {DEEPEST_INDEX} indexes")))
    }
}

/// Of several for this host, the lowest variant is the one that is sure to run.
fn choose(choices: &[Descriptor]) -> Result<&Descriptor, PullError> {
    let wanted = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
    };
    let described = || choices.iter().filter_map(|choice| Some((choice, choice.platform.as_ref()?)));
    let fitting = described().filter(|(_, platform)| platform.os == "linux" && platform.architecture == wanted);
    let best = fitting.min_by_key(|(_, platform)| &platform.variant).map(|(choice, _)| choice);
    best.or_else(|| choices.iter().find(|choice| choice.platform.is_none())).ok_or_else(|| {
        let names: Vec<_> = described().map(|(_, it)| format!("{}/{}", it.os, it.architecture)).collect();
        PullError::Platform { wanted, offered: names.join(", ").escape_debug().take(300).collect() }
    })
}

pub fn parse<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T, PullError> {
    serde_json::from_slice(json).map_err(|error| PullError::malformed(what, error))
}

#[derive(Deserialize)]
pub struct Configuration {
    config: Option<Settings>,
    rootfs: Option<Layers>,
    /// Only in the oldest archives, where each layer has a configuration that names the one beneath.
    pub parent: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Settings {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Layers {
    diff_ids: Vec<Digest>,
}

/// What an image is made of. `B` is where a layer's bytes are to be had.
pub struct Recipe<B> {
    pub config: ImageConfig,
    /// From the bottom up, each with the digest of its uncompressed tar.
    pub layers: Vec<(Digest, B)>,
}

impl<B> Recipe<B> {
    pub fn new(mut configuration: Configuration, blobs: Vec<B>) -> Result<Self, PullError> {
        let digests = configuration.rootfs.take().map(|layers| layers.diff_ids).unwrap_or_default();
        if digests.len() != blobs.len() {
            let cause = format!("it lists {} layers, and the manifest {}", digests.len(), blobs.len());
            return Err(PullError::malformed("the configuration", cause));
        }
        Self::with_layers(configuration, digests.into_iter().zip(blobs).collect())
    }

    pub fn with_layers(configuration: Configuration, mut layers: Vec<(Digest, B)>) -> Result<Self, PullError> {
        if !(1..=MOST_LAYERS).contains(&layers.len()) {
            return Err(PullError::malformed("the image", format!("it must have from 1 to {MOST_LAYERS} layers")));
        }
        // overlayfs refuses a layer twice, and the upper of the two hides all of the lower anyway.
        let mut seen = process::Set::default();
        layers.reverse();
        layers.retain(|(digest, _)| seen.insert(digest.clone()));
        layers.reverse();

        let Settings { entrypoint, cmd, env, working_dir, user } = configuration.config.unwrap_or_default();
        let variables = env.iter().flatten().filter_map(|variable| variable.split_once('='));
        let config = ImageConfig {
            entrypoint: entrypoint.unwrap_or_default(),
            cmd: cmd.unwrap_or_default(),
            environment: variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            working_dir: working_dir.filter(|path| !path.is_empty()).map(Into::into),
            user: user.filter(|user| !user.is_empty()),
        };
        Ok(Self { config, layers })
    }

    pub fn map<C>(self, change: impl Fn(B) -> C) -> Recipe<C> {
        Recipe {
            config: self.config,
            layers: self.layers.into_iter().map(|(digest, blob)| (digest, change(blob))).collect(),
        }
    }
}

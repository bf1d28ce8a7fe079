//! Images in tar files: as `docker save` writes them now or once did, or as an OCI layout. All of it blocks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tar::EntryType;
use tokio_util::sync::CancellationToken;

use crate::blob::{Blob, Interruptible};
use crate::digest::{Digest, Hashing};
use crate::error::at;
use crate::manifest::{self, Configuration, LARGEST_DOCUMENT, MOST_LAYERS, Manifest, Recipe};
use crate::{PullError, Reference};

const MOST_MEMBERS: usize = 100_000;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// It is read where it lies, and nothing in it is trusted to name a file on the host.
struct Archive {
    path: PathBuf,
    members: BTreeMap<PathBuf, Blob>,
}

/// A compressed archive is first expanded into a nameless file in `staging`.
pub fn recipe(
    folder: &Path,
    reference: &Reference,
    staging: &Path,
    unwanted: &CancellationToken,
) -> Result<Recipe<Blob>, PullError> {
    let paths: Vec<_> = reference.archive_names().iter().map(|name| folder.join(name)).collect();
    let path = paths.iter().find(|path| path.exists()).unwrap_or(&paths[0]).clone();
    let members = seekable(&path, staging, unwanted).and_then(list).map_err(at(&path))?;
    let archive = Archive { path, members };
    let has = |name: &str| archive.members.contains_key(Path::new(name));
    if has("manifest.json") {
        archive.saved(reference)
    } else if has("index.json") {
        archive.oci_layout()
    } else {
        archive.chain(reference, unwanted)
    }
}

fn seekable(path: &Path, staging: &Path, unwanted: &CancellationToken) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = File::open(path)?;
    let is_plain = tar::Archive::new(&file).entries()?.raw(true).next().is_some_and(|first| first.is_ok());
    file.rewind()?;
    if is_plain {
        return Ok(file);
    }
    let mut expanded = tempfile::tempfile_in(staging)?;
    io::copy(&mut Interruptible(transfer::decompress(file)?, unwanted), &mut expanded)?;
    expanded.rewind().map(|()| expanded)
}

fn list(file: File) -> io::Result<BTreeMap<PathBuf, Blob>> {
    let (file, mut members, mut links) = (Arc::new(file), BTreeMap::new(), Vec::new());
    let not_tar = |_| io::Error::other("it is not a tar archive, or is damaged");
    for entry in tar::Archive::new(BufReader::new(&*file)).entries_with_seek()?.take(MOST_MEMBERS) {
        let entry = entry.map_err(not_tar)?;
        let (name, target) = (tidy(&entry.path()?), entry.link_name()?.unwrap_or_default());
        // A layer that an image has twice is saved as a link.
        match entry.header().entry_type() {
            EntryType::Symlink => links.push((tidy(&name.with_file_name("").join(target)), name)),
            EntryType::Link => links.push((tidy(&target), name)),
            _ => {
                _ = members
                    .insert(name, Blob { file: file.clone(), offset: entry.raw_file_position(), length: entry.size() })
            }
        }
    }
    for (target, name) in links {
        members.extend(members.get(&target).cloned().map(|blob| (name, blob)));
    }
    Ok(members)
}

fn tidy(name: &Path) -> PathBuf {
    name.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
        path
    })
}

impl Archive {
    fn saved(&self, reference: &Reference) -> Result<Recipe<Blob>, PullError> {
        let images = self.json::<Vec<Saved>>("manifest.json")?.into_iter();
        let image = self.pick(reference, images.map(|image| (image.repo_tags.clone().unwrap_or_default(), image)))?;
        let blobs = image.layers.iter().map(|name| self.member(name)).collect::<Result<_, _>>()?;
        Recipe::new(self.json(&image.config)?, blobs)
    }

    fn oci_layout(&self) -> Result<Recipe<Blob>, PullError> {
        let name = |digest: &Digest| format!("blobs/{digest}").replace(':', "/");
        let resolve = Manifest::resolve(self.read("index.json")?, async |digest| self.read(&name(digest)));
        let Manifest { config, layers } = futures::executor::block_on(resolve)?;
        let json = self.read(&name(&config.digest))?;
        config.digest.verify(&json)?;
        let blobs = layers.iter().map(|layer| self.member(&name(&layer.digest))).collect::<Result<_, _>>()?;
        Recipe::new(manifest::parse("the configuration", &json)?, blobs)
    }

    /// The oldest form, and the only one that Mesos reads. It states no digests, so they are worked out.
    fn chain(&self, reference: &Reference, unwanted: &CancellationToken) -> Result<Recipe<Blob>, PullError> {
        let repositories: BTreeMap<String, BTreeMap<String, String>> = self.json("repositories")?;
        let tags = repositories
            .iter()
            .flat_map(|(name, tags)| tags.iter().map(move |(tag, id)| (vec![format!("{name}:{tag}")], id)));
        let top = self.pick(reference, tags)?;
        let (mut layers, mut next) = (Vec::new(), Some(top.clone()));
        while let Some(id) = next.filter(|id| !id.is_empty() && layers.len() <= MOST_LAYERS) {
            let blob = self.member(&format!("{id}/layer.tar"))?;
            let digest = transfer::decompress(blob.clone())
                .and_then(|tar| Hashing::sha256(Interruptible(tar, unwanted)).finish());
            layers.insert(0, (digest.map_err(at(&self.path))?, blob));
            next = self.json::<Configuration>(&format!("{id}/json"))?.parent;
        }
        Recipe::with_layers(self.json(&format!("{top}/json"))?, layers)
    }

    /// The image that has the name, or else the only one there is.
    fn pick<T>(&self, wanted: &Reference, images: impl Iterator<Item = (Vec<String>, T)>) -> Result<T, PullError> {
        let short = |name: &Reference| (name.repository().trim_start_matches("library/").to_owned(), name.version());
        let fits = |name: &String| name.parse().is_ok_and(|name| short(&name) == short(wanted));
        let mut images: Vec<_> = images.collect();
        let place = images.iter().position(|(names, _)| names.iter().any(fits)).or((images.len() == 1).then_some(0));
        let absent = || PullError::malformed(self.path.display(), format!("none of its images is called {wanted}"));
        Ok(images.swap_remove(place.ok_or_else(absent)?).1)
    }

    fn member(&self, name: &str) -> Result<Blob, PullError> {
        let blob = self.members.get(&tidy(Path::new(name))).cloned();
        blob.ok_or_else(|| PullError::malformed(self.path.display(), format!("it holds no {name:?}")))
    }

    fn read(&self, name: &str) -> Result<Vec<u8>, PullError> {
        let (mut blob, mut bytes) = (self.member(name)?, Vec::new());
        if blob.length > LARGEST_DOCUMENT {
            return Err(PullError::malformed(self.path.display(), format!("{name:?} is larger than 8 MiB")));
        }
        blob.read_to_end(&mut bytes).map_err(at(&self.path))?;
        Ok(bytes)
    }

    fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T, PullError> {
        manifest::parse(&format!("{name:?} in {}", self.path.display()), &self.read(name)?)
    }
}

//! Images and their layers on disk.
//!
//! ```text
//! format             the version of all that follows
//! images/HASH.json   an image, by the hash of its name
//! layers/HASH.KIND/  a layer, by the hash of its tar, unpacked for one backend
//! staging/           whatever is not yet whole, or no longer wanted
//! ```
//!
//! Things appear and go by renaming. An image is recorded only once its layers are synced, and at the start every layer
//! that no image names is removed, so a loss of power leaves nothing damaged in use.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use process::Set;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use crate::blob::Interruptible;
use crate::digest::Digest;
use crate::error::{PathError, at};
use crate::progress::Board;
use crate::rootfs::remove_tree;
use crate::{ImageConfig, Layering, ProvisionError, Pull, PullError, Reference, layer};

const FORMAT: &str = "1";

#[derive(Debug, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub config: ImageConfig,
    pub layering: Layering,
    /// From the bottom up.
    pub layers: Vec<Digest>,
}

impl Image {
    /// `None` if the file is missing or damaged.
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }
}

/// Its methods block, but for [`Store::pulls`].
pub struct Store {
    root: PathBuf,
    pub(crate) layering: Layering,
    /// What pulls and containers are using. The lock also keeps a prune apart from a look at what is there.
    held: Mutex<Vec<Weak<Image>>>,
    pub(crate) board: Board,
}

impl Store {
    /// The caller must hold what its containers use, and then [`Store::sweep`].
    pub(crate) fn open(root: PathBuf, layering: Layering) -> Result<Self, ProvisionError> {
        let (store, format) = (
            Self { root: root.clone(), layering, held: Mutex::default(), board: Board::default() },
            root.join("format"),
        );
        match fs::read_to_string(&format) {
            Ok(found) if found.trim() != FORMAT => {
                return Err(ProvisionError::Format { path: root, found: found.trim().into() });
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(at(&format)(error).into()),
            _ => {}
        }
        make_private(&root)?;
        remove_tree(&store.staging())?;
        ["images", "layers", "staging"].iter().try_for_each(|name| make_private(&root.join(name)))?;
        if !format.exists() {
            store.write(&format, format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(store)
    }

    pub fn folder(&self) -> &Path {
        &self.root
    }

    pub fn pulls(&self) -> Vec<Pull> {
        self.board.pulls()
    }

    /// Removes every image that is neither in use nor excluded, and the layers that only those had.
    pub fn prune(&self, excluded: &[Reference]) -> Result<(), ProvisionError> {
        let excluded: Set<_> = excluded.iter().map(Reference::to_string).collect();
        Ok(self.retain(|image| excluded.contains(&image.name))?)
    }

    /// Removes layers that no image has.
    pub(crate) fn sweep(&self) -> Result<(), PathError> {
        self.retain(|_| true)
    }

    fn retain(&self, is_kept: impl Fn(&Image) -> bool) -> Result<(), PathError> {
        let bin = tempfile::tempdir_in(self.staging()).map_err(at(&self.staging()))?;
        let held = self.lock();
        let mut kept: Vec<_> = held.iter().filter_map(Weak::upgrade).collect();
        let (in_use, records): (Set<_>, _) =
            (kept.iter().map(|image| image.name.clone()).collect(), self.root.join("images"));
        for path in entries(&records)? {
            match Image::read(&path).filter(|image| in_use.contains(&image.name) || is_kept(image)) {
                Some(image) => kept.push(Arc::new(image)),
                None => fs::remove_file(&path).map_err(at(&path))?,
            }
        }
        let needed: Set<_> = kept.iter().flat_map(|image| self.layers_of(image)).collect();
        for (number, path) in
            entries(&self.root.join("layers"))?.iter().filter(|path| !needed.contains(*path)).enumerate()
        {
            fs::rename(path, bin.path().join(number.to_string())).map_err(at(path))?;
        }
        drop(held);
        remove_tree(&bin.keep())
    }

    /// The image of that name, if all of it is here for our backend. It is held.
    pub(crate) fn find(&self, name: &str) -> Option<Arc<Image>> {
        let image = self.hold(Image::read(&self.record_path(name)).filter(|image| image.layering == self.layering)?);
        self.layers_of(&image).iter().all(|layer| layer.is_dir()).then_some(image)
    }

    /// From now on no prune takes the image's layers, until the result is dropped.
    pub(crate) fn hold(&self, image: Image) -> Arc<Image> {
        let image = Arc::new(image);
        self.lock().push(Arc::downgrade(&image));
        image
    }

    pub(crate) fn record(&self, image: &Image) -> Result<(), PathError> {
        let path = self.record_path(&image.name);
        let json = serde_json::to_vec(image).map_err(at(&path))?;
        if fs::read(&path).is_ok_and(|recorded| recorded == json) {
            return Ok(());
        }
        // One call for all the files of all its layers.
        File::open(&self.root).and_then(|root| Ok(nix::unistd::syncfs(root)?)).map_err(at(&self.root))?;
        self.write(&path, &json)
    }

    /// Unpacks a layer, which appears only if its tar has `digest`.
    pub(crate) fn add_layer(
        &self,
        digest: &Digest,
        blob: impl Read,
        unwanted: &CancellationToken,
    ) -> Result<(), PullError> {
        let (staging, path) = (self.staging(), self.layer_path(digest, self.layering));
        let folder = tempfile::tempdir_in(&staging).map_err(at(&staging))?;
        let unpack = || {
            let mut tar = digest.hashing(Interruptible(transfer::decompress(blob)?, unwanted));
            layer::unpack(&mut tar, folder.path(), self.layering)?;
            Ok(tar.finish()?)
        };
        digest.expect(unpack().map_err(|cause| PullError::Layer { layer: digest.clone(), cause })?)?;
        match fs::rename(&folder, &path) {
            Ok(()) => drop(folder.keep()),
            // An unpacking that was given up may have got there all the same.
            Err(_) if path.is_dir() => {}
            Err(error) => return Err(at(&path)(error).into()),
        }
        Ok(())
    }

    pub(crate) fn has_layer(&self, digest: &Digest) -> bool {
        self.layer_path(digest, self.layering).is_dir()
    }

    pub(crate) fn layers_of(&self, image: &Image) -> Vec<PathBuf> {
        image.layers.iter().map(|digest| self.layer_path(digest, image.layering)).collect()
    }

    pub(crate) fn staging(&self) -> PathBuf {
        self.root.join("staging")
    }

    fn layer_path(&self, digest: &Digest, layering: Layering) -> PathBuf {
        self.root.join(format!("layers/{}.{}", digest.hex(), layering.name()))
    }

    fn record_path(&self, name: &str) -> PathBuf {
        self.root.join(format!("images/{}.json", Digest::of(name.as_bytes()).hex()))
    }

    fn write(&self, path: &Path, content: &[u8]) -> Result<(), PathError> {
        let write = || {
            let mut file = NamedTempFile::new_in(self.staging())?;
            file.write_all(content)?;
            file.as_file().sync_all()?;
            file.persist(path).map(drop).map_err(io::Error::from)
        };
        write().map_err(at(path))
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Weak<Image>>> {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        held.retain(|image| image.strong_count() > 0);
        held
    }
}

/// Images hold set-id programs, which no user of the host must reach.
pub fn make_private(folder: &Path) -> Result<(), PathError> {
    folder.parent().map_or(Ok(()), fs::create_dir_all).map_err(at(folder))?;
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at(folder))?;
    fs::set_permissions(folder, Permissions::from_mode(0o700)).map_err(at(folder))
}

pub fn entries(folder: &Path) -> Result<Vec<PathBuf>, PathError> {
    fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()).map_err(at(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/formats/images-1");
        assert!(std::process::Command::new("cp").args(["-R", sample]).arg(folder.path()).status().unwrap().success());
        let store = Store::open(folder.path().join("images-1"), Layering::Copy).unwrap();
        store.sweep().unwrap();
        let image = store.find("registry.example.com/app:1").unwrap();
        assert_eq!((image.config.cmd.concat(), image.config.user.as_deref()), ("world".to_owned(), Some("7:7")));
        assert_eq!(fs::read_to_string(store.layers_of(&image)[0].join("hello")).unwrap(), "hello\n");
    }
}

//! The copy backend: each layer is copied over those beneath it, to the tree that an overlay would show.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use process::Map;
use tokio_util::sync::CancellationToken;
use transfer::{Attributes, Kind, Member, Tree};

use super::remove_tree;
use crate::error::at;
use crate::layer::{Marker, fidelity};
use crate::store::entries;
use crate::{ProvisionError, blob};

pub fn apply(layer: &Path, root: &Path, unwanted: &CancellationToken) -> Result<(), ProvisionError> {
    let mut copying = Copying { layer, root, unwanted, tree: Tree::open(root, fidelity())?, linked: Map::default() };
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        folders.extend(copying.folder(&folder)?);
    }
    Ok(copying.tree.finish()?)
}

struct Copying<'a> {
    layer: &'a Path,
    root: &'a Path,
    unwanted: &'a CancellationToken,
    tree: Tree,
    /// Where each file with several names was first copied to, by its inode.
    linked: Map<u64, PathBuf>,
}

impl Copying<'_> {
    /// Copies what is directly in a folder, and returns the folders among that. In the root too, `folder` and all above
    /// it are true folders by now, so no path here passes through a link.
    fn folder(&mut self, folder: &Path) -> Result<Vec<PathBuf>, ProvisionError> {
        let (sources, target, mut folders) = (entries(&self.layer.join(folder))?, self.root.join(folder), Vec::new());
        let names = || sources.iter().filter_map(|source| source.file_name());
        for marker in names().filter_map(Marker::of) {
            match marker {
                Marker::Whiteout(name) => remove_tree(&target.join(name))?,
                Marker::Opaque => entries(&target)?.iter().try_for_each(|hidden| remove_tree(hidden))?,
                Marker::Ignored => {}
            }
        }
        for name in names().filter(|name| Marker::of(name).is_none()) {
            let (path, target) = (folder.join(name), target.join(name));
            let member = self.describe(&path).map_err(at(&self.layer.join(&path)))?;
            let is_folder = matches!(member.kind, Kind::Folder);
            if target.symlink_metadata().is_ok_and(|lower| !(is_folder && lower.is_dir())) {
                remove_tree(&target)?;
            }
            self.tree.add(member)?;
            folders.extend(is_folder.then_some(path));
        }
        Ok(folders)
    }

    fn describe(&mut self, path: &Path) -> io::Result<Member<File>> {
        blob::check(self.unwanted)?;
        let source = self.layer.join(path);
        let metadata = source.symlink_metadata()?;
        let first_name = (!metadata.is_dir() && metadata.nlink() > 1)
            .then(|| self.linked.entry(metadata.ino()).or_insert_with(|| path.to_owned()).clone());
        let kind = match first_name.filter(|first| first != path) {
            Some(first) => Kind::HardLink(first),
            None if metadata.is_dir() => Kind::Folder,
            None if metadata.is_file() => Kind::File(File::open(&source)?),
            None if metadata.is_symlink() => Kind::Symlink(fs::read_link(&source)?),
            None if metadata.file_type().is_fifo() => Kind::Pipe,
            None => Kind::Device,
        };
        Ok(Member { path: path.to_owned(), kind, attributes: attributes(&source, &metadata) })
    }
}

fn attributes(path: &Path, metadata: &Metadata) -> Attributes {
    // A filesystem that has no extended attributes refuses to list them.
    let names = xattr::list(path).into_iter().flatten();
    let extended = names.filter_map(|name| xattr::get(path, &name).ok()?.map(|value| (name, value))).collect();
    Attributes {
        mode: metadata.mode(),
        uid: metadata.uid(),
        gid: metadata.gid(),
        modified: Some(metadata.mtime()),
        extended,
    }
}

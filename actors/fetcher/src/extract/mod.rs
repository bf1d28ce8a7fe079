//! Extracting into a sandbox.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use transfer::{Attributes, Fidelity, Kind, Member, Tree, UnpackError, decompress, member_path, read_tar};
use zip::ZipArchive;

const TAR_ENDINGS: [&str; 9] = [".tar", ".tgz", ".tar.gz", ".tbz2", ".tar.bz2", ".txz", ".tar.xz", ".tzst", ".tar.zst"];
const LONGEST_LINK: u64 = 4096;

pub enum Packing {
    /// However it is compressed: some servers undo or change that on the way.
    Tar,
    Zip,
    /// One file, which gets this name.
    Gzip(PathBuf),
}

impl Packing {
    /// Only the name says whether a file is an archive.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        if TAR_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            Some(Self::Tar)
        } else if name.ends_with(".zip") {
            Some(Self::Zip)
        } else {
            name.strip_suffix(".gz").map(|stem| Self::Gzip(stem.into()))
        }
    }

    pub fn extract(&self, archive: File, sandbox: &Path) -> Result<(), UnpackError> {
        let mut tree = Tree::open(sandbox, Fidelity::Sandbox)?;
        let extracted = match self {
            Self::Tar => read_tar(decompress(archive)?, |member| tree.add(member)),
            Self::Zip => extract_zip(archive, &mut tree),
            Self::Gzip(name) => {
                let attributes = Attributes { mode: 0o644, ..Attributes::default() };
                tree.add_file(&member_path(name)?, flate2::read::MultiGzDecoder::new(archive), &attributes).map(drop)
            }
        };
        extracted.and(tree.finish())
    }
}

fn extract_zip(archive: File, tree: &mut Tree) -> Result<(), UnpackError> {
    let mut archive = ZipArchive::new(BufReader::new(archive)).map_err(io::Error::from)?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(io::Error::from)?;
        // Many writers use UTF-8 without saying so.
        let path = match str::from_utf8(entry.name_raw()) {
            Ok(name) => member_path(Path::new(name))?,
            Err(_) => member_path(Path::new(&*entry.name().map_err(io::Error::from)?))?,
        };
        // A zip made elsewhere than on Unix has no modes that mean anything here.
        let least = if entry.is_dir() { 0o700 } else { 0o400 };
        let mode =
            entry.unix_mode().filter(|mode| mode & least == least).unwrap_or(least | least >> 3 | least >> 6 | 0o200);
        let modified = entry.last_modified().and_then(|time| time::PrimitiveDateTime::try_from(time).ok());
        let modified = modified.map(|time| time.assume_utc().unix_timestamp());
        let kind = if entry.is_dir() {
            Kind::Folder
        } else if entry.is_symlink() {
            let mut target = Vec::new();
            entry.by_ref().take(LONGEST_LINK).read_to_end(&mut target)?;
            Kind::Symlink(OsStr::from_bytes(&target).into())
        } else {
            Kind::File(&mut entry)
        };
        tree.add(Member { path, kind, attributes: Attributes { mode, modified, ..Attributes::default() } })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests;

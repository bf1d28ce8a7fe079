//! Unpacking one layer into a folder of its own, with its whiteouts in the form that a backend needs.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::stat::{Mode, SFlag, fstatat, mknodat};
use nix::unistd::Uid;
use transfer::{Attributes, Fidelity, Tree, UnpackError, read_tar};
use xattr::FileExt;

use crate::Layering;

const WHITEOUT_PREFIX: &[u8] = b".wh.";
pub const OPAQUE_ATTRIBUTE: &str = "trusted.overlay.opaque";

/// An entry that is no file, but hides something in the layers beneath.
pub enum Marker<'a> {
    /// The entry of this name beside it.
    Whiteout(&'a OsStr),
    /// All that is in its folder.
    Opaque,
    /// Nothing: aufs keeps its own books under such names.
    Ignored,
}

impl<'a> Marker<'a> {
    pub fn of(name: &'a OsStr) -> Option<Self> {
        Some(match name.as_bytes().strip_prefix(WHITEOUT_PREFIX)? {
            b".wh..opq" => Self::Opaque,
            rest if rest.starts_with(WHITEOUT_PREFIX) => Self::Ignored,
            rest => Self::Whiteout(OsStr::from_bytes(rest)),
        })
    }
}

/// Only root can give files away.
pub fn fidelity() -> Fidelity {
    if Uid::effective().is_root() { Fidelity::Image } else { Fidelity::OwnImage }
}

pub fn unpack(tar: impl Read, folder: &Path, layering: Layering) -> Result<(), UnpackError> {
    let (mut tree, mut markers) = (Tree::open(folder, fidelity())?, Vec::<PathBuf>::new());
    read_tar(tar, |member| {
        let mut parts = member.path.iter();
        match (parts.find_map(Marker::of), parts.next()) {
            (None, _) => return tree.add(member),
            (Some(Marker::Ignored), _) | (_, Some(_)) => {}
            (Some(Marker::Whiteout(name)), _) if matches!(name.as_bytes(), b"" | b"." | b"..") => {
                return Err(UnpackError::Escapes(member.path));
            }
            _ => markers.push(member.path),
        }
        Ok(())
    })?;
    // Last, because wherever a marker stands in its tar, it does not hide what the same layer brings.
    for path in markers {
        match layering {
            Layering::Copy => drop(tree.add_file(&path, io::empty(), &Attributes::default())?),
            Layering::Overlay => mark_for_overlay(&tree, &path).map_err(|cause| UnpackError::of_write(&path, cause))?,
        }
    }
    tree.finish()
}

fn mark_for_overlay(tree: &Tree, marker: &Path) -> io::Result<()> {
    let parent = marker.with_file_name("");
    let (folder, make_opaque) = (tree.make_folders(&parent)?, |folder: File| folder.set_xattr(OPAQUE_ATTRIBUTE, b"y"));
    let Some(Marker::Whiteout(name)) = marker.file_name().and_then(Marker::of) else { return make_opaque(folder) };
    match fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
        Ok(own) if own.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFDIR.bits() => {
            make_opaque(tree.make_folders(&parent.join(name))?)
        }
        Ok(_) => Ok(()),
        Err(Errno::ENOENT) => {
            mknodat(&folder, name, SFlag::S_IFCHR, Mode::empty(), 0)?;
            // Without this, overlayfs lists the whiteouts of a folder that it merges with no other.
            folder.set_xattr("trusted.overlay.origin", b"")
        }
        Err(error) => Err(error.into()),
    }
}

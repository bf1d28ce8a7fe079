//! Reading archives: their compression, and their members. All of it blocks.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::io::{self, BufReader, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use tar::EntryType;

/// A member's names and attributes are held in memory, so there is a limit to them.
const LARGEST_HEADER: u64 = 1 << 20;
const DEEPEST_PATH: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("the archive cannot be read: {}", .0.to_string().escape_debug())]
    Unreadable(#[from] io::Error),
    #[error("{0:?} leads out of the folder that it belongs in")]
    Escapes(PathBuf),
    #[error("{0:?} lies more than {DEEPEST_PATH} folders deep")]
    TooDeep(PathBuf),
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
}

impl UnpackError {
    /// What it means that a [`Tree`](crate::Tree) could not write `path`.
    pub fn of_write(path: &Path, cause: io::Error) -> Self {
        match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EXDEV) => Self::Escapes(path.to_owned()),
            Some(_) => Self::Write { path: path.to_owned(), cause },
            // It is not the kernel's, so it came from a decoder.
            None => Self::Unreadable(cause),
        }
    }
}

pub struct Member<R> {
    /// Relative, and with no `..`. It is empty for the archive's own root.
    pub path: PathBuf,
    pub kind: Kind<R>,
    pub attributes: Attributes,
}

pub enum Kind<R> {
    File(R),
    Folder,
    Symlink(PathBuf),
    /// To the path of an earlier member.
    HardLink(PathBuf),
    Pipe,
    Device,
}

#[derive(Clone, Debug, Default)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// In seconds since the epoch.
    pub modified: Option<i64>,
    pub extended: Vec<(OsString, Vec<u8>)>,
}

/// Undoes gzip, bzip2, xz or zstd, whichever the first bytes announce. Anything else passes as it is.
pub fn decompress<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    source.by_ref().take(10).read_to_end(&mut magic)?;
    let source = BufReader::with_capacity(128 << 10, Cursor::new(magic.clone()).chain(source));
    Ok(match magic.as_slice() {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
        // The first three bytes alone could be the name of a tar's first member.
        [b'B', b'Z', b'h', _, 0x31, 0x41, 0x59, 0x26, 0x53, 0x59] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(source))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(lzma_rust2::XzReader::new_mem_limit(source, true, 256 << 10)),
        // The second is a frame that holds only metadata.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(source)?)
        }
        _ => Box::new(source),
    })
}

/// A name from an archive as a relative path. As with tar, a leading slash is dropped.
pub fn member_path(name: &Path) -> Result<PathBuf, UnpackError> {
    if name.components().any(|part| part == Component::ParentDir) {
        return Err(UnpackError::Escapes(name.to_owned()));
    }
    let path: PathBuf = name.components().filter(|part| matches!(part, Component::Normal(_))).collect();
    if path.iter().count() > DEEPEST_PATH { Err(UnpackError::TooDeep(path.iter().take(4).collect())) } else { Ok(path) }
}

/// Hands over each member of a tar, and then reads `source` to its end, where a checksum may be waiting.
pub fn read_tar(
    source: impl Read,
    mut each: impl FnMut(Member<&mut dyn Read>) -> Result<(), UnpackError>,
) -> Result<(), UnpackError> {
    let allowance = Cell::new(LARGEST_HEADER);
    let mut archive = tar::Archive::new(Rationed { source, allowance: &allowance });
    for entry in archive.entries()? {
        let mut entry = entry?;
        allowance.set(u64::MAX);
        if entry.header().entry_type() != EntryType::XGlobalHeader {
            each(describe(&mut entry)?)?;
        }
        io::copy(&mut entry, &mut io::sink())?;
        allowance.set(LARGEST_HEADER);
    }
    io::copy(&mut archive.into_inner().source, &mut io::sink())?;
    Ok(())
}

fn describe<'a>(entry: &'a mut tar::Entry<'_, impl Read>) -> Result<Member<&'a mut dyn Read>, UnpackError> {
    let (path, attributes) = (member_path(&entry.path()?)?, attributes(entry)?);
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    let kind = match entry.header().entry_type() {
        EntryType::Directory => Kind::Folder,
        EntryType::Symlink => Kind::Symlink(target),
        EntryType::Link => Kind::HardLink(member_path(&target)?),
        EntryType::Fifo => Kind::Pipe,
        EntryType::Char | EntryType::Block => Kind::Device,
        // The oldest tars mark a folder only so.
        _ if entry.path_bytes().ends_with(b"/") => Kind::Folder,
        _ => Kind::File(entry as &mut dyn Read),
    };
    Ok(Member { path, kind, attributes })
}

fn attributes(entry: &mut tar::Entry<'_, impl Read>) -> io::Result<Attributes> {
    let records = entry.pax_extensions()?.into_iter().flatten().flatten();
    let extended = records.filter_map(|record| {
        let name = record.key_bytes().strip_prefix(b"SCHILY.xattr.")?;
        Some((OsStr::from_bytes(name).to_owned(), record.value_bytes().to_vec()))
    });
    let (extended, header) = (extended.collect(), entry.header());
    // Some writers leave these fields blank.
    let id = |field: io::Result<u64>| u32::try_from(field.unwrap_or(0)).map_err(io::Error::other);
    let modified = header.mtime().ok().and_then(|seconds| seconds.try_into().ok());
    Ok(Attributes { mode: header.mode()?, uid: id(header.uid())?, gid: id(header.gid())?, modified, extended })
}

struct Rationed<'a, R> {
    source: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a member's header is larger than 1 MiB"))?);
        Ok(length)
    }
}

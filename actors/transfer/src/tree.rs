//! A folder that members are written into. The kernel resolves every path beneath it, so no link leads a write out.

use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::sys::stat::{FchmodatFlags, Mode, UtimensatFlags, fchmodat, futimens, mkdirat, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, fchownat, linkat, mkfifoat, symlinkat, unlinkat};
use xattr::FileExt;

use crate::{Attributes, Kind, Member, UnpackError};

const FOLDER: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY);

/// How much of what an archive says is believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fidelity {
    /// Files are the writer's, have no special bits, and are writable by nobody else. No link may point outside.
    Sandbox,
    /// Owners, all mode bits and file capabilities are kept, which needs root. Links may point anywhere.
    Image,
    /// An image as far as any user can write it and remove it again.
    OwnImage,
}

/// All its methods block. Devices are never made.
pub struct Tree {
    root: File,
    fidelity: Fidelity,
    /// Their attributes come last, because a folder may be read-only and each new entry changes its time.
    folders: Vec<(PathBuf, Attributes)>,
    links: Vec<PathBuf>,
}

impl Tree {
    pub fn open(root: &Path, fidelity: Fidelity) -> Result<Self, UnpackError> {
        let root = File::open(root).map_err(|cause| UnpackError::of_write(root, cause))?;
        Ok(Self { root, fidelity, folders: Vec::new(), links: Vec::new() })
    }

    /// Anything but a folder that is there already is replaced, never written through.
    pub fn add(&mut self, Member { path, kind, attributes }: Member<impl Read>) -> Result<(), UnpackError> {
        if matches!(kind, Kind::Symlink(_) | Kind::HardLink(_)) {
            self.links.push(path.clone());
        }
        let written = match kind {
            Kind::Device => Ok(()),
            // The root's own rights are not the archive's to change.
            Kind::Folder if path.as_os_str().is_empty() => Ok(()),
            Kind::Folder => self.make_folders(&path).map(|_| self.folders.push((path.clone(), attributes))),
            Kind::File(content) => return self.add_file(&path, content, &attributes).map(drop),
            Kind::Symlink(target) => self.add_symlink(&path, &target, &attributes),
            Kind::HardLink(target) if target == path => Ok(()),
            Kind::HardLink(target) => self.add_hard_link(&path, &target),
            Kind::Pipe => self.add_pipe(&path, &attributes),
        };
        written.map_err(|cause| UnpackError::of_write(&path, cause))
    }

    /// Returns the new file, open for reading too.
    pub fn add_file(&self, path: &Path, mut content: impl Read, attributes: &Attributes) -> Result<File, UnpackError> {
        let mut write = || {
            let (folder, name) = self.vacancy(path)?;
            let flags = OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let mut file = File::from(openat(folder, name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?);
            io::copy(&mut content, &mut file)?;
            self.apply(&file, attributes, 0o600).map(|()| file)
        };
        write().map_err(|cause| UnpackError::of_write(path, cause))
    }

    /// Opens a folder, after making it and those above it.
    pub fn make_folders(&self, path: &Path) -> io::Result<File> {
        match (self.resolve(path, FOLDER), path.parent().zip(path.file_name())) {
            (Err(Errno::ENOENT), Some((parent, name))) => {
                mkdirat(self.make_folders(parent)?, name, Mode::S_IRWXU)?;
                let folder = File::from(self.resolve(path, FOLDER)?);
                folder.set_permissions(Permissions::from_mode(0o755)).map(|()| folder)
            }
            (opened, _) => Ok(opened?.into()),
        }
    }

    /// Clears the way for a new entry, and returns its folder and its name there.
    fn vacancy<'a>(&self, path: &'a Path) -> io::Result<(File, &'a OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::EISDIR)?;
        let folder = self.make_folders(parent)?;
        match unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir) {
            Ok(()) | Err(Errno::ENOENT) => Ok((folder, name)),
            Err(error) => Err(error.into()),
        }
    }

    /// To be called after a failure too, because it takes away any link that must not stay.
    pub fn finish(self) -> Result<(), UnpackError> {
        // Only now can it be told where a link leads, because it may pass through later ones.
        let leads_out = |link: &&PathBuf| matches!(self.resolve(link, OFlag::O_PATH), Err(Errno::EXDEV));
        let forbidden: Vec<_> =
            self.links.iter().filter(|_| self.fidelity == Fidelity::Sandbox).filter(leads_out).collect();
        forbidden.iter().for_each(|link| _ = self.vacancy(link));
        if let Some(&link) = forbidden.first() {
            return Err(UnpackError::Escapes(link.clone()));
        }
        let mut folders: Vec<_> = self.folders.iter().collect();
        folders.sort_by(|(a, _), (b, _)| b.cmp(a));
        folders.into_iter().try_for_each(|(path, attributes)| {
            let folder = self.resolve(path, FOLDER).map_err(io::Error::from);
            folder
                .and_then(|folder| self.apply(&folder.into(), attributes, 0o700))
                .map_err(|cause| UnpackError::of_write(path, cause))
        })
    }

    fn add_symlink(&self, path: &Path, target: &Path, attributes: &Attributes) -> io::Result<()> {
        let (folder, name) = self.vacancy(path)?;
        symlinkat(target, &folder, name)?;
        self.apply_by_name(&folder, name, attributes)
    }

    fn add_hard_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, original) = target.parent().zip(target.file_name()).ok_or(Errno::EISDIR)?;
        let (parent, (folder, name)) = (self.resolve(parent, FOLDER)?, self.vacancy(path)?);
        Ok(linkat(parent, original, folder, name, AtFlags::empty())?)
    }

    fn add_pipe(&self, path: &Path, attributes: &Attributes) -> io::Result<()> {
        let (folder, name) = self.vacancy(path)?;
        mkfifoat(&folder, name, Mode::S_IRUSR)?;
        let mode = Mode::from_bits_truncate(self.mode(attributes, 0o600));
        fchmodat(&folder, name, mode, FchmodatFlags::FollowSymlink)?;
        self.apply_by_name(&folder, name, attributes)
    }

    /// The owner goes first, because changing it clears set-id bits and capabilities.
    fn apply(&self, file: &File, attributes: &Attributes, owners_needs: u32) -> io::Result<()> {
        if self.fidelity == Fidelity::Image {
            fchown(file, Some(attributes.uid), Some(attributes.gid))?;
            for (name, value) in attributes.extended.iter().filter(|(name, _)| is_harmless(name)) {
                match file.set_xattr(name, value) {
                    Err(error) if error.raw_os_error() == Some(Errno::EOPNOTSUPP as i32) => {}
                    other => other?,
                }
            }
        }
        file.set_permissions(Permissions::from_mode(self.mode(attributes, owners_needs)))?;
        Ok(modified(attributes).map_or(Ok(()), |time| futimens(file, &time, &time))?)
    }

    /// For what cannot be opened.
    fn apply_by_name(&self, folder: &File, name: &OsStr, attributes: &Attributes) -> io::Result<()> {
        if self.fidelity == Fidelity::Image {
            let (uid, gid) = (Some(attributes.uid.into()), Some(attributes.gid.into()));
            fchownat(folder, name, uid, gid, AtFlags::AT_SYMLINK_NOFOLLOW)?;
        }
        let set = |time| utimensat(folder, name, &time, &time, UtimensatFlags::NoFollowSymlink);
        Ok(modified(attributes).map_or(Ok(()), set)?)
    }

    fn mode(&self, attributes: &Attributes, owners_needs: u32) -> u32 {
        match self.fidelity {
            Fidelity::Sandbox => attributes.mode & 0o755,
            Fidelity::Image => attributes.mode & 0o7777,
            Fidelity::OwnImage => attributes.mode & 0o1777 | owners_needs,
        }
    }

    fn resolve(&self, path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
        let how = OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_BENEATH);
        // The kernel gives up on a link's `..` if anything on the host was renamed or mounted meanwhile.
        let mut attempts = (0..100).map(|_| openat2(&self.root, &Path::new(".").join(path), how));
        attempts.find(|opened| !matches!(opened, Err(Errno::EAGAIN))).unwrap_or(Err(Errno::EAGAIN))
    }
}

fn modified(attributes: &Attributes) -> Option<TimeSpec> {
    attributes.modified.map(|seconds| TimeSpec::new(seconds, 0))
}

/// Other extended attributes could steer overlayfs or a security module of the host.
fn is_harmless(name: &OsStr) -> bool {
    let name = name.as_bytes();
    name == b"security.capability" || name.starts_with(b"user.") && !name.starts_with(b"user.overlay.")
}

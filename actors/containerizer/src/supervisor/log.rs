//! The files `stdout` and `stderr` in a sandbox, and their rotation.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

use nix::fcntl::{OFlag, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::host::{Identity, Rotation};
use crate::premises::give;

/// A task can write to the sandbox, so a file that is there already must be a plain one with no other name.
pub fn open(sandbox: &File, name: &str, owner: Option<&Identity>) -> io::Result<File> {
    let safely = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CREAT | safely;
    let file = File::from(openat(sandbox, name, flags, Mode::from_bits_truncate(0o666))?);
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.nlink() != 1 {
        return Err(io::Error::other(format!("{name} is not a plain file")));
    }
    nix::fcntl::fcntl(&file, nix::fcntl::F_SETFL(OFlag::O_APPEND))?;
    give(&file, owner)?;
    Ok(file)
}

/// A log that the supervisor writes for the container.
pub struct Log {
    sandbox: File,
    name: &'static str,
    owner: Option<Identity>,
    rotation: Option<Rotation>,
    file: File,
    size: u64,
}

impl Log {
    pub fn new(
        sandbox: File,
        name: &'static str,
        owner: Option<Identity>,
        rotation: Option<Rotation>,
    ) -> io::Result<Self> {
        let file = open(&sandbox, name, owner.as_ref())?;
        Ok(Self { size: file.metadata()?.len(), sandbox, name, owner, rotation, file })
    }

    /// What cannot be written is lost, as it would be if the container wrote to the file itself.
    pub fn append(&mut self, mut bytes: &[u8]) {
        let limit = self.rotation.map_or(u64::MAX, |rotation| rotation.size.max(1));
        while !bytes.is_empty() {
            if self.size >= limit {
                self.rotate();
            }
            let room = usize::try_from(limit - self.size).unwrap_or(usize::MAX);
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            let Ok(written) = self.file.write(now) else { return };
            self.size += written as u64;
            bytes = if written == now.len() { later } else { &bytes[written..] };
        }
    }

    /// The task may have done anything to these files. The limit holds all the same.
    fn rotate(&mut self) {
        let Self { sandbox, name, .. } = &*self;
        let aged = |age| if age == 0 { (*name).to_owned() } else { format!("{name}.{age}") };
        for age in (0..self.rotation.map_or(0, |rotation| rotation.kept)).rev() {
            let _ = renameat(sandbox, aged(age).as_str(), sandbox, aged(age + 1).as_str());
        }
        let _ = unlinkat(sandbox, *name, UnlinkatFlags::NoRemoveDir);
        match open(sandbox, name, self.owner.as_ref()) {
            Ok(file) => self.file = file,
            Err(_) => _ = self.file.set_len(0),
        }
        self.size = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_newest_bytes_are_kept_in_files_of_the_given_size() {
        for (kept, expected) in [(0, ["mn", "", "", ""]), (2, ["mn", "ijkl", "efgh", ""])] {
            let sandbox = tempfile::tempdir().unwrap();
            let rotation = Some(Rotation { size: 4, kept });
            let mut log = Log::new(File::open(sandbox.path()).unwrap(), "out", None, rotation).unwrap();
            ["abc", "defghijkl", "mn"].iter().for_each(|text| log.append(text.as_bytes()));
            let read = |name| fs::read_to_string(sandbox.path().join(name)).unwrap_or_default();
            assert_eq!(["out", "out.1", "out.2", "out.3"].map(read), expected);
        }
    }

    #[test]
    fn a_log_is_never_another_file() {
        let sandbox = tempfile::tempdir().unwrap();
        let at = |name| sandbox.path().join(name);
        fs::write(at("other"), "").unwrap();
        std::os::unix::fs::symlink(at("other"), at("soft")).unwrap();
        fs::hard_link(at("other"), at("hard")).unwrap();
        nix::unistd::mkfifo(&at("pipe"), Mode::S_IRWXU).unwrap();
        for name in ["soft", "hard", "pipe"] {
            assert!(open(&File::open(sandbox.path()).unwrap(), name, None).is_err(), "{name}");
        }
    }
}

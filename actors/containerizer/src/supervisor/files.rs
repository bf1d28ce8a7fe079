//! What a supervisor leaves on disk, by which a restarted agent finds it or its last word.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use process::encoding;
use protocol::ContainerId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::family::Birth;
use super::wire::Status;
use crate::premises::at_path;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Folders {
    /// Holds `ID.sock`, `ID.door` and `ID.pid`, which mean nothing after a reboot.
    pub runtime: PathBuf,
    /// Holds `ID.exit`, which must survive one.
    pub exits: PathBuf,
}

/// What a supervisor listens for.
#[derive(Clone, Copy)]
pub(super) enum Socket {
    Agent,
    Door,
}

/// The most that leaves room for a socket's path.
const LONGEST_STEM: usize = 80;
const DIGEST_MARK: char = '#';

/// A container's files are named by its id, or by a digest of one that is too long. The id is then found inside them.
fn file_name(id: &ContainerId, kind: &str) -> String {
    if id.as_str().len() <= LONGEST_STEM && !id.as_str().starts_with(DIGEST_MARK) {
        return format!("{id}.{kind}");
    }
    format!("{DIGEST_MARK}{}.{kind}", Uuid::new_v5(&Uuid::nil(), id.as_str().as_bytes()))
}

fn owner_of(file: &Path) -> Option<ContainerId> {
    #[derive(Deserialize)]
    struct Named {
        id: ContainerId,
    }
    let stem = file.file_stem()?.to_str()?;
    if stem.starts_with(DIGEST_MARK) { read(file).map(|Named { id }| id) } else { Some(stem.into()) }
}

impl Folders {
    /// Only the agent's user may enter them: whoever can connect to a supervisor can kill its container.
    pub(super) fn create(&self) -> io::Result<()> {
        [&self.runtime, &self.exits].into_iter().try_for_each(|folder| {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(at_path(folder))
        })
    }

    pub(super) fn containers(&self) -> io::Result<BTreeSet<ContainerId>> {
        let mut ids = BTreeSet::new();
        for folder in [&self.runtime, &self.exits] {
            for entry in fs::read_dir(folder).map_err(at_path(folder))? {
                ids.extend(owner_of(&entry?.path()));
            }
        }
        Ok(ids)
    }

    pub(super) fn listen(&self, id: &ContainerId, socket: Socket) -> io::Result<UnixListener> {
        self.at_socket(id, socket, UnixListener::bind)
    }

    pub(super) fn connect(&self, id: &ContainerId, socket: Socket) -> io::Result<UnixStream> {
        self.at_socket(id, socket, UnixStream::connect)
    }

    /// A socket's path may have only 107 bytes, so we reach it through a descriptor of its folder.
    fn at_socket<T>(&self, id: &ContainerId, socket: Socket, open: fn(String) -> io::Result<T>) -> io::Result<T> {
        let kind = match socket {
            Socket::Agent => "sock",
            Socket::Door => "door",
        };
        let open_in = |folder: File| open(format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), file_name(id, kind)));
        File::open(&self.runtime).and_then(open_in).map_err(at_path(&self.runtime))
    }

    pub(super) fn write_birth(&self, id: &ContainerId, birth: &Birth) -> io::Result<()> {
        let path = self.runtime.join(file_name(id, "pid"));
        fs::write(&path, encoding::encode(birth)).map_err(at_path(&path))
    }

    pub(super) fn read_birth(&self, id: &ContainerId) -> Option<Birth> {
        read(&self.runtime.join(file_name(id, "pid")))
    }

    /// A file that a power cut left short does not decode, and so counts as absent.
    pub(super) fn write_exit(&self, id: &ContainerId, status: &Status) -> io::Result<()> {
        let path = self.exits.join(file_name(id, "exit"));
        let mut file = File::create(&path)?;
        let written = file.write_all(&encoding::encode(status)).and_then(|()| file.sync_all());
        written.inspect_err(|_| _ = fs::remove_file(&path))?;
        File::open(&self.exits)?.sync_all()
    }

    pub(super) fn read_exit(&self, id: &ContainerId) -> Option<Status> {
        read(&self.exits.join(file_name(id, "exit")))
    }

    /// What cannot be removed is found again, and removed as an orphan, at the next recovery.
    pub(super) fn remove_runtime_files(&self, id: &ContainerId) {
        ["sock", "door", "pid"].iter().for_each(|kind| _ = fs::remove_file(self.runtime.join(file_name(id, kind))));
    }

    pub(super) fn remove_all(&self, id: &ContainerId) {
        self.remove_runtime_files(id);
        let _ = fs::remove_file(self.exits.join(file_name(id, "exit")));
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    encoding::decode(&fs::read(path).ok()?).ok()
}

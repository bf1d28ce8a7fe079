//! What is kept on disk for a container on named networks, until it has left them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use protocol::ContainerId;
use rustix::io::Errno;
use rustix::mount::{self, UnmountFlags};
use serde::{Deserialize, Serialize};

use super::names;
use super::network::Network;
use crate::Result;
use crate::error::{at_path, refusal, unless_absent};

const VERSION: u32 = 1;
const RECORD: &str = "networks.json";
const NAMESPACE: &str = "namespace";

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    pub hostname: String,
    pub networks: Vec<Network>,
}

impl Record {
    pub fn new(hostname: String, networks: Vec<Network>) -> Self {
        Self { version: VERSION, hostname, networks }
    }
}

/// It has the record, the container's files for `/etc`, and a mount of its network namespace. Its methods block.
#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn of(state_dir: &Path, container: &ContainerId) -> Self {
        Self(state_dir.join(container.as_str()))
    }

    pub fn containers(state_dir: &Path) -> Result<Vec<ContainerId>> {
        let list = || state_dir.read_dir()?.map(|it| Ok(it?.file_name().to_string_lossy().as_ref().into())).collect();
        unless_absent(io::Result::map_err(list(), at_path("list", state_dir)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// It also makes the files for `/etc`, which are mounted before there is anything to put in them.
    pub fn save(&self, record: &Record) -> Result<()> {
        let (path, draft) = (self.0.join(RECORD), self.0.join("draft"));
        let save = || {
            fs::create_dir_all(&self.0)?;
            for name in names::FILES {
                let file = File::options().append(true).create(true).open(self.0.join(name))?;
                file.set_permissions(fs::Permissions::from_mode(0o644))?;
            }
            // A plugin's configuration may hold credentials.
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&serde_json::to_vec(record)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            self.0.ancestors().take(2).try_for_each(|folder| File::open(folder)?.sync_all())
        };
        save().map_err(at_path("write", &path))
    }

    /// With no record, no plugin has run.
    pub fn load(&self) -> Result<Option<Record>> {
        let path = self.0.join(RECORD);
        let Some(text) = unless_absent(fs::read(&path).map(Some).map_err(at_path("read", &path)))? else {
            return Ok(None);
        };
        match serde_json::from_slice::<Record>(&text).map_err(at_path("parse", &path))? {
            record if record.version == VERSION => Ok(Some(record)),
            Record { version, .. } => Err(refusal(path.display(), format!("its version, {version}, is not known"))),
        }
    }

    /// Keeps a process's network namespace beyond its death, for plugins look into it to see what they must undo.
    pub fn hold_namespace(&self, pid: u32) -> Result<PathBuf> {
        let path = self.0.join(NAMESPACE);
        let held = File::create(&path).and_then(|_| Ok(mount::mount_bind(format!("/proc/{pid}/ns/net"), &path)?));
        held.map_err(at_path("mount the network namespace at", &path))?;
        Ok(path)
    }

    /// `None` after a reboot, or if the launch did not get that far.
    pub fn held_namespace(&self) -> Option<PathBuf> {
        let path = self.0.join(NAMESPACE);
        rustix::fs::statfs(&path).is_ok_and(|found| found.f_type == libc::NSFS_MAGIC).then_some(path)
    }

    pub fn remove(&self) -> Result<()> {
        let namespace = self.0.join(NAMESPACE);
        match mount::unmount(&namespace, UnmountFlags::DETACH) {
            Ok(()) | Err(Errno::NOENT | Errno::INVAL) => {}
            Err(error) => return Err(at_path("unmount", &namespace)(error)),
        }
        unless_absent(fs::remove_dir_all(&self.0).map_err(at_path("remove", &self.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_and_a_newer_one_refused() {
        let (folder, sample) =
            (tempfile::tempdir().unwrap(), include_str!("../../../../../tests/formats/networks-1.json"));
        let load = |text: &str| {
            fs::write(folder.path().join(RECORD), text).unwrap();
            Folder(folder.path().to_owned()).load().map_err(|error| error.to_string())
        };
        let Record { hostname, networks, .. } = load(sample).unwrap().unwrap();
        assert_eq!((hostname.as_str(), &networks[0].chain[0]["type"]), ("web", &"bridge".into()));
        assert!(load(&sample.replace("\"version\":1", "\"version\":2")).err().unwrap().contains("its version, 2,"));
    }
}

//! A file for each container that the agent has made in the engine: `ID.live`, and `ID.retired` until its removal.
//!
//! They tell a restarted agent what may still run, even while the engine is down. They are not synced: only a power cut
//! could lose one, and no container runs on after that. Every method blocks.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use process::encoding;
use protocol::ContainerId;
use protocol::v1::NetworkInfo;
use serde::{Deserialize, Serialize};

use super::Remembered;
use crate::premises::at_path;

const VERSION: u32 = 1;
const LIVE: &str = "live";
const RETIRED: &str = "retired";

/// A file that does not decode has no networks. Its name says all that matters more.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    version: u32,
    networks: Vec<NetworkInfo>,
}

#[derive(Clone)]
pub struct Records(pub PathBuf);

impl Records {
    fn path(&self, id: &ContainerId, state: &str) -> PathBuf {
        self.0.join(format!("{id}.{state}"))
    }

    fn write(&self, path: PathBuf, networks: Vec<NetworkInfo>) -> io::Result<()> {
        let bytes = encoding::encode(&Record { version: VERSION, networks });
        fs::create_dir_all(&self.0).and_then(|()| fs::write(&path, bytes)).map_err(at_path(&path))
    }

    pub fn note(&self, id: &ContainerId, networks: Vec<NetworkInfo>) -> io::Result<()> {
        self.write(self.path(id, LIVE), networks)
    }

    pub fn is_live(&self, id: &ContainerId) -> bool {
        self.path(id, LIVE).exists()
    }

    /// The new file's age is the time since.
    pub fn retire(&self, id: &ContainerId) -> io::Result<()> {
        self.write(self.path(id, RETIRED), Vec::new()).and_then(|()| self.delete(id, LIVE))
    }

    pub fn erase(&self, id: &ContainerId) -> io::Result<()> {
        self.delete(id, LIVE).and(self.delete(id, RETIRED))
    }

    fn delete(&self, id: &ContainerId, state: &str) -> io::Result<()> {
        let path = self.path(id, state);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            deleted => deleted.map_err(at_path(&path)),
        }
    }

    pub fn all(&self) -> io::Result<Vec<Remembered>> {
        let entries = match fs::read_dir(&self.0).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(at_path(&self.0))?,
        };
        let recall = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (id, state) = name.to_str()?.split_once('.').filter(|(_, state)| [LIVE, RETIRED].contains(state))?;
            let Record { networks, .. } =
                encoding::decode(&fs::read(entry.path()).unwrap_or_default()).unwrap_or_default();
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            Some(Remembered { id: id.into(), networks, retired: (state == RETIRED).then(|| age().unwrap_or_default()) })
        };
        Ok(entries.into_iter().filter_map(recall).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read() {
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/formats/docker-1");
        let mut all = Records(sample.into()).all().unwrap();
        all.sort_by(|a, b| a.id.cmp(&b.id));
        let states = Vec::from_iter(all.iter().map(|it| (it.id.as_str(), it.retired.is_some(), it.networks.len())));
        assert_eq!(states, [("ended", true, 0), ("running", false, 1)]);
        let network = &all[1].networks[0];
        assert_eq!((network.name(), network.ip_addresses[0].ip_address()), ("bridge", "172.17.0.2"));
    }

    #[test]
    fn a_container_is_remembered_until_it_is_erased_even_if_its_file_is_cut_short() {
        let folder = tempfile::tempdir().unwrap();
        let (records, id) = (Records(folder.path().join("docker")), ContainerId::from("c"));
        let recalled = || -> Vec<_> {
            records
                .all()
                .unwrap()
                .iter()
                .map(|it| (it.id.to_string(), it.networks.len(), it.retired.is_some()))
                .collect()
        };
        assert_eq!(recalled(), []);
        records.note(&id, vec![NetworkInfo::default()]).unwrap();
        assert_eq!(recalled(), [("c".to_owned(), 1, false)]);
        fs::write(records.path(&id, LIVE), "").unwrap();
        assert_eq!(recalled(), [("c".to_owned(), 0, false)]);
        records.retire(&id).unwrap();
        assert_eq!(recalled(), [("c".to_owned(), 0, true)]);
        records.erase(&id).unwrap();
        assert_eq!(recalled(), []);
    }
}

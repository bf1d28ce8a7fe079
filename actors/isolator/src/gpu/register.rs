//! The file that says who holds each GPU.
//!
//! It is not synced: only a power cut could lose it, and no container outlives that.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Holders, Register};
use crate::error::{at_path, refusal, unless_absent};
use crate::{Result, Step, off_thread};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Content<T> {
    version: u32,
    holders: T,
}

pub struct RegisterFile(pub PathBuf);

impl RegisterFile {
    pub fn load(&self) -> Result<Holders> {
        let bytes = unless_absent(fs::read(&self.0).map_err(at_path("read", &self.0)))?;
        match serde_json::from_slice::<Content<serde_json::Value>>(&bytes) {
            Ok(Content { version: VERSION, holders }) => {
                Holders::deserialize(holders).map_err(at_path("read", &self.0))
            }
            Ok(Content { version, .. }) => {
                Err(refusal(self.0.display(), format!("its version {version} is not known")))
            }
            Err(_cut_short) => Ok(Holders::new()),
        }
    }
}

impl Register for RegisterFile {
    fn save(&self, holders: Holders) -> Step<()> {
        let (path, draft) = (self.0.clone(), self.0.with_extension("new"));
        off_thread(move || {
            let bytes = serde_json::to_vec(&Content { version: VERSION, holders }).map_err(at_path("write", &path))?;
            let made = path.parent().map_or(Ok(()), fs::create_dir_all);
            made.and_then(|()| fs::write(&draft, bytes))
                .and_then(|()| fs::rename(&draft, &path))
                .map_err(at_path("write", &path))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_a_later_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let load = |text: &str| {
            fs::write(folder.path().join("gpus.json"), text).unwrap();
            RegisterFile(folder.path().join("gpus.json")).load().ok()
        };
        let holders = Holders::from([("/dev/nvidia1".into(), "a.b".into())]);
        assert_eq!(load(include_str!("../../../../tests/formats/gpus-1.json")), Some(holders));
        assert_eq!(load(r#"{"version":1,"hol"#), Some(Holders::new()));
        assert_eq!(load(r#"{"version":2,"holders":[]}"#), None);
    }
}

//! A log in front of a redb store. A task's launch waits for four commits, and one that is appended to a file of fixed
//! size is a single small write.
//!
//! When the log is full, its changes go to redb together with a new salt. That begins the next lap: what the file still
//! holds of earlier ones no longer matches its checksums.

use std::fs::{self, File};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use nix::fcntl::OFlag;
use process::encoding;
use process::store::{self, Batch, Records, Store};
use rand::TryRng;
use serde_bytes::{ByteBuf, Bytes};

use super::store::{RedbStore, StoreError};

const CAPACITY: usize = 512 << 10;
/// The record in redb that holds the salt of the current lap.
const SALT: &str = "log";

pub struct LoggedStore(Arc<Mutex<State>>);

struct State {
    base: RedbStore,
    path: PathBuf,
    /// `None` until the first commit, and after one has failed.
    lap: Option<Lap>,
    /// What the log has and redb has not.
    ahead: Batch,
}

struct Lap {
    file: File,
    salt: [u8; 4],
    end: usize,
}

impl LoggedStore {
    /// Opens the redb file at `base`, and the log beside it. Returns all that they hold.
    pub fn open(base: PathBuf, formats: RangeInclusive<u32>) -> Result<(Self, Records), StoreError> {
        let path = base.with_extension("log");
        let (base, mut records) = RedbStore::open_any(base, formats)?;
        let ahead = match records.remove(SALT) {
            Some(salt) => replay(&fs::read(&path).map_err(|cause| StoreError::at(&path, cause))?, &salt),
            None => Batch::new(),
        };
        store::apply(&ahead, &mut records);
        Ok((Self(Arc::new(Mutex::new(State { base, path, lap: None, ahead }))), records))
    }
}

impl Store for LoggedStore {
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), store::StoreError>> {
        let state = self.0.clone();
        process::blocking(move || Ok(state.lock().unwrap_or_else(PoisonError::into_inner).write(&batch)?)).boxed_local()
    }
}

impl State {
    fn write(&mut self, batch: &Batch) -> Result<(), StoreError> {
        self.ahead.extend(batch.clone());
        if let Some(mut lap) = self.lap.take()
            && let frame = frame(batch, &lap.salt)
            && lap.end + frame.len() <= CAPACITY
        {
            lap.file.write_all_at(&frame, lap.end as u64).map_err(|cause| StoreError::at(&self.path, cause))?;
            lap.end += frame.len();
            self.lap = Some(lap);
            return Ok(());
        }
        let lap = Lap::begin(&self.path).map_err(|cause| StoreError::at(&self.path, cause))?;
        self.ahead.insert(SALT.to_owned(), Some(lap.salt.into()));
        self.base.write(&self.ahead)?;
        (self.lap, self.ahead) = (Some(lap), Batch::new());
        Ok(())
    }
}

impl Lap {
    /// Changes nothing that the last lap wrote.
    fn begin(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.write(true).create(true).mode(0o600).custom_flags(OFlag::O_DSYNC.bits()).open(path)?;
        // Written out, so that no later write has to find room or to change the inode.
        if let Ok(length @ ..CAPACITY) = usize::try_from(file.metadata()?.len()) {
            file.write_all_at(&vec![0; CAPACITY - length], length as u64)?;
            path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
        }
        let salt = rand::rngs::SysRng.try_next_u32().map_err(io::Error::other)?.to_be_bytes();
        Ok(Self { file, salt, end: 0 })
    }
}

fn checksum(salt: &[u8], body: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(salt);
    crc.update(body);
    crc.sum().to_be_bytes()
}

/// The length of the body, its checksum, and the body.
fn frame(batch: &Batch, salt: &[u8]) -> Vec<u8> {
    let changes: Vec<_> = batch.iter().map(|(key, value)| (key, value.as_deref().map(Bytes::new))).collect();
    let body = encoding::encode(&changes);
    let length = u32::try_from(body.len()).unwrap_or(u32::MAX);
    [&length.to_be_bytes()[..], &checksum(salt, &body), &body].concat()
}

/// A frame that does not match is cut short, of an earlier lap or damaged. Unless the damage is to its length, it costs
/// only itself.
pub fn replay(mut log: &[u8], salt: &[u8]) -> Batch {
    let (mut changes, mut has_skipped) = (Batch::new(), false);
    while let Some((length, rest)) = log.split_first_chunk().filter(|(length, _)| **length != [0; 4])
        && let Some((sum, rest)) = rest.split_first_chunk()
        && let Some((body, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        if checksum(salt, body) == *sum
            && let Ok(batch) = encoding::decode::<Vec<(String, Option<ByteBuf>)>>(body)
        {
            changes.extend(batch.into_iter().map(|(key, value)| (key, value.map(ByteBuf::into_vec))));
            if std::mem::take(&mut has_skipped) {
                tracing::error!(
                    "the log of the checkpoints is damaged; some are as they were before their last change"
                );
            }
        } else {
            has_skipped = true;
        }
        log = rest;
    }
    changes
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::sim::Random;

    fn open(folder: &tempfile::TempDir) -> (LoggedStore, Records) {
        LoggedStore::open(folder.path().join("test.redb"), 1..=2).unwrap()
    }

    fn write(store: &LoggedStore, batch: &Batch) {
        store.0.lock().unwrap().write(batch).unwrap();
    }

    fn put(key: &str, value: &[u8]) -> Batch {
        [(key.to_owned(), Some(value.to_vec()))].into()
    }

    #[test]
    fn all_that_was_committed_is_there_after_any_number_of_laps_and_restarts() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), Random::seed_from_u64(1));
        let mut expected = Records::new();
        for _ in 0..12 {
            let (store, records) = open(&folder);
            assert!(records == expected);
            for _ in 0..random.random_range(0..40) {
                // Equal sizes line the frames of one lap up with those of the last.
                let size = [1, 50_000, 50_000, 50_000, CAPACITY][random.random_range(0..5)];
                let value = random.random_bool(0.8).then(|| vec![random.random(); size]);
                let batch = [(random.random_range(0..5).to_string(), value)].into();
                write(&store, &batch);
                store::apply(&batch, &mut expected);
            }
        }
    }

    #[test]
    fn a_frame_that_is_cut_short_or_damaged_costs_only_itself() {
        let frames = ["a", "b", "c"].map(|key| frame(&put(key, b"value"), b"salt"));
        let (log, size) = (frames.concat(), frames[0].len());
        for length in 0..=log.len() {
            assert_eq!(replay(&log[..length], b"salt").len(), length / size);
        }
        for at in size + 4..2 * size {
            let mut damaged = log.clone();
            damaged[at] ^= 1;
            assert_eq!(replay(&damaged, b"salt").into_keys().collect::<Vec<_>>(), ["a", "c"]);
        }
    }

    #[test]
    fn the_log_of_a_store_that_was_deleted_is_not_read() {
        let folder = tempfile::tempdir().unwrap();
        let (store, _) = open(&folder);
        ["a", "b"].iter().for_each(|key| write(&store, &put(key, b"value")));
        drop(store);
        fs::remove_file(folder.path().join("test.redb")).unwrap();
        write(&open(&folder).0, &put("c", b"value"));
        assert_eq!(open(&folder).1.into_keys().collect::<Vec<_>>(), ["c"]);
    }

    #[test]
    fn a_store_from_before_the_log_is_taken_over_for_good() {
        let folder = tempfile::tempdir().unwrap();
        let as_before = || RedbStore::open(folder.path().join("test.redb"), 1);
        as_before().unwrap().0.write(&put("a", b"value")).unwrap();
        assert_eq!(open(&folder).1["a"], b"value");
        assert!(matches!(as_before(), Err(StoreError::Format { found: 2, known: 1, .. })));
    }
}

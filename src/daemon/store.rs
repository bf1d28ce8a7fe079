//! A store in one redb file.

use std::fs::DirBuilder;
use std::ops::RangeInclusive;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use process::store::{self, Batch, Records, Store};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");
const META: TableDefinition<&str, u32> = TableDefinition::new("meta");
/// Records are read only once, at the start.
const CACHE_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0} is in use by another daemon; two cannot share a work dir")]
    InUse(PathBuf),
    #[error("{path} has format {found}, but this release reads only up to format {known}")]
    Format { path: PathBuf, found: u32, known: u32 },
    #[error("cannot use {path}: {cause}")]
    Failed { path: PathBuf, cause: Box<redb::Error> },
}

impl StoreError {
    pub(super) fn at(path: &Path, cause: impl Into<redb::Error>) -> Self {
        match cause.into() {
            redb::Error::DatabaseAlreadyOpen => Self::InUse(path.to_owned()),
            cause => Self::Failed { path: path.to_owned(), cause: Box::new(cause) },
        }
    }
}

#[derive(Clone)]
pub struct RedbStore(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// `None` after a failed commit, which redb can only get over by being opened again.
    database: Mutex<Option<Database>>,
}

impl RedbStore {
    /// Opens or creates the file and locks it. Returns all that it holds.
    pub fn open(path: PathBuf, format: u32) -> Result<(Self, Records), StoreError> {
        Self::open_any(path, format..=format)
    }

    /// The file is of the last of `formats` from now on.
    pub(super) fn open_any(path: PathBuf, formats: RangeInclusive<u32>) -> Result<(Self, Records), StoreError> {
        let known = *formats.end();
        if let Some(found) = format_of(&path).filter(|found| !formats.contains(found)) {
            return Err(StoreError::Format { path, found, known });
        }
        let load = || {
            let database = open_file(&path)?;
            let (found, records) = read_all(&database, &formats)?;
            Ok::<_, redb::Error>((database, found, records))
        };
        let (database, found, records) = load().map_err(|cause| StoreError::at(&path, cause))?;
        if !formats.contains(&found) {
            return Err(StoreError::Format { path, found, known });
        }
        Ok((Self(Arc::new(Shared { path, database: Mutex::new(Some(database)) })), records))
    }

    /// Blocks until the batch is durable.
    pub(super) fn write(&self, batch: &Batch) -> Result<(), StoreError> {
        self.0.write(batch).map_err(|cause| StoreError::at(&self.0.path, cause))
    }
}

impl Store for RedbStore {
    fn commit(&self, batch: Arc<Batch>) -> LocalBoxFuture<'static, Result<(), store::StoreError>> {
        let store = self.clone();
        process::blocking(move || Ok(store.write(&batch)?)).boxed_local()
    }
}

impl Shared {
    fn write(&self, batch: &Batch) -> Result<(), redb::Error> {
        let mut slot = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        let database = slot.take().map_or_else(|| open_file(&self.path), Ok)?;
        let transaction = database.begin_write()?;
        let mut table = transaction.open_table(RECORDS)?;
        for (key, value) in batch {
            match value {
                Some(value) => table.insert(key.as_str(), value.as_slice())?,
                None => table.remove(key.as_str())?,
            };
        }
        drop(table);
        transaction.commit()?;
        *slot = Some(database);
        Ok(())
    }
}

fn open_file(path: &Path) -> Result<Database, redb::Error> {
    path.parent().into_iter().try_for_each(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
    Ok(Database::builder().set_cache_size(CACHE_BYTES).create(path)?)
}

/// Opening a file for writing changes it. This does not, but it cannot read one that was not closed.
fn format_of(path: &Path) -> Option<u32> {
    let database = Database::builder().set_cache_size(CACHE_BYTES).open_read_only(path).ok()?;
    Some(database.begin_read().ok()?.open_table(META).ok()?.get("format").ok()??.value())
}

/// A file that is new or of an earlier format is stamped with the last. One that we cannot read is left as it is.
fn read_all(database: &Database, formats: &RangeInclusive<u32>) -> Result<(u32, Records), redb::Error> {
    let transaction = database.begin_write()?;
    let found = transaction.open_table(META)?.get("format")?.map(|format| format.value());
    let (mut records, last) = (Records::new(), *formats.end());
    if let Some(found) = found.filter(|found| !formats.contains(found)) {
        return Ok((found, records));
    }
    for entry in transaction.open_table(RECORDS)?.iter()? {
        let (key, value) = entry?;
        records.insert(key.value().to_owned(), value.value().to_vec());
    }
    if found != Some(last) {
        transaction.open_table(META)?.insert("format", last)?;
        transaction.commit()?;
    }
    Ok((last, records))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_kept_for_one_daemon_and_one_format() {
        let folder = tempfile::tempdir().unwrap();
        let open = |format| RedbStore::open(folder.path().join("meta/test.redb"), format);
        let (store, _) = open(1).unwrap();
        store.0.write(&[("a".to_owned(), Some(vec![1])), ("b".to_owned(), Some(vec![2]))].into()).unwrap();
        store.0.write(&[("a".to_owned(), None)].into()).unwrap();
        assert!(matches!(open(1), Err(StoreError::InUse(_))));
        drop(store);
        let bytes = || std::fs::read(folder.path().join("meta/test.redb")).unwrap();
        let before = bytes();
        assert!(matches!(open(2), Err(StoreError::Format { found: 1, known: 2, .. })) && bytes() == before);
        assert_eq!(open(1).unwrap().1, [("b".to_owned(), vec![2])].into());
    }
}

//! The registry's znodes, and the fence that every write to them has to pass.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::session::{Failure, Readers, Session, Write};
use super::{Error, ZooKeeper};
use crate::FORMAT;

#[derive(Serialize, Deserialize)]
struct Stamp {
    format: u32,
}

/// Its writer may act for this long from the moment at which it sent it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub milliseconds: u64,
}

/// The chunks from `first` up to `end` are the registry. Any others are on their way in or out.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub first: u64,
    pub end: u64,
}

pub fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("it has only numbers")
}

/// A session, and where the registry is.
#[derive(Clone)]
pub struct Layout {
    pub session: Arc<dyn Session>,
    pub root: String,
}

impl Layout {
    pub async fn connect(zookeeper: &ZooKeeper) -> Result<Self, Error> {
        let session = zookeeper.ensemble.connect().await.map_err(Error::Connect)?;
        Ok(Self { session, root: format!("{}/log_replicas/registry", zookeeper.path) })
    }

    pub fn lease(&self) -> String {
        format!("{}/lease", self.root)
    }

    pub fn head(&self) -> String {
        format!("{}/head", self.root)
    }

    pub fn log(&self) -> String {
        format!("{}/log", self.root)
    }

    pub fn chunk(&self, number: u64) -> String {
        format!("{}/log/{number}", self.root)
    }

    /// A znode's JSON, and its version.
    pub async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<(T, i32), Error> {
        let znode = self.session.read(path).await.map_err(Error::at(path))?;
        Ok((serde_json::from_slice(&znode.data).map_err(|cause| Error::damaged(path, cause))?, znode.version))
    }

    /// The current term, if the registry has our format.
    pub async fn term(&self) -> Result<i32, Error> {
        match self.read(&self.root).await {
            Ok((Stamp { format: FORMAT }, term)) => Ok(term),
            Ok((Stamp { format }, _)) => Err(Error::Format { path: self.root.clone(), found: format }),
            Err(Error::At { path, cause: Failure::Missing }) => Err(Error::NoRegistry(path)),
            Err(error) => Err(error),
        }
    }

    /// Like [`Layout::term`], but makes an empty registry if there is none.
    pub async fn prepare(&self) -> Result<i32, Error> {
        match self.term().await {
            Err(Error::NoRegistry(_)) => {}
            found => return found,
        }
        for (end, _) in self.root.match_indices('/').skip(1) {
            let path = &self.root[..end];
            // Creating one that exists is refused too where we may not write, which would hide that it is there.
            match self.session.read(path).await {
                Err(Failure::Missing) => self.create(Readers::Anyone, [(path.to_owned(), Vec::new())]).await?,
                Ok(_) | Err(Failure::Forbidden) => {}
                Err(cause) => return Err(Error::at(path)(cause)),
            }
        }
        let znodes = [
            (self.root.clone(), json(&Stamp { format: FORMAT })),
            (self.lease(), json(&Lease::default())),
            (self.head(), json(&Head::default())),
            (self.log(), Vec::new()),
        ];
        self.create(Readers::Masters, znodes).await?;
        self.term().await
    }

    /// Unless another master has just done so.
    async fn create<const N: usize>(&self, readers: Readers, znodes: [(String, Vec<u8>); N]) -> Result<(), Error> {
        let path = znodes[0].0.clone();
        match self.session.transact(znodes.map(|(path, data)| Write::Create { path, data, readers }).into()).await {
            Ok(()) | Err(Failure::Exists) => Ok(()),
            Err(cause) => Err(Error::At { path, cause }),
        }
    }

    /// Begins the term after `last`, from which moment no earlier one can write. A master's own lasts no longer than
    /// its `candidacy`.
    pub async fn claim(&self, last: i32, candidacy: Option<String>) -> Result<Fence, Error> {
        let fence = Fence { layout: self.clone(), term: last, candidacy };
        fence.write([Write::Set { path: self.root.clone(), data: json(&Stamp { format: FORMAT }) }]).await?;
        Ok(Fence { term: last.wrapping_add(1), ..fence })
    }
}

#[derive(Clone)]
pub struct Fence {
    pub layout: Layout,
    term: i32,
    candidacy: Option<String>,
}

impl Fence {
    /// Makes all of the writes if the term is still on, and otherwise none.
    pub async fn write(&self, writes: impl IntoIterator<Item = Write>) -> Result<(), Error> {
        let Layout { session, root } = &self.layout;
        let term = Write::Check { path: root.clone(), version: self.term };
        let candidacy = self.candidacy.clone().map(|path| Write::Check { path, version: 0 });
        session.transact([term].into_iter().chain(candidacy).chain(writes).collect()).await.map_err(|cause| match cause
        {
            Failure::Changed | Failure::Missing => Error::Deposed,
            cause => Error::at(root)(cause),
        })
    }
}

//! The little that we ask of ZooKeeper, as a seam behind which a simulation has its own.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

pub type Reply<'a, T> = BoxFuture<'a, Result<T, Failure>>;
/// Resolves at the latest when the children have changed or the session is over.
pub type Watch = BoxFuture<'static, ()>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// A write may or may not have been made. It will not be made after any that is sent later.
    #[error("{0}")]
    Disconnected(String),
    #[error("the session has expired")]
    Expired,
    #[error("there is no such znode")]
    Missing,
    #[error("the znode exists")]
    Exists,
    #[error("the znode has changed")]
    Changed,
    #[error("access is denied; check the user and password in the zk:// URL")]
    Forbidden,
    #[error("{0}")]
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Znode {
    pub data: Vec<u8>,
    /// How often it has been set.
    pub version: i32,
}

/// Who may read a znode. With credentials only their holders may write it; without, anyone may do anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Readers {
    Anyone,
    Masters,
}

#[derive(Clone)]
pub enum Write {
    Check { path: String, version: i32 },
    Create { path: String, data: Vec<u8>, readers: Readers },
    Set { path: String, data: Vec<u8> },
    Delete { path: String },
}

pub trait Ensemble: Send + Sync {
    fn connect(&self) -> Reply<'_, Arc<dyn Session>>;
}

/// It ends some time after it is dropped. Every request is answered, at the latest when the session counts as expired.
pub trait Session: Send + Sync {
    /// As the servers have granted it.
    fn timeout(&self) -> Duration;
    fn read<'a>(&'a self, path: &'a str) -> Reply<'a, Znode>;
    fn children<'a>(&'a self, path: &'a str) -> Reply<'a, Vec<String>>;
    /// A znode that is missing has no children yet.
    fn watch_children<'a>(&'a self, path: &'a str) -> Reply<'a, (Vec<String>, Watch)>;
    /// Creates a znode that anyone may read and that goes with the session. Returns the number that ends its name.
    fn enlist<'a>(&'a self, prefix: &'a str, data: &'a [u8]) -> Reply<'a, i64>;
    /// Makes all of them, or none. A majority of the servers has agreed, even if nothing is changed.
    fn transact(&self, writes: Vec<Write>) -> Reply<'_, ()>;
}

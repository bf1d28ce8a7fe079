//! The fetcher, which puts the files that a command names in its sandbox.
//!
//! This crate is internal to mesolith.
//!
//! The agent downloads, and keeps the cache. Whatever touches a sandbox or a local file is done by a [`helper`]
//! process, which runs as the task's user and is killed when the fetch is dropped.

mod cache;
mod extract;
pub mod helper;
mod request;
mod statistics;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use containerizer::host::{self, HostStep, Identity};
use futures::FutureExt;
use futures::future::ready;
use nix::fcntl::OFlag;
use protocol::v1::command_info::Uri;
use reqwest::Url;
use transfer::web::{Web, WebError};

use self::cache::{Cache, Found};
use self::helper::{Content, Helper, Job};
use self::request::{Request, Source};
pub use self::statistics::Statistics;

#[derive(Clone, Debug)]
pub struct Config {
    /// It is the fetcher's alone, and is emptied at the start.
    pub cache_dir: PathBuf,
    pub cache_size: u64,
    pub stall_timeout: Duration,
    /// What relative paths are relative to.
    pub frameworks_home: Option<PathBuf>,
    /// A program that runs [`helper::main`] when it is called [`helper::NAME`].
    pub helper: PathBuf,
}

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error(transparent)]
    Request(#[from] request::RequestError),
    #[error(transparent)]
    Web(#[from] WebError),
    #[error("cannot run the fetcher's helper: {0}")]
    Helper(#[from] io::Error),
    #[error("cannot read from the cache: {0}")]
    Cache(io::Error),
    /// In the helper's own words.
    #[error("{0}")]
    Placing(String),
}

#[derive(Clone)]
pub struct Fetcher {
    config: Rc<Config>,
    web: Rc<Web>,
    cache: Rc<Cache>,
    statistics: Arc<Statistics>,
}

impl Fetcher {
    /// It blocks while it empties the cache's folder.
    pub fn start(config: Config) -> io::Result<Self> {
        let statistics = Arc::new(Statistics::new(config.cache_size));
        let web = Rc::new(Web::new(config.stall_timeout));
        let cache = Cache::start(config.cache_dir.clone(), web.clone(), statistics.clone())?;
        Ok(Self { config: Rc::new(config), web, cache, statistics })
    }

    pub fn statistics(&self) -> Arc<Statistics> {
        self.statistics.clone()
    }

    /// In order, because a later URI may overwrite what an earlier one brought. All are checked before any is begun.
    async fn fetch_all(&self, uris: &[Uri], sandbox: &Path, user: Option<&Identity>) -> io::Result<()> {
        let failed = |uri: &Uri, cause: FetchError| {
            io::Error::other(format!("cannot fetch {:?}: {cause}", request::without_secrets(&uri.value)))
        };
        let parse = |uri| Request::parse(uri, self.config.frameworks_home.as_deref());
        let requests = uris.iter().map(|uri| parse(uri).map_err(|cause| failed(uri, cause.into())));
        for (request, uri) in requests.collect::<Result<Vec<_>, _>>()?.into_iter().zip(uris) {
            self.fetch_one(request, sandbox, user).await.map_err(|cause| failed(uri, cause))?;
        }
        Ok(())
    }

    async fn fetch_one(&self, request: Request, sandbox: &Path, user: Option<&Identity>) -> Result<(), FetchError> {
        let Request { source, placement } = request;
        let job = |content| Job { content, placement, user: user.cloned() };
        let helper = Helper { program: &self.config.helper, sandbox };
        match source {
            Source::Local(path) => helper.run(job(Content::Local(path)), None).await,
            Source::Remote { url, is_cached } => match self.obtain(url, is_cached, user).await? {
                Found::Cached(file, _in_use) => helper.run(job(Content::Cached), Some(file)).await,
                Found::Arriving(arriving) => helper.feed(job(Content::Arriving), *arriving).await,
            },
        }
    }

    async fn obtain(&self, url: Url, is_cached: bool, user: Option<&Identity>) -> Result<Found, WebError> {
        let found = if is_cached { self.cache.get(&url, user.map(|user| user.uid)).await? } else { None };
        match found {
            Some(found) => Ok(found),
            None => Ok(Found::Arriving(Box::new(self.web.send(|client| client.get(url)).await?.whole()?.into()))),
        }
    }
}

impl host::Fetcher for Fetcher {
    fn fetch(&self, uris: &[Uri], sandbox: &Path, user: Option<&Identity>) -> HostStep<()> {
        let attempt = self.statistics.attempt();
        if uris.is_empty() {
            attempt.succeed();
            return ready(Ok(())).boxed_local();
        }
        let (fetcher, uris, sandbox, user) = (self.clone(), uris.to_vec(), sandbox.to_owned(), user.cloned());
        async move {
            let fetched = fetcher.fetch_all(&uris, &sandbox, user.as_ref()).await;
            if let Err(error) = &fetched {
                let line = format!("{error}\n");
                let _ = process::blocking(move || append_to_stderr(&sandbox, &line)).await;
            }
            fetched.map(|()| attempt.succeed())
        }
        .boxed_local()
    }
}

/// That is where Mesos's users look for the cause. An archive may have put anything in the file's place.
fn append_to_stderr(sandbox: &Path, line: &str) -> io::Result<()> {
    let flags = (OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits();
    File::options().append(true).custom_flags(flags).open(sandbox.join("stderr"))?.write_all(line.as_bytes())
}

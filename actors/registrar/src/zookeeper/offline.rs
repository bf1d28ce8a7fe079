//! The registry for one who is no master: to back it up, and to restore it.

use process::store::Records;

use super::detector::candidates;
use super::layout::Layout;
use super::log::{Contents, Log};
use super::{Error, ZooKeeper};

impl ZooKeeper {
    /// All that had been acknowledged when this was called. Masters may be running.
    pub async fn export(&self) -> Result<Records, Error> {
        let layout = Layout::connect(self).await?;
        // Opening a session has gone through the ensemble's leader, so our server lags behind nothing older.
        layout.term().await?;
        Ok(Contents::read(&layout).await?.records)
    }

    /// Replaces the registry all at once: one that is empty, or with `force` any, even a damaged one. Returns whether
    /// it did.
    pub async fn import(&self, records: Records, force: bool) -> Result<bool, Error> {
        let layout = Layout::connect(self).await?;
        let last = layout.prepare().await?;
        // A master that stands after this look begins a term of its own, which fences us.
        if candidates(&layout.session.children(&self.path).await.map_err(Error::at(&self.path))?).next().is_some() {
            return Err(Error::MastersRunning);
        }
        let replace = async {
            let fence = layout.claim(last, None).await?;
            let mut log = if force { Log::unread(fence).await? } else { Log::open(fence).await? };
            if !log.contents.records.is_empty() {
                return Ok(false);
            }
            log.replace(records).await.map(|()| true)
        };
        replace.await.map_err(|error| if matches!(error, Error::Deposed) { Error::MastersRunning } else { error })
    }
}

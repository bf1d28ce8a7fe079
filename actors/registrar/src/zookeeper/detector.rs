//! Who leads, read from the znodes as Mesos's clients read it.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, Stream, stream};
use process::time;
use protocol::v1::MasterInfo;
use protocol::wire::Encoding;

use super::session::{Failure, Session, Watch};
use super::{Error, ZooKeeper};

const LABEL: &str = "json.info_";
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(250);

/// The numbers of the candidates among these znodes.
pub(super) fn candidates(names: &[String]) -> impl Iterator<Item = i64> {
    names.iter().filter_map(|name| name.strip_prefix(LABEL)?.parse().ok())
}

impl ZooKeeper {
    pub(super) fn candidacy_prefix(&self) -> String {
        format!("{}/{LABEL}", self.path)
    }

    pub(super) fn candidacy(&self, number: i64) -> String {
        format!("{}{number:010}", self.candidacy_prefix())
    }

    /// `None` if it has just left.
    pub(super) async fn candidate(&self, session: &dyn Session, number: i64) -> Result<Option<MasterInfo>, Error> {
        let path = self.candidacy(number);
        match session.read(&path).await {
            Ok(znode) => Encoding::Json.decode(&znode.data).map(Some).map_err(|cause| Error::damaged(&path, cause)),
            Err(Failure::Missing) => Ok(None),
            Err(cause) => Err(Error::At { path, cause }),
        }
    }

    /// The leader, now and whenever it may have changed. The stream never ends: after an error it tries again.
    pub fn leaders(&self) -> impl Stream<Item = Result<Option<MasterInfo>, Error>> + Send + use<> {
        let at_once: Watch = async {}.boxed();
        stream::unfold((self.clone(), None, at_once), |(this, mut session, changed)| async move {
            changed.await;
            let (leader, changed) = match this.look(&mut session).await {
                Ok((leader, changed)) => (Ok(leader), changed),
                Err(error) => {
                    session.take_if(|_| error.failure() == Some(&Failure::Expired));
                    (Err(error), time::sleep(PAUSE_AFTER_ERROR).boxed())
                }
            };
            Some((leader, (this, session, changed)))
        })
    }

    async fn look(&self, session: &mut Option<Arc<dyn Session>>) -> Result<(Option<MasterInfo>, Watch), Error> {
        let session = match session {
            Some(session) => session,
            None => session.insert(self.ensemble.connect().await.map_err(Error::Connect)?),
        };
        let (names, changed) = session.watch_children(&self.path).await.map_err(Error::at(&self.path))?;
        let Some(first) = candidates(&names).min() else { return Ok((None, changed)) };
        Ok((self.candidate(&**session, first).await?, changed))
    }
}

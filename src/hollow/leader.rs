//! Which master a fleet is to dial.

use std::pin::pin;

use futures::StreamExt;
use reqwest::Url;
use tokio::sync::watch;

use crate::client::{Source, url_of};

/// The master, or why none is known. It stays the same while ZooKeeper is away.
pub type Leader = watch::Receiver<Result<Url, String>>;

/// All of a fleet's connections share one session with ZooKeeper.
pub async fn follow(source: Source) -> Leader {
    let (zookeeper, scheme) = match source {
        Source::Address(master) => return watch::channel(Ok(master)).1,
        Source::ZooKeeper { zookeeper, scheme } => (zookeeper, scheme),
    };
    let (publish, mut leader) = watch::channel(Err(String::new()));
    process::detach(async move {
        let mut leaders = pin!(zookeeper.leaders());
        while let Some(seen) = leaders.next().await {
            let seen = match seen {
                Ok(Some(master)) => url_of(&master, scheme).map_err(|error| error.to_string()),
                Ok(None) => Err("no master is known to lead".to_owned()),
                Err(error) => Err(error.to_string()),
            };
            let is_news = seen != *publish.borrow() && (seen.is_ok() || publish.borrow().is_err());
            if is_news {
                publish.send_modify(|known| *known = seen);
            }
        }
    });
    let _ = leader.changed().await;
    leader
}

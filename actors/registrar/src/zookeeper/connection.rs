//! Sessions with real servers.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use zookeeper_client::{Acl, Acls, Client, CreateMode, Error, Permission};

use super::session::{Ensemble, Failure, Readers, Reply, Session, Watch, Write, Znode};

static ANYONE_READS_AND_WE_WRITE: [Acl; 2] =
    [Acl::new_const(Permission::READ, "world", "anyone"), Acl::new_const(Permission::ALL, "auth", "")];

pub struct Servers {
    /// Their names are resolved anew for every connection.
    pub servers: String,
    pub credentials: Option<String>,
    pub session_timeout: Duration,
}

struct Connection {
    client: Client,
    is_authenticated: bool,
}

impl Ensemble for Servers {
    fn connect(&self) -> Reply<'_, Arc<dyn Session>> {
        async move {
            let mut connector = Client::connector().with_session_timeout(self.session_timeout);
            if let Some(credentials) = &self.credentials {
                connector = connector.with_auth("digest", credentials.as_bytes());
            }
            let client = connector.connect(&self.servers).await.map_err(|error| match error.into() {
                Failure::Disconnected(_) | Failure::Expired => {
                    Failure::Disconnected(format!("no answer from {} in {:?}", self.servers, self.session_timeout))
                }
                failure => failure,
            })?;
            Ok(Arc::new(Connection { client, is_authenticated: self.credentials.is_some() }) as Arc<dyn Session>)
        }
        .boxed()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::NoNode => Self::Missing,
            Error::NodeExists => Self::Exists,
            Error::BadVersion => Self::Changed,
            Error::NoAuth | Error::AuthFailed => Self::Forbidden,
            Error::SessionExpired | Error::SessionMoved | Error::ClientClosed => Self::Expired,
            Error::Unimplemented => Self::Refused("ZooKeeper 3.5 or later is needed".to_owned()),
            Error::BadArguments(_)
            | Error::InvalidAcl
            | Error::NoChildrenForEphemerals
            | Error::NotEmpty
            | Error::QuotaExceeded => Self::Refused(error.to_string()),
            _ => Self::Disconnected(error.to_string()),
        }
    }
}

impl Connection {
    fn acls(&self, readers: Readers) -> Acls<'static> {
        match readers {
            _ if !self.is_authenticated => Acls::anyone_all(),
            Readers::Anyone => Acls::new(&ANYONE_READS_AND_WE_WRITE),
            Readers::Masters => Acls::creator_all(),
        }
    }
}

fn or_root(path: &str) -> &str {
    if path.is_empty() { "/" } else { path }
}

impl Session for Connection {
    fn timeout(&self) -> Duration {
        self.client.session_timeout()
    }

    fn read<'a>(&'a self, path: &'a str) -> Reply<'a, Znode> {
        async move { Ok(self.client.get_data(path).await.map(|(data, stat)| Znode { data, version: stat.version })?) }
            .boxed()
    }

    fn children<'a>(&'a self, path: &'a str) -> Reply<'a, Vec<String>> {
        async move { Ok(self.client.list_children(or_root(path)).await?) }.boxed()
    }

    fn watch_children<'a>(&'a self, path: &'a str) -> Reply<'a, (Vec<String>, Watch)> {
        async move {
            loop {
                let (names, watcher) = match self.client.list_and_watch_children(or_root(path)).await {
                    Err(Error::NoNode) => match self.client.check_and_watch_stat(path).await? {
                        (None, watcher) => (Vec::new(), watcher),
                        (Some(_), _) => continue,
                    },
                    listed => listed?,
                };
                return Ok((names, watcher.changed().map(drop).boxed()));
            }
        }
        .boxed()
    }

    fn enlist<'a>(&'a self, prefix: &'a str, data: &'a [u8]) -> Reply<'a, i64> {
        async move {
            let options = CreateMode::EphemeralSequential.with_acls(self.acls(Readers::Anyone));
            Ok(self.client.create(prefix, data, &options).await?.1.into_i64())
        }
        .boxed()
    }

    fn transact(&self, writes: Vec<Write>) -> Reply<'_, ()> {
        async move {
            let mut writer = self.client.new_multi_writer();
            for write in writes {
                match write {
                    Write::Check { path, version } => writer.add_check_version(&path, version),
                    Write::Create { path, data, readers } => {
                        writer.add_create(&path, &data, &CreateMode::Persistent.with_acls(self.acls(readers)))
                    }
                    Write::Set { path, data } => writer.add_set_data(&path, &data, None),
                    Write::Delete { path } => writer.add_delete(&path, None),
                }?;
            }
            Ok(writer.commit().await.map(drop).map_err(Error::from)?)
        }
        .boxed()
    }
}

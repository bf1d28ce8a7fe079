//! An ensemble on virtual time. It keeps ZooKeeper's limits, and can expire sessions, lose answers and go down.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use futures::FutureExt;
use process::time::{self, Instant};
use tokio::sync::Notify;

use super::ZooKeeper;
use super::session::{Ensemble, Failure, Reply, Session, Watch, Write, Znode};

/// ZooKeeper's `jute.maxbuffer`. A server drops the connection on which more comes.
const MAX_PACKET: usize = (1 << 20) - 1;
/// About what a packet takes for one write or name, besides its text and data.
const OVERHEAD: usize = 64;
const PATH: &str = "/mesos";

#[derive(Clone)]
pub struct Servers(Arc<Shared>);

struct Shared {
    latency: Duration,
    session_timeout: Duration,
    state: Mutex<State>,
    /// Rings whenever a session or an ephemeral znode comes or goes.
    membership: Arc<Notify>,
}

#[derive(Default)]
struct State {
    znodes: BTreeMap<String, Stored>,
    sessions: BTreeMap<u64, Pulse>,
    /// Numbers both sessions and znodes.
    serial: u32,
    down_until: Option<Instant>,
    /// By peer.
    cut_until: BTreeMap<usize, Instant>,
}

#[derive(Clone)]
struct Stored {
    znode: Znode,
    owner: Option<u64>,
}

struct Pulse {
    peer: usize,
    holder: Weak<Line>,
    last_heard: Instant,
}

struct Peer(Servers, usize);

struct Line {
    servers: Servers,
    peer: usize,
    id: u64,
}

impl Servers {
    /// Also returns the servers' own work, which the caller has to run: without it no session times out.
    pub fn new(latency: Duration, session_timeout: Duration) -> (Self, impl Future<Output = ()>) {
        let membership = Arc::default();
        let servers = Self(Arc::new(Shared { latency, session_timeout, state: Mutex::default(), membership }));
        (servers.clone(), servers.time_sessions_out())
    }

    /// The way of one host to these servers. The caller numbers its hosts.
    pub fn peer(&self, peer: usize) -> ZooKeeper {
        ZooKeeper { ensemble: Arc::new(Peer(self.clone(), peer)), path: PATH.to_owned() }
    }

    /// What is on its way from or to the peer is lost.
    pub fn cut_off(&self, peer: usize, until: Instant) {
        self.state().cut_until.entry(peer).and_modify(|earlier| *earlier = until.max(*earlier)).or_insert(until);
    }

    /// Sessions outlast this, as they do a restart of ZooKeeper.
    pub fn go_down(&self, until: Instant) {
        let mut state = self.state();
        state.down_until = state.down_until.max(Some(until));
    }

    pub fn heal(&self) {
        let mut state = self.state();
        (state.down_until, state.cut_until) = (None, BTreeMap::new());
    }

    /// Ends the peer's sessions now, though their time is not up.
    pub fn expire(&self, peer: usize) {
        self.expire_if(|pulse| pulse.peer == peer);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn expire_if(&self, is_over: impl Fn(&Pulse) -> bool) {
        let State { znodes, sessions, .. } = &mut *self.state();
        if sessions.extract_if(.., |_, pulse| is_over(pulse)).count() > 0 {
            znodes.retain(|_, stored| stored.owner.is_none_or(|owner| sessions.contains_key(&owner)));
            self.0.membership.notify_waiters();
        }
    }

    async fn time_sessions_out(self) {
        loop {
            time::sleep(self.tick()).await;
            let now = Instant::now();
            self.state().hear_pings(now);
            self.expire_if(|pulse| now - pulse.last_heard > self.0.session_timeout);
        }
    }

    fn tick(&self) -> Duration {
        self.0.session_timeout / 5
    }

    fn reaches(&self, peer: usize) -> bool {
        let (state, now) = (self.state(), Instant::now());
        state.down_until.max(state.cut_until.get(&peer).copied()).is_none_or(|until| until <= now)
    }

    /// A client gives its session up if it cannot connect for longer than that could last.
    async fn reach(&self, peer: usize) -> Result<(), Failure> {
        let connect = async {
            while !self.reaches(peer) {
                time::sleep(self.tick()).await;
            }
        };
        time::within(self.0.session_timeout * 7 / 5, connect).await.map_err(|_| Failure::Expired)
    }

    async fn cross(&self, peer: usize) -> Result<(), Failure> {
        time::sleep(self.0.latency).await;
        self.reaches(peer).then_some(()).ok_or_else(lost)
    }
}

fn lost() -> Failure {
    Failure::Disconnected("the connection was lost".to_owned())
}

impl State {
    fn hear_pings(&mut self, now: Instant) {
        let is_down = self.down_until > Some(now);
        for pulse in self.sessions.values_mut() {
            let is_cut_off = self.cut_until.get(&pulse.peer).is_some_and(|until| *until > now);
            if is_down || (pulse.holder.strong_count() > 0 && !is_cut_off) {
                pulse.last_heard = now;
            }
        }
    }

    fn next_serial(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn children(&self, path: &str) -> Result<Vec<String>, Failure> {
        self.znodes.get(path).ok_or(Failure::Missing)?;
        let prefix = format!("{path}/");
        let below = self.znodes.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
        let names: Vec<_> = below.filter(|name| !name.contains('/')).map(str::to_owned).collect();
        let size: usize = names.iter().map(|name| name.len() + OVERHEAD).sum();
        if size > MAX_PACKET { Err(lost()) } else { Ok(names) }
    }

    fn transact(&mut self, writes: Vec<Write>) -> Result<(), Failure> {
        let mut changes = BTreeMap::<String, Option<Stored>>::new();
        let mut size = 0;
        for write in writes {
            let find = |path: &str| changes.get(path).map_or(self.znodes.get(path), Option::as_ref);
            let (path, stored) = match write {
                Write::Check { path, version } if find(&path).ok_or(Failure::Missing)?.znode.version == version => {
                    continue;
                }
                Write::Check { .. } => return Err(Failure::Changed),
                Write::Create { path, .. } if find(&path).is_some() => return Err(Failure::Exists),
                Write::Create { path, data, .. } => {
                    let parent = path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty());
                    parent.map(|parent| find(parent).ok_or(Failure::Missing)).transpose()?;
                    (path, Some(Stored { znode: Znode { data, version: 0 }, owner: None }))
                }
                Write::Set { path, data } => {
                    let &Stored { znode: Znode { version, .. }, owner } = find(&path).ok_or(Failure::Missing)?;
                    (path, Some(Stored { znode: Znode { data, version: version + 1 }, owner }))
                }
                Write::Delete { path } if find(&path).is_some() => (path, None),
                Write::Delete { .. } => return Err(Failure::Missing),
            };
            size += OVERHEAD + path.len() + stored.as_ref().map_or(0, |stored| stored.znode.data.len());
            changes.insert(path, stored);
        }
        if size > MAX_PACKET {
            return Err(lost());
        }
        for (path, stored) in changes {
            match stored {
                Some(stored) => self.znodes.insert(path, stored),
                None => self.znodes.remove(&path),
            };
        }
        Ok(())
    }
}

impl Ensemble for Peer {
    fn connect(&self) -> Reply<'_, Arc<dyn Session>> {
        let Self(servers, peer) = self;
        async move {
            servers.reach(*peer).await?;
            servers.cross(*peer).await?;
            let mut state = servers.state();
            let line = Arc::new(Line { servers: servers.clone(), peer: *peer, id: state.next_serial().into() });
            state
                .sessions
                .insert(line.id, Pulse { peer: *peer, holder: Arc::downgrade(&line), last_heard: Instant::now() });
            Ok(line as Arc<dyn Session>)
        }
        .boxed()
    }
}

impl Line {
    fn ask<'a, T: Send + 'a>(
        &'a self,
        serve: impl FnOnce(&mut State) -> Result<T, Failure> + Send + 'a,
    ) -> Reply<'a, T> {
        async move {
            self.servers.reach(self.peer).await?;
            self.servers.cross(self.peer).await?;
            let answer = {
                let mut state = self.servers.state();
                if state.sessions.contains_key(&self.id) { serve(&mut state) } else { Err(Failure::Expired) }
            };
            self.servers.cross(self.peer).await?;
            answer
        }
        .boxed()
    }
}

impl Session for Line {
    fn timeout(&self) -> Duration {
        self.servers.0.session_timeout
    }

    fn read<'a>(&'a self, path: &'a str) -> Reply<'a, Znode> {
        self.ask(|state| Ok(state.znodes.get(path).ok_or(Failure::Missing)?.znode.clone()))
    }

    fn children<'a>(&'a self, path: &'a str) -> Reply<'a, Vec<String>> {
        self.ask(|state| state.children(path))
    }

    fn watch_children<'a>(&'a self, path: &'a str) -> Reply<'a, (Vec<String>, Watch)> {
        self.ask(|state| {
            let changed = self.servers.0.membership.clone().notified_owned();
            let names = if state.znodes.contains_key(path) { state.children(path)? } else { Vec::new() };
            Ok((names, changed.boxed()))
        })
    }

    fn enlist<'a>(&'a self, prefix: &'a str, data: &'a [u8]) -> Reply<'a, i64> {
        self.ask(move |state| {
            let (number, znode) = (state.next_serial(), Znode { data: data.to_vec(), version: 0 });
            state.znodes.insert(format!("{prefix}{number:010}"), Stored { znode, owner: Some(self.id) });
            self.servers.0.membership.notify_waiters();
            Ok(number.into())
        })
    }

    fn transact(&self, writes: Vec<Write>) -> Reply<'_, ()> {
        self.ask(|state| {
            if writes.iter().any(|write| matches!(write, Write::Delete { .. })) {
                self.servers.0.membership.notify_waiters();
            }
            state.transact(writes)
        })
    }
}

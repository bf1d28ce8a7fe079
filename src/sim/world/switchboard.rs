//! The network between schedulers and the master, with a tap on all that they send and get.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::channel::mpsc;
use futures::{FutureExt, StreamExt};
use process::time::{self, Instant};
use process::{Map, detach};
use protocol::v1::scheduler::{Call, Event, call};
use protocol::{FrameworkId, TaskKey, v1};
use tokio_util::sync::CancellationToken;

use crate::api::MasterApi;
use crate::client::{Client, Direct, Error, Events, Reply, Transport};
use crate::sim::invariants::{Breach, Streams};
use crate::sim::watch::Watch;
use crate::trace::{Query, Recording};

/// A client must be `Send`, so this has a mutex although a simulation has one thread.
#[derive(Clone)]
pub struct Switchboard {
    latency: Duration,
    state: Arc<Mutex<State>>,
    breaches: mpsc::UnboundedSender<Breach>,
}

#[derive(Default)]
struct State {
    master: Option<MasterApi>,
    /// By the framework's name.
    lines: BTreeMap<String, Line>,
    stream_ids: Map<FrameworkId, String>,
    streams: Streams,
}

#[derive(Default)]
struct Line {
    cut: CancellationToken,
    down_until: Option<Instant>,
}

impl Switchboard {
    pub fn new(latency: Duration, watch: Rc<Watch>) -> Self {
        let (breaches, found) = mpsc::unbounded();
        detach(found.for_each(move |(invariant, detail)| {
            watch.violate(invariant, detail);
            std::future::ready(())
        }));
        Self { latency, state: Arc::default(), breaches }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn client(&self) -> Client {
        Client::over(self.clone())
    }

    pub fn master(&self) -> Option<MasterApi> {
        self.state().master.clone()
    }

    pub fn set_master(&self, master: Option<MasterApi>) {
        let mut state = self.state();
        state.streams.master_restarts();
        state.master = master;
    }

    pub fn disconnect(&self, framework: &str, until: Instant) {
        let mut state = self.state();
        let line = state.lines.entry(framework.to_owned()).or_default();
        std::mem::take(&mut line.cut).cancel();
        line.down_until = line.down_until.max(Some(until));
    }

    pub fn heal(&self) {
        self.state().lines.values_mut().for_each(|line| line.down_until = None);
    }

    /// Kills a task in the name of its framework, if that is connected.
    pub async fn kill(&self, (framework_id, task_id): TaskKey) {
        let stream_id = self.state().stream_ids.get(&framework_id).cloned().unwrap_or_default();
        let kill = Some(call::Kill { task_id, ..Default::default() });
        let call =
            Call { framework_id: Some(framework_id), r#type: Some(call::Type::Kill.into()), kill, ..Call::default() };
        let _ = self.schedule(&stream_id, call).await;
    }

    async fn reach(&self) -> Result<Direct, Error> {
        time::sleep(self.latency).await;
        Ok(Direct { master: self.master().ok_or_else(|| unreachable("it is down"))?, agent: None })
    }

    fn overhear(&self, framework_id: &FrameworkId, event: &Event) {
        if let Err(breach) = self.state().streams.hear(framework_id, event) {
            let _ = self.breaches.unbounded_send(breach);
        }
    }
}

fn unreachable(cause: &str) -> Error {
    Error::Unreachable { daemon: "the master".to_owned(), cause: cause.to_owned() }
}

impl Transport for Switchboard {
    fn subscribe(&self, call: Call) -> Reply<'_, (String, Events)> {
        async move {
            let name =
                call.subscribe.as_ref().map(|subscribe| subscribe.framework_info.name.clone()).unwrap_or_default();
            let direct = self.reach().await?;
            let cut = match self.state().lines.entry(name).or_default() {
                Line { down_until: Some(until), .. } if *until > Instant::now() => {
                    return Err(unreachable("the network is down"));
                }
                line => line.cut.clone(),
            };
            let (stream_id, mut events) = direct.subscribe(call).await?;
            // A task of its own takes the events, so that a cut reaches the master even while nobody reads them.
            let ((pipe, piped), this, own_id) = (mpsc::unbounded(), self.clone(), stream_id.clone());
            let hung_up = cut.child_token();
            let guard = hung_up.clone().drop_guard();
            let pump = async move {
                let mut framework_id = FrameworkId::default();
                while let Some(Ok(event)) = events.next().await {
                    if let Some(subscribed) = &event.subscribed {
                        framework_id = subscribed.framework_id.clone();
                        this.state().stream_ids.insert(framework_id.clone(), own_id.clone());
                    }
                    this.overhear(&framework_id, &event);
                    let _ = pipe.unbounded_send(event);
                }
            };
            detach(hung_up.run_until_cancelled_owned(pump).map(drop));
            let piped = piped.map(move |event| {
                let _until_dropped = &guard;
                Ok(event)
            });
            Ok((stream_id, piped.boxed()))
        }
        .boxed()
    }

    fn schedule<'a>(&'a self, stream_id: &'a str, call: Call) -> Reply<'a, ()> {
        async move {
            let direct = self.reach().await?;
            self.state().streams.see(&call);
            direct.schedule(stream_id, call).await
        }
        .boxed()
    }

    fn operate(&self, call: v1::master::Call) -> Reply<'_, v1::master::Response> {
        async move { self.reach().await?.operate(call).await }.boxed()
    }

    fn trace<'a>(&'a self, agent: Option<&'a str>, query: Query) -> Reply<'a, Recording> {
        async move { self.reach().await?.trace(agent, query).await }.boxed()
    }

    fn operate_agent<'a>(&'a self, agent: &'a str, _: v1::agent::Call) -> Reply<'a, v1::agent::Response> {
        let cause = "simulated agents serve no API".to_owned();
        std::future::ready(Err(Error::Unreachable { daemon: agent.to_owned(), cause })).boxed()
    }
}

//! Calls that go straight onto the APIs of a cluster in this process.

use futures::{FutureExt, StreamExt};
use protocol::authorization::Caller;

use super::{Error, Events, Reply, Transport, v1};
use crate::api::logs::Piece;
use crate::api::{AgentApi, ApiError, Daemon, MasterApi, Operated, Subscription};
use crate::trace::{Query, Recording};

pub struct Direct {
    pub master: MasterApi,
    /// The only agent, if its API is to be reached.
    pub agent: Option<AgentApi>,
}

impl Direct {
    fn agent(&self, address: &str) -> Result<&AgentApi, ApiError> {
        self.agent.as_ref().ok_or_else(|| ApiError::NotFound(format!("the agent at {address}")))
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::Rejected { status: error.status(), message: error.to_string() }
    }
}

impl Transport for Direct {
    fn subscribe(&self, call: v1::scheduler::Call) -> Reply<'_, (String, Events)> {
        async move {
            let Subscription { stream_id, link } = self.master.subscribe(&Caller::default(), call).await?;
            Ok((stream_id, link.into_stream().map(|notice| Ok(notice.into_event())).boxed()))
        }
        .boxed()
    }

    fn schedule<'a>(&'a self, stream_id: &'a str, call: v1::scheduler::Call) -> Reply<'a, ()> {
        async move { Ok(self.master.schedule(&Caller::default(), Some(stream_id.to_owned()), call).await.map(drop)?) }
            .boxed()
    }

    fn operate(&self, call: v1::master::Call) -> Reply<'_, v1::master::Response> {
        async move {
            match self.master.operate(&Caller::default(), call).await? {
                Operated::Changed(_) => Ok(v1::master::Response::default()),
                Operated::Answered(answer) => Ok(answer.finish()?),
                Operated::Subscribed(_) => Err(ApiError::invalid("SUBSCRIBE is answered by a stream").into()),
            }
        }
        .boxed()
    }

    fn trace<'a>(&'a self, agent: Option<&'a str>, query: Query) -> Reply<'a, Recording> {
        async move {
            let recording = match agent {
                Some(address) => self.agent(address)?.trace(&Caller::default(), query).await,
                None => self.master.trace(&Caller::default(), query).await,
            };
            Ok(recording?.finish()?)
        }
        .boxed()
    }

    fn pulls<'a>(&'a self, address: &'a str) -> Reply<'a, Vec<provisioner::Pull>> {
        async move { Ok(self.agent(address)?.pulls(&Caller::default())?) }.boxed()
    }

    fn read_log<'a>(&'a self, address: &'a str, path: &'a str, cursor: Option<&'a str>) -> Reply<'a, Piece> {
        let cursor = cursor.map(str::to_owned);
        async move { Ok(self.agent(address)?.log(&Caller::default(), path, cursor, None).await?.finish()?) }.boxed()
    }

    fn operate_agent<'a>(&'a self, address: &'a str, call: v1::agent::Call) -> Reply<'a, v1::agent::Response> {
        async move { Ok(self.agent(address)?.answer(&Caller::default(), call).await?.finish()?) }.boxed()
    }
}

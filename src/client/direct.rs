//! Calls that go straight onto the APIs of a cluster in this process.

use futures::{FutureExt, StreamExt};
use protocol::authorization::Caller;

use super::{Error, Events, Reply, Transport, v1};
use crate::api::{AgentApi, ApiError, MasterApi, Subscription};

pub struct Direct {
    pub master: MasterApi,
    /// The only agent, if its API is to be reached.
    pub agent: Option<AgentApi>,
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
            Ok((stream_id, link.into_stream().map(Ok).boxed()))
        }
        .boxed()
    }

    fn schedule<'a>(&'a self, stream_id: &'a str, call: v1::scheduler::Call) -> Reply<'a, ()> {
        async move { Ok(self.master.schedule(&Caller::default(), Some(stream_id.to_owned()), call).await.map(drop)?) }
            .boxed()
    }

    fn operate(&self, call: v1::master::Call) -> Reply<'_, v1::master::Response> {
        async move { Ok(self.master.operate(&Caller::default(), call).await?.finish()?.unwrap_or_default()) }.boxed()
    }

    fn operate_agent<'a>(&'a self, address: &'a str, call: v1::agent::Call) -> Reply<'a, v1::agent::Response> {
        async move {
            let agent = self.agent.as_ref().ok_or_else(|| ApiError::NotFound(format!("the agent at {address}")))?;
            Ok(agent.operate(&Caller::default(), call).await?.finish()?)
        }
        .boxed()
    }
}

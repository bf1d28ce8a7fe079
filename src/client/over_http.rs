//! Calls over HTTP, in protobuf.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use protocol::wire::{Encoding, Shaped};
use reqwest::header::{self, HeaderMap};
use reqwest::{RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;

use super::address::parse_with_scheme;
use super::masters::{ELECTION, Masters, Source};
use super::requests::{CALL_TIMEOUT, QUERY_TIMEOUT, http_client, located, read, records, send, unreachable};
use super::{Error, Events, Reply, Transport, v1};
use crate::api::logs::{CURSOR_HEADER, END_HEADER, GAP_HEADER, Piece};
use crate::security::Credential;
use crate::trace::{Query, Recording};

pub const STREAM_ID_HEADER: &str = "Mesos-Stream-Id";
pub(super) const ENCODING: Encoding = Encoding::Protobuf;
const SCHEDULER: &str = "/api/v1/scheduler";
pub(super) const OPERATOR: &str = "/api/v1";

pub struct OverHttp {
    pub(super) http: reqwest::Client,
    pub(super) masters: Masters,
}

impl OverHttp {
    pub fn new(master: &str, credential: Option<&Credential>) -> Result<Self, Error> {
        let source = Source::parse(master, registrar::zookeeper::SESSION_TIMEOUT)?;
        Ok(Self { http: http_client(source.scheme(), credential)?, masters: Masters::new(source) })
    }

    /// An agent is reached in the same way as its master.
    pub(super) fn agent(&self, address: &str) -> Result<Url, Error> {
        parse_with_scheme(address, self.masters.source.scheme())
    }

    pub(super) fn post(&self, daemon: &Url, path: &str, call: &impl Shaped) -> RequestBuilder {
        let media_type = ENCODING.media_type();
        self.http
            .post(located(daemon, path, &[]))
            .header(header::CONTENT_TYPE, media_type)
            .header(header::ACCEPT, media_type)
            .body(ENCODING.encode(call))
    }

    /// One of our own routes, on the master or on the agent at that address.
    pub async fn get_json<T: DeserializeOwned>(
        &self,
        agent: Option<&str>,
        path: &str,
        query: &[(&str, Option<&str>)],
    ) -> Result<T, Error> {
        let request = |daemon: &Url| self.http.get(located(daemon, path, query)).timeout(QUERY_TIMEOUT);
        read(self.send_to(agent, request).await?, |body| serde_json::from_slice(body)).await
    }

    /// One of our own routes that changes something, on the daemon that this was made for.
    pub async fn post_json<T: DeserializeOwned>(&self, path: &str, query: &[(&str, Option<&str>)]) -> Result<T, Error> {
        let request = |daemon: &Url| self.http.post(located(daemon, path, query)).timeout(CALL_TIMEOUT);
        read(self.send_to(None, request).await?, |body| serde_json::from_slice(body)).await
    }

    /// Subscribes at the leader. The events end when another is elected.
    pub(super) async fn open_stream<E: Shaped + 'static>(
        &self,
        path: &str,
        call: impl Shaped,
    ) -> Result<(HeaderMap, BoxStream<'static, Result<E, Error>>), Error> {
        let (master, response) = self.masters.send(ELECTION, |master| self.post(master, path, &call)).await?;
        let headers = response.headers().clone();
        let events = records(response).take_until(self.masters.replaced(&master)).map(move |record| {
            ENCODING.decode(&record.map_err(|_| Error::Disconnected)?).map_err(|error| unreachable(&master, &error))
        });
        Ok((headers, events.boxed()))
    }

    async fn ask<R: Shaped>(&self, agent: Option<&str>, call: impl Shaped) -> Result<R, Error> {
        let request = |daemon: &Url| self.post(daemon, OPERATOR, &call).timeout(CALL_TIMEOUT);
        read(self.send_to(agent, request).await?, |body| ENCODING.decode(body)).await
    }

    /// To the agent at that address, or else to the leading master.
    async fn send_to(&self, agent: Option<&str>, request: impl Fn(&Url) -> RequestBuilder) -> Result<Response, Error> {
        match agent.map(|address| self.agent(address)).transpose()? {
            Some(agent) => send(&agent, request(&agent)).await,
            None => Ok(self.masters.send(ELECTION, request).await?.1),
        }
    }
}

impl Transport for OverHttp {
    fn subscribe(&self, call: v1::scheduler::Call) -> Reply<'_, (String, Events)> {
        async move {
            let (headers, events) = self.open_stream(SCHEDULER, call).await?;
            let stream_id = headers.get(STREAM_ID_HEADER).and_then(|id| id.to_str().ok()).unwrap_or_default();
            Ok((stream_id.to_owned(), events))
        }
        .boxed()
    }

    fn schedule<'a>(&'a self, stream_id: &'a str, call: v1::scheduler::Call) -> Reply<'a, ()> {
        async move {
            let request = |master: &Url| {
                self.post(master, SCHEDULER, &call).header(STREAM_ID_HEADER, stream_id).timeout(CALL_TIMEOUT)
            };
            // No later leader would know the stream, so there is none to wait for.
            self.masters.send(Duration::ZERO, request).await.map(drop)
        }
        .boxed()
    }

    fn operate(&self, call: v1::master::Call) -> Reply<'_, v1::master::Response> {
        self.ask(None, call).boxed()
    }

    fn trace<'a>(&'a self, agent: Option<&'a str>, Query { task, framework }: Query) -> Reply<'a, Recording> {
        async move {
            self.get_json(agent, "/mesolith/trace", &[("task", task.as_deref()), ("framework", framework.as_deref())])
                .await
        }
        .boxed()
    }

    fn pulls<'a>(&'a self, agent: &'a str) -> Reply<'a, Vec<provisioner::Pull>> {
        self.get_json(Some(agent), "/mesolith/pulls", &[]).boxed()
    }

    fn read_log<'a>(&'a self, agent: &'a str, path: &'a str, cursor: Option<&'a str>) -> Reply<'a, Piece> {
        async move {
            let url = located(&self.agent(agent)?, "/mesolith/log", &[("path", Some(path)), ("cursor", cursor)]);
            let response = send(&url, self.http.get(url.clone()).timeout(QUERY_TIMEOUT)).await?;
            let headers = response.headers();
            Ok(Piece {
                cursor: headers.get(CURSOR_HEADER).and_then(|it| it.to_str().ok()).unwrap_or_default().to_owned(),
                is_at_end: headers.contains_key(END_HEADER),
                follows_gap: headers.contains_key(GAP_HEADER),
                data: response.bytes().await.map_err(|error| unreachable(&url, &error))?.into(),
            })
        }
        .boxed()
    }

    fn operate_agent<'a>(&'a self, agent: &'a str, call: v1::agent::Call) -> Reply<'a, v1::agent::Response> {
        self.ask(Some(agent), call).boxed()
    }
}

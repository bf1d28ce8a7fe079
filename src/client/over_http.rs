//! Calls over HTTP, in protobuf.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures::{FutureExt, StreamExt, TryStreamExt};
use protocol::wire::{Encoding, Shaped, recordio};
use reqwest::header::{self, HeaderValue};
use reqwest::{RequestBuilder, Response, Url};
use serde::de::DeserializeOwned;
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;

use super::masters::{ELECTION, Masters, Source};
use super::{Error, Events, Reply, Transport, v1};
use crate::security::Credential;
use crate::security::tls::{Settings, TlsError};
use crate::trace::{Query, Recording};

pub const STREAM_ID_HEADER: &str = "Mesos-Stream-Id";
pub(super) const ENCODING: Encoding = Encoding::Protobuf;
const SCHEDULER: &str = "/api/v1/scheduler";
pub(super) const OPERATOR: &str = "/api/v1";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Somebody is waiting at a terminal.
pub(super) const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// For daemons. They are inside the cluster, so no proxy stands before them.
pub fn http_client(scheme: &str, credential: Option<&Credential>) -> Result<reqwest::Client, Error> {
    let mut builder = transfer::web::direct_client().connect_timeout(CONNECT_TIMEOUT);
    // We follow a master's redirects ourselves, to remember the leader and to keep the credentials.
    builder = builder.redirect(reqwest::redirect::Policy::none());
    if scheme == "https" {
        builder = builder.tls_backend_preconfigured(Settings::from_environment()?.client()?);
    }
    if let Some(Credential { principal, secret }) = credential {
        let basic = format!("Basic {}", BASE64.encode(format!("{principal}:{secret}")));
        let mut value = HeaderValue::try_from(basic).expect("base64 is fit for a header");
        value.set_sensitive(true);
        builder = builder.default_headers([(header::AUTHORIZATION, value)].into_iter().collect());
    }
    builder.build().map_err(|error| Error::Tls(root_cause(&error)))
}

impl From<TlsError> for Error {
    fn from(error: TlsError) -> Self {
        Self::Tls(error.to_string())
    }
}

/// Reads `HOST:PORT`, also as Mesos's `master@HOST:PORT` and as a URL. With no scheme, the environment decides on TLS.
pub fn parse_address(text: &str) -> Result<Url, Error> {
    parse_with_scheme(text, default_scheme()?)
}

pub(super) fn default_scheme() -> Result<&'static str, Error> {
    Ok(if Settings::from_environment()?.is_enabled { "https" } else { "http" })
}

pub(super) fn parse_with_scheme(text: &str, scheme: &str) -> Result<Url, Error> {
    let (scheme, address) = text.trim().split_once("://").unwrap_or((scheme, text.trim()));
    // What stands before the host is a process's name, or a password that must not be shown.
    let address = address.rsplit('@').next().unwrap_or_default().trim_end_matches('/');
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let url = Url::parse(&format!("{scheme}://{address}")).ok();
    url.filter(|url| has_port && url.path() == "/" && matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::Address(address.to_owned()))
}

/// The innermost error, which for an HTTP client is the one that says something.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}

pub(super) fn unreachable(daemon: &Url, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::Unreachable { daemon: daemon.authority().to_owned(), cause: root_cause(error) }
}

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
        let mut url = daemon.clone();
        url.set_path(path);
        let media_type = ENCODING.media_type();
        self.http
            .post(url)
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

fn located(daemon: &Url, path: &str, query: &[(&str, Option<&str>)]) -> Url {
    let mut url = daemon.clone();
    url.set_path(path);
    url.query_pairs_mut().extend_pairs(query.iter().filter_map(|(name, value)| Some((name, (*value)?))));
    url
}

async fn read<T, E: std::error::Error + 'static>(
    response: Response,
    decode: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T, Error> {
    let daemon = response.url().clone();
    decode(&response.bytes().await.map_err(|error| unreachable(&daemon, &error))?)
        .map_err(|error| unreachable(&daemon, &error))
}

pub(super) async fn send(daemon: &Url, request: RequestBuilder) -> Result<Response, Error> {
    let sent = process::time::within(CALL_TIMEOUT, request.send()).await.map_err(|late| unreachable(daemon, &late))?;
    accepted(sent.map_err(|error| unreachable(daemon, &error))?).await
}

pub(super) async fn accepted(response: Response) -> Result<Response, Error> {
    if response.status().is_success() {
        return Ok(response);
    }
    Err(Error::Rejected { status: response.status().as_u16(), message: response.text().await.unwrap_or_default() })
}

impl Transport for OverHttp {
    fn subscribe(&self, call: v1::scheduler::Call) -> Reply<'_, (String, Events)> {
        async move {
            let (master, response) = self.masters.send(ELECTION, |master| self.post(master, SCHEDULER, &call)).await?;
            let stream_id =
                response.headers().get(STREAM_ID_HEADER).and_then(|id| id.to_str().ok()).unwrap_or_default().to_owned();
            let records = FramedRead::new(
                StreamReader::new(response.bytes_stream().map_err(std::io::Error::other)),
                recordio::Decoder,
            );
            let records = records.take_until(self.masters.replaced(&master));
            let decode = move |record: std::io::Result<bytes::Bytes>| {
                ENCODING.decode(&record.map_err(|_| Error::Disconnected)?).map_err(|error| unreachable(&master, &error))
            };
            Ok((stream_id, records.map(decode).boxed()))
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

    fn operate_agent<'a>(&'a self, agent: &'a str, call: v1::agent::Call) -> Reply<'a, v1::agent::Response> {
        self.ask(Some(agent), call).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses() {
        for good in ["host:5050", "master@host:5050", "http://host:5050/", " host:5050\n"] {
            assert_eq!(parse_address(good).unwrap().as_str(), "http://host:5050/");
        }
        assert_eq!(parse_address("https://host:5050").unwrap().scheme(), "https");
        for bad in ["", "host", "host:port", "host:5050/path", "ftp://host:5050"] {
            assert!(parse_address(bad).is_err(), "{bad}");
        }
        assert!(!parse_address("zk://user:hunter2@host:2181").unwrap_err().to_string().contains("hunter2"));
    }
}

//! One HTTP request to a daemon, and how its failures become our errors.

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use protocol::wire::recordio;
use reqwest::header::{self, HeaderValue};
use reqwest::{RequestBuilder, Response, Url};
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;
use transfer::web::root_cause;

use super::Error;
use crate::security::Credential;
use crate::security::tls::{Settings, TlsError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Somebody is waiting at a terminal.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
pub const CALL_TIMEOUT: Duration = Duration::from_secs(60);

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

/// A parameter with no value is left out.
pub fn located(daemon: &Url, path: &str, query: &[(&str, Option<&str>)]) -> Url {
    let mut url = daemon.clone();
    url.set_path(path);
    for (name, value) in query.iter().filter_map(|(name, value)| Some((name, (*value)?))) {
        url.query_pairs_mut().append_pair(name, value);
    }
    url
}

pub async fn read<T, E: std::error::Error>(
    response: Response,
    decode: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T, Error> {
    let daemon = response.url().clone();
    decode(&response.bytes().await.map_err(|error| unreachable(&daemon, &error))?)
        .map_err(|error| unreachable(&daemon, &error))
}

pub async fn send(daemon: &Url, request: RequestBuilder) -> Result<Response, Error> {
    let sent = process::time::within(CALL_TIMEOUT, request.send()).await.map_err(|late| unreachable(daemon, &late))?;
    accepted(sent.map_err(|error| unreachable(daemon, &error))?).await
}

pub async fn accepted(response: Response) -> Result<Response, Error> {
    if response.status().is_success() {
        return Ok(response);
    }
    Err(Error::Rejected { status: response.status().as_u16(), message: response.text().await.unwrap_or_default() })
}

/// The body, as a RecordIO stream.
pub fn records(response: Response) -> impl Stream<Item = io::Result<Bytes>> + Send {
    FramedRead::new(StreamReader::new(response.bytes_stream().map_err(io::Error::other)), recordio::Decoder)
}

pub fn unreachable(daemon: &Url, error: &dyn std::error::Error) -> Error {
    Error::Unreachable { daemon: daemon.authority().to_owned(), cause: root_cause(error) }
}

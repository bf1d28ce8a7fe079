//! HTTP clients, and downloads that fail when they stall.
//!
//! reqwest is built with no TLS provider of its own, so every client has to start from a builder of this module.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use process::time;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode};
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::OnceCell;

/// None of these repeats the URL, which may hold a secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WebError {
    #[error("{0}")]
    Transport(String),
    #[error("nothing arrived for {0:?}")]
    Stalled(Duration),
    #[error("the server answered {0}")]
    Status(StatusCode),
}

impl From<reqwest::Error> for WebError {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(root_cause(&error.without_url()))
    }
}

/// The innermost error, which for an HTTP client is the one that says something.
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// For peers inside the cluster: it uses no proxy, trusts no certificate, and reads no file.
pub fn direct_client() -> ClientBuilder {
    trusting(RootCertStore::empty()).no_proxy()
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is far lighter to build than aws-lc")]
pub fn tls_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn trusting(roots: RootCertStore) -> ClientBuilder {
    let tls = ClientConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions");
    #[expect(clippy::disallowed_methods, reason = "this is the builder that the rule points to")]
    Client::builder().tls_backend_preconfigured(tls.with_root_certificates(roots).with_no_client_auth())
}

/// The way to servers outside the cluster, through the proxies that the environment names.
pub struct Web {
    /// Made at first use, because reading the host's certificates takes time and memory.
    client: OnceCell<Client>,
    stall_timeout: Duration,
}

impl Web {
    pub fn new(stall_timeout: Duration) -> Self {
        Self { client: OnceCell::new(), stall_timeout }
    }

    /// Sends a request, follows its redirects, and returns once the headers have come.
    pub async fn send(&self, request: impl FnOnce(&Client) -> RequestBuilder) -> Result<Download, WebError> {
        let client = self.client.get_or_try_init(|| process::blocking(outside_client)).await?;
        let response = unless_stalled(self.stall_timeout, request(client).send()).await?;
        Ok(Download { response, stall_timeout: self.stall_timeout })
    }
}

fn outside_client() -> reqwest::Result<Client> {
    let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    found.errors.iter().for_each(|error| tracing::warn!("cannot read some trusted certificates: {error}"));
    roots.add_parsable_certificates(found.certs);
    // A referrer would tell the next server the query of the last.
    trusting(roots).user_agent(concat!("mesolith/", env!("CARGO_PKG_VERSION"))).referer(false).build()
}

async fn unless_stalled<T>(limit: Duration, work: impl Future<Output = reqwest::Result<T>>) -> Result<T, WebError> {
    Ok(time::within(limit, work).await.map_err(|_| WebError::Stalled(limit))??)
}

/// An answer whose body is still to come. Dropping it hangs up.
pub struct Download {
    response: Response,
    stall_timeout: Duration,
}

impl Download {
    pub fn head(&self) -> &Response {
        &self.response
    }

    /// Any status but 200 is an error.
    pub fn whole(self) -> Result<Self, WebError> {
        match self.response.status() {
            StatusCode::OK => Ok(self),
            other => Err(WebError::Status(other)),
        }
    }

    /// The next part of the body. One that ends before its announced length is an error.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, WebError> {
        unless_stalled(self.stall_timeout, self.response.chunk()).await
    }
}

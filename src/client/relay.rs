//! How a master reads from an agent for somebody's browser.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures::{Stream, stream};
use process::time;
use reqwest::Response;
use reqwest::header::{AUTHORIZATION, HeaderValue};

use super::Error;
use super::address::parse_address;
use super::requests::{QUERY_TIMEOUT, accepted, http_client, located, unreachable};

/// It has no credential of its own, so it can read nothing that the browser's user could not.
#[derive(Clone, Default)]
pub struct Relay(Arc<OnceLock<reqwest::Client>>);

impl Relay {
    /// `authorization` is the browser's own header.
    pub async fn get(
        &self,
        agent: SocketAddr,
        path: &str,
        query: &[(&str, Option<&str>)],
        authorization: Option<&str>,
    ) -> Result<Response, Error> {
        let url = located(&parse_address(&agent.to_string())?, path, query);
        let http = match self.0.get() {
            Some(http) => http,
            None => http_client(url.scheme(), None).map(|http| self.0.get_or_init(|| http))?,
        };
        let mut request = http.get(url.clone());
        if let Some(mut value) = authorization.and_then(|text| HeaderValue::try_from(text).ok()) {
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        let answer = async { accepted(request.send().await.map_err(|error| unreachable(&url, &error))?).await };
        time::within(QUERY_TIMEOUT, answer).await.map_err(|late| unreachable(&url, &late))?
    }

    /// A download may take any time, but may not stall.
    pub fn body(response: Response) -> impl Stream<Item = Result<Bytes, Error>> {
        stream::try_unfold(response, |mut response| async {
            let chunk = time::within(QUERY_TIMEOUT, response.chunk()).await;
            let chunk = chunk.map_err(|late| unreachable(response.url(), &late))?;
            Ok(chunk.map_err(|error| unreachable(response.url(), &error))?.map(|chunk| (chunk, response)))
        })
    }
}

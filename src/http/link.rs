//! The link between master and agent: an HTTP Upgrade on the master's ordinary port, and frames from then on.

use std::io;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::{FutureExt, stream};
use process::link::{self, Dialer, Link, transport};
use process::{detach, time};
use protocol::authorization::Caller;
use protocol::link::{PATH, PROTOCOL, ToAgent, ToMaster};
use reqwest::{StatusCode, Url, header};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use super::server::Connection;
use crate::api::MasterApi;
use crate::client::root_cause;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD: u64 = 16 << 10;

pub(super) async fn accept(connection: Connection, api: MasterApi) {
    let serve = async {
        let mut connection = BufReader::new(connection);
        if !time::within(HANDSHAKE_TIMEOUT, asks_for_our_protocol(&mut connection)).await?? {
            let refusal = format!(
                "HTTP/1.1 426 Upgrade Required\r\nUpgrade: {PROTOCOL}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
            );
            return Ok(connection.write_all(refusal.as_bytes()).await?);
        }
        let consent = format!("HTTP/1.1 101 Switching Protocols\r\nUpgrade: {PROTOCOL}\r\nConnection: Upgrade\r\n\r\n");
        connection.write_all(consent.as_bytes()).await?;
        // A link that is refused is dropped, which its agent sees as an exit.
        transport::accept(connection, |link| _ = api.connect_agent(&Caller::default(), link)).await
    };
    serve.await.unwrap_or_else(|error| tracing::warn!("an agent's connection has ended: {error}"));
}

async fn asks_for_our_protocol(connection: &mut (impl AsyncBufRead + Unpin)) -> io::Result<bool> {
    let (mut head, mut limited) = (Vec::new(), connection.take(MAX_HEAD));
    while !head.ends_with(b"\r\n\r\n") && limited.read_until(b'\n', &mut head).await? > 0 {}
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    Ok(request
        .headers
        .iter()
        .any(|header| header.name.eq_ignore_ascii_case("upgrade") && header.value == PROTOCOL.as_bytes()))
}

/// Dials a master over TCP.
pub struct MasterDialer {
    pub http: reqwest::Client,
    pub master: Url,
}

impl Dialer<ToMaster, ToAgent> for MasterDialer {
    fn dial(&self) -> LocalBoxFuture<'static, io::Result<Link<ToMaster, ToAgent>>> {
        let (mut url, master) = (self.master.clone(), self.master.authority().to_owned());
        url.set_path(PATH);
        let request = self.http.get(url).header(header::CONNECTION, "Upgrade").header(header::UPGRADE, PROTOCOL).send();
        async move {
            let failed = |error: reqwest::Error| io::Error::other(format!("{master}: {}", root_cause(&error)));
            let response = request.await.map_err(failed)?;
            if response.status() != StatusCode::SWITCHING_PROTOCOLS {
                return Err(io::Error::other(format!(
                    "{master} answered {}, so it is no master that speaks {PROTOCOL}",
                    response.status()
                )));
            }
            let (connection, (near, far)) = (response.upgrade().await.map_err(failed)?, link::pair());
            let carried = transport::dial(connection, stream::iter([far]));
            detach(carried.map(|ended| {
                ended.unwrap_or_else(|error| tracing::warn!("the link to the master has failed: {error}"))
            }));
            Ok(near)
        }
        .boxed_local()
    }
}

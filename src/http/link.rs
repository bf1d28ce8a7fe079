//! The link between master and agent: an HTTP Upgrade on the master's ordinary port, and frames from then on.
//!
//! An agent with a credential names its principal in the request. The master's consent then carries a challenge, the
//! agent sends an HMAC of it under its secret, and the master answers with one byte, all before the first frame.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, stream};
use process::link::{self, Dialer, Link, transport};
use process::{detach, time};
use protocol::authorization::Caller;
use protocol::link::{PATH, PROTOCOL, ToAgent, ToMaster};
use reqwest::{Response, StatusCode, Upgraded, Url, header};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use transfer::web::root_cause;

use super::redirect;
use super::server::Connection;
use crate::api::MasterApi;
use crate::client::{Error, Source, http_client, redirection, url_of};
use crate::daemon::LeaderDialer;
use crate::security::{Credential, Gate};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD: u64 = 16 << 10;
const PRINCIPAL_HEADER: &str = "Mesolith-Principal";
const CHALLENGE_HEADER: &str = "Mesolith-Challenge";

pub(super) async fn accept(connection: Connection, api: MasterApi, gate: Rc<Gate>) {
    let serve = async {
        let mut connection = BufReader::new(connection);
        let welcome = welcome(&mut connection, &gate, redirect::of_link(&api.leadership));
        let Some(caller) = time::within(HANDSHAKE_TIMEOUT, welcome).await?? else { return Ok(()) };
        // A link that is refused is dropped, which its agent sees as an exit.
        transport::accept(connection, |link| _ = api.connect_agent(&caller, link)).await
    };
    serve.await.unwrap_or_else(|error| tracing::warn!("an agent's connection has ended: {error}"));
}

/// `None` if the agent has been sent elsewhere, with the status and headers of `detour`.
async fn welcome(
    connection: &mut BufReader<Connection>,
    gate: &Gate,
    detour: Option<(&str, String)>,
) -> io::Result<Option<Caller>> {
    let (mut head, mut limited) = (Vec::new(), connection.take(MAX_HEAD));
    while !head.ends_with(b"\r\n\r\n") && limited.read_until(b'\n', &mut head).await? > 0 {}
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(&head).map_err(io::Error::other)?;
    let header = |name| request.headers.iter().find(|each| each.name.eq_ignore_ascii_case(name)).map(|it| it.value);
    if header("upgrade") != Some(PROTOCOL.as_bytes()) {
        answer(connection, "426 Upgrade Required", "Connection: close\r\nContent-Length: 0").await?;
        return Err(io::Error::other(format!("it does not speak {PROTOCOL}")));
    }
    if let Some((status, headers)) = detour {
        return answer(connection, status, &headers).await.map(|()| None);
    }
    let caller = match header(PRINCIPAL_HEADER).and_then(|name| String::from_utf8(BASE64.decode(name).ok()?).ok()) {
        Some(principal) => challenge(connection, &principal, gate).await.map(|()| Caller::named(&principal)),
        None if gate.requires_agents => {
            answer(connection, "401 Unauthorized", "Connection: close\r\nContent-Length: 0").await?;
            Err(io::Error::other("it has no --credential"))
        }
        None => answer(connection, "101 Switching Protocols", "Connection: Upgrade").await.map(|()| Caller::default()),
    };
    caller.map(Some)
}

async fn challenge(connection: &mut BufReader<Connection>, principal: &str, gate: &Gate) -> io::Result<()> {
    let (mut nonce, mut given) = ([0; 32], [0; 32]);
    SystemRandom::new().fill(&mut nonce).map_err(|_| io::Error::other("the kernel gives no random numbers"))?;
    let nonce = BASE64.encode(nonce);
    answer(connection, "101 Switching Protocols", &format!("Connection: Upgrade\r\n{CHALLENGE_HEADER}: {nonce}"))
        .await?;
    connection.read_exact(&mut given).await?;
    let secret = gate.credentials().secret_of(principal);
    let expected = proof(principal, secret.unwrap_or_default(), nonce.as_bytes());
    let is_proven = bool::from(expected.as_ref().ct_eq(&given)) & secret.is_some();
    connection.write_u8(is_proven.into()).await?;
    connection.flush().await?;
    is_proven.then_some(()).ok_or_else(|| io::Error::other(format!("it is not {principal:?}, as it claims")))
}

fn proof(principal: &str, secret: &[u8], nonce: &[u8]) -> hmac::Tag {
    let message = [PROTOCOL.as_bytes(), nonce, principal.as_bytes()].join(&0);
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), &message)
}

async fn answer(connection: &mut BufReader<Connection>, status: &str, headers: &str) -> io::Result<()> {
    connection.write_all(format!("HTTP/1.1 {status}\r\nUpgrade: {PROTOCOL}\r\n{headers}\r\n\r\n").as_bytes()).await?;
    connection.flush().await
}

/// An agent's way to the leading master.
pub fn dialer(source: Source, credential: Option<Credential>) -> Result<Rc<dyn Dialer<ToMaster, ToAgent>>, Error> {
    let http = http_client(source.scheme(), None)?;
    Ok(match source {
        Source::Address(master) => Rc::new(MasterDialer { http, master, credential }),
        Source::ZooKeeper { zookeeper, scheme } => {
            Rc::new(LeaderDialer::new(zookeeper, move |leader| match url_of(leader, scheme) {
                Ok(master) => MasterDialer { http: http.clone(), master, credential: credential.clone() }.dial(),
                Err(error) => std::future::ready(Err(io::Error::other(error))).boxed_local(),
            }))
        }
    })
}

/// Dials a master over TCP.
struct MasterDialer {
    http: reqwest::Client,
    master: Url,
    credential: Option<Credential>,
}

impl Dialer<ToMaster, ToAgent> for MasterDialer {
    fn dial(&self) -> LocalBoxFuture<'static, io::Result<Link<ToMaster, ToAgent>>> {
        let (http, master, credential) = (self.http.clone(), self.master.clone(), self.credential.clone());
        async move {
            let (connection, (near, far)) = (dial(&http, master, credential.as_ref()).await?, link::pair());
            let carried = transport::dial(connection, stream::iter([far]));
            detach(carried.map(|ended| {
                ended.unwrap_or_else(|error| tracing::warn!("the link to the master has failed: {error}"))
            }));
            Ok(near)
        }
        .boxed_local()
    }
}

/// A connection that is ready for frames. A credential that the master rejects gives `PermissionDenied`.
pub async fn dial(http: &reqwest::Client, url: Url, credential: Option<&Credential>) -> io::Result<Upgraded> {
    let mut response = ask_for_link(http, url, credential).await?;
    if let Some(leader) = redirection(&response).filter(|_| response.status() == StatusCode::TEMPORARY_REDIRECT) {
        response = ask_for_link(http, leader, credential).await?;
    }
    let master = response.url().authority().to_owned();
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => {}
        StatusCode::UNAUTHORIZED => return Err(io::Error::other(format!("{master} wants a --credential"))),
        StatusCode::SERVICE_UNAVAILABLE => return Err(io::Error::other(format!("{master} knows of no leader"))),
        other => return Err(io::Error::other(format!("{master} answered {other} to a request for {PROTOCOL}"))),
    }
    let nonce = response.headers().get(CHALLENGE_HEADER).cloned();
    let mut connection = response.upgrade().await.map_err(|error| failure(&master, &error))?;
    if let Some((Credential { principal, secret }, nonce)) = credential.zip(nonce) {
        connection.write_all(proof(principal, secret.as_bytes(), nonce.as_bytes()).as_ref()).await?;
        connection.flush().await?;
        if connection.read_u8().await? == 0 {
            let cause = format!("{master} does not know {principal:?} by the secret in --credential");
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
    }
    Ok(connection)
}

async fn ask_for_link(http: &reqwest::Client, mut url: Url, credential: Option<&Credential>) -> io::Result<Response> {
    url.set_path(PATH);
    let mut request = http.get(url.clone()).header(header::CONNECTION, "Upgrade").header(header::UPGRADE, PROTOCOL);
    if let Some(credential) = credential {
        request = request.header(PRINCIPAL_HEADER, BASE64.encode(&credential.principal));
    }
    request.send().await.map_err(|error| failure(url.authority(), &error))
}

fn failure(master: &str, error: &reqwest::Error) -> io::Error {
    io::Error::other(format!("{master}: {}", root_cause(error)))
}

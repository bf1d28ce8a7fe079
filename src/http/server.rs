//! The accept loop. It is ours, so that it can hand a connection to a reader other than actix-web.
//!
//! HTTP is served on the actors' thread: a message across threads would cost more than most calls do.

use std::cell::Cell;
use std::io::{self, Cursor};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use actix_http::{HttpService, KeepAlive};
use actix_service::{Service, ServiceFactory, map_config};
use actix_web::dev::AppConfig;
use actix_web::{App, HttpRequest, HttpResponse, web};
use process::{detach, time};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Chain, Join, ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

use super::impatient::Impatient;
use super::routes::{Router, Served};
use super::{agent, browsers, link, master};
use crate::api::{AgentApi, MasterApi};
use crate::libprocess::{self, Port};
use crate::security::Gate;
use crate::security::tls::Stream;

/// A connection whose first bytes have been looked at, and put back.
pub type Connection = Join<Chain<Cursor<Vec<u8>>, ReadHalf<Stream>>, Impatient<WriteHalf<Stream>>>;

/// After a failed accept, most likely for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// For the TLS handshake and the first request's head. Some clients connect well before they have a call to make.
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);
const CROWDED: &str =
    "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 20\r\n\r\ntoo many connections";

/// `address` is where others reach the listener.
pub async fn serve_master(listener: TcpListener, address: SocketAddr, api: MasterApi, gate: Gate) {
    detach(api.history.clone().record(api.actors.master.clone(), api.leadership.clone()));
    let gate = Rc::new(gate);
    let (links, link_gate) = (api.clone(), gate.clone());
    let on_link = move |connection| detach(link::accept(connection, links.clone(), link_gate.clone()));
    let drivers = Port::of_master(api.clone(), gate.clone(), address);
    serve(listener, master::router(api), drivers, gate, Some(Rc::new(on_link))).await;
}

pub async fn serve_agent(listener: TcpListener, api: AgentApi, drivers: Port, gate: Gate) {
    serve(listener, agent::router(api), drivers, Rc::new(gate), None).await;
}

async fn serve<A: Served>(
    listener: TcpListener,
    router: Router<A>,
    drivers: Port,
    gate: Rc<Gate>,
    on_link: Option<Rc<dyn Fn(Connection)>>,
) {
    warn_if_exposed(&listener, &gate);
    let (router, route_gate) = (Rc::new(router), gate.clone());
    let route = move |request, payload| respond(router.clone(), route_gate.clone(), request, payload);
    let factory = HttpService::<Connection, _, _>::build()
        // Clients keep one connection for their calls for ever, and some never retry.
        .keep_alive(KeepAlive::Os)
        // Otherwise a scheduler's exit would be noticed only two heartbeats later.
        .h1_allow_half_closed(false)
        .h1(map_config(App::new().app_data(gate.clone()).default_service(web::to(route)), |()| AppConfig::default()));
    let http = Rc::new(factory.new_service(()).await.expect("an app without data factories always starts"));
    let served = Rc::new(Cell::new(0));
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::error!("could not accept a connection: {error}");
                time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let (http, on_link, gate, served) = (http.clone(), on_link.clone(), gate.clone(), served.clone());
        let drivers = drivers.clone();
        detach(async move {
            let (opening, mut connection) = match time::within(GREETING_TIMEOUT, sniff(stream, &gate)).await {
                Ok(Ok(sniffed)) => sniffed,
                Ok(Err(error)) => return tracing::debug!("{peer}: {error}"),
                Err(_) => return,
            };
            match on_link.filter(|_| opening == Opening::Link) {
                Some(on_link) => on_link(connection),
                None if served.get() >= gate.max_connections => {
                    let _ = connection.write_all(CROWDED.as_bytes()).await.and(connection.shutdown().await);
                }
                None => {
                    served.update(|count| count + 1);
                    if opening == Opening::Message {
                        drivers.serve(connection, peer.ip()).await;
                    } else if let Err(error) = http.call((connection, Some(peer))).await {
                        tracing::debug!("{peer}: {error}");
                    }
                    served.update(|count| count - 1);
                }
            }
        });
    }
}

async fn respond<A: Served>(
    router: Rc<Router<A>>,
    gate: Rc<Gate>,
    request: HttpRequest,
    payload: web::Payload,
) -> HttpResponse {
    let mut response = match browsers::refusal(&request, &gate) {
        Some(refusal) => refusal,
        None => router.respond(request, payload).await,
    };
    browsers::confine(&mut response);
    response
}

fn warn_if_exposed(listener: &TcpListener, gate: &Gate) {
    let missing = gate.open_doors();
    if !missing.is_empty() && listener.local_addr().is_ok_and(|address| !address.ip().is_loopback()) {
        let missing = missing.join(", ");
        tracing::warn!("whoever can reach this port can run commands in the cluster; to prevent that, set {missing}");
    }
}

/// What a connection starts with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    /// A request for an agent's link.
    Link,
    /// A message of libprocess.
    Message,
    Request,
}

impl Opening {
    /// `None` while it is too early to say.
    fn of(seen: &[u8]) -> Option<Self> {
        let link = format!("GET {} ", protocol::link::PATH);
        if seen.starts_with(link.as_bytes()) {
            return Some(Self::Link);
        }
        let is_message = libprocess::opens_with_message(seen).filter(|_| !link.as_bytes().starts_with(seen))?;
        Some(if is_message { Self::Message } else { Self::Request })
    }
}

async fn sniff(stream: TcpStream, gate: &Gate) -> io::Result<(Opening, Connection)> {
    stream.set_nodelay(true)?;
    let (mut reader, writer) = tokio::io::split(match &gate.tls {
        Some(tls) => tls.accept(stream).await?,
        None => Stream::Left(stream),
    });
    let mut seen = Vec::with_capacity(1024);
    while Opening::of(&seen).is_none() && reader.read_buf(&mut seen).await? > 0 {}
    Ok((
        Opening::of(&seen).unwrap_or(Opening::Request),
        tokio::io::join(Cursor::new(seen).chain(reader), Impatient::new(writer)),
    ))
}

//! The accept loop. It is ours, so that it can hand a connection to a reader other than actix-web.
//!
//! HTTP is served on the actors' thread: a message across threads would cost more than most calls do.

use std::io::{self, Cursor};
use std::rc::Rc;
use std::time::Duration;

use actix_http::{HttpService, KeepAlive};
use actix_service::{Service, ServiceFactory, map_config};
use actix_web::dev::AppConfig;
use actix_web::{App, HttpRequest, web};
use process::{detach, time};
use tokio::io::{AsyncReadExt, Chain, Join};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

use super::routes::Router;
use super::{agent, link, master};
use crate::api::{AgentApi, MasterApi};

/// A connection whose first bytes have been looked at, and put back.
pub type Connection = Join<Chain<Cursor<Vec<u8>>, OwnedReadHalf>, OwnedWriteHalf>;

/// After a failed accept, most likely for want of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve_master(listener: TcpListener, api: MasterApi) {
    let links = api.clone();
    serve(
        listener,
        master::router(api),
        Some(Rc::new(move |connection| detach(link::accept(connection, links.clone())))),
    )
    .await;
}

pub async fn serve_agent(listener: TcpListener, api: AgentApi) {
    serve(listener, agent::router(api), None).await;
}

async fn serve<A: 'static>(listener: TcpListener, router: Router<A>, on_link: Option<Rc<dyn Fn(Connection)>>) {
    let router = Rc::new(router);
    let route = move |request: HttpRequest, payload: web::Payload| router.clone().respond(request, payload);
    let factory = HttpService::<Connection, _, _>::build()
        // Clients keep one connection for their calls for ever, and some never retry.
        .keep_alive(KeepAlive::Os)
        // Otherwise a scheduler's exit would be noticed only two heartbeats later.
        .h1_allow_half_closed(false)
        .h1(map_config(App::new().default_service(web::to(route)), |()| AppConfig::default()));
    let http = Rc::new(factory.new_service(()).await.expect("an app without data factories always starts"));
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::error!("could not accept a connection: {error}");
                time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let (http, on_link) = (http.clone(), on_link.clone());
        detach(async move {
            let Ok((is_link, connection)) = sniff(stream).await else { return };
            match on_link.filter(|_| is_link) {
                Some(on_link) => on_link(connection),
                None => {
                    http.call((connection, Some(peer))).await.unwrap_or_else(|error| tracing::debug!("{peer}: {error}"))
                }
            }
        });
    }
}

/// Whether the connection starts with a request for an agent's link.
async fn sniff(stream: TcpStream) -> io::Result<(bool, Connection)> {
    stream.set_nodelay(true)?;
    let (mut reader, writer) = stream.into_split();
    let (request, mut seen) = (format!("GET {} ", protocol::link::PATH), Vec::with_capacity(1024));
    while seen.len() < request.len() && request.as_bytes().starts_with(&seen) && reader.read_buf(&mut seen).await? > 0 {
    }
    Ok((seen.starts_with(request.as_bytes()), tokio::io::join(Cursor::new(seen).chain(reader), writer)))
}

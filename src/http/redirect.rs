//! What a master that does not lead answers to a request about the cluster.

use actix_web::http::header;
use actix_web::{HttpResponse, mime};
use master::snapshot::GetInfo;
use protocol::v1::MasterInfo;
use registrar::{Leadership, Standing};

use super::exchange::Exchange;
use super::routes::Outcome;
use super::system;
use crate::api::{ApiError, MasterApi};

/// `None` if this master is to answer the route itself, as it does all those that an agent has too.
pub fn detour(leadership: &Leadership, route: &str, target: &str) -> Option<HttpResponse> {
    let is_own = || route == "/redirect" || system::common_routes::<MasterApi>().iter().any(|own| own.path == route);
    match leadership.standing() {
        Standing::Leader => None,
        _ if is_own() => None,
        Standing::Follower(leader) => Some(towards(&leader, target)),
        Standing::NoLeader => Some(no_leader()),
    }
}

/// `/redirect`, on which the leader names itself.
pub async fn to_leader(api: &MasterApi, exchange: Exchange) -> Outcome {
    if exchange.path() != "/redirect" {
        return Err(ApiError::NotFound(format!("{:?}", exchange.path())).into());
    }
    Ok(match api.leadership.standing() {
        Standing::Leader => towards(&api.actors.master.ask(GetInfo).await.map_err(ApiError::from)?.info, ""),
        Standing::Follower(leader) => towards(&leader, ""),
        Standing::NoLeader => no_leader(),
    })
}

/// The status and headers for an agent that asks for a link. `None` if it may have one.
pub fn of_link(leadership: &Leadership) -> Option<(&'static str, String)> {
    const EMPTY: &str = "Connection: close\r\nContent-Length: 0";
    match leadership.standing() {
        Standing::Leader => None,
        Standing::Follower(leader) => Some((
            "307 Temporary Redirect",
            format!("Location: {}\r\n{EMPTY}", location(&leader, protocol::link::PATH)),
        )),
        Standing::NoLeader => Some(("503 Service Unavailable", EMPTY.to_owned())),
    }
}

/// With no scheme, so that the client keeps its own.
fn location(leader: &MasterInfo, target: &str) -> String {
    let (host, port) = (leader.hostname().replace(|c: char| !c.is_ascii_graphic(), ""), leader.port);
    if host.contains(':') { format!("//[{host}]:{port}{target}") } else { format!("//{host}:{port}{target}") }
}

fn towards(leader: &MasterInfo, target: &str) -> HttpResponse {
    HttpResponse::TemporaryRedirect().insert_header((header::LOCATION, location(leader, target))).finish()
}

/// `Retry-After` also tells our client that nothing has been done.
fn no_leader() -> HttpResponse {
    let mut response = HttpResponse::ServiceUnavailable();
    response.insert_header((header::RETRY_AFTER, 1)).content_type(mime::TEXT_PLAIN_UTF_8).body("No leader elected")
}

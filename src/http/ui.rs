//! The routes of the web UI.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, mime};
use futures::TryStreamExt;
use protocol::authorization::Action;
use protocol::v1::master::call::Type;
use protocol::wire::to_json_value;
use serde::Deserialize;
use serde_json::json;

use super::exchange::{self, Exchange};
use super::older::ask;
use super::routes::Outcome;
use crate::api::{Answer, ApiError, Daemon, MasterApi, Rule, logs};
use crate::client::{self, Relay};
use crate::trace::{self, Recording, TaskTrace};
use crate::ui::{self, views};

pub async fn file(_: &MasterApi, exchange: Exchange) -> Outcome {
    let path = exchange.path();
    let name = if path == "/" { Some("index.html") } else { path.strip_prefix("/mesolith/ui/") };
    let (media_type, content) = name.and_then(ui::file).ok_or_else(|| ApiError::NotFound(format!("{path:?}")))?;
    let mut response = HttpResponse::Ok();
    // After an upgrade, old scripts must not meet new views.
    response.insert_header((header::CACHE_CONTROL, "no-cache"));
    Ok(response.insert_header((header::CONTENT_SECURITY_POLICY, ui::POLICY)).content_type(media_type).body(content))
}

pub async fn view(api: &MasterApi, exchange: Exchange) -> Outcome {
    let name = exchange.path().strip_prefix("/mesolith/view/").unwrap_or_default().to_owned();
    let query = exchange.query()?;
    exchange::json(api.view(&exchange.caller, move |sight| views::show(&name, sight, &query)).await?).await
}

pub async fn about(api: &MasterApi, exchange: Exchange) -> Outcome {
    let master = api.identity().await?;
    let may_see_flags = api.approver(&exchange.caller).may(Action::ViewFlags);
    exchange::json(Answer::Ready(json!({
        "cluster": api.settings.flags.get("cluster").filter(|_| may_see_flags),
        "hostname": master.master_info.and_then(|info| info.hostname),
        "elected": master.elected_time,
        "version": env!("CARGO_PKG_VERSION"),
    })))
    .await
}

pub async fn history(api: &MasterApi, exchange: Exchange) -> Outcome {
    #[derive(Deserialize)]
    struct Query {
        seconds: u32,
    }
    exchange::json(Answer::Ready(api.history.latest(exchange.query::<Query>()?.seconds))).await
}

pub async fn maintenance(api: &MasterApi, exchange: Exchange) -> Outcome {
    let schedule = ask(api, &exchange, Type::GetMaintenanceSchedule).await?;
    let status = ask(api, &exchange, Type::GetMaintenanceStatus).await?;
    exchange::json(Answer::work(move || {
        let schedule = schedule.finish()?.get_maintenance_schedule.unwrap_or_default().schedule;
        let status = status.finish()?.get_maintenance_status.unwrap_or_default().status;
        Ok(json!({"schedule": to_json_value(&schedule), "status": to_json_value(&status)}))
    }))
    .await
}

async fn site(api: &MasterApi, exchange: &Exchange) -> Result<views::Site, ApiError> {
    let query = exchange.query()?;
    let answer = api.view(&exchange.caller, move |sight| views::site(sight, &query)).await?;
    process::blocking(|| answer.finish()).await
}

pub async fn task_trace(api: &MasterApi, exchange: Exchange) -> Outcome {
    let query: trace::Query = exchange.query()?;
    let words = [
        ("task", Some(query.task.as_deref().ok_or(ApiError::Missing("task"))?)),
        ("framework", query.framework.as_deref()),
    ];
    let of_agent = async {
        let agent = site(api, &exchange).await?.agent;
        let response = api.relay.get(agent, "/mesolith/trace", &words, exchange.header("Authorization")).await?;
        Relay::body(response).map_ok(Vec::from).try_concat().await
    };
    let of_agent = of_agent.await.map_err(|error| error.to_string());
    let of_master = api.trace(&exchange.caller, query.clone()).await?;
    let join = move |of_master| {
        let read = |body: Vec<u8>| serde_json::from_slice::<Recording>(&body).map_err(|error| error.to_string());
        Ok(TaskTrace::join(query, of_master, of_agent.and_then(read)))
    };
    exchange::json(of_master.then(join)?).await
}

/// All that a page can have from an agent.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Wanted {
    Browse,
    Download,
    Log,
    Actors,
    Leaks,
    Pulls,
}

#[derive(Deserialize)]
struct RelayQuery {
    route: Wanted,
    /// Inside the task's sandbox.
    #[serde(default)]
    path: String,
    cursor: Option<String>,
    tail: Option<String>,
}

/// The master's ACLs apply, and then the agent's. We name the media type, so no agent can put a page on our site.
pub async fn relay(api: &MasterApi, exchange: Exchange) -> Outcome {
    let RelayQuery { route: wanted, path, cursor, tail } = exchange.query()?;
    let (route, is_in_sandbox, media_type) = match wanted {
        Wanted::Browse => ("/files/browse", true, mime::APPLICATION_JSON),
        Wanted::Download => ("/files/download", true, mime::APPLICATION_OCTET_STREAM),
        Wanted::Log => ("/mesolith/log", true, mime::APPLICATION_OCTET_STREAM),
        Wanted::Actors => ("/mesolith/actors", false, mime::APPLICATION_JSON),
        Wanted::Leaks => ("/mesolith/leaks", false, mime::APPLICATION_JSON),
        Wanted::Pulls => ("/mesolith/pulls", false, mime::APPLICATION_JSON),
    };
    let views::Site { agent, sandbox } = site(api, &exchange).await?;
    let path = if is_in_sandbox {
        let sandbox = sandbox.ok_or_else(|| ApiError::Forbidden("name a task whose sandbox you may read".into()))?;
        Some(format!("{sandbox}/{path}"))
    } else {
        Rule::Endpoint(route).check(&api.approver(&exchange.caller)).map(|()| None)?
    };
    let query = [("path", path.as_deref()), ("cursor", cursor.as_deref()), ("tail", tail.as_deref())];
    let answer = match api.relay.get(agent, route, &query, exchange.header("Authorization")).await {
        Ok(answer) => answer,
        Err(error) => return Ok(failure(error)),
    };
    let mut response = HttpResponse::Ok();
    for name in [logs::CURSOR_HEADER, logs::END_HEADER, logs::GAP_HEADER, "Content-Disposition"] {
        if let Some(value) = answer.headers().get(name).and_then(|value| value.to_str().ok()) {
            response.insert_header((name, value));
        }
    }
    Ok(response.content_type(media_type).streaming(Relay::body(answer)))
}

fn failure(error: client::Error) -> HttpResponse {
    let (status, cause) = match error {
        // A 401 would make the browser forget the password that the master has accepted.
        client::Error::Rejected { status: 401, .. } => {
            (403, "it wants a name and password, and does not know any that you have given the master".to_owned())
        }
        client::Error::Rejected { status: status @ (400 | 403 | 404), message } => (status, message),
        other => (502, other.to_string()),
    };
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
    HttpResponse::build(status).content_type(mime::TEXT_PLAIN_UTF_8).body(cause)
}

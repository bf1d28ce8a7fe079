//! The endpoints that master and agent have in common.

use actix_web::{HttpResponse, mime};
use protocol::authorization::Action;
use protocol::{MESOS_VERSION, duration};
use serde::Deserialize;
use serde_json::json;

use super::exchange::{self, Exchange};
use super::files;
use super::routes::{Outcome, Route, Served, routes};
use crate::api::rules::FILES;
use crate::api::{Answer, ApiError, Daemon, Rule, metrics, prometheus, verbosity};

pub fn common_routes<A: Served>() -> Vec<Route<A>> {
    routes! {
        "/__processes__" => (ReadOnly, Rule::Endpoint("/mesolith/actors"), processes),
        "/files/browse" => (ReadOnly, FILES, files::browse),
        "/files/debug" => (ReadOnly, Rule::Endpoint("/files/debug"), files::names),
        "/files/download" => (ReadOnly, FILES, files::download),
        "/files/read" => (ReadOnly, FILES, files::read),
        "/flags" => (ReadOnly, Rule::Needs(Action::ViewFlags), flags),
        "/health" => (Open, Rule::Anyone, health),
        "/help" => (Open, Rule::Anyone, help),
        "/logging/toggle" => (ReadWrite, Rule::Endpoint("/logging/toggle"), toggle_logging),
        "/mesolith/actors" => (ReadOnly, Rule::Endpoint("/mesolith/actors"), actors),
        "/mesolith/trace" => (ReadOnly, Rule::Endpoint("/mesolith/trace"), trace),
        "/metrics" => (ReadOnly, Rule::Endpoint("/metrics/snapshot"), metrics_as_text),
        "/metrics/snapshot" => (ReadOnly, Rule::Endpoint("/metrics/snapshot"), snapshot),
        "/system/stats.json" => (ReadOnly, Rule::Endpoint("/metrics/snapshot"), host),
        "/version" => (Open, Rule::Anyone, version),
    }
}

async fn health<A>(_: &A, _: Exchange) -> Outcome {
    Ok(HttpResponse::Ok().finish())
}

async fn version<A>(_: &A, _: Exchange) -> Outcome {
    exchange::json(Answer::Ready(json!({"version": MESOS_VERSION, "mesolith_version": env!("CARGO_PKG_VERSION")})))
        .await
}

/// Every route, with what guards it.
async fn help<A: Served>(_: &A, _: Exchange) -> Outcome {
    let describe = |Route { path, realm, rule, .. }: Route<A>| {
        let acls = Vec::from_iter(rule.actions().iter().map(|action| action.name()));
        json!({"path": path, "realm": format!("{realm:?}").to_lowercase(), "rule": rule.kind(), "acls": acls})
    };
    let mut routes = A::routes();
    routes.sort_by_key(|route| route.path);
    exchange::json(Answer::Ready(json!({"routes": Vec::from_iter(routes.into_iter().map(describe))}))).await
}

async fn flags(api: &impl Daemon, _: Exchange) -> Outcome {
    exchange::json(Answer::Ready(json!({"flags": api.settings().flags}))).await
}

async fn toggle_logging<A>(_: &A, exchange: Exchange) -> Outcome {
    #[derive(Deserialize)]
    struct Query {
        level: Option<u32>,
        duration: Option<String>,
    }
    let text = match exchange.query()? {
        Query { level: None, duration: None } => format!("{}\n", verbosity::level()),
        Query { level: Some(level), duration: Some(duration) } => {
            verbosity::set(level, duration::parse(&duration).map_err(ApiError::invalid)?);
            String::new()
        }
        _ => return Err(ApiError::invalid("'level' and 'duration' go together").into()),
    };
    Ok(HttpResponse::Ok().content_type(mime::TEXT_PLAIN_UTF_8).body(text))
}

/// No metric here has to be waited for, so a `timeout` is only checked.
async fn snapshot(api: &impl Daemon, exchange: Exchange) -> Outcome {
    #[derive(Deserialize)]
    struct Query {
        timeout: Option<String>,
    }
    exchange.query::<Query>()?.timeout.as_deref().map(duration::parse).transpose().map_err(ApiError::invalid)?;
    exchange::json(api.metrics(&exchange.caller).await?.map(|metrics| metrics.0)).await
}

async fn metrics_as_text(api: &impl Daemon, exchange: Exchange) -> Outcome {
    if exchange.path() != "/metrics" {
        return Err(ApiError::NotFound(format!("{:?}", exchange.path())).into());
    }
    let text =
        exchange::render(api.metrics(&exchange.caller).await?, |all| prometheus::render(&all).into_bytes()).await?;
    Ok(HttpResponse::Ok().content_type(prometheus::MEDIA_TYPE).body(text))
}

async fn host<A>(_: &A, _: Exchange) -> Outcome {
    let renamed =
        |(name, value): (String, f64)| (name.replace("system/", "").replace("load", "avg_load"), json!(value));
    exchange::json(Answer::Ready(serde_json::Map::from_iter(metrics::of_host().0.into_iter().map(renamed)))).await
}

async fn trace(api: &impl Daemon, exchange: Exchange) -> Outcome {
    exchange::json(api.trace(&exchange.caller, exchange.query()?).await?).await
}

async fn actors(api: &impl Daemon, _: Exchange) -> Outcome {
    exchange::json(Answer::Ready(api.instruments()?.totals())).await
}

/// libprocess lists the events in each mailbox. We know only how many there are, and list at most a thousand.
async fn processes(api: &impl Daemon, _: Exchange) -> Outcome {
    let actors = api.instruments()?.totals().actors.into_iter();
    let processes = actors
        .map(|actor| json!({"id": actor.name, "events": vec![json!({"type": "DISPATCH"}); actor.mailbox.min(1000)]}));
    exchange::json(Answer::Ready(processes.collect::<Vec<_>>())).await
}

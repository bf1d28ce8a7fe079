//! The endpoints that master and agent have in common.

use actix_web::HttpResponse;
use protocol::MESOS_VERSION;
use protocol::metrics::Metrics;
use serde_json::json;

use super::exchange::{self, Exchange};
use super::routes::Outcome;
use crate::api::{Answer, Observable};

pub async fn health<A>(_: &A, _: Exchange) -> Outcome {
    Ok(HttpResponse::Ok().finish())
}

pub async fn version<A>(_: &A, _: Exchange) -> Outcome {
    exchange::json(Answer::Ready(json!({"version": MESOS_VERSION, "mesolith_version": env!("CARGO_PKG_VERSION")})))
        .await
}

/// A daemon's metrics, and its host's.
pub async fn metrics(mut metrics: Metrics) -> Outcome {
    if let Ok(host) = nix::sys::sysinfo::sysinfo() {
        let (one, five, fifteen) = host.load_average();
        let (free, total) = (host.ram_unused() as f64, host.ram_total() as f64);
        for (name, value) in [
            ("load_1min", one),
            ("load_5min", five),
            ("load_15min", fifteen),
            ("mem_free_bytes", free),
            ("mem_total_bytes", total),
        ] {
            metrics.set(format!("system/{name}"), value);
        }
    }
    if let Ok(Some(cpus)) = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN) {
        metrics.set("system/cpus_total", cpus as f64);
    }
    exchange::json(Answer::Ready(metrics.0)).await
}

pub async fn trace(api: &impl Observable, exchange: Exchange) -> Outcome {
    let recording = api.instruments(&exchange.caller)?.recording(exchange.query()?);
    exchange::json(Answer::work(move || Ok(recording()))).await
}

pub async fn actors(api: &impl Observable, exchange: Exchange) -> Outcome {
    exchange::json(Answer::Ready(api.instruments(&exchange.caller)?.totals())).await
}

/// libprocess lists the events in each mailbox. We know only how many there are, and list at most a thousand.
pub async fn processes(api: &impl Observable, exchange: Exchange) -> Outcome {
    let actors = api.instruments(&exchange.caller)?.totals().actors.into_iter();
    let processes = actors
        .map(|actor| json!({"id": actor.name, "events": vec![json!({"type": "DISPATCH"}); actor.mailbox.min(1000)]}));
    exchange::json(Answer::Ready(processes.collect::<Vec<_>>())).await
}

//! The master's routes.

use actix_web::HttpResponse;
use protocol::v1::scheduler;

use super::exchange::{self, Exchange};
use super::routes::{Handler, Outcome, Router, routes};
use super::{maintenance, system};
use crate::api::{ApiError, MasterApi, Operated, Receipt, Subscription};
use crate::client::STREAM_ID_HEADER;

pub fn router(api: MasterApi) -> Router<MasterApi> {
    let routes: &[(_, Handler<_>)] = routes! {
        "/__processes__" => system::processes,
        "/api/v1" => operator,
        "/api/v1/scheduler" => scheduler,
        "/health" => system::health,
        "/machine/down" => maintenance::down,
        "/machine/up" => maintenance::up,
        "/maintenance/schedule" => maintenance::schedule,
        "/maintenance/status" => maintenance::status,
        "/mesolith/actors" => system::actors,
        "/mesolith/trace" => system::trace,
        "/mesolith/why" => why,
        "/metrics/snapshot" => metrics,
        "/version" => system::version,
    };
    Router { api, process: "/master", routes }
}

async fn operator(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    let (call, encoding) = (exchange.call().await?, exchange.accepted()?);
    match api.operate(&exchange.caller, call).await? {
        Operated::Changed(receipt) => Ok(acknowledged(receipt)),
        Operated::Answered(answer) => exchange::reply(encoding, *answer).await,
    }
}

/// With no Content-Type, or some clients would try to read the empty body.
fn acknowledged(receipt: Receipt) -> HttpResponse {
    if receipt == Receipt::Accepted { HttpResponse::Accepted() } else { HttpResponse::Ok() }.finish()
}

async fn why(api: &MasterApi, exchange: Exchange) -> Outcome {
    #[derive(serde::Deserialize)]
    struct Query {
        framework: String,
    }
    exchange::json(api.why(&exchange.caller, &exchange.query::<Query>()?.framework).await?).await
}

async fn scheduler(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    let call: scheduler::Call = exchange.call().await?;
    let stream_id = exchange.header(STREAM_ID_HEADER).map(str::to_owned);
    if call.r#type() != scheduler::call::Type::Subscribe {
        return Ok(acknowledged(api.schedule(&exchange.caller, stream_id, call).await?));
    }
    let encoding = exchange.accepted()?;
    if stream_id.is_some() {
        return Err(ApiError::invalid("SUBSCRIBE must not have a 'Mesos-Stream-Id' header").into());
    }
    let Subscription { stream_id, link } = api.subscribe(&exchange.caller, call).await?;
    let mut response = HttpResponse::Ok();
    response.insert_header((STREAM_ID_HEADER, stream_id));
    Ok(exchange::records(response, encoding, link.into_stream()))
}

async fn metrics(api: &MasterApi, exchange: Exchange) -> Outcome {
    system::metrics(api.metrics(&exchange.caller).await?).await
}

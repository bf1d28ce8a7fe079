//! The master's routes.

use std::convert::Infallible;

use actix_web::HttpResponse;
use futures::StreamExt;
use protocol::authorization::Action;
use protocol::v1::master::Call;
use protocol::v1::scheduler;
use protocol::wire::{Encoding, recordio};

use super::exchange::{self, Exchange};
use super::routes::{Outcome, Route, Router, Served, routes};
use super::{body, maintenance, older, redirect, ui};
use crate::api::rules::{FILES, REGISTRY, ROLES, STATE, WORK};
use crate::api::{ApiError, Events, MasterApi, Operated, Receipt, Rule, Subscription};
use crate::client::STREAM_ID_HEADER;

const SCHEDULE: Rule = Rule::PerObject(&[Action::GetMaintenanceSchedule, Action::UpdateMaintenanceSchedule]);

pub fn router(api: MasterApi) -> Router<MasterApi> {
    Router::new(api)
}

impl Served for MasterApi {
    const PROCESS: &str = "master";

    fn detour(&self, route: &str, target: &str) -> Option<HttpResponse> {
        redirect::detour(&self.leadership, route, target)
    }

    fn own_routes() -> Vec<Route<Self>> {
        routes! {
            "/" => (ReadOnly, Rule::Anyone, ui::file),
            "/api/v1" => (ReadWrite, Rule::PerCall, operator),
            "/api/v1/scheduler" => (Scheduler, Rule::PerCall, scheduler),
            "/create-volumes" => (ReadWrite, Rule::PerObject(&[Action::CreateVolume]), older::create_volumes),
            "/destroy-volumes" => (ReadWrite, Rule::PerObject(&[Action::DestroyVolume]), older::destroy_volumes),
            "/frameworks" => (ReadOnly, WORK, older::frameworks),
            "/machine/down" => (ReadWrite, Rule::Needs(Action::StartMaintenance), maintenance::down),
            "/machine/up" => (ReadWrite, Rule::Needs(Action::StopMaintenance), maintenance::up),
            "/maintenance/schedule" => (ReadWrite, SCHEDULE, maintenance::schedule),
            "/maintenance/status" => (ReadOnly, Rule::PerObject(&[Action::GetMaintenanceStatus]), maintenance::status),
            "/mesolith/registry" => (ReadOnly, REGISTRY, registry),
            "/mesolith/relay" => (ReadOnly, FILES, ui::relay),
            "/mesolith/ui" => (ReadOnly, Rule::Anyone, ui::file),
            "/mesolith/view" => (ReadOnly, STATE, ui::view),
            "/mesolith/view/about" => (ReadOnly, Rule::PerObject(&[Action::ViewFlags]), ui::about),
            "/mesolith/view/history" => (ReadOnly, Rule::Endpoint("/metrics/snapshot"), ui::history),
            "/mesolith/view/maintenance" => (ReadOnly, Rule::Needs(Action::GetMaintenanceStatus), ui::maintenance),
            "/mesolith/view/trace" => (ReadOnly, Rule::Endpoint("/mesolith/trace"), ui::task_trace),
            "/mesolith/why" => (ReadOnly, STATE, why),
            "/quota" => (ReadWrite, Rule::PerObject(&[Action::GetQuota, Action::UpdateQuota]), older::quota),
            "/redirect" => (Open, Rule::Anyone, redirect::to_leader),
            "/reserve" => (ReadWrite, Rule::PerObject(&[Action::Reserve, Action::Unreserve]), older::reserve),
            "/roles" => (ReadOnly, ROLES, older::roles),
            "/slaves" => (ReadOnly, ROLES, older::agents),
            "/state" => (ReadOnly, STATE, older::state),
            "/state-summary" => (ReadOnly, STATE, older::summary),
            "/tasks" => (ReadOnly, WORK, older::tasks),
            "/teardown" => (ReadWrite, Rule::PerObject(&[Action::TeardownFramework]), older::teardown),
            "/unreserve" => (ReadWrite, Rule::PerObject(&[Action::Unreserve]), older::unreserve),
            "/weights" => (ReadWrite, Rule::PerObject(&[Action::ViewRole, Action::UpdateWeight]), older::weights),
        }
    }
}

async fn operator(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    let (call, encoding) = (exchange.call::<Call>().await?, exchange.accepted()?);
    if let Some(state) = api.state_in_pieces(&exchange.caller, call.r#type(), encoding).await? {
        return body::large(&exchange, encoding, state).await;
    }
    match api.operate(&exchange.caller, call).await? {
        Operated::Changed(receipt) => Ok(acknowledged(receipt)),
        Operated::Answered(answer) => exchange::reply(encoding, *answer).await,
        Operated::Subscribed(events) => stream(encoding, *events).await,
    }
}

async fn stream(encoding: Encoding, Events { first, rest }: Events) -> Outcome {
    let first = exchange::render(first, move |state| recordio::frame_pieces(state.encode(encoding))).await?;
    let rest = rest.map(move |event| Ok(recordio::frame(&encoding.encode(&event))));
    Ok(HttpResponse::Ok().content_type(encoding.media_type()).streaming(body::one_by_one(first).chain(rest)))
}

/// With no Content-Type, or some clients would try to read the empty body.
pub fn acknowledged(receipt: Receipt) -> HttpResponse {
    if receipt == Receipt::Accepted { HttpResponse::Accepted() } else { HttpResponse::Ok() }.finish()
}

async fn registry(api: &MasterApi, exchange: Exchange) -> Outcome {
    exchange::json(api.registry(&exchange.caller).await?).await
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
    let records = link.into_stream().map(move |notice| Ok::<_, Infallible>(recordio::frame(&notice.encode(encoding))));
    Ok(HttpResponse::Ok()
        .insert_header((STREAM_ID_HEADER, stream_id))
        .content_type(encoding.media_type())
        .streaming(records))
}

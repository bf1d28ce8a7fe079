//! The master's endpoints from before the v1 API. One that changes something is turned into the call that does the same.

use actix_web::HttpResponse;
use actix_web::http::Method;
use protocol::v1::master::call::{self, Type};
use protocol::v1::master::{Call, Response};
use protocol::v1::quota::QuotaRequest;
use protocol::wire::{Encoding, Shaped, WireError, from_json_value};
use protocol::{AgentId, FrameworkId, v1};
use serde::Deserialize;

use super::body::document;
use super::exchange::{self, Exchange, HttpError};
use super::master::acknowledged;
use super::routes::{Outcome, below};
use crate::api::{Answer, ApiError, MasterApi, Operated, master_state, role_views};

pub async fn state(api: &MasterApi, exchange: Exchange) -> Outcome {
    let (master, settings) = (api.identity().await?, api.settings.clone());
    let sight = api.sight(&exchange.caller).await?;
    document(&exchange, sight, move |json, sight| master_state::state(json, sight, &master, &settings)).await
}

pub async fn summary(api: &MasterApi, exchange: Exchange) -> Outcome {
    let (master, settings) = (api.identity().await?, api.settings.clone());
    let sight = api.sight(&exchange.caller).await?;
    document(&exchange, sight, move |json, sight| master_state::summary(json, sight, &master, &settings)).await
}

pub async fn agents(api: &MasterApi, exchange: Exchange) -> Outcome {
    let (chosen, sight) = (exchange.query()?, api.sight(&exchange.caller).await?);
    document(&exchange, sight, move |json, sight| master_state::agents(json, sight, &chosen)).await
}

pub async fn frameworks(api: &MasterApi, exchange: Exchange) -> Outcome {
    let (chosen, sight) = (exchange.query()?, api.sight(&exchange.caller).await?);
    document(&exchange, sight, move |json, sight| master_state::frameworks(json, sight, &chosen)).await
}

pub async fn tasks(api: &MasterApi, exchange: Exchange) -> Outcome {
    let (chosen, sight) = (exchange.query()?, api.sight(&exchange.caller).await?);
    document(&exchange, sight, move |json, sight| master_state::tasks(json, sight, &chosen)).await
}

pub async fn roles(api: &MasterApi, exchange: Exchange) -> Outcome {
    document(&exchange, api.sight(&exchange.caller).await?, role_views::older_roles).await
}

pub async fn weights(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    match *exchange.method() {
        Method::GET => {
            let weights = api.view(&exchange.caller, |sight| Ok(role_views::weights(sight))).await?;
            document(&exchange, weights, |json, all| json.list(all, |json, it| json.raw(&Encoding::Json.encode(it))))
                .await
        }
        Method::PUT => {
            let body = exchange.older_body().await?;
            let update_weights = Some(call::UpdateWeights { weight_infos: exchange.older_json(body, list).await? });
            change(api, &exchange, Call { update_weights, ..call_of(Type::UpdateWeights) }).await
        }
        _ => Err(HttpError::Method("GET, PUT")),
    }
}

#[expect(deprecated, reason = "these are the calls that this endpoint makes")]
pub async fn quota(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    match *exchange.method() {
        Method::GET => {
            exchange::reply(Encoding::Json, api.view(&exchange.caller, |it| Ok(role_views::quotas(it))).await?).await
        }
        Method::POST => {
            let body = exchange.older_body().await?;
            let quota_request: QuotaRequest = exchange.older_json(body, |body| Encoding::Json.decode(body)).await?;
            change(
                api,
                &exchange,
                Call { set_quota: Some(call::SetQuota { quota_request }), ..call_of(Type::SetQuota) },
            )
            .await
        }
        Method::DELETE => {
            let role = below(exchange.path(), "/quota").unwrap_or_default().trim_start_matches('/');
            let role = percent_encoding::percent_decode_str(role).decode_utf8_lossy().into_owned();
            change(
                api,
                &exchange,
                Call { remove_quota: Some(call::RemoveQuota { role }), ..call_of(Type::RemoveQuota) },
            )
            .await
        }
        _ => Err(HttpError::Method("GET, POST, DELETE")),
    }
}

pub async fn teardown(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Form {
        framework_id: FrameworkId,
    }
    let teardown = Some(call::Teardown { framework_id: exchange.form::<Form>().await?.framework_id });
    change(api, &exchange, Call { teardown, ..call_of(Type::Teardown) }).await
}

/// Each list is JSON.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourcesForm {
    slave_id: AgentId,
    resources: Option<String>,
    source: Option<String>,
    volumes: Option<String>,
}

pub async fn reserve(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    let ResourcesForm { slave_id: agent_id, resources, source, .. } = exchange.form().await?;
    let resources = listed(&mut exchange, resources, "resources").await?;
    let source = exchange.older_json(source.unwrap_or("[]".to_owned()), list).await?;
    let reserve_resources = Some(call::ReserveResources { agent_id, resources, source });
    change(api, &exchange, Call { reserve_resources, ..call_of(Type::ReserveResources) }).await
}

pub async fn unreserve(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    let ResourcesForm { slave_id: agent_id, resources, .. } = exchange.form().await?;
    let unreserve_resources =
        Some(call::UnreserveResources { agent_id, resources: listed(&mut exchange, resources, "resources").await? });
    change(api, &exchange, Call { unreserve_resources, ..call_of(Type::UnreserveResources) }).await
}

pub async fn create_volumes(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    let ResourcesForm { slave_id: agent_id, volumes, .. } = exchange.form().await?;
    let create_volumes =
        Some(call::CreateVolumes { agent_id, volumes: listed(&mut exchange, volumes, "volumes").await? });
    change(api, &exchange, Call { create_volumes, ..call_of(Type::CreateVolumes) }).await
}

pub async fn destroy_volumes(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    let ResourcesForm { slave_id: agent_id, volumes, .. } = exchange.form().await?;
    let destroy_volumes =
        Some(call::DestroyVolumes { agent_id, volumes: listed(&mut exchange, volumes, "volumes").await? });
    change(api, &exchange, Call { destroy_volumes, ..call_of(Type::DestroyVolumes) }).await
}

async fn listed(
    exchange: &mut Exchange,
    field: Option<String>,
    name: &'static str,
) -> Result<Vec<v1::Resource>, HttpError> {
    exchange.older_json(field.ok_or(ApiError::Missing(name))?, list).await
}

fn list<M: Shaped>(json: &[u8]) -> Result<Vec<M>, WireError> {
    serde_json::from_slice::<Vec<_>>(json)?.iter().map(from_json_value).collect()
}

pub fn call_of(kind: Type) -> Call {
    Call { r#type: Some(kind.into()), ..Call::default() }
}

/// Makes a call that only asks, and has no arguments.
pub async fn ask(api: &MasterApi, exchange: &Exchange, kind: Type) -> Result<Answer<Response>, ApiError> {
    Ok(match api.operate(&exchange.caller, call_of(kind)).await? {
        Operated::Answered(answer) => *answer,
        Operated::Changed(_) | Operated::Subscribed(_) => Answer::Ready(Response::default()),
    })
}

pub async fn change(api: &MasterApi, exchange: &Exchange, call: Call) -> Outcome {
    match api.operate(&exchange.caller, call).await? {
        Operated::Changed(receipt) => Ok(acknowledged(receipt)),
        Operated::Answered(_) | Operated::Subscribed(_) => Ok(HttpResponse::Ok().finish()),
    }
}

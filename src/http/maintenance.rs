//! The older endpoints for maintenance. Each is a call of the operator API in another dress.

use actix_web::http::Method;
use protocol::v1::master::call::{self, Type};
use protocol::v1::master::{Call, Response};
use protocol::wire::{Encoding, Shaped, WireError, from_json_value, to_json_value};
use serde_json::{Value, json};

use super::exchange::{self, Exchange, HttpError};
use super::older::{ask, call_of, change};
use super::routes::Outcome;
use crate::api::{Answer, MasterApi};

pub async fn schedule(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    if exchange.method() == Method::GET {
        let part = |reply: Response| reply.get_maintenance_schedule.unwrap_or_default().schedule;
        return show(api, &exchange, Type::GetMaintenanceSchedule, part).await;
    }
    let schedule = posted(&mut exchange, |body| Encoding::Json.decode(body)).await?;
    let update_maintenance_schedule = Some(call::UpdateMaintenanceSchedule { schedule });
    change(api, &exchange, Call { update_maintenance_schedule, ..call_of(Type::UpdateMaintenanceSchedule) }).await
}

pub async fn status(api: &MasterApi, exchange: Exchange) -> Outcome {
    show(api, &exchange, Type::GetMaintenanceStatus, |reply| reply.get_maintenance_status.unwrap_or_default().status)
        .await
}

pub async fn down(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    let call = posted(&mut exchange, |body| about_machines("START_MAINTENANCE", body)).await?;
    change(api, &exchange, call).await
}

pub async fn up(api: &MasterApi, mut exchange: Exchange) -> Outcome {
    let call = posted(&mut exchange, |body| about_machines("STOP_MAINTENANCE", body)).await?;
    change(api, &exchange, call).await
}

fn about_machines(kind: &str, list: &[u8]) -> Result<Call, WireError> {
    let mut call = json!({"type": kind});
    call[kind.to_lowercase()]["machines"] = Value::Array(serde_json::from_slice(list)?);
    from_json_value(&call)
}

/// The body is JSON whatever its Content-Type says.
async fn posted<T: Send + 'static>(
    exchange: &mut Exchange,
    read: fn(&[u8]) -> Result<T, WireError>,
) -> Result<T, HttpError> {
    let body = exchange.older_body().await?;
    exchange.require_post()?;
    exchange.older_json(body, read).await
}

async fn show<M: Shaped + 'static>(
    api: &MasterApi,
    exchange: &Exchange,
    kind: Type,
    part: fn(Response) -> M,
) -> Outcome {
    let answer = ask(api, exchange, kind).await?;
    exchange::json(Answer::work(move || Ok(to_json_value(&part(answer.finish()?))))).await
}

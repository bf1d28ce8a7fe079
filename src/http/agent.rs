//! An agent's routes.

use actix_web::HttpResponse;
use protocol::authorization::Action;
use protocol::v1::agent::response::get_containers::Container;
use protocol::v1::executor;
use protocol::wire::to_json_value;
use protocol::{ExecutorId, FrameworkId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::body;
use super::exchange::{self, Exchange};
use super::routes::{Outcome, Route, Router, Served, routes};
use crate::api::rules::{FILES, STATE};
use crate::api::{AgentApi, Answer, Rule, agent_state};

pub fn router(api: AgentApi) -> Router<AgentApi> {
    Router::new(api)
}

impl Served for AgentApi {
    const PROCESS: &str = "slave(1)";

    fn own_routes() -> Vec<Route<Self>> {
        routes! {
            "/api/v1" => (ReadWrite, Rule::PerCall, super::containers::operator),
            "/api/v1/executor" => (Executor, Rule::PerCall, executor),
            "/containers" => (ReadOnly, Rule::Endpoint("/containers"), containers),
            "/mesolith/leaks" => (ReadOnly, Rule::Endpoint("/mesolith/leaks"), leaks),
            "/mesolith/leaks/retry" => (ReadWrite, Rule::Needs(Action::RemoveStandalone), retry_leaks),
            "/mesolith/log" => (ReadOnly, FILES, super::containers::log),
            "/mesolith/pulls" => (ReadOnly, Rule::Endpoint("/mesolith/pulls"), pulls),
            "/monitor/statistics" => (ReadOnly, Rule::Endpoint("/monitor/statistics"), containers),
            "/state" => (ReadOnly, STATE, state),
        }
    }
}

async fn executor(api: &AgentApi, mut exchange: Exchange) -> Outcome {
    let call: executor::Call = exchange.call().await?;
    if call.r#type() != executor::call::Type::Subscribe {
        api.execute(&exchange.caller, call).await?;
        return Ok(HttpResponse::Accepted().finish());
    }
    let encoding = exchange.accepted()?;
    Ok(exchange::records(HttpResponse::Ok(), encoding, api.subscribe_executor(&exchange.caller, call).await?))
}

async fn state(api: &AgentApi, exchange: Exchange) -> Outcome {
    let (sight, settings) = (api.sight(&exchange.caller).await?, api.settings.clone());
    body::document(&exchange, sight, move |json, sight| agent_state::state(json, sight, &settings)).await
}

async fn pulls(api: &AgentApi, exchange: Exchange) -> Outcome {
    exchange::json(Answer::Ready(api.pulls(&exchange.caller)?)).await
}

async fn leaks(api: &AgentApi, exchange: Exchange) -> Outcome {
    exchange::json(Answer::Ready(api.leaks(&exchange.caller).await?)).await
}

async fn retry_leaks(api: &AgentApi, exchange: Exchange) -> Outcome {
    #[derive(Deserialize)]
    struct Query {
        container: Option<protocol::ContainerId>,
    }
    exchange.require_post()?;
    exchange::json(Answer::Ready(api.retry_leaks(&exchange.caller, exchange.query::<Query>()?.container).await?)).await
}

async fn containers(api: &AgentApi, exchange: Exchange) -> Outcome {
    #[derive(Deserialize)]
    struct Query {
        container_id: Option<String>,
        framework_id: Option<FrameworkId>,
        executor_id: Option<ExecutorId>,
    }
    let Query { container_id, framework_id, executor_id } = exchange.query()?;
    let mut containers = api.containers(&exchange.caller).await?;
    containers.retain(|it| {
        container_id.as_ref().is_none_or(|id| *id == it.container_id.value)
            && (framework_id.is_none() || framework_id == it.framework_id)
            && (executor_id.is_none() || executor_id == it.executor_id)
    });
    let describe = |container: Container| {
        json!({
            "container_id": container.container_id.value,
            "executor_id": container.executor_id,
            "executor_name": container.executor_name,
            "framework_id": container.framework_id,
            "source": container.executor_id,
            "statistics": to_json_value(&container.resource_statistics.unwrap_or_default()),
            "status": to_json_value(&container.container_status.unwrap_or_default()),
        })
    };
    exchange::json(Answer::work(move || Ok(containers.into_iter().map(describe).collect::<Value>()))).await
}

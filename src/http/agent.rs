//! An agent's routes.

use std::io::Read;
use std::path::Path;

use actix_web::http::header::{self, ContentDisposition};
use actix_web::{HttpResponse, mime};
use bytes::Bytes;
use futures::stream;
use protocol::v1::agent::response::get_containers::Container;
use protocol::v1::{FileInfo, executor};
use protocol::wire::to_json_value;
use serde::Deserialize;
use serde_json::{Value, json};

use super::exchange::{self, Exchange};
use super::routes::{Handler, Outcome, Router, routes};
use super::system;
use crate::api::{AgentApi, Answer, ApiError};

const DOWNLOAD_CHUNK: u64 = 256 << 10;

pub fn router(api: AgentApi) -> Router<AgentApi> {
    let routes: &[(_, Handler<_>)] = routes! {
        "/__processes__" => system::processes,
        "/api/v1" => super::containers::operator,
        "/api/v1/executor" => executor,
        "/containers" => containers,
        "/files/browse" => browse,
        "/files/download" => download,
        "/files/read" => read,
        "/health" => system::health,
        "/mesolith/actors" => system::actors,
        "/mesolith/leaks" => leaks,
        "/mesolith/leaks/retry" => retry_leaks,
        "/mesolith/log" => super::containers::log,
        "/mesolith/pulls" => pulls,
        "/mesolith/trace" => system::trace,
        "/metrics/snapshot" => metrics,
        "/monitor/statistics" => containers,
        "/state" => state,
        "/version" => system::version,
    };
    Router { api, process: "/slave(1)", routes }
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
    exchange::json(api.state(&exchange.caller).await?).await
}

async fn pulls(api: &AgentApi, exchange: Exchange) -> Outcome {
    exchange::json(Answer::Ready(api.pulls(&exchange.caller)?)).await
}

async fn metrics(api: &AgentApi, exchange: Exchange) -> Outcome {
    system::metrics(api.metrics(&exchange.caller).await?).await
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
    let containers = api.containers(&exchange.caller).await?;
    exchange::json(Answer::work(move || Ok(containers.into_iter().map(describe).collect::<Value>()))).await
}

#[derive(Deserialize)]
struct FileQuery {
    path: String,
    /// -1, like none, asks only for the size.
    offset: Option<i64>,
    length: Option<i64>,
}

async fn read(api: &AgentApi, exchange: Exchange) -> Outcome {
    let FileQuery { path, offset, length } = exchange.query()?;
    if [offset, length].into_iter().flatten().any(|number| number < -1) {
        return Err(ApiError::invalid("'offset' and 'length' must not be less than -1").into());
    }
    let [offset, length] = [offset, length].map(|number| number.and_then(|number| u64::try_from(number).ok()));
    let file = api.file(&exchange.caller, &path).await?;
    exchange::json(Answer::work(move || {
        let read = file.read(offset.unwrap_or(u64::MAX), length)?;
        Ok(json!({"data": String::from_utf8_lossy(&read.data), "offset": offset.unwrap_or(u64::MAX).min(read.size)}))
    }))
    .await
}

async fn browse(api: &AgentApi, exchange: Exchange) -> Outcome {
    let describe = |file: FileInfo| {
        let mtime = file.mtime.map(|time| (time.nanoseconds / 1_000_000_000) as f64);
        let mode = mode_text(file.mode());
        json!({"path": file.path, "nlink": file.nlink, "size": file.size, "mtime": mtime, "mode": mode, "uid": file.uid, "gid": file.gid})
    };
    let folder = api.file(&exchange.caller, &exchange.query::<FileQuery>()?.path).await?;
    exchange::json(Answer::work(move || Ok(folder.list()?.into_iter().map(describe).collect::<Value>()))).await
}

/// As `ls -l` writes it.
fn mode_text(mode: u32) -> String {
    let kind = "?pc?d?b?-?l?s???".chars().nth((mode >> 12 & 0xf) as usize);
    let rights = "rwxrwxrwx".chars().enumerate().map(|(at, right)| if mode & (0o400 >> at) == 0 { '-' } else { right });
    kind.into_iter().chain(rights).collect()
}

/// Always as an attachment: a task's file must never be shown as one of our pages.
async fn download(api: &AgentApi, exchange: Exchange) -> Outcome {
    let path = exchange.query::<FileQuery>()?.path;
    let file = api.file(&exchange.caller, &path).await?;
    let chunks = stream::try_unfold(process::blocking(move || file.open()).await?, |file| {
        process::blocking(move || {
            let mut chunk = Vec::new();
            (&file)
                .take(DOWNLOAD_CHUNK)
                .read_to_end(&mut chunk)
                .map(|length| (length > 0).then(|| (Bytes::from(chunk), file)))
        })
    });
    let name = Path::new(&path)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|c: char| !c.is_ascii_graphic(), "_");
    let mut response = HttpResponse::Ok();
    response.content_type(mime::APPLICATION_OCTET_STREAM).insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    Ok(response.insert_header(ContentDisposition::attachment(name)).streaming(chunks))
}

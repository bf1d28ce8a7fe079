//! The agent's `/api/v1`, whose calls about containers can stream both ways, and its route for following logs.

use actix_web::http::header;
use actix_web::{HttpResponse, mime};
use futures::TryStreamExt;
use protocol::v1::agent::{Call, call::Type};
use protocol::wire::recordio;
use serde::Deserialize;

use super::exchange::{self, Exchange, HttpError};
use super::routes::Outcome;
use crate::api::{AgentApi, Answer, Daemon, Handled, logs};

pub async fn operator(api: &AgentApi, mut exchange: Exchange) -> Outcome {
    if exchange.is_streamed() {
        return input(api, exchange).await;
    }
    let call: Call = exchange.call().await?;
    if call.r#type() == Type::AttachContainerInput || exchange.header(recordio::CONTENT_TYPE_HEADER).is_some() {
        return Err(HttpError::StreamedCall);
    }
    let is_for_output = matches!(call.r#type(), Type::AttachContainerOutput | Type::LaunchNestedContainerSession);
    let (encoding, is_recordio) =
        if is_for_output { exchange.accepted_for_stream()? } else { (exchange.accepted()?, false) };
    match api.operate_container(&exchange.caller, call).await? {
        Handled::Passed(call) => exchange::reply(encoding, api.operate(&exchange.caller, *call).await?).await,
        Handled::Answered(response) => exchange::reply(encoding, Answer::Ready(*response)).await,
        Handled::Done => Ok(HttpResponse::Ok().finish()),
        Handled::Already => Ok(HttpResponse::Accepted().finish()),
        Handled::Output(records) => {
            let mut response = HttpResponse::Ok();
            if is_recordio {
                response.insert_header((recordio::CONTENT_TYPE_HEADER, encoding.media_type()));
            }
            response.content_type(if is_recordio { recordio::MEDIA_TYPE } else { encoding.media_type() });
            Ok(response.streaming(records.map_ok(move |record| recordio::frame(&encoding.encode(&record)))))
        }
    }
}

async fn input(api: &AgentApi, mut exchange: Exchange) -> Outcome {
    let (first, rest) = exchange.calls::<Call>().await?;
    if first.r#type() != Type::AttachContainerInput {
        return Err(HttpError::StreamedCall);
    }
    api.attach_input(&exchange.caller, first, rest).await?;
    Ok(HttpResponse::Ok().finish())
}

#[derive(Deserialize)]
struct LogQuery {
    path: String,
    cursor: Option<String>,
    /// With no cursor, how many bytes before the end to start.
    tail: Option<u64>,
}

pub async fn log(api: &AgentApi, exchange: Exchange) -> Outcome {
    let LogQuery { path, cursor, tail } = exchange.query()?;
    let newest = api.file(&exchange.caller, &path).await?;
    let open = move |age| newest.rotated(age).open();
    let read = move || match (cursor, tail) {
        (None, Some(bytes)) => logs::read_tail(open, bytes),
        (cursor, _) => logs::read(open, cursor.as_deref()),
    };
    let piece = process::blocking(read).await?;
    let mut response = HttpResponse::Ok();
    response.content_type(mime::APPLICATION_OCTET_STREAM).insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    for (name, is_so) in [(logs::END_HEADER, piece.is_at_end), (logs::GAP_HEADER, piece.follows_gap)] {
        if is_so {
            response.insert_header((name, "1"));
        }
    }
    Ok(response.insert_header((logs::CURSOR_HEADER, piece.cursor)).body(piece.data))
}

//! The agent's `/api/v1`, whose calls about containers can stream both ways, and its route for following logs.

use actix_web::{HttpResponse, mime};
use futures::TryStreamExt;
use protocol::v1::agent::{Call, call::Type};
use protocol::wire::recordio;
use serde::Deserialize;

use super::exchange::{self, Exchange, HttpError};
use super::routes::Outcome;
use crate::api::{AgentApi, Handled, logs};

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
    match api.operate(&exchange.caller, call).await? {
        Handled::Answered(answer) => exchange::reply(encoding, *answer).await,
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
    let answer = api.log(&exchange.caller, &path, cursor, tail).await?;
    let piece = process::blocking(|| answer.finish()).await?;
    let mut response = HttpResponse::Ok();
    response.content_type(mime::APPLICATION_OCTET_STREAM);
    for (name, is_so) in [(logs::END_HEADER, piece.is_at_end), (logs::GAP_HEADER, piece.follows_gap)] {
        if is_so {
            response.insert_header((name, "1"));
        }
    }
    Ok(response.insert_header((logs::CURSOR_HEADER, piece.cursor)).body(piece.data))
}

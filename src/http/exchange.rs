//! One request: its method, encodings and body, and the ways to answer it.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use actix_web::http::header::{self, Quality, QualityItem};
use actix_web::http::{Method, StatusCode};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, mime, web};
use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use process::time;
use protocol::authorization::Caller;
use protocol::v1;
use protocol::wire::{Encoding, Shaped, WireError, recordio};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::io::StreamReader;

use super::allowance::{Allowance, Exhausted};
use super::routes::Outcome;
use crate::api::{Answer, ApiError};

/// The largest request body, in bytes.
pub const MAX_BODY: usize = 64 << 20;
/// The most memory that a call may take once it is read.
pub const MAX_WEIGHT: usize = 256 << 20;
const MAX_OLDER_BODY: usize = 4 << 20;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// A body larger than this is parsed off the actors' thread.
const LARGE_BODY: usize = 256 << 10;
const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Protobuf];

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the call could not be read: {0}")]
    Unreadable(#[from] WireError),
    #[error("the method must be POST")]
    NotPost,
    #[error("the method must be one of {0}")]
    Method(&'static str),
    #[error("'{0}' must be application/json or application/x-protobuf")]
    ContentType(&'static str),
    #[error("ATTACH_CONTAINER_INPUT, and no other call, is sent as application/recordio with a 'Message-Content-Type'")]
    StreamedCall,
    #[error("'{0}' must allow application/json or application/x-protobuf")]
    NotAcceptable(&'static str),
    #[error("'Message-Accept' needs an 'Accept' that allows only application/recordio")]
    StrayMessageAccept,
    #[error("the body is larger than 64 MiB")]
    TooLarge,
    #[error("the call has so many parts that it would take more than 256 MiB of memory; split it")]
    TooHeavy,
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
    #[error("the body is larger than 4 MiB, which only /api/v1 takes")]
    TooLargeHere,
    #[error("the body did not arrive: {0}")]
    Slow(#[from] time::TimedOut),
}

impl HttpError {
    pub fn into_response(self) -> HttpResponse {
        let mut response = HttpResponse::build(match &self {
            Self::Api(error) => StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            Self::Unreadable(_) => StatusCode::BAD_REQUEST,
            Self::NotPost | Self::Method(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::ContentType(_) | Self::StreamedCall => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::NotAcceptable(_) | Self::StrayMessageAccept => StatusCode::NOT_ACCEPTABLE,
            Self::TooLarge | Self::TooHeavy | Self::TooLargeHere => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Exhausted(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Slow(_) => StatusCode::REQUEST_TIMEOUT,
        });
        match self {
            Self::NotPost => _ = response.insert_header((header::ALLOW, "POST")),
            Self::Method(allowed) => _ = response.insert_header((header::ALLOW, allowed)),
            _ => {}
        }
        response
            .content_type(mime::TEXT_PLAIN_UTF_8)
            .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
            .body(self.to_string())
    }
}

pub struct Exchange {
    request: HttpRequest,
    path: String,
    payload: Option<web::Payload>,
    allowance: Allowance,
    pub caller: Caller,
}

impl Exchange {
    pub fn new(request: HttpRequest, payload: web::Payload, path: String) -> Self {
        Self { request, path, payload: Some(payload), allowance: Allowance::default(), caller: Caller::default() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
    }

    pub fn request(&self) -> &HttpRequest {
        &self.request
    }

    pub fn method(&self) -> &Method {
        self.request.method()
    }

    /// Without the name of Mesos's process, and without doubled or trailing slashes.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The path and the query, as they were sent.
    pub fn target(&self) -> &str {
        self.request.uri().path_and_query().map_or("/", |target| target.as_str())
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        web::Query::from_query(self.request.query_string()).map(web::Query::into_inner).map_err(ApiError::invalid)
    }

    /// For a route that changes something and takes no body.
    pub fn require_post(&self) -> Result<(), HttpError> {
        if self.request.method() == Method::POST { Ok(()) } else { Err(HttpError::NotPost) }
    }

    /// Reads the call that was posted.
    pub async fn call<M: Shaped + 'static>(&mut self) -> Result<M, HttpError> {
        // Before any refusal, or a client that is still sending would see a reset instead of our answer.
        let body = self.body().await?;
        if self.request.method() != Method::POST {
            return Err(HttpError::NotPost);
        }
        let encoding = self.encoding_in("Content-Type")?;
        self.parse(body, move |body| encoding.weigh::<M>(body), move |body| encoding.decode(body)).await
    }

    /// Has `read` parse JSON that came in an older endpoint's body.
    pub async fn older_json<T: Send + 'static>(
        &mut self,
        text: impl Into<Bytes>,
        read: fn(&[u8]) -> Result<T, WireError>,
    ) -> Result<T, HttpError> {
        // JSON weighs the same, whichever message it is.
        self.parse(text.into(), |text| Encoding::Json.weigh::<v1::Label>(text), read).await
    }

    async fn parse<T: Send + 'static>(
        &mut self,
        body: Bytes,
        weigh: impl FnOnce(&[u8]) -> usize + Send + 'static,
        read: impl FnOnce(&[u8]) -> Result<T, WireError> + Send + 'static,
    ) -> Result<T, HttpError> {
        let weight = examine(body.clone(), weigh).await;
        make_room(&mut self.allowance, weight)?;
        // A client that hangs up ends this future but not the work, so the allowance goes with the work.
        let allowance = std::mem::take(&mut self.allowance);
        let (outcome, allowance) = examine(body, move |body| (read(body), allowance)).await;
        self.allowance = allowance;
        Ok(outcome?)
    }

    /// The body of a request to one of the older endpoints, none of which has a use for a large one.
    pub async fn older_body(&mut self) -> Result<Bytes, HttpError> {
        let body = self.body().await?;
        // It is often a file that someone has saved.
        let text = body.slice_ref(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body));
        if text.len() > MAX_OLDER_BODY { Err(HttpError::TooLargeHere) } else { Ok(text) }
    }

    /// Reads the form that was posted, whatever its Content-Type.
    pub async fn form<T: DeserializeOwned>(&mut self) -> Result<T, HttpError> {
        let body = self.older_body().await?;
        self.require_post()?;
        Ok(web::Query::<T>::from_query(&String::from_utf8_lossy(&body)).map_err(ApiError::invalid)?.into_inner())
    }

    /// Before a refusal, or a client that is still sending would see a reset instead of our answer.
    pub async fn discard_body(&mut self) {
        let mut chunks = stream::iter(self.payload.take()).flatten();
        let discard = async {
            let mut seen = 0;
            while seen <= MAX_BODY
                && let Some(Ok(chunk)) = chunks.next().await
            {
                seen += chunk.len();
            }
        };
        let _ = time::within(DISCARD_TIMEOUT, discard).await;
    }

    fn encoding_in(&self, name: &'static str) -> Result<Encoding, HttpError> {
        let media_type = self.media_type_in(name).ok_or(ApiError::Missing(name))?;
        ENCODINGS
            .into_iter()
            .find(|each| media_type.eq_ignore_ascii_case(each.media_type()))
            .ok_or(HttpError::ContentType(name))
    }

    fn media_type_in(&self, name: &str) -> Option<&str> {
        self.header(name)?.split(';').next().map(str::trim)
    }

    /// Whether a RecordIO stream of calls is being posted.
    pub fn is_streamed(&self) -> bool {
        let media_type = self.media_type_in("Content-Type").unwrap_or_default();
        self.request.method() == Method::POST && media_type.eq_ignore_ascii_case(recordio::MEDIA_TYPE)
    }

    /// The first of the calls that are being posted, and the others as they come.
    pub async fn calls<M: Shaped + 'static>(
        &mut self,
    ) -> Result<(M, impl Stream<Item = Result<M, ApiError>> + use<M>), HttpError> {
        let encoding = self.encoding_in(recordio::CONTENT_TYPE_HEADER)?;
        let bytes = stream::iter(self.payload.take()).flatten().map_err(|error| io::Error::other(error.to_string()));
        let records = PostedRecords { encoding, weigh: Encoding::weigh::<M>, allowance: Allowance::default() };
        let mut calls = FramedRead::new(StreamReader::new(bytes), records)
            .map(move |record| encoding.decode(&record.map_err(ApiError::invalid)?).map_err(ApiError::invalid));
        let first = time::within(BODY_TIMEOUT, calls.try_next()).await??;
        Ok((first.ok_or_else(|| ApiError::invalid("the body has no record"))?, calls))
    }

    pub async fn body(&mut self) -> Result<Bytes, HttpError> {
        if self
            .header("Content-Length")
            .and_then(|length| length.parse::<usize>().ok())
            .is_some_and(|length| length > MAX_BODY)
        {
            return Err(HttpError::TooLarge);
        }
        let Some(mut payload) = self.payload.take() else { return Ok(Bytes::new()) };
        let receive = async {
            let mut body = Vec::new();
            while let Some(chunk) = payload.try_next().await.map_err(|error| ApiError::invalid(error.to_string()))? {
                if body.len() + chunk.len() > MAX_BODY {
                    return Err(HttpError::TooLarge);
                }
                self.allowance.grow(chunk.len())?;
                body.extend_from_slice(&chunk);
            }
            Ok(body.into())
        };
        time::within(BODY_TIMEOUT, receive).await?
    }

    /// The encoding to answer in. JSON wins a tie.
    pub fn accepted(&self) -> Result<Encoding, HttpError> {
        if self.header("Message-Accept").is_some() {
            return Err(HttpError::StrayMessageAccept);
        }
        self.accepted_in("Accept")
    }

    /// The encoding of a stream's records, and whether the stream is to be called application/recordio.
    pub fn accepted_for_stream(&self) -> Result<(Encoding, bool), HttpError> {
        if self.accepted_in("Accept").is_err() && self.allows("Accept", recordio::MEDIA_TYPE) {
            return Ok((self.accepted_in("Message-Accept")?, true));
        }
        Ok((self.accepted()?, false))
    }

    fn accepted_in(&self, name: &'static str) -> Result<Encoding, HttpError> {
        ENCODINGS.into_iter().find(|each| self.allows(name, each.media_type())).ok_or(HttpError::NotAcceptable(name))
    }

    fn allows(&self, name: &str, media_type: &str) -> bool {
        let ranges = header::from_comma_delimited::<_, QualityItem<mime::Mime>>(self.request.headers().get_all(name));
        let Ok(ranges) = ranges else { return false };
        let most_specific = [media_type, "application/*", "*/*"]
            .into_iter()
            .find_map(|wanted| ranges.iter().find(|range| range.item.essence_str() == wanted));
        most_specific.map_or(self.header(name).is_none_or(str::is_empty), |range| range.quality > Quality::ZERO)
    }
}

fn make_room(allowance: &mut Allowance, weight: usize) -> Result<(), HttpError> {
    if weight > MAX_WEIGHT { Err(HttpError::TooHeavy) } else { Ok(allowance.grow(weight)?) }
}

/// Holds each record of a request to the limits of a whole body.
struct PostedRecords {
    encoding: Encoding,
    weigh: fn(Encoding, &[u8]) -> usize,
    allowance: Allowance,
}

impl Decoder for PostedRecords {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let refuse = |error: HttpError| io::Error::other(error.to_string());
        if buffer.len() > MAX_BODY {
            return Err(refuse(HttpError::TooLarge));
        }
        self.allowance = Allowance::default();
        self.allowance.grow(buffer.len()).map_err(io::Error::other)?;
        let Some(record) = recordio::Decoder.decode(buffer)? else { return Ok(None) };
        make_room(&mut self.allowance, (self.weigh)(self.encoding, &record)).map_err(refuse)?;
        Ok(Some(record))
    }
}

pub async fn examine<T: Send + 'static>(body: Bytes, read: impl FnOnce(&[u8]) -> T + Send + 'static) -> T {
    if body.len() > LARGE_BODY { process::blocking(move || read(&body)).await } else { read(&body) }
}

/// Finishes an answer and turns it into bytes, both off the actors' thread if there is work to it.
pub async fn render<T: Send + 'static, B: Send + 'static>(
    answer: Answer<T>,
    write: impl FnOnce(T) -> B + Send + 'static,
) -> Result<B, ApiError> {
    super::body::check_room(&answer)?;
    match answer {
        Answer::Ready(value) => Ok(write(value)),
        work @ Answer::Work(..) => process::blocking(move || work.map(write).finish()).await,
    }
}

pub async fn reply<M: Shaped + 'static>(encoding: Encoding, answer: Answer<M>) -> Outcome {
    Ok(HttpResponse::Ok()
        .content_type(encoding.media_type())
        .body(render(answer, move |reply| encoding.encode(&reply)).await?))
}

pub async fn json<T: Serialize + Send + 'static>(answer: Answer<T>) -> Outcome {
    let write = |value| serde_json::to_vec(&value).expect("our views have only strings for keys");
    Ok(HttpResponse::Ok().content_type(mime::APPLICATION_JSON).body(render(answer, write).await?))
}

/// A RecordIO stream, with each record in a chunk of its own.
pub fn records<M: Shaped>(
    mut response: HttpResponseBuilder,
    encoding: Encoding,
    events: impl Stream<Item = M> + 'static,
) -> HttpResponse {
    response
        .content_type(encoding.media_type())
        .streaming(events.map(move |event| Ok::<_, Infallible>(recordio::frame(&encoding.encode(&event)))))
}

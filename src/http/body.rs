//! Bodies on their way out: compressed on request, and never in a piece so large that it would hold up the actors.

use std::convert::Infallible;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use actix_web::body::{BodySize, MessageBody, SizedStream};
use actix_web::http::header::{self, HeaderValue, Quality, QualityItem};
use actix_web::{HttpRequest, HttpResponse, mime};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::channel::mpsc::{self, UnboundedSender};
use futures::{FutureExt, Stream, StreamExt, stream};
use process::Discarded;
use protocol::wire::{Encoding, Pieces};

use super::exchange::{Exchange, render};
use super::routes::Outcome;
use crate::api::json::{Json, PIECE};
use crate::api::{Answer, ApiError};

/// As in Mesos.
const LEAST_COMPRESSED: u64 = 1024;
const IN_MEMORY: &str = "writing to memory cannot fail";

const MOST_UNSENT: usize = 512 << 20;
static UNSENT: AtomicUsize = AtomicUsize::new(0);

/// Part of a large answer. It counts as unsent for as long as it is kept.
struct Unsent(Bytes);

impl Unsent {
    fn counted(bytes: impl Into<Bytes>) -> Bytes {
        let bytes = bytes.into();
        UNSENT.fetch_add(bytes.len(), Relaxed);
        Bytes::from_owner(Self(bytes))
    }
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        UNSENT.fetch_sub(self.0.len(), Relaxed);
    }
}

/// Clients that ask for the whole cluster and then read slowly must not run the master out of memory.
pub fn check_room<T>(answer: &Answer<T>) -> Result<(), ApiError> {
    if matches!(answer, Answer::Work(_, Some(_))) && UNSENT.load(Relaxed) > MOST_UNSENT {
        return Err(ApiError::Busy("512 MiB of earlier answers are still waiting to be read".into()));
    }
    Ok(())
}

pub fn wants_gzip(request: &HttpRequest) -> bool {
    let codings =
        header::from_comma_delimited::<_, QualityItem<String>>(request.headers().get_all(header::ACCEPT_ENCODING));
    let codings = codings.unwrap_or_default();
    let named = ["gzip", "*"].into_iter().find_map(|name| codings.iter().find(|it| it.item.eq_ignore_ascii_case(name)));
    named.is_some_and(|coding| coding.quality > Quality::ZERO)
}

fn encoder() -> GzEncoder<Vec<u8>> {
    GzEncoder::new(Vec::new(), Compression::fast())
}

fn mark_compressed<B>(response: &mut HttpResponse<B>) {
    response.headers_mut().insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    response.headers_mut().append(header::VARY, HeaderValue::from_static("Accept-Encoding"));
}

/// A stream passes as it is.
pub async fn finish(response: HttpResponse, wants_gzip: bool) -> HttpResponse {
    let BodySize::Sized(size @ LEAST_COMPRESSED..) = response.body().size() else { return response };
    if !wants_gzip && size <= PIECE as u64 {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let mut bytes = match body.try_into_bytes() {
        Ok(bytes) => bytes,
        Err(body) => return head.set_body(body),
    };
    if wants_gzip {
        let compress = move || {
            let mut encoder = encoder();
            encoder.write_all(&bytes).and_then(|()| encoder.finish()).expect(IN_MEMORY)
        };
        bytes = process::blocking(compress).await.into();
        mark_compressed(&mut head);
    }
    head.set_body(SizedStream::new(bytes.len() as u64, in_pieces(bytes))).map_into_boxed_body()
}

pub fn in_pieces(bytes: Bytes) -> impl Stream<Item = Result<Bytes, Infallible>> {
    let bytes = Unsent::counted(bytes);
    let starts = (0..bytes.len()).step_by(PIECE);
    paced(stream::iter(starts.map(move |start| bytes.slice(start..bytes.len().min(start + PIECE)))))
}

/// They count as unsent from now on.
pub fn one_by_one(pieces: Pieces) -> impl Stream<Item = Result<Bytes, Infallible>> {
    paced(stream::iter(Vec::from_iter(pieces.into_iter().map(Unsent::counted))))
}

/// An answer that is made in pieces, and is sent without being joined.
pub async fn large(exchange: &Exchange, encoding: Encoding, answer: Answer<Pieces>) -> Outcome {
    let wants_gzip = wants_gzip(exchange.request());
    let prepare = move |pieces: Pieces| match pieces.len() {
        2.. if wants_gzip => (compress(pieces), true),
        _ => (pieces, false),
    };
    let (mut pieces, is_compressed) = render(answer, prepare).await?;
    let mut head = HttpResponse::Ok();
    head.content_type(encoding.media_type());
    if pieces.len() == 1 && !is_compressed {
        return Ok(head.body(pieces.remove(0)));
    }
    let length = pieces.iter().map(|piece| piece.len() as u64).sum();
    let mut response = head.body(SizedStream::new(length, one_by_one(pieces)));
    if is_compressed {
        mark_compressed(&mut response);
    }
    Ok(response)
}

fn compress(pieces: Pieces) -> Pieces {
    let (mut gzip, mut compressed) = (encoder(), Pieces::new());
    for piece in pieces {
        gzip.write_all(&piece).expect(IN_MEMORY);
        compressed.push(std::mem::take(gzip.get_mut()));
    }
    compressed.push(gzip.finish().expect(IN_MEMORY));
    compressed.retain(|piece| !piece.is_empty());
    compressed
}

/// Lets all else on the actors' thread have its turn before each piece.
fn paced(pieces: impl Stream<Item = Bytes>) -> impl Stream<Item = Result<Bytes, Infallible>> {
    pieces.then(|piece| tokio::task::yield_now().map(|()| Ok(piece)))
}

enum Part {
    Whole(Vec<u8>),
    Piece(Bytes),
    Failed(ApiError),
}

/// A JSON answer that `write` makes off the actors' thread. A large one is sent while it is still being written.
pub async fn document<T: Send + 'static>(
    exchange: &Exchange,
    answer: Answer<T>,
    write: impl FnOnce(&mut Json<'_>, &T) + Send + 'static,
) -> Outcome {
    check_room(&answer)?;
    let (wants_gzip, (sender, mut parts)) = (wants_gzip(exchange.request()), mpsc::unbounded());
    process::detach(process::blocking(move || {
        let out = sender.clone();
        let written = answer.map(move |value| send_parts(&out, wants_gzip, |json| write(json, &value))).finish();
        written.unwrap_or_else(|error| drop(sender.unbounded_send(Part::Failed(error))));
    }));
    let mut response = HttpResponse::Ok();
    response.content_type(mime::APPLICATION_JSON);
    match parts.next().await.unwrap_or(Part::Failed(Discarded.into())) {
        Part::Failed(error) => Err(error.into()),
        Part::Whole(json) => Ok(response.body(json)),
        Part::Piece(first) => {
            let rest = parts.filter_map(async |part| if let Part::Piece(piece) = part { Some(piece) } else { None });
            let mut response = response.streaming(paced(stream::iter([first]).chain(rest)));
            if wants_gzip {
                mark_compressed(&mut response);
            }
            Ok(response)
        }
    }
}

fn send_parts(out: &UnboundedSender<Part>, wants_gzip: bool, write: impl FnOnce(&mut Json<'_>)) {
    // The client may have left.
    let send = |part| drop(out.unbounded_send(part));
    let (mut gzip, mut has_spilled) = (None, false);
    let spill = |mut piece: Vec<u8>| {
        has_spilled = true;
        if wants_gzip && !out.is_closed() {
            let gzip = gzip.get_or_insert_with(encoder);
            gzip.write_all(&piece).expect(IN_MEMORY);
            piece = std::mem::take(gzip.get_mut());
        }
        send(Part::Piece(Unsent::counted(piece)));
    };
    let rest = Json::write(spill, write);
    send(match gzip {
        Some(mut gzip) => Part::Piece(gzip.write_all(&rest).and_then(|()| gzip.finish()).expect(IN_MEMORY).into()),
        None if has_spilled => Part::Piece(rest.into()),
        None => Part::Whole(rest),
    });
}

#[cfg(test)]
mod tests {
    use actix_web::test::TestRequest;

    use super::*;

    #[test]
    fn no_view_is_made_while_too_much_is_unsent() {
        let turn = std::sync::Arc::new(tokio::sync::Semaphore::new(1)).try_acquire_owned().ok();
        let (view, mebibyte) = (Answer::Work(Box::new(|| Ok(())), turn), Bytes::from(vec![0; 1 << 20]));
        let mut unread = Vec::from_iter((0..513).map(|_| in_pieces(mebibyte.clone())));
        assert_eq!(check_room(&view).map_err(|error| error.status()), Err(503));
        assert!(check_room(&Answer::work(|| Ok(()))).is_ok());
        unread.truncate(500);
        assert!(check_room(&view).is_ok());
    }

    #[test]
    fn gzip_is_sent_only_to_those_who_accept_it() {
        for (header, expected) in [
            ("gzip", true),
            ("br, GZIP;q=0.5", true),
            ("*", true),
            ("gzip;q=0, *", false),
            ("identity", false),
            ("", false),
        ] {
            let request = TestRequest::default().insert_header((header::ACCEPT_ENCODING, header)).to_http_request();
            assert_eq!(wants_gzip(&request), expected, "{header}");
        }
    }
}

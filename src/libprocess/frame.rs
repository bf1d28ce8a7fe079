//! Messages as HTTP requests.

use std::io;
use std::num::NonZero;

use percent_encoding::percent_decode_str;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::pid::Upid;
use crate::http::allowance::{Allowance, Exhausted};
use crate::http::exchange::MAX_BODY;

const MAX_HEAD: usize = 16 << 10;
const MAX_HEADERS: usize = 64;

pub struct Frame {
    /// The sender's pid, unless the request is no message.
    pub from: Option<String>,
    pub to: String,
    pub kind: String,
    pub body: Body,
}

pub struct Body {
    length: usize,
    /// With no memory to spare, the rest is read and thrown away: an executor would not survive losing its connection.
    pub kept: Result<(Vec<u8>, Allowance), Exhausted>,
}

impl Body {
    fn extend(&mut self, more: &[u8]) {
        self.length += more.len();
        if let Ok((bytes, allowance)) = &mut self.kept {
            match allowance.grow(more.len()) {
                Ok(()) => bytes.extend_from_slice(more),
                Err(error) => self.kept = Err(error),
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not HTTP: {0}")]
    Head(#[from] httparse::Error),
    #[error("{0}")]
    Malformed(&'static str),
    #[error("its body is larger than 64 MiB")]
    TooLarge,
}

/// Whether a connection that began with these bytes carries messages. `None` while it is too early to say.
pub fn opens_with_message(seen: &[u8]) -> Option<bool> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(seen) {
        Ok(httparse::Status::Complete(_)) => Some(sender(&request).is_some()),
        Ok(httparse::Status::Partial) if seen.len() < MAX_HEAD && request.method.is_none_or(|it| it == "POST") => None,
        _ => Some(false),
    }
}

fn header<'a>(request: &httparse::Request<'_, 'a>, name: &str) -> Option<&'a str> {
    let header = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
    Some(str::from_utf8(header.value).unwrap_or_default().trim())
}

fn sender<'a>(request: &httparse::Request<'_, 'a>) -> Option<&'a str> {
    // Only a browser sends an origin, and no page may speak for a scheduler.
    let may_be_message = request.method == Some("POST") && header(request, "Origin").is_none();
    let pid = header(request, "Libprocess-From").or_else(|| header(request, "User-Agent")?.strip_prefix("libprocess/"));
    pid.filter(|_| may_be_message)
}

pub async fn read(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Frame, FrameError> {
    let (head, mut headers) = (read_section(reader).await?, [httparse::EMPTY_HEADER; MAX_HEADERS]);
    let mut request = httparse::Request::new(&mut headers);
    if request.parse(&head)?.is_partial() {
        return Err(FrameError::Malformed("it has no request line"));
    }
    let mut body = Body { length: 0, kept: Ok(Default::default()) };
    match (header(&request, "Transfer-Encoding"), header(&request, "Content-Length").map(str::parse)) {
        (Some(coding), None) if coding.eq_ignore_ascii_case("chunked") => read_chunks(reader, &mut body).await?,
        (None, Some(Ok(length))) => read_more(reader, length, &mut body).await?,
        (None, None) => {}
        _ => return Err(FrameError::Malformed("the length of its body is unclear")),
    }
    let path = percent_decode_str(request.path.unwrap_or_default().trim_start_matches('/')).decode_utf8_lossy();
    let (to, kind) = path.split_once('/').unwrap_or((&path, ""));
    Ok(Frame { from: sender(&request).map(str::to_owned), to: to.to_owned(), kind: kind.to_owned(), body })
}

/// Appends a line to `text`, and says whether it is blank.
async fn read_line(reader: &mut (impl AsyncBufRead + Unpin), text: &mut Vec<u8>) -> Result<bool, FrameError> {
    let start = text.len();
    reader.take((MAX_HEAD - start) as u64).read_until(b'\n', text).await?;
    match &text[start..] {
        b"\r\n" | b"\n" => Ok(true),
        [.., b'\n'] => Ok(false),
        _ if text.len() == MAX_HEAD => Err(FrameError::Malformed("its head is larger than 16 KiB")),
        _ => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
    }
}

/// The lines up to a blank one.
async fn read_section(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<Vec<u8>, FrameError> {
    let mut text = Vec::new();
    while !read_line(reader, &mut text).await? {}
    Ok(text)
}

/// Memory is taken as the bytes come, not when they are announced.
async fn read_more(reader: &mut (impl AsyncBufRead + Unpin), length: u64, body: &mut Body) -> Result<(), FrameError> {
    if length > (MAX_BODY - body.length) as u64 {
        return Err(FrameError::TooLarge);
    }
    let mut rest = reader.take(length);
    while rest.limit() > 0 {
        let more = rest.fill_buf().await?;
        let count = NonZero::new(more.len()).ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?;
        body.extend(more);
        rest.consume(count.get());
    }
    Ok(())
}

async fn read_chunks(reader: &mut (impl AsyncBufRead + Unpin), body: &mut Body) -> Result<(), FrameError> {
    const BAD_CHUNK: &str = "a chunk does not have the size that it gives";
    loop {
        let mut line = Vec::new();
        read_line(reader, &mut line).await?;
        match httparse::parse_chunk_size(&line) {
            Ok(httparse::Status::Complete((_, 0))) => return read_section(reader).await.map(drop),
            Ok(httparse::Status::Complete((_, size))) => read_more(reader, size, body).await?,
            _ => return Err(FrameError::Malformed(BAD_CHUNK)),
        }
        if !read_line(reader, &mut line).await? {
            return Err(FrameError::Malformed(BAD_CHUNK));
        }
    }
}

/// As libprocess writes it: the body is one chunk, and an empty one has no length at all.
pub fn write(from: &Upid, to: &Upid, kind: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "POST /{}/{kind} HTTP/1.1\r\nUser-Agent: libprocess/{from}\r\nLibprocess-From: {from}\r\n\
         Connection: Keep-Alive\r\nHost: {}\r\n",
        to.name, to.address
    );
    if body.is_empty() {
        return [head.as_bytes(), b"\r\n"].concat();
    }
    let chunk = format!("Transfer-Encoding: chunked\r\n\r\n{:x}\r\n", body.len());
    [head.as_bytes(), chunk.as_bytes(), body, b"\r\n0\r\n\r\n"].concat()
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    fn body_of(rest: &str) -> Result<String, String> {
        let request = format!("POST /master/m HTTP/1.1\r\n{rest}");
        let frame = block_on(read(&mut request.as_bytes())).map_err(|error| error.to_string())?;
        Ok(String::from_utf8(frame.body.kept.unwrap().0).unwrap())
    }

    #[test]
    fn what_is_written_is_read_back_however_it_is_split() {
        let [from, to] = ["a@127.0.0.1:1", "slave(1)@127.0.0.1:2"].map(|pid| pid.parse::<Upid>().unwrap());
        let bodies: [&[u8]; 3] = [b"\r\n0\r\n\r\n", b"", b"last"];
        let bytes = bodies.map(|body| write(&from, &to, "m", body)).concat();
        for piece in [1, 7, bytes.len()] {
            let mut reader = tokio::io::BufReader::with_capacity(piece, &bytes[..]);
            for body in bodies {
                let frame = block_on(read(&mut reader)).unwrap();
                assert_eq!([frame.from.unwrap(), frame.to, frame.kind], ["a@127.0.0.1:1", "slave(1)", "m"]);
                assert_eq!(frame.body.kept.unwrap().0, body);
            }
        }
    }

    #[test]
    fn a_body_has_a_length_or_chunks() {
        assert_eq!(body_of("content-length: 2\r\n\r\nabc").unwrap(), "ab");
        assert_eq!(
            body_of("Transfer-Encoding: Chunked\r\n\r\n1\r\na\r\n2;x\r\nbc\r\n0\r\nT: 1\r\n\r\n").unwrap(),
            "abc"
        );
        for (rest, fault) in [
            ("Content-Length: 4\r\n\r\nabc", "end of file"),
            ("Content-Length: -1\r\n\r\n", "unclear"),
            ("Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "unclear"),
            ("Content-Length: 67108865\r\n\r\n", "64 MiB"),
            ("Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n4000000\r\n", "64 MiB"),
            ("Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n", "chunk"),
            ("Transfer-Encoding: chunked\r\n\r\nz\r\n", "chunk"),
            (&format!("X: {}\r\n\r\n", "x".repeat(MAX_HEAD)), "16 KiB"),
        ] {
            assert!(body_of(rest).unwrap_err().contains(fault), "{rest:.80}");
        }
    }

    #[test]
    fn either_header_makes_a_post_a_message() {
        for (seen, verdict) in [
            ("", None),
            ("POST /a/b HTTP/1.1\r\nLibprocess-From: x\r\n", None),
            ("POST /a/b HTTP/1.1\r\nlibprocess-from: x\r\n\r\n", Some(true)),
            ("POST /a/b HTTP/1.1\r\nUser-Agent: libprocess/x\r\n\r\n", Some(true)),
            ("POST /a/b HTTP/1.1\r\nUser-Agent: curl\r\n\r\n", Some(false)),
            ("POST /a/b HTTP/1.1\r\nLibprocess-From: x\r\nOrigin: null\r\n\r\n", Some(false)),
            ("GET /", Some(false)),
        ] {
            assert_eq!(opens_with_message(seen.as_bytes()), verdict, "{seen}");
        }
    }
}

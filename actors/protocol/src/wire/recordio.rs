//! RecordIO, the framing of event streams: a record's length in decimal, a newline, and the record.

use std::io;

use bytes::{Buf, Bytes, BytesMut};

use super::Pieces;

pub const MEDIA_TYPE: &str = "application/recordio";
/// Names the encoding of the records in a body of that type.
pub const CONTENT_TYPE_HEADER: &str = "Message-Content-Type";
/// The largest record that is read, in bytes.
pub const MAX_RECORD: usize = 256 << 20;
const MAX_DIGITS: usize = 20;

pub fn frame(record: &[u8]) -> Bytes {
    [record.len().to_string().as_bytes(), b"\n", record].concat().into()
}

/// The length goes into the first piece, because some clients expect a small record in one chunk.
pub fn frame_pieces(mut record: Pieces) -> Pieces {
    let length = format!("{}\n", record.iter().map(Vec::len).sum::<usize>());
    if let Some(first) = record.first_mut() {
        first.splice(..0, length.into_bytes());
    }
    record
}

#[derive(Default)]
pub struct Decoder;

impl tokio_util::codec::Decoder for Decoder {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let invalid =
            || io::Error::new(io::ErrorKind::InvalidData, "a record does not start with a length of 256 MiB or less");
        let Some(digits) = buffer.iter().take(MAX_DIGITS + 1).position(|byte| *byte == b'\n') else {
            return if buffer.len() > MAX_DIGITS { Err(invalid()) } else { Ok(None) };
        };
        let length = str::from_utf8(&buffer[..digits]).ok().and_then(|digits| digits.parse::<usize>().ok());
        let length = length.filter(|length| *length <= MAX_RECORD).ok_or_else(invalid)?;
        if buffer.len() <= digits + length {
            return Ok(None);
        }
        buffer.advance(digits + 1);
        Ok(Some(buffer.split_to(length).freeze()))
    }
}

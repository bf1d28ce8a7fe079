//! Protobuf to JSON, as Mesos writes it: on one line, with enum names, base64 bytes, 64-bit integers as numbers, and
//! declared defaults filled in.
//!
//! Unlike Mesos we escape all that is not ASCII, because some clients count a record's length in characters.

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;
use serde_json::ser::Formatter;

use super::binary::{Raw, fields};
use super::shape::{Kind, Label, Shape};

/// `binary` must be prost's own output, in which fields come in order of number.
pub fn transcode(shape: Shape, binary: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(binary.len() * 3);
    message(shape, binary, &mut out);
    out
}

pub fn message(shape: Shape, binary: &[u8], out: &mut Vec<u8>) {
    out.push(b'{');
    members(shape, binary, out);
    close(b'}', out);
}

/// Each with a comma after it.
pub fn members(shape: Shape, binary: &[u8], out: &mut Vec<u8>) {
    let mut written = fields(binary).peekable();
    for field in shape.fields() {
        let mut values = std::iter::from_fn(|| written.next_if(|(number, _)| *number == field.number))
            .map(|(_, value)| value)
            .filter(|value| !matches!((field.kind, value), (Kind::Enum(choices), Raw::Varint(n)) if choices.name(*n).is_none()));
        let first = values.next();
        if first.is_none() && !matches!(field.label, Label::Defaulted(_) | Label::Required) {
            continue;
        }
        key(field.name, out);
        match (field.label, field.kind) {
            (Label::Defaulted(default), _) if first.is_none() => out.extend_from_slice(default.as_bytes()),
            (Label::Repeated, kind) => {
                list(*b"[]", first.into_iter().chain(values), out, |item, out| one(kind, Some(item), out))
            }
            (Label::Map, Kind::Message(entry)) => {
                list(*b"{}", first.into_iter().chain(values), out, |pair, out| map_entry(entry, pair, out))
            }
            (_, kind) => one(kind, first, out),
        }
        out.push(b',');
    }
}

pub fn key(name: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
}

fn list<'a>(
    [open, end]: [u8; 2],
    items: impl Iterator<Item = Raw<'a>>,
    out: &mut Vec<u8>,
    write: impl Fn(Raw<'a>, &mut Vec<u8>),
) {
    out.push(open);
    for item in items {
        write(item, out);
        out.push(b',');
    }
    close(end, out);
}

pub fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

fn map_entry(entry: Shape, pair: Raw<'_>, out: &mut Vec<u8>) {
    let Raw::Sized(pair) = pair else { return };
    let part = |wanted| fields(pair).find(|(number, _)| *number == wanted).map(|(_, value)| value);
    one(Kind::String, part(1), out);
    out.push(b':');
    one(entry.fields()[1].kind, part(2), out);
}

/// prost leaves a map's key or value out if it is zero, so `None` is written as the zero of its kind.
fn one(kind: Kind, value: Option<Raw<'_>>, out: &mut Vec<u8>) {
    let (varint, double, bytes) = match value {
        Some(Raw::Varint(varint)) => (varint, 0.0, &[][..]),
        Some(Raw::Fixed64(bits)) => (0, f64::from_le_bytes(bits), &[][..]),
        Some(Raw::Sized(bytes)) => (0, 0.0, bytes),
        Some(Raw::Foreign) | None => (0, 0.0, &[][..]),
    };
    match kind {
        Kind::Message(shape) => message(shape, bytes, out),
        Kind::String => scalar(&String::from_utf8_lossy(bytes), out),
        Kind::Bytes => scalar(&STANDARD.encode(bytes), out),
        Kind::Enum(choices) => scalar(&choices.name(varint), out),
        Kind::Bool => scalar(&(varint != 0), out),
        Kind::Int32 | Kind::Int64 => scalar(&varint.cast_signed(), out),
        Kind::Uint32 | Kind::Uint64 => scalar(&varint, out),
        Kind::Double if double.is_nan() => scalar(&"NaN", out),
        Kind::Double if double.is_infinite() => scalar(&if double > 0.0 { "Infinity" } else { "-Infinity" }, out),
        Kind::Double => scalar(&double, out),
    }
}

fn scalar(value: &impl Serialize, out: &mut Vec<u8>) {
    value.serialize(&mut serde_json::Serializer::with_formatter(out, Ascii)).expect("writing to memory cannot fail");
}

struct Ascii;

impl Formatter for Ascii {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if text.is_ascii() {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => out.write_all(&[byte]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}

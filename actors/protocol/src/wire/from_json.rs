//! JSON to protobuf, as leniently as Mesos reads it.
//!
//! Unknown fields are ignored, `null` is unset, numbers and booleans may be strings, a lone value may stand for a
//! list, and an unknown enum name is unset.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::Value;

use super::FieldError;
use super::shape::{Field, Kind, Label, Shape};

pub fn transcode(shape: Shape, json: &Value) -> Result<Vec<u8>, FieldError> {
    let mut out = Vec::new();
    message(shape, json, &mut out)?;
    Ok(out)
}

fn message(shape: Shape, json: &Value, out: &mut Vec<u8>) -> Result<(), FieldError> {
    let object = json.as_object().ok_or_else(|| FieldError::new("must be a JSON object"))?;
    for field in shape.fields() {
        let before = out.len();
        let json = object.get(field.name).unwrap_or(&Value::Null);
        any_count(field, json, out).map_err(|error| error.inside(field.name))?;
        if field.label == Label::Required && out.len() == before {
            let fault = if json.is_null() { FieldError::MISSING } else { "has an unknown value" };
            return Err(FieldError::new(fault).inside(field.name));
        }
    }
    Ok(())
}

fn any_count(field: &Field, json: &Value, out: &mut Vec<u8>) -> Result<(), FieldError> {
    match (field.label, field.kind, json) {
        (Label::Repeated | Label::Map, _, Value::Array(items)) => {
            items.iter().try_for_each(|item| one(field, item, out))
        }
        (Label::Map, Kind::Message(entry), Value::Object(pairs)) => pairs.iter().try_for_each(|(key, value)| {
            nested(field.number, out, |out| {
                sized(1, key.as_bytes(), out);
                one(&entry.fields()[1], value, out)
            })
        }),
        _ => one(field, json, out),
    }
}

fn one(field: &Field, json: &Value, out: &mut Vec<u8>) -> Result<(), FieldError> {
    if json.is_null() {
        return Ok(());
    }
    let text = || json.as_str().ok_or_else(|| FieldError::new("must be a string"));
    let varint = match field.kind {
        Kind::Message(shape) => return nested(field.number, out, |out| message(shape, json, out)),
        Kind::String => return text().map(|text| sized(field.number, text.as_bytes(), out)),
        Kind::Bytes => {
            let bytes = STANDARD_PAD_INDIFFERENT.decode(text()?).map_err(|_| FieldError::new("must be base64"))?;
            sized(field.number, &bytes, out);
            return Ok(());
        }
        Kind::Double => {
            let number = double(json).ok_or_else(|| FieldError::new("must be a number"))?;
            prost::encoding::double::encode(field.number, &number, out);
            return Ok(());
        }
        Kind::Enum(choices) => match choices.number(text()?) {
            Some(number) => i64::from(number).cast_unsigned(),
            None => return Ok(()),
        },
        Kind::Bool => json
            .as_bool()
            .or_else(|| json.as_str()?.parse().ok())
            .ok_or_else(|| FieldError::new("must be true or false"))?
            .into(),
        Kind::Int32 => i64::from(integer::<i32>(json)?).cast_unsigned(),
        Kind::Int64 => integer::<i64>(json)?.cast_unsigned(),
        Kind::Uint32 => integer::<u32>(json)?.into(),
        Kind::Uint64 => integer::<u64>(json)?,
    };
    prost::encoding::uint64::encode(field.number, &varint, out);
    Ok(())
}

fn double(json: &Value) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.trim().parse().ok())
}

#[expect(clippy::cast_possible_truncation, reason = "Mesos too drops the fraction of `1.5e9 / 7` nanoseconds")]
fn integer<T: TryFrom<i128>>(json: &Value) -> Result<T, FieldError> {
    let exact = json.as_number().map_or_else(|| json.as_str()?.parse().ok(), serde_json::Number::as_i128);
    let whole = exact.or_else(|| double(json).filter(|number| number.is_finite()).map(|number| number as i128));
    let whole = whole.ok_or_else(|| FieldError::new("must be a whole number"))?;
    T::try_from(whole).map_err(|_| FieldError::new("is out of range"))
}

fn sized(number: u32, bytes: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}

/// Writes a body whose length, which goes before it, is known only afterwards.
fn nested(
    number: u32,
    out: &mut Vec<u8>,
    body: impl FnOnce(&mut Vec<u8>) -> Result<(), FieldError>,
) -> Result<(), FieldError> {
    encode_key(number, WireType::LengthDelimited, out);
    let start = out.len();
    body(out)?;
    let end = out.len();
    encode_varint((end - start) as u64, out);
    let prefix = out.len() - end;
    out[start..].rotate_right(prefix);
    Ok(())
}

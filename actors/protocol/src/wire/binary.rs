//! Walks protobuf that prost has already written or accepted.

use prost::encoding::{self, DecodeContext, WireType};

use super::FieldError;
use super::shape::{Kind, Label, Shape};

#[derive(Clone, Copy)]
pub enum Raw<'a> {
    Varint(u64),
    Fixed64([u8; 8]),
    Sized(&'a [u8]),
    /// Of a wire type that the schema does not use.
    Foreign,
}

/// The numbers and values of a message's fields, in the order written.
pub fn fields(mut bytes: &[u8]) -> impl Iterator<Item = (u32, Raw<'_>)> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let (number, wire_type) = encoding::decode_key(&mut bytes).ok()?;
        let value = match wire_type {
            WireType::Varint => Raw::Varint(encoding::decode_varint(&mut bytes).ok()?),
            WireType::SixtyFourBit => Raw::Fixed64(bytes.split_off(..8)?.try_into().ok()?),
            WireType::LengthDelimited => {
                let length = prost::decode_length_delimiter(&mut bytes).ok()?;
                Raw::Sized(bytes.split_off(..length)?)
            }
            _ => encoding::skip_field(wire_type, number, &mut bytes, DecodeContext::default())
                .map(|()| Raw::Foreign)
                .ok()?,
        };
        Some((number, value))
    })
}

/// prost reads a missing required field as zero. Mesos refuses the message, also for an enum value it does not know.
pub fn check_required(shape: Shape, bytes: &[u8]) -> Result<(), FieldError> {
    let declared = shape.fields();
    // No message has more than 64 fields.
    let mut present = 0_u64;
    for (number, value) in fields(bytes) {
        let Ok(place) = declared.binary_search_by_key(&number, |field| field.number) else { continue };
        let field = &declared[place];
        match (field.kind, value) {
            (Kind::Enum(choices), Raw::Varint(value)) if choices.name(value).is_none() => continue,
            (Kind::Message(inner), Raw::Sized(bytes)) => {
                check_required(inner, bytes).map_err(|error| error.inside(field.name))?;
            }
            _ => {}
        }
        present |= 1 << place;
    }
    let missing =
        declared.iter().enumerate().find(|(place, field)| field.label == Label::Required && present >> place & 1 == 0);
    missing.map_or(Ok(()), |(_, field)| Err(FieldError::new(FieldError::MISSING).inside(field.name)))
}

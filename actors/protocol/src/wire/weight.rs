//! About how much memory a message will take once it is read. Two bytes on the wire can become a whole struct.

use super::binary::{Raw, fields};
use super::shape::{Kind, Shape};

/// serde_json keeps an object's members in a B-tree, whose smallest node has room for eleven.
const JSON_OBJECT: usize = 640;
/// Twice the size of a value or of a field, because a growing list may be half empty.
const ITEM: usize = 64;
/// prost refuses what is nested deeper.
const MAX_DEPTH: usize = 100;

pub fn of_json(text: &[u8]) -> usize {
    let (mut weight, mut is_quoted, mut is_escaped) = (text.len(), false, false);
    for byte in text {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'{' => weight += JSON_OBJECT,
            b'[' => weight += 2 * ITEM,
            b',' => weight += ITEM,
            _ => {}
        }
    }
    weight
}

pub fn of_protobuf(shape: Shape, bytes: &[u8], depth: usize) -> usize {
    let declared = shape.fields();
    let of_field = |(number, value)| {
        let kind = declared.binary_search_by_key(&number, |field| field.number).map(|place| declared[place].kind);
        match (kind, value) {
            (Ok(Kind::Message(inner)), Raw::Sized(bytes)) if depth < MAX_DEPTH => of_protobuf(inner, bytes, depth + 1),
            (Ok(Kind::String | Kind::Bytes), Raw::Sized(bytes)) => ITEM + bytes.len(),
            // Numbers that are packed take a byte each at the least.
            (Ok(_), Raw::Sized(bytes)) => size_of::<u64>() * bytes.len(),
            _ => size_of::<u64>(),
        }
    };
    ITEM * declared.len() + fields(bytes).map(of_field).sum::<usize>()
}

//! How our own messages and records become bytes: MessagePack with named fields, so that fields can be added.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Our deepest record nests about ten levels.
const MAX_DEPTH: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("unreadable record: {0}")]
pub struct DecodeError(#[from] rmp_serde::decode::Error);

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    append(value, &mut bytes);
    bytes
}

pub(crate) fn append<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) {
    rmp_serde::encode::write_named(bytes, value).expect("our types serialise, and writing to memory cannot fail");
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(MAX_DEPTH);
    Ok(T::deserialize(&mut reader)?)
}

//! Resources in records and on the agent link: a list of the protobuf of each.
//!
//! That of a common scalar is always the same but for its last eight bytes, the amount. Every task has two or three,
//! so they are read and written without prost.

use std::sync::LazyLock;

use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use super::{COMMON, Format, Resources, Scalar};
use crate::v1;

/// What comes before the amount of each common scalar.
static PREFIXES: LazyLock<[Vec<u8>; COMMON.len()]> = LazyLock::new(|| {
    COMMON.map(|name| {
        let mut bytes = Resources::scalar(name, Scalar::whole(1)).to_wire(Format::Stack, None)[0].encode_to_vec();
        bytes.truncate(bytes.len() - size_of::<f64>());
        bytes
    })
});

/// The place and amount of a common scalar, if it is written just as we would write it.
fn read_common(bytes: &[u8]) -> Option<(usize, Scalar)> {
    let (prefix, amount) = bytes.split_last_chunk()?;
    let (place, amount) = (PREFIXES.iter().position(|own| own == prefix)?, f64::from_le_bytes(*amount));
    Scalar::try_from(amount).ok().filter(|amount| !amount.is_zero()).map(|amount| (place, amount))
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let common = PREFIXES.iter().zip(self.common).filter(|(_, amount)| !amount.is_zero());
        let common = common.map(|(prefix, amount)| [prefix, &amount.to_f64().to_le_bytes()[..]].concat());
        let others = Self { rest: self.rest.clone(), ..Self::default() }.to_wire(Format::Stack, None);
        Vec::from_iter(common.chain(others.iter().map(Message::encode_to_vec)).map(ByteBuf::from)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (mut common, mut others) = (Self::default(), Vec::new());
        for bytes in Vec::<&[u8]>::deserialize(deserializer)? {
            match read_common(bytes) {
                Some((place, amount)) => common.common[place] += amount,
                None => others.push(v1::Resource::decode(bytes).map_err(D::Error::custom)?),
            }
        }
        Ok(common + &Self::from_wire(&others).map_err(D::Error::custom)?)
    }
}

#[cfg(test)]
mod tests {
    use process::encoding::{decode, encode};

    use super::*;

    #[test]
    fn the_short_cut_reads_and_writes_what_prost_does() {
        for text in ["", "cpus:0.001", "cpus:2.5;mem:64;disk:1e12;gpus:1;cpus(a):1;ports:[1-9];x:{a,b}"] {
            let resources: Resources = text.parse().unwrap();
            let bytes = encode(&resources.to_wire(Format::Stack, None));
            assert_eq!((encode(&resources), decode::<Resources>(&bytes).unwrap()), (bytes, resources));
        }
        for value in [-1.0, 0.0001, 2e12, f64::NAN] {
            let scalar = Some(v1::value::Scalar { value });
            let wire = [v1::Resource { name: "cpus".to_owned(), scalar, ..Default::default() }];
            assert!(decode::<Resources>(&encode(&wire[..])).is_err() && Resources::from_wire(&wire).is_err());
        }
    }
}

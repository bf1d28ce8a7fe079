//! Identifiers. Each is a shared string, so a clone costs one increment.

use std::fmt;

use arcstr::ArcStr;
use bytes::{Buf, BufMut};
use process::trace::{Key, Tags};
use prost::DecodeError;
use prost::encoding::{self, DecodeContext, WireType};
use serde::{Deserialize, Deserializer, Serialize};

use crate::shared_text::{Last, last};
use crate::v1;

/// An id names a folder in a sandbox's path, so it can be no longer than a file name.
const LONGEST: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdError {
    #[error("must not be empty")]
    Empty,
    #[error("must not be longer than {LONGEST} bytes")]
    TooLong,
    #[error("must not be '.' or '..'")]
    Dots,
    #[error("must not contain {0:?}")]
    Character(char),
}

/// Checks that `name` can be one component of a path.
pub fn validate(name: &str) -> Result<(), IdError> {
    match name {
        "" => Err(IdError::Empty),
        "." | ".." => Err(IdError::Dots),
        _ if name.len() > LONGEST => Err(IdError::TooLong),
        _ => name
            .chars()
            .find(|c| c.is_ascii_control() || matches!(c, '/' | '\\'))
            .map_or(Ok(()), |c| Err(IdError::Character(c))),
    }
}

/// An id that a trace can be tagged with.
pub trait Tag {
    fn tag(&self, tags: Tags) -> Tags;
}

impl<T: Tag> Tag for Option<T> {
    fn tag(&self, tags: Tags) -> Tags {
        self.iter().fold(tags, |tags, id| id.tag(tags))
    }
}

/// The trace tags of up to three ids: `tags!(framework_id, task_id)`.
#[macro_export]
macro_rules! tags {
    ($($id:expr),+) => {{
        use $crate::ids::Tag as _;
        let tags = Default::default();
        $(let tags = $id.tag(tags);)+
        tags
    }};
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $key:literal) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(transparent)]
        pub struct $name(ArcStr);

        impl $name {
            #[doc(hidden)]
            pub const KEY: &Key = &Key($key);

            fn last() -> Last {
                last!()
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::last().deserialize(deserializer).map(Self)
            }
        }

        impl From<&str> for $name {
            fn from(id: &str) -> Self {
                Self(id.into())
            }
        }

        impl From<String> for $name {
            fn from(id: String) -> Self {
                Self(id.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self.as_str(), f)
            }
        }

        impl Tag for $name {
            fn tag(&self, tags: Tags) -> Tags {
                tags.with(Self::KEY, &self.0)
            }
        }
    };
}

/// Whatever is long or amiss is left to prost.
fn read_string(
    last: Last,
    wire_type: WireType,
    buffer: &mut impl Buf,
    context: DecodeContext,
) -> Result<ArcStr, DecodeError> {
    if let (WireType::LengthDelimited, [length @ ..0x80, rest @ ..]) = (wire_type, buffer.chunk())
        && let Some(Ok(short)) = rest.get(..usize::from(*length)).map(str::from_utf8)
    {
        let value = last.share(short);
        buffer.advance(1 + value.len());
        return Ok(value);
    }
    let mut value = String::new();
    encoding::string::merge(wire_type, &mut value, buffer, context).map(|()| value.into())
}

/// An id that is `message { required string value = 1; }` on the wire.
macro_rules! wire_id {
    ($(#[$doc:meta])* $name:ident, $key:literal) => {
        id!($(#[$doc])* $name, $key);

        impl prost::Message for $name {
            fn encode_raw(&self, buffer: &mut impl BufMut) {
                encoding::encode_key(1, WireType::LengthDelimited, buffer);
                encoding::encode_varint(self.0.len() as u64, buffer);
                buffer.put_slice(self.0.as_bytes());
            }

            fn merge_field(
                &mut self,
                number: u32,
                wire_type: WireType,
                buffer: &mut impl Buf,
                context: DecodeContext,
            ) -> Result<(), DecodeError> {
                if number != 1 {
                    return encoding::skip_field(wire_type, number, buffer, context);
                }
                read_string(Self::last(), wire_type, buffer, context).map(|value| self.0 = value)
            }

            fn encoded_len(&self) -> usize {
                1 + encoding::encoded_len_varint(self.0.len() as u64) + self.0.len()
            }

            fn clear(&mut self) {
                *self = Self::default();
            }
        }
    };
}

wire_id!(/** Names a framework. The master chooses it. */ FrameworkId, "framework");
wire_id!(/** Names an offer. */ OfferId, "offer");
wire_id!(/** Names an agent. It outlasts a restart of the agent. */ AgentId, "agent");
wire_id!(/** Names a task within its framework, which chooses it. */ TaskId, "task");
wire_id!(/** Names an executor within its framework and agent. */ ExecutorId, "executor");
wire_id!(/** Names a resource provider. */ ResourceProviderId, "provider");
wire_id!(/** Names an offer operation within its framework. */ OperationId, "operation");
id!(/** Names a container. A nested one is its parent's id, a dot, and its own. */ ContainerId, "container");

impl ContainerId {
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('.').map(|(parent, _)| parent.into())
    }

    /// The outermost container that this one is nested in, or itself.
    pub fn top(&self) -> Self {
        self.0.split_once('.').map_or_else(|| self.clone(), |(top, _)| top.into())
    }

    pub fn child(&self, name: &str) -> Self {
        format!("{self}.{name}").into()
    }

    /// Its own part of the id, without its parent's.
    pub fn name(&self) -> &str {
        self.0.rsplit('.').next().unwrap_or_default()
    }

    pub fn to_wire(&self) -> v1::ContainerId {
        v1::ContainerId {
            value: self.name().to_owned(),
            parent: self.parent().map(|parent| Box::new(parent.to_wire())),
        }
    }
}

impl TaskId {
    /// A task's name is mostly its id, or else that of the task before.
    pub(crate) fn share_with(&self, name: &str) -> ArcStr {
        if self.0 == name { self.0.clone() } else { last!().share(name) }
    }
}

impl From<&TaskId> for ExecutorId {
    /// A command task's executor has the task's id.
    fn from(task: &TaskId) -> Self {
        Self(task.0.clone())
    }
}

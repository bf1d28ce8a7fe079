//! Wire messages inside our own records and logs.

use std::fmt;

use prost::Message;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::v1;

/// In checkpoints and on the agent link, a wire message is its protobuf bytes: that format will never change.
macro_rules! stored_as_protobuf {
    ($($message:ty),+) => {$(
        #[doc(hidden)]
        impl Serialize for $message {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_bytes(&self.encode_to_vec())
            }
        }

        #[doc(hidden)]
        impl<'de> Deserialize<'de> for $message {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::decode(<&[u8]>::deserialize(deserializer)?).map_err(D::Error::custom)
            }
        }
    )+};
}

stored_as_protobuf!(
    v1::AgentInfo,
    v1::CheckInfo,
    v1::CommandInfo,
    v1::ContainerInfo,
    v1::DiscoveryInfo,
    v1::DrainConfig,
    v1::DrainInfo,
    v1::ExecutorInfo,
    v1::FrameworkInfo,
    v1::HealthCheck,
    v1::KillPolicy,
    v1::Labels,
    v1::MachineId,
    v1::NetworkInfo,
    v1::Resource,
    v1::TaskInfo,
    v1::TaskStatus,
    v1::ResourceProviderInfo,
    v1::OperationStatus,
    v1::maintenance::Schedule,
    v1::offer::Operation,
    v1::quota::QuotaConfig
);

#[doc(hidden)]
impl Serialize for v1::TaskState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_i32((*self).into())
    }
}

#[doc(hidden)]
impl<'de> Deserialize<'de> for v1::TaskState {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::try_from(i32::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl fmt::Debug for v1::Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("principal", &self.principal).finish_non_exhaustive()
    }
}

impl fmt::Debug for v1::secret::Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Value").finish_non_exhaustive()
    }
}

impl fmt::Debug for v1::environment::Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Variable").field("name", &self.name).finish_non_exhaustive()
    }
}

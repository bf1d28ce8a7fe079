//! A message that has arrived, the names of the types, and why one may come to nothing.

use std::cell::RefCell;
use std::net::IpAddr;

use bytes::Bytes;
use protocol::v0;
use protocol::wire::{Encoding, Shaped, WireError};

use super::pid::{PidError, Upid};
use crate::api::ApiError;
use crate::http::allowance::{Allowance, Exhausted};
use crate::http::exchange::{MAX_WEIGHT, examine};

pub struct Message {
    /// As the sender says.
    pub from: Upid,
    /// Where its connection comes from.
    pub source: IpAddr,
    pub to: String,
    pub kind: String,
    pub body: Bytes,
    /// For its body, and for what has been read from that.
    pub allowance: RefCell<Allowance>,
}

impl Message {
    pub async fn read<M: Shaped + 'static>(&self) -> Result<M, Dropped> {
        let weight = examine(self.body.clone(), |body| Encoding::Protobuf.weigh::<M>(body)).await;
        if weight > MAX_WEIGHT {
            return Err(Dropped::Unexpected("it has too many parts"));
        }
        self.allowance.borrow_mut().grow(weight)?;
        Ok(examine(self.body.clone(), |body| Encoding::Protobuf.decode(body)).await?)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Dropped {
    #[error(transparent)]
    Pid(#[from] PidError),
    #[error(transparent)]
    Unreadable(#[from] WireError),
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
    #[error("its type is not one that this process takes")]
    Unknown,
    #[error("it does not come from the process that may send it")]
    WrongSender,
    #[error("there are too many peers")]
    Crowded,
    #[error("{0}")]
    Unexpected(&'static str),
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The sender is told this, and its driver aborts.
    #[error("{0}")]
    Fatal(String),
}

/// A type that is a whole message.
pub trait Named: Shaped {
    const NAME: &str;
}

impl Named for v0::Call {
    const NAME: &str = "mesos.scheduler.Call";
}

macro_rules! internal {
    ($($name:ident)+) => {$(
        impl Named for v0::$name {
            const NAME: &str = concat!("mesos.internal.", stringify!($name));
        }
    )+};
}

internal! {
    AuthenticateMessage AuthenticationCompletedMessage AuthenticationErrorMessage AuthenticationFailedMessage
    AuthenticationMechanismsMessage AuthenticationStartMessage AuthenticationStepMessage DeactivateFrameworkMessage
    ExecutorRegisteredMessage ExecutorReregisteredMessage ExecutorToFrameworkMessage ExitedExecutorMessage
    FrameworkErrorMessage FrameworkRegisteredMessage FrameworkReregisteredMessage FrameworkToExecutorMessage
    InverseOffersMessage KillTaskMessage LaunchTasksMessage LostSlaveMessage ReconcileTasksMessage
    ReconnectExecutorMessage RegisterExecutorMessage RegisterFrameworkMessage ReregisterExecutorMessage
    ReregisterFrameworkMessage RescindInverseOfferMessage RescindResourceOfferMessage ResourceOffersMessage
    ResourceRequestMessage ReviveOffersMessage RunTaskMessage ShutdownExecutorMessage StatusUpdateAcknowledgementMessage
    StatusUpdateMessage UnregisterFrameworkMessage
}

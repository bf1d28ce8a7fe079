//! The agent's executor API.

use agent::{ExecutorCall, ExecutorError, SubscribeExecutor};
use futures::Stream;
use protocol::authorization::{Action, Caller};
use protocol::v1::executor::{Call, Event, call::Type};

use super::{AgentApi, ApiError, required};

impl AgentApi {
    pub async fn subscribe_executor(
        &self,
        caller: &Caller,
        call: Call,
    ) -> Result<impl Stream<Item = Event> + use<>, ApiError> {
        self.authorize(caller, Action::ActAsExecutor(&call.framework_id))?;
        let subscribe =
            SubscribeExecutor((call.framework_id, call.executor_id), required(call.subscribe, "subscribe")?);
        Ok(self.actors.agent.ask(subscribe).await??.into_stream())
    }

    /// Any call but SUBSCRIBE. Mesos takes a heartbeat from anyone.
    pub async fn execute(&self, caller: &Caller, call: Call) -> Result<(), ApiError> {
        self.authorize(caller, Action::ActAsExecutor(&call.framework_id))?;
        match call.r#type() {
            Type::Unknown => Err(ApiError::Missing("type")),
            Type::Heartbeat => Ok(()),
            _ => Ok(self.actors.agent.ask(ExecutorCall(call)).await??),
        }
    }
}

impl From<ExecutorError> for ApiError {
    fn from(error: ExecutorError) -> Self {
        match error {
            ExecutorError::Unknown(_) | ExecutorError::Invalid(_) => Self::invalid(error),
            ExecutorError::NotSubscribed => Self::Forbidden(error.into()),
            ExecutorError::Flooded => Self::Busy(error.into()),
        }
    }
}

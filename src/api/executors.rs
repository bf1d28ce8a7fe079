//! The agent's executor API.

use agent::{ContainerOfExecutor, ExecutorCall, ExecutorError, SubscribeExecutor};
use futures::Stream;
use protocol::authorization::Caller;
use protocol::v1::executor::{Call, Event, call::Type};

use super::{AgentApi, ApiError, required};

impl AgentApi {
    pub async fn subscribe_executor(
        &self,
        caller: &Caller,
        call: Call,
    ) -> Result<impl Stream<Item = Event> + use<>, ApiError> {
        self.check_sender(caller, &call).await?;
        let subscribe =
            SubscribeExecutor((call.framework_id, call.executor_id), required(call.subscribe, "subscribe")?);
        Ok(self.actors.agent.ask(subscribe).await??.into_stream())
    }

    /// Any call but SUBSCRIBE. Mesos takes a heartbeat from anyone.
    pub async fn execute(&self, caller: &Caller, call: Call) -> Result<(), ApiError> {
        self.check_sender(caller, &call).await?;
        match call.r#type() {
            Type::Unknown => Err(ApiError::Missing("type")),
            Type::Heartbeat => Ok(()),
            _ => Ok(self.actors.agent.ask(ExecutorCall(call)).await??),
        }
    }

    /// A token is good for one run of one executor: not for a later one that has the same id.
    async fn check_sender(&self, caller: &Caller, call: &Call) -> Result<(), ApiError> {
        let Some(claims) = &caller.executor else { return Ok(()) };
        let key = (call.framework_id.clone(), call.executor_id.clone());
        let container = self.actors.agent.ask(ContainerOfExecutor(key)).await?;
        let is_own = container.as_ref() == Some(&claims.container_id);
        is_own.then_some(()).ok_or_else(|| ApiError::Forbidden("the token is not that of this executor".into()))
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

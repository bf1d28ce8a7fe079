//! The operator's calls about maintenance, and about taking agents out of service.

use std::time::Duration;

use master::{AgentOrder, GetMaintenance, Maintain, Master, OrderAgent, OrderError};
use process::Pid;
use protocol::authorization::{Action, Approver};
use protocol::v1::master::{Call, Response, SplitDuration, call::Type, response};
use protocol::{AgentId, v1};

use super::{ApiError, permitted, required};

pub async fn change(master: &Pid<Master>, call: Call, approver: &Approver) -> Result<(), ApiError> {
    let maintain = async |change: Maintain| master.ask(change).await?.map_err(ApiError::invalid);
    match call.r#type() {
        Type::UpdateMaintenanceSchedule => {
            let update = required(call.update_maintenance_schedule, "update_maintenance_schedule")?;
            maintain(Maintain::Schedule(update.schedule)).await
        }
        Type::StartMaintenance => {
            maintain(Maintain::Down(required(call.start_maintenance, "start_maintenance")?.machines)).await
        }
        Type::StopMaintenance => {
            maintain(Maintain::Up(required(call.stop_maintenance, "stop_maintenance")?.machines)).await
        }
        _ => {
            let (id, order) = read_order(call)?;
            if matches!(order, AgentOrder::Drain(config) if config.mark_gone()) {
                permitted(approver.may(Action::MarkAgentGone), Action::MarkAgentGone)?;
            }
            master.ask(OrderAgent(id, order)).await?.map_err(|error| refusal(order, error))
        }
    }
}

fn read_order(call: Call) -> Result<(AgentId, AgentOrder), ApiError> {
    Ok(match call.r#type() {
        Type::DrainAgent => {
            let drain = required(call.drain_agent, "drain_agent")?;
            let max_grace_period = drain.max_grace_period.map(read_grace).transpose()?.map(Into::into);
            let config = v1::DrainConfig { max_grace_period, mark_gone: Some(drain.mark_gone()) };
            (drain.agent_id, AgentOrder::Drain(config))
        }
        Type::DeactivateAgent => {
            (required(call.deactivate_agent, "deactivate_agent")?.agent_id, AgentOrder::Deactivate)
        }
        Type::ReactivateAgent => {
            (required(call.reactivate_agent, "reactivate_agent")?.agent_id, AgentOrder::Reactivate)
        }
        _ => (required(call.mark_agent_gone, "mark_agent_gone")?.agent_id, AgentOrder::MarkGone),
    })
}

fn read_grace(grace: SplitDuration) -> Result<Duration, ApiError> {
    let (Ok(seconds), Ok(nanos)) = (grace.seconds().try_into(), grace.nanos().try_into()) else {
        return Err(ApiError::invalid("'drain_agent.max_grace_period' must not be negative"));
    };
    Ok(Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos)))
}

/// MARK_AGENT_GONE is older than the others, and Mesos gives it statuses of its own.
fn refusal(order: AgentOrder, error: OrderError) -> ApiError {
    match (order, error) {
        (AgentOrder::MarkGone, OrderError::Unknown(id)) => ApiError::NotFound(format!("agent {id}")),
        (AgentOrder::MarkGone, error @ OrderError::Leaving(_)) => ApiError::Busy(error.into()),
        (_, error @ OrderError::Leaving(_)) => ApiError::Conflict(error.into()),
        (_, error) => ApiError::invalid(error),
    }
}

/// As in Mesos, one who may not view them is shown no machines.
pub async fn view(master: &Pid<Master>, call: Type, approver: &Approver) -> Result<Response, ApiError> {
    let (schedule, status) = master.ask(GetMaintenance).await?;
    let schedule = if approver.may(Action::GetMaintenanceSchedule) { schedule } else { Default::default() };
    let status = if approver.may(Action::GetMaintenanceStatus) { status } else { Default::default() };
    Ok(if call == Type::GetMaintenanceSchedule {
        Response { get_maintenance_schedule: Some(response::GetMaintenanceSchedule { schedule }), ..Default::default() }
    } else {
        Response { get_maintenance_status: Some(response::GetMaintenanceStatus { status }), ..Default::default() }
    })
}

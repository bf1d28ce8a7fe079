//! Which agent the master may ask on a page's behalf.

use std::net::SocketAddr;

use protocol::authorization::Action;

use super::{Query, tasks};
use crate::api::files::sandbox_of;
use crate::api::{ApiError, Sight};

pub struct Site {
    pub agent: SocketAddr,
    /// If the query names a task, and the caller may read its sandbox.
    pub sandbox: Option<String>,
}

/// The agent of the task that the query names, or else the agent that it names. The browser never gives an address.
pub fn site(Sight { snapshot, approver, .. }: &Sight, query: &Query) -> Result<Site, ApiError> {
    let task = query.task.is_some().then(|| tasks::find(snapshot, query)).transpose()?;
    let id = task.map(|task| &task.agent_id).or(query.agent.as_ref()).ok_or(ApiError::Missing("agent"))?;
    let agent = snapshot.agents.iter().find(|agent| agent.id == *id);
    let agent = agent.ok_or_else(|| ApiError::NotFound(format!("a registered agent {id:?}")))?;
    let may_read = |task: &&protocol::Task| {
        let mut frameworks =
            snapshot.frameworks.iter().chain(&snapshot.completed_frameworks).map(|view| &view.framework);
        let of_framework = frameworks.find(|each| each.id == task.framework_id).map(|each| each.info.user.as_str());
        let own = task.details.as_ref().and_then(|details| details.user.as_deref());
        approver.may_on_optional(Action::AccessSandbox, own.or(of_framework))
    };
    Ok(Site { agent: agent.host.address, sandbox: task.filter(may_read).map(|task| sandbox_of(&task.to_wire())) })
}

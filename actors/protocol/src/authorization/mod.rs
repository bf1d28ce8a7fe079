//! Who is calling, and whether they may.

mod acls;
mod action;
mod operations;
mod parse;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::acls::Acls;
pub use self::action::{Action, ENDPOINTS};
use crate::resources::Kind;
use crate::{ContainerId, Executor, ExecutorId, Framework, FrameworkId, Resources, Role, Task, v1};

/// Whoever made a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    /// `None` if they did not authenticate, or did so as an executor.
    pub principal: Option<String>,
    pub executor: Option<ExecutorClaims>,
}

impl Caller {
    pub fn named(principal: &str) -> Self {
        Self { principal: Some(principal.to_owned()), executor: None }
    }
}

/// Whom an executor's token was made out to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutorClaims {
    #[serde(rename = "cid")]
    pub container_id: ContainerId,
    #[serde(rename = "eid")]
    pub executor_id: ExecutorId,
    #[serde(rename = "fid")]
    pub framework_id: FrameworkId,
}

impl ExecutorClaims {
    /// An executor controls the containers that are nested in its own, and no others.
    pub fn controls(&self, container: &ContainerId) -> bool {
        *container != self.container_id && container.top() == self.container_id
    }
}

/// The ACLs as they apply to one caller. No rule gives anything to an executor.
#[derive(Clone, Debug, Default)]
pub struct Approver {
    acls: Arc<Acls>,
    caller: Caller,
}

impl Approver {
    pub fn new(acls: &Arc<Acls>, caller: &Caller) -> Self {
        Self { acls: acls.clone(), caller: caller.clone() }
    }

    /// A framework acts as the principal in its description.
    pub fn of_framework(acls: &Arc<Acls>, framework: &Framework) -> Self {
        Self { acls: acls.clone(), caller: Caller { principal: framework.info.principal.clone(), executor: None } }
    }

    pub fn principal(&self) -> Option<&String> {
        self.caller.principal.as_ref()
    }

    /// For an action that has no object, or an object that has no name.
    pub fn may(&self, action: Action) -> bool {
        self.may_on_optional(action, None)
    }

    pub fn may_on(&self, action: Action, object: &str) -> bool {
        self.may_on_optional(action, Some(object))
    }

    pub fn may_on_optional(&self, action: Action, object: Option<&str>) -> bool {
        self.caller.executor.is_none() && self.acls.permit(self.caller.principal.as_deref(), action, object)
    }

    /// Whether there is no object on which they may not. That saves a look-up, and decides when one finds nothing.
    pub fn may_on_all(&self, action: Action) -> bool {
        self.may(action) && self.acls.named_objects(action).all(|object| self.may_on(action, object))
    }

    /// As in Mesos, a framework that has no role matches no rule.
    pub fn may_register(&self, Framework { roles, .. }: &Framework) -> bool {
        let may_use = |role: &Role| self.may_on(Action::RegisterFramework, role.as_str());
        if roles.is_empty() { self.acls.permissive } else { roles.iter().all(may_use) }
    }

    /// An empty name switches to nobody, and so leaves a command with the agent's root or with its framework's user.
    pub fn may_run_as(&self, framework: &Framework, user: &str) -> bool {
        let may = |user| self.may_on(Action::RunTask, user);
        may(user) && (!user.is_empty() || (may("root") && may(&framework.info.user)))
    }

    /// Whom the task, or a custom executor that it names, would run as and may not.
    pub fn refused_user<'a>(&self, framework: &'a Framework, task: &'a v1::TaskInfo) -> Option<&'a str> {
        let of_executor = task.executor.as_ref().and_then(|executor| executor.command.as_ref());
        let users = std::iter::once(task.user()).chain(of_executor.map(|command| command.user.as_deref()));
        users.map(|user| user.unwrap_or(&framework.info.user)).find(|user| !self.may_run_as(framework, user))
    }

    pub fn sees_all_work(&self) -> bool {
        [Action::ViewFramework, Action::ViewTask, Action::ViewExecutor].into_iter().all(|view| self.may_on_all(view))
    }

    pub fn sees_framework(&self, framework: &Framework) -> bool {
        self.may_on(Action::ViewFramework, &framework.info.user)
    }

    pub fn sees_task(&self, framework: &Framework, task: &Task) -> bool {
        let user = task.details.as_ref().and_then(|details| details.user.as_ref());
        self.sees_framework(framework) && self.may_on(Action::ViewTask, user.unwrap_or(&framework.info.user))
    }

    pub fn sees_executor(&self, framework: &Framework, executor: &Executor) -> bool {
        self.sees_framework(framework) && self.may_on(Action::ViewExecutor, executor.user(framework))
    }

    pub fn sees_role(&self, role: &Role) -> bool {
        self.may_on(Action::ViewRole, role.as_str())
    }

    pub fn sees_kind(&self, kind: &Kind) -> bool {
        kind.reservations.iter().all(|reservation| self.sees_role(&reservation.role))
    }

    /// Without what is reserved for a role that they may not view.
    pub fn visible(&self, resources: &Resources) -> Resources {
        resources.filter(|kind| self.sees_kind(kind))
    }

    /// An agent's description, without what is reserved for a role that they may not view.
    pub fn visible_info(&self, mut info: v1::AgentInfo) -> v1::AgentInfo {
        let is_visible = |resource: &v1::Resource| {
            Resources::from_wire(std::slice::from_ref(resource)).is_ok_and(|it| !it.any(|kind| !self.sees_kind(kind)))
        };
        if !self.may_on_all(Action::ViewRole) {
            info.resources.retain(is_visible);
        }
        info
    }
}

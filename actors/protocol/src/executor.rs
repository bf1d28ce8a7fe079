//! An executor as master and agent both keep it. A command task has none.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::resources::Format;
use crate::secrets::Redact;
use crate::{AgentId, ExecutorId, Framework, FrameworkId, Resources, Role, v1};

/// Names an executor on one agent.
pub type ExecutorKey = (FrameworkId, ExecutorId);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Executor {
    /// Without its resources and its secrets.
    pub info: v1::ExecutorInfo,
    pub framework_id: FrameworkId,
    pub agent_id: AgentId,
    pub role: Role,
    /// Its own, which it holds for as long as it runs.
    pub resources: Resources,
    /// Whether its tasks share its cgroups. They must all agree.
    pub shares_cgroups: bool,
}

impl Executor {
    pub fn id(&self) -> &ExecutorId {
        &self.info.executor_id
    }

    pub fn key(&self) -> ExecutorKey {
        (self.framework_id.clone(), self.id().clone())
    }

    pub fn user<'a>(&'a self, framework: &'a Framework) -> &'a str {
        self.info.command.as_ref().and_then(|command| command.user.as_ref()).unwrap_or(&framework.info.user)
    }

    /// Mesos's default executor runs task groups. Here the agent does its work.
    pub fn is_default(&self) -> bool {
        self.info.r#type() == v1::executor_info::Type::Default
    }

    pub fn shutdown_grace(&self) -> Option<Duration> {
        self.info.shutdown_grace_period?.to_duration()
    }

    /// Whether a task that asks for `other` can run on this.
    pub fn is_compatible_with(&self, other: &Self) -> bool {
        Self::are_alike(&self.info, &other.info)
            && self.resources == other.resources
            && (self.role == other.role || self.resources.is_empty())
    }

    /// As in Mesos, labels and the grace period may differ, order means nothing, and a default equals no value.
    pub fn are_alike(one: &v1::ExecutorInfo, other: &v1::ExecutorInfo) -> bool {
        let plain_command = |command: &v1::CommandInfo| {
            let variables = command.environment.iter().flat_map(|environment| &environment.variables);
            let variables: BTreeSet<_> = variables.map(|each| (each.name.clone(), each.value().to_owned())).collect();
            let uris = command
                .uris
                .iter()
                .map(|uri| (uri.value.clone(), uri.executable(), uri.extract(), uri.output_file().to_owned()));
            let words = (command.value().to_owned(), command.arguments.clone(), command.user().to_owned());
            (words, command.shell(), variables, uris.collect::<BTreeSet<_>>())
        };
        (one.r#type(), &one.executor_id, one.name(), one.source(), one.data(), &one.container, &one.discovery)
            == (
                other.r#type(),
                &other.executor_id,
                other.name(),
                other.source(),
                other.data(),
                &other.container,
                &other.discovery,
            )
            && one.command.as_ref().map(plain_command) == other.command.as_ref().map(plain_command)
    }

    /// The form in which [`Executor::info`] is kept.
    pub fn bare_info(info: &v1::ExecutorInfo, framework_id: &FrameworkId) -> v1::ExecutorInfo {
        v1::ExecutorInfo { resources: Vec::new(), framework_id: Some(framework_id.clone()), ..info.clone() }.redacted()
    }

    pub fn to_wire(&self, format: Format) -> v1::ExecutorInfo {
        v1::ExecutorInfo { resources: self.resources.to_wire(format, Some(&self.role)), ..self.info.clone() }
    }
}

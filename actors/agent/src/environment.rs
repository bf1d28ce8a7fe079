//! The environment that Mesos gives to executors and tasks, beneath their own.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use containerizer::LaunchError;
use containerizer::host::{Identity, Program};
use protocol::authorization::ExecutorClaims;
use protocol::{AgentId, ContainerId, ExecutorKey, Framework, Task, duration, v1};

use crate::Config;

pub type Environment = BTreeMap<String, String>;

/// An executor, or a command task in the place of one.
pub struct Tenant<'a> {
    pub config: &'a Config,
    pub framework: &'a Framework,
    pub agent_id: &'a AgentId,
    pub name: &'a str,
    pub sandbox: &'a Path,
    pub shutdown_grace: Duration,
}

impl Tenant<'_> {
    /// With no command, the container only holds others.
    pub fn program(
        &self,
        command: Option<&v1::CommandInfo>,
        more: Environment,
        user: Option<Identity>,
    ) -> Result<Program, LaunchError> {
        let own = command.map_or_else(|| Ok(Program { is_idle: true, ..Program::default() }), Program::of)?;
        let mut defaults = self.config.environment.clone();
        defaults.entry("LIBPROCESS_IP".to_owned()).or_insert_with(|| self.config.address.ip().to_string());
        defaults.extend(self.variables().map(|(name, value)| (name.to_owned(), value)));
        defaults.extend(more);
        let orphan_limit = if self.framework.checkpoints() { self.config.recovery_timeout } else { Duration::ZERO };
        Ok(Program { defaults, sandbox: self.sandbox.to_owned(), user, orphan_limit, ..own })
    }

    fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let (config, sandbox) = (self.config, self.sandbox.to_string_lossy());
        let always = [
            ("LIBPROCESS_PORT", "0".to_owned()),
            ("MESOS_AGENT_ENDPOINT", config.address.to_string()),
            ("MESOS_CHECKPOINT", u8::from(self.framework.checkpoints()).to_string()),
            ("MESOS_DIRECTORY", sandbox.to_string()),
            ("MESOS_EXECUTOR_ID", self.name.to_owned()),
            ("MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD", duration::format(self.shutdown_grace)),
            ("MESOS_FRAMEWORK_ID", self.framework.id.to_string()),
            ("MESOS_SANDBOX", sandbox.to_string()),
            ("MESOS_SLAVE_ID", self.agent_id.to_string()),
            ("MESOS_SLAVE_PID", format!("slave(1)@{}", config.address)),
        ];
        let recovery = self.framework.checkpoints().then(|| {
            [
                ("MESOS_RECOVERY_TIMEOUT", duration::format(config.recovery_timeout)),
                ("MESOS_SUBSCRIPTION_BACKOFF_MAX", duration::format(config.executor_reregistration_timeout)),
            ]
        });
        always.into_iter().chain(recovery.into_iter().flatten())
    }
}

pub fn of_executor(config: &Config, key: &ExecutorKey, container: &ContainerId) -> Environment {
    let ((framework_id, executor_id), container_id) = (key.clone(), container.clone());
    let token =
        config.notary.as_ref().map(|it| it.token_for(&ExecutorClaims { container_id, executor_id, framework_id }));
    token.map(|token| ("MESOS_EXECUTOR_AUTHENTICATION_TOKEN".to_owned(), token)).into_iter().collect()
}

pub fn of_task(task: &Task) -> Environment {
    [("MESOS_ALLOCATION_ROLE".to_owned(), task.role.to_string())].into()
}

/// A task of a group is told nothing of its executor.
pub fn of_group_task(config: &Config, task: &Task) -> Environment {
    let address = ("MESOS_CONTAINER_IP".to_owned(), config.address.ip().to_string());
    config.environment.clone().into_iter().chain(of_task(task)).chain([address]).collect()
}

//! A command task's program: its arguments, and the environment that Mesos gives it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use containerizer::host::{Identity, Program};
use protocol::duration;
use protocol::v1::{self, environment::Variable};

use crate::Config;
use crate::checkpoint::RunRecord;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn program(
    config: &Config,
    record: &RunRecord,
    command: &v1::CommandInfo,
    sandbox: PathBuf,
    user: Option<Identity>,
) -> io::Result<Program> {
    let value = command.value.clone().ok_or_else(|| io::Error::other("'command.value' is not set"))?;
    let (path, arguments) = if command.shell() {
        ("/bin/sh".to_owned(), vec!["sh".to_owned(), "-c".to_owned(), value])
    } else {
        (value, command.arguments.clone())
    };
    let mut environment = BTreeMap::from([("PATH".to_owned(), DEFAULT_PATH.to_owned())]);
    environment.extend(config.environment.clone());
    environment.extend(
        mesos_variables(config, record, &sandbox.to_string_lossy()).map(|(name, value)| (name.to_owned(), value)),
    );
    for variable in command.environment.iter().flat_map(|environment| &environment.variables) {
        environment.insert(variable.name.clone(), value_of(variable)?);
    }
    let orphan_limit = if record.framework.checkpoints() { config.recovery_timeout } else { Duration::ZERO };
    Ok(Program { path, arguments, environment, sandbox, user, orphan_limit, ..Program::default() })
}

fn mesos_variables(
    config: &Config,
    RunRecord { framework, task, .. }: &RunRecord,
    sandbox: &str,
) -> impl Iterator<Item = (&'static str, String)> {
    let always = [
        ("LIBPROCESS_IP", config.address.ip().to_string()),
        ("LIBPROCESS_PORT", "0".to_owned()),
        ("MESOS_AGENT_ENDPOINT", config.address.to_string()),
        ("MESOS_ALLOCATION_ROLE", task.role.to_string()),
        ("MESOS_CHECKPOINT", u8::from(framework.checkpoints()).to_string()),
        ("MESOS_DIRECTORY", sandbox.to_owned()),
        ("MESOS_EXECUTOR_ID", task.id.to_string()),
        ("MESOS_EXECUTOR_SHUTDOWN_GRACE_PERIOD", duration::format(config.executor_shutdown_grace_period)),
        ("MESOS_FRAMEWORK_ID", framework.id.to_string()),
        ("MESOS_SANDBOX", sandbox.to_owned()),
        ("MESOS_SLAVE_ID", task.agent_id.to_string()),
        ("MESOS_SLAVE_PID", format!("slave(1)@{}", config.address)),
    ];
    let recovery =
        framework.checkpoints().then(|| ("MESOS_RECOVERY_TIMEOUT", duration::format(config.recovery_timeout)));
    always.into_iter().chain(recovery)
}

fn value_of(variable: &Variable) -> io::Result<String> {
    let fault = |fault| io::Error::other(format!("environment variable {:?} {fault}", variable.name));
    let Some(secret) = &variable.secret else { return Ok(variable.value().to_owned()) };
    let data =
        secret.value.as_ref().ok_or_else(|| fault("refers to a secret store, which is not supported"))?.data.clone();
    String::from_utf8(data).map_err(|_| fault("is not UTF-8"))
}

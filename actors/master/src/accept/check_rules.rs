//! What makes a task's health check and general check valid.

use protocol::v1::{self, CheckInfo, HealthCheck, check_info, health_check};

use super::task_rules::{TaskError, check_environment, require};

pub fn health_check(check: &HealthCheck) -> Result<(), TaskError> {
    use health_check::Type;
    match (check.kind(), &check.command, &check.http, &check.tcp) {
        (Type::Command, Some(command), ..) => check_command(command)?,
        (Type::Http, _, Some(http), _) => {
            let is_known = matches!(http.scheme.as_deref(), None | Some("http" | "https"));
            require(is_known, "The 'scheme' of a health check must be http or https")?;
            check_path(http.path.as_deref())?;
        }
        (Type::Tcp, .., Some(_)) => {}
        _ => return Err(TaskError::Rule("A health check needs a 'type', and the field that this names")),
    }
    check_times(&[
        check.delay_seconds(),
        check.interval_seconds(),
        check.timeout_seconds(),
        check.grace_period_seconds(),
    ])
}

pub fn general_check(check: &CheckInfo) -> Result<(), TaskError> {
    use check_info::Type;
    match (check.r#type(), &check.command, &check.http, &check.tcp) {
        (Type::Command, Some(command), ..) => check_command(&command.command)?,
        (Type::Http, _, Some(http), _) => check_path(http.path.as_deref())?,
        (Type::Tcp, .., Some(_)) => {}
        _ => return Err(TaskError::Rule("A check needs a 'type', and the field that this names")),
    }
    check_times(&[check.delay_seconds(), check.interval_seconds(), check.timeout_seconds()])
}

fn check_command(command: &v1::CommandInfo) -> Result<(), TaskError> {
    require(command.value.is_some(), "The command of a check needs a 'value'")?;
    check_environment(command)
}

fn check_path(path: Option<&str>) -> Result<(), TaskError> {
    require(path.is_none_or(|path| path.starts_with('/')), "The 'path' of a check must start with '/'")
}

fn check_times(seconds: &[f64]) -> Result<(), TaskError> {
    require(seconds.iter().all(|seconds| *seconds >= 0.0), "The times of a check must not be negative")
}

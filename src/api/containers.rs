//! The agent's calls for nested and standalone containers.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;

use containerizer::messages::{LaunchCommand, Limits, List, Listed, Ready, Remove, Signal, Subject, Usage, Wait};
use containerizer::{LaunchError, Termination, nested_sandbox};
use futures::future::join_all;
use nix::libc::{SIGKILL, SIGRTMAX};
use protocol::authorization::{Action, Caller};
use protocol::resources::Format;
use protocol::v1::agent::call;
use protocol::v1::agent::response::{self, get_containers::Container};
use protocol::v1::task_status::Reason;
use protocol::v1::{self, TaskState};
use protocol::{ContainerId, Resources, ids};

use super::{AgentApi, ApiError, Daemon, Handled, permitted};

/// As in Mesos.
const LONGEST_NAME: usize = 242;

impl AgentApi {
    /// Checks the id and the caller, and waits until a restarted agent knows its containers.
    pub(super) async fn admit(
        &self,
        caller: &Caller,
        id: &v1::ContainerId,
        action: Action,
    ) -> Result<ContainerId, ApiError> {
        let id = parse_id(id)?;
        permitted(self.may_on_container(caller, action, &id).await?, action)?;
        self.actors.containerizer.ask(Ready).await?;
        Ok(id)
    }

    pub(super) async fn launch(
        &self,
        caller: &Caller,
        launch: call::LaunchContainer,
        is_debug: bool,
    ) -> Result<Handled, ApiError> {
        let (under, becoming) = if is_debug {
            (Action::LaunchSessionUnder, Action::LaunchSessionAs)
        } else {
            (Action::LaunchNestedUnder, Action::LaunchNestedAs)
        };
        let action = by_depth(&launch.container_id, under, Action::LaunchStandalone);
        let id = self.admit(caller, &launch.container_id, action).await?;
        if action == under && caller.executor.is_none() {
            let user = launch.command.as_ref().and_then(|command| command.user.as_deref());
            permitted(self.approver(caller).may_on_optional(becoming, user), becoming)?;
        }
        let resources = Resources::from_wire(&launch.resources).map_err(ApiError::invalid)?;
        let limits = launch.limits.into_iter().map(|(name, limit)| (name, limit.value)).collect();
        let subject = Subject {
            limits: Limits::of(&resources, [(&resources, &limits)]),
            resources,
            sandbox: nested_sandbox(&self.work_dir, &id),
            info: launch.container.map(Box::new),
            id,
            is_debug,
            ..Subject::default()
        };
        check(&subject, &limits).map_err(ApiError::invalid)?;
        let command = launch.command.unwrap_or_default();
        protocol::environment::check(&command)
            .map_err(|(name, fault)| ApiError::invalid(format!("the variable {name:?} {fault}")))?;
        match self.actors.containerizer.ask(LaunchCommand { subject, command, environment: BTreeMap::new() }).await? {
            Ok(_) => Ok(Handled::Done),
            Err(LaunchError::Exists) => Ok(Handled::Already),
            Err(error) => Err(ApiError::invalid(error)),
        }
    }

    pub(super) async fn wait(
        &self,
        caller: &Caller,
        id: &v1::ContainerId,
    ) -> Result<response::WaitContainer, ApiError> {
        let id = self.admit(caller, id, by_depth(id, Action::WaitNested, Action::WaitStandalone)).await?;
        let end = self.actors.containerizer.ask(Wait(id.clone())).await?.ok_or_else(|| unknown(&id))?;
        describe(&end)
    }

    pub(super) async fn kill(
        &self,
        caller: &Caller,
        id: &v1::ContainerId,
        signal: Option<i32>,
    ) -> Result<Handled, ApiError> {
        let id = self.admit(caller, id, by_depth(id, Action::KillNested, Action::KillStandalone)).await?;
        let signal = signal.unwrap_or(SIGKILL);
        if !(0..=SIGRTMAX()).contains(&signal) {
            return Err(ApiError::invalid(format!("there is no signal {signal}")));
        }
        let was_there = self.actors.containerizer.ask(Signal(id.clone(), signal)).await?;
        was_there.then_some(Handled::Done).ok_or_else(|| unknown(&id))
    }

    pub(super) async fn remove(&self, caller: &Caller, id: &v1::ContainerId) -> Result<Handled, ApiError> {
        let id = self.admit(caller, id, by_depth(id, Action::RemoveNested, Action::RemoveStandalone)).await?;
        let if_standalone = nested_sandbox(&self.work_dir, &id);
        let removed = self.actors.containerizer.ask(Remove(id, if_standalone)).await?;
        removed.map(|()| Handled::Done).map_err(|error| ApiError::Io(io::Error::other(error)))
    }

    /// Those that are asked for of the nested and the standalone containers, with what they use.
    pub(super) async fn other_containers(
        &self,
        caller: &Caller,
        shown: call::GetContainers,
    ) -> Result<Vec<Container>, ApiError> {
        let containerizer = &self.actors.containerizer;
        let is_shown = |it: &Listed| {
            (it.is_standalone && shown.show_standalone()) || (it.id.parent().is_some() && shown.show_nested())
        };
        let (listed, mut seen) = (containerizer.ask(List).await?, Vec::new());
        let standalone: process::Set<_> = listed.iter().filter(|it| it.is_standalone).map(|it| it.id.clone()).collect();
        for container in listed.into_iter().filter(is_shown) {
            let is_standalone = standalone.contains(&container.id.top());
            let action = if is_standalone { Action::ViewStandaloneContainer } else { Action::ViewContainer };
            seen.extend(self.may_on_container(caller, action, &container.id).await?.then_some(container));
        }
        let described = seen.into_iter().map(async |Listed { id, pid, .. }| {
            let status =
                v1::ContainerStatus { container_id: Some(id.to_wire()), executor_pid: pid, ..Default::default() };
            Container {
                container_id: id.to_wire(),
                container_status: Some(status),
                resource_statistics: containerizer.ask(Usage(id)).await.ok().flatten(),
                ..Container::default()
            }
        });
        Ok(join_all(described).await)
    }
}

pub(super) fn unknown(id: &ContainerId) -> ApiError {
    ApiError::NotFound(format!("container {id}"))
}

fn by_depth(id: &v1::ContainerId, nested: Action, top: Action) -> Action {
    if id.parent.is_some() { nested } else { top }
}

fn parse_id(v1::ContainerId { value, parent }: &v1::ContainerId) -> Result<ContainerId, ApiError> {
    let fault = match ids::validate(value) {
        _ if value.len() > LONGEST_NAME => format!("must not be longer than {LONGEST_NAME} bytes"),
        Err(fault) => fault.to_string(),
        Ok(()) if value.contains(['.', ' ']) => "must not contain a dot or a space".to_owned(),
        Ok(()) => {
            let parent = parent.as_deref().map(parse_id).transpose()?;
            return Ok(parent.map_or_else(|| value.as_str().into(), |parent| parent.child(value)));
        }
    };
    Err(ApiError::invalid(format!("each 'value' of a container's id {fault}")))
}

/// The first of Mesos's rules that the launch breaks.
fn check(
    Subject { id, resources, info, is_debug, .. }: &Subject,
    limits: &BTreeMap<String, f64>,
) -> Result<(), &'static str> {
    let depth = std::iter::successors(id.parent(), ContainerId::parent).count();
    let shares_cgroups = info.as_ref().and_then(|info| info.linux_info.as_ref()?.share_cgroups);
    let special =
        resources.filter(|kind| !kind.reservations.is_empty() || kind.revocable || kind.is_persistent_volume());
    let rules = [
        (
            depth > 0 || special.is_empty(),
            "a standalone container cannot have reserved or revocable resources, or volumes",
        ),
        (
            depth > 0 || shares_cgroups != Some(true),
            "a standalone container has no parent whose cgroups it could share",
        ),
        (
            depth < 2 || (resources.is_empty() && limits.is_empty()),
            "a container nested twice cannot have resources or limits",
        ),
        (
            (depth < 2 && !is_debug) || shares_cgroups != Some(false),
            "a session or a container nested twice must share cgroups",
        ),
        (resources.amount("gpus").is_whole(), "'gpus' must be a whole number"),
        (limits.keys().all(|name| name == "cpus" || name == "mem"), "only 'cpus' and 'mem' can have 'limits'"),
        (
            limits.iter().all(|(name, limit)| *limit >= resources.amount(name).to_f64()),
            "a limit must not be less than its request",
        ),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule))
}

fn describe(end: &Termination) -> Result<response::WaitContainer, ApiError> {
    if !end.report.is_clean() {
        return Err(ApiError::Io(io::Error::other(end.report.to_string())));
    }
    let plain = response::WaitContainer { exit_status: end.exit.map(ExitStatusExt::into_raw), ..Default::default() };
    let failed = |reason: Reason, message| response::WaitContainer {
        state: Some(TaskState::TaskFailed.into()),
        reason: Some(reason.into()),
        message: Some(message),
        ..plain.clone()
    };
    Ok(match (end.limitations.first(), &end.launch_error) {
        (Some(first), _) => {
            let messages: Vec<_> = end.limitations.iter().map(|each| each.message.as_str()).collect();
            let resources =
                end.limitations.iter().flat_map(|each| each.resources.to_wire(Format::Stack, None)).collect();
            let limitation = Some(v1::TaskResourceLimitation { resources });
            response::WaitContainer { limitation, ..failed(first.reason, messages.join("; ")) }
        }
        (None, Some(error)) => failed(Reason::ContainerLaunchFailed, format!("Failed to launch container: {error}")),
        (None, None) => plain,
    })
}

#[cfg(test)]
mod tests {
    use containerizer::{Outcome, Report, Stage, Step};

    use super::*;

    #[test]
    fn a_failed_destroy_answers_with_every_error() {
        let failed = |cause: &str| Step { stage: Stage::Isolators, part: None, outcome: Outcome::Failed(cause.into()) };
        let report = Report { steps: vec![failed("one"), failed("two")] };
        let end = Termination { started: None, exit: None, launch_error: None, limitations: Vec::new(), report };
        let error = describe(&end).unwrap_err();
        assert_eq!(error.status(), 500);
        assert_eq!(error.to_string(), "Failed to clean up an isolator when destroying container: one; two");
    }
}

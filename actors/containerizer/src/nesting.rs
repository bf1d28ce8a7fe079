//! Nested, debug and standalone containers: where they go, what they inherit, and how they are cleared away.

use std::io;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use futures::future::ready;
use process::{Handle, Later, time};
use protocol::v1::{ContainerInfo, LinuxInfo};

use crate::actor::Crew;
use crate::container::{Container, State};
use crate::host::{Papers, Program, Rotation, Streams};
use crate::launch::Plan;
use crate::messages::{Forget, LaunchCommand, Remove, RemoveError, Run, Subject};
use crate::{Containerizer, LaunchError, docker, nested_sandbox};

/// How long the end of a standalone container is kept for a waiter who does not come.
const STANDALONE_MEMORY: Duration = Duration::from_secs(3600);
/// A session may stream any amount to its client. Its logs keep only the end.
const SESSION_LOGS: Rotation = Rotation { size: 1 << 20, kept: 1 };

impl Containerizer {
    /// Checks that a container can be launched, and chooses the sandbox of a nested one.
    pub(crate) fn place(&self, subject: Subject, plan: &Plan) -> Result<Subject, LaunchError> {
        if self.containers.contains_key(&subject.id) {
            return Err(LaunchError::Exists);
        }
        let Some(parent) = subject.id.parent() else { return Ok(subject) };
        let running = self.containers.get(&parent).filter(|parent| parent.state() == State::Running);
        let above = running.ok_or(LaunchError::NoParent(parent))?.subject();
        let has_own = plan.program.streams != Streams::Discarded;
        let sandbox = if has_own { nested_sandbox(&above.sandbox, &subject.id) } else { above.sandbox.clone() };
        let info = if subject.is_debug { confined_like(&above, subject.info) } else { subject.info };
        Ok(Subject { sandbox, info, ..subject })
    }
}

/// Unless it says otherwise, a debug container may do no more than its parent may. A health check is one.
fn confined_like(parent: &Subject, own: Option<Box<ContainerInfo>>) -> Option<Box<ContainerInfo>> {
    let Some(above) = &parent.info else { return own };
    let mut info = own.unwrap_or_else(|| ContainerInfo { r#type: above.r#type, ..ContainerInfo::default() }.into());
    let privileges = |linux| LinuxInfo { share_pid_namespace: None, ipc_mode: None, shm_size: None, ..linux };
    info.linux_info = info.linux_info.or_else(|| above.linux_info.clone().map(privileges));
    info.rlimit_info = info.rlimit_info.or_else(|| above.rlimit_info.clone());
    Some(info)
}

/// Completes the program of a nested or standalone container, and makes its sandbox.
pub async fn move_in(crew: &Crew, subject: &Subject, user: Option<&str>, program: &mut Program) -> io::Result<()> {
    if let Some(user) = user.filter(|user| crew.config.switch_user && !user.is_empty()) {
        program.user = Some(crew.premises.identify(user).await?);
    }
    program.sandbox.clone_from(&subject.sandbox);
    program.orphan_limit = if crew.config.is_restartable { time::FOREVER } else { Duration::ZERO };
    if let Some(parent) = subject.id.parent() {
        let mut heritage = crew.launcher.heritage(&parent).await?;
        program.user = program.user.take().or(heritage.user);
        program.orphan_limit = heritage.orphan_limit;
        if subject.is_debug {
            heritage.environment.append(&mut program.defaults);
            (program.defaults, program.directory) = (heritage.environment, Some(heritage.directory));
            (program.orphan_limit, program.rotation) = (Duration::ZERO, Some(SESSION_LOGS));
        }
    }
    if !subject.is_debug {
        program.papers = Some(Box::new(Papers::of(subject)));
        program.environment.insert("MESOS_SANDBOX".to_owned(), subject.sandbox.to_string_lossy().into_owned());
    }
    if program.streams == Streams::Discarded {
        return Ok(());
    }
    crew.premises.make_sandbox(&program.sandbox, program.user.as_ref()).await?;
    let Some(user) = &program.user else { return Ok(()) };
    let depth = std::iter::successors(subject.id.parent(), protocol::ContainerId::parent).count();
    crew.premises.open_the_way(&program.sandbox, depth, user).await
}

/// No executor's end clears a standalone container away.
pub async fn forget_in_time(crew: Rc<Crew>, container: Rc<Container>) {
    container.released.wait().await;
    let _ = time::within(STANDALONE_MEMORY, container.awaited.wait()).await;
    if !container.forgotten.initialized() {
        crew.cx.pid().tell(Forget(container.id().clone()));
    }
}

impl Handle<LaunchCommand> for Containerizer {
    fn handle(&mut self, launch: LaunchCommand) -> Later<Result<u32, LaunchError>> {
        let is_ours = |old: &Container| old.is_standalone || old.id().parent().is_some();
        if self.containers.get(&launch.subject.id).is_some_and(|old| old.released.initialized() && is_ours(old)) {
            let (forgotten, pid) = (self.forget(&launch.subject.id), self.crew.cx.pid().clone());
            return Later::or_discard(async move {
                forgotten.await;
                pid.ask(launch).await.ok()
            });
        }
        let LaunchCommand { subject, command, environment } = launch;
        let program = match Program::of(&command) {
            Ok(program) => program,
            Err(error) => return Later::new(ready(Err(error))),
        };
        let streams = if subject.is_debug { Streams::Session } else { Streams::Logged };
        let plan = Plan {
            program: Program { defaults: environment, streams, ..program },
            uris: command.uris,
            user: command.user,
            is_standalone: subject.id.parent().is_none(),
        };
        Later::new(self.launch(subject, plan))
    }
}

impl Handle<Run> for Containerizer {
    fn handle(&mut self, Run(id, command): Run) -> Later<Result<ExitStatus, LaunchError>> {
        let program = match Program::of(&command) {
            Ok(_) if self.containers.contains_key(&id) => return Later::new(ready(Err(LaunchError::Exists))),
            Ok(program) => Program { streams: Streams::Discarded, ..program },
            Err(error) => return Later::new(ready(Err(error))),
        };
        let subject = Subject { id: id.clone(), is_debug: true, ..Subject::default() };
        // It runs as its parent does, whatever user it names: no ACL has been asked about that one.
        let launched = self.launch(subject, Plan { program, ..Plan::default() });
        let (container, pid) = (self.containers.get(&id).cloned(), self.crew.cx.pid().clone());
        Later::new(async move {
            let launched = launched.await;
            let mut exit = None;
            if let Some(container) = container {
                exit = container.termination.wait().await.exit;
                pid.tell(Forget(id));
                if docker::went_down_with_parent(&container, exit).await {
                    return Err(LaunchError::Destroyed);
                }
            }
            launched.and(exit.ok_or(LaunchError::Destroyed))
        })
    }
}

impl Handle<Remove> for Containerizer {
    fn handle(&mut self, Remove(id, standalone_sandbox): Remove) -> Later<Result<(), RemoveError>> {
        let sandbox = match (self.containers.get(&id), id.parent()) {
            (Some(container), _) if !container.released.initialized() => Err(RemoveError::NotEnded),
            (Some(container), None) if !container.is_standalone => Err(RemoveError::OfAnExecutor),
            (_, None) => Ok(standalone_sandbox),
            (_, Some(parent)) => {
                let parent = self.containers.get(&parent).ok_or(RemoveError::NoParent);
                parent.map(|parent| nested_sandbox(&parent.subject().sandbox, &id))
            }
        };
        let removal = sandbox.map(|sandbox| (self.crew.premises.remove_sandbox(&sandbox), self.forget(&id)));
        Later::new(async move {
            let (removed, forgotten) = removal?;
            removed.await?;
            forgotten.await;
            Ok(())
        })
    }
}

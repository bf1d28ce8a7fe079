//! The launch chain: provisioning, preparing, isolating, fetching, running.

use std::fmt::Display;

use futures::TryFutureExt;
use futures::future::join_all;
use process::Discarded;
use protocol::ContainerId;
use protocol::v1::command_info::Uri;
use protocol::v1::{self, container_info};
use provisioner::Provision;

use crate::actor::Crew;
use crate::container::{Container, State};
use crate::host::{Program, WindowSize};
use crate::nesting;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    #[error("the container was destroyed during its launch")]
    Destroyed,
    #[error("a container with this id exists already")]
    Exists,
    #[error("the parent container {0} is not running")]
    NoParent(ContainerId),
    #[error("{0}")]
    Command(String),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("{part}: {cause}")]
    Failed { part: String, cause: String },
}

impl LaunchError {
    fn in_part(part: &str, cause: impl Display) -> Self {
        Self::Failed { part: part.to_owned(), cause: cause.to_string() }
    }
}

/// Flattens an actor's reply, and names the actor in its error.
fn from_actor<T, E: Display>(part: &str, reply: Result<Result<T, E>, Discarded>) -> Result<T, LaunchError> {
    reply.map_err(|error| LaunchError::in_part(part, error))?.map_err(|error| LaunchError::in_part(part, error))
}

/// What a launch is to run.
#[derive(Default)]
pub struct Plan {
    pub program: Program,
    pub uris: Vec<Uri>,
    /// A name that is still to be looked up.
    pub user: Option<String>,
    pub is_standalone: bool,
}

pub struct Launching<'a> {
    pub crew: &'a Crew,
    pub container: &'a Container,
}

impl Launching<'_> {
    /// Returns the command's pid. The plan is dropped on the way, so its secrets do not outlast the launch.
    pub async fn run(&self, mut plan: Plan) -> Result<u32, LaunchError> {
        self.container.subject().info.as_deref().map_or(Ok(()), check_supported)?;
        self.stage(State::Provisioning, self.complete(&mut plan).and_then(|()| self.provision())).await?;
        let Plan { program, uris, .. } = plan;
        let (sandbox, user) = (program.sandbox.clone(), program.user.clone());
        self.stage(State::Preparing, self.prepare()).await?;
        let pid = self.stage(State::Isolating, self.isolate(program)).await?;
        let fetch = async { self.crew.fetcher.fetch(&uris, &sandbox, user.as_ref()).await };
        self.stage(State::Fetching, self.unless_doomed(fetch)).await?;
        self.stage(State::Running, self.exec(pid)).await?;
        Ok(pid)
    }

    /// No stage begins once a destroy has, and a destroy waits for the one that is under way.
    async fn stage<T>(
        &self,
        stage: State,
        work: impl Future<Output = Result<T, LaunchError>>,
    ) -> Result<T, LaunchError> {
        let _under_way = self.container.begin(stage)?;
        self.crew.cx.step(stage.name(), self.container.tags(), work).await
    }

    /// Adds to the program what follows from the agent's flags, the container's info and its parent.
    async fn complete(&self, Plan { program, user, is_standalone, .. }: &mut Plan) -> Result<(), LaunchError> {
        let subject = self.container.subject();
        program.rotation = self.crew.config.rotation;
        if *is_standalone || subject.id.parent().is_some() {
            let moved_in = nesting::move_in(self.crew, &subject, user.as_deref(), program).await;
            moved_in.map_err(|error| LaunchError::in_part("sandbox", error))?;
        }
        program.terminal = subject.info.as_ref().and_then(|info| info.tty_info.as_ref()).map(WindowSize::from);
        if program.terminal.is_some() {
            program.environment.entry("TERM".to_owned()).or_insert_with(|| "xterm".to_owned());
        }
        Ok(())
    }

    async fn provision(&self) -> Result<(), LaunchError> {
        // A destroy that began while the sandbox was made had nothing to cancel yet.
        if self.container.doomed.is_cancelled() {
            return Err(LaunchError::Destroyed);
        }
        let image = self.container.subject().info.as_ref().and_then(|info| info.mesos.as_ref()?.image.clone());
        let rootfs =
            from_actor("provisioner", self.crew.provisioner.ask(Provision(self.container.id().clone(), image)).await)?;
        rootfs.map_or(Ok(()), |_| Err(LaunchError::Unsupported("A root filesystem of its own")))
    }

    /// One at a time and in order, because an isolator may build on an earlier one.
    async fn prepare(&self) -> Result<(), LaunchError> {
        let mut setup = isolator::Setup::default();
        for (name, isolator) in &self.crew.isolators {
            if self.container.doomed.is_cancelled() {
                return Err(LaunchError::Destroyed);
            }
            setup = from_actor(name, isolator.ask(isolator::Prepare(self.container.subject(), setup)).await)?;
        }
        Ok(())
    }

    /// All at once. The stage lasts until every isolator has answered, even if one has failed.
    async fn isolate(&self, program: Program) -> Result<u32, LaunchError> {
        let id = self.container.id();
        let pid =
            self.crew.launcher.fork(id, program).await.map_err(|error| LaunchError::in_part("launcher", error))?;
        let asks = self
            .crew
            .isolators
            .iter()
            .map(async |(name, isolator)| from_actor(name, isolator.ask(isolator::Isolate(id.clone(), pid)).await));
        join_all(asks).await.into_iter().collect::<Result<(), _>>()?;
        Ok(pid)
    }

    async fn unless_doomed(&self, fetch: impl Future<Output = std::io::Result<()>>) -> Result<(), LaunchError> {
        let fetched = self.container.doomed.run_until_cancelled(fetch).await.ok_or(LaunchError::Destroyed)?;
        fetched.map_err(|error| LaunchError::in_part("fetcher", error))
    }

    async fn exec(&self, pid: u32) -> Result<(), LaunchError> {
        self.crew.launcher.exec(self.container.id()).await.map_err(|error| LaunchError::in_part("launcher", error))?;
        self.container.started.set(Some(pid));
        Ok(())
    }
}

/// A task must not run with less isolation than it asked for.
fn check_supported(info: &v1::ContainerInfo) -> Result<(), LaunchError> {
    let is_in_a_sandbox = |volume: &v1::Volume| volume.source.as_ref().is_some_and(|from| from.sandbox_path.is_some());
    let asked = [
        ("A container of type DOCKER", info.r#type() == container_info::Type::Docker),
        ("'container.volumes'", !info.volumes.iter().all(is_in_a_sandbox)),
        ("'container.hostname'", info.hostname.is_some()),
        (
            "A named network in 'container.network_infos'",
            info.network_infos.iter().any(|network| network.name.is_some()),
        ),
        ("'container.linux_info'", info.linux_info.is_some()),
        ("'container.rlimit_info'", info.rlimit_info.is_some()),
    ];
    asked.into_iter().find(|(_, is_asked)| *is_asked).map_or(Ok(()), |(what, _)| Err(LaunchError::Unsupported(what)))
}

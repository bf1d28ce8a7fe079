//! The launch chain: provisioning, preparing, isolating, fetching, running.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::{join, join_all};
use futures::{FutureExt, TryFutureExt};
use isolator::{Image, Isolator, Setup, Subject, Unmet};
use process::{Discarded, Pid};
use protocol::v1::command_info::Uri;
use protocol::{ContainerId, v1};
use provisioner::{ImageConfig, Provision, Rootfs};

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
    /// The Docker engine would not run it.
    #[error("{0}")]
    NotRun(String),
    #[error(transparent)]
    Unmet(#[from] Unmet),
    #[error("{part}: {cause}")]
    Failed { part: String, cause: String },
}

impl LaunchError {
    pub(crate) fn in_part(part: &str, cause: impl Display) -> Self {
        Self::Failed { part: part.to_owned(), cause: cause.to_string() }
    }
}

/// Flattens an actor's reply, and names the actor in its error.
pub(crate) fn from_actor<T, E: Display>(part: &str, reply: Result<Result<T, E>, Discarded>) -> Result<T, LaunchError> {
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

/// What has been provisioned.
struct Images {
    own: Option<Image>,
    volumes: Vec<PathBuf>,
}

/// The user that an image names is passed over, as in Mesos: a task runs as its own.
fn into_image(Rootfs { path, config }: Rootfs) -> Image {
    let ImageConfig { entrypoint, cmd, environment, working_dir, .. } = config;
    Image { root: path, entrypoint, cmd, environment, working_dir }
}

pub struct Launching<'a> {
    pub crew: &'a Crew,
    pub container: &'a Container,
}

impl Launching<'_> {
    /// Returns the command's pid. The plan is dropped on the way, so its secrets do not outlast the launch.
    pub async fn run(&self, mut plan: Plan) -> Result<u32, LaunchError> {
        self.check_demands()?;
        let images = self.stage(State::Provisioning, self.complete(&mut plan).and_then(|()| self.provision())).await?;
        let Plan { mut program, uris, .. } = plan;
        program.awaits_files = !uris.is_empty();
        let (sandbox, user) = (program.sandbox.clone(), program.user.clone());
        let program = program.set_up(self.stage(State::Preparing, self.prepare(images)).await?)?;
        let pid = self.stage(State::Isolating, self.isolate(program)).await?;
        let fetch = async { self.crew.fetcher.fetch(&uris, &sandbox, user.as_ref()).await };
        self.stage(State::Fetching, self.unless_doomed(fetch)).await?;
        self.stage(State::Running, self.exec(pid)).await?;
        Ok(pid)
    }

    /// Before anything is made, and above all before an image is pulled.
    fn check_demands(&self) -> Result<(), Unmet> {
        let is_in_use = |wanted: &str| self.crew.isolators.iter().any(|(name, _)| name == wanted);
        self.container.subject().info.as_deref().map_or(Ok(()), |info| isolator::check_demands(info, is_in_use))
    }

    /// No stage begins once a destroy has, and a destroy waits for the one that is under way.
    pub(crate) async fn stage<T>(
        &self,
        stage: State,
        work: impl Future<Output = Result<T, LaunchError>>,
    ) -> Result<T, LaunchError> {
        let _under_way = self.container.begin(stage)?;
        self.crew.cx.step(stage.name(), self.container.tags(), work).await
    }

    /// Adds to the program what follows from the agent's flags, the container's info and its parent.
    pub(crate) async fn complete(
        &self,
        Plan { program, user, is_standalone, .. }: &mut Plan,
    ) -> Result<(), LaunchError> {
        let subject = self.container.subject();
        program.rotation = self.crew.config.rotation;
        if *is_standalone || subject.id.parent().is_some() {
            let moved_in = nesting::move_in(self.crew, &subject, user.as_deref(), program).await;
            moved_in.map_err(|error| LaunchError::in_part("sandbox", error))?;
        }
        program.terminal = subject.info.as_ref().and_then(|info| info.tty_info.as_ref()).map(WindowSize::from);
        if program.terminal.is_some() {
            program.defaults.entry("TERM".to_owned()).or_insert_with(|| "xterm".to_owned());
        }
        Ok(())
    }

    /// The container's own image and those of its volumes, all at once.
    async fn provision(&self) -> Result<Images, LaunchError> {
        // A destroy that began while the sandbox was made had nothing to cancel yet.
        if self.container.doomed.is_cancelled() {
            return Err(LaunchError::Destroyed);
        }
        let subject = self.container.subject();
        let provision = |image: Option<&v1::Image>| {
            let reply = self.crew.provisioner.ask(Provision(subject.id.clone(), image.cloned()));
            reply.map(|reply| from_actor("provisioner", reply))
        };
        let own = provision(subject.info.as_ref().and_then(|info| info.mesos.as_ref()?.image.as_ref()));
        let volumes = subject.info.iter().flat_map(|info| &info.volumes).filter(|volume| volume.image.is_some());
        let (own, volumes) = join(own, join_all(volumes.map(|volume| provision(volume.image.as_ref())))).await;
        let volumes = volumes.into_iter().filter_map(Result::transpose).map(|rootfs| Ok(rootfs?.path));
        Ok(Images { own: own?.map(into_image), volumes: volumes.collect::<Result<_, LaunchError>>()? })
    }

    /// One at a time and in order, because an isolator may build on an earlier one.
    async fn prepare(&self, Images { own, volumes }: Images) -> Result<Setup, LaunchError> {
        let subject = Arc::new(Subject { image: own, image_volumes: volumes, ..(*self.container.subject()).clone() });
        let mut setup = Setup::default();
        setup.parent = self.container.parent.as_ref().and_then(|parent| parent.started.get());
        for (name, isolator) in &self.crew.isolators {
            if self.container.doomed.is_cancelled() {
                return Err(LaunchError::Destroyed);
            }
            setup = from_actor(name, isolator.ask(isolator::Prepare(subject.clone(), setup)).await)?;
        }
        Ok(setup)
    }

    /// All at once. The stage lasts until every isolator has answered, even if one has failed.
    async fn isolate(&self, program: Program) -> Result<u32, LaunchError> {
        let (id, isolators) = (self.container.id(), &self.crew.isolators);
        let pid =
            self.crew.launcher.fork(id, program).await.map_err(|error| LaunchError::in_part("launcher", error))?;
        let isolate = async |(name, isolator): &(String, Pid<Isolator>)| {
            from_actor(name, isolator.ask(isolator::Isolate(id.clone(), pid)).await)
        };
        join_all(isolators.iter().map(isolate)).await.into_iter().collect::<Result<(), _>>()?;
        // Should a destroy end the launch here, the command has run all the same.
        self.container.started.set(self.crew.launcher.has_started(id).then_some(pid));
        self.crew.announce_networks(&self.container.subject()).await;
        Ok(pid)
    }

    pub(crate) async fn unless_doomed(
        &self,
        fetch: impl Future<Output = std::io::Result<()>>,
    ) -> Result<(), LaunchError> {
        let fetched = self.container.doomed.run_until_cancelled(fetch).await.ok_or(LaunchError::Destroyed)?;
        fetched.map_err(|error| LaunchError::in_part("fetcher", error))
    }

    async fn exec(&self, pid: u32) -> Result<(), LaunchError> {
        self.crew.launcher.exec(self.container.id()).await.map_err(|error| LaunchError::in_part("launcher", error))?;
        self.container.started.set(Some(pid));
        Ok(())
    }
}

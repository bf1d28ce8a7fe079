//! What the stages of a launch and a destroy do for a Docker container, and for a debug container inside one.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use isolator::gpu::{self, Allocate, Device, Held, Release};
use isolator::{Subject, Unmet};
use process::time::{self, Backoff};
use process::{Guard, detach, spawn};
use protocol::ContainerId;

use super::{Call, Docker, EngineError, Inspection, KILLED, Reach, Remembered};
use crate::container::{Container, State};
use crate::destroy::{Destroying, Steps};
use crate::host::{Program, Streams};
use crate::launch::{Launching, Plan, from_actor};
use crate::messages::Attached;
use crate::{LaunchError, Outcome};

const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(300));
/// How long recovery waits for the removal of orphans, which then goes on without it.
const SWEEP_PATIENCE: Duration = Duration::from_secs(5);
/// More than a supervisor takes to find the engine silent, and to kill without it.
const FORCE_PATIENCE: Duration = Duration::from_secs(10);
/// How much later than a check's end we may hear that its container has ended under it.
const NEWS_LAG: Duration = Duration::from_secs(1);

impl Docker {
    /// Whether the container is Docker's. It is refused if neither containerizer takes it.
    pub(crate) fn takes(&self, subject: &Subject, plan: &Plan, is_in_docker: bool) -> Result<bool, Unmet> {
        let is_top = subject.id.parent().is_none() && !plan.is_standalone;
        match (is_in_docker, subject.is_docker()) {
            (true, _) if subject.is_debug => Ok(true),
            (true, _) => Err(Unmet::Unsupported("Inside a Docker container, a nested one that is not a session")),
            (false, true) if is_top => Ok(true),
            (false, true) => Err(Unmet::Unsupported("A nested or standalone container of type DOCKER")),
            (false, false) if self.is_alone => {
                Err(Unmet::Containerizer { what: "A container that is not of type DOCKER", containerizer: "mesos" })
            }
            (false, false) => Ok(false),
        }
    }

    async fn in_time<T>(&self, call: Call<T>) -> Result<T, EngineError> {
        time::within(self.timeout, call).await.unwrap_or_else(|late| Err(EngineError::Silent(late.to_string())))
    }

    /// Makes a call until it succeeds.
    async fn insist(&self, action: &str, call: impl Fn() -> Call<()>) {
        let mut backoff = RETRY;
        while let Err(error) = self.in_time(call()).await {
            let delay = backoff.next_delay();
            tracing::warn!("cannot {action}: {error}; trying again in {delay:?}");
            time::sleep(delay).await;
        }
    }

    async fn remove_after(self: Rc<Self>, id: ContainerId, delay: Duration) {
        time::sleep(delay).await;
        self.insist(&format!("remove the Docker container of {id}"), || self.engine.remove(&id)).await;
    }

    /// Returns the containers that may still run. An engine that is down does not hold the agent up.
    pub(crate) async fn recover(self: &Rc<Self>) -> Result<Vec<Remembered>, EngineError> {
        let mut remembered = self.engine.recover().await?;
        for Remembered { id, retired, .. } in remembered.extract_if(.., |each| each.retired.is_some()) {
            detach(self.clone().remove_after(id, self.remove_delay.saturating_sub(retired.unwrap_or_default())));
        }
        if self.kills_orphans && !matches!(time::within(SWEEP_PATIENCE, self.engine.sweep()).await, Ok(Ok(()))) {
            let this = self.clone();
            detach(async move { this.insist("remove orphaned Docker containers", || this.engine.sweep()).await });
        }
        Ok(remembered)
    }

    /// With no delay, the container is gone when this returns, unless the engine fails.
    pub(crate) async fn forget(self: &Rc<Self>, container: &Container) {
        let id = container.id();
        if container.reach.get() == Reach::Nothing {
            return;
        }
        if let Err(error) = self.engine.retire(id).await {
            tracing::warn!("cannot note the end of container {id}: {error}");
        }
        if !self.remove_delay.is_zero() || self.in_time(self.engine.remove(id)).await.is_err() {
            detach(self.clone().remove_after(id.clone(), self.remove_delay));
        }
    }

    async fn gpus_of(&self, id: &ContainerId) -> Vec<Device> {
        let Some(allocator) = &self.gpus else { return Vec::new() };
        allocator.ask(Held(id.clone())).await.unwrap_or_default()
    }

    pub(crate) async fn update(&self, subject: &Subject) -> Result<(), EngineError> {
        if self.gpus.is_some() && self.gpus_of(&subject.id).await.len() != gpu::count_in(&subject.resources) {
            let rule = "the GPUs of a running container cannot change, so they must be its executor's own";
            return Err(EngineError::Invalid(rule.to_owned()));
        }
        self.in_time(self.engine.update(subject)).await
    }
}

/// The engine kills a check with its container, and that says nothing of the task's health.
pub(crate) async fn went_down_with_parent(check: &Container, exit: Option<ExitStatus>) -> bool {
    let is_suspect = check.docker.is_some() && exit.is_none_or(|exit| exit.into_raw() == KILLED << 8);
    let Some(parent) = check.parent.as_ref().filter(|_| is_suspect) else { return false };
    time::within(NEWS_LAG, parent.doomed.cancelled()).await.is_ok()
}

/// Mesos's executor would be the one to find that the engine will not run a container, and these are its words.
fn not_run(error: EngineError) -> LaunchError {
    match error {
        EngineError::Invalid(cause) => LaunchError::NotRun(format!("Failed to create docker run options: {cause}")),
        EngineError::Refused(cause) => LaunchError::NotRun(format!("Failed to run docker container: {cause}")),
        other => LaunchError::in_part("docker", other),
    }
}

impl Launching<'_> {
    pub(crate) async fn run_in(&self, docker: &Docker, mut plan: Plan) -> Result<u32, LaunchError> {
        if self.container.parent.is_some() {
            return self.run_command_in(docker, plan).await;
        }
        self.stage(State::Provisioning, self.fetch_and_pull(docker, &mut plan)).await?;
        let gpus = self.stage(State::Preparing, self.allocate(docker)).await?;
        let hidden = std::mem::take(&mut plan.program.secret_names);
        self.stage(State::Isolating, self.create(docker, plan.program, &gpus)).await?;
        self.stage(State::Running, self.start(docker, hidden)).await
    }

    /// In this order, because a login for the registry may be among the files.
    async fn fetch_and_pull(&self, docker: &Docker, plan: &mut Plan) -> Result<(), LaunchError> {
        self.complete(plan).await?;
        let (Plan { program, uris, .. }, subject) = (&*plan, self.container.subject());
        self.unless_doomed(self.crew.fetcher.fetch(uris, &program.sandbox, program.user.as_ref())).await?;
        let pull = self.crew.cx.step("pulling", self.container.tags(), async {
            let pulled = self.container.doomed.run_until_cancelled(docker.engine.pull(&subject)).await;
            pulled.ok_or(LaunchError::Destroyed)?.map_err(|error| LaunchError::in_part("cannot pull the image", error))
        });
        pull.await
    }

    async fn allocate(&self, docker: &Docker) -> Result<Vec<Device>, LaunchError> {
        let count = gpu::count_in(&self.container.subject().resources);
        let Some(allocator) = docker.gpus.as_ref().filter(|_| count > 0) else { return Ok(Vec::new()) };
        from_actor("docker", allocator.ask(Allocate(self.container.id().clone(), count)).await)
    }

    /// It is given up when a destroy begins, which goes by the container's reach.
    async fn call<T>(&self, docker: &Docker, call: Call<T>) -> Result<T, LaunchError> {
        let answer = self.container.doomed.run_until_cancelled(docker.in_time(call)).await;
        answer.ok_or(LaunchError::Destroyed)?.map_err(not_run)
    }

    async fn follow(&self, program: Program) -> Result<(), LaunchError> {
        let (environment, arguments) = Default::default();
        let followed = self.crew.launcher.fork(self.container.id(), Program { environment, arguments, ..program });
        followed.await.map(drop).map_err(|error| LaunchError::in_part("launcher", error))
    }

    async fn create(&self, docker: &Docker, program: Program, gpus: &[Device]) -> Result<(), LaunchError> {
        self.container.reach.set(Reach::Created);
        let remote = Some(self.call(docker, docker.engine.create(&self.container.subject(), &program, gpus)).await?);
        self.follow(Program { remote, ..program }).await
    }

    async fn start(&self, docker: &Docker, hidden: Vec<String>) -> Result<u32, LaunchError> {
        let id = self.container.id();
        self.container.reach.set(Reach::Started);
        self.call(docker, docker.engine.start(id)).await?;
        let Inspection { pid, networks, description } =
            self.call(docker, docker.engine.inspect(&self.container.subject(), hidden)).await?;
        if let Some(watcher) = self.crew.watcher.get() {
            watcher.tell(Attached(id.clone(), networks, description));
        }
        self.adopt(pid).await
    }

    async fn adopt(&self, pid: u32) -> Result<u32, LaunchError> {
        let adopted = self.crew.launcher.adopt(self.container.id(), pid).await;
        adopted.map_err(|error| LaunchError::in_part("launcher", error))?;
        self.container.started.set(Some(pid));
        Ok(pid)
    }

    /// A session's user is one of the image's. A check runs as the container's own, as in Mesos.
    async fn run_command_in(&self, docker: &Docker, mut plan: Plan) -> Result<u32, LaunchError> {
        let (id, user) = (self.container.id(), plan.user.take().filter(|_| plan.program.streams == Streams::Session));
        self.stage(State::Provisioning, self.complete(&mut plan)).await?;
        let create = async { self.call(docker, docker.engine.create_command(id, &plan.program, user)).await };
        let command = self.stage(State::Isolating, create).await?;
        // It is not cut short, as the command can be killed only by its pid.
        let start = async {
            self.follow(Program { remote: Some(command.clone()), ..plan.program }).await?;
            self.adopt(docker.in_time(docker.engine.pid_of_command(id, &command)).await.map_err(not_run)?).await
        };
        self.stage(State::Running, start).await
    }
}

impl Destroying<'_> {
    pub(crate) async fn kill_in(&self, docker: &Docker) -> Steps {
        let cause = match time::within(self.crew.config.step_timeout, self.stop(docker)).await {
            Ok(Ok(())) => return vec![(None, Outcome::Done)],
            Ok(Err(error)) => error.to_string(),
            Err(_) => "discarded future".to_owned(),
        };
        let outcome = match docker.gpus_of(self.container.id()).await.len() {
            0 => cause,
            count => format!("{cause}, {count} GPUs leaked"),
        };
        vec![(None, Outcome::Failed(outcome))]
    }

    /// An exit code is proof of the end. Without one, only the engine's word is.
    async fn stop(&self, docker: &Docker) -> Result<(), EngineError> {
        let (id, launcher) = (self.container.id(), &self.crew.launcher);
        let has_exited = || launcher.wait(id).now_or_never().flatten().is_some();
        if self.container.reach.get() < Reach::Started || has_exited() {
            return Ok(launcher.kill(id).await?);
        }
        // A start may still be on its way, which a kill would miss.
        let call =
            if self.container.started.get().is_some() { docker.engine.kill(id) } else { docker.engine.remove(id) };
        let answer = tokio::select! {
            biased;
            Some(_) = launcher.wait(id) => Ok(()),
            answer = docker.in_time(call) => answer,
        };
        match answer {
            Ok(()) => Ok(launcher.kill(id).await?),
            // The supervisor can do without the engine.
            Err(silence @ EngineError::Silent(_)) => {
                let _ = time::within(FORCE_PATIENCE, launcher.kill(id)).await;
                if has_exited() { Ok(()) } else { Err(silence) }
            }
            Err(refusal) => Err(refusal),
        }
    }

    pub(crate) async fn release_gpus(&self, docker: &Docker, is_safe: bool) -> Steps {
        let Some(allocator) = &docker.gpus else { return Vec::new() };
        let release = || allocator.ask(Release(self.container.id().clone(), None));
        vec![(Some(gpu::NAME.to_owned()), if is_safe { self.bounded(release()).await } else { Outcome::Deferred })]
    }

    /// What the engine would not kill may yet end, and its leak is then tried again at once.
    pub(crate) fn retry_on_exit(&self) -> Guard {
        let (exit, container) = (self.crew.launcher.wait(self.container.id()), self.container.clone());
        spawn(async move {
            if exit.await.is_some() {
                container.remains.hurry();
            }
        })
    }
}

//! The framework behind `run`: it launches each instance once, and follows it to its end.

use std::io;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use nix::unistd::{Uid, User};
use process::time::{self, Instant};
use process::{Guard, Map};
use protocol::v1::offer_filters::{MinAllocatableResources, ResourceQuantities};
use protocol::v1::{self, TaskState, TaskStatus};
use protocol::{Capability, Quantities, TaskId, exit};
use tokio_util::sync::CancellationToken;

use super::console::Console;
use super::fit::{self, Fit};
use super::signals::Signals;
use super::tail::Tail;
use super::{Args, pull};
use crate::cli::Failure;
use crate::cli::output::BROKEN_PIPE;
use crate::client::{Budget, Client, Event, Scheduler};
use crate::trace;

/// The code for a task that ended with no exit status of its own.
const NO_STATUS: u8 = 125;
/// How soon and how often to ask whether instances that wait could ever be placed.
const FIRST_FIT_CHECK: Duration = Duration::from_millis(250);
const FIT_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const REFUSAL: Duration = Duration::from_secs(5);

pub struct Job<'a> {
    args: &'a Args,
    name: String,
    client: Client,
    scheduler: Scheduler,
    console: Console,
    /// In order of launch, so each one's place is its number.
    launched: Map<TaskId, Instance>,
    ended: usize,
    tails: FuturesUnordered<LocalBoxFuture<'static, io::Result<()>>>,
    /// The code to exit with, once the job has been told to stop.
    stopped: Option<u8>,
    has_noted_wait: bool,
    /// It has the progress line from the first launch until a task has started or ended.
    pull_progress: Option<Guard>,
}

struct Instance {
    agent: String,
    is_followed: bool,
    ended: CancellationToken,
    code: u8,
}

impl<'a> Job<'a> {
    pub async fn run(client: Client, args: &'a Args, Signals { first, second }: Signals) -> Result<ExitCode, Failure> {
        tokio::select! {
            biased;
            code = second => Ok(code.into()),
            outcome = Self::run_until(client, args, first) => outcome,
        }
    }

    async fn run_until(
        client: Client,
        args: &'a Args,
        mut signal: LocalBoxFuture<'static, u8>,
    ) -> Result<ExitCode, Failure> {
        let scheduler = tokio::select! {
            biased;
            code = &mut signal => return Ok(code.into()),
            scheduler = client.subscribe(framework_info(args)?) => scheduler?,
        };
        let name = args.name.clone().unwrap_or_else(|| default_name(args, scheduler.id().as_str()));
        let (console, launched, tails) =
            (Console::new(args.instances as usize), Map::default(), FuturesUnordered::new());
        let mut job = Self {
            args,
            name,
            client,
            scheduler,
            console,
            launched,
            ended: 0,
            tails,
            stopped: None,
            has_noted_wait: false,
            pull_progress: None,
        };
        let outcome = job.drive(signal).await;
        job.console.close();
        // If this does not get through, the master removes the framework when it sees the stream close.
        let _ = time::within(Duration::from_secs(2), job.scheduler.teardown()).await;
        outcome?;
        if let Some((task, _)) = job.launched.first().filter(|_| args.trace) {
            let trace = trace::gather(&job.client, task.as_str(), Some(job.scheduler.id().to_string())).await?;
            eprintln!("{}", trace.render(trace::Format::Text));
            trace.notes.iter().for_each(|note| job.console.note(note));
        }
        let first_failure = job.launched.values().map(|instance| instance.code).find(|code| *code != 0);
        Ok(job.stopped.or(first_failure).unwrap_or(0).into())
    }

    async fn drive(&mut self, mut signal: LocalBoxFuture<'static, u8>) -> Result<(), Failure> {
        let mut next_fit_check = time::deadline(FIRST_FIT_CHECK);
        while self.waiting() > 0 || self.ended < self.launched.len() || !self.tails.is_empty() {
            let stop_with = tokio::select! {
                biased;
                code = &mut signal, if self.stopped.is_none() => Some(code),
                Some(written) = self.tails.next() => match written {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.stopped.is_none().then_some(BROKEN_PIPE),
                    other => other.map(|()| None).map_err(|error| format!("cannot write the task's output: {error}"))?,
                },
                event = self.scheduler.next_event() => self.on_event(event?).await.map(|()| None)?,
                () = time::sleep_until(next_fit_check), if self.waiting() > 0 => {
                    next_fit_check = Instant::now() + FIT_CHECK_INTERVAL;
                    self.check_fit().await.map(|()| None)?
                }
            };
            match stop_with {
                Some(code) => self.stop(code).await?,
                None if self.pull_progress.is_some() => {}
                None => self.console.show(self.waiting(), self.launched.len() - self.ended, self.ended),
            }
        }
        Ok(())
    }

    fn waiting(&self) -> usize {
        if self.stopped.is_some() { 0 } else { self.args.instances as usize - self.launched.len() }
    }

    async fn stop(&mut self, code: u8) -> Result<(), Failure> {
        self.stopped = Some(code);
        for (id, _) in self.launched.iter().filter(|(_, instance)| !instance.ended.is_cancelled()) {
            self.scheduler.kill(id).await?;
        }
        Ok(())
    }

    async fn check_fit(&mut self) -> Result<(), Failure> {
        let (needs, role) = (self.args.needs(), &self.args.role);
        let wait = match fit::check(&self.client, role, &needs).await? {
            Fit::Never(nearest) => {
                return Err(format!(
                    "no agent could ever fit this task: it needs {needs}, and the nearest has {nearest} for role {role}"
                )
                .into());
            }
            Fit::NoAgents => "the cluster has no agents; waiting for one to join".to_owned(),
            Fit::Possible if self.launched.is_empty() => {
                let id = self.scheduler.id();
                format!("an agent could fit this task, but none has been offered; waiting (see `mesolith why {id}`)")
            }
            Fit::Possible => return Ok(()),
        };
        if !std::mem::replace(&mut self.has_noted_wait, true) {
            self.console.note(wait);
        }
        Ok(())
    }

    async fn on_event(&mut self, event: Event) -> Result<(), Failure> {
        match event {
            Event::Offers(offers) => {
                for offer in offers {
                    self.on_offer(&offer).await?;
                }
            }
            Event::Update(status) => {
                self.on_update(&status);
                self.scheduler.acknowledge(&status).await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn on_offer(&mut self, offer: &v1::Offer) -> Result<(), Failure> {
        let (mut budget, needs, mut tasks) = (Budget::of(offer), self.args.needs(), Vec::new());
        while self.waiting() > 0
            && let Some(resources) = budget.take_quantities(&needs)
        {
            let number = self.launched.len();
            let name = if self.args.instances == 1 { self.name.clone() } else { format!("{}.{number}", self.name) };
            let (task_id, agent_id, command) =
                (TaskId::from(name.as_str()), offer.agent_id.clone(), Some(self.args.command(number)));
            let instance =
                Instance { agent: address_of(offer), is_followed: false, ended: CancellationToken::new(), code: 0 };
            if let Some(image) = self.args.image.as_ref().filter(|_| number == 0) {
                let follow =
                    pull::follow(self.client.clone(), self.console.clone(), instance.agent.clone(), image.to_string());
                self.pull_progress = Some(process::spawn(follow));
            }
            self.launched.insert(task_id.clone(), instance);
            let container = self.args.container().map(Box::new);
            tasks.push(v1::TaskInfo { name, task_id, agent_id, resources, command, container, ..Default::default() });
        }
        if self.waiting() == 0 {
            self.scheduler.suppress().await?;
        }
        if tasks.is_empty() {
            self.scheduler.decline(vec![offer.id.clone()], REFUSAL).await
        } else {
            self.scheduler.launch(offer, tasks).await
        }?;
        Ok(())
    }

    fn on_update(&mut self, status: &TaskStatus) {
        let Some((number, id, instance)) = self.launched.get_full_mut(&status.task_id) else { return };
        let has_run = matches!(status.state(), TaskState::TaskStarting | TaskState::TaskRunning);
        self.pull_progress.take_if(|_| has_run || status.state().is_terminal());
        if has_run && !std::mem::replace(&mut instance.is_followed, true) {
            let tail = Tail {
                client: self.client.clone(),
                console: self.console.clone(),
                agent: instance.agent.clone(),
                sandbox: format!("/frameworks/{}/executors/{id}/runs/latest", self.scheduler.id()),
                prefix: (self.args.instances > 1).then(|| format!("[{number}] ")),
                task_ended: instance.ended.clone(),
            };
            self.tails.push(tail.follow().boxed_local());
        }
        if status.state().is_terminal() && !instance.ended.is_cancelled() {
            instance.ended.cancel();
            self.ended += 1;
            let code = exit::shell_code(status.message());
            instance.code =
                code.filter(|code| *code != 0 || status.state() == TaskState::TaskFinished).unwrap_or(NO_STATUS);
            // A lone command's own exit code speaks for itself.
            let is_plain = status.state() == TaskState::TaskFailed
                && code.is_some_and(|code| code < 128)
                && self.args.instances == 1;
            if instance.code != 0 && !is_plain && self.stopped.is_none() {
                self.console.note(format!("task {id} is {}: {}", status.state().as_str_name(), status.message()));
            }
        }
    }
}

#[expect(deprecated, reason = "one role is all that it needs")]
fn framework_info(args: &Args) -> io::Result<v1::FrameworkInfo> {
    // With no name in the password file, the task runs as whoever the agent is.
    let user = User::from_uid(Uid::effective())?.map(|user| user.name);
    if user.is_none() && args.master.is_some() {
        return Err(io::Error::other("the current user has no name, so there is nobody to run the task as"));
    }
    // Any agent that has room will do.
    let capabilities = [Capability::GpuResources, Capability::RegionAware, Capability::ReservationRefinement];
    Ok(v1::FrameworkInfo {
        user: user.unwrap_or_default(),
        name: "mesolith run".to_owned(),
        role: Some(args.role.to_string()),
        checkpoint: args.checkpoint.then_some(true),
        offer_filters: [(args.role.to_string(), at_least(&args.needs()))].into(),
        capabilities: capabilities.map(|kind| v1::framework_info::Capability { r#type: Some(kind.into()) }).into(),
        ..v1::FrameworkInfo::default()
    })
}

/// Smaller offers would only be declined, and `why` would give that as the reason for a wait.
fn at_least(needs: &Quantities) -> v1::OfferFilters {
    let quantities =
        needs.iter().map(|(name, amount)| (name.to_string(), v1::value::Scalar { value: amount.to_f64() }));
    let quantities = vec![ResourceQuantities { quantities: quantities.collect() }];
    v1::OfferFilters { min_allocatable_resources: Some(MinAllocatableResources { quantities }) }
}

/// The program's name, and enough of the framework's id to tell this run from others.
fn default_name(args: &Args, framework_id: &str) -> String {
    let program = Path::new(args.command.first().map_or("image", String::as_str))
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let program: String = program.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).take(32).collect();
    format!(
        "{program}-{}{}",
        framework_id.get(..4).unwrap_or_default(),
        framework_id.rsplit('-').next().unwrap_or_default()
    )
}

fn address_of(offer: &v1::Offer) -> String {
    let address = offer.url.as_ref().map(|url| url.address.clone()).unwrap_or_default();
    match address.ip().parse() {
        Ok(ip) => std::net::SocketAddr::new(ip, address.port.try_into().unwrap_or_default()).to_string(),
        Err(_) => format!("{}:{}", offer.hostname, address.port),
    }
}

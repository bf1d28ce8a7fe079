//! The frameworks of a scenario. Each is an ordinary client of the scheduler API.

pub mod packaging;
mod queue;
mod shelf;
mod stateful;
mod tally;
mod tenancy;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use process::Map;
use process::time::{self, Instant};
use protocol::v1::{self, TaskState, TaskStatus};
use protocol::{AgentId, Capability, FrameworkId, OfferId, TaskId};

use self::queue::Queue;
pub use self::queue::{Shape, Work};
use self::shelf::Shelf;
pub use self::stateful::play_stateful;
pub use self::tally::{JobId, Series, Tally};
pub use self::tenancy::Tenancy;
use super::scenario::{FrameworkPlan, Habit};
use crate::client::{Budget, Client, Error, Event, Scheduler};

const RETRY_DELAY: Duration = Duration::from_secs(1);
const LEAST_BETWEEN_REVIVES: Duration = Duration::from_secs(1);
const RECONCILE_INTERVAL: Duration = Duration::from_secs(300);
/// What does not fit is declined for good: new work revives.
const LONG_REFUSAL: Duration = time::FOREVER;
/// A framework whose revive brings an abundance of offers keeps some for a while, so that it need not revive for every job.
const SPARE_ONE_IN: usize = 10;
const ABUNDANT: usize = 100;
const SPARE_TIME: Duration = Duration::from_secs(60);

pub struct Player {
    plan: FrameworkPlan,
    /// With nobody else to offer them to, giving offers back would only cost time.
    is_alone: bool,
    tally: Rc<Tally>,
    id: Option<FrameworkId>,
    /// In order of time.
    arrivals: VecDeque<(Instant, Work)>,
    retries: VecDeque<(Instant, Work)>,
    queue: Queue,
    shelf: Shelf,
    launched: Map<TaskId, Launched>,
    launches: u64,
    is_suppressed: bool,
    revive_at: Option<Instant>,
    revived: Instant,
    /// How many agents were offered right after the last revive.
    abundance: usize,
    reconcile_at: Option<Instant>,
}

struct Launched {
    work: Work,
    agent_id: AgentId,
    is_running: bool,
}

impl Player {
    pub fn new(
        plan: FrameworkPlan,
        mut arrivals: Vec<(Instant, Work)>,
        tally: Rc<Tally>,
        is_alone: bool,
        expects_faults: bool,
    ) -> Self {
        arrivals.sort_by_key(|(at, _)| *at);
        Self {
            shelf: Shelf::new(packaging::overhead(plan.executor)),
            plan,
            is_alone,
            tally,
            id: None,
            arrivals: arrivals.into(),
            retries: VecDeque::new(),
            queue: Queue::default(),

            launched: Map::default(),
            launches: 0,
            is_suppressed: false,
            revive_at: None,
            revived: Instant::now(),
            abundance: 0,
            reconcile_at: expects_faults.then(Instant::now),
        }
    }

    /// Plays until it is dropped or refused, subscribing again whenever it is cut off.
    pub async fn play(mut self, client: Client) {
        loop {
            let Err(error) = self.session(&client).await;
            if matches!(error, Error::Dismissed(_)) && self.id.is_none() {
                return self.tally.note(format!("Framework {:?} could not subscribe: {error}.", self.plan.name));
            }
            if matches!(error, Error::Dismissed(_)) {
                // It was away for longer than its failover timeout, and starts over as a new framework.
                self.id = None;
                std::mem::take(&mut self.launched).into_values().for_each(|launched| self.retry(launched));
            }
            time::sleep(RETRY_DELAY).await;
        }
    }

    async fn session(&mut self, client: &Client) -> Result<std::convert::Infallible, Error> {
        let mut scheduler =
            client.subscribe(v1::FrameworkInfo { id: self.id.clone(), ..framework_info(&self.plan) }).await?;
        self.id = Some(scheduler.id().clone());
        (self.shelf, self.is_suppressed, self.revive_at, self.revived) =
            (Shelf::new(packaging::overhead(self.plan.executor)), false, None, Instant::now());
        self.reconcile_at = self.reconcile_at.map(|_| Instant::now());
        loop {
            let next = [self.arrivals.front(), self.retries.front()].map(|next| next.map(|(at, _)| *at));
            let due =
                next.into_iter().chain([self.revive_at, self.reconcile_at, self.shelf.next_expiry()]).flatten().min();
            let event = tokio::select! {
                biased;
                () = time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => None,
                event = scheduler.next_event() => Some(event?),
            };
            match event {
                Some(Event::Offers(offers)) => self.take_offers(&scheduler, offers).await?,
                Some(Event::Rescind(offer)) => self.shelf.rescind(&offer),
                Some(Event::Update(status)) => self.take_update(&scheduler, &status).await?,
                Some(_) => {}
                None => self.do_what_is_due(&scheduler).await?,
            }
        }
    }

    async fn do_what_is_due(&mut self, scheduler: &Scheduler) -> Result<(), Error> {
        let (now, mut new_shapes) = (Instant::now(), Vec::new());
        for source in [&mut self.arrivals, &mut self.retries] {
            while let Some((_, work)) = source.pop_front_if(|(at, _)| *at <= now) {
                self.tally.enqueue();
                new_shapes.extend(self.queue.push(work));
            }
        }
        // Nothing on the shelf fits what was waiting already, so only new shapes are worth a search.
        for shape in new_shapes {
            while self.queue.has(&shape)
                && let Some(agent) = self.shelf.first_fit(&shape)
            {
                self.launch_on(scheduler, &agent).await?;
            }
            if self.queue.has(&shape) && !self.is_alone {
                self.revive_at.get_or_insert(self.revived + LEAST_BETWEEN_REVIVES);
            }
        }
        self.decline(scheduler, |player| player.shelf.take_expired(now)).await?;
        if self.revive_at.take_if(|at| *at <= now).is_some() && !self.queue.is_empty() {
            (self.revived, self.abundance, self.is_suppressed) = (now, 0, false);
            scheduler.revive().await?;
        }
        if self.reconcile_at.is_some_and(|at| at <= now) {
            self.reconcile_at = Some(now + RECONCILE_INTERVAL);
            // The first finds tasks that we have given up on but that still run, the second those that are gone.
            scheduler.reconcile(Vec::new()).await?;
            if !self.launched.is_empty() {
                scheduler
                    .reconcile(
                        self.launched.iter().map(|(id, task)| (id.clone(), Some(task.agent_id.clone()))).collect(),
                    )
                    .await?;
            }
        }
        Ok(())
    }

    async fn take_offers(&mut self, scheduler: &Scheduler, offers: Vec<v1::Offer>) -> Result<(), Error> {
        let (now, held_before, mut unwanted) = (Instant::now(), self.shelf.len(), Vec::new());
        if now < self.revived + LEAST_BETWEEN_REVIVES {
            self.abundance += offers.len();
        }
        let agents: Vec<_> = offers.into_iter().map(|offer| self.shelf.put(offer)).collect();
        for agent in &agents {
            self.launch_on(scheduler, agent).await?;
        }
        let spare_until = self.revived + SPARE_TIME;
        let is_abundant = now < spare_until && self.abundance >= ABUNDANT;
        let mut spare_room = if is_abundant { (self.abundance / SPARE_ONE_IN).saturating_sub(held_before) } else { 0 };
        for agent in &agents {
            match self.plan.habit {
                Habit::Hoarder { hold } => self.shelf.keep_until(agent, time::deadline(hold)),
                _ if self.is_alone => {}
                _ if spare_room > 0 && self.queue.is_empty() && self.is_worth_keeping(agent) => {
                    spare_room -= 1;
                    self.shelf.keep_until(agent, spare_until)
                }
                _ => unwanted.extend(self.shelf.take(agent).into_iter().flat_map(|held| held.offers)),
            }
        }
        self.decline(scheduler, |_| unwanted).await
    }

    fn is_worth_keeping(&self, agent: &AgentId) -> bool {
        self.shelf.get(agent).zip(self.arrivals.front()).is_some_and(|(held, (_, next))| held.fits(&next.shape))
    }

    async fn decline(
        &mut self,
        scheduler: &Scheduler,
        which: impl FnOnce(&mut Self) -> Vec<OfferId>,
    ) -> Result<(), Error> {
        let (offers, is_hoarder) = (which(self), matches!(self.plan.habit, Habit::Hoarder { .. }));
        if offers.is_empty() {
            return Ok(());
        }
        let has_no_use = !is_hoarder && self.queue.is_empty() && self.shelf.len() == 0;
        if has_no_use && !std::mem::replace(&mut self.is_suppressed, true) {
            scheduler.suppress().await?;
        }
        scheduler.decline(offers, if is_hoarder { Duration::from_secs(5) } else { LONG_REFUSAL }).await
    }

    /// Launches the oldest work that fits into all that we hold of an agent, if any does.
    async fn launch_on(&mut self, scheduler: &Scheduler, agent_id: &AgentId) -> Result<(), Error> {
        let Some(held) = self.shelf.get(agent_id).filter(|_| !self.queue.is_empty()) else { return Ok(()) };
        let (mut budget, mut task_infos) = (Budget::new(held.resources(), None), Vec::new());
        let Some(for_executor) = budget.take_quantities(&self.shelf.overhead) else { return Ok(()) };
        while task_infos.len() < self.plan.tasks_per_offer
            && let Some((work, resources)) = self.queue.pop_fitting(&mut budget, held.model.as_deref())
        {
            self.launches += 1;
            let task_id = TaskId::from(format!("{}.{}", self.plan.name.replace(['/', '\\'], "-"), self.launches));
            let command = Some(v1::CommandInfo { value: Some(work.command()), ..Default::default() });
            task_infos.push(v1::TaskInfo {
                task_id: task_id.clone(),
                agent_id: agent_id.clone(),
                resources,
                command,
                health_check: self.plan.health_check.map(packaging::health_check),
                ..Default::default()
            });
            self.launched.insert(task_id, Launched { work, agent_id: agent_id.clone(), is_running: false });
        }
        let Some(held) = (!task_infos.is_empty()).then(|| self.shelf.take(agent_id)).flatten() else { return Ok(()) };
        let launch = packaging::operation(self.plan.executor, for_executor, task_infos);
        let launch = if self.plan.docker { packaging::in_docker(launch) } else { launch };
        scheduler.accept(held.offers, vec![launch], Duration::ZERO).await
    }

    async fn take_update(&mut self, scheduler: &Scheduler, status: &TaskStatus) -> Result<(), Error> {
        let state = status.state();
        let is_given_up = state.is_terminal() || matches!(state, TaskState::TaskUnreachable | TaskState::TaskUnknown);
        match self.launched.get_mut(&status.task_id) {
            // It has come back with its agent, but has been replaced.
            None if !is_given_up && state != TaskState::TaskKilling => scheduler.kill(&status.task_id).await?,
            None => {}
            Some(task) => {
                if matches!(state, TaskState::TaskRunning | TaskState::TaskFinished)
                    && !std::mem::replace(&mut task.is_running, true)
                {
                    self.tally.start(&self.plan.role, &mut task.work);
                }
                match is_given_up.then(|| self.launched.swap_remove(&status.task_id)).flatten() {
                    Some(task) if state == TaskState::TaskFinished => self.tally.finish(&self.plan.role, &task.work),
                    Some(task) => self.retry(task),
                    None => {}
                }
            }
        }
        scheduler.acknowledge(status).await
    }

    fn retry(&mut self, Launched { work, is_running, .. }: Launched) {
        self.tally.lose(&self.plan.role, &work, is_running);
        self.retries.push_back((time::deadline(RETRY_DELAY), work));
    }
}

#[expect(deprecated, reason = "it has one role")]
fn framework_info(plan: &FrameworkPlan) -> v1::FrameworkInfo {
    let kinds = [Capability::GpuResources, Capability::TaskKillingState, Capability::ReservationRefinement];
    let kinds = kinds.into_iter().chain(plan.partition_aware.then_some(Capability::PartitionAware));
    v1::FrameworkInfo {
        user: "sim".to_owned(),
        name: plan.name.clone(),
        role: Some(plan.role.to_string()),
        checkpoint: Some(plan.checkpoint),
        failover_timeout: Some(plan.failover_timeout.as_secs_f64()),
        capabilities: kinds.map(|kind| v1::framework_info::Capability { r#type: Some(kind.into()) }).collect(),
        ..v1::FrameworkInfo::default()
    }
}

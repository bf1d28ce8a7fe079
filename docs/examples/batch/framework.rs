//! A small framework: runs each command of a list to its end, and tries again those that were lost.

use std::collections::BTreeMap;
use std::time::Duration;

use mesolith::client::v1::{FrameworkInfo, Offer, TaskState, TaskStatus};
use mesolith::client::{AgentId, Budget, Client, Error, Event, Scheduler, TaskId, shell_task};

const NEEDS: &[(&str, f64)] = &[("cpus", 0.5), ("mem", 64.0)];
/// How many seconds the master keeps the tasks while the scheduler is away, and so how long that keeps trying.
const FAILOVER_TIMEOUT: u32 = 300;
/// After so long with no event, the master is asked what has become of the tasks.
const SILENCE: Duration = Duration::from_secs(60);

/// Returns the state in which each command ended.
pub async fn run_batch(client: &Client, user: &str, commands: &[String]) -> Result<Vec<TaskState>, Error> {
    let mut info = FrameworkInfo {
        user: user.to_owned(),
        name: "batch example".to_owned(),
        failover_timeout: Some(FAILOVER_TIMEOUT.into()),
        ..Default::default()
    };
    let mut scheduler = client.subscribe(info.clone()).await?;
    info.id = Some(scheduler.id().clone());

    let mut batch = Batch { commands, waiting: (0..commands.len()).rev().collect(), ..Batch::default() };
    while let Err(error) = batch.schedule(&mut scheduler).await {
        scheduler = subscribe_again(client, &info, error).await?;
    }
    scheduler.teardown().await?;
    Ok(batch.ended.into_values().collect())
}

async fn subscribe_again(client: &Client, info: &FrameworkInfo, mut error: Error) -> Result<Scheduler, Error> {
    for _ in 0..FAILOVER_TIMEOUT {
        if matches!(error, Error::Dismissed(_) | Error::Rejected { status: 400 | 401, .. }) {
            break;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        match client.subscribe(info.clone()).await {
            Ok(scheduler) => return Ok(scheduler),
            Err(next) => error = next,
        }
    }
    Err(error)
}

/// Each command, by its index, is in one of `waiting`, `running` and `ended`.
#[derive(Default)]
struct Batch<'a> {
    commands: &'a [String],
    waiting: Vec<usize>,
    running: BTreeMap<TaskId, (usize, AgentId)>,
    ended: BTreeMap<usize, TaskState>,
    launches: usize,
}

impl Batch<'_> {
    async fn schedule(&mut self, scheduler: &mut Scheduler) -> Result<(), Error> {
        self.reconcile(scheduler).await?;
        while self.ended.len() < self.commands.len() {
            match tokio::time::timeout(SILENCE, scheduler.next_event()).await.ok().transpose()? {
                Some(Event::Offers(offers)) => {
                    for offer in offers {
                        self.on_offer(scheduler, &offer).await?;
                    }
                }
                Some(Event::Update(status)) => self.on_update(scheduler, &status).await?,
                Some(_) => {}
                None => self.reconcile(scheduler).await?,
            }
        }
        Ok(())
    }

    async fn on_offer(&mut self, scheduler: &Scheduler, offer: &Offer) -> Result<(), Error> {
        let (mut budget, mut tasks) = (Budget::of(offer), Vec::new());
        while let Some(&index) = self.waiting.last()
            && let Some(resources) = budget.take(NEEDS)
        {
            self.waiting.pop();
            self.launches += 1;
            let task =
                shell_task(format!("command-{index}.{}", self.launches), offer, resources, &self.commands[index]);
            self.running.insert(task.task_id.clone(), (index, offer.agent_id.clone()));
            tasks.push(task);
        }
        if self.waiting.is_empty() {
            scheduler.suppress().await?;
        }
        if tasks.is_empty() {
            scheduler.decline(vec![offer.id.clone()], Duration::from_secs(300)).await
        } else {
            scheduler.launch(offer, tasks).await
        }
    }

    async fn on_update(&mut self, scheduler: &Scheduler, status: &TaskStatus) -> Result<(), Error> {
        // An update can come twice, so only the first end of a task counts.
        if status.state().is_terminal()
            && let Some((index, _)) = self.running.remove(&status.task_id)
        {
            if status.state() == TaskState::TaskLost {
                self.waiting.push(index);
                scheduler.revive().await?;
            } else {
                self.ended.insert(index, status.state());
            }
        }
        scheduler.acknowledge(status).await
    }

    /// A launch can be lost on its way, and only a master that is asked about the task says so.
    async fn reconcile(&self, scheduler: &Scheduler) -> Result<(), Error> {
        let tasks = self.running.iter().map(|(task, (_, agent))| (task.clone(), Some(agent.clone())));
        scheduler.reconcile(tasks.collect()).await
    }
}

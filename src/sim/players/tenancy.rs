//! Puts the tasks of a saved state on their agents, before the run begins.

use std::time::Duration;

use process::Map;
use process::time::{self, Instant};
use protocol::v1::TaskState;
use protocol::{FrameworkId, TaskId};

use super::{LONG_REFUSAL, Launched, Player, Work, framework_info};
use crate::client::{Budget, Client, Error, Event, shell_task};
use crate::sim::scenario::{FrameworkPlan, Habit, Resident};

/// On top of the allocation interval. An agent that has not been offered by then will not be.
const PATIENCE: Duration = Duration::from_secs(60);

/// What a framework has running when the run begins.
#[derive(Default)]
pub struct Tenancy {
    id: Option<FrameworkId>,
    launched: Map<TaskId, Launched>,
    /// These wait for room anywhere.
    homeless: Vec<Work>,
}

impl Tenancy {
    /// Nobody else may be subscribed meanwhile. `work` has an entry for each of the plan's residents, in their order,
    /// and is emptied. A plan with no residents is left alone.
    pub async fn begin(
        plan: &FrameworkPlan,
        work: &mut Vec<(Instant, Work)>,
        client: &Client,
        interval: Duration,
    ) -> Self {
        let (mut tenancy, mut expected) = (Self::default(), Map::<_, Vec<_>>::default());
        let Habit::Resident(residents) = &plan.habit else { return tenancy };
        for (Resident { host, .. }, (_, work)) in residents.iter().zip(work.drain(..)) {
            host.as_deref().map_or(&mut tenancy.homeless, |host| expected.entry(host).or_default()).push(work);
        }
        // If the master refuses the framework, it does so again when the run begins, and that is reported.
        let _ = tenancy.launch(plan, &mut expected, client, PATIENCE + interval).await;
        tenancy.homeless.extend(expected.into_values().flatten());
        let never_ran = tenancy.launched.extract_if(.., |_, task| !task.is_running);
        tenancy.homeless.extend(never_ran.map(|(_, task)| task.work));
        tenancy
    }

    async fn launch(
        &mut self,
        plan: &FrameworkPlan,
        expected: &mut Map<&str, Vec<Work>>,
        client: &Client,
        patience: Duration,
    ) -> Result<(), Error> {
        let mut scheduler = client.subscribe(framework_info(plan)).await?;
        self.id = Some(scheduler.id().clone());
        let mut starting = 0_usize;
        while (starting > 0 || !expected.is_empty())
            && let Ok(event) = time::within(patience, scheduler.next_event()).await
        {
            match event? {
                Event::Offers(offers) => {
                    let mut unwanted = Vec::new();
                    for offer in offers {
                        let (mut budget, mut tasks) = (Budget::of(&offer), Vec::new());
                        for work in expected.swap_remove(offer.hostname.as_str()).unwrap_or_default() {
                            let Some(resources) = budget.take_quantities(&work.shape.needs) else {
                                self.homeless.push(work);
                                continue;
                            };
                            let id = TaskId::from(format!("resident-{}", self.launched.len()));
                            tasks.push(shell_task(id.clone(), &offer, resources, &work.command()));
                            self.launched
                                .insert(id, Launched { work, agent_id: offer.agent_id.clone(), is_running: false });
                        }
                        starting += tasks.len();
                        if tasks.is_empty() { unwanted.push(offer.id) } else { scheduler.launch(&offer, tasks).await? }
                    }
                    if !unwanted.is_empty() {
                        scheduler.decline(unwanted, LONG_REFUSAL).await?;
                    }
                }
                Event::Update(status) => {
                    let is_running = status.state() == TaskState::TaskRunning;
                    self.launched.entry(status.task_id.clone()).and_modify(|task| task.is_running = is_running);
                    starting = starting.saturating_sub(usize::from(is_running || status.state().is_terminal()));
                    scheduler.acknowledge(&status).await?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Player {
    /// Takes over what is running. The player's arrivals were timed before the tenancies, which took `delay`.
    pub fn after(mut self, Tenancy { id, mut launched, homeless }: Tenancy, delay: Duration) -> Self {
        self.arrivals.iter_mut().for_each(|(at, _)| *at += delay);
        for task in launched.values_mut() {
            self.tally.enqueue();
            self.tally.start(&self.plan.role, &mut task.work);
        }
        if !homeless.is_empty() {
            let (name, count) = (&self.plan.name, homeless.len());
            self.tally
                .note(format!("Tasks of {name:?} that could not start on their agent, and were queued: {count}."));
        }
        self.arrivals.extend(homeless.into_iter().map(|work| (Instant::now(), work)));
        Self { id, launched, ..self }
    }
}

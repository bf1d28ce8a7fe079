//! An operator who keeps writing to the registry, and a framework that keeps one long and one short task on each agent.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mesolith::client::v1::{self, TaskState};
use mesolith::client::{AgentId, Budget, Client, Error, Event, Scheduler, TaskId, shell_task};
use protocol::wire::from_json_value;
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::registry::set_weight;
use crate::rig::user;

/// Each command adds its task's id to this file.
pub const RUNS: &str = "runs";
const PAUSE: Duration = Duration::from_millis(50);

pub struct Workload {
    folder: PathBuf,
    acknowledged: RefCell<Vec<String>>,
    tasks: RefCell<BTreeMap<TaskId, Task>>,
    is_winding_down: Cell<bool>,
}

struct Task {
    agent: AgentId,
    is_service: bool,
    state: TaskState,
}

impl Task {
    fn is_settled(&self) -> bool {
        self.state.is_terminal() || self.state == TaskState::TaskUnknown
    }
}

impl Workload {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            acknowledged: RefCell::default(),
            tasks: RefCell::default(),
            is_winding_down: Cell::new(false),
        }
    }

    fn count(&self, fits: impl Fn(&Task) -> bool) -> usize {
        self.tasks.borrow().values().filter(|task| fits(task)).count()
    }

    /// Acknowledged writes, and finished tasks.
    pub fn progress(&self) -> (usize, usize) {
        (self.acknowledged.borrow().len(), self.count(|task| task.state == TaskState::TaskFinished))
    }

    pub fn services_running(&self) -> usize {
        self.count(|task| task.is_service && task.state == TaskState::TaskRunning)
    }

    /// Lets the services finish, and launches nothing more.
    pub fn wind_down(&self) {
        self.is_winding_down.set(true);
        std::fs::write(self.folder.join("end"), "").unwrap();
    }

    pub fn is_over(&self) -> bool {
        self.count(|task| !task.is_settled()) == 0
    }

    pub fn acknowledged(&self) -> Vec<String> {
        self.acknowledged.borrow().clone()
    }

    pub fn states(&self) -> Vec<(TaskId, TaskState)> {
        self.tasks.borrow().iter().map(|(id, task)| (id.clone(), task.state)).collect()
    }

    pub async fn write(&self, client: &Client) {
        for role in (0..u32::MAX).map(|number| format!("role{number}")) {
            if set_weight(client, &role).await.is_ok() {
                self.acknowledged.borrow_mut().push(role);
            }
            sleep(PAUSE).await;
        }
    }

    pub async fn schedule(&self, client: &Client) {
        let info = json!({"user": user(), "name": "workload", "checkpoint": true, "failover_timeout": 3600,
            "capabilities": [{"type": "PARTITION_AWARE"}]});
        let mut info: v1::FrameworkInfo = from_json_value(&info).unwrap();
        loop {
            if let Ok(scheduler) = client.subscribe(info.clone()).await {
                info.id = Some(scheduler.id().clone());
                let Err(end) = self.follow(scheduler).await;
                assert!(!matches!(end, Error::Dismissed(_)), "{end}");
            }
            sleep(PAUSE).await;
        }
    }

    async fn follow(&self, mut scheduler: Scheduler) -> Result<std::convert::Infallible, Error> {
        let mut reconciliation = interval(Duration::from_secs(1));
        reconciliation.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                biased;
                _ = reconciliation.tick() => None,
                event = scheduler.next_event() => Some(event?),
            };
            match event {
                Some(Event::Offers(offers)) => {
                    for offer in offers {
                        scheduler.launch(&offer, self.next_task(&offer).into_iter().collect()).await?;
                    }
                }
                Some(Event::Update(status)) => {
                    self.hear(&status);
                    scheduler.acknowledge(&status).await?;
                }
                Some(_) => {}
                None => scheduler.reconcile(self.unsettled()).await?,
            }
        }
    }

    fn unsettled(&self) -> Vec<(TaskId, Option<AgentId>)> {
        let tasks = self.tasks.borrow();
        tasks
            .iter()
            .filter(|(_, task)| !task.is_settled())
            .map(|(id, task)| (id.clone(), Some(task.agent.clone())))
            .collect()
    }

    /// The first verdict stands. An answer to a reconciliation may come after it, and know nothing of the task.
    fn hear(&self, status: &v1::TaskStatus) {
        if let Some(task) = self.tasks.borrow_mut().get_mut(&status.task_id).filter(|task| !task.is_settled()) {
            task.state = status.state();
        }
    }

    fn next_task(&self, offer: &v1::Offer) -> Option<v1::TaskInfo> {
        let lacks = |is_service| {
            self.count(|task| task.agent == offer.agent_id && task.is_service == is_service && !task.is_settled()) == 0
        };
        let is_service = [true, false].into_iter().find(|kind| lacks(*kind) && !self.is_winding_down.get())?;
        let resources = Budget::of(offer).take(&[("cpus", 0.1), ("mem", 32.0)])?;
        let (id, folder) = (format!("task{}", self.tasks.borrow().len()), self.folder.display());
        let work =
            if is_service { format!("until [ -e {folder}/end ]; do sleep 0.2; done") } else { "sleep 0.2".to_owned() };
        let task = Task { agent: offer.agent_id.clone(), is_service, state: TaskState::TaskStaging };
        self.tasks.borrow_mut().insert(id.as_str().into(), task);
        Some(shell_task(id.as_str(), offer, resources, &format!("echo {id} >> {folder}/{RUNS}; {work}")))
    }
}

//! A simulated cluster and a framework for tests to drive by hand, under the simulator's invariants.

use std::rc::Rc;
use std::time::Duration;

use agent::snapshot::{GetSnapshot, Snapshot};
use process::testing::run_virtual;
use protocol::v1::TaskStatus;
use protocol::wire::{from_json_value, to_json_value};
use serde_json::{Value, json};

use super::invariants;
use super::world::{AgentSpec, Blueprint, World};
use crate::client::{Error, Event, Scheduler, v1};
use crate::daemon::MasterFlags;

pub const SECOND: Duration = Duration::from_secs(1);
pub const FOREVER: &str = "sleep infinity";

pub struct Rig {
    pub world: Rc<World>,
    pub scheduler: Scheduler,
    info: v1::FrameworkInfo,
    pub offers: Vec<v1::Offer>,
    pub heard: Vec<TaskStatus>,
    pub failures: Vec<i32>,
    /// The events that are about neither offers nor tasks.
    pub others: Vec<Value>,
    pub acknowledges: bool,
}

/// Runs a test on one agent and one checkpointing, partition-aware framework.
pub fn on_rig(test: impl AsyncFnOnce(&mut Rig)) {
    on_cluster(1, "", test);
}

pub fn on_cluster(agents: usize, master_flags: &str, test: impl AsyncFnOnce(&mut Rig)) {
    on_blueprint(blueprint(agents, master_flags), test);
}

pub fn blueprint(agents: usize, master_flags: &str) -> Blueprint {
    let resources = "cpus:8;mem:8192;disk:100;gpus:2".parse().unwrap();
    let agents = vec![AgentSpec { resources, attributes: Vec::new(), hostname: None }; agents];
    let mut master = MasterFlags::read(master_flags.split_whitespace().map(str::to_owned).collect()).unwrap().config();
    master.allocator.filter_gpu_agents = false;
    Blueprint { agents, master, ..Blueprint::new(0) }
}

pub fn on_blueprint(blueprint: Blueprint, test: impl AsyncFnOnce(&mut Rig)) {
    run_virtual(async {
        let world = World::start(blueprint).await;
        let main = async {
            let mut rig = Rig::join(&world, json!({})).await;
            test(&mut rig).await;
        };
        if let Err(violations) = invariants::checked(&world, main).await {
            panic!("{}", violations[0]);
        }
    });
}

pub fn scalars(amounts: &[(&str, f64)]) -> Value {
    amounts.iter().map(|(name, value)| json!({"name": name, "type": "SCALAR", "scalar": {"value": value}})).collect()
}

impl Rig {
    /// Subscribes a framework that has the fields of `changes` in place of the usual ones.
    pub async fn join(world: &Rc<World>, changes: Value) -> Self {
        let capabilities = json!([{"type": "PARTITION_AWARE"}]);
        let mut info =
            json!({"user": "", "name": "", "checkpoint": true, "failover_timeout": 3600, "capabilities": capabilities});
        info.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let info: v1::FrameworkInfo = from_json_value(&info).unwrap();
        let scheduler = world.switchboard.client().subscribe(info.clone()).await.unwrap();
        let (offers, heard, failures, others) = Default::default();
        let mut rig =
            Self { world: world.clone(), scheduler, info, offers, heard, failures, others, acknowledges: true };
        rig.pass(1).await;
        rig
    }

    pub async fn resubscribe(&mut self) {
        self.try_resubscribe().await.unwrap();
    }

    pub async fn try_resubscribe(&mut self) -> Result<(), Error> {
        let info = v1::FrameworkInfo { id: Some(self.scheduler.id().clone()), ..self.info.clone() };
        self.scheduler = self.world.switchboard.client().subscribe(info).await?;
        self.offers.clear();
        Ok(())
    }

    /// A call of the scheduler API, with the fields of its own part.
    pub async fn call(&self, kind: &str, fields: Value) {
        let call = from_json_value(&json!({"type": kind, kind.to_lowercase(): fields})).unwrap();
        self.scheduler.call(call).await.unwrap();
    }

    /// A call of the operator API. Returns the response's own part, or the status of the refusal.
    pub async fn operate(&self, kind: &str, fields: Value) -> Result<Value, u16> {
        let call = from_json_value(&json!({"type": kind, kind.to_lowercase(): fields})).unwrap();
        match self.world.switchboard.client().operate(call).await {
            Ok(response) => Ok(to_json_value(&response)[kind.to_lowercase()].clone()),
            Err(Error::Rejected { status, .. }) => Err(status),
            Err(error) => panic!("{error}"),
        }
    }

    pub async fn metric(&self, name: &str) -> f64 {
        let (metrics, _) =
            self.world.switchboard.master().unwrap().actors.master.ask(master::GetMetrics).await.unwrap();
        metrics.0[name]
    }

    /// Lets time pass, in which the framework keeps its offers and notes its updates.
    pub async fn pass(&mut self, seconds: u32) {
        self.try_pass(seconds).await.unwrap();
    }

    pub async fn try_pass(&mut self, seconds: u32) -> Result<(), Error> {
        let end = process::time::deadline(seconds * SECOND);
        while let Ok(event) = tokio::time::timeout_at(end, self.scheduler.next_event()).await {
            match event? {
                Event::Offers(offers) => self.offers.extend(offers),
                Event::Rescind(id) => self.offers.retain(|offer| offer.id != id),
                Event::Update(status) => {
                    self.heard.push((*status).clone());
                    if self.acknowledges {
                        self.scheduler.acknowledge(&status).await?;
                    }
                }
                Event::Other(event) => {
                    self.failures.extend(event.failure.as_ref().and_then(|failure| failure.status));
                    self.others.push(to_json_value(&*event));
                }
            }
        }
        Ok(())
    }

    pub fn task(&self, id: &str, more: &Value) -> Value {
        let mut task = json!({"name": "", "task_id": {"value": id}, "resources": scalars(&[("cpus", 1.0)])});
        task["agent_id"] = json!({"value": self.offers[0].agent_id});
        task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        task
    }

    pub async fn accept(&mut self, operation: Value) {
        let offers: Vec<_> = self.offers.drain(..).map(|offer| json!({"value": offer.id})).collect();
        let accept = json!({"offer_ids": offers, "operations": [operation], "filters": {"refuse_seconds": 0}});
        self.scheduler.call(from_json_value(&json!({"type": "ACCEPT", "accept": accept})).unwrap()).await.unwrap();
    }

    pub async fn launch(&mut self, id: &str, more: Value) {
        self.accept(json!({"type": "LAUNCH", "launch": {"task_infos": [self.task(id, &more)]}})).await;
    }

    /// Each task has an id and a `command`.
    pub async fn launch_commands_as_group(&mut self, commands: impl IntoIterator<Item = (&str, Value)>) {
        let tasks =
            Vec::from_iter(commands.into_iter().map(|(id, command)| self.task(id, &json!({"command": command}))));
        let resources = scalars(&[("cpus", 0.1), ("mem", 32.0), ("disk", 1.0)]);
        let executor = json!({"executor_id": {"value": "pod"}, "type": "DEFAULT", "resources": resources});
        let group = json!({"executor": executor, "task_group": {"tasks": tasks}});
        self.accept(json!({"type": "LAUNCH_GROUP", "launch_group": group})).await;
    }

    /// Each task has an id and a shell line.
    pub async fn launch_group(&mut self, lines: &[(&str, &str)]) {
        self.launch_commands_as_group(lines.iter().map(|(id, line)| (*id, json!({"value": line})))).await;
    }

    pub async fn kill(&self, id: &str) {
        self.scheduler.kill(&id.into()).await.unwrap();
    }

    /// Each state that the framework has heard of a task, with its reason if it had one.
    pub fn story(&self, id: &str) -> String {
        let step = |status: &TaskStatus| {
            let reason = status.reason.map(|_| format!("({:?})", status.reason())).unwrap_or_default();
            format!("{}{reason}", &status.state().as_str_name()["TASK_".len()..])
        };
        self.heard.iter().filter(|status| status.task_id.as_str() == id).map(step).collect::<Vec<_>>().join(" ")
    }

    pub fn agent(&self) -> process::Pid<agent::Agent> {
        self.world.machines[0].agent().unwrap().agent
    }

    pub async fn snapshot(&self) -> Snapshot {
        self.agent().ask(GetSnapshot).await.unwrap()
    }

    pub fn offered_cpus(&self) -> f64 {
        self.offered("cpus")
    }

    pub fn offered(&self, name: &str) -> f64 {
        self.offers
            .iter()
            .flat_map(|offer| &offer.resources)
            .filter(|each| each.name == name)
            .map(|each| each.scalar.unwrap().value)
            .sum()
    }
}

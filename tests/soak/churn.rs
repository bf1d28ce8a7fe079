//! Frameworks that come and go with tasks of every kind, and an operator who looks on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use mesolith::client::v1::{self, TaskState};
use mesolith::client::{Budget, Client, Error, Event, Scheduler};
use protocol::wire::from_json_value;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::Result;
use crate::site::Site;

/// Three frameworks at a time each put this many on each of three agents in a turn.
const LAUNCHES_PER_OFFER: usize = 2;
const LAUNCHES_PER_TURN: u32 = 18;
/// Tasks whose ids start so are killed once they run.
const DOOMED: &str = "doomed";
/// How many kinds [`operation`] makes. It is a prime, so that every agent gets each.
const KINDS: usize = 11;

pub struct Churn<'a> {
    site: &'a Site,
    client: Client,
    turn: Duration,
    end: Instant,
    frameworks: Cell<usize>,
    launches: RefCell<BTreeMap<String, usize>>,
    ends: RefCell<BTreeMap<TaskState, usize>>,
}

impl<'a> Churn<'a> {
    pub fn new(site: &'a Site, rate: u32, end: Instant) -> Result<Self> {
        let (client, turn) = (Client::new(&site.master.address)?, Duration::from_secs(1) * LAUNCHES_PER_TURN / rate);
        let (frameworks, launches, ends) = Default::default();
        Ok(Self { site, client, turn, end, frameworks, launches, ends })
    }

    pub fn frameworks(&self) -> usize {
        self.frameworks.get()
    }

    pub fn summary(&self) -> String {
        let ends = Vec::from_iter(self.ends.borrow().iter().map(|(state, n)| format!("{n} {}", state.as_str_name())));
        format!("{} frameworks; launches {:?}; {}", self.frameworks(), self.launches.borrow(), ends.join(", "))
    }

    /// What has not happened, though a pass would mean little without it.
    pub fn gaps(&self) -> Vec<String> {
        let (launches, ends) = (self.launches.borrow(), self.ends.borrow());
        let idle = self.site.agents.iter().filter(|agent| launches.get(agent.name).is_none_or(|count| *count == 0));
        let states = [TaskState::TaskFinished, TaskState::TaskFailed, TaskState::TaskKilled];
        let unseen = states.iter().filter(|state| !ends.contains_key(state));
        (idle.map(|agent| format!("{} was never offered", agent.name)))
            .chain(unseen.map(|state| format!("no task was {}", state.as_str_name())))
            .collect()
    }

    pub async fn run(&self) -> Result {
        let visitors = async || {
            while Instant::now() < self.end {
                let turns = u32::try_from(self.frameworks() % 3)? + 1;
                self.framework(self.end.min(Instant::now() + self.turn * turns)).await?;
            }
            Result::Ok(())
        };
        futures::try_join!(self.framework(self.end), visitors(), visitors(), self.look_on()).map(drop)
    }

    /// Each has a role of its own. One in three does not checkpoint, and one in four leaves without a word.
    async fn framework(&self, end: Instant) -> Result {
        let number = self.frameworks.replace(self.frameworks() + 1);
        let user = nix::unistd::User::from_uid(nix::unistd::Uid::effective())?.ok_or("this user has no name")?.name;
        let mut capabilities = vec![json!({"type": "MULTI_ROLE"})];
        capabilities.extend(number.is_multiple_of(2).then(|| json!({"type": "PARTITION_AWARE"})));
        let mut info: v1::FrameworkInfo = from_json_value(&json!({
            "user": user, "name": format!("soak{number}"), "roles": [format!("soak/{number}")],
            "checkpoint": number % 3 != 2, "failover_timeout": 5, "capabilities": capabilities,
        }))?;
        let last_try = end + crate::site::PATIENCE;
        while Instant::now() < last_try {
            let session = async {
                let mut scheduler = self.client.subscribe(info.clone()).await?;
                info.id = Some(scheduler.id().clone());
                self.schedule(&mut scheduler, end).await?;
                if number % 4 == 3 { Ok(()) } else { scheduler.teardown().await }
            };
            match session.await {
                Ok(()) | Err(Error::Dismissed(_)) => return Ok(()),
                Err(Error::Rejected { status: 400, message, .. }) => return Err(message.into()),
                Err(_) => sleep(Duration::from_millis(300)).await,
            }
        }
        Err(format!("framework soak{number} cannot reach the master").into())
    }

    async fn schedule(&self, scheduler: &mut Scheduler, end: Instant) -> std::result::Result<(), Error> {
        while Instant::now() < end {
            scheduler.revive().await?;
            let next_turn = end.min(Instant::now() + self.turn);
            while let Ok(event) = timeout_at(next_turn, scheduler.next_event()).await {
                match event? {
                    Event::Offers(offers) => {
                        scheduler.suppress().await?;
                        for offer in offers {
                            scheduler.call(self.accept(&offer)).await?;
                        }
                    }
                    Event::Update(status) => self.hear(scheduler, &status).await?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn hear(&self, scheduler: &Scheduler, status: &v1::TaskStatus) -> std::result::Result<(), Error> {
        scheduler.acknowledge(status).await?;
        if status.state().is_terminal() {
            *self.ends.borrow_mut().entry(status.state()).or_default() += 1;
        } else if status.state() == TaskState::TaskRunning && status.task_id.as_str().starts_with(DOOMED) {
            scheduler.kill(&status.task_id).await?;
        }
        Ok(())
    }

    fn accept(&self, offer: &v1::Offer) -> v1::scheduler::Call {
        // While another framework holds the rest of the agent, an offer is only what one task has freed.
        let has_room = Budget::of(offer).take(&[("cpus", 1.0), ("mem", 320.0), ("disk", 80.0)]).is_some();
        let mut launches = self.launches.borrow_mut();
        let count = launches.entry(offer.hostname.clone()).or_default();
        let numbers = *count..*count + if has_room { LAUNCHES_PER_OFFER } else { 0 };
        *count = numbers.end;
        let operations = Vec::from_iter(numbers.map(|number| operation(offer, number)));
        let accept = json!({"offer_ids": [{"value": offer.id.as_str()}], "operations": operations,
            "filters": {"refuse_seconds": 0}});
        from_json_value(&json!({"type": "ACCEPT", "accept": accept})).expect("the soak's calls are valid")
    }

    /// Reads what dashboards read, and drops event streams halfway. A daemon may well be down.
    async fn look_on(&self) -> Result {
        let Site { master, agents, http, .. } = self.site;
        while Instant::now() < self.end {
            let subscribe = http.post(format!("http://{}/api/v1", master.address)).body(r#"{"type": "SUBSCRIBE"}"#);
            let _events = subscribe.header("Content-Type", "application/json").send().await;
            for daemon in self.site.daemons() {
                let _ = self.site.get(daemon, "/metrics/snapshot").await;
            }
            for agent in agents {
                let _ = self.site.get(agent, "/monitor/statistics").await;
            }
            let _ = remove_forsaken_frameworks(self.site).await;
            sleep(Duration::from_secs(5)).await;
        }
        Ok(())
    }
}

/// A new master keeps a framework that its agents tell of for ten minutes, even if that has left meanwhile.
pub async fn remove_forsaken_frameworks(site: &Site) -> Result {
    let state = site.get(&site.master, "/state").await?;
    // Those that have not left are back by then.
    if site.get(&site.master, "/metrics/snapshot").await?["master/uptime_secs"].as_f64() < Some(10.0) {
        return Ok(());
    }
    for framework in state["frameworks"].as_array().into_iter().flatten().filter(|it| it["recovered"] == true) {
        let call = json!({"type": "TEARDOWN", "teardown": {"framework_id": {"value": framework["id"]}}});
        Client::new(&site.master.address)?.operate(from_json_value(&call)?).await?;
    }
    Ok(())
}

/// The `number`th launch on the offer's agent. Every task ends by itself, in case its kill is lost.
fn operation(offer: &v1::Offer, number: usize) -> Value {
    let scalar = |(name, value)| json!({"name": name, "type": "SCALAR", "scalar": {"value": value}});
    let resources = [("cpus", 0.1), ("mem", 32.0), ("disk", 8.0)].map(scalar);
    let task = |name: &str, line: &str, mut more: Value| {
        let id = format!("{name}-{}-{number}", offer.hostname);
        (more["task_id"], more["name"]) = (json!({"value": id}), json!(name));
        (more["agent_id"], more["resources"]) = (json!({"value": offer.agent_id.as_str()}), json!(resources));
        more["command"]["value"] = json!(line);
        more
    };
    let launch = |name, line, more| json!({"type": "LAUNCH", "launch": {"task_infos": [task(name, line, more)]}});
    match number % KINDS {
        0 => launch("short", "true", json!({})),
        1 => launch(DOOMED, "exec sleep 20", json!({})),
        2 => launch("failing", "exit 3", json!({})),
        3 => launch("long", "exec sleep 12", json!({})),
        4 => launch("forking", "sleep 600 & setsid sleep 600 & sleep 1", json!({})),
        5 => launch("talkative", "seq 5000; seq 100 > file", json!({})),
        6 => launch("unfetchable", "true", json!({"command": {"uris": [{"value": "/no/such/file"}]}})),
        7 => {
            let policy = json!({"kill_policy": {"grace_period": {"nanoseconds": 500_000_000}}});
            launch(DOOMED, "trap '' TERM; sleep 20", policy)
        }
        8 => {
            let check =
                json!({"type": "COMMAND", "command": {"value": "true"}, "delay_seconds": 0, "interval_seconds": 2});
            launch("checked", "exec sleep 3", json!({"health_check": check}))
        }
        9 => {
            let source = json!({"type": "SANDBOX_PATH", "sandbox_path": {"type": "SELF", "path": "shared"}});
            let volumes = [json!({"mode": "RW", "container_path": "volume", "source": source})];
            launch("mounting", "touch volume/file", json!({"container": {"type": "MESOS", "volumes": volumes}}))
        }
        _ => {
            let executor = json!({"type": "DEFAULT", "executor_id": {"value": format!("group-{number}")},
                "framework_id": {"value": offer.framework_id.as_str()}, "resources": resources});
            let tasks = [task("first", "sleep 1; exit 1", json!({})), task("second", "exec sleep 20", json!({}))];
            json!({"type": "LAUNCH_GROUP", "launch_group": {"executor": executor, "task_group": {"tasks": tasks}}})
        }
    }
}

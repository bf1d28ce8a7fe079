//! Three masters, three ZooKeeper servers and three agents, each in a network of its own. Under a running workload
//! every one of them is killed, frozen and cut off in turn.

mod hosts;
mod probe;
mod workload;

use std::collections::BTreeMap;

use mesolith::client::Client;
use mesolith::client::v1::TaskState;
use protocol::wire::parse_json;

use self::hosts::{Datacentre, Fault, Host};
use self::probe::Probe;
use self::workload::Workload;
use crate::confined::leave_the_host;
use crate::registry::weights;
use crate::rig::until;

struct Ordeal {
    site: Datacentre,
    client: Client,
    probe: Probe,
    workload: Workload,
}

impl Ordeal {
    async fn active_agents(&self) -> Option<usize> {
        let answer = self.client.operate(parse_json(r#"{"type": "GET_AGENTS"}"#).unwrap()).await.ok()?;
        Some(answer.get_agents?.agents.iter().filter(|agent| agent.active).count())
    }

    async fn until_whole(&self) {
        for server in &self.site.servers {
            until(async || server.serves_zookeeper().await.then_some(())).await;
        }
        until(async || (self.active_agents().await == Some(3)).then_some(())).await;
        until(async || (self.probe.leader().is_some() && self.probe.followers() == 2).then_some(())).await;
    }

    /// Until more writes have been acknowledged, and more tasks have finished, than can have been under way.
    async fn until_work_is_done(&self) {
        let (writes, tasks) = self.workload.progress();
        until(async || Some(self.workload.progress()).filter(|now| now.0 > writes + 1 && now.1 > tasks + 3)).await;
    }

    /// The cluster has to get over the fault while it lasts.
    async fn strike(&self, host: &Host, fault: Fault, is_noticed: impl AsyncFn() -> bool) {
        eprintln!("{fault:?}: {}", host.name);
        host.suffer(fault);
        until(async || is_noticed().await.then_some(())).await;
        self.until_work_is_done().await;
        host.recover(fault);
        self.until_whole().await;
    }

    async fn strike_each_in_turn(&self) {
        self.until_whole().await;
        until(async || (self.workload.services_running() == 3).then_some(())).await;
        for fault in [Fault::Kill, Fault::Freeze, Fault::CutOff] {
            let leader = until(async || self.probe.leader()).await;
            for follower in (0..3).filter(|master| *master != leader) {
                self.strike(&self.site.masters[follower], fault, async || true).await;
            }
            let leader = until(async || self.probe.leader()).await;
            let is_replaced = async || self.probe.leader().is_some_and(|now| now != leader);
            self.strike(&self.site.masters[leader], fault, is_replaced).await;
            for server in &self.site.servers {
                self.strike(server, fault, async || true).await;
            }
            for agent in &self.site.agents {
                self.strike(agent, fault, async || self.active_agents().await == Some(2)).await;
            }
        }
        self.workload.wind_down();
        until(async || self.workload.is_over().then_some(())).await;
    }
}

#[tokio::test]
#[ignore = "needs root, iproute2 and Debian's zookeeper"]
async fn no_write_or_task_is_lost_and_one_master_leads_whatever_fails() {
    leave_the_host();
    let site = Datacentre::start();
    let (client, workload) = (Client::new(&site.url).unwrap(), Workload::new(site.folder()));
    let ordeal = Ordeal { site, client, probe: Probe::default(), workload };
    let Ordeal { site, client, probe, workload } = &ordeal;
    let background = async {
        futures::join!(site.supervise(), probe.watch(&site.masters), workload.write(client), workload.schedule(client))
    };
    let stored = tokio::select! {
        biased;
        stored = async { ordeal.strike_each_in_turn().await; (workload.acknowledged(), weights(client).await) } => stored,
        _ = background => unreachable!("these never end"),
    };

    let (acknowledged, stored) = stored;
    assert_eq!(acknowledged.iter().find(|role| !stored.contains(role)), None, "an acknowledged write is lost");
    let mut runs = BTreeMap::<_, usize>::new();
    let log = std::fs::read_to_string(site.folder().join(workload::RUNS)).unwrap();
    log.lines().for_each(|task| *runs.entry(task).or_default() += 1);
    // A launch can be lost with its master or agent. The framework is then told, and the command has not run.
    for (task, state) in workload.states() {
        let runs = runs.get(task.as_str()).copied().unwrap_or(0);
        assert_eq!(runs, usize::from(state == TaskState::TaskFinished), "{task} is {state:?}");
    }
    assert!(probe.terms() > 3);
    eprintln!("{} writes, {} tasks and {} leaders", acknowledged.len(), runs.len(), probe.terms());
}

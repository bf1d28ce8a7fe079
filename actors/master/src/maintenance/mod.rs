//! Maintenance of machines. A change is checked, then stored, and only then takes effect.

mod inverse_offers;
mod plan;

use std::net::SocketAddr;
use std::sync::Arc;

use futures::future::join_all;
use process::{Handle, Later, Map, message};
use protocol::v1::maintenance::cluster_status::DrainingMachine;
use protocol::v1::maintenance::{ClusterStatus, Schedule};
use protocol::v1::{MachineId, Unavailability};
use protocol::{AgentId, FrameworkId, OfferId};
use registrar::Change;

use self::inverse_offers::Notice;
pub use self::plan::MaintenanceError;
use self::plan::{Machine, Plan};
use crate::Master;
use crate::agents::{AgentState, Removal};

pub struct Maintenance {
    plan: Arc<Plan>,
    /// With the changes that are still being stored.
    intended: Arc<Plan>,
    notices: Map<AgentId, Map<FrameworkId, Notice>>,
    /// Those that stand.
    inverse_offers: Map<OfferId, (AgentId, FrameworkId)>,
}

impl From<registrar::Maintenance> for Maintenance {
    fn from(stored: registrar::Maintenance) -> Self {
        let plan = Arc::new(Plan::from(stored));
        Self { intended: plan.clone(), plan, notices: Map::default(), inverse_offers: Map::default() }
    }
}

impl Maintenance {
    pub fn is_down(&self, hostname: &str, address: SocketAddr) -> bool {
        self.plan.down.contains(&Machine::of_agent(hostname, address))
    }

    pub fn unavailability_of(&self, hostname: &str, address: SocketAddr) -> Option<Unavailability> {
        self.plan.windows.get(&Machine::of_agent(hostname, address)).copied()
    }
}

pub enum Maintain {
    Schedule(Schedule),
    /// It is answered once the agents on these machines have been removed.
    Down(Vec<MachineId>),
    Up(Vec<MachineId>),
}

pub struct GetMaintenance;

struct MaintenanceStored {
    plan: Arc<Plan>,
    /// Frameworks are asked anew, even about a machine whose window is as it was.
    is_new_schedule: bool,
}

message!(Maintain => Result<(), MaintenanceError>);
message!(GetMaintenance => (Schedule, ClusterStatus));
message!(MaintenanceStored);

impl Handle<Maintain> for Master {
    fn handle(&mut self, change: Maintain) -> Later<Result<(), MaintenanceError>> {
        let (intended, is_new_schedule) = (&self.maintenance.intended, matches!(change, Maintain::Schedule(_)));
        let plan = match change {
            Maintain::Schedule(schedule) => intended.with_schedule(schedule),
            Maintain::Down(machines) => intended.with_down(machines),
            Maintain::Up(machines) => intended.with_up(&machines),
        };
        let plan = match plan {
            Ok(plan) => Arc::new(plan),
            Err(error) => return Later::new(async { Err(error) }),
        };
        self.maintenance.intended = plan.clone();
        let (stored, master) = (self.registrar.ask(Change::PutMaintenance(plan.stored.clone())), self.cx.pid().clone());
        Later::or_discard(async move {
            stored.await.ok()?;
            master.ask(MaintenanceStored { plan, is_new_schedule }).await.ok().map(Ok)
        })
    }
}

fn machine_of(agent: &AgentState) -> Machine {
    Machine::of_agent(&agent.host.info.hostname, agent.host.address)
}

impl Handle<MaintenanceStored> for Master {
    fn handle(&mut self, MaintenanceStored { plan, is_new_schedule }: MaintenanceStored) -> Later<()> {
        let (mut rescheduled, mut down) = (Vec::new(), Vec::new());
        for (id, agent) in &mut self.agents.known {
            let machine = machine_of(agent);
            let former = std::mem::replace(&mut agent.unavailability, plan.windows.get(&machine).copied());
            if plan.down.contains(&machine) {
                down.push(id.clone());
            } else if former != agent.unavailability || (is_new_schedule && former.is_some()) {
                rescheduled.push(id.clone());
            }
        }
        self.maintenance.plan = plan;
        for id in &rescheduled {
            self.rescind_all_on(id);
            self.maintenance.forget_answers_about(id);
            self.send_inverse_offers(id);
        }
        let removals = down.iter().map(|id| {
            self.remove_agent(id, Removal::MachineDown);
            self.agents.settled(id)
        });
        let removed = join_all(removals);
        Later::or_discard(async { removed.await.into_iter().collect() })
    }
}

impl Handle<GetMaintenance> for Master {
    fn handle(&mut self, _: GetMaintenance) -> (Schedule, ClusterStatus) {
        let (Plan { stored, down, .. }, mut answers) = (&*self.maintenance.plan, Map::<_, Vec<_>>::default());
        for (id, notices) in &self.maintenance.notices {
            let given = notices.values().filter_map(|notice| notice.answer.clone());
            answers.entry(machine_of(&self.agents.known[id])).or_default().extend(given);
        }
        let draining = |id: &MachineId| {
            let machine = Machine::named(id).ok().filter(|machine| !down.contains(machine))?;
            Some(DrainingMachine { id: id.clone(), statuses: answers.swap_remove(&machine).unwrap_or_default() })
        };
        let draining_machines =
            stored.schedule.windows.iter().flat_map(|window| &window.machine_ids).filter_map(draining).collect();
        (stored.schedule.clone(), ClusterStatus { draining_machines, down_machines: stored.down.clone() })
    }
}

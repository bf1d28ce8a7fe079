//! Merging one master's maintenance schedule into another's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use protocol::v1::maintenance::{Schedule, Window};
use protocol::v1::master::Call;
use protocol::v1::master::call::{StartMaintenance, Type, UpdateMaintenanceSchedule};
use protocol::v1::master::response::GetAgents;
use protocol::v1::{MachineId, Unavailability};

use super::master::{Step, call};
use crate::client::{Client, Error};

/// As masters tell machines apart.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Machine {
    hostname: String,
    ip: String,
}

impl From<&MachineId> for Machine {
    fn from(id: &MachineId) -> Self {
        Self { hostname: id.hostname().to_lowercase(), ip: id.ip().to_owned() }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "machine {}", format!("{} {}", self.hostname, self.ip).trim())
    }
}

pub struct Maintenance {
    schedule: Schedule,
    down: Vec<MachineId>,
}

impl Maintenance {
    pub async fn of(master: &Client) -> Result<Self, Error> {
        let schedule = master.get(Type::GetMaintenanceSchedule).await?.get_maintenance_schedule.unwrap_or_default();
        let status = master.get(Type::GetMaintenanceStatus).await?.get_maintenance_status.unwrap_or_default();
        Ok(Self { schedule: schedule.schedule, down: status.status.down_machines })
    }

    pub fn machines(&self) -> impl Iterator<Item = (Machine, Unavailability)> {
        let windows = self.schedule.windows.iter();
        windows.flat_map(|window| window.machine_ids.iter().map(|id| (id.into(), window.unavailability)))
    }

    /// Sets aside the machines that are down here and have one of `agents` on them. They have moved already, and
    /// taking them down again would end their tasks.
    pub fn sparing(mut self, agents: &GetAgents) -> (Self, BTreeSet<Machine>) {
        let infos = agents.agents.iter().map(|agent| &agent.agent_info).chain(&agents.recovered_agents);
        let hostnames: BTreeSet<_> = infos.map(|info| info.hostname.to_lowercase()).collect();
        let spared: BTreeSet<_> =
            self.down.iter().map(Machine::from).filter(|machine| hostnames.contains(&machine.hostname)).collect();
        self.down.retain(|id| !spared.contains(&id.into()));
        self.schedule.windows = only(&self.schedule, |machine| !spared.contains(machine)).collect();
        (self, spared)
    }
}

fn only(schedule: &Schedule, keeps: impl Fn(&Machine) -> bool) -> impl Iterator<Item = Window> {
    let cut = move |mut window: Window| {
        window.machine_ids.retain(|id| keeps(&id.into()));
        Some(window).filter(|window| !window.machine_ids.is_empty())
    };
    schedule.windows.iter().cloned().filter_map(cut)
}

/// A machine has to be in the schedule before it can be taken down.
pub fn steps(wanted: &Maintenance, present: &Maintenance) -> [Step; 2] {
    let scheduled: BTreeMap<_, _> = present.machines().collect();
    let changed: BTreeMap<_, _> =
        wanted.machines().filter(|(machine, window)| scheduled.get(machine) != Some(window)).collect();
    let kept = only(&present.schedule, |machine| !changed.contains_key(machine));
    let windows = kept.chain(only(&wanted.schedule, |machine| changed.contains_key(machine))).collect();
    let update = Some(UpdateMaintenanceSchedule { schedule: Schedule { windows } });
    let schedule = Step {
        call: Call { update_maintenance_schedule: update, ..call(Type::UpdateMaintenanceSchedule) },
        lines: changed.keys().map(|machine| format!("maintenance window of {machine}")).collect(),
    };

    let down: BTreeSet<_> = present.down.iter().map(Machine::from).collect();
    let machines: Vec<_> = wanted.down.iter().filter(|id| !down.contains(&(*id).into())).cloned().collect();
    let lines = machines.iter().map(|id| format!("{} is down", Machine::from(id))).collect();
    let start_maintenance = Some(StartMaintenance { machines });
    [schedule, Step { call: Call { start_maintenance, ..call(Type::StartMaintenance) }, lines }]
}

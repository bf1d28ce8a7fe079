//! Which machines are scheduled for maintenance or down, and the changes to that which make sense.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use process::{Map, Set};
use protocol::v1::maintenance::Schedule;
use protocol::v1::{MachineId, Unavailability};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MaintenanceError {
    #[error("a list of machines is empty")]
    NoMachines,
    #[error("a machine has neither a 'hostname' nor an 'ip'")]
    Nameless,
    #[error("{0:?} is not an IP address")]
    Address(String),
    #[error("an unavailability has a negative 'duration'")]
    NegativeDuration,
    #[error("machine {0} is named more than once")]
    Repeated(Machine),
    #[error("machine {0} is not in the maintenance schedule")]
    NotScheduled(Machine),
    #[error("machine {0} is down, and stays in the schedule until it is brought up")]
    Down(Machine),
    #[error("machine {0} is down already")]
    AlreadyDown(Machine),
    #[error("machine {0} is not down")]
    NotDown(Machine),
}

/// As in Mesos, an agent is on a machine only if both the hostname, in any case, and the address are its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    hostname: String,
    ip: Option<IpAddr>,
}

impl Machine {
    pub fn of_agent(hostname: &str, address: SocketAddr) -> Self {
        Self { hostname: hostname.to_lowercase(), ip: Some(address.ip()) }
    }

    pub fn named(id: &MachineId) -> Result<Self, MaintenanceError> {
        let ip = match (id.hostname(), id.ip()) {
            ("", "") => return Err(MaintenanceError::Nameless),
            (_, "") => None,
            (_, ip) => Some(ip.parse().map_err(|_| MaintenanceError::Address(ip.to_owned()))?),
        };
        Ok(Self { hostname: id.hostname().to_lowercase(), ip })
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip {
            None => write!(f, "{:?}", self.hostname),
            Some(ip) if self.hostname.is_empty() => write!(f, "{ip}"),
            Some(ip) => write!(f, "{:?} ({ip})", self.hostname),
        }
    }
}

#[derive(Default)]
pub struct Plan {
    pub stored: registrar::Maintenance,
    pub windows: Map<Machine, Unavailability>,
    pub down: Set<Machine>,
}

impl From<registrar::Maintenance> for Plan {
    fn from(stored: registrar::Maintenance) -> Self {
        let windows = stored.schedule.windows.iter();
        let windows = windows.flat_map(|window| {
            window.machine_ids.iter().flat_map(Machine::named).map(|it| (it, window.unavailability))
        });
        Self { windows: windows.collect(), down: stored.down.iter().flat_map(Machine::named).collect(), stored }
    }
}

impl Plan {
    pub fn with_schedule(&self, schedule: Schedule) -> Result<Self, MaintenanceError> {
        for window in &schedule.windows {
            if window.machine_ids.is_empty() {
                return Err(MaintenanceError::NoMachines);
            }
            if window.unavailability.duration.is_some_and(|duration| duration.nanoseconds < 0) {
                return Err(MaintenanceError::NegativeDuration);
            }
        }
        let scheduled = distinct(schedule.windows.iter().flat_map(|window| &window.machine_ids))?;
        match self.down.difference(&scheduled).next() {
            Some(dropped) => Err(MaintenanceError::Down(dropped.clone())),
            None => Ok(registrar::Maintenance { schedule, down: self.stored.down.clone() }.into()),
        }
    }

    pub fn with_down(&self, ids: Vec<MachineId>) -> Result<Self, MaintenanceError> {
        if let Some(machine) = self.scheduled(&ids)?.into_iter().find(|machine| self.down.contains(machine)) {
            return Err(MaintenanceError::AlreadyDown(machine));
        }
        let mut stored = self.stored.clone();
        stored.down.extend(ids);
        Ok(stored.into())
    }

    /// Machines that are up again leave the schedule.
    pub fn with_up(&self, ids: &[MachineId]) -> Result<Self, MaintenanceError> {
        let up = self.scheduled(ids)?;
        if let Some(machine) = up.difference(&self.down).next() {
            return Err(MaintenanceError::NotDown(machine.clone()));
        }
        let (mut stored, stays) =
            (self.stored.clone(), |id: &MachineId| Machine::named(id).is_ok_and(|it| !up.contains(&it)));
        stored.down.retain(stays);
        stored.schedule.windows.iter_mut().for_each(|window| window.machine_ids.retain(stays));
        stored.schedule.windows.retain(|window| !window.machine_ids.is_empty());
        Ok(stored.into())
    }

    fn scheduled(&self, ids: &[MachineId]) -> Result<Set<Machine>, MaintenanceError> {
        let machines = distinct(ids)?;
        match machines.iter().find(|machine| !self.windows.contains_key(*machine)) {
            Some(stranger) => Err(MaintenanceError::NotScheduled(stranger.clone())),
            None if machines.is_empty() => Err(MaintenanceError::NoMachines),
            None => Ok(machines),
        }
    }
}

fn distinct<'a>(ids: impl IntoIterator<Item = &'a MachineId>) -> Result<Set<Machine>, MaintenanceError> {
    let mut machines = Set::default();
    for id in ids {
        if let Some(repeated) = machines.replace(Machine::named(id)?) {
            return Err(MaintenanceError::Repeated(repeated));
        }
    }
    Ok(machines)
}

#[cfg(test)]
mod tests {
    use protocol::v1::maintenance::Window;

    use super::*;

    /// Each is `hostname/ip`.
    fn ids(text: &str) -> Vec<MachineId> {
        let id = |(hostname, ip): (&str, &str)| MachineId { hostname: Some(hostname.into()), ip: Some(ip.into()) };
        text.split_whitespace().filter_map(|word| word.split_once('/')).map(id).collect()
    }

    fn schedule(windows: &[&str]) -> Schedule {
        Schedule {
            windows: windows.iter().map(|text| Window { machine_ids: ids(text), ..Window::default() }).collect(),
        }
    }

    #[test]
    fn a_machine_goes_from_the_schedule_down_and_up_and_out() {
        let scheduled = Plan::default().with_schedule(schedule(&["A/10.0.0.1 b/", "/::1"])).unwrap();
        let down = scheduled.with_down(ids("a/10.0.0.1 /0::1")).unwrap();
        assert!(down.down.contains(&Machine::of_agent("A", ([10, 0, 0, 1], 5051).into())));
        let up = down.with_up(&ids("/::1 A/10.0.0.1")).unwrap();
        assert_eq!(up.stored, registrar::Maintenance { schedule: schedule(&["b/"]), down: Vec::new() });
    }

    #[test]
    fn a_change_that_makes_no_sense_names_its_machine() {
        let plan = Plan::default().with_schedule(schedule(&["a/ b/"])).unwrap().with_down(ids("a/")).unwrap();
        let mut backwards = schedule(&["a/"]);
        backwards.windows[0].unavailability.duration = Some(protocol::v1::DurationInfo { nanoseconds: -1 });
        for (outcome, cause) in [
            (plan.with_schedule(schedule(&["a/", "A/"])), r#""a" is named more than once"#),
            (plan.with_schedule(schedule(&["a/", ""])), "is empty"),
            (plan.with_schedule(schedule(&["a/ /"])), "neither"),
            (plan.with_schedule(schedule(&["a/ c/10.0.0"])), r#""10.0.0" is not an IP address"#),
            (plan.with_schedule(backwards), "negative"),
            (plan.with_schedule(schedule(&["b/"])), r#""a" is down, and stays"#),
            (plan.with_down(ids("b/ a/")), r#""a" is down already"#),
            (plan.with_down(ids("b/10.0.0.2")), r#""b" (10.0.0.2) is not in the maintenance schedule"#),
            (plan.with_down(Vec::new()), "is empty"),
            (plan.with_up(&ids("b/")), r#""b" is not down"#),
        ] {
            let error = outcome.err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

//! Fitting tasks into an offer.

use protocol::resources::{Format, Kind};
use protocol::{Quantities, Resources, Role, Scalar};

use super::{TaskId, v1};

/// What is left of an offer, as tasks are taken out of it.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    left: Resources,
    role: Option<Role>,
}

impl Budget {
    /// The whole of an offer.
    pub fn of(offer: &v1::Offer) -> Self {
        let role = offer.allocation_info.as_ref().and_then(|info| info.role().parse().ok());
        Self::new(Resources::from_wire(&offer.resources).unwrap_or_default(), role)
    }

    pub(crate) fn new(resources: Resources, role: Option<Role>) -> Self {
        // Volumes, special disks and revocable resources have to be asked for by name.
        Self { left: resources.filter(|kind| kind.disk.is_none() && !kind.revocable), role }
    }

    /// Takes these amounts of scalar resources, such as `[("cpus", 0.5), ("mem", 128.0)]`, if all of them are there.
    /// Reservations are spent first.
    pub fn take(&mut self, needs: &[(&str, f64)]) -> Option<Vec<v1::Resource>> {
        let needs =
            needs.iter().map(|(name, amount)| Some((*name, Scalar::try_from(*amount).ok()?))).collect::<Option<_>>()?;
        self.take_quantities(&needs)
    }

    pub(crate) fn quantities(&self) -> Quantities {
        self.left.quantities()
    }

    pub(crate) fn take_quantities(&mut self, needs: &Quantities) -> Option<Vec<v1::Resource>> {
        if !self.left.quantities().contains(needs) {
            return None;
        }
        let mut taken = Resources::default();
        for reserved in [true, false] {
            let pool =
                self.left.filter(|kind: &Kind| kind.is_reserved() == reserved && !needs.get(&kind.name).is_zero());
            taken += &pool.cut_to(|name| Some(needs.get(name) - taken.amount(name)));
        }
        self.left -= &taken;
        Some(taken.to_wire(Format::Legacy, self.role.as_ref()))
    }
}

/// A task on `offer`'s agent that runs `line` with `sh -c`.
pub fn shell_task(id: impl Into<TaskId>, offer: &v1::Offer, resources: Vec<v1::Resource>, line: &str) -> v1::TaskInfo {
    let task_id = id.into();
    let command = Some(v1::CommandInfo { value: Some(line.to_owned()), ..Default::default() });
    v1::TaskInfo {
        name: task_id.to_string(),
        task_id,
        agent_id: offer.agent_id.clone(),
        resources,
        command,
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_go_first_and_a_misfit_takes_nothing() {
        let mut budget = Budget::new("cpus:2;cpus(eng):1;mem:64;ports:[1-2]".parse().unwrap(), None);
        let mut take = |needs| budget.take(needs).map(|taken| Resources::from_wire(&taken).unwrap().to_string());
        assert_eq!(take(&[("cpus", 1.5), ("mem", 32.0)]).unwrap(), "cpus:0.5; mem:32; cpus(eng):1");
        assert_eq!(take(&[("cpus", 1.0), ("mem", 33.0)]), None);
        assert_eq!(take(&[("cpus", 1.5)]).unwrap(), "cpus:1.5");
    }
}

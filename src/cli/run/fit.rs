//! Whether a task could ever be placed, however long it waited.

use protocol::v1::master::call::Type;
use protocol::{Quantities, Resources, Role};

use crate::client::{Budget, Client, Error};

pub enum Fit {
    Possible,
    NoAgents,
    /// With the most that one agent has for the role.
    Never(Quantities),
}

pub async fn check(client: &Client, role: &Role, needs: &Quantities) -> Result<Fit, Error> {
    let agents = client.get(Type::GetAgents).await?.get_agents.unwrap_or_default().agents;
    let totals = agents
        .iter()
        .map(|agent| Resources::from_wire(&agent.total_resources).unwrap_or_default().allocatable_to(role));
    let mut nearest: Option<Quantities> = None;
    for total in totals {
        let has: Quantities = needs.iter().map(|(name, _)| (name, total.amount(name))).collect();
        if Budget::new(total, None).take_quantities(needs).is_some() {
            return Ok(Fit::Possible);
        }
        let shortfall = |has: &Quantities| {
            needs.dominant_share(has) + needs.iter().filter(|(name, _)| has.get(name).is_zero()).count() as f64 * 1e12
        };
        nearest = nearest.filter(|nearest| shortfall(nearest) <= shortfall(&has)).or(Some(has));
    }
    Ok(nearest.map_or(Fit::NoAgents, Fit::Never))
}

//! A scenario's operator, who sets quota and makes reservations through the operator API.

use std::time::Duration;

use process::time::{self, Instant};
use protocol::quota::RoleQuota;
use protocol::resources::{Format, Kind, Reservation};
use protocol::v1::master::{Call, call};
use protocol::{Resources, Role};

use super::scenario::ReservationPlan;
use crate::client::{Client, Error};

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// By then the agents have registered, unless a fault keeps them away.
const RESERVATIONS_AT: Duration = Duration::from_millis(500);

/// Quota is forced, so that it can be set before there are agents. What the master refuses even so is passed to `note`.
pub async fn operate(
    client: Client,
    mut quotas: Vec<(Duration, RoleQuota)>,
    reservations: Vec<ReservationPlan>,
    note: impl Fn(String),
) {
    let start = Instant::now();
    quotas.sort_by_key(|(at, _)| *at);
    let set_quotas = async {
        for (at, quota) in quotas {
            time::sleep_until(start + at).await;
            let (role, update_quota) =
                (quota.0.clone(), Some(call::UpdateQuota { force: Some(true), quota_configs: vec![quota.into()] }));
            let outcome =
                insist(&client, Call { r#type: Some(call::Type::UpdateQuota.into()), update_quota, ..Call::default() })
                    .await;
            outcome.unwrap_or_else(|error| note(format!("The quota of {role} was refused: {error}.")));
        }
    };
    let reserve = async {
        for plan in reservations {
            time::sleep_until(start + RESERVATIONS_AT).await;
            let made = reserve(&client, &plan).await;
            if made < plan.agents {
                note(format!(
                    "{} could be reserved for {} on only {made} of {} agents.",
                    plan.resources, plan.role, plan.agents
                ));
            }
        }
    };
    futures::join!(set_quotas, reserve);
}

/// On the first agents that have the resources free. Returns on how many.
async fn reserve(client: &Client, ReservationPlan { role, resources, agents }: &ReservationPlan) -> usize {
    let (listed, mut made) =
        (client.get(call::Type::GetAgents).await.ok().and_then(|response| response.get_agents).unwrap_or_default(), 0);
    for agent_id in listed.agents.into_iter().filter_map(|agent| agent.agent_info.id) {
        if made < *agents {
            let reserve_resources = Some(call::ReserveResources {
                agent_id,
                resources: reserved(resources, role).to_wire(Format::Stack, None),
                source: Vec::new(),
            });
            made += usize::from(
                insist(
                    client,
                    Call { r#type: Some(call::Type::ReserveResources.into()), reserve_resources, ..Call::default() },
                )
                .await
                .is_ok(),
            );
        }
    }
    made
}

/// With one more dynamic reservation.
pub fn reserved(resources: &Resources, role: &Role) -> Resources {
    let reservation = Reservation { dynamic: true, ..Reservation::fixed(role.clone()) };
    resources.map_kinds(|kind| Kind { reservations: [kind.reservations, vec![reservation.clone()]].concat(), ..kind })
}

/// Until the master answers.
pub async fn insist(client: &Client, call: Call) -> Result<(), Error> {
    loop {
        match client.operate(call.clone()).await {
            Err(Error::Unreachable { .. } | Error::Rejected { status: 503, .. }) => time::sleep(RETRY_DELAY).await,
            outcome => return outcome.map(drop),
        }
    }
}

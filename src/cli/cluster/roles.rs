//! `mesolith roles`.

use protocol::v1::master::call::Type;
use protocol::{Quantities, v1};
use serde_json::json;

use super::{Failure, MasterAddress, Output, all_agents, cells, quota};

/// List the roles, with their weights, shares and quota
///
/// What a role holds is what is used by, or on offer to, it and all below it. Its share is the largest fraction of the
/// cluster that it holds of any one resource.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith roles
  mesolith roles --json")]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    master: MasterAddress,
}

pub async fn run(Args { output, master }: Args) -> Result<(), Failure> {
    let client = master.client()?;
    let mut roles = client.get(Type::GetRoles).await?.get_roles.unwrap_or_default().roles;
    roles.sort_by(|a, b| a.name.split('/').cmp(b.name.split('/')));
    let quotas = quota::all(&client).await?;
    let cluster: Quantities =
        all_agents(&client).await?.iter().map(|each| cells::quantities(&each.total_resources)).sum();
    let figures = |role: &v1::Role| {
        let held = cells::quantities(&role.resources);
        let quota = role.name.parse().ok().and_then(|role: protocol::Role| quotas.get(&role)).cloned();
        (held.dominant_share(&cluster), held, quota.unwrap_or_default())
    };
    let row = |role: &v1::Role| {
        let (share, held, quota) = figures(role);
        let ([cpus, mem, disk, gpus], [guarantee, limit]) = (cells::amounts(&held), quota::as_cells(&quota));
        let (weight, share) = (role.weight.to_string(), format!("{:.1}%", share * 100.0));
        [role.name.clone(), weight, role.frameworks.len().to_string(), share, cpus, mem, disk, gpus, guarantee, limit]
    };
    let object = |role: &v1::Role| {
        let (share, held, quota) = figures(role);
        json!({
            "role": role.name,
            "weight": role.weight,
            "frameworks": role.frameworks,
            "share": share,
            "held": cells::object(held.iter()),
            "guarantees": cells::object(quota.guarantees.iter()),
            "limits": cells::object(quota::limits(&quota)),
        })
    };
    let head = ["ROLE", "WEIGHT", "FRAMEWORKS", "SHARE", "CPUS", "MEM", "DISK", "GPUS", "GUARANTEE", "LIMIT"];
    output.list(&roles, head, row, object)
}

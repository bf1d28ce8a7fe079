//! `mesolith quota`.

use std::collections::BTreeMap;

use protocol::quota::{Quota, RoleQuota};
use protocol::resources::parse_list;
use protocol::v1::master::{Call, call::Type, call::UpdateQuota};
use protocol::{Role, Scalar};
use serde_json::json;

use super::{Failure, MasterAddress, Output, call, cells};
use crate::client::Client;

type Amounts = BTreeMap<String, Scalar>;

/// List, set and remove quota
///
/// A guarantee keeps resources back for a role. A limit is the most that it can be given.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  mesolith quota
  mesolith quota set prod --guarantee 'cpus:100;mem:409600' --limit cpus:200
  mesolith quota remove prod")]
pub struct Args {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    master: MasterAddress,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Set a role's guarantee, its limit or both. The one that is left out stays as it is
    #[command(group = clap::ArgGroup::new("part").args(["guarantee", "limit"]).required(true).multiple(true))]
    Set {
        role: Role,
        /// Such as 'cpus:4;mem:4096', or '' for none
        #[arg(long, value_name = "AMOUNTS", value_parser = parse_amounts)]
        guarantee: Option<Amounts>,
        /// Such as 'cpus:8;gpus:0', or '' for none
        #[arg(long, value_name = "AMOUNTS", value_parser = parse_amounts)]
        limit: Option<Amounts>,
        /// Even if the cluster is too small for the guarantee, or the role is over the limit already
        #[arg(long)]
        force: bool,
    },
    /// Take away a role's guarantee and limit
    Remove { role: Role },
}

/// After a change too, it lists the quota that there is.
pub async fn run(Args { change, output, master }: Args) -> Result<(), Failure> {
    let client = master.client()?;
    if let Some(change) = change {
        let update_quota = Some(update(change, all(&client).await?)?);
        client.operate(Call { update_quota, ..call(Type::UpdateQuota) }).await?;
    }
    let row = |(role, quota): &(Role, Quota)| {
        let [guarantee, limit] = as_cells(quota);
        [role.to_string(), guarantee, limit]
    };
    let object = |(role, quota): &(Role, Quota)| {
        let (guarantees, limits) = (cells::object(quota.guarantees.iter()), cells::object(limits(quota)));
        json!({"role": role, "guarantees": guarantees, "limits": limits})
    };
    output.list(&Vec::from_iter(all(&client).await?), ["ROLE", "GUARANTEE", "LIMIT"], row, object)
}

fn update(change: Change, mut quotas: BTreeMap<Role, Quota>) -> Result<UpdateQuota, Failure> {
    let (config, force) = match change {
        Change::Set { role, guarantee, limit, force } => {
            let old = quotas.remove(&role).unwrap_or_default();
            let guarantees = guarantee.map(|new| new.iter().map(|(name, amount)| (name.as_str(), *amount)).collect());
            let quota = Quota { guarantees: guarantees.unwrap_or(old.guarantees), limits: limit.unwrap_or(old.limits) };
            (quota.to_wire(&role), force)
        }
        Change::Remove { role } if quotas.contains_key(&role) => (Quota::default().to_wire(&role), false),
        Change::Remove { role } => return Err(format!("role '{role}' has no quota").into()),
    };
    Ok(UpdateQuota { force: Some(force), quota_configs: vec![config] })
}

pub async fn all(client: &Client) -> Result<BTreeMap<Role, Quota>, Failure> {
    let configs = client.get(Type::GetQuota).await?.get_quota.unwrap_or_default().status.configs;
    let quotas = configs.into_iter().map(|config| config.try_into().map(|RoleQuota(role, quota)| (role, quota)));
    Ok(quotas.collect::<Result<_, _>>()?)
}

pub fn limits(quota: &Quota) -> impl Iterator<Item = (&str, Scalar)> {
    quota.limits.iter().map(|(name, limit)| (name.as_str(), *limit))
}

pub fn as_cells(quota: &Quota) -> [String; 2] {
    [cells::named(quota.guarantees.iter()), cells::named(limits(quota))]
}

/// Zeros are kept: `gpus:0` is a limit.
fn parse_amounts(text: &str) -> Result<Amounts, String> {
    let mut amounts = Amounts::new();
    for resource in parse_list(text, &Role::DEFAULT).map_err(|error| error.to_string())? {
        let amount = resource.amount().filter(|_| resource.kind().is_plain());
        let amount = amount.ok_or_else(|| format!("quota has only plain amounts, and {resource} is not one"))?;
        *amounts.entry(resource.kind().name.to_string()).or_default() += amount;
    }
    Ok(amounts)
}

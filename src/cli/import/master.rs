//! `mesolith import master`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use protocol::quota::{Quota, RoleQuota};
use protocol::v1::WeightInfo;
use protocol::v1::master::Call;
use protocol::v1::master::call::{Type, UpdateQuota, UpdateWeights};
use protocol::v1::quota::QuotaStatus;
use protocol::{Resources, Role};

use super::maintenance::{self, Maintenance};
use super::{Changes, Failure, at, at_old_master, old_master, reach, say};
use crate::client::{self, Client};

/// Copy quotas, weights and the maintenance schedule from a running master of Mesos to one of mesolith
///
/// Where both have a setting for a role or a machine, Mesos's wins. What only the new master has is kept.
#[derive(clap::Args)]
pub struct Args {
    /// The master of Mesos: HOST:PORT, or zk://HOST:PORT,.../PATH
    #[arg(long, value_name = "ADDRESS")]
    from: String,
    /// The master of mesolith
    #[arg(long, value_name = "ADDRESS")]
    to: String,
    /// A JSON file with your principal and secret for the master of mesolith
    #[arg(long, value_name = "FILE")]
    to_credential: Option<PathBuf>,
}

/// One call to the new master, and a line for each thing that it changes.
pub struct Step {
    pub call: Call,
    pub lines: Vec<String>,
}

struct Settings {
    master_id: String,
    quota: QuotaStatus,
    weights: BTreeMap<String, f64>,
    maintenance: Maintenance,
}

impl Settings {
    async fn of(master: &Client) -> Result<Self, client::Error> {
        let info = master.get(Type::GetMaster).await?.get_master.and_then(|it| it.master_info);
        let weights = master.get(Type::GetWeights).await?.get_weights.unwrap_or_default().weight_infos;
        Ok(Self {
            master_id: info.unwrap_or_default().id,
            quota: master.get(Type::GetQuota).await?.get_quota.unwrap_or_default().status,
            weights: weights.iter().map(|info| (info.role().to_owned(), info.weight)).collect(),
            maintenance: Maintenance::of(master).await?,
        })
    }
}

pub async fn run(args: Args, from_credential: Option<&Path>, is_dry: bool) -> Result<Changes, Failure> {
    let at_new_master = at("the new master", "--to-credential");
    let target = reach(&args.to, args.to_credential.as_deref())?;
    let version: serde_json::Value = target.get_json(None, "/version", &[]).await.map_err(&at_new_master)?;
    if !version["mesolith_version"].is_string() {
        return Err("--to names a master that is not mesolith's, and import changes nothing of Mesos".into());
    }
    let target = Client::over(target);
    let old = Settings::of(&old_master(&args.from, from_credential)?).await.map_err(at_old_master())?;
    let new = Settings::of(&target).await.map_err(&at_new_master)?;
    if old.master_id == new.master_id {
        return Err("--from and --to lead to the same master".into());
    }
    let agents = target.get(Type::GetAgents).await.map_err(&at_new_master)?.get_agents.unwrap_or_default();

    let (old_quotas, new_quotas) = (quotas(old.quota)?, quotas(new.quota)?);
    say(&format!(
        "The old master shows quotas: {}, weights: {}, machines with a maintenance window: {}",
        old_quotas.len(),
        old.weights.len(),
        old.maintenance.machines().count()
    ))?;
    let (wanted, spared) = old.maintenance.sparing(&agents);
    spared
        .iter()
        .try_for_each(|machine| say(&format!("left out {machine}: it is down in Mesos, but has an agent here")))?;
    let mut steps = vec![set_quotas(old_quotas, &new_quotas), set_weights(old.weights, &new.weights)];
    steps.extend(maintenance::steps(&wanted, &new.maintenance));
    steps.retain(|step| !step.lines.is_empty());

    let changes = if steps.is_empty() { Changes::None } else { Changes::Some };
    for Step { call, lines } in steps {
        if !is_dry {
            target.operate(call).await.map_err(&at_new_master)?;
        }
        lines.iter().try_for_each(|line| say(line))?;
    }
    Ok(changes)
}

#[expect(deprecated, reason = "before 1.9, Mesos has only `infos`")]
fn quotas(status: QuotaStatus) -> Result<BTreeMap<Role, Quota>, Failure> {
    let mut quotas = BTreeMap::new();
    for info in &status.infos {
        // In that form, a guarantee is a limit too.
        let guarantees = Resources::from_wire(&info.guarantee)?.quantities();
        let limits = guarantees.iter().map(|(name, amount)| (name.to_owned(), amount)).collect();
        quotas.insert(info.role().parse()?, Quota { guarantees, limits });
    }
    for config in status.configs {
        let RoleQuota(role, quota) = config.try_into()?;
        quotas.insert(role, quota);
    }
    quotas.retain(|_, quota| !quota.is_empty());
    Ok(quotas)
}

fn set_quotas(mut wanted: BTreeMap<Role, Quota>, present: &BTreeMap<Role, Quota>) -> Step {
    wanted.retain(|role, quota| present.get(role) != Some(quota));
    let describe = |Quota { guarantees, limits }: &Quota| {
        let guarantees = guarantees.iter().map(|(name, amount)| format!("{name} at least {amount}"));
        let limits = limits.iter().map(|(name, amount)| format!("{name} at most {amount}"));
        guarantees.chain(limits).collect::<Vec<_>>().join(", ")
    };
    let line = |(role, quota)| format!("quota of {role}: {}{}", describe(quota), was(present.get(role).map(describe)));
    // The new cluster does not have the agents yet that would cover the guarantees.
    let update =
        UpdateQuota { force: Some(true), quota_configs: wanted.iter().map(|(role, it)| it.to_wire(role)).collect() };
    Step {
        call: Call { update_quota: Some(update), ..call(Type::UpdateQuota) },
        lines: wanted.iter().map(line).collect(),
    }
}

fn set_weights(mut wanted: BTreeMap<String, f64>, present: &BTreeMap<String, f64>) -> Step {
    wanted.retain(|role, weight| present.get(role).unwrap_or(&1.0) != weight);
    let line = |(role, weight)| format!("weight of {role}: {weight}{}", was(present.get(role)));
    let lines = wanted.iter().map(line).collect();
    let weight_infos = wanted.into_iter().map(|(role, weight)| WeightInfo { role: Some(role), weight }).collect();
    Step { call: Call { update_weights: Some(UpdateWeights { weight_infos }), ..call(Type::UpdateWeights) }, lines }
}

fn was(former: Option<impl std::fmt::Display>) -> String {
    former.map(|former| format!(" (was {former})")).unwrap_or_default()
}

pub fn call(kind: Type) -> Call {
    Call { r#type: Some(kind.into()), ..Call::default() }
}

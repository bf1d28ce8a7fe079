//! The operator's calls about roles, weights, quota, reservations and volumes, as the master's messages and back.

use std::collections::{BTreeMap, BTreeSet};

use master::snapshot::Snapshot;
use master::{Operate, UpdateQuotas, UpdateWeights};
use protocol::quota::{Quota, RoleQuota};
use protocol::resources::{Format, Value};
use protocol::v1::master::{Call, call::Type};
use protocol::v1::offer::{Operation, operation};
use protocol::v1::quota::{QuotaConfig, QuotaInfo, QuotaStatus};
use protocol::{FrameworkId, Quantities, Resources, Role, Scalar, v1};

use super::{ApiError, required};

pub fn read_weights(call: Call) -> Result<UpdateWeights, ApiError> {
    let read = |info: v1::WeightInfo| {
        let role = info.role().trim().parse::<Role>().map_err(ApiError::invalid)?;
        let weight = Some(info.weight).filter(|weight| weight.is_normal() && *weight > 0.0);
        Ok((
            role.clone(),
            weight
                .ok_or_else(|| ApiError::invalid(format!("the weight of role '{role}' must be a positive number")))?,
        ))
    };
    required(call.update_weights, "update_weights")?
        .weight_infos
        .into_iter()
        .map(read)
        .collect::<Result<_, _>>()
        .map(UpdateWeights)
}

#[expect(deprecated, reason = "SET_QUOTA and REMOVE_QUOTA are still in use")]
pub fn read_quotas(call: Call) -> Result<UpdateQuotas, ApiError> {
    let (configs, force, must_exist) = match call.r#type() {
        Type::SetQuota => {
            let request = required(call.set_quota, "set_quota")?.quota_request;
            let guarantee = Resources::from_wire(&request.guarantee).map_err(ApiError::invalid)?;
            if guarantee.iter().any(|each| each.amount().is_none() || !each.kind().is_plain()) {
                return Err(ApiError::invalid("'guarantee' may have only unreserved scalars"));
            }
            // In this call a guarantee is a limit too.
            let amounts =
                Quota { guarantees: guarantee.quantities(), ..Quota::default() }.to_wire(&Role::DEFAULT).guarantees;
            (
                vec![QuotaConfig { role: request.role().to_owned(), guarantees: amounts.clone(), limits: amounts }],
                request.force(),
                Some(false),
            )
        }
        Type::RemoveQuota => (
            vec![QuotaConfig { role: required(call.remove_quota, "remove_quota")?.role, ..Default::default() }],
            false,
            Some(true),
        ),
        _ => required(call.update_quota, "update_quota")
            .map(|update| (update.force(), update))
            .map(|(force, update)| (update.quota_configs, force, None))?,
    };
    let quotas: Vec<RoleQuota> =
        configs.into_iter().map(TryInto::try_into).collect::<Result<_, _>>().map_err(ApiError::invalid)?;
    if quotas.iter().map(|RoleQuota(role, _)| role).collect::<BTreeSet<_>>().len() < quotas.len() {
        return Err(ApiError::invalid("'quota_configs' names a role twice"));
    }
    Ok(UpdateQuotas { quotas, force, must_exist })
}

/// The offer operation that does what the call asks.
pub fn read_operation(call: Call) -> Result<Operate, ApiError> {
    let of = |kind: operation::Type| Operation { r#type: Some(kind.into()), ..Operation::default() };
    Ok(match call.r#type() {
        Type::ReserveResources => {
            let it = required(call.reserve_resources, "reserve_resources")?;
            Operate(
                it.agent_id,
                Operation {
                    reserve: Some(operation::Reserve { source: it.source, resources: it.resources }),
                    ..of(operation::Type::Reserve)
                },
            )
        }
        Type::UnreserveResources => {
            let it = required(call.unreserve_resources, "unreserve_resources")?;
            Operate(
                it.agent_id,
                Operation {
                    unreserve: Some(operation::Unreserve { resources: it.resources }),
                    ..of(operation::Type::Unreserve)
                },
            )
        }
        Type::CreateVolumes => {
            let it = required(call.create_volumes, "create_volumes")?;
            Operate(
                it.agent_id,
                Operation { create: Some(operation::Create { volumes: it.volumes }), ..of(operation::Type::Create) },
            )
        }
        Type::DestroyVolumes => {
            let it = required(call.destroy_volumes, "destroy_volumes")?;
            Operate(
                it.agent_id,
                Operation { destroy: Some(operation::Destroy { volumes: it.volumes }), ..of(operation::Type::Destroy) },
            )
        }
        Type::GrowVolume => {
            let it = required(call.grow_volume, "grow_volume")?;
            let grow_volume = Some(Box::new(operation::GrowVolume { volume: it.volume, addition: it.addition }));
            Operate(
                required(it.agent_id, "grow_volume.agent_id")?,
                Operation { grow_volume, ..of(operation::Type::GrowVolume) },
            )
        }
        _ => {
            let it = required(call.shrink_volume, "shrink_volume")?;
            let shrink_volume = Some(Box::new(operation::ShrinkVolume { volume: it.volume, subtract: it.subtract }));
            Operate(
                required(it.agent_id, "shrink_volume.agent_id")?,
                Operation { shrink_volume, ..of(operation::Type::ShrinkVolume) },
            )
        }
    })
}

fn as_resources(quantities: &Quantities) -> Vec<v1::Resource> {
    quantities
        .iter()
        .fold(Resources::default(), |all, (name, amount)| all + &Resources::scalar(name, amount))
        .to_wire(Format::Stack, None)
}

pub fn weights(snapshot: &Snapshot) -> Vec<v1::WeightInfo> {
    snapshot
        .policy
        .weights
        .iter()
        .map(|(role, weight)| v1::WeightInfo { role: Some(role.to_string()), weight: *weight })
        .collect()
}

#[expect(deprecated, reason = "older clients read `infos`")]
pub fn quotas(snapshot: &Snapshot) -> QuotaStatus {
    let quotas = || snapshot.policy.quotas.iter();
    QuotaStatus {
        infos: quotas()
            .map(|(role, quota)| QuotaInfo {
                role: Some(role.to_string()),
                guarantee: as_resources(&quota.guarantees),
                principal: None,
            })
            .collect(),
        configs: quotas().map(|(role, quota)| quota.to_wire(role)).collect(),
    }
}

/// Every role that has a framework, a weight, quota or a reservation, and its ancestors, with what its subtree holds.
pub fn roles(snapshot: &Snapshot) -> Vec<v1::Role> {
    let mut roles = BTreeMap::<Role, (Vec<FrameworkId>, Quantities)>::new();
    let mut note = |role: &Role, held: &Resources| {
        let counted = |resource: protocol::resources::Resource| match resource.value() {
            Value::Ranges(ranges) => {
                Resources::scalar(&resource.kind().name, Scalar::whole(ranges.count())).quantities()
            }
            Value::Set(items) => {
                Resources::scalar(&resource.kind().name, Scalar::whole(items.len() as u64)).quantities()
            }
            _ => Quantities::default(),
        };
        let held: Quantities = held.iter().map(counted).chain([held.quantities()]).sum();
        std::iter::successors(Some(role.clone()), Role::parent)
            .for_each(|role| roles.entry(role).or_default().1 += &held);
    };
    let reserved: BTreeSet<_> = snapshot
        .agents
        .iter()
        .flat_map(|agent| agent.total.iter())
        .filter_map(|each| each.kind().reserved_for().cloned())
        .collect();
    let subscribed = snapshot.frameworks.iter().flat_map(|view| &view.framework.roles);
    let configured = snapshot.policy.weights.keys().chain(snapshot.policy.quotas.keys()).chain(&snapshot.listed_roles);
    configured.chain(&reserved).chain(subscribed).for_each(|role| note(role, &Resources::default()));
    let tasks = snapshot.frameworks.iter().flat_map(|view| &view.tasks).filter(|task| !task.state.is_terminal());
    tasks.for_each(|task| note(&task.role, &task.resources));
    snapshot.executors.iter().for_each(|executor| note(&executor.role, &executor.resources));
    snapshot.offers.iter().for_each(|offer| note(&offer.holder.role, &offer.resources));
    for framework in snapshot.frameworks.iter().map(|view| &view.framework) {
        framework.roles.iter().for_each(|role| roles.entry(role.clone()).or_default().0.push(framework.id.clone()));
    }
    let describe = |(role, (frameworks, held)): (Role, (_, Quantities))| v1::Role {
        name: role.to_string(),
        weight: snapshot.policy.weights.get(&role).copied().unwrap_or(1.0),
        frameworks,
        resources: as_resources(&held),
    };
    roles.into_iter().map(describe).collect()
}

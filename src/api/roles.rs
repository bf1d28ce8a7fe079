//! The operator's calls about weights, quota, reservations and volumes, as the master's messages.

use std::collections::BTreeSet;

use master::{UpdateQuotas, UpdateWeights};
use protocol::quota::{Quota, RoleQuota};
use protocol::v1::master::{Call, call::Type};
use protocol::v1::offer::{Operation, operation};
use protocol::v1::quota::QuotaConfig;
use protocol::{AgentId, Resources, Role, v1};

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

/// The offer operation that does what the call asks, and the agent that it is for.
pub fn read_operation(call: Call) -> Result<(AgentId, Operation), ApiError> {
    let mut operation = Operation::default();
    let (kind, agent_id) = match call.r#type() {
        Type::ReserveResources => {
            let it = required(call.reserve_resources, "reserve_resources")?;
            operation.reserve = Some(operation::Reserve { source: it.source, resources: it.resources });
            (operation::Type::Reserve, it.agent_id)
        }
        Type::UnreserveResources => {
            let it = required(call.unreserve_resources, "unreserve_resources")?;
            operation.unreserve = Some(operation::Unreserve { resources: it.resources });
            (operation::Type::Unreserve, it.agent_id)
        }
        Type::CreateVolumes => {
            let it = required(call.create_volumes, "create_volumes")?;
            operation.create = Some(operation::Create { volumes: it.volumes });
            (operation::Type::Create, it.agent_id)
        }
        Type::DestroyVolumes => {
            let it = required(call.destroy_volumes, "destroy_volumes")?;
            operation.destroy = Some(operation::Destroy { volumes: it.volumes });
            (operation::Type::Destroy, it.agent_id)
        }
        Type::GrowVolume => {
            let it = required(call.grow_volume, "grow_volume")?;
            operation.grow_volume = Some(Box::new(operation::GrowVolume { volume: it.volume, addition: it.addition }));
            (operation::Type::GrowVolume, required(it.agent_id, "grow_volume.agent_id")?)
        }
        _ => {
            let it = required(call.shrink_volume, "shrink_volume")?;
            operation.shrink_volume =
                Some(Box::new(operation::ShrinkVolume { volume: it.volume, subtract: it.subtract }));
            (operation::Type::ShrinkVolume, required(it.agent_id, "shrink_volume.agent_id")?)
        }
    };
    operation.set_type(kind);
    Ok((agent_id, operation))
}

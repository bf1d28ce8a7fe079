//! Quota: what a role and all below it are promised, and may not exceed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::resources::ResourceError;
use crate::v1::quota::QuotaConfig;
use crate::{Quantities, Role, RoleError, Scalar, v1};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub guarantees: Quantities,
    /// A name that is absent has no limit.
    pub limits: BTreeMap<String, Scalar>,
}

#[derive(Debug, thiserror::Error)]
pub enum QuotaError {
    #[error(transparent)]
    Role(#[from] RoleError),
    #[error("the role '*' cannot have quota")]
    DefaultRole,
    #[error("quota of {0:?}: {1}")]
    Amount(String, ResourceError),
    #[error("the guarantee of {0:?} is above its limit")]
    AboveLimit(String),
}

impl Quota {
    pub fn is_empty(&self) -> bool {
        self.guarantees.is_empty() && self.limits.is_empty()
    }

    pub fn to_wire(&self, role: &Role) -> QuotaConfig {
        let wire = |(name, amount): (&str, Scalar)| (name.to_owned(), v1::value::Scalar { value: amount.to_f64() });
        let limits = self.limits.iter().map(|(name, limit)| wire((name, *limit))).collect();
        QuotaConfig { role: role.to_string(), guarantees: self.guarantees.iter().map(wire).collect(), limits }
    }
}

/// A role's quota. An empty one takes its quota away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "QuotaConfig", into = "QuotaConfig")]
pub struct RoleQuota(pub Role, pub Quota);

impl TryFrom<QuotaConfig> for RoleQuota {
    type Error = QuotaError;

    fn try_from(config: QuotaConfig) -> Result<Self, QuotaError> {
        let role =
            Some(config.role.parse::<Role>()?).filter(|role| !role.is_default()).ok_or(QuotaError::DefaultRole)?;
        let read = |amounts: BTreeMap<String, v1::value::Scalar>| -> Result<BTreeMap<_, Scalar>, QuotaError> {
            amounts
                .into_iter()
                .map(|(name, amount)| {
                    Ok((name.clone(), amount.value.try_into().map_err(|cause| QuotaError::Amount(name, cause))?))
                })
                .collect()
        };
        let (guarantees, limits) = (read(config.guarantees)?, read(config.limits)?);
        if let Some((name, _)) =
            guarantees.iter().find(|(name, guarantee)| limits.get(*name).is_some_and(|limit| limit < guarantee))
        {
            return Err(QuotaError::AboveLimit(name.clone()));
        }
        Ok(Self(
            role,
            Quota { guarantees: guarantees.iter().map(|(name, amount)| (name.as_str(), *amount)).collect(), limits },
        ))
    }
}

impl From<RoleQuota> for QuotaConfig {
    fn from(RoleQuota(role, quota): RoleQuota) -> Self {
        quota.to_wire(&role)
    }
}

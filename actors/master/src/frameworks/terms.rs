//! Checks what a framework asks for when it subscribes or updates itself.

use std::collections::BTreeSet;
use std::sync::Arc;

use allocator::Minimum;
use allocator::messages::Wishes;
use protocol::authorization::Approver;
use protocol::resources::ResourceError;
use protocol::v1::scheduler::OfferConstraints;
use protocol::{Framework, FrameworkError, Quantities, Role, RoleError, v1};

use crate::Config;

#[derive(Debug, thiserror::Error)]
pub enum TermsError {
    #[error(transparent)]
    Framework(#[from] FrameworkError),
    #[error(transparent)]
    Role(#[from] RoleError),
    #[error("role '{0}' is not among the master's --roles")]
    UnlistedRole(Role),
    #[error("role '{0}' is not one of the framework's roles")]
    ForeignRole(Role),
    #[error("a framework must name a user other than 'root', because the master has --no-root_submissions")]
    Root,
    #[error("Not authorized to register a framework with the roles {:?}", Vec::from_iter(.0.iter().map(Role::as_str)))]
    Unauthorized(BTreeSet<Role>),
    #[error("'FrameworkInfo.offer_filters': {0}")]
    Minimum(#[from] ResourceError),
    #[error("'FrameworkInfo.offer_filters' has an empty set of quantities")]
    EmptyMinimum,
    #[error(transparent)]
    Constraints(#[from] allocator::ConstraintError),
    #[error("'FrameworkInfo.{0}' cannot be changed")]
    Fixed(&'static str),
    #[error("Framework has been removed")]
    Removed,
    #[error("Framework failed over")]
    FailedOver,
}

pub struct Terms {
    pub framework: Arc<Framework>,
    pub wishes: Wishes,
    /// As they were given, to show to operators.
    pub constraints: Option<Arc<OfferConstraints>>,
}

impl Terms {
    pub fn read(
        info: v1::FrameworkInfo,
        suppressed: &[String],
        constraints: Option<OfferConstraints>,
        config: &Config,
    ) -> Result<Self, TermsError> {
        let framework = Framework::try_from(info)?;
        if let Some(role) = framework.roles.iter().find(|role| !config.allows(role)) {
            return Err(TermsError::UnlistedRole(role.clone()));
        }
        // With no name, its tasks would run as their agent does.
        if matches!(framework.info.user.as_str(), "root" | "") && !config.root_submissions {
            return Err(TermsError::Root);
        }
        if !Approver::of_framework(&config.acls, &framework).may_register(&framework) {
            return Err(TermsError::Unauthorized(framework.roles));
        }
        let mut wishes = Wishes { suppressed: own_roles(&framework, suppressed)?, ..Wishes::default() };
        for (role, filters) in &framework.info.offer_filters {
            if let Some(minimum) = &filters.min_allocatable_resources {
                wishes.minimums.insert(role.parse()?, read_minimum(minimum)?);
            }
        }
        for (role, wanted) in constraints.iter().flat_map(|constraints| &constraints.role_constraints) {
            wishes.constraints.insert(own_role(&framework, role)?, Arc::new(wanted.try_into()?));
        }
        Ok(Self { framework: Arc::new(framework), wishes, constraints: constraints.map(Arc::new) })
    }
}

/// Running tasks depend on these fields, so they stay as they first were.
pub fn check_unchanged(old: &v1::FrameworkInfo, new: &v1::FrameworkInfo) -> Result<(), TermsError> {
    let changes = [
        ("id", old.id != new.id),
        ("principal", old.principal != new.principal),
        ("user", old.user != new.user),
        ("checkpoint", old.checkpoint() != new.checkpoint()),
    ];
    changes.into_iter().find(|(_, has_changed)| *has_changed).map_or(Ok(()), |(field, _)| Err(TermsError::Fixed(field)))
}

pub fn own_roles(framework: &Framework, names: &[String]) -> Result<BTreeSet<Role>, TermsError> {
    names.iter().map(|name| own_role(framework, name)).collect()
}

fn own_role(framework: &Framework, name: &str) -> Result<Role, TermsError> {
    let role = name.parse()?;
    if framework.roles.contains(&role) { Ok(role) } else { Err(TermsError::ForeignRole(role)) }
}

fn read_minimum(minimum: &v1::offer_filters::MinAllocatableResources) -> Result<Minimum, TermsError> {
    let read = |alternative: &v1::offer_filters::ResourceQuantities| -> Result<Quantities, TermsError> {
        if alternative.quantities.is_empty() {
            return Err(TermsError::EmptyMinimum);
        }
        alternative.quantities.iter().map(|(name, amount)| Ok((name.as_str(), amount.value.try_into()?))).collect()
    };
    minimum.quantities.iter().map(read).collect::<Result<_, _>>().map(Minimum)
}

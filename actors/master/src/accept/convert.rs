//! What the operations other than launches have in common. Each has a file, which checks it and says what it converts.

use protocol::authorization::Approver;
use protocol::operation::Conversion;
use protocol::resources::{Kind, Resource, ResourceError, Value};
use protocol::v1::offer::Operation;
use protocol::v1::offer::operation::Type;
use protocol::{Framework, Resources, Role, Scalar, v1};

use super::{create, create_disk, destroy, destroy_disk, grow_volume, reserve, shrink_volume, unreserve};

#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    #[error("its 'type' is not known, or it lacks the field of that name")]
    Shapeless,
    #[error(transparent)]
    Resources(#[from] ResourceError),
    #[error("{0}")]
    Rule(&'static str),
    #[error("{0}: {1}")]
    About(Resource, &'static str),
    #[error("the ACLs do not allow it")]
    Unauthorized,
    #[error("it needs {needed:?}, but only {left:?} is left")]
    Lacks { needed: Resources, left: Resources },
}

/// Who asks, and on what agent.
pub struct Site<'a> {
    /// The framework, and the role of its offer. `None` for an operator.
    pub author: Option<(&'a Framework, &'a Role)>,
    pub approver: &'a Approver,
    pub total: &'a Resources,
    pub in_use: &'a dyn Fn() -> Resources,
}

/// Whether there is what it consumes is for the caller to check.
pub fn convert(operation: &Operation, site: &Site<'_>) -> Result<Conversion, OperationError> {
    let converted = match operation.r#type() {
        Type::Reserve => operation.reserve.as_ref().map(|it| reserve::convert(it, site)),
        Type::Unreserve => operation.unreserve.as_ref().map(|it| unreserve::convert(it, site)),
        Type::Create => operation.create.as_ref().map(|it| create::convert(it, site)),
        Type::Destroy => operation.destroy.as_ref().map(|it| destroy::convert(it, site)),
        Type::GrowVolume => operation.grow_volume.as_deref().map(|it| grow_volume::convert(it, site)),
        Type::ShrinkVolume => operation.shrink_volume.as_deref().map(|it| shrink_volume::convert(it, site)),
        Type::CreateDisk => operation.create_disk.as_deref().map(|it| create_disk::convert(it, site)),
        Type::DestroyDisk => operation.destroy_disk.as_deref().map(|it| destroy_disk::convert(it, site)),
        Type::Unknown | Type::Launch | Type::LaunchGroup => None,
    };
    let conversion = converted.ok_or(OperationError::Shapeless)??;
    site.approver.may_convert(operation, &conversion).then_some(conversion).ok_or(OperationError::Unauthorized)
}

pub fn require(holds: bool, rule: &'static str) -> Result<(), OperationError> {
    if holds { Ok(()) } else { Err(OperationError::Rule(rule)) }
}

/// Each of `resources` must pass `test`.
pub fn each(resources: &Resources, rule: &'static str, test: impl Fn(&Kind) -> bool) -> Result<(), OperationError> {
    resources
        .iter()
        .find(|resource| !test(resource.kind()))
        .map_or(Ok(()), |resource| Err(OperationError::About(resource, rule)))
}

impl Site<'_> {
    pub fn read(&self, wire: &[v1::Resource]) -> Result<Resources, OperationError> {
        let mut roles = wire.iter().filter_map(|resource| resource.allocation_info.as_ref()?.role.as_deref());
        require(
            self.author.is_none_or(|(_, own)| roles.all(|role| role == own.as_str())),
            "its resources are allocated to another role than the offer",
        )?;
        let resources = Resources::from_wire(wire)?;
        let provider = resources.iter().next().and_then(|first| first.kind().provider.clone());
        each(&resources, "all resources of an operation must be from one provider", |kind| kind.provider == provider)?;
        Ok(resources)
    }

    /// A single scalar that is more than nothing.
    pub fn read_one(&self, wire: &v1::Resource) -> Result<(Kind, Scalar), OperationError> {
        let resource = self.read(std::slice::from_ref(wire))?.iter().next();
        resource
            .and_then(|resource| Some((resource.kind().clone(), resource.amount()?)))
            .ok_or(OperationError::Rule("it needs an amount of more than zero"))
    }

    /// Whoever has a principal acts in that name only.
    pub fn is_in_own_name(&self, principal: Option<&String>) -> bool {
        self.approver.principal().is_none_or(|own| Some(own) == principal)
    }
}

pub fn sized(kind: Kind, size: Scalar) -> Resources {
    std::iter::once(Resource::new(kind, Value::Scalar(size))).collect()
}

//! CREATE turns reserved disk into persistent volumes.

use std::collections::BTreeSet;

use protocol::operation::Conversion;
use protocol::resources::{Kind, SourceType, Value};
use protocol::v1::offer::operation::Create;
use protocol::v1::volume::Mode;
use protocol::{Capability, Resources};

use super::convert::{OperationError, Site, each};

pub fn convert(create: &Create, site: &Site<'_>) -> Result<Conversion, OperationError> {
    let converted = site.read(&create.volumes)?;
    let volume = |kind: &Kind| kind.disk.as_ref().and_then(|disk| disk.volume.0.clone());
    each(&converted, "it is not a persistent volume", Kind::is_persistent_volume)?;
    each(&converted, "a volume must be made of reserved disk that is not revocable", |kind| {
        kind.is_reserved() && !kind.revocable
    })?;
    each(&converted, "a new volume needs a 'volume' of mode RW, with no 'host_path'", |kind| {
        volume(kind).is_some_and(|volume| volume.mode() == Mode::Rw && volume.host_path.is_none())
    })?;
    each(&converted, "a RAW or BLOCK disk has no filesystem to hold a volume", |kind| {
        !matches!(kind.source_type(), Some(SourceType::Raw | SourceType::Block))
    })?;
    each(&converted, "the framework lacks the SHARED_RESOURCES capability", |kind| {
        !kind.shared || site.author.is_none_or(|(framework, _)| framework.capabilities.has(Capability::SharedResources))
    })?;
    each(&converted, "the volume is not in the name of the caller's principal", |kind| {
        site.is_in_own_name(kind.disk.as_ref().and_then(|disk| disk.creator.0.as_ref()))
    })?;
    check_ids(site.total, &converted)?;
    Ok(Conversion { consumed: converted.map_kinds(Kind::without_volume), converted })
}

/// On one agent, a volume's id is unique within its role.
pub fn check_ids(existing: &Resources, new: &Resources) -> Result<(), OperationError> {
    let name = |kind: &Kind| Some((kind.reserved_for()?.clone(), kind.disk.as_ref()?.persistence_id.clone()?));
    each(new, "a volume lies in a folder named for its role, so that can have at most 255 bytes", |kind| {
        name(kind).is_none_or(|(role, _)| role.as_str().len() <= 255)
    })?;
    let mut taken: BTreeSet<_> = existing.iter().filter_map(|resource| name(resource.kind())).collect();
    let clash = new.iter().find(|resource| {
        name(resource.kind())
            .is_some_and(|name| !taken.insert(name) || matches!(resource.value(), Value::Whole { copies: 2.., .. }))
    });
    clash.map_or(Ok(()), |volume| Err(OperationError::About(volume, "its role has a volume of that id already")))
}

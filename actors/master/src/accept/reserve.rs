//! RESERVE pushes one reservation onto each resource's stack, or with `source` replaces the stack.

use protocol::operation::Conversion;
use protocol::resources::Kind;
use protocol::v1::offer::operation::Reserve;

use super::convert::{OperationError, Site, each, require};

pub fn convert(reserve: &Reserve, site: &Site<'_>) -> Result<Conversion, OperationError> {
    let converted = site.read(&reserve.resources)?;
    each(&converted, "it is not dynamically reserved", |kind| {
        kind.reservations.last().is_some_and(|last| last.dynamic)
    })?;
    each(&converted, "what is revocable cannot be reserved", |kind| !kind.revocable)?;
    each(&converted, "it is reserved for another role than the offer's", |kind| {
        site.author.is_none_or(|(_, role)| kind.reserved_for() == Some(role))
    })?;
    each(&converted, "its reservation is not in the name of the caller's principal", |kind| {
        site.is_in_own_name(kind.reservations.last().and_then(|last| last.principal.as_ref()))
    })?;
    let consumed =
        if reserve.source.is_empty() { converted.map_kinds(Kind::less_reserved) } else { site.read(&reserve.source)? };

    let with_static_only = |kind: Kind| Kind {
        reservations: kind.reservations.iter().filter(|each| !each.dynamic).cloned().collect(),
        ..kind
    };
    require(
        consumed.map_kinds(with_static_only) == converted.map_kinds(with_static_only),
        "'source' and 'resources' may differ only in their dynamic reservations",
    )?;
    // A volume's data lies under its role's name, so it moves with the reservation.
    let in_use = if consumed.any(|kind| kind.shared) { (site.in_use)() } else { Default::default() };
    each(&consumed, "the volume is in use", |kind| !in_use.any(|used| used == kind && kind.shared))?;
    super::create::check_ids(&(site.total.clone() - &consumed), &converted)?;
    Ok(Conversion { consumed, converted })
}

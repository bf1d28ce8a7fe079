//! UNRESERVE pops one reservation off each resource's stack.

use protocol::operation::Conversion;
use protocol::resources::Kind;
use protocol::v1::offer::operation::Unreserve;

use super::convert::{OperationError, Site, each};

pub fn convert(unreserve: &Unreserve, site: &Site<'_>) -> Result<Conversion, OperationError> {
    let consumed = site.read(&unreserve.resources)?;
    each(&consumed, "it is not dynamically reserved", |kind| {
        kind.reservations.last().is_some_and(|last| last.dynamic)
    })?;
    each(&consumed, "a persistent volume must be destroyed first", |kind| !kind.is_persistent_volume())?;
    Ok(Conversion { converted: consumed.map_kinds(Kind::less_reserved), consumed })
}

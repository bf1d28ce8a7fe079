//! DESTROY turns persistent volumes back into reserved disk, and their data is deleted.

use protocol::operation::Conversion;
use protocol::resources::Kind;
use protocol::v1::offer::operation::Destroy;

use super::convert::{OperationError, Site, each, require};

pub fn convert(destroy: &Destroy, site: &Site<'_>) -> Result<Conversion, OperationError> {
    let (consumed, in_use) = (site.read(&destroy.volumes)?, (site.in_use)());
    each(&consumed, "it is not a persistent volume", Kind::is_persistent_volume)?;
    require(site.total.contains(&consumed), "the agent has no such volumes")?;
    each(&consumed, "the volume is in use", |kind| !in_use.any(|used| used == kind))?;
    Ok(Conversion { converted: consumed.map_kinds(Kind::without_volume), consumed })
}

//! DESTROY_DISK has a resource provider turn a MOUNT or a BLOCK disk back into RAW disk.

use protocol::operation::Conversion;
use protocol::resources::SourceType;
use protocol::v1::offer::operation::DestroyDisk;

use super::convert::{OperationError, Site, require, sized};

pub fn convert(destroy: &DestroyDisk, site: &Site<'_>) -> Result<Conversion, OperationError> {
    let (source, size) = site.read_one(&destroy.source)?;
    let is_made = matches!(source.source_type(), Some(SourceType::Mount | SourceType::Block));
    require(source.provider.is_some() && is_made, "'source' is not a resource provider's MOUNT or BLOCK disk")?;
    require(!source.is_persistent_volume(), "the persistent volume on it must be destroyed first")?;
    Ok(Conversion { consumed: sized(source, size), ..Conversion::default() })
}

//! CREATE_DISK has a resource provider turn RAW disk into a MOUNT or a BLOCK disk.

use protocol::operation::Conversion;
use protocol::resources::SourceType;
use protocol::v1::offer::operation::CreateDisk;

use super::convert::{OperationError, Site, require, sized};

pub fn convert(create: &CreateDisk, site: &Site<'_>) -> Result<Conversion, OperationError> {
    let (source, size) = site.read_one(&create.source)?;
    require(
        source.provider.is_some() && source.source_type() == Some(SourceType::Raw),
        "'source' is not a resource provider's RAW disk",
    )?;
    require(
        matches!(create.target_type(), SourceType::Mount | SourceType::Block),
        "'target_type' must be MOUNT or BLOCK",
    )?;
    require(create.target_profile.is_none(), "'target_profile' must not be set, because the pool has a profile")?;
    Ok(Conversion { consumed: sized(source, size), ..Conversion::default() })
}

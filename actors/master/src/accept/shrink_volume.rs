//! SHRINK_VOLUME gives part of a persistent volume back as disk.

use protocol::Scalar;
use protocol::operation::Conversion;
use protocol::resources::{Kind, SourceType};
use protocol::v1::offer::operation::ShrinkVolume;

use super::convert::{OperationError, Site, require, sized};

pub fn convert(shrink: &ShrinkVolume, site: &Site<'_>) -> Result<Conversion, OperationError> {
    let ((volume, size), less) = (site.read_one(&shrink.volume)?, Scalar::try_from(shrink.subtract.value)?);
    check_resizable(&volume)?;
    require(!less.is_zero() && less < size, "'subtract' must be more than zero, and less than the volume")?;
    let converted = sized(volume.clone(), size - less) + &sized(volume.clone().without_volume(), less);
    Ok(Conversion { consumed: sized(volume, size), converted })
}

pub fn check_resizable(volume: &Kind) -> Result<(), OperationError> {
    require(volume.is_persistent_volume(), "'volume' is not a persistent volume")?;
    require(!volume.shared, "a shared volume cannot be resized")?;
    require(volume.source_type() != Some(SourceType::Mount), "a volume on a MOUNT disk cannot be resized")
}

//! GROW_VOLUME adds disk to a persistent volume.

use protocol::operation::Conversion;
use protocol::v1::offer::operation::GrowVolume;

use super::convert::{OperationError, Site, require, sized};
use super::shrink_volume::check_resizable;

pub fn convert(grow: &GrowVolume, site: &Site<'_>) -> Result<Conversion, OperationError> {
    let ((volume, size), (disk, more)) = (site.read_one(&grow.volume)?, site.read_one(&grow.addition)?);
    check_resizable(&volume)?;
    require(
        disk == volume.clone().without_volume(),
        "'addition' must be disk of the volume's own kind and reservation",
    )?;
    Ok(Conversion { consumed: sized(volume.clone(), size) + &sized(disk, more), converted: sized(volume, size + more) })
}

//! `volume/image`: mounts the root filesystem of an image, which the container may have to itself.

use super::{Origin, origins, volumes};
use crate::catalogue::Kind;
use crate::setup::Source;
use crate::{Result, Setup, Subject, filesystem, rule};

pub const KIND: Kind = Kind::new("volume/image", |_| rule(prepare))
    .brings(&[filesystem::NAME])
    .provides("A volume with an image", |info| origins(info).any(|origin| matches!(origin, Origin::Image)));

fn prepare(container: &Subject, setup: &mut Setup) -> Result<()> {
    let mut roots = container.image_volumes.iter();
    for (_, place) in volumes(container).filter(|(origin, _)| matches!(origin, Origin::Image)) {
        let root = roots.next().ok_or_else(|| place.refusal("its image was not provisioned"))?;
        place.mount(Source::Host(root.clone()), container, setup)?;
    }
    Ok(())
}

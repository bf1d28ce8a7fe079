//! `volume/secret`: a secret as a file. It is in memory only, and ends with the container's mount namespace.

use super::{Origin, origins, volumes};
use crate::catalogue::Kind;
use crate::setup::Source;
use crate::{Result, Setup, Subject, filesystem, rule};

pub const KIND: Kind = Kind::new("volume/secret", |_| rule(prepare))
    .brings(&[filesystem::NAME])
    .provides("A volume with a secret", |info| origins(info).any(|origin| matches!(origin, Origin::Secret(_))));

fn prepare(container: &Subject, setup: &mut Setup) -> Result<()> {
    for (origin, place) in volumes(container) {
        let Origin::Secret(secret) = origin else { continue };
        let value = secret.value.as_ref();
        let value = value.ok_or_else(|| place.refusal("it refers to a secret store, which is not supported"))?;
        place.mount(Source::Secret(value.data.clone()), container, setup)?;
    }
    Ok(())
}

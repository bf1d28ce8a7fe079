//! The isolators for the volumes in a `ContainerInfo`, one for each origin.

pub mod host_path;
pub mod image;
pub mod sandbox_path;
pub mod secret;

use std::fmt::Display;
use std::path::{Component, Path, PathBuf};

use protocol::v1::volume::source::Type;
use protocol::v1::volume::source::sandbox_path::Type as Whose;
use protocol::v1::{self, ContainerInfo, mount_propagation};

use crate::error::refusal;
use crate::setup::{Mount, Source};
use crate::{IsolatorError, Result, Setup, Subject};

pub enum Origin<'a> {
    Host { path: &'a Path, is_bidirectional: bool },
    Sandbox { path: &'a Path, whose: Whose },
    Image,
    Secret(&'a v1::Secret),
    Unsupported,
}

impl<'a> Origin<'a> {
    pub fn of(volume: &'a v1::Volume) -> Self {
        let origin = match (volume.host_path.as_deref().map(Path::new), &volume.image, &volume.source) {
            (Some(path), None, None) if path.is_absolute() => Some(Self::Host { path, is_bidirectional: false }),
            (Some(path), None, None) => Some(Self::Sandbox { path, whose: Whose::Self_ }),
            (None, Some(_), None) => Some(Self::Image),
            (None, None, Some(source)) => Self::of_source(source),
            _ => None,
        };
        origin.unwrap_or(Self::Unsupported)
    }

    fn of_source(source: &'a v1::volume::Source) -> Option<Self> {
        match source.r#type() {
            Type::HostPath => source.host_path.as_ref().map(|host| Self::Host {
                path: Path::new(&host.path),
                is_bidirectional: host
                    .mount_propagation
                    .is_some_and(|it| it.mode() == mount_propagation::Mode::Bidirectional),
            }),
            Type::SandboxPath => {
                source.sandbox_path.as_ref().map(|it| Self::Sandbox { path: Path::new(&it.path), whose: it.r#type() })
            }
            Type::Secret => source.secret.as_ref().map(Self::Secret),
            Type::DockerVolume | Type::CsiVolume | Type::Unknown => None,
        }
    }
}

fn origins(info: &ContainerInfo) -> impl Iterator<Item = Origin<'_>> {
    info.volumes.iter().map(Origin::of)
}

/// A container's volumes, each with where it is wanted.
fn volumes(container: &Subject) -> impl Iterator<Item = (Origin<'_>, Place)> {
    let place = |volume: &v1::Volume| Place {
        path: volume.container_path.clone().into(),
        is_read_only: volume.mode() == v1::volume::Mode::Ro,
    };
    container.info.iter().flat_map(|info| &info.volumes).map(move |volume| (Origin::of(volume), place(volume)))
}

/// Where a task wants a volume.
struct Place {
    /// If it is relative, then to the sandbox.
    path: PathBuf,
    is_read_only: bool,
}

impl Place {
    fn refusal(&self, why: impl Display) -> IsolatorError {
        refusal(format!("volume {}", self.path.display()), why)
    }

    /// The absolute path, as the container sees it.
    fn target(&self, container: &Subject, setup: &Setup) -> Result<PathBuf> {
        if container.is_debug {
            return Err(self.refusal("a debug container has its parent's volumes, and none of its own"));
        }
        if self.path.file_name().is_none() || self.path.components().any(|part| part == Component::ParentDir) {
            return Err(self.refusal("its 'container_path' must end in a name, and have no '..'"));
        }
        Ok(setup.sandbox.as_ref().unwrap_or(&container.sandbox).join(&self.path).components().collect())
    }

    fn mount(&self, source: Source, container: &Subject, setup: &mut Setup) -> Result<()> {
        let target = self.target(container, setup)?;
        setup.mount(Mount { source, target, is_read_only: self.is_read_only });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_is_in_the_sandbox_wherever_that_is_seen() {
        let target = |path: &str, sandbox: Option<&str>| {
            let setup = Setup { sandbox: sandbox.map(PathBuf::from), ..Setup::default() };
            Place { path: path.into(), is_read_only: false }.target(&Subject::asking("c", ""), &setup).ok()
        };
        assert_eq!(target("./a/b/", None), Some("/sandbox/a/b".into()));
        assert_eq!(target("a", Some("/inside")), Some("/inside/a".into()));
        assert_eq!(target("/a", Some("/inside")), Some("/a".into()));
        assert_eq!(["", ".", "/", "../a", "/a/../b"].map(|path| target(path, None)), [const { None }; 5]);
    }
}

//! `linux/seccomp`: filters a task's system calls by a profile in Docker's format.

mod profile;

use std::path::{Component, Path, PathBuf};

use self::profile::Profile;
use crate::catalogue::Kind;
use crate::error::{at_path, refusal};
use crate::setup::Instruction;
use crate::{Isolation, Result, Settings, Setup, Step, Subject, at_once, done, off_thread};

pub const KIND: Kind = Kind::new("linux/seccomp", create).provides("'linux_info.seccomp.profile_name'", |info| {
    info.linux_info.iter().flat_map(|linux| &linux.seccomp).any(|seccomp| seccomp.profile_name.is_some())
});

struct Seccomp {
    folder: PathBuf,
    default: Option<String>,
}

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    super::require_root()?;
    let folder = settings.seccomp_config_dir.clone().ok_or_else(|| refusal("--seccomp_config_dir", "it is not set"))?;
    let default = settings.seccomp_profile_name.clone();
    default.as_ref().map(|name| compile(&folder, name, u64::MAX)).transpose()?;
    Ok(Box::new(Seccomp { folder, default }))
}

impl Isolation for Seccomp {
    /// The profile is read for each launch, so an operator can change it without a restart.
    fn prepare(&mut self, container: &Subject, setup: Setup) -> Step<Setup> {
        let asked = container.linux().and_then(|linux| linux.seccomp.as_ref());
        let name = match asked.map(|asked| (asked.profile_name.clone(), asked.unconfined())) {
            None => self.default.clone(),
            Some((name, is_unconfined)) if name.is_some() != is_unconfined => name,
            Some(_) => return at_once(Err(refusal("'linux_info.seccomp'", "give a 'profile_name' or 'unconfined'"))),
        };
        let Some(name) = name else { return done(setup) };
        let (folder, capabilities) = (self.folder.clone(), setup.capabilities.map_or(u64::MAX, |sets| sets.bounding));
        off_thread(move || Ok(Setup { seccomp: compile(&folder, &name, capabilities)?, ..setup }))
    }
}

fn compile(folder: &Path, name: &str, capabilities: u64) -> Result<Vec<Vec<Instruction>>> {
    if !Path::new(name).components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(refusal(format!("the seccomp profile {name:?}"), "it must lie inside --seccomp_config_dir"));
    }
    let path = folder.join(name);
    let text = std::fs::read_to_string(&path).map_err(at_path("read", &path))?;
    let filters = Profile::parse(&text).and_then(|profile| profile.compile(capabilities));
    filters.map_err(|fault| refusal(path.display(), fault))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_cannot_be_taken_from_elsewhere() {
        for name in ["../mine.json", "/tmp/mine.json"] {
            assert!(compile(Path::new("/etc"), name, 0).unwrap_err().to_string().contains("must lie inside"));
        }
    }
}

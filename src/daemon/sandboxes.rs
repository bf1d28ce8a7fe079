//! Sandboxes on the real disk: making them, and removing old ones.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use agent::collector::{self, Survey};
use agent::host::Sandboxes;
use containerizer::host::{HostStep, Identity, Rotation};
use containerizer::premises::{at_path, remove_tree};
use futures::FutureExt;
use process::time::Timestamp;
use process::{blocking, briefly};
use protocol::duration;

use super::fetching::parse_size;
use crate::api::logs::MOST_KEPT;

/// The way from the work dir to a sandbox, with `None` for each id.
const LAYOUT: [Option<&str>; 8] =
    [Some("slaves"), None, Some("frameworks"), None, Some("executors"), None, Some("runs"), None];
/// Shared while a sandbox is made, and held alone while the empty folders above one are removed.
static SCAFFOLDING: RwLock<()> = RwLock::new(());

#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
pub struct SandboxFlags {
    /// The longest that a sandbox is kept after its task or executor has ended
    #[arg(long, value_name = "DURATION", default_value = "1weeks", value_parser = duration::parse)]
    gc_delay: Duration,
    /// The fraction of the disk that is to stay free. The delay shrinks to nothing as it is approached
    #[arg(long, value_name = "FRACTION", default_value = "0.1", value_parser = parse_fraction)]
    gc_disk_headroom: f64,
    /// How often the disk's usage is measured
    #[arg(long, value_name = "DURATION", default_value = "1mins", value_parser = duration::parse_positive)]
    disk_watch_interval: Duration,
    /// Rotate each container's stdout and stderr when they reach this size, such as 10MB [default: never]
    #[arg(long, value_name = "SIZE", value_parser = parse_log_size)]
    container_log_max_size: Option<u64>,
    /// How many rotated files of each are kept
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(..=i64::from(MOST_KEPT)))]
    container_log_rotations: u32,
}

impl SandboxFlags {
    pub fn collection(&self) -> collector::Config {
        collector::Config {
            delay: self.gc_delay,
            headroom: self.gc_disk_headroom,
            watch_interval: self.disk_watch_interval,
        }
    }

    pub fn rotation(&self) -> Option<Rotation> {
        self.container_log_max_size.map(|size| Rotation { size, kept: self.container_log_rotations })
    }
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction)).ok_or("write a number from 0 to 1")
}

fn parse_log_size(text: &str) -> Result<u64, &'static str> {
    Some(parse_size(text)?).filter(|size| *size >= 4096).ok_or("it must be at least 4KB")
}

pub struct OnDisk;

impl Sandboxes for OnDisk {
    fn create(&self, sandbox: &Path, user: Option<&str>) -> HostStep<Option<Identity>> {
        let (sandbox, user) = (sandbox.to_owned(), user.map(str::to_owned));
        briefly(move || {
            let identity = user.as_deref().map(Identity::of).transpose()?.filter(|user| !user.is_ours());
            make(&sandbox, identity.as_ref()).map_err(at_path(&sandbox))?;
            Ok(identity)
        })
        .boxed_local()
    }

    fn link(&self, sandbox: &Path, path: &Path, target: &Path) -> HostStep<()> {
        let [sandbox, path, target] = [sandbox, path, target].map(Path::to_owned);
        briefly(move || super::links::make(&sandbox, &path, &target).map_err(at_path(&path))).boxed_local()
    }
}

fn make(sandbox: &Path, owner: Option<&Identity>) -> io::Result<()> {
    let _building = SCAFFOLDING.read().unwrap_or_else(PoisonError::into_inner);
    sandbox.parent().into_iter().try_for_each(|runs| DirBuilder::new().recursive(true).mode(0o755).create(runs))?;
    DirBuilder::new().mode(0o750).create(sandbox)?;
    owner.iter().try_for_each(|owner| chown(sandbox, Some(owner.uid), Some(owner.gid)))?;
    // Renamed into place, so that `latest` is never missing.
    let link = sandbox.with_extension("link");
    symlink(sandbox, &link)?;
    fs::rename(link, sandbox.with_file_name("latest"))
}

/// The sandboxes in a work dir, also those of the agents that had it before. A sandbox's time is that of its folder.
pub struct WorkDir(pub PathBuf);

impl collector::Disk for WorkDir {
    fn survey(&self, in_use: BTreeSet<PathBuf>, most: usize) -> HostStep<Survey> {
        let work_dir = self.0.clone();
        blocking(move || survey(&work_dir, &in_use, most)).boxed_local()
    }

    fn stamp(&self, sandbox: &Path, released: Timestamp) -> HostStep<()> {
        let sandbox = sandbox.to_owned();
        briefly(move || File::open(sandbox)?.set_modified(SystemTime::UNIX_EPOCH + released.0)).boxed_local()
    }

    fn remove(&self, sandbox: &Path) -> HostStep<()> {
        let (sandbox, work_dir) = (sandbox.to_owned(), self.0.clone());
        blocking(move || remove(&sandbox, &work_dir)).boxed_local()
    }

    fn usage(&self) -> HostStep<f64> {
        let work_dir = self.0.clone();
        let usage = |disk: nix::sys::statvfs::Statvfs| 1.0 - disk.blocks_free() as f64 / disk.blocks() as f64;
        blocking(move || Ok(usage(nix::sys::statvfs::statvfs(&work_dir)?))).boxed_local()
    }
}

fn survey(work_dir: &Path, in_use: &BTreeSet<PathBuf>, most: usize) -> io::Result<Survey> {
    let mut survey = Survey::default();
    walk(work_dir, &LAYOUT, work_dir, &mut |sandbox| {
        let changed = sandbox.symlink_metadata().and_then(|metadata| metadata.modified());
        let Some(changed) = changed.ok().filter(|_| !in_use.contains(sandbox)) else { return };
        survey
            .oldest
            .insert((Timestamp(changed.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()), sandbox.into()));
        if survey.oldest.len() > most {
            survey.oldest.pop_last();
            survey.others += 1;
        }
    })?;
    Ok(survey)
}

/// Visits what lies at the end of `layout`, and removes the folders on the way that an agent's death left empty.
fn walk(folder: &Path, layout: &[Option<&str>], work_dir: &Path, visit: &mut impl FnMut(&Path)) -> io::Result<()> {
    match layout {
        [] => visit(folder),
        [Some(fixed), below @ ..] => walk(&folder.join(fixed), below, work_dir, visit)?,
        [None, below @ ..] => {
            let entries = if_there(fs::read_dir(folder)).map_err(at_path(folder))?.into_iter().flatten().flatten();
            let mut folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).peekable();
            if folders.peek().is_none() {
                prune(folder, work_dir);
            }
            folders.try_for_each(|entry| walk(&entry.path(), below, work_dir, visit))?;
        }
    }
    Ok(())
}

fn remove(sandbox: &Path, work_dir: &Path) -> io::Result<()> {
    let (runs, name) = sandbox.parent().zip(sandbox.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    if_there(File::open(runs))?.map_or(Ok(()), |runs| remove_tree(&runs, name))?;
    prune(runs, work_dir);
    Ok(())
}

/// Removes a dangling `latest` from `folder`, and then that and each above it that is empty, short of `slaves`.
fn prune(folder: &Path, work_dir: &Path) {
    let _alone = SCAFFOLDING.write().unwrap_or_else(PoisonError::into_inner);
    let latest = folder.join("latest");
    if folder.ends_with("runs") && matches!(latest.try_exists(), Ok(false)) {
        let _ = fs::remove_file(latest);
    }
    let top = work_dir.join("slaves");
    let _ = folder
        .ancestors()
        .take_while(|each| each.starts_with(&top) && *each != top)
        .try_for_each(|each| if_there(fs::remove_dir(each)).map(drop));
}

fn if_there<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandbox_goes_with_the_folders_that_only_it_needed() {
        let work_dir = tempfile::tempdir().unwrap();
        let (work_dir, at) = (work_dir.path(), |path: &str| work_dir.path().join("slaves/a/frameworks").join(path));
        let sandboxes = ["f/executors/e/runs/1", "f/executors/e/runs/2", "g/executors/e/runs/3"].map(at);
        sandboxes.iter().for_each(|sandbox| make(sandbox, None).unwrap());
        // As an agent leaves them that dies halfway.
        make(&at("h/executors/e/runs/4"), None).and_then(|()| fs::remove_dir(at("h/executors/e/runs/4"))).unwrap();
        fs::create_dir_all(at("i/executors/e")).unwrap();
        File::open(&sandboxes[2]).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();

        let found = survey(work_dir, &[sandboxes[1].clone()].into(), 1).unwrap();
        assert_eq!((found.oldest, found.others), ([(Timestamp::default(), sandboxes[2].clone())].into(), 1));
        [0, 2, 2].into_iter().for_each(|at| remove(&sandboxes[at], work_dir).unwrap());
        assert_eq!(fs::read_dir(at("")).unwrap().count(), 1);
        assert!(at("f/executors/e/runs/latest").exists());
        remove(&sandboxes[1], work_dir).unwrap();
        assert_eq!(fs::read_dir(work_dir.join("slaves")).unwrap().count(), 0);
    }
}

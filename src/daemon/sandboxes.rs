//! Sandboxes on the real disk, and the host's users.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, chown, symlink};
use std::path::Path;

use agent::host::Sandboxes;
use containerizer::host::{HostStep, Identity};
use futures::FutureExt;

pub struct OnDisk;

impl Sandboxes for OnDisk {
    fn create(&self, sandbox: &Path, user: Option<&str>) -> HostStep<Option<Identity>> {
        let (sandbox, user) = (sandbox.to_owned(), user.map(str::to_owned));
        process::blocking(move || {
            let identity = user.as_deref().map(Identity::of).transpose()?.filter(|user| !user.is_ours());
            make(&sandbox, identity.as_ref())
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", sandbox.display())))?;
            Ok(identity)
        })
        .boxed_local()
    }

    fn link(&self, sandbox: &Path, path: &Path, target: &Path) -> HostStep<()> {
        let [sandbox, path, target] = [sandbox, path, target].map(Path::to_owned);
        let named = move || {
            super::links::make(&sandbox, &path, &target)
                .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
        };
        process::blocking(named).boxed_local()
    }
}

fn make(sandbox: &Path, owner: Option<&Identity>) -> io::Result<()> {
    sandbox.parent().into_iter().try_for_each(|runs| DirBuilder::new().recursive(true).mode(0o755).create(runs))?;
    DirBuilder::new().mode(0o750).create(sandbox)?;
    owner.iter().try_for_each(|owner| chown(sandbox, Some(owner.uid), Some(owner.gid)))?;
    // Renamed into place, so that `latest` is never missing.
    let link = sandbox.with_extension("link");
    symlink(sandbox, &link)?;
    fs::rename(link, sandbox.with_file_name("latest"))
}

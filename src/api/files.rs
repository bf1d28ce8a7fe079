//! Files in sandboxes. A task owns its sandbox, so nothing in there is trusted: no `..` or link leads out of it.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{Gid, Group, Uid, User};
use protocol::v1::agent::response::ReadFile;
use protocol::v1::{self, FileInfo, TimeInfo};

use super::ApiError;

/// The most that one read returns, in bytes.
const MAX_READ: u64 = 1 << 20;

/// A task's own if it is a command task or in a group, and otherwise its executor's.
pub fn container_of(statuses: &[v1::TaskStatus]) -> Option<&v1::ContainerId> {
    statuses.iter().rev().find_map(|status| status.container_status.as_ref()?.container_id.as_ref())
}

/// Its path, as [`SandboxFile::locate`] takes it.
pub fn sandbox_of(task: &v1::Task) -> String {
    fn run_of(container: &v1::ContainerId) -> String {
        let above = container.parent.as_deref().map(|parent| format!("{}/containers/", run_of(parent)));
        above.unwrap_or_default() + &container.value
    }
    let executor = task.executor_id.clone().unwrap_or_else(|| (&task.task_id).into());
    let run = container_of(&task.statuses).map_or_else(|| "latest".to_owned(), run_of);
    format!("/frameworks/{}/executors/{executor}/runs/{run}", task.framework_id)
}

/// A path that lies in a sandbox. Its methods block.
pub struct SandboxFile {
    /// As the caller named it.
    shown: String,
    sandbox: PathBuf,
    inside: PathBuf,
}

impl SandboxFile {
    /// `agent_folder` is the one that holds `frameworks`.
    pub fn locate(agent_folder: &Path, shown: &str) -> Option<Self> {
        let path = Path::new(shown);
        let mut parts =
            path.strip_prefix(agent_folder).or_else(|_| path.strip_prefix("/")).unwrap_or(path).components();
        let mut sandbox = agent_folder.to_owned();
        for fixed in [Some("frameworks"), None, Some("executors"), None, Some("runs"), None] {
            let Component::Normal(part) = parts.next()? else { return None };
            sandbox.push(Some(part).filter(|part| fixed.is_none_or(|fixed| *part == fixed))?);
        }
        Some(Self {
            shown: shown.trim_end_matches('/').to_owned(),
            sandbox,
            inside: Path::new(".").join(parts.as_path()),
        })
    }

    /// A file that is served by itself, under the name `shown`.
    pub fn alone(shown: &str, path: &Path) -> Self {
        let (folder, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
        Self { shown: shown.to_owned(), sandbox: folder.to_owned(), inside: name.into() }
    }

    pub fn sandbox(&self) -> &Path {
        &self.sandbox
    }

    /// What this log is called after so many rotations.
    pub fn rotated(&self, age: u32) -> Self {
        let inside = if age == 0 { self.inside.clone() } else { self.inside.with_added_extension(age.to_string()) };
        Self { shown: self.shown.clone(), sandbox: self.sandbox.clone(), inside }
    }

    /// A regular file, opened for reading.
    pub fn open(&self) -> Result<File, ApiError> {
        let handle = self.resolve()?;
        if !handle.metadata().map_err(|error| self.explain(error))?.is_file() {
            return Err(ApiError::invalid(format!("{:?} is not a regular file", self.shown)));
        }
        File::open(through(&handle)).map_err(|error| self.explain(error))
    }

    pub fn read(&self, offset: u64, length: Option<u64>) -> Result<ReadFile, ApiError> {
        let read = |mut file: File| {
            let (size, mut data) = (file.metadata()?.len(), Vec::new());
            file.seek(SeekFrom::Start(offset.min(size)))?;
            file.take(length.unwrap_or(MAX_READ).min(MAX_READ).min(size.saturating_sub(offset)))
                .read_to_end(&mut data)?;
            Ok(ReadFile { size, data })
        };
        read(self.open()?).map_err(|error| self.explain(error))
    }

    pub fn list(&self) -> Result<Vec<FileInfo>, ApiError> {
        let handle = self.resolve()?;
        let entries = fs::read_dir(through(&handle)).map_err(|error| self.explain(error))?;
        // An entry that is deleted meanwhile is left out.
        let described = entries.flatten().filter_map(|entry| {
            Some(describe(format!("{}/{}", self.shown, entry.file_name().to_string_lossy()), &entry.metadata().ok()?))
        });
        let mut files: Vec<_> = described.collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    /// Finds the file without opening it, which for a pipe or a device could block or have effects.
    fn resolve(&self) -> Result<File, ApiError> {
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_BENEATH);
        let found = File::open(&self.sandbox).and_then(|sandbox| Ok(openat2(sandbox, &self.inside, how)?));
        found.map(File::from).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: io::Error) -> ApiError {
        match error.raw_os_error().map(Errno::from_raw) {
            Some(Errno::ENOENT | Errno::ENOTDIR | Errno::ENAMETOOLONG | Errno::ELOOP | Errno::EINVAL) | None => {
                ApiError::NotFound(format!("{:?}", self.shown))
            }
            Some(Errno::EXDEV) => ApiError::invalid(format!("{:?} leads out of its sandbox", self.shown)),
            Some(_) => ApiError::Io(io::Error::new(error.kind(), format!("{:?}: {error}", self.shown))),
        }
    }
}

fn through(handle: &File) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn describe(path: String, metadata: &Metadata) -> FileInfo {
    let user = User::from_uid(Uid::from_raw(metadata.uid())).ok().flatten();
    let group = Group::from_gid(Gid::from_raw(metadata.gid())).ok().flatten();
    FileInfo {
        path,
        nlink: metadata.nlink().try_into().ok(),
        size: Some(metadata.len()),
        mtime: Some(TimeInfo { nanoseconds: metadata.mtime().saturating_mul(1_000_000_000) }),
        mode: Some(metadata.mode()),
        uid: Some(user.map_or_else(|| metadata.uid().to_string(), |user| user.name)),
        gid: Some(group.map_or_else(|| metadata.gid().to_string(), |group| group.name)),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use protocol::ContainerId;

    use super::*;

    #[test]
    fn each_kind_of_task_has_its_sandbox() {
        for (executor, container, path) in [
            (None, None, "t/runs/latest"),
            (None, Some("own"), "t/runs/own"),
            (Some("custom"), Some("shared"), "custom/runs/shared"),
            (Some("pod"), Some("top.own"), "pod/runs/top/containers/own"),
        ] {
            let container_id = container.map(|id| ContainerId::from(id).to_wire());
            let container_status = Some(v1::ContainerStatus { container_id, ..Default::default() }.into());
            let task = v1::Task {
                task_id: "t".into(),
                framework_id: "f".into(),
                executor_id: executor.map(Into::into),
                statuses: vec![v1::TaskStatus { container_status, ..Default::default() }],
                ..Default::default()
            };
            assert_eq!(sandbox_of(&task), format!("/frameworks/f/executors/{path}"));
        }
    }

    #[test]
    fn only_regular_files_inside_the_sandbox_can_be_read() {
        let agent = tempfile::tempdir().unwrap();
        let sandbox = agent.path().join("frameworks/f/executors/e/runs/c");
        fs::create_dir_all(&sandbox).unwrap();
        fs::write(sandbox.join("out"), "hello").unwrap();
        fs::write(agent.path().join("secret"), "no").unwrap();
        symlink("out", sandbox.join("near")).unwrap();
        symlink(agent.path().join("secret"), sandbox.join("far")).unwrap();
        nix::unistd::mkfifo(&sandbox.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();

        let read = |path: &str| {
            SandboxFile::locate(agent.path(), path).map(|file| file.read(1, Some(3)).map_err(|error| error.status()))
        };
        let inside = |name: &str| read(&format!("/frameworks/f/executors/e/runs/c/{name}"));
        let middle = Some(Ok(ReadFile { size: 5, data: b"ell".to_vec() }));
        assert_eq!(inside("near"), middle);
        assert_eq!(read(sandbox.join("out").to_str().unwrap()), middle);
        for refused in ["far", "../../../../../../secret", "pipe", ""] {
            assert_eq!(inside(refused), Some(Err(400)), "{refused}");
        }
        assert_eq!(inside("absent"), Some(Err(404)));
        assert_eq!(read("/frameworks/../executors/../runs/../secret"), None);
        assert_eq!(read("/etc/passwd"), None);
    }
}

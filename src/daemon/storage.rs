//! The local storage provider: a pool is a folder, and each disk made of it a file on a loop device.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use process::{blocking, time};
use protocol::resources::{Resource, SourceType};
use protocol::{Resources, Role, Scalar, ids, v1};
use serde::Deserialize;

use super::disks::unless_absent;
use super::{DaemonError, cannot};

const TYPE: &str = "mesolith.local_storage";
const TOOL_TIMEOUT: Duration = Duration::from_secs(300);

/// One file of `--resource_provider_config_dir`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    r#type: String,
    name: String,
    /// In MiB.
    capacity: u32,
    profile: Option<String>,
    role: Option<Role>,
    directory: Option<PathBuf>,
}

pub struct Pool {
    pub info: v1::ResourceProviderInfo,
    pub raw: Resources,
    folder: PathBuf,
}

pub fn read_pools(config_dir: &Path, work_dir: &Path) -> Result<Vec<Pool>, DaemonError> {
    let listed = fs::read_dir(config_dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = listed.map_err(cannot(format!("read {}", config_dir.display())))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")));
    paths.sort();
    let mut pools: Vec<Pool> = Vec::new();
    for path in paths {
        let pool = fs::read(&path).and_then(|bytes| Pool::parse(&encoding_rs::UTF_8.decode(&bytes).0, work_dir));
        let is_new = |pool: &Pool| pools.iter().all(|other| other.info.id != pool.info.id);
        let pool = pool.and_then(|pool| {
            if is_new(&pool) { Ok(pool) } else { Err(io::Error::other("another provider has that name")) }
        });
        pools.push(pool.map_err(cannot(format!("use the resource provider in {}", path.display())))?);
    }
    Ok(pools)
}

impl Pool {
    fn parse(text: &str, work_dir: &Path) -> io::Result<Self> {
        if serde_json::from_str::<serde_json::Value>(text)?["type"] != TYPE {
            return Err(io::Error::other(format!("its type must be {TYPE:?}; CSI plugins are not supported")));
        }
        let Config { r#type, name, capacity, profile, role, directory } = serde_json::from_str(text)?;
        ids::validate(&name).map_err(|fault| io::Error::other(format!("its name {fault}")))?;
        let id = ids::ResourceProviderId::from(format!("{TYPE}.{name}"));
        Ok(Self {
            raw: agent::pool(id.clone(), profile.unwrap_or_else(|| name.clone()), role, Scalar::whole(capacity.into())),
            folder: work_dir.join(directory.unwrap_or_else(|| Path::new("storage").join(&name))),
            info: v1::ResourceProviderInfo { id: Some(id), r#type, name, ..Default::default() },
        })
    }

    pub fn place_of(&self, kind: SourceType, id: &str) -> PathBuf {
        self.folder.join(if kind == SourceType::Mount { "mounts" } else { "devices" }).join(id)
    }

    pub fn disk(&self, disk: &Resource) -> LoopDisk {
        let id = disk.kind().disk.as_ref().and_then(|disk| disk.source.as_ref()?.id.clone()).unwrap_or_default();
        let kind = disk.kind().source_type().unwrap_or_default();
        let bytes = disk.amount().unwrap_or_default().thousandths().saturating_mul(1 << 20) / 1000;
        LoopDisk {
            image: self.folder.join("images").join(&id),
            place: self.place_of(kind, &id),
            is_mounted_kind: kind == SourceType::Mount,
            bytes,
        }
    }
}

/// Each method can be run again after it was cut short.
pub struct LoopDisk {
    image: PathBuf,
    /// The mount point, or a link to the device, whose own name may differ after a reboot.
    place: PathBuf,
    is_mounted_kind: bool,
    bytes: u64,
}

impl LoopDisk {
    /// One that fails leaves nothing.
    pub async fn create(self) -> io::Result<()> {
        self.destroy().await?;
        let made = async {
            let (image, bytes) = (self.image.clone(), self.bytes);
            blocking(move || allocate(&image, bytes)).await?;
            if self.is_mounted_kind {
                // Discarding would give the allocated blocks back, and the disk could then run out before it was full.
                tool("mkfs.ext4", &["-q", "-F", "-m0", "-Enodiscard"], &[&self.image]).await?;
            }
            self.bring_up().await?;
            let lost_and_found = self.place.join("lost+found");
            if self.is_mounted_kind { blocking(|| fs::remove_dir(lost_and_found)).await } else { Ok(()) }
        };
        match made.await {
            Ok(()) => Ok(()),
            Err(error) => self.destroy().await.and(Err(error)),
        }
    }

    pub async fn bring_up(&self) -> io::Result<()> {
        let place = self.place.clone();
        if self.is_mounted_kind {
            let is_mounted = blocking(move || fs::create_dir_all(&place).and_then(|()| is_mount_point(&place))).await?;
            return if is_mounted {
                Ok(())
            } else {
                tool("mount", &["-oloop,nosuid,nodev"], &[&self.image, &self.place]).await.map(drop)
            };
        }
        let device = tool("losetup", &["--find", "--show", "--nooverlap"], &[&self.image]).await?;
        blocking(move || {
            place.parent().map_or(Ok(()), fs::create_dir_all)?;
            unless_absent(fs::remove_file(&place)).and_then(|()| symlink(device.trim(), &place))
        })
        .await
    }

    pub async fn destroy(&self) -> io::Result<()> {
        let (image, place, is_mounted_kind) = (self.image.clone(), self.place.clone(), self.is_mounted_kind);
        let probe = place.clone();
        if is_mounted_kind && blocking(move || is_mount_point(&probe)).await.unwrap_or(false) {
            tool("umount", &[], &[&self.place]).await?;
        }
        if !is_mounted_kind {
            for device in
                tool("losetup", &["--noheadings", "--output=NAME", "--associated"], &[&self.image]).await?.lines()
            {
                tool("losetup", &["--detach"], &[Path::new(device.trim())]).await?;
            }
        }
        blocking(move || {
            unless_absent(if is_mounted_kind { fs::remove_dir(&place) } else { fs::remove_file(&place) })?;
            unless_absent(fs::remove_file(image))
        })
        .await
    }
}

fn allocate(image: &Path, bytes: u64) -> io::Result<()> {
    image.parent().map_or(Ok(()), fs::create_dir_all)?;
    let file = File::options().write(true).create_new(true).mode(0o600).open(image)?;
    nix::fcntl::posix_fallocate(&file, 0, bytes.try_into().map_err(io::Error::other)?)?;
    file.sync_all()
}

fn is_mount_point(folder: &Path) -> io::Result<bool> {
    Ok(fs::metadata(folder)?.dev() != fs::metadata(folder.join(".."))?.dev())
}

/// Runs one of util-linux's or e2fsprogs's programs, and returns its output. The paths are absolute.
async fn tool(program: &str, flags: &[&str], paths: &[&Path]) -> io::Result<String> {
    let mut command = tokio::process::Command::new(program);
    command
        .args(flags)
        .args(paths.iter().map(OsStr::new))
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .stdin(std::process::Stdio::null())
        .kill_on_drop(true);
    let failed = |cause: &dyn std::fmt::Display| io::Error::other(format!("{program}: {cause}"));
    let output = time::within(TOOL_TIMEOUT, command.output())
        .await
        .map_err(|late| failed(&late))?
        .map_err(|error| failed(&error))?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    } else {
        Err(failed(&String::from_utf8_lossy(&output.stderr).trim()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_is_read_or_refused_with_its_cause() {
        let parse = |rest: &str| {
            Pool::parse(&format!(r#"{{"name": "fast", {rest}}}"#), Path::new("/w")).map_err(|error| error.to_string())
        };
        let pool = parse(r#""type": "mesolith.local_storage", "capacity": 64, "role": "eng""#).unwrap();
        assert_eq!(
            (pool.raw.to_string().as_str(), pool.folder.to_str().unwrap()),
            ("disk(eng)[RAW]:64", "/w/storage/fast")
        );
        assert!(
            parse(r#""type": "org.apache.mesos.rp.local.storage", "storage": {}"#)
                .err()
                .unwrap()
                .contains("CSI plugins are not supported")
        );
        assert!(
            parse(r#""type": "mesolith.local_storage", "size": 64"#).err().unwrap().contains("unknown field `size`")
        );
    }
}

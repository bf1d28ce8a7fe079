//! `linux/devices`: puts the devices of `--allowed_devices` into the `/dev` of each container that has an image.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use protocol::v1::DeviceAccess;
use rustix::fs::FileType;

use crate::catalogue::Kind;
use crate::error::{at_path, refusal};
use crate::setup::Device;
use crate::{Isolation, Result, Settings, filesystem, rule};

pub const KIND: Kind = Kind::new("linux/devices", create).brings(&[filesystem::NAME]);

/// One of `--allowed_devices`.
pub struct Allowed {
    pub path: PathBuf,
    pub is_block: bool,
    pub number: u64,
    pub may_read: bool,
    pub may_write: bool,
}

impl Allowed {
    pub fn all(settings: &Settings) -> Result<Vec<Self>> {
        settings.allowed_devices.allowed_devices.iter().map(Self::look_up).collect()
    }

    fn look_up(DeviceAccess { device, access }: &DeviceAccess) -> Result<Self> {
        let path = PathBuf::from(device.path());
        if !path.is_absolute() {
            return Err(refusal("--allowed_devices", "each device needs an absolute 'path'"));
        }
        let found = path.metadata().map_err(at_path("find the device", &path))?;
        let is_block = found.file_type().is_block_device();
        if !is_block && !found.file_type().is_char_device() {
            return Err(refusal("--allowed_devices", format!("{} is not a device", path.display())));
        }
        Ok(Self { path, is_block, number: found.rdev(), may_read: access.read(), may_write: access.write() })
    }

    /// Access is granted to the container as a whole, whichever user a process in it is.
    fn into_node(self) -> Device {
        let kind = if self.is_block { FileType::BlockDevice } else { FileType::CharacterDevice };
        let permissions = if self.may_read { 0o444 } else { 0 } | if self.may_write { 0o222 } else { 0 };
        Device { path: self.path, mode: kind.as_raw_mode() | permissions, number: self.number }
    }
}

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    let nodes: Vec<_> = Allowed::all(settings)?.into_iter().map(Allowed::into_node).collect();
    rule(move |_, setup| {
        if setup.root.is_some() {
            setup.devices.extend_from_slice(&nodes);
        }
        Ok(())
    })
}

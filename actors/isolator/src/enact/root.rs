//! A root filesystem of the container's own, with the `/proc`, `/sys` and `/dev` that programs expect.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{self, CWD, FileType, Mode};
use rustix::mount::{self, UnmountFlags};
use rustix::process::{fchdir, pivot_root};

use super::mounts;
use crate::Result;
use crate::error::at_path;
use crate::paths::{self, Shape};
use crate::setup::{Device, Mount, Source};

/// The character devices in `/dev`, with their major and minor numbers.
const DEVICES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];
const LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// Through these, root could change the host without any capability.
const READ_ONLY: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";
/// These would tell of the host's memory, keys and hardware.
const MASKED: &str = "/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/key-users /proc/latency_stats \
                      /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/firmware";

pub fn change_to(root: &Path, devices: &[Device]) -> Result<()> {
    pivot(root).map_err(at_path("change the root to", root))?;
    for each in [
        Mount::writable(Source::filesystem("proc", "nodev,noexec"), "/proc"),
        Mount::read_only(Source::filesystem("sysfs", "nodev,noexec"), "/sys"),
        Mount::writable(Source::filesystem("tmpfs", "noexec,mode=755,size=64m"), "/dev"),
        Mount::writable(Source::filesystem("devpts", "noexec,ptmxmode=0666,mode=0620,gid=5"), "/dev/pts"),
        Mount::writable(Source::filesystem("tmpfs", "nodev,mode=1777"), "/dev/shm"),
    ] {
        mount_here(&each)?;
    }
    let usual = DEVICES.map(|(name, major, minor)| Device {
        path: Path::new("/dev").join(name),
        mode: FileType::CharacterDevice.as_raw_mode() | 0o666,
        number: fs::makedev(major, minor),
    });
    LINKS.into_iter().try_for_each(|(link, text)| symlink(text, link).map_err(at_path("make", Path::new(link))))?;
    usual.iter().chain(devices).try_for_each(|device| make_device(device).map_err(at_path("make", &device.path)))?;

    let present = |paths: &'static str| paths.split(' ').map(Path::new).filter(|path| path.exists());
    present(READ_ONLY).try_for_each(|path| mount_here(&Mount::read_only(Source::Host(path.into()), path)))?;
    present(MASKED).try_for_each(|path| {
        let blank = if path.is_dir() { Source::filesystem("tmpfs", "") } else { Source::Host("/dev/null".into()) };
        mount_here(&Mount::read_only(blank, path))
    })
}

/// The old root ends up on top of the new one, and is taken off. So the image needs no folder to put it in.
fn pivot(root: &Path) -> io::Result<()> {
    let tree = mounts::clone_tree(std::fs::File::open(root)?.as_fd())?;
    mount::move_mount(&tree, "", CWD, root, mount::MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    fchdir(&tree)?;
    pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn mount_here(mount: &Mount) -> Result<()> {
    let root = Path::new("/");
    mounts::attach(&mounts::open(mount, root)?, &mount.target, root)
}

fn make_device(Device { path, mode, number }: &Device) -> io::Result<()> {
    let path = paths::resolve(path)?;
    path.parent().map(|folder| paths::open_or_make(folder, Shape::Folder)).transpose()?;
    match fs::mknodat(CWD, &path, FileType::from_raw_mode(*mode), Mode::empty(), *number) {
        // The operator has listed one of the usual devices.
        Err(rustix::io::Errno::EXIST) => Ok(()),
        // Apart, so that the umask has no say.
        made => Ok(made.and_then(|()| fs::chmod(&path, Mode::from_raw_mode(*mode)))?),
    }
}

//! The system calls that rustix does not wrap safely.

#![expect(unsafe_code, reason = "raw system calls")]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::thread::UnshareFlags;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::setup::Instruction;

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Whose child a new process is, and where it starts.
pub enum Birth<'a> {
    /// Starting in a cgroup of version 2 saves moving there, which would hold up every fork on the host.
    Child {
        cgroup: Option<BorrowedFd<'a>>,
    },
    Sibling,
}

/// Forks, and returns the new process's pid to the caller and `None` to itself.
///
/// # Safety
///
/// The process must have one thread, so that the copy inherits no lock and may do anything.
pub unsafe fn fork(birth: Birth<'_>) -> io::Result<Option<u32>> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    // The fields of `struct clone_args`: the first is the flags, the fifth the exit signal, the last the cgroup.
    let clone = |flags: u64, exit_signal: libc::c_int, cgroup: libc::c_int| {
        let arguments =
            [flags, 0, 0, 0, exit_signal.cast_unsigned().into(), 0, 0, 0, 0, 0, cgroup.cast_unsigned().into()];
        // SAFETY: with no stack and nothing shared this is a fork, which the caller has vouched for.
        unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments)) }
    };
    let pid = checked(match birth {
        // SAFETY: the caller has vouched for it.
        Birth::Child { cgroup: None } => unsafe { libc::fork() }.into(),
        Birth::Child { cgroup: Some(cgroup) } => clone(CLONE_INTO_CGROUP, libc::SIGCHLD, cgroup.as_raw_fd()),
        Birth::Sibling => clone(libc::CLONE_PARENT.cast_unsigned().into(), 0, 0),
    })?;
    Ok(u32::try_from(pid).ok().filter(|pid| *pid != 0))
}

/// Gives this thread namespaces, or a root and working directory, of its own.
pub fn unshare(flags: UnshareFlags) -> io::Result<()> {
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the descriptor table is unsound.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Closes every descriptor and sleeps until it is killed. The kernel reaps its children for it.
pub fn idle() -> ! {
    // SAFETY: no code of ours runs after this, so nothing can use a descriptor that it closes.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
        loop {
            libc::pause();
        }
    }
}

/// Has the runtime watch a descriptor.
pub fn register(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, for as long as its owner lives.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}

/// Makes a mount read-only, with all that is mounted below it.
pub fn make_read_only(tree: BorrowedFd<'_>) -> io::Result<()> {
    const MOUNT_ATTR_RDONLY: u64 = 1;
    // The fields of `struct mount_attr`, of which the first is the attributes to set.
    let change = [MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (tree, flags, size) = (tree.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&change));
    // SAFETY: the path and the attributes outlive the call, which only reads them.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), flags, &raw const change, size) })?;
    Ok(())
}

/// A new network namespace has its loopback interface down.
pub fn raise_loopback() -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // A `struct ifreq`: a name of 16 bytes, and then the flags, of which 1 is "up".
    let mut request = [0_u16; 20];
    (request[0], request[8]) = (u16::from_ne_bytes(*b"lo"), 1);
    // SAFETY: the request is as large as the kernel's, and outlives the call.
    checked(unsafe { libc::syscall(libc::SYS_ioctl, socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) })?;
    Ok(())
}

pub fn install_seccomp(filter: &[Instruction]) -> io::Result<()> {
    let mut filter: Vec<_> = filter.iter().map(|&(code, jt, jf, k)| libc::sock_filter { code, jt, jf, k }).collect();
    let length = filter.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len: length, filter: filter.as_mut_ptr() };
    // SAFETY: the program has the length that it states, and outlives the call, which copies it.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) })?;
    // Freeing it could make a system call that the filter forbids.
    std::mem::forget(filter);
    Ok(())
}

/// Loads an eBPF program that decides which devices a cgroup of version 2 may use.
pub fn load_device_filter(instructions: &[[u8; 8]]) -> io::Result<OwnedFd> {
    const BPF_PROG_LOAD: libc::c_int = 5;
    const BPF_PROG_TYPE_CGROUP_DEVICE: u32 = 15;
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        instructions: u64,
        licence: u64,
    }
    let load = Load {
        kind: BPF_PROG_TYPE_CGROUP_DEVICE,
        length: instructions.len().try_into().map_err(io::Error::other)?,
        instructions: instructions.as_ptr().expose_provenance() as u64,
        licence: c"Apache-2.0".as_ptr().expose_provenance() as u64,
    };
    // SAFETY: all that `load` points to outlives the call, which only reads it.
    let program = checked(unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_LOAD, &raw const load, size_of_val(&load)) })?;
    let program = program.try_into().map_err(io::Error::other)?;
    // SAFETY: the descriptor is new, and nobody else has it.
    Ok(unsafe { OwnedFd::from_raw_fd(program) })
}

/// The filter stays for as long as the cgroup does, and binds the cgroups below it too.
pub fn attach_device_filter(filter: BorrowedFd<'_>, cgroup: BorrowedFd<'_>) -> io::Result<()> {
    const BPF_F_ALLOW_MULTI: i32 = 2;
    attach_with(filter, cgroup, BPF_F_ALLOW_MULTI)
}

/// The filter takes the place of the last one, in one step. No cgroup below can have one of its own.
pub fn replace_device_filter(filter: BorrowedFd<'_>, cgroup: BorrowedFd<'_>) -> io::Result<()> {
    attach_with(filter, cgroup, 0)
}

fn attach_with(filter: BorrowedFd<'_>, cgroup: BorrowedFd<'_>, flags: i32) -> io::Result<()> {
    const BPF_PROG_ATTACH: libc::c_int = 8;
    const BPF_CGROUP_DEVICE: i32 = 6;
    let attach = [cgroup.as_raw_fd(), filter.as_raw_fd(), BPF_CGROUP_DEVICE, flags];
    // SAFETY: the four integers outlive the call, which only reads them.
    checked(unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_ATTACH, &raw const attach, size_of_val(&attach)) })?;
    Ok(())
}

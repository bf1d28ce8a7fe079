//! Starting a process without copying our memory: the child works in it until it has executed, while we stand still.

#![expect(unsafe_code, reason = "a child that shares our memory")]

use std::ffi::CString;
use std::io;
use std::ptr;

use nix::errno::Errno;
use nix::libc;
use nix::sched::{self, CloneFlags};

/// Only the pages that are used cost memory.
const STACK_BYTES: usize = 1 << 20;
/// At least a page on every architecture.
const GUARD_BYTES: usize = 64 << 10;

/// Returns the child's pid once it has executed a program, or has exited with the code that `child` returns.
///
/// # Safety
///
/// The process must have one thread. Whatever `child` holds when it executes is never dropped.
pub unsafe fn run(mut child: impl FnMut() -> i32) -> io::Result<u32> {
    let (mut stack, flags) = (Stack::new()?, CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK);
    // SAFETY: we are suspended for as long as the child uses our memory, which makes its work a plain call. Its stack
    // ends in a guard.
    let pid = unsafe { sched::clone(Box::new(|| child() as isize), stack.bytes(), flags, Some(libc::SIGCHLD)) }?;
    Ok(pid.as_raw().cast_unsigned())
}

struct Stack(*mut libc::c_void);

impl Stack {
    fn new() -> io::Result<Self> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK);
        // SAFETY: the kernel chooses a place that nothing else has.
        let stack = Self(Errno::result(unsafe { libc::mmap(ptr::null_mut(), STACK_BYTES, access, flags, -1, 0) })?);
        // SAFETY: the guard lies within the mapping, and `bytes` leaves it out.
        Errno::result(unsafe { libc::mprotect(stack.0, GUARD_BYTES, libc::PROT_NONE) })?;
        Ok(stack)
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: above the guard the mapping is zeroed, writable, and ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast::<u8>().add(GUARD_BYTES), STACK_BYTES - GUARD_BYTES) }
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::munmap(self.0, STACK_BYTES) };
    }
}

/// A command as the kernel takes it. The standard library's would allocate in the child, and point our `environ` at that.
pub struct Executable {
    path: CString,
    arguments: Strings,
    environment: Strings,
}

impl Executable {
    pub fn new(
        path: &str,
        arguments: impl Iterator<Item = String>,
        environment: impl Iterator<Item = String>,
    ) -> io::Result<Self> {
        Ok(Self {
            path: CString::new(path)?,
            arguments: Strings::new(arguments)?,
            environment: Strings::new(environment)?,
        })
    }

    /// A script that names no interpreter gets the shell.
    pub fn exec(&self) -> io::Error {
        // SAFETY: the strings outlive the call, and both lists end in a null pointer.
        unsafe {
            libc::execvpe(self.path.as_ptr(), self.arguments.pointers.as_ptr(), self.environment.pointers.as_ptr())
        };
        io::Error::last_os_error()
    }
}

struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const libc::c_char>,
}

impl Strings {
    fn new(strings: impl Iterator<Item = String>) -> io::Result<Self> {
        let owned = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { _owned: owned, pointers })
    }
}

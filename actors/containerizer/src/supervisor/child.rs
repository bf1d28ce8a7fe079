//! The container's first process, from `fork` to `exec`.

#![expect(unsafe_code, reason = "forking, and the system calls that nix does not wrap safely")]

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::{self, ForkResult, Gid, Uid};

use super::stdio::Ends;
use crate::host::{Identity, Program};
use crate::premises::{at_path, open_sandbox};

/// A process that runs its program when this is opened, and leaves if it is dropped.
pub struct Gate(PipeWriter);

impl Gate {
    pub fn open(mut self) -> io::Result<()> {
        self.0.write_all(&[1])
    }
}

/// Must be called while this process has one thread.
pub fn fork(program: &Program, ends: Ends) -> io::Result<(u32, Gate)> {
    let directory = open_sandbox(program.working_directory()).map_err(at_path(program.working_directory()))?;
    let (held, gate) = io::pipe()?;
    // SAFETY: the supervisor never starts a thread, so the child inherits no lock and may do anything.
    match unsafe { unistd::fork() }? {
        ForkResult::Parent { child } => Ok((child.as_raw().cast_unsigned(), Gate(gate))),
        ForkResult::Child => {
            drop(gate);
            let Err(error) = become_program(program, &directory, &ends, held);
            let _ = writeln!(ends.stderr(), "mesolith: could not run {:?}: {error}", program.path);
            // The codes that shells use.
            std::process::exit(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
        }
    }
}

fn become_program(program: &Program, directory: &File, ends: &Ends, mut held: PipeReader) -> io::Result<Infallible> {
    // Some executors kill their whole process group.
    unistd::setsid()?;
    ends.adopt()?;
    unistd::fchdir(directory)?;
    reset_signals()?;
    close_others(libc::CLOSE_RANGE_CLOEXEC);
    program.user.iter().filter(|user| !user.is_ours()).try_for_each(switch_user)?;
    // After the switch, which clears it. Should the supervisor have died before, the gate is closed.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    held.read_exact(&mut [0]).map_err(|_| io::Error::other("the launch was cancelled"))?;
    if program.is_idle {
        idle();
    }

    let mut command = Command::new(&program.path);
    if let Some((name, arguments)) = program.arguments.split_first() {
        command.arg0(name).args(arguments);
    }
    Err(command.env_clear().envs(&program.environment).exec())
}

/// It executes nothing, so nearly all of its pages remain the supervisor's.
fn idle() -> ! {
    let _ = prctl::set_name(c"mesolith-idle");
    close_others(0);
    loop {
        unistd::pause();
    }
}

fn switch_user(Identity { uid, gid, groups }: &Identity) -> io::Result<()> {
    unistd::setgroups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
    unistd::setgid(Gid::from_raw(*gid))?;
    Ok(unistd::setuid(Uid::from_raw(*uid))?)
}

/// Whoever started the agent may have had it ignore these, and that is inherited.
fn reset_signals() -> io::Result<()> {
    for ignorable in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM] {
        // SAFETY: the default disposition runs no code of ours.
        unsafe { signal::signal(ignorable, SigHandler::SigDfl) }?;
    }
    Ok(SigSet::empty().thread_set_mask()?)
}

/// Closes all but the standard streams, now or on exec. Our own descriptors close on exec anyway, but those that the
/// agent inherited may not. Kernels before 5.11 refuse.
fn close_others(flags: libc::c_uint) {
    // SAFETY: it takes three integers. The one caller that has descriptors closed at once never uses one again.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) };
}

/// nix's `kill` knows no real-time signals. The process may have ended.
pub fn send_signal(pid: u32, signal: i32) {
    // SAFETY: it takes two integers.
    unsafe { libc::kill(pid.cast_signed(), signal) };
}

/// Reaps one child that has ended, and returns its pid and raw status. nix's `waitpid` would lose the status of a
/// child that died of a real-time signal.
pub fn reap_one() -> nix::Result<Option<(u32, i32)>> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = nix::errno::Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG) })?;
    Ok((pid > 0).then_some((pid.cast_unsigned(), status)))
}

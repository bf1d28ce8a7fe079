//! The container's first process, from `fork` to `exec`.

#![expect(unsafe_code, reason = "forking, and the system calls that nix does not wrap safely")]

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};

use isolator::enact::{self, Entry};
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::unistd::{self, Gid, Uid};

use super::gate::{self, Gate, Held};
use super::stdio::Ends;
use super::vfork::{self, Executable};
use crate::host::{Identity, Program};
use crate::premises::{at_path, open_sandbox};

const LONGEST_PATH_SHOWN: usize = 512;

/// Returns the process, and the gate at which it waits unless it runs the program already. Must be called while this
/// process has one thread.
pub fn make(program: &Program, ends: Ends) -> io::Result<(u32, Option<Gate>)> {
    if program.needs_no_hold() {
        Ok((spawn(program, &ends)?, None))
    } else {
        fork(program, ends).map(|(pid, gate)| (pid, Some(gate)))
    }
}

fn spawn(program: &Program, ends: &Ends) -> io::Result<u32> {
    let arguments = program.arguments.is_empty().then_some(&program.path).into_iter().chain(&program.arguments);
    let environment = program.environment.iter().map(|(name, value)| format!("{name}={value}"));
    let executable = Executable::new(&program.path, arguments.cloned(), environment)?;
    let (supervisor, mut outcome) = (unistd::getpid(), Ok(()));
    let child = || {
        outcome = Entry::new(&program.setup).map_err(Into::into).and_then(|entry| set_up(program, entry, ends));
        let may_run = outcome.is_ok() && unistd::getppid() == supervisor;
        if may_run { could_not_run(program, ends, &executable.exec()) } else { 1 }
    };
    // SAFETY: the supervisor never starts a thread.
    let pid = unsafe { vfork::run(child) }?;
    outcome.map(|()| pid)
}

/// Returns once the process is set up and waits at its gate.
fn fork(program: &Program, ends: Ends) -> io::Result<(u32, Gate)> {
    let (gate, held) = gate::pair()?;
    let entry = Entry::new(&program.setup)?;
    // SAFETY: the supervisor never starts a thread.
    if unsafe { entry.fork() }?.is_some() {
        drop(held);
        return Ok((gate.await_arrival()?, gate));
    }
    drop(gate);
    if let Err(error) = set_up(program, entry, &ends) {
        held.complain(&error);
        process::exit(1);
    }
    let Err(error) = run(program, held);
    process::exit(could_not_run(program, &ends, &error))
}

/// Says so in the task's output, and returns the code that a shell would.
fn could_not_run(program: &Program, ends: &Ends, error: &io::Error) -> i32 {
    // The supervisor may be the only reader, and stands still during a direct start. So this must fit a terminal's buffer.
    let path = &program.path[..program.path.floor_char_boundary(LONGEST_PATH_SHOWN)];
    let _ = writeln!(ends.stderr(), "mesolith: could not run {path:?}: {error}");
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

fn set_up(program: &Program, entry: Entry<'_>, ends: &Ends) -> io::Result<()> {
    let become_user = || program.user.iter().filter(|user| !user.is_ours()).try_for_each(switch_user);
    // SAFETY: a copy of the supervisor has one thread too.
    unsafe { entry.enter(&program.sandbox, become_user) }?;
    // Some executors kill their whole process group.
    unistd::setsid()?;
    ends.adopt()?;
    // Opened only now: a descriptor from before the mounts would lead to the host's files.
    let open = if program.setup.sandbox.is_some() { enact::open_in_image } else { open_sandbox };
    unistd::fchdir(open(program.working_directory()).map_err(at_path(program.working_directory()))?)?;
    reset_signals()?;
    close_others(libc::CLOSE_RANGE_CLOEXEC);
    enact::restrict(&program.setup, become_user)?;
    // After the change of user, which clears it. The caller finds out if the supervisor has died before.
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}

fn run(program: &Program, held: Held) -> io::Result<Infallible> {
    held.arrive()?;
    if program.is_idle {
        idle();
    }
    let mut command = Command::new(&program.path);
    if let Some((name, arguments)) = program.arguments.split_first() {
        command.arg0(name).args(arguments);
    }
    let setup = program.setup.clone();
    // SAFETY: `exec` runs this in the process as it is, with no fork that could have left a lock held.
    unsafe { command.pre_exec(move || Ok(enact::seal(&setup)?)) };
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
    // SAFETY: the list has the length that is given, and outlives the call.
    nix::errno::Errno::result(unsafe { libc::setgroups(groups.len(), groups.as_ptr()) })?;
    unistd::setgid(Gid::from_raw(*gid))?;
    Ok(unistd::setuid(Uid::from_raw(*uid))?)
}

/// Rust ignores SIGPIPE, whoever started the agent may have had it ignore the others, and that is inherited.
fn reset_signals() -> io::Result<()> {
    for ignorable in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGPIPE, Signal::SIGQUIT, Signal::SIGTERM] {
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

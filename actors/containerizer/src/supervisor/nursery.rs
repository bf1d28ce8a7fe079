//! The process that supervisors are forked from. A fork of something this small takes a fraction of the time of
//! executing the binary anew, and shares most of its pages.

#![expect(unsafe_code, reason = "forking")]

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{self, ForkResult};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use super::daemon;

/// The `argv[0]` that makes the binary a nursery, and which its supervisors keep.
pub const NAME: &str = "mesolith-supervisor";

/// Forks a supervisor for each socket that the agent sends to standard input, and ends with the agent.
pub fn main() -> ExitCode {
    let outcome = fork_all().and_then(|agent| agent.map_or(Ok(()), daemon::serve));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns in each supervisor, with its line to the agent, and at last in the nursery.
fn fork_all() -> io::Result<Option<UnixStream>> {
    // Out of the agent's session, so that Ctrl-C at its terminal does not reach us.
    unistd::setsid()?;
    prctl::set_name(c"mesolith-nurse")?;
    // SAFETY: it runs no code of ours, but has the kernel reap the supervisors.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    while let Some(mut agent) = receive()? {
        // SAFETY: the nursery never starts a thread.
        match unsafe { unistd::fork() } {
            Ok(ForkResult::Parent { .. }) => {}
            Ok(ForkResult::Child) => {
                // SAFETY: the default disposition runs no code of ours.
                unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
                // While anyone holds the nursery's socket, the agent would not notice the nursery's death.
                unistd::dup2_stdin(io::stdout())?;
                return Ok(Some(agent));
            }
            Err(error) => daemon::refuse(&mut agent, format_args!("cannot fork a supervisor: {error}")),
        }
    }
    Ok(None)
}

fn receive() -> io::Result<Option<UnixStream>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    recvmsg(io::stdin(), &mut [IoSliceMut::new(&mut [0])], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
    let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = attached.drain().next() else { return Ok(None) };
    Ok(sockets.next().map(UnixStream::from))
}

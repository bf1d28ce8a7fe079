//! The handshake between a supervisor and its container's first process. The process says that it is set up, or why it
//! is not, and then waits to be let through.

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg, sockopt};

/// No complaint begins with it.
const READY: u8 = 0;

/// The supervisor's end. If it is dropped unopened, the process leaves.
pub struct Gate(UnixStream);

/// The first process's end.
pub struct Held(UnixStream);

pub fn pair() -> io::Result<(Gate, Held)> {
    let (ours, theirs) = UnixStream::pair()?;
    sockopt::set_socket_passcred(&ours, true)?;
    Ok((Gate(ours), Held(theirs)))
}

impl Gate {
    /// Returns the pid of the process that is ready. The kernel supplies it, since in a pid namespace the process is
    /// not the one that we forked, and does not know what we call it.
    pub fn await_arrival(&self) -> io::Result<u32> {
        let (mut word, mut space) = ([0; 4096], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))]);
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let length = recvmsg(&self.0, &mut [IoSliceMut::new(&mut word)], &mut attached, RecvFlags::empty())?.bytes;
        match &word[..length] {
            [] => Err(io::Error::other("the container's process ended while it was being set up")),
            [READY] => match attached.drain().next() {
                Some(RecvAncillaryMessage::ScmCredentials(sender)) => Ok(sender.pid.as_raw_pid().cast_unsigned()),
                _ => Err(io::Error::other("the container's process did not say who it is")),
            },
            complaint => Err(io::Error::other(String::from_utf8_lossy(complaint))),
        }
    }

    pub fn open(mut self) -> io::Result<()> {
        self.0.write_all(&[READY])
    }
}

impl Held {
    pub fn complain(mut self, error: &io::Error) {
        let _ = self.0.write_all(error.to_string().as_bytes());
    }

    /// Returns once the gate has been opened.
    pub fn arrive(mut self) -> io::Result<()> {
        let passed = self.0.write_all(&[READY]).and_then(|()| self.0.read_exact(&mut [0]));
        passed.map_err(|_| io::Error::other("the launch was cancelled"))
    }
}

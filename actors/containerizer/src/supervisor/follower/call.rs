//! One request to the Docker engine. bollard needs a runtime, which would cost each supervisor more than all else.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::net::{AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType, connect, recv, socket_with};

/// The answers that we ask for are a few lines.
const LONGEST_ANSWER: usize = 1 << 20;

/// Nothing here waits, but for [`Call::accepted`].
pub struct Call {
    socket: UnixStream,
    status: Option<u16>,
    /// The head until that is whole, and then the body.
    received: Vec<u8>,
    pub sent: Instant,
}

impl Call {
    /// In HTTP 1.0, so that the body comes as it is and ends with the connection.
    pub fn ask(engine: &Path, method: &str, path: &str) -> io::Result<Self> {
        Self::send(engine, &format!("{method} {path} HTTP/1.0\r\nHost: docker\r\nContent-Length: 0\r\n\r\n"))
    }

    /// The connection becomes a stream once the head of the answer has come.
    pub fn upgrade(engine: &Path, path: &str, json: &str) -> io::Result<Self> {
        let headers = "Host: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Type: application/json";
        Self::send(
            engine,
            &format!("POST {path} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{json}", json.len()),
        )
    }

    fn send(engine: &Path, request: &str) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let mut socket = UnixStream::from(socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?);
        connect(&socket, &SocketAddrUnix::new(engine)?)?;
        socket.write_all(request.as_bytes())?;
        Ok(Self { socket, status: None, received: Vec::new(), sent: Instant::now() })
    }

    pub fn interest(&self) -> PollFd<'_> {
        PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)
    }

    /// Reads no further than the head.
    pub fn status(&mut self) -> io::Result<Option<u16>> {
        while self.status.is_none() {
            let (mut glimpse, before) = ([0; 1024], self.received.len());
            let length = match recv(&self.socket, &mut glimpse[..], RecvFlags::PEEK) {
                Err(rustix::io::Errno::AGAIN) => break,
                Ok((0, _)) => return Err(io::Error::other("the Docker engine hung up")),
                _ if before > LONGEST_ANSWER => return Err(ErrorKind::InvalidData.into()),
                seen => seen?.0,
            };
            self.received.extend_from_slice(&glimpse[..length]);
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut head = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(end) = head.parse(&self.received).map_err(io::Error::other)? else {
                self.socket.read_exact(&mut glimpse[..length])?;
                continue;
            };
            self.status = head.code;
            self.socket.read_exact(&mut glimpse[..end.saturating_sub(before)])?;
            self.received = Vec::new();
        }
        Ok(self.status)
    }

    /// The status and the body, once all has come.
    pub fn answer(&mut self) -> io::Result<Option<(u16, &[u8])>> {
        let Some(status) = self.status()? else { return Ok(None) };
        let room = LONGEST_ANSWER.saturating_sub(self.received.len()) as u64;
        match (&self.socket).take(room).read_to_end(&mut self.received) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            read => read.map(|_| Some((status, &*self.received))),
        }
    }

    /// Waits for the head, and fails unless that says yes.
    pub fn accepted(mut self, timeout: Duration) -> io::Result<Self> {
        loop {
            match (self.status()?, timeout.checked_sub(self.sent.elapsed())) {
                (Some(..300), _) => return Ok(self),
                (Some(status), _) => return Err(io::Error::other(format!("the Docker engine answered {status}"))),
                (None, None) => {
                    return Err(io::Error::other(format!("the Docker engine did not answer in {timeout:?}")));
                }
                (None, Some(left)) => _ = poll(&mut [self.interest()], left.try_into().unwrap_or(PollTimeout::MAX)),
            }
        }
    }

    pub fn into_stream(self) -> UnixStream {
        self.socket
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_may_come_in_pieces_and_nothing_after_it_is_taken() {
        let (socket, mut engine) = UnixStream::pair().unwrap();
        socket.set_nonblocking(true).unwrap();
        let mut call = Call { socket, status: None, received: Vec::new(), sent: Instant::now() };
        for (piece, status) in [("", None), ("HTTP/1.1 101 UPGRADED\r\nA: b\r\n\r", None), ("\nrest", Some(101))] {
            engine.write_all(piece.as_bytes()).unwrap();
            assert_eq!(call.status().unwrap(), status);
        }
        drop(engine);
        assert_eq!(io::read_to_string(call.into_stream()).unwrap(), "rest");
    }
}

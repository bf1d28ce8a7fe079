//! Stands in for a Docker container at its ends of the standard streams, and carries them to and from the engine.
//!
//! Like the relay, it never waits, and holds one chunk at most in each direction.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags};

use crate::supervisor::relay::{CHUNK, write_some};

/// So that a container which never stops writing cannot keep the supervisor from its orders.
const CHUNKS_AT_ONCE: usize = 64;
/// Before each piece of output that is not a terminal's: the stream's number, three zeros, and the length.
const HEADER: usize = 8;

pub struct Streams {
    /// `None` once the engine has closed it.
    socket: Option<UnixStream>,
    is_terminal: bool,
    /// `None` if there is no input, or no more.
    stdin: Option<File>,
    unsent: Vec<u8>,
    outputs: [File; 2],
    header: Vec<u8>,
    /// Which of the outputs the present piece is for, and how much of it is still to be read.
    piece: (usize, usize),
    unwritten: Vec<u8>,
}

impl Streams {
    /// None of the files may block.
    pub fn new(socket: UnixStream, stdin: Option<File>, outputs: [File; 2], is_terminal: bool) -> Self {
        let (unsent, header, unwritten) = Default::default();
        Self { socket: Some(socket), is_terminal, stdin, unsent, outputs, header, piece: (0, 0), unwritten }
    }

    /// Goes on with a new connection, after the engine has restarted.
    pub fn resume(&mut self, socket: UnixStream) {
        (self.socket, self.piece.1) = (Some(socket), 0);
        self.header.clear();
    }

    pub fn is_closed(&self) -> bool {
        self.socket.is_none()
    }

    /// Whether output waits for whoever reads it.
    pub fn is_held(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let (socket, has_input) = (self.socket.as_ref().map(AsFd::as_fd), !self.unsent.is_empty());
        let output = Some(self.outputs[self.piece.0].as_fd());
        let stdin = socket.and(self.stdin.as_ref()).map(AsFd::as_fd);
        let either = [(self.is_held(), output, socket), (has_input, socket, stdin)];
        either.into_iter().filter_map(|(has_bytes, to, from)| {
            let (end, event) = if has_bytes { (to, PollFlags::POLLOUT) } else { (from, PollFlags::POLLIN) };
            Some(PollFd::new(end?, event))
        })
    }

    /// Moves whatever can be moved now, and returns whether there was output.
    pub fn pump(&mut self) -> bool {
        self.pass_input();
        let mut had_any = false;
        for _ in 0..CHUNKS_AT_ONCE {
            had_any |= self.is_held();
            // What cannot be written is lost, as it would be if the container wrote to the file itself.
            if write_some(&mut self.outputs[self.piece.0], &mut self.unwritten).is_err() {
                self.unwritten.clear();
            }
            if self.is_held() {
                break;
            }
            match self.read_output() {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Ok(0) | Err(_) => {
                    self.socket = None;
                    break;
                }
            }
        }
        had_any
    }

    fn read_output(&mut self) -> io::Result<usize> {
        let (Some(socket), mut buffer) = (&mut self.socket, [0; CHUNK]) else { return Ok(0) };
        if self.is_terminal {
            self.piece = (0, CHUNK);
        }
        if self.piece.1 > 0 {
            let length = socket.read(&mut buffer[..self.piece.1.min(CHUNK)])?;
            self.unwritten.extend_from_slice(&buffer[..length]);
            self.piece.1 -= length;
            return Ok(length);
        }
        let length = socket.read(&mut buffer[..HEADER - self.header.len()])?;
        self.header.extend_from_slice(&buffer[..length]);
        if let [stream, _, _, _, a, b, c, d] = self.header[..] {
            self.piece = (usize::from(stream != 1), u32::from_be_bytes([a, b, c, d]) as usize);
            self.header.clear();
        }
        Ok(length)
    }

    fn pass_input(&mut self) {
        let (Some(socket), Some(stdin)) = (&mut self.socket, &mut self.stdin) else { return };
        if self.unsent.is_empty() {
            let mut buffer = [0; CHUNK];
            match stdin.read(&mut buffer) {
                Ok(length @ 1..) => self.unsent.extend_from_slice(&buffer[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => {
                    let _ = socket.shutdown(Shutdown::Write);
                    self.stdin = None;
                }
            }
        }
        if write_some(socket, &mut self.unsent).is_err() {
            (self.stdin, self.unsent) = (None, Vec::new());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn output_is_sorted_into_its_files_wherever_it_is_cut() {
        let sent = b"\x01\0\0\0\0\0\0\x03one\x02\0\0\0\0\0\0\x03two\x01\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\x02\x02\0";
        for size in 1..=sent.len() {
            let (socket, mut engine) = UnixStream::pair().unwrap();
            socket.set_nonblocking(true).unwrap();
            let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
            let mut streams = Streams::new(socket, None, files.each_ref().map(|it| it.reopen().unwrap()), false);
            for part in sent.chunks(size) {
                engine.write_all(part).unwrap();
                streams.pump();
            }
            assert_eq!(files.map(|file| std::fs::read_to_string(file.path()).unwrap()), ["one\x02\0", "two"]);
            drop(engine);
            assert!(!streams.pump() && streams.is_closed());
        }
    }
}

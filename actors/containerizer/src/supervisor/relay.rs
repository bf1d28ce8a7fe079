//! Carries a container's output to its logs and its readers, and one writer's input to the container.
//!
//! It never waits for a container or a reader, and holds one chunk at most for each: while that is not taken, no more
//! is read, and the rest stays in the kernel.

#![expect(clippy::disallowed_methods, reason = "the supervisor has no runtime, and is never simulated")]

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::log::Log;
use super::wire::{self, AGENT_TIMEOUT, Visit};
use crate::host::{Input, Output, WindowSize};

pub const CHUNK: usize = 16 << 10;
/// A pipe holds no more. Whatever writes on after that is no part of the container.
const LAST_CHUNKS: usize = (1 << 20) / CHUNK;
const MOST_READERS: usize = 8;
/// How long a reader may hold up a container that is not a session, before it is cut off.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Source {
    file: File,
    label: fn(Vec<u8>) -> Output,
    log: Log,
}

impl Source {
    pub fn new(file: File, label: fn(Vec<u8>) -> Output, log: Log) -> Self {
        Self { file, label, log }
    }
}

struct Reader {
    socket: UnixStream,
    unsent: Vec<u8>,
    /// When the last chunk was read for it.
    since: Instant,
}

pub struct Relay {
    /// Those that have not ended.
    sources: Vec<Source>,
    input: Option<File>,
    undelivered: Vec<u8>,
    /// The container's end of its terminal. Ours would report an end whenever the container had closed its own.
    terminal: Option<File>,
    new_size: Option<WindowSize>,
    is_session: bool,
    awaits_reader: bool,
    door: Option<UnixListener>,
    readers: Vec<Reader>,
    writer: Option<UnixStream>,
    has_ended: bool,
}

impl Relay {
    pub fn new(
        sources: Vec<Source>,
        input: Option<File>,
        terminal: Option<(File, WindowSize)>,
        is_session: bool,
    ) -> Self {
        let (terminal, new_size) = terminal.unzip();
        Self {
            sources,
            input,
            undelivered: Vec::new(),
            terminal,
            new_size,
            is_session,
            awaits_reader: is_session,
            door: None,
            readers: Vec::new(),
            writer: None,
            has_ended: false,
        }
    }

    /// Lets clients attach, unless the container only has its logs rotated. Returns whether they can.
    pub fn open_door(&mut self, listen: impl FnOnce() -> io::Result<UnixListener>) -> io::Result<bool> {
        self.door = self.input.is_some().then(listen).transpose()?;
        self.door.iter().try_for_each(|door| door.set_nonblocking(true))?;
        Ok(self.door.is_some())
    }

    /// What [`Relay::pump`] waits for.
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let sources = self.sources.iter().filter(|_| !self.is_held()).map(|source| source.file.as_fd());
        let writer = self.writer.iter().filter(|_| self.undelivered.is_empty()).map(AsFd::as_fd);
        let readable = sources.chain(writer).chain(self.door.iter().map(AsFd::as_fd));
        let input = self.input.iter().filter(|_| !self.undelivered.is_empty());
        let readers = self.readers.iter().map(|reader| {
            let room = if reader.unsent.is_empty() { PollFlags::empty() } else { PollFlags::POLLOUT };
            PollFd::new(reader.socket.as_fd(), PollFlags::POLLIN | room)
        });
        readable
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .chain(input.map(|input| PollFd::new(input.as_fd(), PollFlags::POLLOUT)))
            .chain(readers)
    }

    /// When the next reader is to be cut off.
    pub fn due(&self) -> Option<Instant> {
        let behind = self.readers.iter().filter(|reader| !self.is_session && !reader.unsent.is_empty());
        behind.map(|reader| reader.since + PATIENCE).min()
    }

    /// The terminal's size, if it has not been taken since it was set.
    pub fn take_new_size(&mut self) -> Option<WindowSize> {
        self.new_size.take()
    }

    /// Whether all output has gone where it was to go.
    pub fn is_done(&self) -> bool {
        self.has_ended && !self.is_held()
    }

    /// Moves whatever can be moved now. `is_empty` says that the container will write no more.
    pub fn pump(&mut self, is_empty: bool) {
        self.pass_input();
        self.admit();
        self.flush();
        if !is_empty {
            return self.pass_output(false);
        }
        (self.input, self.writer, self.terminal) = (None, None, None);
        (0..LAST_CHUNKS).for_each(|_| self.pass_output(true));
        if !self.has_ended && !self.is_held() {
            self.sources.clear();
            self.broadcast(None);
            (self.has_ended, self.door) = (true, None);
        }
    }

    /// Nobody is left to read, but the logs are to be whole.
    pub fn abandon(&mut self) {
        self.readers.clear();
        (self.awaits_reader, self.door) = (false, None);
        self.pump(true);
    }

    fn is_held(&self) -> bool {
        self.awaits_reader || self.readers.iter().any(|reader| !reader.unsent.is_empty())
    }

    fn admit(&mut self) {
        if let Some(Ok((socket, _))) = self.door.as_ref().map(UnixListener::accept) {
            // If the visitor has left, it needs no answer.
            let _ = self.greet(socket);
        }
    }

    fn greet(&mut self, mut socket: UnixStream) -> io::Result<()> {
        socket.set_read_timeout(Some(AGENT_TIMEOUT))?;
        let visit = wire::read(&mut socket)?;
        let has_room = match visit {
            Visit::Reader => self.readers.len() < MOST_READERS,
            Visit::Writer => self.writer.is_none(),
        };
        wire::write(&mut socket, &has_room)?;
        match visit {
            Visit::Reader if has_room => {
                socket.set_nonblocking(true)?;
                self.readers.push(Reader { socket, unsent: Vec::new(), since: Instant::now() });
                self.awaits_reader = false;
            }
            Visit::Writer if has_room => self.writer = Some(socket),
            Visit::Reader | Visit::Writer => {}
        }
        Ok(())
    }

    fn pass_output(&mut self, is_last: bool) {
        if self.is_held() {
            return;
        }
        let (mut buffer, mut chunks) = ([0; CHUNK], Vec::new());
        self.sources.retain_mut(|source| match source.file.read(&mut buffer) {
            Ok(0) => false,
            Ok(length) => {
                source.log.append(&buffer[..length]);
                chunks.extend((!self.readers.is_empty()).then(|| (source.label)(buffer[..length].to_vec())));
                true
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock && !is_last,
        });
        chunks.into_iter().for_each(|chunk| self.broadcast(Some(chunk)));
    }

    fn broadcast(&mut self, output: Option<Output>) {
        for reader in &mut self.readers {
            // Memory takes whatever it is given.
            let _ = wire::write(&mut reader.unsent, &output);
            reader.since = Instant::now();
        }
        self.flush();
    }

    /// Readers never speak, so one that can be read from has left.
    fn flush(&mut self) {
        self.readers.retain_mut(|Reader { socket, unsent, since }| {
            let is_there = socket.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
            is_there
                && write_some(socket, unsent).is_ok()
                && (unsent.is_empty() || self.is_session || since.elapsed() < PATIENCE)
        });
    }

    fn pass_input(&mut self) {
        if self.undelivered.is_empty()
            && let Some(writer) = self.writer.as_mut().filter(|writer| is_readable(writer))
        {
            match (wire::read(writer), &self.terminal) {
                (Ok(Input::Data(data)), _) => self.undelivered = data,
                (Ok(Input::Resize(size)), Some(terminal)) => {
                    super::stdio::resize(terminal, size);
                    self.new_size = Some(size);
                }
                (Ok(Input::End), None) => self.input = None,
                (Ok(Input::Resize(_) | Input::End), _) => {}
                (Err(_), _) => self.writer = None,
            }
        }
        if self.input.as_mut().is_none_or(|input| write_some(input, &mut self.undelivered).is_err()) {
            (self.input, self.undelivered) = (None, Vec::new());
        }
    }
}

fn is_readable(socket: &UnixStream) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

/// Takes from `bytes` what there is room for.
pub fn write_some(to: &mut impl Write, bytes: &mut Vec<u8>) -> io::Result<()> {
    if bytes.is_empty() {
        return Ok(());
    }
    match to.write(bytes) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
        written => written.map(|length| drop(bytes.drain(..length))),
    }
}

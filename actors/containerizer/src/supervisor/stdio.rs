//! A container's standard streams: files of its own where that will do, and otherwise pipes or a terminal.

#![expect(unsafe_code, reason = "two terminal controls that nix does not wrap")]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{F_SETFL, OFlag, fcntl};
use nix::sys::termios::{self, SetArg};
use nix::{libc, pty, unistd};

use super::log::{self, Log};
use super::relay::{Relay, Source};
use crate::host::{Output, Program, Streams, WindowSize};
use crate::premises::{give, open_sandbox};

/// The container's ends of its standard input, output and error.
pub struct Ends {
    files: [File; 3],
    is_terminal: bool,
}

impl Ends {
    /// Makes them those of this process, which must lead a session.
    pub fn adopt(&self) -> io::Result<()> {
        let [stdin, stdout, stderr] = &self.files;
        unistd::dup2_stdin(stdin)?;
        unistd::dup2_stdout(stdout)?;
        unistd::dup2_stderr(stderr)?;
        if self.is_terminal {
            // SAFETY: this request takes an integer.
            Errno::result(unsafe { libc::ioctl(stdin.as_raw_fd(), libc::TIOCSCTTY, 0) })?;
        }
        Ok(())
    }

    /// For the supervisor itself to use, with whether they are a terminal. That then passes all on as it is, because the
    /// container has one of its own.
    pub fn into_stand_in(self) -> io::Result<(bool, [File; 3])> {
        if self.is_terminal {
            let mut mode = termios::tcgetattr(&self.files[0])?;
            termios::cfmakeraw(&mut mode);
            termios::tcsetattr(&self.files[0], SetArg::TCSANOW, &mode)?;
        }
        self.files.iter().try_for_each(|file| rustix::io::ioctl_fionbio(file, true))?;
        Ok((self.is_terminal, self.files))
    }

    pub fn stderr(&self) -> &File {
        &self.files[2]
    }
}

/// There is a relay only if output must pass through the supervisor.
pub fn open(program: &Program) -> io::Result<(Ends, Option<Relay>)> {
    let plain = |files| Ends { files, is_terminal: false };
    if program.streams == Streams::Discarded {
        return Ok((plain([null()?, null()?, null()?]), None));
    }
    let (sandbox, owner) = (open_sandbox(&program.sandbox)?, program.user.as_ref());
    let is_session = program.streams == Streams::Session;
    let log = |name| Log::new(sandbox.try_clone()?, name, owner.cloned(), program.rotation);

    if let Some(size) = program.terminal {
        let terminal = pty::openpty(&window(size), None)?;
        let (ours, theirs) = (never_blocking(terminal.master)?, File::from(terminal.slave));
        give(&theirs, owner)?;
        log::open(&sandbox, "stderr", owner)?;
        let ends = Ends { files: [theirs.try_clone()?, theirs.try_clone()?, theirs.try_clone()?], is_terminal: true };
        let sources = vec![Source::new(ours.try_clone()?, Output::Stdout, log("stdout")?)];
        return Ok((ends, Some(Relay::new(sources, Some(ours), Some((theirs, size)), is_session))));
    }
    if !is_session && program.rotation.is_none() {
        let files = [null()?, log::open(&sandbox, "stdout", owner)?, log::open(&sandbox, "stderr", owner)?];
        return Ok((plain(files), None));
    }
    // Given to the task's user, who could not otherwise open `/dev/stdout`.
    let pipe = || unistd::pipe2(OFlag::O_CLOEXEC).map_err(io::Error::from).and_then(|p| give(&p.0, owner).map(|()| p));
    let ((from_stdout, stdout), (from_stderr, stderr)) = (pipe()?, pipe()?);
    let sources = vec![
        Source::new(never_blocking(from_stdout)?, Output::Stdout, log("stdout")?),
        Source::new(never_blocking(from_stderr)?, Output::Stderr, log("stderr")?),
    ];
    let (stdin, to_stdin) = match is_session.then(pipe).transpose()? {
        Some((stdin, to_stdin)) => (stdin.into(), Some(never_blocking(to_stdin)?)),
        None => (null()?, None),
    };
    Ok((plain([stdin, stdout.into(), stderr.into()]), Some(Relay::new(sources, to_stdin, None, is_session))))
}

/// The kernel tells the terminal's foreground processes.
pub fn resize(terminal: &File, size: WindowSize) {
    // SAFETY: this request reads one `winsize`, which outlives the call.
    unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &window(size)) };
}

fn window(WindowSize { rows, columns }: WindowSize) -> pty::Winsize {
    pty::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

fn null() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

fn never_blocking(ours: OwnedFd) -> io::Result<File> {
    fcntl(&ours, F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(ours.into())
}

//! The supervisor's own process: one thread and one `poll`.

#![expect(clippy::disallowed_methods, reason = "it has no runtime, and is never simulated")]

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use process::time::FOREVER;

use super::child;
use super::family::{Birth, Family};
use super::files::{Folders, Socket};
use super::gate::Gate;
use super::relay::Relay;
use super::stdio;
use super::wire::{self, AGENT_TIMEOUT, Assignment, Order, Status, VERSION};
use crate::host::Heritage;
use crate::premises::at_path;

/// The `argv[0]` that makes the binary a supervisor.
pub const NAME: &str = "mesolith-supervisor";
/// A process can fork while we kill, so we look again this often until none is left.
const KILL_AGAIN: Duration = Duration::from_millis(50);

/// Supervises the container that the agent describes on standard input.
pub fn main() -> ExitCode {
    let Ok(mut agent) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        return ExitCode::FAILURE;
    };
    let outcome = match wire::read(&mut agent).and_then(|assignment| Supervisor::start(assignment, agent.try_clone()?))
    {
        Ok(supervisor) => supervisor.run(),
        Err(error) => {
            let failure = Some(error.to_string());
            wire::write(&mut agent, &Status { version: VERSION, is_empty: true, failure, ..Status::default() })
                .and(Err(error))
        }
    };
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

struct Supervisor {
    folders: Folders,
    heritage: Heritage,
    family: Family,
    relay: Option<Relay>,
    listener: UnixListener,
    signals: SignalFd,
    agent: Option<UnixStream>,
    gate: Option<Gate>,
    status: Status,
    is_released: bool,
    /// When SIGKILL is next due.
    kill_at: Option<Instant>,
    /// When the container has been without an agent for too long.
    orphaned_at: Option<Instant>,
}

impl Supervisor {
    fn start(Assignment { id, folders, program, descriptor_limit }: Assignment, agent: UnixStream) -> io::Result<Self> {
        // Out of the agent's session, so that Ctrl-C at its terminal does not reach us.
        nix::unistd::setsid()?;
        prctl::set_name(c"mesolith-super")?;
        prctl::set_child_subreaper(true)?;
        std::env::set_current_dir(&folders.runtime).map_err(at_path(&folders.runtime))?;
        let heeded = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        heeded.thread_block()?;
        let signals = SignalFd::with_flags(&heeded, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        descriptor_limit.map_or(Ok(()), super::limits::restore)?;
        let listener = folders.listen(&id, Socket::Agent)?;
        let (ends, mut relay) = stdio::open(&program).map_err(at_path(&program.sandbox))?;
        let has_door =
            relay.as_mut().map_or(Ok(false), |relay| relay.open_door(|| folders.listen(&id, Socket::Door)))?;
        let (pid, gate) = child::fork(&program, ends)?;
        folders.write_birth(&id, &Birth::of(&id, pid).map_err(io::Error::other)?)?;
        let papers = program.papers.clone();
        let mut supervisor = Self {
            folders,
            family: Family::new(program.setup.leash.clone()),
            heritage: program.into_heritage(),
            relay,
            listener,
            signals,
            agent: None,
            gate: Some(gate),
            status: Status { version: VERSION, pid: Some(pid), id, papers, has_door, ..Status::default() },
            is_released: false,
            kill_at: None,
            orphaned_at: None,
        };
        supervisor.welcome(agent);
        Ok(supervisor)
    }

    fn run(mut self) -> io::Result<()> {
        let progress = |status: &Status| (status.has_started, status.exit, status.is_empty);
        while !self.may_leave() {
            let before = progress(&self.status);
            self.turn()?;
            if progress(&self.status) != before {
                self.report();
            }
        }
        self.relay.iter_mut().for_each(Relay::abandon);
        // No agent has stored the status, and the next one will want it.
        if !self.is_released && self.status.has_started && !self.heritage.orphan_limit.is_zero() {
            self.status.papers.iter_mut().for_each(|papers| papers.drop_secrets());
            self.folders.write_exit(&self.status.id, &self.status)?;
        }
        self.folders.remove_runtime_files(&self.status.id);
        Ok(())
    }

    /// The status of a nested or standalone container may be wanted for long. A file costs less than we do.
    fn may_leave(&self) -> bool {
        let is_kept_long = self.status.papers.is_some() || self.status.id.parent().is_some();
        let has_said_all = is_kept_long && self.relay.as_ref().is_none_or(Relay::is_done);
        self.status.is_empty && (self.is_released || self.agent.is_none() || has_said_all)
    }

    /// Waits for something to happen, and deals with it.
    fn turn(&mut self) -> io::Result<()> {
        let due = [self.kill_at, self.orphaned_at].into_iter().flatten().min().filter(|_| !self.status.is_empty);
        let due = due.into_iter().chain(self.relay.as_ref().and_then(Relay::due)).min();
        let wait = due.map(|due| due.saturating_duration_since(Instant::now()) + Duration::from_micros(999));
        let timeout = wait.map_or(PollTimeout::NONE, |wait| wait.try_into().unwrap_or(PollTimeout::MAX));
        let sources = [Some(self.signals.as_fd()), Some(self.listener.as_fd()), self.agent.as_ref().map(AsFd::as_fd)];
        let mut sources: Vec<_> =
            sources.into_iter().flatten().map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        sources.extend(self.relay.iter().flat_map(Relay::interests));
        match poll(&mut sources, timeout) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let [signalled, called, ordered] = [0, 1, 2].map(|at| sources.get(at).and_then(PollFd::any).unwrap_or(false));
        if signalled {
            self.take_signals()?;
        }
        if ordered && self.agent.is_some() {
            self.take_order();
        }
        if called && let Ok((agent, _)) = self.listener.accept() {
            self.welcome(agent);
        }
        if let Some(relay) = &mut self.relay {
            relay.pump(self.status.is_empty);
        }
        let now = Instant::now();
        if !self.status.is_empty && [self.kill_at, self.orphaned_at].into_iter().flatten().any(|due| due <= now) {
            self.family.kill();
            (self.kill_at, self.orphaned_at) = (Some(now + KILL_AGAIN), None);
        }
        Ok(())
    }

    fn take_signals(&mut self) -> io::Result<()> {
        while let Some(signal) = self.signals.read_signal()? {
            if signal.ssi_signo != Signal::SIGCHLD as u32 {
                self.terminate(Duration::from_secs(3));
            }
        }
        loop {
            match child::reap_one() {
                Ok(Some((pid, status))) if Some(pid) == self.status.pid => {
                    self.status.exit = Some(status);
                    // A container ends with its first process.
                    self.family.kill_leashed();
                    self.kill_in(Duration::ZERO);
                }
                Ok(Some(_)) => {}
                Ok(None) => return Ok(()),
                Err(_no_children) => break,
            }
        }
        self.status.is_empty = true;
        Ok(())
    }

    fn take_order(&mut self) {
        match self.agent.as_mut().and_then(|agent| wire::read(agent).ok()) {
            Some(Order::Exec) => self.status.has_started |= self.gate.take().is_some_and(|gate| gate.open().is_ok()),
            Some(Order::Terminate { grace }) => self.terminate(grace),
            Some(Order::Kill) => self.kill_in(Duration::ZERO),
            Some(Order::Release) => self.is_released = true,
            Some(Order::Signal(signal)) => {
                let unreaped = self.status.pid.filter(|_| self.status.exit.is_none());
                unreaped.into_iter().for_each(|pid| child::send_signal(pid, signal));
            }
            Some(Order::Describe) if self.agent.as_mut().is_some_and(|to| wire::write(to, &self.heritage).is_ok()) => {}
            Some(Order::Describe) | None => self.lose_agent(),
        }
    }

    /// A later call can only bring SIGKILL forward.
    fn terminate(&mut self, grace: Duration) {
        if self.kill_at.is_none() {
            self.family.terminate();
        }
        self.kill_in(grace);
    }

    fn kill_in(&mut self, delay: Duration) {
        let due = Instant::now() + delay.min(FOREVER);
        self.kill_at = Some(self.kill_at.map_or(due, |earlier| earlier.min(due)));
    }

    fn welcome(&mut self, agent: UnixStream) {
        let _ = agent.set_read_timeout(Some(AGENT_TIMEOUT)).and(agent.set_write_timeout(Some(AGENT_TIMEOUT)));
        (self.agent, self.orphaned_at) = (Some(agent), None);
        self.report();
    }

    fn report(&mut self) {
        if self.agent.as_mut().is_some_and(|agent| wire::write(agent, &self.status).is_err()) {
            self.lose_agent();
        }
    }

    /// A launch that has not finished is never taken up again.
    fn lose_agent(&mut self) {
        let limit = if self.status.has_started { self.heritage.orphan_limit.min(FOREVER) } else { Duration::ZERO };
        self.agent.take().inspect(|agent| _ = agent.shutdown(std::net::Shutdown::Both));
        self.orphaned_at = Some(Instant::now() + limit);
    }
}

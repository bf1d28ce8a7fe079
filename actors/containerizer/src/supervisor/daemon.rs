//! The supervisor's own process: one thread and one `poll`.

#![expect(clippy::disallowed_methods, reason = "it has no runtime, and is never simulated")]

use std::fmt::Display;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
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
use super::follower::Follower;
use super::gate::Gate;
use super::relay::Relay;
use super::stdio;
use super::wire::{self, AGENT_TIMEOUT, Assignment, Order, Status, VERSION};
use crate::docker::UNSEEN;
use crate::host::{Heritage, Streams};
use crate::premises::at_path;

/// A process can fork while we kill, so we look again this often until none is left.
const KILL_AGAIN: Duration = Duration::from_millis(50);

/// Supervises the containers that the agent assigns, one after another.
pub fn serve(mut agent: UnixStream) -> io::Result<()> {
    nix::unistd::setsid()?;
    prctl::set_name(c"mesolith-super")?;
    prctl::set_child_subreaper(true)?;
    let heeded = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    let signals = SignalFd::with_flags(&heeded, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    loop {
        let started = wire::read(&mut agent).and_then(|assignment| {
            heeded.thread_block()?;
            Supervisor::start(assignment, &agent, &signals)
        });
        let mut supervisor = started.inspect_err(|error| refuse(&mut agent, error))?;
        supervisor.welcome(agent);
        let Some(same_agent) = supervisor.run()? else { return Ok(()) };
        agent = same_agent;
        // A signal that comes now is for us, and not for the next container.
        heeded.thread_unblock()?;
    }
}

/// Tells the agent why there is no container, if it still listens.
pub fn refuse(agent: &mut UnixStream, cause: impl Display) {
    let failure = Some(cause.to_string());
    let _ = wire::write(agent, &Status { version: VERSION, is_empty: true, failure, ..Status::default() });
}

fn has_hung_up(agent: &UnixStream) -> io::Result<bool> {
    Ok(poll(&mut [PollFd::new(agent.as_fd(), PollFlags::empty())], PollTimeout::ZERO)? > 0)
}

/// A refusal says that no process is left, and a command that started directly may have forked already.
fn wipe_out(family: &mut Family) {
    while let Ok(reaped) = child::reap_one() {
        if reaped.is_none() {
            family.kill();
            std::thread::sleep(KILL_AGAIN);
        }
    }
}

/// What a supervisor has in its care.
enum Ward {
    /// Its own descendants, and the first one's gate until that is opened.
    Family(Family, Option<Gate>),
    Docker(Box<Follower>),
}

struct Supervisor<'a> {
    folders: Folders,
    heritage: Heritage,
    ward: Ward,
    relay: Option<Relay>,
    listener: UnixListener,
    signals: &'a SignalFd,
    agent: Option<UnixStream>,
    status: Status,
    is_released: bool,
    is_wanted_again: bool,
    /// When SIGKILL is next due.
    kill_at: Option<Instant>,
    /// When the container has been without an agent for too long.
    orphaned_at: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    fn start(
        Assignment { id, folders, program, descriptor_limit }: Assignment,
        agent: &UnixStream,
        signals: &'a SignalFd,
    ) -> io::Result<Self> {
        std::env::set_current_dir(&folders.runtime).map_err(at_path(&folders.runtime))?;
        descriptor_limit.map_or(Ok(()), super::limits::restore)?;
        let listener = folders.listen(&id, Socket::Agent)?;
        // The next agent may have looked for us before we listened, and reported the task gone.
        if has_hung_up(agent)? {
            folders.remove_runtime_files(&id);
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let (ends, mut relay) = stdio::open(&program).map_err(at_path(&program.sandbox))?;
        let has_door =
            relay.as_mut().map_or(Ok(false), |relay| relay.open_door(|| folders.listen(&id, Socket::Door)))?;
        let (pid, ward) = if let Some(remote) = program.remote.clone() {
            let has_input = program.streams == Streams::Session || program.terminal.is_some();
            (UNSEEN, Ward::Docker(Follower::attach(remote, ends, has_input)?.into()))
        } else {
            let (pid, gate) = child::make(&program, ends)?;
            let mut family = Family::new(program.setup.leash.clone());
            let born = Birth::of(&id, pid).map_err(io::Error::other).and_then(|birth| folders.write_birth(&id, &birth));
            born.inspect_err(|_| wipe_out(&mut family))?;
            (pid, Ward::Family(family, gate))
        };
        let (papers, has_started) = (program.papers.clone(), matches!(ward, Ward::Family(_, None)));
        Ok(Self {
            folders,
            ward,
            heritage: program.into_heritage(),
            relay,
            listener,
            signals,
            agent: None,
            status: Status { version: VERSION, pid: Some(pid), has_started, id, papers, has_door, ..Status::default() },
            is_released: false,
            is_wanted_again: false,
            kill_at: None,
            orphaned_at: None,
        })
    }

    /// Returns the agent, if that may have another container.
    fn run(mut self) -> io::Result<Option<UnixStream>> {
        let progress = |status: &Status| (status.has_started, status.exit, status.is_empty);
        while !(self.may_leave() && self.leave_word()) {
            let before = progress(&self.status);
            self.turn()?;
            if progress(&self.status) != before {
                self.report();
            }
        }
        self.folders.remove_runtime_files(&self.status.id);
        if !self.is_wanted_again {
            return Ok(None);
        }
        std::env::set_current_dir("/")?;
        self.status.is_vacant = true;
        self.report();
        Ok(self.agent)
    }

    /// Returns whether the status is safe. On a full or failing disk it is not, and we stay to tell the next agent
    /// ourselves.
    fn leave_word(&mut self) -> bool {
        self.relay.iter_mut().for_each(Relay::abandon);
        if self.is_released || !self.status.has_started || self.heritage.orphan_limit.is_zero() {
            return true;
        }
        // No agent has stored the status, and the next one will want it.
        self.status.papers.iter_mut().for_each(|papers| papers.drop_secrets());
        match self.folders.write_exit(&self.status.id, &self.status) {
            // Without its work dir, no agent will come.
            Err(error) => error.kind() == io::ErrorKind::NotFound,
            Ok(()) => true,
        }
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
        let follower = match &self.ward {
            Ward::Docker(follower) if !self.status.is_empty => Some(&**follower),
            _ => None,
        };
        let others = [self.relay.as_ref().and_then(Relay::due), follower.and_then(Follower::due)];
        let due = due.into_iter().chain(others.into_iter().flatten()).min();
        let wait = due.map(|due| due.saturating_duration_since(Instant::now()) + Duration::from_micros(999));
        let timeout = wait.map_or(PollTimeout::NONE, |wait| wait.try_into().unwrap_or(PollTimeout::MAX));
        let sources = [Some(self.signals.as_fd()), Some(self.listener.as_fd()), self.agent.as_ref().map(AsFd::as_fd)];
        let mut sources: Vec<_> =
            sources.into_iter().flatten().map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        sources.extend(self.relay.iter().flat_map(Relay::interests));
        sources.extend(follower.into_iter().flat_map(Follower::interests));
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
        self.pump();
        let now = Instant::now();
        if !self.status.is_empty && [self.kill_at, self.orphaned_at].into_iter().flatten().any(|due| due <= now) {
            match &mut self.ward {
                Ward::Family(family, _) => family.kill(),
                Ward::Docker(follower) => follower.kill(),
            }
            (self.kill_at, self.orphaned_at) = (Some(now + KILL_AGAIN), None);
        }
        Ok(())
    }

    fn pump(&mut self) {
        if let (Ward::Docker(follower), false) = (&mut self.ward, self.status.is_empty)
            && let Some(code) = follower.pump()
        {
            (self.status.exit, self.status.is_empty) = (code.map(|code| (code & 0xff) << 8), true);
        }
        let Some(relay) = &mut self.relay else { return };
        relay.pump(self.status.is_empty);
        if let (Ward::Docker(follower), true) = (&mut self.ward, self.status.has_started)
            && let Some(size) = relay.take_new_size()
        {
            follower.resize(size);
        }
    }

    fn take_signals(&mut self) -> io::Result<()> {
        while let Some(signal) = self.signals.read_signal()? {
            if signal.ssi_signo != Signal::SIGCHLD as u32 {
                self.terminate(Duration::from_secs(3));
            }
        }
        loop {
            let Ward::Family(family, _) = &self.ward else { return Ok(()) };
            match child::reap_one() {
                Ok(Some((pid, status))) if Some(pid) == self.status.pid => {
                    self.status.exit = Some(status);
                    // A container ends with its first process.
                    family.kill_leashed();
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
            Some(Order::Exec) => {
                if let Ward::Family(_, gate) = &mut self.ward {
                    self.status.has_started |= gate.take().is_some_and(|gate| gate.open().is_ok());
                }
            }
            Some(Order::Adopt(pid)) => self.adopt(pid),
            Some(Order::Terminate { grace }) => self.terminate(grace),
            Some(Order::Kill) => self.kill_in(Duration::ZERO),
            Some(Order::Release) => self.is_released = true,
            Some(Order::Vacate) => (self.is_released, self.is_wanted_again) = (true, true),
            Some(Order::Signal(signal)) => match (&mut self.ward, self.status.pid) {
                _ if self.status.exit.is_some() => {}
                (Ward::Family(..), Some(pid)) => child::send_signal(pid, signal),
                (Ward::Family(..), None) => {}
                (Ward::Docker(follower), _) => follower.signal(signal),
            },
            Some(Order::Describe) if self.agent.as_mut().is_some_and(|to| wire::write(to, &self.heritage).is_ok()) => {}
            Some(Order::Describe) | None => self.lose_agent(),
        }
    }

    /// Should we be killed, the next agent finds the process by its birth.
    fn adopt(&mut self, pid: u32) {
        let (Ward::Docker(follower), id) = (&mut self.ward, &self.status.id) else { return };
        let birth = Birth::of(id, pid).ok().inspect(|birth| _ = self.folders.write_birth(id, birth));
        (self.status.pid, self.status.has_started) = (Some(pid), follower.adopt(birth));
    }

    /// A later call can only bring SIGKILL forward.
    fn terminate(&mut self, grace: Duration) {
        match &mut self.ward {
            _ if self.kill_at.is_some() => {}
            Ward::Family(family, _) => family.terminate(),
            Ward::Docker(follower) => follower.terminate(),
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

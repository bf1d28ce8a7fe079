//! A process that the Docker engine runs, as its supervisor follows it.
//!
//! Output, signals and the exit code go through the engine, which may be slow, gone or wrong. So the process is also
//! watched through a pidfd, and signalled through that when the engine gives no answer. A refusal is respected.

#![expect(clippy::disallowed_methods, reason = "the supervisor has no runtime, and is never simulated")]

mod call;
mod streams;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::Deserialize;

use self::call::Call;
use self::streams::Streams;
use super::family::Birth;
use super::stdio::Ends;
use crate::docker::{KILLED, Remote, Target};
use crate::host::WindowSize;

/// How long the engine has to carry out a kill, and to finish the output of a process that has ended.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long a process that we have killed ourselves is waited for, before we say so in the engine's place.
const AFTER_FORCE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const MOST_ERRANDS: usize = 16;

pub struct Follower {
    remote: Remote,
    is_terminal: bool,
    streams: Streams,
    /// When there was last output, or news of the end.
    stirred: Instant,
    life: Life,
    /// Until the process has ended, if we can see it.
    process: Option<(OwnedFd, Birth)>,
    /// For the exit code.
    asking: Option<Call>,
    ask_at: Instant,
    pause: Duration,
    attaching: Option<Call>,
    /// When we stop waiting for the engine, and with what code.
    give_up: Option<(Instant, Option<i32>)>,
    /// The last word. The code is not known if the engine has lost it.
    end: Option<Option<i32>>,
    killing: Option<Call>,
    kill_again_at: Option<Instant>,
    /// Calls whose answers do not matter. The engine might drop one if we hung up.
    errands: VecDeque<Call>,
}

/// The agent starts the process, and then tells us.
#[derive(Clone, Copy, PartialEq)]
enum Life {
    Starting { is_unwanted: bool },
    Adopted,
    Abandoned,
}

/// The answer to a wait for a container, or to an inspection of a command in one.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Outcome {
    #[serde(alias = "StatusCode")]
    exit_code: Option<i32>,
    #[serde(default)]
    running: bool,
}

impl Follower {
    /// For a container, it returns once neither output nor exit can be missed. A command in one starts here.
    pub fn attach(remote: Remote, ends: Ends, has_input: bool) -> io::Result<Self> {
        let (is_terminal, [stdin, stdout, stderr]) = ends.into_stand_in()?;
        let asking = match &remote.target {
            Target::Container(id) => {
                Some(Call::ask(&remote.socket, "POST", &format!("/containers/{id}/wait?condition=next-exit"))?)
            }
            Target::Command(_) => None,
        };
        let socket = connect(&remote, has_input, is_terminal)?.accepted(remote.timeout)?.into_stream();
        Ok(Self {
            streams: Streams::new(socket, has_input.then_some(stdin), [stdout, stderr], is_terminal),
            asking: asking.map(|call| call.accepted(remote.timeout)).transpose()?,
            remote,
            is_terminal,
            stirred: Instant::now(),
            life: Life::Starting { is_unwanted: false },
            process: None,
            ask_at: Instant::now(),
            pause: FIRST_PAUSE,
            attaching: None,
            give_up: None,
            end: None,
            killing: None,
            kill_again_at: None,
            errands: VecDeque::new(),
        })
    }

    /// Returns whether it was still wanted. There is no birth if the process has ended, or cannot be seen.
    pub fn adopt(&mut self, birth: Option<Birth>) -> bool {
        let Life::Starting { is_unwanted } = self.life else { return false };
        let open = |birth: Birth| {
            Some((pidfd_open(Pid::from_raw(birth.pid.cast_signed())?, PidfdFlags::empty()).ok()?, birth))
        };
        (self.life, self.process) = (Life::Adopted, birth.and_then(open));
        if is_unwanted {
            self.terminate();
        }
        true
    }

    /// The engine sends the signal that the image names for this, and with no timeout nothing more.
    pub fn terminate(&mut self) {
        match (self.life, self.remote.target.clone()) {
            (Life::Starting { .. }, _) => self.life = Life::Starting { is_unwanted: true },
            (_, Target::Container(id)) if self.errand("POST", &format!("/containers/{id}/stop?t=-1")).is_ok() => {}
            _ => self.signal_directly(Signal::TERM),
        }
    }

    pub fn signal(&mut self, signal: i32) {
        match self.remote.target.clone() {
            Target::Container(id) if self.errand("POST", &format!("/containers/{id}/kill?signal={signal}")).is_ok() => {
            }
            _ => self.process.iter().for_each(|(_, birth)| super::child::send_signal(birth.pid, signal)),
        }
    }

    pub fn resize(&mut self, WindowSize { rows, columns }: WindowSize) {
        let path = match &self.remote.target {
            Target::Container(id) => format!("/containers/{id}/resize?h={rows}&w={columns}"),
            Target::Command(id) => format!("/exec/{id}/resize?h={rows}&w={columns}"),
        };
        let _ = self.errand("POST", &path);
    }

    /// It is called again and again until the end.
    pub fn kill(&mut self) {
        let now = Instant::now();
        match (self.life, self.remote.target.clone()) {
            (Life::Abandoned, _) => {}
            // A start may be on its way, which a kill would miss.
            (Life::Starting { .. }, target) => {
                self.life = Life::Abandoned;
                if let Target::Container(id) = target {
                    self.killing =
                        Call::ask(&self.remote.socket, "DELETE", &format!("/containers/{id}?force=1&v=1")).ok();
                }
            }
            // The engine has no call for this.
            (_, Target::Command(_)) => {
                self.process.iter().for_each(|(_, birth)| _ = birth.kill_session());
                self.give_up_at(now + AFTER_FORCE, Some(KILLED));
            }
            _ if self.end.is_some() || self.killing.is_some() || self.kill_again_at.is_some_and(|due| now < due) => {}
            (_, Target::Container(id)) => {
                self.kill_again_at = Some(now + PATIENCE);
                self.killing = Call::ask(&self.remote.socket, "POST", &format!("/containers/{id}/kill")).ok();
                if self.killing.is_none() {
                    self.force();
                }
            }
        }
    }

    fn force(&mut self) {
        if self.process.as_ref().is_some_and(|(process, _)| pidfd_send_signal(process, Signal::KILL).is_ok()) {
            self.give_up_at(Instant::now() + AFTER_FORCE, Some(KILLED));
        }
    }

    fn signal_directly(&self, signal: Signal) {
        self.process.iter().for_each(|(process, _)| _ = pidfd_send_signal(process, signal));
    }

    fn give_up_at(&mut self, due: Instant, code: Option<i32>) {
        self.give_up = self.give_up.filter(|(earlier, _)| *earlier <= due).or(Some((due, code)));
    }

    fn errand(&mut self, method: &str, path: &str) -> io::Result<()> {
        self.errands.push_front(Call::ask(&self.remote.socket, method, path)?);
        self.errands.truncate(MOST_ERRANDS);
        Ok(())
    }

    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let calls = self.errands.iter().chain(&self.asking).chain(&self.attaching).chain(&self.killing);
        let process = self.process.iter().map(|(process, _)| PollFd::new(process.as_fd(), PollFlags::POLLIN));
        calls.map(Call::interest).chain(process).chain(self.streams.interests())
    }

    /// A kill needs none of its own, as [`Follower::kill`] keeps being called.
    pub fn due(&self) -> Option<Instant> {
        match self.end {
            _ if self.life != Life::Adopted => None,
            Some(_) => (!self.streams.is_held()).then(|| self.stirred + PATIENCE),
            None => self.has_question().then_some(self.ask_at).into_iter().chain(self.gives_up_at()).min(),
        }
    }

    fn has_question(&self) -> bool {
        let is_worth_asking = matches!(self.remote.target, Target::Container(_)) || self.streams.is_closed();
        self.life == Life::Adopted && self.end.is_none() && self.asking.is_none() && is_worth_asking
    }

    /// A container is never given up while its process lives. A command in one may be beyond our rights to kill.
    fn gives_up_at(&self) -> Option<Instant> {
        let may = self.process.is_none() || matches!(self.remote.target, Target::Command(_));
        self.give_up.filter(|(_, code)| may && (code.is_some() || !self.streams.is_held())).map(|(due, _)| due)
    }

    /// Deals with all that has happened. Once it is all over, it returns the exit code, if that is known.
    pub fn pump(&mut self) -> Option<Option<i32>> {
        let now = Instant::now();
        if self.streams.pump() {
            self.stirred = now;
            // The engine is still at work on what the process left.
            self.give_up.iter_mut().filter(|(_, code)| code.is_none()).for_each(|it| it.0 = now + self.remote.timeout);
        }
        self.errands.retain_mut(|call| matches!(call.answer(), Ok(None)));
        if self.process.take_if(|(process, _)| has_ended(process)).is_some() {
            self.give_up_at(now + self.remote.timeout, None);
        }
        self.follow_kill();
        self.follow_attach();
        self.follow_question();
        if self.end.is_none() && self.gives_up_at().is_some_and(|due| due <= now) {
            return self.give_up.map(|(_, code)| code);
        }
        let is_quiet = !self.streams.is_held() && (self.streams.is_closed() || self.stirred + PATIENCE <= now);
        let is_cut_short = self.give_up.is_some_and(|(due, code)| code.is_some() && due <= now);
        match self.life {
            Life::Starting { .. } => None,
            Life::Abandoned => self.killing.is_none().then_some(None),
            Life::Adopted => self.end.filter(|_| is_quiet || is_cut_short),
        }
    }

    fn follow_kill(&mut self) {
        let Some(call) = &mut self.killing else { return };
        match call.status() {
            Ok(None) if call.sent.elapsed() < PATIENCE => return,
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => self.force(),
        }
        self.killing = None;
    }

    fn follow_attach(&mut self) {
        match self.attaching.as_mut().map(Call::status) {
            None | Some(Ok(None)) => {}
            Some(Ok(Some(..300))) => {
                if let Some(attached) = self.attaching.take() {
                    self.streams.resume(attached.into_stream());
                }
            }
            Some(_) => self.attaching = None,
        }
    }

    fn follow_question(&mut self) {
        let outcome = match self.asking.as_mut().map(Call::answer) {
            None => return self.ask_if_due(),
            Some(Ok(None)) => return,
            Some(Ok(Some((200, body)))) => serde_json::from_slice(body).ok(),
            Some(Ok(Some((404, _)))) => Some(Outcome { exit_code: None, running: false }),
            Some(_) => None,
        };
        self.end = outcome.filter(|outcome: &Outcome| !outcome.running).map(|outcome| outcome.exit_code);
        (self.asking, self.stirred) = (None, Instant::now());
    }

    /// A container is asked about again only if the engine has gone away, and taken the streams with it.
    fn ask_if_due(&mut self) {
        if !self.has_question() || Instant::now() < self.ask_at {
            return;
        }
        (self.ask_at, self.pause) = (Instant::now() + self.pause, (self.pause * 2).min(LONGEST_PAUSE));
        let question = match &self.remote.target {
            Target::Container(id) => Call::ask(&self.remote.socket, "POST", &format!("/containers/{id}/wait")),
            Target::Command(id) => Call::ask(&self.remote.socket, "GET", &format!("/exec/{id}/json")),
        };
        self.asking = question.ok();
        if matches!(self.remote.target, Target::Container(_)) && self.process.is_some() && self.streams.is_closed() {
            self.attaching = connect(&self.remote, self.is_terminal, self.is_terminal).ok();
        }
    }
}

fn connect(Remote { socket, target, .. }: &Remote, has_input: bool, is_terminal: bool) -> io::Result<Call> {
    match target {
        Target::Container(id) => {
            Call::upgrade(socket, &format!("/containers/{id}/attach?stream=1&stdout=1&stderr=1&stdin={has_input}"), "")
        }
        Target::Command(id) => {
            Call::upgrade(socket, &format!("/exec/{id}/start"), &format!(r#"{{"Tty":{is_terminal}}}"#))
        }
    }
}

fn has_ended(process: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

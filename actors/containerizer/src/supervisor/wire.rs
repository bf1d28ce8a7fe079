//! What agent and supervisor say to each other, each message behind a big-endian `u32` length.
//!
//! Supervisors outlive an upgrade of the agent, so a later agent must still speak every [`VERSION`].

use std::io::{self, Read, Write};
use std::time::Duration;

use process::encoding;
use protocol::ContainerId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Folders;
use crate::host::{Papers, Program};

pub const VERSION: u32 = 2;
/// More than the kernel lets a program's arguments and environment be.
pub const MAX_MESSAGE: usize = 8 << 20;
/// An agent that stops in the middle of a message must not stop its supervisors.
pub const AGENT_TIMEOUT: Duration = Duration::from_secs(10);

/// The first message to a supervisor that has no container.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub id: ContainerId,
    pub folders: Folders,
    pub program: Program,
    pub descriptor_limit: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Exec,
    Terminate {
        grace: Duration,
    },
    Kill,
    /// The exit status has been stored. The supervisor leaves, once the container is empty.
    Release,
    /// For the first process. Since version 2.
    Signal(i32),
    /// Answered with the container's `Heritage`, in place of a [`Status`]. Since version 2.
    Describe,
    /// In place of `Exec`, for a supervisor that was given a `Remote`: the engine has started this process.
    Adopt(u32),
    /// In place of `Release`, from the agent that started it: the supervisor stays, for another [`Assignment`].
    Vacate,
}

/// The first message at the door, which is where clients attach. It is answered with whether there is room.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Visit {
    /// The supervisor sends each `Output`, and `None` after the last.
    Reader,
    /// The supervisor is sent each `Input`, and hangs up when it has delivered the last.
    Writer,
}

/// All that the supervisor knows. It is sent on each change and to each new agent, and is the exit file's content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    /// Of the first process.
    pub pid: Option<u32>,
    pub has_started: bool,
    /// As `waitpid` gives it.
    pub exit: Option<i32>,
    /// No process is left, and nothing more will change.
    pub is_empty: bool,
    /// Why there never was a process.
    pub failure: Option<String>,
    #[serde(default)]
    pub id: ContainerId,
    #[serde(default)]
    pub papers: Option<Box<Papers>>,
    /// Clients can attach.
    #[serde(default)]
    pub has_door: bool,
    /// The answer to `Vacate`: nothing of the container is left.
    #[serde(default)]
    pub is_vacant: bool,
}

pub fn write(socket: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let bytes = encoding::encode(message);
    let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    socket.write_all(&[&length.to_be_bytes(), bytes.as_slice()].concat())
}

pub fn read<T: DeserializeOwned>(socket: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; MAX_MESSAGE.min(u32::from_be_bytes(length) as usize)];
    socket.read_exact(&mut bytes)?;
    encoding::decode(&bytes).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_status_of_version_1_is_understood() {
        let released = b"\x86\xa7version\x01\xa3pid\x07\xabhas_started\xc3\xa4exit\x09\xa8is_empty\xc3\xa7failure\xc0";
        let expected =
            Status { version: 1, pid: Some(7), has_started: true, exit: Some(9), is_empty: true, ..Status::default() };
        assert_eq!(encoding::decode::<Status>(released).unwrap(), expected);
    }
}

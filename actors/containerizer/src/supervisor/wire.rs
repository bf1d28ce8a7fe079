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
use crate::host::Program;

pub const VERSION: u32 = 1;
/// More than the kernel lets a program's arguments and environment be.
pub const MAX_MESSAGE: usize = 8 << 20;

/// The first message, on the supervisor's standard input.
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
}

/// All that the supervisor knows. It is sent on each change and to each new agent, and is the exit file's content.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
}

pub fn write(socket: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let bytes = encoding::encode(message);
    let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    socket.write_all(&[&length.to_be_bytes(), bytes.as_slice()].concat())
}

pub fn read<T: DeserializeOwned>(socket: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut bytes = Vec::new();
    socket.take(u64::from(u32::from_be_bytes(length)).min(MAX_MESSAGE as u64)).read_to_end(&mut bytes)?;
    encoding::decode(&bytes).map_err(io::Error::other)
}

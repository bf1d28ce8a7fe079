//! The names of processes.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

const LONGEST_NAME: usize = 255;

pub const MASTER: &str = "master";
pub const AGENT: &str = "slave(1)";

/// `name@ip:port`. Several processes may share an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Upid {
    pub name: String,
    pub address: SocketAddr,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a pid must be name@ip:port, with the address of one host")]
pub struct PidError;

impl Upid {
    pub fn new(name: impl Into<String>, address: SocketAddr) -> Self {
        Self { name: name.into(), address }
    }
}

impl FromStr for Upid {
    type Err = PidError;

    fn from_str(text: &str) -> Result<Self, PidError> {
        let (name, address) = text.split_once('@').ok_or(PidError)?;
        let address: SocketAddr = address.parse().map_err(|_| PidError)?;
        // The name goes into the path and the headers of what we send.
        let is_name = (1..=LONGEST_NAME).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_graphic() && !b"/?#%".contains(&byte));
        let is_host = address.port() != 0 && !address.ip().is_unspecified() && !address.ip().is_multicast();
        (is_name && is_host).then(|| Self::new(name, address)).ok_or(PidError)
    }
}

impl fmt::Display for Upid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_is_a_plain_name_at_one_host() {
        for good in ["executor(1)@127.0.0.1:1", "scheduler-7c@[::1]:5050"] {
            assert_eq!(good.parse::<Upid>().unwrap().to_string(), good);
        }
        let names = ["", "a b", "a/b", "a\r\nHost: x", &"a".repeat(256)].map(|name| format!("{name}@127.0.0.1:1"));
        let addresses = ["", "127.0.0.1", "127.0.0.1:0", "0.0.0.0:1", "host:1"].map(|address| format!("a@{address}"));
        for bad in names.iter().chain(&addresses) {
            assert_eq!(bad.parse::<Upid>(), Err(PidError), "{bad}");
        }
    }
}

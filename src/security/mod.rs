//! Who is on the other end: credentials, executors' tokens and TLS. What they may do is the authorizer's business.

mod credentials;
mod flags;
mod gate;
pub mod tls;
mod tokens;

pub use credentials::{Credential, Credentials};
pub use flags::{AgentSecurityFlags, MasterSecurityFlags};
pub use gate::{Gate, Realm};

/// Why a file of secrets cannot be used. It never quotes the content.
#[derive(Debug, thiserror::Error)]
pub enum SecretFileError {
    #[error("cannot read {0}: {1}")]
    Unreadable(std::path::PathBuf, std::io::Error),
    #[error("{0}: {1}")]
    Malformed(std::path::PathBuf, protocol::wire::WireError),
    #[error("{0}: {1}")]
    Unsound(std::path::PathBuf, String),
}

//! Containers: launching them stage by stage, and destroying them so that no cleanup result is lost.
//!
//! This crate is internal to mesolith.

mod actor;
mod container;
mod control;
mod destroy;
pub mod docker;
pub mod host;
mod launch;
mod leaks;
pub mod messages;
mod nesting;
mod networks;
pub mod premises;
mod program;
mod recovery;
mod report;
pub mod supervisor;

use std::time::Duration;

pub use actor::{Containerizer, Parts};
pub use launch::LaunchError;
pub use leaks::{Leak, Ledger};
pub use premises::nested_sandbox;
pub use report::{Outcome, Report, Stage, Step, Termination};

#[derive(Clone, Debug)]
pub struct Config {
    /// How long any one step of a destroy or a recovery may take.
    pub step_timeout: Duration,
    /// Whether the user that a command names counts.
    pub switch_user: bool,
    pub rotation: Option<host::Rotation>,
    /// Whether the agent may come back. If not, standalone containers end with it.
    pub is_restartable: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self { step_timeout: Duration::from_secs(60), switch_user: true, rotation: None, is_restartable: true }
    }
}

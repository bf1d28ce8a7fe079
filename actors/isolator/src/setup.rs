//! What a launch must do to a container's first process. It is plain data, which the isolators fill in one by one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The default changes nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    /// They count for more than the agent's variables, and for less than the task's own.
    pub environment: BTreeMap<String, String>,
}

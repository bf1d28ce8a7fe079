//! The limit on open descriptors: high for the daemons, and for tasks as it was before.

use std::sync::OnceLock;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

static INHERITED: OnceLock<u64> = OnceLock::new();

/// A master has a connection for each agent, and an agent one for each container.
pub fn raise_descriptor_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        INHERITED.get_or_init(|| soft);
        // If it cannot be raised, the old limit merely stays.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}

/// What the limit was before it was raised. Programs that use `select` rely on its being low.
pub fn inherited() -> Option<u64> {
    INHERITED.get().copied()
}

pub fn restore(soft: u64) -> nix::Result<()> {
    getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft.min(hard), hard))
}

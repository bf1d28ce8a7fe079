//! Telling systemd that a daemon has started.

use sd_notify::NotifyState;

/// For when the daemon serves its port. It does not wait to be elected or registered, which may take any time.
pub fn announce_readiness() {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!("cannot tell the service manager at NOTIFY_SOCKET that this daemon is ready: {error}");
    }
}

//! What the process gives up before it runs the command.

use std::io;

use rustix::io::Errno;
use rustix::process::setrlimit;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::error::cannot;
use crate::posix::rlimits;
use crate::setup::{Capabilities, Rlimit};
use crate::{Result, Setup, sys};

/// Sets the rlimits, becomes the task's user and keeps only the capabilities that the task is to have.
pub fn restrict(setup: &Setup, switch_user: impl FnOnce() -> io::Result<()>) -> Result<()> {
    setup.rlimits.iter().try_for_each(set_rlimit)?;
    // The filters come last so that they need allow nothing of ours, and installing them takes either this capability
    // or `no_new_privs`. `exec` works the capabilities out anew, and this one is then gone.
    let needs_admin = !setup.seccomp.is_empty() && !setup.no_new_privileges;
    let for_seccomp = if needs_admin { CapabilitySet::SYS_ADMIN } else { CapabilitySet::empty() };
    let is_chosen = needs_admin || setup.capabilities.is_some();
    if let Some(Capabilities { bounding, .. }) = setup.capabilities {
        bound(CapabilitySet::from_bits_retain(bounding)).map_err(cannot("set the bounding capabilities"))?;
    }
    if is_chosen {
        thread::set_keep_capabilities(true).map_err(cannot("keep capabilities"))?;
    }
    switch_user().map_err(cannot("become the task's user"))?;
    if is_chosen {
        grant(setup.capabilities.and_then(|sets| sets.effective), for_seccomp)
            .map_err(cannot("set the capabilities"))?;
    }
    if setup.no_new_privileges {
        thread::set_no_new_privs(true).map_err(cannot("set no_new_privs"))?;
    }
    Ok(())
}

/// Installs the seccomp filters.
pub fn seal(setup: &Setup) -> Result<()> {
    setup
        .seccomp
        .iter()
        .try_for_each(|filter| sys::install_seccomp(filter))
        .map_err(cannot("install the seccomp filter"))
}

fn set_rlimit(Rlimit { kind, bounds }: &Rlimit) -> Result<()> {
    let (name, resource) = rlimits::resource(*kind)?;
    let (current, maximum) = bounds.unzip();
    setrlimit(resource, rustix::process::Rlimit { current, maximum }).map_err(cannot(&format!("set {name}")))
}

fn each(set: CapabilitySet) -> impl Iterator<Item = CapabilitySet> {
    (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(move |one| set.contains(*one))
}

/// Goes by number, so that capabilities that are newer than this program are dropped too.
fn bound(kept: CapabilitySet) -> io::Result<()> {
    for capability in each(CapabilitySet::from_bits_retain(!kept.bits())) {
        match thread::remove_capability_from_bounding_set(capability) {
            // Past the last one that the kernel has.
            Err(Errno::INVAL) => break,
            removed => removed?,
        }
    }
    Ok(())
}

/// Ambient capabilities are those that a user other than root keeps across `exec`.
fn grant(effective: Option<u64>, for_now: CapabilitySet) -> io::Result<()> {
    let lasting = CapabilitySet::from_bits_retain(effective.unwrap_or_default());
    let is_plain_root = effective.is_none() && rustix::process::geteuid().is_root();
    let natural = if is_plain_root { thread::capabilities(None)?.permitted } else { CapabilitySet::empty() };
    hold(lasting | natural | for_now, lasting)?;
    Ok(each(lasting).try_for_each(|capability| thread::configure_capability_in_ambient_set(capability, true))?)
}

pub fn hold(now: CapabilitySet, inheritable: CapabilitySet) -> io::Result<()> {
    Ok(thread::set_capabilities(None, CapabilitySets { effective: now, permitted: now, inheritable })?)
}

//! The memory that requests may hold between them, so that no number of large or slow ones can exhaust it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const MIB: usize = 1 << 20;
/// A request of up to so many bytes is taken while all together hold less than so many. Small ones thus get through a
/// flood of large ones, and the smallest are bounded by the number of connections alone.
const TIERS: [(usize, usize); 3] = [(32 << 10, usize::MAX), (MIB, 400 * MIB), (usize::MAX, 336 * MIB)];

static HELD: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, thiserror::Error)]
#[error("too many large requests are under way; try again")]
pub struct Exhausted;

/// One request's part, given back when it is dropped.
#[derive(Default)]
pub struct Allowance(usize);

impl Allowance {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.0 += bytes;
        let held = HELD.fetch_add(bytes, Relaxed) + bytes;
        TIERS.iter().any(|&(each, all)| self.0 <= each && held <= all).then_some(()).ok_or(Exhausted)
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        HELD.fetch_sub(self.0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_requests_get_past_large_ones() {
        let mut large = Allowance::default();
        large.grow(330 * MIB).unwrap();
        assert!(Allowance::default().grow(10 * MIB).is_err());
        let medium: Vec<_> = (0..71).map(|_| Allowance::default()).map(|mut it| (it.grow(MIB).is_ok(), it)).collect();
        // The 70th fits only while no other test has a request under way.
        assert!(medium[..69].iter().all(|(is_taken, _)| *is_taken) && !medium[70].0);
        assert!(Allowance::default().grow(1000).is_ok());
        drop((large, medium));
        assert!(Allowance::default().grow(300 * MIB).is_ok());
    }
}

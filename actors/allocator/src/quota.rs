//! The running figures that make guarantees and limits cheap to enforce.

use protocol::quota::Quota;
use protocol::{Quantities, Scalar};

/// Where a subtree of roles stands against its quota.
#[derive(Debug, Default)]
pub(crate) struct Account {
    pub quota: Quota,
    /// Its reservations, used or not, and the unreserved resources that it uses or has on offer.
    pub consumed: Quantities,
    /// What must be kept free for it: the rest of its guarantee, or of its children's if that is more.
    pub unmet: Quantities,
    /// The sum of its children's `unmet`.
    pub unmet_below: Quantities,
}

impl Account {
    /// What `unmet` should be now.
    pub fn reckon_unmet(&self) -> Quantities {
        let mut unmet = self.quota.guarantees.clone();
        unmet -= &self.consumed;
        unmet -= &self.unmet_below;
        unmet += &self.unmet_below;
        unmet
    }

    /// Whether part of its guarantee is promised to none of its children, so that any of them may claim it.
    pub fn has_unclaimed_guarantee(&self) -> bool {
        self.unmet != self.unmet_below
    }

    pub fn below_limit(&self, name: &str) -> Option<Scalar> {
        self.quota.limits.get(name).map(|limit| *limit - self.consumed.get(name))
    }
}

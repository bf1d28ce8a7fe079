//! Amounts with three exact decimals.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use super::ResourceError;

/// A number of thousandths. It is never negative: subtraction stops at zero.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scalar(u64);

impl Scalar {
    pub const ZERO: Self = Self(0);
    /// The largest amount that is read. Up to here a double holds every thousandth, and no cluster's sum overflows.
    const LARGEST: f64 = 1e12;

    pub const fn from_thousandths(thousandths: u64) -> Self {
        Self(thousandths)
    }

    pub const fn whole(units: u64) -> Self {
        Self(units.saturating_mul(1000))
    }

    pub const fn thousandths(self) -> u64 {
        self.0
    }

    pub fn to_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub const fn is_whole(self) -> bool {
        self.0.is_multiple_of(1000)
    }
}

impl TryFrom<f64> for Scalar {
    type Error = ResourceError;

    /// Rounds to the nearest thousandth.
    #[expect(clippy::cast_possible_truncation, reason = "the range is checked")]
    fn try_from(amount: f64) -> Result<Self, ResourceError> {
        let in_range = (0.0..=Self::LARGEST).contains(&amount);
        in_range.then(|| Self((amount * 1000.0).round() as u64)).ok_or(ResourceError::Amount(amount))
    }
}

impl Add for Scalar {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Scalar {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Scalar {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Scalar {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Scalar {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_f64().fmt(f)
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! Scalar amounts by name alone, which is all that shares and thresholds look at.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{AddAssign, SubAssign};

use arcstr::ArcStr;

use super::{COMMON, Scalar, common_place};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Quantities {
    common: [Scalar; COMMON.len()],
    /// Holds no zeros.
    rest: BTreeMap<ArcStr, Scalar>,
}

impl Quantities {
    pub(super) fn of_common(common: [Scalar; COMMON.len()]) -> Self {
        Self { common, rest: BTreeMap::new() }
    }

    pub(super) fn add_one(&mut self, name: &ArcStr, amount: Scalar) {
        match common_place(name) {
            Some(place) => self.common[place] += amount,
            None if amount.is_zero() => {}
            None => *self.rest.entry(name.clone()).or_default() += amount,
        }
    }

    pub fn get(&self, name: &str) -> Scalar {
        common_place(name).map_or_else(|| self.rest.get(name).copied().unwrap_or_default(), |place| self.common[place])
    }

    /// Those that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Scalar)> {
        let common = COMMON.into_iter().zip(self.common).filter(|(_, amount)| !amount.is_zero());
        common.chain(self.rest.iter().map(|(name, amount)| (name.as_str(), *amount)))
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.common.iter().zip(&other.common).all(|(own, wanted)| own >= wanted)
            && other.rest.iter().all(|(name, wanted)| self.get(name) >= *wanted)
    }

    /// The largest fraction of any one resource of `total` that this is.
    pub fn dominant_share(&self, total: &Self) -> f64 {
        let common = self.common.into_iter().zip(total.common);
        common
            .chain(self.rest.iter().map(|(name, amount)| (*amount, total.get(name))))
            .filter(|(_, total)| !total.is_zero())
            .map(|(amount, total)| amount.thousandths() as f64 / total.thousandths() as f64)
            .fold(0.0, f64::max)
    }
}

impl AddAssign<&Self> for Quantities {
    fn add_assign(&mut self, other: &Self) {
        self.common.iter_mut().zip(other.common).for_each(|(own, other)| *own += other);
        other.rest.iter().for_each(|(name, amount)| self.add_one(name, *amount));
    }
}

impl SubAssign<&Self> for Quantities {
    fn sub_assign(&mut self, other: &Self) {
        self.common.iter_mut().zip(other.common).for_each(|(own, other)| *own -= other);
        self.rest.retain(|name, own| {
            *own -= other.get(name);
            !own.is_zero()
        });
    }
}

impl std::iter::Sum for Quantities {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += &part);
        sum
    }
}

impl<'a> FromIterator<(&'a str, Scalar)> for Quantities {
    fn from_iter<I: IntoIterator<Item = (&'a str, Scalar)>>(amounts: I) -> Self {
        let mut quantities = Self::default();
        amounts.into_iter().for_each(|(name, amount)| quantities.add_one(&name.into(), amount));
        quantities
    }
}

impl fmt::Display for Quantities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amounts: Vec<_> = self.iter().map(|(name, amount)| format!("{name}:{amount}")).collect();
        f.pad(&if amounts.is_empty() { "nothing".to_owned() } else { amounts.join("; ") })
    }
}

impl fmt::Debug for Quantities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

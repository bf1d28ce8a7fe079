//! Sets of integers, such as ports, kept as intervals.

use std::fmt;
use std::str::FromStr;

use super::ResourceError;
use crate::v1;

/// Closed intervals, in order, that neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    /// Takes intervals in any order, but none may be inverted or overlap another.
    pub fn new(intervals: impl IntoIterator<Item = (u64, u64)>) -> Result<Self, ResourceError> {
        let mut intervals: Vec<_> = intervals.into_iter().collect();
        intervals.sort_unstable();
        if let Some(&(begin, end)) = intervals.iter().find(|(begin, end)| begin > end) {
            return Err(ResourceError::InvertedRange(begin, end));
        }
        if let Some(pair) = intervals.windows(2).find(|pair| pair[1].0 <= pair[0].1) {
            return Err(ResourceError::OverlappingRanges(pair[1].0));
        }
        Ok(Self::coalesced(intervals))
    }

    fn coalesced(mut sorted: Vec<(u64, u64)>) -> Self {
        sorted.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(sorted)
    }

    pub fn intervals(&self) -> &[(u64, u64)] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.0.iter().fold(0, |count: u64, (begin, end)| count.saturating_add(end - begin).saturating_add(1))
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.0.iter().all(|&(begin, end)| {
            let candidate = self.0.partition_point(|own| own.1 < begin);
            self.0.get(candidate).is_some_and(|own| own.0 <= begin && end <= own.1)
        })
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        let mut all = [self.0.as_slice(), &other.0].concat();
        // The stable sort merges two sorted runs in linear time.
        all.sort();
        Self::coalesced(all)
    }

    #[must_use]
    pub fn without(&self, holes: &Self) -> Self {
        let mut left = Vec::with_capacity(self.0.len() + 1);
        for &(begin, end) in &self.0 {
            let first = holes.0.partition_point(|hole| hole.1 < begin);
            let mut from = Some(begin);
            for hole in holes.0[first..].iter().take_while(|hole| hole.0 <= end) {
                left.extend(from.filter(|from| *from < hole.0).map(|from| (from, hole.0 - 1)));
                from = hole.1.checked_add(1);
            }
            left.extend(from.filter(|from| *from <= end).map(|from| (from, end)));
        }
        Self(left)
    }

    pub fn to_wire(&self) -> v1::value::Ranges {
        v1::value::Ranges { range: self.0.iter().map(|&(begin, end)| v1::value::Range { begin, end }).collect() }
    }
}

impl FromStr for Ranges {
    type Err = ResourceError;

    /// Reads `[1-4, 8-9]`. In text, as in Mesos, intervals may overlap.
    fn from_str(text: &str) -> Result<Self, ResourceError> {
        let malformed = || ResourceError::MalformedRanges(text.to_owned());
        let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).ok_or_else(malformed)?;
        inner.split(',').map(str::trim).filter(|part| !part.is_empty()).try_fold(Self::default(), |all, part| {
            let (begin, end) = part.split_once('-').ok_or_else(malformed)?;
            let bound = |bound: &str| bound.trim().parse().map_err(|_| malformed());
            Ok(all.union(&Self::new([(bound(begin)?, bound(end)?)])?))
        })
    }
}

impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let intervals: Vec<_> = self.0.iter().map(|(begin, end)| format!("{begin}-{end}")).collect();
        write!(f, "[{}]", intervals.join(", "))
    }
}

//! Resources and their algebra.

mod kind;
mod quantities;
mod ranges;
mod resource;
mod scalar;
mod stored;
mod text;
mod wire;

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::sync::{Arc, LazyLock};

pub use kind::{Aside, Disk, Kind, Labels, Reservation, Source, SourceType};
pub use quantities::Quantities;
pub use ranges::Ranges;
pub use resource::{Resource, Value};
pub use scalar::Scalar;
pub use text::parse_list;
pub use wire::Format;

use crate::wire::WireError;
use crate::{Role, RoleError};

/// The scalars that nearly every task and agent has.
const COMMON: [&str; 4] = ["cpus", "mem", "disk", "gpus"];
static COMMON_KINDS: LazyLock<[Arc<Kind>; 4]> = LazyLock::new(|| COMMON.map(|name| Arc::new(Kind::named(name))));

fn common_place(name: &str) -> Option<usize> {
    COMMON.iter().position(|common| *common == name)
}

#[derive(Debug, thiserror::Error)]
pub enum ResourceError {
    #[error("{0} is not an amount from 0 to 1e12")]
    Amount(f64),
    #[error("the range {0}-{1} ends before it begins")]
    InvertedRange(u64, u64),
    #[error("two ranges overlap at {0}")]
    OverlappingRanges(u64),
    #[error("{0:?} is not of the form [1-4, 8-9]")]
    MalformedRanges(String),
    #[error("{0:?} is not of the form name:amount, name:[1-4] or name:{{a,b}}, with an optional (role) after the name")]
    MalformedText(String),
    #[error("{0}")]
    Rule(&'static str),
    #[error(transparent)]
    Role(#[from] RoleError),
    #[error(transparent)]
    Json(#[from] WireError),
    #[error("resource {0:?}: {1}")]
    In(String, Box<ResourceError>),
}

/// A multiset of resources, with no empty entries. Equal sets are equal values.
///
/// Unreserved cpus, mem, disk and gpus lie inline, so most arithmetic is four additions. All else is shared between
/// clones until one of them changes it. Which role resources are allocated to is kept beside them, not in them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Resources {
    common: [Scalar; COMMON.len()],
    /// Sorted by [`Resource::order`], and `None` rather than empty.
    rest: Option<Arc<Vec<Resource>>>,
}

impl Resources {
    /// An unreserved scalar.
    pub fn scalar(name: &str, amount: Scalar) -> Self {
        let mut resources = Self::default();
        match common_place(name) {
            Some(place) => resources.common[place] = amount,
            None => resources += &Resource::new(Kind::named(name), Value::Scalar(amount)),
        }
        resources
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_none() && self.common.iter().all(|amount| amount.is_zero())
    }

    /// Whether there is nothing but unreserved cpus, mem, disk and gpus.
    pub fn has_only_common_scalars(&self) -> bool {
        self.rest.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = Resource> + '_ {
        let common = COMMON_KINDS.iter().zip(self.common).filter(|(_, amount)| !amount.is_zero());
        common
            .map(|(kind, amount)| Resource { kind: kind.clone(), value: Value::Scalar(amount) })
            .chain(self.rest().iter().cloned())
    }

    pub fn contains(&self, other: &Self) -> bool {
        let holds = |wanted: &Resource| self.find(wanted).is_ok_and(|at| self.rest()[at].value.contains(&wanted.value));
        self.common.iter().zip(&other.common).all(|(own, wanted)| own >= wanted)
            && (self.shares_rest_with(other) || other.rest().iter().all(holds))
    }

    /// Those whose kind `keep` accepts.
    #[must_use]
    pub fn filter(&self, keep: impl Fn(&Kind) -> bool) -> Self {
        let common = std::array::from_fn(|at| if keep(&COMMON_KINDS[at]) { self.common[at] } else { Scalar::ZERO });
        if self.rest().iter().all(|resource| keep(&resource.kind)) {
            return Self { common, rest: self.rest.clone() };
        }
        let rest: Vec<_> = self.rest().iter().filter(|resource| keep(&resource.kind)).cloned().collect();
        Self { common, rest: (!rest.is_empty()).then(|| Arc::new(rest)) }
    }

    /// What is unreserved, or reserved for `role` or an ancestor of it.
    #[must_use]
    pub fn allocatable_to(&self, role: &Role) -> Self {
        self.filter(|kind| kind.is_allocatable_to(role))
    }

    /// The sum of the scalars of this name, whoever they are reserved for.
    pub fn amount(&self, name: &str) -> Scalar {
        let others = self.rest().iter().filter(|resource| resource.kind.name == name).filter_map(Resource::amount);
        common_place(name).map(|place| self.common[place]).into_iter().chain(others).sum()
    }

    /// The scalars, by name alone.
    pub fn quantities(&self) -> Quantities {
        let mut quantities = Quantities::of_common(self.common);
        for resource in self.rest() {
            if let Some(amount) = resource.amount() {
                quantities.add_one(&resource.kind.name, amount);
            }
        }
        quantities
    }

    /// Cuts the scalars down to `allowance`, which is `None` for a name that has no bound. What is indivisible is
    /// kept if it fits, and left out if it does not.
    #[must_use]
    pub fn cut_to(&self, mut allowance: impl FnMut(&str) -> Option<Scalar>) -> Self {
        let mut kept = Self::default();
        for mut resource in self.iter() {
            let bound = resource.amount().and_then(|amount| Some((amount, allowance(&resource.kind.name)?)));
            if let Some((amount, bound)) = bound {
                let room = bound - kept.amount(&resource.kind.name);
                match &mut resource.value {
                    Value::Scalar(cut) => *cut = amount.min(room),
                    _ if amount > room => continue,
                    _ => {}
                }
            }
            kept += &resource;
        }
        kept
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.clone() - &(self.clone() - other)
    }

    /// The same amounts, of the kinds that `change` makes of theirs.
    #[must_use]
    pub fn map_kinds(&self, change: impl Fn(Kind) -> Kind) -> Self {
        self.iter().map(|resource| Resource::new(change(resource.kind().clone()), resource.value)).collect()
    }

    /// Whether `test` accepts the kind of any of them.
    pub fn any(&self, test: impl Fn(&Kind) -> bool) -> bool {
        COMMON_KINDS.iter().zip(self.common).any(|(kind, amount)| !amount.is_zero() && test(kind))
            || self.rest().iter().any(|resource| test(&resource.kind))
    }

    fn rest(&self) -> &[Resource] {
        self.rest.as_deref().map_or(&[], Vec::as_slice)
    }

    fn shares_rest_with(&self, other: &Self) -> bool {
        matches!((&self.rest, &other.rest), (Some(own), Some(other)) if Arc::ptr_eq(own, other))
    }

    fn find(&self, like: &Resource) -> Result<usize, usize> {
        self.rest().binary_search_by(|own| own.order(like))
    }

    fn add_uncommon(&mut self, resource: &Resource) {
        let place = self.find(resource);
        let rest = Arc::make_mut(self.rest.get_or_insert_default());
        match place {
            Ok(at) => rest[at].value.add(&resource.value),
            Err(at) => rest.insert(at, resource.clone()),
        }
    }

    fn subtract_uncommon(&mut self, resource: &Resource) {
        let (Ok(at), Some(rest)) = (self.find(resource), &mut self.rest) else { return };
        let rest = Arc::make_mut(rest);
        rest[at].value.subtract(&resource.value);
        if rest[at].is_empty() {
            rest.remove(at);
        }
        self.rest.take_if(|rest| rest.is_empty());
    }
}

impl AddAssign<&Resource> for Resources {
    fn add_assign(&mut self, resource: &Resource) {
        match (common_place(&resource.kind.name), &resource.value) {
            (Some(place), Value::Scalar(amount)) if resource.kind.is_plain() => self.common[place] += *amount,
            _ if resource.is_empty() => {}
            _ => self.add_uncommon(resource),
        }
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.common.iter_mut().zip(other.common).for_each(|(own, other)| *own += other);
        if self.rest.is_none() {
            self.rest.clone_from(&other.rest);
        } else {
            other.rest().iter().for_each(|resource| self.add_uncommon(resource));
        }
    }
}

impl SubAssign<&Self> for Resources {
    /// Takes away as much of `other` as there is.
    fn sub_assign(&mut self, other: &Self) {
        self.common.iter_mut().zip(other.common).for_each(|(own, other)| *own -= other);
        if self.shares_rest_with(other) {
            self.rest = None;
        } else {
            other.rest().iter().for_each(|resource| self.subtract_uncommon(resource));
        }
    }
}

impl Add<&Self> for Resources {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        self += other;
        self
    }
}

impl Sub<&Self> for Resources {
    type Output = Self;

    fn sub(mut self, other: &Self) -> Self {
        self -= other;
        self
    }
}

impl<'a> Sum<&'a Self> for Resources {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

impl FromIterator<Resource> for Resources {
    fn from_iter<I: IntoIterator<Item = Resource>>(resources: I) -> Self {
        let mut sorted: Vec<_> = resources.into_iter().collect();
        // In order, each insertion is at the end, however many a peer sends.
        sorted.sort_by(Resource::order);
        sorted.iter().fold(Self::default(), |mut all, resource| {
            all += resource;
            all
        })
    }
}

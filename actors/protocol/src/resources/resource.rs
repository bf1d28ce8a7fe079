//! One kind of resource and how much there is of it.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::kind::Slot;
use super::{Kind, Ranges, Scalar};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Scalar(Scalar),
    Ranges(Ranges),
    Set(BTreeSet<String>),
    /// Copies of something indivisible. Only a shared volume, or a sum over agents, has more than one.
    Whole {
        size: Scalar,
        copies: u32,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub(super) kind: Arc<Kind>,
    pub(super) value: Value,
}

impl Resource {
    pub fn new(kind: Kind, value: Value) -> Self {
        let value = match value {
            Value::Scalar(size) if kind.is_indivisible() => Value::Whole { size, copies: 1 },
            Value::Whole { size, copies } if !kind.is_indivisible() => Value::Scalar((0..copies).map(|_| size).sum()),
            value => value,
        };
        Self { kind: Arc::new(kind), value }
    }

    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    /// How much there is, if it is a scalar. The copies of a shared volume count once.
    pub fn amount(&self) -> Option<Scalar> {
        match self.value {
            Value::Scalar(amount) => Some(amount),
            Value::Whole { size, .. } if self.kind.shared => Some(size),
            Value::Whole { size, copies } => Some((0..copies).map(|_| size).sum()),
            Value::Ranges(_) | Value::Set(_) => None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        match &self.value {
            Value::Scalar(amount) => amount.is_zero(),
            Value::Ranges(ranges) => ranges.is_empty(),
            Value::Set(items) => items.is_empty(),
            Value::Whole { size, copies } => size.is_zero() || *copies == 0,
        }
    }

    /// `Equal` if the two can be added.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let kinds = if Arc::ptr_eq(&self.kind, &other.kind) { Ordering::Equal } else { self.kind.cmp(&other.kind) };
        kinds.then_with(|| self.slot().cmp(&other.slot()))
    }

    fn slot(&self) -> Slot {
        match self.value {
            Value::Scalar(_) => Slot::Scalar,
            Value::Ranges(_) => Slot::Ranges,
            Value::Set(_) => Slot::Set,
            Value::Whole { size, .. } => Slot::Whole(size),
        }
    }
}

/// These take two values of one slot. A pair of different slots has nothing in common.
impl Value {
    pub(super) fn add(&mut self, other: &Self) {
        match (self, other) {
            (Self::Scalar(own), Self::Scalar(other)) => *own += *other,
            (Self::Ranges(own), Self::Ranges(other)) => *own = own.union(other),
            (Self::Set(own), Self::Set(other)) => own.extend(other.iter().cloned()),
            (Self::Whole { copies: own, .. }, Self::Whole { copies, .. }) => *own = own.saturating_add(*copies),
            _ => {}
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        match (self, other) {
            (Self::Scalar(own), Self::Scalar(other)) => *own -= *other,
            (Self::Ranges(own), Self::Ranges(other)) => *own = own.without(other),
            (Self::Set(own), Self::Set(other)) => own.retain(|item| !other.contains(item)),
            (Self::Whole { copies: own, .. }, Self::Whole { copies, .. }) => *own = own.saturating_sub(*copies),
            _ => {}
        }
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Scalar(own), Self::Scalar(other)) => own >= other,
            (Self::Ranges(own), Self::Ranges(other)) => own.contains(other),
            (Self::Set(own), Self::Set(other)) => own.is_superset(other),
            (Self::Whole { copies: own, .. }, Self::Whole { copies, .. }) => own >= copies,
            _ => false,
        }
    }
}

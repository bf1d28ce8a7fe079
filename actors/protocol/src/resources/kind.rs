//! What makes two resources interchangeable: everything about them but their amount.

use std::cmp::Ordering;

use arcstr::ArcStr;

use super::Scalar;
use crate::ids::ResourceProviderId;
pub use crate::v1::resource::disk_info::source::Type as SourceType;
use crate::{Role, v1};

/// Keys and values, sorted, because their order means nothing.
pub type Labels = Vec<(String, Option<String>)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub name: ArcStr,
    /// Each refines the one before, for a role further down the tree.
    pub reservations: Vec<Reservation>,
    pub disk: Option<Box<Disk>>,
    pub provider: Option<ResourceProviderId>,
    pub revocable: bool,
    pub shared: bool,
}

impl Kind {
    pub fn named(name: impl Into<ArcStr>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn is_reserved(&self) -> bool {
        !self.reservations.is_empty()
    }

    pub fn reserved_for(&self) -> Option<&Role> {
        self.reservations.last().map(|reservation| &reservation.role)
    }

    /// A reservation can be used by its role and all below it.
    pub fn is_allocatable_to(&self, role: &Role) -> bool {
        self.reserved_for().is_none_or(|owner| role.is_within(owner))
    }

    pub fn is_plain(&self) -> bool {
        self.reservations.is_empty() && self.disk.is_none() && self.provider.is_none() && !self.revocable
    }

    pub fn is_persistent_volume(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| disk.persistence_id.is_some())
    }

    pub fn source_type(&self) -> Option<SourceType> {
        Some(self.disk.as_ref()?.source.as_ref()?.kind)
    }

    /// With its last reservation taken off.
    #[must_use]
    pub fn less_reserved(mut self) -> Self {
        self.reservations.pop();
        self
    }

    /// The disk that a volume is made of.
    #[must_use]
    pub fn without_volume(self) -> Self {
        let source = self.disk.and_then(|disk| disk.source);
        Self {
            disk: source.map(|source| Box::new(Disk { source: Some(source), ..Disk::default() })),
            shared: false,
            ..self
        }
    }

    /// Volumes and whole devices can be neither cut nor joined.
    pub fn is_indivisible(&self) -> bool {
        let is_device = |source: &Source| match source.kind {
            SourceType::Mount | SourceType::Block => true,
            SourceType::Raw => source.id.is_some(),
            SourceType::Path | SourceType::Unknown => false,
        };
        self.is_persistent_volume() || self.disk.as_ref().and_then(|disk| disk.source.as_ref()).is_some_and(is_device)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reservation {
    pub role: Role,
    /// Made by an operation, rather than by the agent's `--resources`.
    pub dynamic: bool,
    pub principal: Option<String>,
    pub labels: Option<Labels>,
}

impl Reservation {
    pub fn fixed(role: Role) -> Self {
        Self { role, dynamic: false, principal: None, labels: None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disk {
    pub source: Option<Source>,
    pub persistence_id: Option<String>,
    pub creator: Aside<Option<String>>,
    /// Where a task sees the volume. Each task may choose anew.
    pub volume: Aside<Option<v1::Volume>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub kind: SourceType,
    pub root: Option<String>,
    pub vendor: Option<String>,
    pub id: Option<String>,
    pub metadata: Option<Labels>,
    pub profile: Option<String>,
}

/// Something that a resource carries, but that does not tell it from another.
#[derive(Clone, Debug, Default)]
pub struct Aside<T>(pub T);

impl<T> PartialEq for Aside<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Aside<T> {}

impl<T> PartialOrd for Aside<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Aside<T> {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

/// Orders the values that may stand under one [`Kind`]: two are the same slot only if they can be added.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Slot {
    Scalar,
    Ranges,
    Set,
    Whole(Scalar),
}

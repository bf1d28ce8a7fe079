//! Which rules an operation on resources comes under, and with what objects.

use super::{Action, Approver};
use crate::operation::{Conversion, Operation};
use crate::resources::{Kind, Reservation, SourceType};
use crate::v1::offer::operation::Type;
use crate::{Resources, Role, v1};

fn all(resources: &Resources, test: impl Fn(&Kind) -> bool) -> bool {
    !resources.any(|kind| !test(kind))
}

impl Approver {
    /// `conversion` is what the operation has been found to do.
    pub fn may_convert(&self, operation: &v1::offer::Operation, conversion: &Conversion) -> bool {
        let Conversion { consumed, converted } = conversion;
        match operation.r#type() {
            Type::Reserve if operation.reserve.as_ref().is_some_and(|reserve| !reserve.source.is_empty()) => {
                self.may_move(conversion)
            }
            Type::Reserve => self.may_in_roles_of(Action::Reserve, converted),
            Type::Unreserve => all(consumed, |kind| kind.reservations.last().is_some_and(|last| self.may_undo(last))),
            Type::Create => self.may_in_roles_of(Action::CreateVolume, converted),
            Type::Destroy => all(consumed, |kind| {
                let creator = kind.disk.as_ref().and_then(|disk| disk.creator.0.as_deref());
                self.may_on(Action::DestroyVolume, creator.unwrap_or_default())
            }),
            Type::GrowVolume | Type::ShrinkVolume => self.may_in_roles_of(Action::ResizeVolume, consumed),
            Type::CreateDisk => match operation.create_disk.as_ref().map(|create| create.target_type()) {
                Some(SourceType::Block) => self.may_in_roles_of(Action::CreateBlockDisk, consumed),
                _ => self.may_in_roles_of(Action::CreateMountDisk, consumed),
            },
            Type::DestroyDisk => match consumed.iter().next().and_then(|disk| disk.kind().source_type()) {
                Some(SourceType::Block) => self.may_in_roles_of(Action::DestroyBlockDisk, consumed),
                Some(SourceType::Mount) => self.may_in_roles_of(Action::DestroyMountDisk, consumed),
                _ => self.may_in_roles_of(Action::DestroyRawDisk, consumed),
            },
            Type::Unknown | Type::Launch | Type::LaunchGroup => false,
        }
    }

    /// An agent that brings any reservation needs the right to reserve in the role of each resource, `*` included.
    pub fn may_bring(&self, declared: &Resources) -> bool {
        !declared.any(Kind::is_reserved) || self.may_in_roles_of(Action::Reserve, declared)
    }

    pub fn sees_operation(&self, Operation { conversion, .. }: &Operation) -> bool {
        [&conversion.consumed, &conversion.converted].into_iter().all(|part| all(part, |kind| self.sees_kind(kind)))
    }

    fn may_in_roles_of(&self, action: Action, resources: &Resources) -> bool {
        all(resources, |kind| self.may_on(action, kind.reserved_for().map_or("*", Role::as_str)))
    }

    fn may_undo(&self, reservation: &Reservation) -> bool {
        self.may_on_optional(Action::Unreserve, reservation.principal.as_deref())
    }

    /// Replacing a stack of reservations counts as popping down to what old and new share, and pushing the rest.
    fn may_move(&self, Conversion { consumed, converted }: &Conversion) -> bool {
        let stacks: Vec<_> = consumed.iter().chain(converted.iter()).map(|it| it.kind().reservations.clone()).collect();
        let shared_with_first =
            |stack: &Vec<Reservation>| stack.iter().zip(&stacks[0]).take_while(|(a, b)| a == b).count();
        let shared = stacks.iter().map(shared_with_first).min().unwrap_or(0);
        let each = |resources, test: &dyn Fn(&Reservation) -> bool| {
            all(resources, |kind| kind.reservations[shared..].iter().filter(|each| each.dynamic).all(test))
        };
        each(consumed, &|old| self.may_undo(old))
            && each(converted, &|new| self.may_on(Action::Reserve, new.role.as_str()))
    }
}

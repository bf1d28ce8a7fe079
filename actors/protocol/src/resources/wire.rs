//! Resources to and from the wire, in both of Mesos's formats for reservations.

#![expect(deprecated, reason = "`Resource.role` is the older format")]

use std::collections::BTreeSet;

use super::ResourceError::Rule;
use super::{
    Aside, Disk, Kind, Labels, Ranges, Reservation, Resource, ResourceError, Resources, Source, SourceType, Value,
    common_place,
};
use crate::v1::resource::reservation_info::Type as ReservationType;
use crate::v1::resource::{AllocationInfo, DiskInfo, ReservationInfo, RevocableInfo, SharedInfo, disk_info};
use crate::v1::value::Type;
use crate::{Role, ids, v1};

/// How reservations are written. Either is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `role`, with `reservation` if it is dynamic. It cannot express a refinement.
    Legacy,
    /// The `reservations` stack.
    Stack,
    /// Both, as operators are shown.
    Endpoint,
}

impl Resources {
    pub fn from_wire(resources: &[v1::Resource]) -> Result<Self, ResourceError> {
        let (mut common, mut others) = (Self::default(), Vec::new());
        for wire in resources {
            match (common_place(&wire.name).filter(|_| is_plain(wire)), read_value(wire)) {
                (Some(place), Ok(Value::Scalar(amount))) => common.common[place] += amount,
                _ => others.push(Resource::from_wire(wire)?),
            }
        }
        Ok(common + &others.into_iter().collect())
    }

    /// One entry for each kind and each copy, marked as allocated to a role if one is given.
    pub fn to_wire(&self, format: Format, allocated_to: Option<&Role>) -> Vec<v1::Resource> {
        let common = self.common.iter().filter(|amount| !amount.is_zero());
        let mut list = Vec::with_capacity(common.count() + self.rest().len());
        for resource in self.iter() {
            let copies = if let Value::Whole { copies, .. } = resource.value { copies } else { 1 };
            list.extend((0..copies).map(|_| resource.to_wire(format, allocated_to)));
        }
        list
    }
}

impl Resource {
    pub fn from_wire(wire: &v1::Resource) -> Result<Self, ResourceError> {
        let read = || Ok(Self::new(read_kind(wire)?, read_value(wire)?));
        read().map_err(|error: ResourceError| error.about(&wire.name))
    }

    fn to_wire(&self, format: Format, allocated_to: Option<&Role>) -> v1::Resource {
        let Kind { name, reservations, disk, provider, revocable, shared } = self.kind();
        let mut wire = v1::Resource {
            name: name.to_string(),
            provider_id: provider.clone(),
            allocation_info: allocated_to.map(|role| AllocationInfo { role: Some(role.to_string()) }),
            disk: disk.as_deref().map(|disk| Box::new(write_disk(disk))),
            revocable: revocable.then_some(RevocableInfo {}),
            shared: shared.then_some(SharedInfo {}),
            ..Default::default()
        };
        match &self.value {
            Value::Scalar(amount) | Value::Whole { size: amount, .. } => {
                wire.scalar = Some(v1::value::Scalar { value: amount.to_f64() });
            }
            Value::Ranges(ranges) => (wire.r#type, wire.ranges) = (Type::Ranges.into(), Some(ranges.to_wire())),
            Value::Set(items) => {
                (wire.r#type, wire.set) =
                    (Type::Set.into(), Some(v1::value::Set { item: items.iter().cloned().collect() }));
            }
        }
        let is_refined = reservations.len() > 1;
        if format != Format::Legacy || is_refined {
            wire.reservations = reservations.iter().map(write_reservation).collect();
        }
        if format != Format::Stack && !is_refined {
            wire.role = Some(self.kind.reserved_for().map_or("*", Role::as_str).to_owned());
            let dynamic = reservations.first().filter(|reservation| reservation.dynamic).map(write_reservation);
            wire.reservation = dynamic.map(|info| Box::new(ReservationInfo { r#type: None, role: None, ..info }));
        }
        wire
    }
}

/// Whether its name is all that there is to its kind.
fn is_plain(wire: &v1::Resource) -> bool {
    let v1::Resource { reservations, reservation, disk, provider_id, revocable, shared, .. } = wire;
    matches!((&reservations[..], reservation, disk, provider_id, revocable, shared), ([], None, None, None, None, None))
        && wire.role() == "*"
}

fn read_value(wire: &v1::Resource) -> Result<Value, ResourceError> {
    match (wire.r#type(), &wire.scalar, &wire.ranges, &wire.set) {
        (Type::Scalar, Some(scalar), None, None) if scalar.value > 0.0 && scalar.value < 0.0005 => {
            Err(Rule("its amount is not zero, but is less than the smallest, 0.001"))
        }
        (Type::Scalar, Some(scalar), None, None) => Ok(Value::Scalar(scalar.value.try_into()?)),
        _ if wire.disk.is_some() => Err(Rule("a disk must be a scalar")),
        (Type::Ranges, None, Some(ranges), None) => {
            Ok(Value::Ranges(Ranges::new(ranges.range.iter().map(|range| (range.begin, range.end)))?))
        }
        (Type::Set, None, None, Some(set)) => {
            let items: BTreeSet<_> = set.item.iter().cloned().collect();
            if items.len() == set.item.len() { Ok(Value::Set(items)) } else { Err(Rule("its set has an item twice")) }
        }
        _ => Err(Rule("it must have exactly the one of 'scalar', 'ranges' and 'set' that its 'type' names")),
    }
}

fn read_kind(wire: &v1::Resource) -> Result<Kind, ResourceError> {
    let kind = Kind {
        name: wire.name.as_str().into(),
        reservations: read_reservations(wire)?,
        disk: wire.disk.as_deref().map(read_disk).transpose()?.filter(|disk| *disk != Disk::default()).map(Box::new),
        provider: wire.provider_id.clone(),
        revocable: wire.revocable.is_some(),
        shared: wire.shared.is_some(),
    };
    match () {
        () if kind.name.is_empty() => Err(Rule("its name is empty")),
        () if wire.disk.is_some() && kind.name != "disk" => Err(Rule("only 'disk' may have disk information")),
        () if kind.shared && !kind.is_persistent_volume() => Err(Rule("only a persistent volume can be shared")),
        () => Ok(kind),
    }
}

fn read_reservations(wire: &v1::Resource) -> Result<Vec<Reservation>, ResourceError> {
    let read = |role: &str, dynamic: bool, info: Option<&ReservationInfo>| {
        let role: Role = role.parse()?;
        if role.is_default() {
            return Err(Rule("nothing can be reserved for the role '*'"));
        }
        let (principal, labels) =
            (info.and_then(|info| info.principal.clone()), info.and_then(|info| info.labels.as_ref()));
        Ok(Reservation { role, dynamic, principal, labels: labels.map(read_labels) })
    };
    if wire.reservations.is_empty() {
        return match (wire.role(), wire.reservation.as_deref()) {
            ("*", None) => Ok(Vec::new()),
            (role, info) => Ok(vec![read(role, info.is_some(), info)?]),
        };
    }
    let read_level = |info: &ReservationInfo| match info.r#type() {
        ReservationType::Unknown => Err(Rule("each of its 'reservations' needs a 'type'")),
        kind => read(info.role(), kind == ReservationType::Dynamic, Some(info)),
    };
    let stack: Vec<_> = wire.reservations.iter().map(read_level).collect::<Result<_, _>>()?;
    let refines =
        |pair: &[Reservation]| pair[1].dynamic && pair[1].role != pair[0].role && pair[1].role.is_within(&pair[0].role);
    if !stack.windows(2).all(refines) {
        return Err(Rule("a refined reservation must be dynamic, and for a role below the one before"));
    }
    if wire.role.as_ref().is_some_and(|role| !matches!(stack.as_slice(), [only] if only.role.as_str() == role)) {
        return Err(Rule("its 'role' disagrees with its 'reservations'"));
    }
    Ok(stack)
}

fn write_reservation(reservation: &Reservation) -> ReservationInfo {
    ReservationInfo {
        r#type: Some(if reservation.dynamic { ReservationType::Dynamic } else { ReservationType::Static }.into()),
        role: Some(reservation.role.to_string()),
        principal: reservation.principal.clone(),
        labels: reservation.labels.as_ref().map(write_labels),
    }
}

fn read_disk(wire: &DiskInfo) -> Result<Disk, ResourceError> {
    let persistence_id = wire.persistence.as_ref().map(|persistence| persistence.id.clone());
    if persistence_id.as_deref().is_some_and(|id| ids::validate(id).is_err()) {
        return Err(Rule("its persistence id is not fit to be a file name"));
    }
    let source = wire.source.as_ref().map(|source| Source {
        kind: source.r#type(),
        root: match source.r#type() {
            SourceType::Path => source.path.as_ref().and_then(|path| path.root.clone()),
            _ => source.mount.as_ref().and_then(|mount| mount.root.clone()),
        },
        vendor: source.vendor.clone(),
        id: source.id.clone(),
        metadata: source.metadata.as_ref().map(read_labels),
        profile: source.profile.clone(),
    });
    if source.as_ref().is_some_and(|source| source.kind == SourceType::Unknown) {
        return Err(Rule("its disk source has no known type"));
    }
    let creator = Aside(wire.persistence.as_ref().and_then(|persistence| persistence.principal.clone()));
    Ok(Disk { source, persistence_id, creator, volume: Aside(wire.volume.clone()) })
}

fn write_disk(disk: &Disk) -> DiskInfo {
    DiskInfo {
        persistence: disk
            .persistence_id
            .clone()
            .map(|id| disk_info::Persistence { id, principal: disk.creator.0.clone() }),
        volume: disk.volume.0.clone(),
        source: disk.source.clone().map(|Source { kind, root, vendor, id, metadata, profile }| disk_info::Source {
            r#type: kind.into(),
            path: (kind == SourceType::Path).then(|| disk_info::source::Path { root: root.clone() }),
            mount: (kind == SourceType::Mount).then(|| disk_info::source::Mount { root: root.clone() }),
            vendor,
            id,
            metadata: metadata.as_ref().map(write_labels),
            profile,
        }),
    }
}

fn read_labels(wire: &v1::Labels) -> Labels {
    let mut labels: Labels = wire.labels.iter().map(|label| (label.key.clone(), label.value.clone())).collect();
    labels.sort();
    labels
}

fn write_labels(labels: &Labels) -> v1::Labels {
    v1::Labels { labels: labels.iter().cloned().map(|(key, value)| v1::Label { key, value }).collect() }
}

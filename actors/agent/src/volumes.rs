//! Where persistent volumes lie, and what disks look like as resources. Nothing here touches the host.

use std::io;
use std::path::{Component, Path, PathBuf};

use protocol::ids::ResourceProviderId;
use protocol::operation::Conversion;
use protocol::resources::{Disk, Kind, Reservation, Resource, Source, SourceType, Value};
use protocol::{Resources, Role, Scalar, v1};

use crate::host::{Attachment, VolumeChange};

/// Where Mesos keeps a volume's data. `None` for what is no volume.
pub fn folder_of(work_dir: &Path, kind: &Kind) -> Option<PathBuf> {
    let disk = kind.disk.as_ref()?;
    let id = disk.persistence_id.as_ref()?;
    let root = work_dir.join(disk.source.as_ref().and_then(|source| source.root.as_deref()).unwrap_or_default());
    // No role has a space in it, so this keeps a child role's volumes out of its parent's folder.
    let role = kind.reserved_for()?.as_str().replace('/', " ");
    Some(if kind.source_type() == Some(SourceType::Mount) {
        root.components().collect()
    } else {
        root.join("volumes/roles").join(role).join(id)
    })
}

/// What a conversion means for the data. A volume that is on both sides of it was resized or reserved anew.
pub fn changes(work_dir: &Path, Conversion { consumed, converted }: &Conversion) -> Vec<VolumeChange> {
    let volumes = |resources: &Resources| -> Vec<_> {
        let describe = |kind: &Kind| {
            Some((kind.disk.clone()?, folder_of(work_dir, kind)?, kind.source_type() == Some(SourceType::Mount)))
        };
        resources.iter().filter_map(|resource| describe(resource.kind())).collect()
    };
    let mut made = volumes(converted);
    let mut changes = Vec::new();
    for (disk, from, is_mount_point) in volumes(consumed) {
        match made.iter().position(|(same, ..)| *same == disk).map(|place| made.swap_remove(place).1) {
            Some(to) => changes.extend((to != from).then_some(VolumeChange::Move { from, to })),
            None => changes.push(VolumeChange::Destroy { folder: from, keeps_folder: is_mount_point }),
        }
    }
    changes.extend(made.into_iter().map(|(_, folder, _)| VolumeChange::Create { folder }));
    changes
}

/// The volumes among a task's resources, and where in its sandbox it wants each.
pub fn attachments(work_dir: &Path, resources: &Resources) -> io::Result<Vec<Attachment>> {
    let volumes: Vec<_> =
        resources.iter().filter_map(|resource| attachment(work_dir, &resource)).collect::<Result<_, _>>()?;
    volumes
        .iter()
        .try_for_each(|volume| check_room(volume, volumes.iter().map(|other| (&other.path, &other.folder))))?;
    Ok(volumes)
}

/// Two volumes cannot be at one place in a sandbox. Each of `others` is a path there, and its volume's folder.
pub fn check_room<'a>(
    volume: &Attachment,
    mut others: impl Iterator<Item = (&'a PathBuf, &'a PathBuf)>,
) -> io::Result<()> {
    if others.any(|(path, folder)| *path == volume.path && *folder != volume.folder) {
        return Err(io::Error::other(format!("another volume has the 'container_path' {:?}", volume.path)));
    }
    Ok(())
}

/// `None` for what is no volume.
pub fn attachment(work_dir: &Path, resource: &Resource) -> Option<io::Result<Attachment>> {
    let (folder, volume) = (folder_of(work_dir, resource.kind())?, resource.kind().disk.as_ref()?.volume.0.as_ref());
    let path = Path::new(volume.map_or("", |volume| &volume.container_path));
    let path: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
    if path.file_name().is_none() || !path.components().all(|part| matches!(part, Component::Normal(_))) {
        let fault = format!("the 'container_path' of {resource} must be a relative path inside the sandbox");
        return Some(Err(io::Error::other(fault)));
    }
    let is_read_only = volume.is_some_and(|volume| volume.mode() == v1::volume::Mode::Ro);
    Some(Ok(Attachment { folder, path, is_shared: resource.kind().shared, is_read_only }))
}

/// A provider's RAW disk, which can be cut into any sizes.
pub fn pool(provider: ResourceProviderId, profile: String, role: Option<Role>, size: Scalar) -> Resources {
    let source =
        Source { kind: SourceType::Raw, root: None, vendor: None, id: None, metadata: None, profile: Some(profile) };
    let disk = Some(Box::new(Disk { source: Some(source), ..Disk::default() }));
    let reservations = role.filter(|role| !role.is_default()).map(Reservation::fixed).into_iter().collect();
    std::iter::once(Resource::new(
        Kind { reservations, disk, provider: Some(provider), ..Kind::named("disk") },
        Value::Scalar(size),
    ))
    .collect()
}

/// Part of a pool, as the disk that it becomes. A MOUNT disk is mounted at `place`, a BLOCK disk's device is there.
pub fn made_disk(pool: &Resource, target: SourceType, id: &str, place: PathBuf) -> Resource {
    let (mut kind, place) = (pool.kind().clone(), place.to_string_lossy().into_owned());
    if let Some(source) = kind.disk.as_mut().and_then(|disk| disk.source.as_mut()) {
        (source.kind, source.id) = (target, Some(id.to_owned()));
        if target == SourceType::Mount {
            source.root = Some(place)
        } else {
            source.metadata = Some(vec![("device".to_owned(), Some(place))])
        }
    }
    Resource::new(kind, Value::Scalar(pool.amount().unwrap_or_default()))
}

pub fn back_in_pool(disk: &Resource) -> Resource {
    let mut kind = disk.kind().clone();
    if let Some(source) = kind.disk.as_mut().and_then(|disk| disk.source.as_mut()) {
        (source.kind, source.id, source.root, source.metadata) = (SourceType::Raw, None, None, None);
    }
    Resource::new(kind, Value::Scalar(disk.amount().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume(role: &str, size: u32, path: &str) -> Resources {
        let disk =
            format!(r#"{{"persistence": {{"id": "v"}}, "volume": {{"container_path": "{path}", "mode": "RW"}}}}"#);
        format!(
            r#"[{{"name": "disk", "type": "SCALAR", "scalar": {{"value": {size}}}, "role": "{role}", "disk": {disk}}}]"#
        )
        .parse()
        .unwrap()
    }

    #[test]
    fn data_is_touched_only_when_a_volume_comes_goes_or_changes_its_role() {
        let of = |consumed, converted| changes(Path::new("/w"), &Conversion { consumed, converted });
        let (from, to) = (PathBuf::from("/w/volumes/roles/a/v"), PathBuf::from("/w/volumes/roles/a b/v"));
        assert_eq!(of(volume("a", 1, "d"), volume("a", 2, "d")), []);
        assert_eq!(of(Resources::default(), volume("a", 1, "d")), [VolumeChange::Create { folder: from.clone() }]);
        assert_eq!(of(volume("a", 1, "d"), volume("a/b", 1, "d")), [VolumeChange::Move { from: from.clone(), to }]);
        assert_eq!(
            of(volume("a", 1, "d"), Resources::default()),
            [VolumeChange::Destroy { folder: from, keeps_folder: false }]
        );
    }

    #[test]
    fn a_volume_is_attached_only_inside_the_sandbox() {
        let is_attached = |path| attachments(Path::new("/w"), &volume("a", 1, path)).is_ok();
        assert_eq!(
            ["data", "./a/b/", "", ".", "/etc", "a/../.."].map(is_attached),
            [true, true, false, false, false, false]
        );
        let both = volume("a", 1, "d") + &volume("b", 1, "./d");
        assert!(attachments(Path::new("/w"), &both).is_err_and(|error| error.to_string().contains("another volume")));
    }
}

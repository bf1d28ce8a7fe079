//! What this host has to offer.

use std::path::Path;

use protocol::resources::{Kind, Ranges, Reservation, Resource, Value};
use protocol::{Resources, Role, Scalar};

use super::{DaemonError, cannot};

const MIB: u64 = 1 << 20;

/// The resources that were declared, and by Mesos's rules each of cpus, mem, disk and ports that was not.
pub fn detect_resources(
    declared: Vec<Resource>,
    default_role: &Role,
    work_dir: &Path,
) -> Result<Resources, DaemonError> {
    let cpus = std::thread::available_parallelism().map_err(cannot("count the CPUs"))?.get() as u64;
    let memory = nix::sys::sysinfo::sysinfo().map_err(cannot("measure the memory"))?.ram_total() / MIB;
    let filesystem = nix::sys::statvfs::statvfs(work_dir).map_err(cannot("measure the work dir's disk"))?;
    let disk = filesystem.blocks() * filesystem.fragment_size() / MIB;
    let whole = |amount| Value::Scalar(Scalar::whole(amount));
    let detected = [
        ("cpus", whole(cpus)),
        ("mem", whole(less_the_systems_share(memory, 1024))),
        ("disk", whole(less_the_systems_share(disk, 5 * 1024))),
        ("ports", Value::Ranges(Ranges::new([(31000, 32000)]).expect("the range is in order"))),
    ];
    let reservations: Vec<_> =
        (!default_role.is_default()).then(|| Reservation::fixed(default_role.clone())).into_iter().collect();
    let missing =
        detected.into_iter().filter(|(name, _)| declared.iter().all(|resource| resource.kind().name != *name));
    let missing: Vec<_> = missing
        .map(|(name, value)| Resource::new(Kind { reservations: reservations.clone(), ..Kind::named(name) }, value))
        .collect();
    Ok(declared.into_iter().chain(missing).collect())
}

fn less_the_systems_share(total: u64, share: u64) -> u64 {
    total - share.min(total / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_not_declared_is_detected() {
        let declared = protocol::resources::parse_list("cpus(eng):3;disk:0", &Role::DEFAULT).unwrap();
        let resources = detect_resources(declared, &Role::DEFAULT, Path::new("/")).unwrap();
        assert_eq!((resources.amount("cpus"), resources.amount("disk")), (Scalar::whole(3), Scalar::ZERO));
        assert!(!resources.amount("mem").is_zero() && resources.contains(&"ports:[31000-32000]".parse().unwrap()));
        assert_eq!([512, 4096].map(|total| less_the_systems_share(total, 1024)), [256, 3072]);
    }
}

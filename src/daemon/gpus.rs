//! From the agent's flags to its GPUs.

use std::path::Path;
use std::sync::Arc;

use isolator::IsolatorError;
use isolator::gpu::{self, Choice, GpuAllocator, Inventory, Pool, RegisterFile};
use process::Node;
use protocol::resources::{Kind, Reservation, Resource, Value};
use protocol::{Resources, Role, Scalar};

#[derive(Debug, thiserror::Error)]
pub enum GpuError {
    #[error(transparent)]
    Devices(#[from] IsolatorError),
    #[error("--resources has {declared} gpus, but there are {found} devices; name each with --nvidia_gpu_devices")]
    Miscounted { declared: usize, found: usize },
}

/// Finds the devices, and declares them unless the operator has. With `gpus:0`, none is looked for.
pub fn discover(chosen: Option<&[Choice]>, declared: &mut Vec<Resource>, role: &Role) -> Result<Inventory, GpuError> {
    let gpus: Vec<_> = declared.iter().filter(|resource| resource.kind().name == "gpus").cloned().collect();
    let count = (!gpus.is_empty()).then(|| gpu::count_in(&gpus.into_iter().collect::<Resources>()));
    let inventory = Inventory::discover(chosen.or((count == Some(0)).then_some(&[])))?;
    match (count, inventory.gpus.len()) {
        (Some(declared), found) if declared != found => return Err(GpuError::Miscounted { declared, found }),
        (Some(_), _) => {}
        (None, found) => {
            let reservations = (!role.is_default()).then(|| Reservation::fixed(role.clone())).into_iter().collect();
            let amount = Value::Scalar(Scalar::whole(found as u64));
            declared.push(Resource::new(Kind { reservations, ..Kind::named("gpus") }, amount));
        }
    }
    Ok(inventory)
}

/// Starts the allocator, with the holders that the last agent left.
pub fn start(node: &Node, work_dir: &Path, inventory: Arc<Inventory>) -> Result<Pool, GpuError> {
    let register = RegisterFile(work_dir.join("meta/gpus.json"));
    let allocator = GpuAllocator::spawn(node, inventory.gpus.clone(), register.load()?, Box::new(register));
    Ok(Pool { allocator, inventory })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_resources_must_agree_with_the_devices() {
        let gpus = |resources: &str, devices: Option<&[Choice]>| {
            let mut declared = protocol::resources::parse_list(resources, &Role::DEFAULT).unwrap();
            discover(devices, &mut declared, &Role::DEFAULT).map_err(|error| error.to_string())?;
            Ok::<_, String>(gpu::count_in(&declared.into_iter().collect()))
        };
        let two = ["/dev/null", "/dev/zero"].map(|path| Choice::Path(path.into()));
        assert_eq!([gpus("cpus:1", Some(&two)), gpus("gpus(a):1;gpus:1", Some(&two))], [Ok(2), Ok(2)]);
        assert_eq!(gpus("gpus:0", None), Ok(0));
        assert!(gpus("gpus:1", Some(&two)).unwrap_err().starts_with("--resources has 1 gpus, but there are 2"));
    }
}

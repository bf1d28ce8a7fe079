//! From a container's resources and limits to the engine's. Nothing here does I/O.

use std::path::Path;

use isolator::Subject;
use protocol::v1::ResourceStatistics;
use serde_json::{Value, json};

use super::Settings;

const MEGABYTE: f64 = 1_048_576.0;
const LEAST_MEMORY: i64 = 32 << 20;
/// In microseconds. It is the engine's default.
const PERIOD: f64 = 100_000.0;

/// The host's, for a limit that is infinite.
#[derive(Clone, Copy, Debug, Default)]
pub struct Capacity {
    pub cpus: f64,
    pub bytes: u64,
}

#[expect(clippy::cast_possible_truncation, reason = "it saturates, which suits a limit")]
fn units(amount: f64, per_whole: f64) -> i64 {
    // Amounts are thousandths, of which some fall just short as a float.
    (amount * per_whole + 1e-6) as i64
}

fn request_of(container: &Subject, name: &str) -> Option<f64> {
    Some(container.resources.amount(name).to_f64()).filter(|amount| *amount > 0.0)
}

fn cpu_limit(container: &Subject, settings: &Settings) -> Option<f64> {
    container.limits.cpus.or(request_of(container, "cpus").filter(|_| settings.has_cpu_quotas))
}

/// The fields that a creation and an update have in common. A limit that is infinite is left out.
pub fn of(container: &Subject, settings: &Settings) -> Value {
    let (bytes, mem) = (|megabytes| units(megabytes, MEGABYTE).max(LEAST_MEMORY), request_of(container, "mem"));
    json!({
        "CpuShares": request_of(container, "cpus").map(|cpus| units(cpus, 1024.0).max(2)),
        "CpuQuota": cpu_limit(container, settings).filter(|it| it.is_finite()).map(|it| units(it, PERIOD).max(1000)),
        "Memory": container.limits.mem.or(mem).filter(|limit| limit.is_finite()).map(bytes),
        "MemoryReservation": container.limits.mem.and(mem).map(bytes),
    })
}

/// When the host itself runs out, those who may go beyond their guarantee are killed first, the smallest foremost.
pub fn oom_score(container: &Subject, capacity: Capacity) -> Option<i64> {
    let (request, limit) = request_of(container, "mem").zip(container.limits.mem)?;
    (limit > request).then(|| (1000 - units(request * MEGABYTE / capacity.bytes as f64, 1000.0)).max(0))
}

/// The limits among a container's statistics.
pub fn allowance(container: &Subject, settings: &Settings, capacity: Capacity) -> ResourceStatistics {
    let mem = request_of(container, "mem");
    let bytes = |it: f64| if it.is_finite() { units(it, MEGABYTE).unsigned_abs() } else { capacity.bytes };
    ResourceStatistics {
        cpus_soft_limit: request_of(container, "cpus"),
        cpus_limit: cpu_limit(container, settings).map(|it| if it.is_finite() { it } else { capacity.cpus }),
        mem_soft_limit_bytes: container.limits.mem.and(mem).map(bytes),
        mem_limit_bytes: container.limits.mem.or(mem).map(bytes),
        ..ResourceStatistics::default()
    }
}

/// `described` is the container as it is. Its memory is never lowered: the kernel would answer by killing.
pub fn update(
    container: &Subject,
    described: &Value,
    settings: &Settings,
    capacity: Capacity,
) -> Result<Value, String> {
    let mounts = || described["Mounts"].as_array().into_iter().flatten().filter_map(|it| it["Destination"].as_str());
    if let Some(volume) = container.volumes.iter().find(|it| mounts().all(|place| Path::new(place) != it.folder)) {
        let path = volume.path.display();
        return Err(format!("a running container cannot gain the volume {path}, which must be its executor's own"));
    }
    let (mut update, now) = (of(container, settings), |name| described["HostConfig"][name].as_i64().unwrap_or(0));
    if container.limits.cpus.is_some_and(f64::is_infinite) {
        update["CpuQuota"] = json!(-1);
    }
    let unlimited = container.limits.mem.map(|_| capacity.bytes.cast_signed());
    let raised = update["Memory"].as_i64().or(unlimited).filter(|wanted| now("Memory") > 0 && *wanted > now("Memory"));
    update["Memory"] = json!(raised);
    // It is the limit on memory and swap together.
    let room_to_swap = (now("MemorySwap") > 0).then(|| now("MemorySwap") - now("Memory"));
    update["MemorySwap"] = json!(raised.map(|memory| room_to_swap.map_or(-1, |room| memory.saturating_add(room))));
    Ok(update)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_rises_with_its_swap_but_never_falls() {
        let container = Subject { resources: "cpus:1;mem:100".parse().unwrap(), ..Subject::default() };
        let after = |memory: i64| {
            let described = json!({"HostConfig": {"Memory": memory << 20, "MemorySwap": memory << 21}});
            let update = update(&container, &described, &Settings::default(), Capacity::default()).unwrap();
            ["Memory", "MemorySwap"].map(|name| update[name].as_i64().map(|bytes| bytes >> 20))
        };
        assert_eq!([after(40), after(200)], [[Some(100), Some(140)], [None, None]]);
    }
}

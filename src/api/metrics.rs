//! The metrics that come from no actor.

use master::FrameworkMetrics;
use nix::unistd::{SysconfVar, sysconf};
use protocol::authorization::Approver;
use protocol::metrics::{Metrics, escaped, prefix_of};
use protocol::v1;

use crate::trace::Instruments;

pub fn of_host() -> Metrics {
    let mut metrics = Metrics::default();
    if let Ok(host) = nix::sys::sysinfo::sysinfo() {
        let (one, five, fifteen) = host.load_average();
        let loads = [("load_1min", one), ("load_5min", five), ("load_15min", fifteen)];
        let memory = [("mem_free_bytes", host.ram_unused() as f64), ("mem_total_bytes", host.ram_total() as f64)];
        loads.into_iter().chain(memory).for_each(|(name, value)| metrics.set(format!("system/{name}"), value));
    }
    if let Ok(Some(cpus)) = sysconf(SysconfVar::_NPROCESSORS_ONLN) {
        metrics.set("system/cpus_total", cpus as f64);
    }
    metrics
}

/// With its host's. A simulated daemon has neither.
pub fn of_process(instruments: &Instruments) -> Metrics {
    let mut metrics = of_host();
    instruments.counters().into_iter().for_each(|(name, count)| metrics.set(format!("mesolith/{name}"), count as f64));
    for load in instruments.recorder.loads() {
        let waiting = load.actor.mailbox_depth();
        // libprocess has three kinds of event. All of ours are dispatches.
        let queues: &[_] = match load.actor.name.to_string().as_str() {
            "master" => &[
                ("master/event_queue_dispatches", waiting),
                ("master/event_queue_messages", 0),
                ("master/event_queue_http_requests", 0),
            ],
            "allocator" => {
                &[("allocator/event_queue_dispatches", waiting), ("allocator/mesos/event_queue_dispatches", waiting)]
            }
            _ => &[],
        };
        queues.iter().for_each(|(name, count)| metrics.set_count(*name, *count));
    }
    metrics
}

pub fn add_frameworks(
    metrics: &mut Metrics,
    frameworks: &[FrameworkMetrics],
    approver: &Approver,
    are_published: bool,
) {
    for own in frameworks.iter().filter(|own| approver.sees_framework(&own.framework)) {
        if let Some(principal) = &own.framework.info.principal {
            for stage in ["received", "processed"] {
                let name = format!("frameworks/{}/messages_{stage}", escaped(principal));
                *metrics.0.entry(name).or_default() += own.calls() as f64;
            }
        }
        if are_published {
            own.add_to(metrics, &prefix_of(&own.framework));
        }
    }
    metrics.0.retain(|name, _| are_published || !name.starts_with("master/frameworks/"));
}

pub fn list(metrics: Metrics) -> Vec<v1::Metric> {
    metrics.0.into_iter().map(|(name, value)| v1::Metric { name, value: Some(value) }).collect()
}

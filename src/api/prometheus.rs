//! Metrics in Prometheus's text format. What varies within one of Mesos's names becomes a label.

use std::collections::BTreeMap;
use std::fmt::Write;

use percent_encoding::percent_decode_str;
use protocol::metrics::Metrics;

pub const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A pattern of Mesos's names, and the family that they make. The first that fits is taken.
///
/// `{label}` takes one part of a name, `{label:*}` several, and `{label:a|b}` one of those words. A family whose name
/// ends in `_total` is a counter, and any other a gauge.
#[rustfmt::skip]
const FAMILIES: &[(&str, &str)] = &[
    ("master/frameworks/{framework}/{framework_id}/calls/{type}", "framework_calls_total"),
    ("master/frameworks/{framework}/{framework_id}/events/{type}", "framework_events_total"),
    ("master/frameworks/{framework}/{framework_id}/operations/{type}", "framework_operations_total"),
    ("master/frameworks/{framework}/{framework_id}/offers/{outcome}", "framework_offers_total"),
    ("master/frameworks/{framework}/{framework_id}/tasks/active/task_{state}", "framework_tasks"),
    ("master/frameworks/{framework}/{framework_id}/tasks/terminal/task_{state}", "framework_ended_tasks_total"),
    ("master/frameworks/{framework}/{framework_id}/roles/{role:*}/suppressed", "framework_suppressed"),
    ("master/frameworks/{framework}/{framework_id}/subscribed", "framework_subscribed"),
    ("master/frameworks/{sum:*}", SUM),
    ("frameworks/{principal}/messages_{stage}", "principal_messages_total"),
    ("master/operations/{type}/total", SUM),
    ("master/operations/{type}/pending", "master_pending_operations"),
    ("master/operations/{type}/{state}", "master_operations_total"),
    ("master/operations/{sum}", SUM),
    ("master/{resource:cpus|mem|disk|gpus}_{sum:percent|revocable_percent}", SUM),
    ("master/{resource:cpus|mem|disk|gpus}_{type}", "master_resources"),
    ("master/tasks_{state:staging|starting|running|killing|unreachable}", "master_tasks"),
    ("master/tasks_{state}", "master_ended_tasks_total"),
    ("master/task_{state}/source_{source}/reason_{reason}", "master_task_reasons_total"),
    ("master/slaves_{state}", "master_agents"),
    ("master/frameworks_{state}", "master_frameworks"),
    ("master/slave_removals/reason_{reason}", "master_agent_removals_total"),
    ("master/slave_{event}", "master_agent_events_total"),
    ("master/recovery_slave_removals", "master_recovery_agent_removals_total"),
    ("master/messages_{type}", "master_messages_total"),
    ("master/dropped_messages", "master_dropped_messages_total"),
    ("master/{outcome:valid|invalid}_{type}", "master_checked_messages_total"),
    ("master/event_queue_{type}", "master_event_queue"),
    ("allocator/event_queue_dispatches", SUM),
    ("allocator/mesos/resources/{resource}/{type}", "allocator_resources"),
    ("allocator/mesos/roles/{role:*}/shares/dominant", "allocator_dominant_share"),
    ("allocator/mesos/quota/roles/{role:*}/resources/{resource}/{type}", "allocator_quota"),
    ("allocator/mesos/offer_filters/roles/{role:*}/active", "allocator_offer_filters"),
    ("allocator/mesos/allocation_runs", "allocator_runs_total"),
    ("slave/{resource:cpus|mem|disk|gpus}_{sum:percent|revocable_percent}", SUM),
    ("slave/{resource:cpus|mem|disk|gpus}_{type}", "agent_resources"),
    ("slave/tasks_{state:staging|starting|running|killing}", "agent_tasks"),
    ("slave/tasks_{state}", "agent_ended_tasks_total"),
    ("slave/executors_{state:terminated|preempted}", "agent_ended_executors_total"),
    ("slave/executors_{state}", "agent_executors"),
    ("slave/{outcome:valid|invalid}_{type}", "agent_checked_messages_total"),
    ("slave/dropped_messages", "agent_dropped_messages_total"),
    ("slave/{type}_errors", "agent_errors_total"),
    ("containerizer/{containerizer}/{type:*}_errors", "containerizer_errors_total"),
    ("containerizer/fetcher/task_fetches_{outcome}", "fetcher_fetches_total"),
    ("gc/path_removals_{outcome:succeeded|failed}", "gc_path_removals_total"),
    ("system/cpus_total", "system_cpus"),
    ("system/load_{minutes}min", "system_load"),
    ("mesolith/{resource}_withheld", "agent_withheld_resources"),
    ("mesolith/leaked_containers", "agent_leaked_containers"),
    ("mesolith/spans_{fate}", "spans_total"),
];
/// Left out, because it repeats what other names say, and a `sum` would count it twice.
const SUM: &str = "";

type Labels<'a> = Vec<(&'static str, &'a str)>;

pub fn render(metrics: &Metrics) -> String {
    let mut families = BTreeMap::<String, String>::new();
    for (name, value) in &metrics.0 {
        let (family, source, labels, scale) = classify(name);
        if family == SUM {
            continue;
        }
        let kind = if family.ends_with("_total") { "counter" } else { "gauge" };
        let family = format!("mesos_{family}");
        let head = || format!("# HELP {family} {source} in /metrics/snapshot.\n# TYPE {family} {kind}\n");
        let lines = families.entry(family.clone()).or_insert_with(head);
        let labels: Vec<_> =
            labels.iter().map(|(label, text)| format!("{label}=\"{}\"", quoted(label, text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let _ = writeln!(lines, "{family}{labels} {}", value * scale);
    }
    families.into_values().collect()
}

/// The family, what its help calls the source, the labels, and the factor that gives base units.
fn classify(name: &str) -> (String, &str, Labels<'_>, f64) {
    if let Some((pattern, family, labels)) =
        FAMILIES.iter().find_map(|(pattern, family)| Some((pattern, family, fit(pattern, name)?)))
    {
        return ((*family).to_owned(), pattern, labels, 1.0);
    }
    let plain = |name: &str| {
        let name = name.replace("/mesos/", "/").replace("slave", "agent").replace("_secs", "_seconds");
        name.trim_end_matches("_total").replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    };
    match name.split_once("_ms").filter(|(_, rest)| rest.is_empty() || rest.starts_with('/')) {
        Some((timer, "/count")) => (format!("{}_samples", plain(timer)), name, Vec::new(), 1.0),
        Some((timer, rest)) => {
            let statistic = rest.strip_prefix('/').unwrap_or("latest");
            (format!("{}_seconds", plain(timer)), &name[..timer.len() + 3], vec![("statistic", statistic)], 1e-3)
        }
        None => (plain(name), name, Vec::new(), 1.0),
    }
}

fn fit<'a>(pattern: &'static str, name: &'a str) -> Option<Labels<'a>> {
    let Some((before, rest)) = pattern.split_once('{') else { return (pattern == name).then(Vec::new) };
    let (name, (hole, after)) = (name.strip_prefix(before)?, rest.split_once('}')?);
    let (label, choices) = hole.split_once(':').unwrap_or((hole, ""));
    let longest = if choices == "*" { name.len() } else { name.find('/').unwrap_or(name.len()) };
    (1..=longest).rev().filter_map(|end| name.split_at_checked(end)).find_map(|(text, rest)| {
        let is_allowed = matches!(choices, "" | "*") || choices.split('|').any(|choice| choice == text);
        let mut labels = fit(after, Some(rest).filter(|_| is_allowed)?)?;
        labels.insert(0, (label, text));
        Some(labels)
    })
}

fn quoted(label: &str, text: &str) -> String {
    let is_escaped = matches!(label, "framework" | "principal");
    let text = if is_escaped { percent_decode_str(text).decode_utf8_lossy() } else { text.into() };
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_families_with_labels_in_base_units() {
        for (name, kind, sample) in [
            ("master/cpus_total", "gauge", r#"master_resources{resource="cpus",type="total"} 500"#),
            ("master/tasks_running", "gauge", r#"master_tasks{state="running"} 500"#),
            ("master/tasks_gone_by_operator", "counter", r#"master_ended_tasks_total{state="gone_by_operator"} 500"#),
            ("slave/uptime_secs", "gauge", "agent_uptime_seconds 500"),
            ("registrar/state_store_ms/p99", "gauge", r#"registrar_state_store_seconds{statistic="p99"} 0.5"#),
            ("allocator/mesos/roles/a/b\"/shares/dominant", "gauge", r#"allocator_dominant_share{role="a/b\""} 500"#),
            (
                "master/frameworks/x%0A%2F/f/subscribed",
                "gauge",
                r#"framework_subscribed{framework="x\n/",framework_id="f"} 500"#,
            ),
        ] {
            let text = render(&Metrics([(name.to_owned(), 500.0)].into()));
            let lines: Vec<_> = text.lines().collect();
            assert!(lines[1].ends_with(kind), "{text}");
            assert_eq!(lines[2..], [format!("mesos_{sample}")]);
        }
        assert_eq!(render(&Metrics([("master/frameworks/x/f/calls".to_owned(), 1.0)].into())), "");
    }
}

//! Amounts and times, short enough for a table.

use process::time::Clock;
use protocol::{Quantities, Resources, Scalar, v1};
use serde_json::Value;

use crate::text::span_of_time;

pub const NOTHING: &str = "-";

/// Resources that the master has sent, which it has validated.
pub fn quantities(resources: &[v1::Resource]) -> Quantities {
    Resources::from_wire(resources).unwrap_or_default().quantities()
}

/// Memory and disk are counted in MiB, and shown in a unit that suits them.
pub fn amount(name: &str, amount: Scalar) -> String {
    if !matches!(name, "mem" | "disk") || amount.is_zero() {
        return amount.to_string();
    }
    let (scale, unit) = match amount.to_f64() {
        ..1024.0 => (1.0, 'M'),
        ..1_048_576.0 => (1024.0, 'G'),
        _ => (1_048_576.0, 'T'),
    };
    format!("{}{unit}", (amount.to_f64() / scale * 10.0).round() / 10.0)
}

/// The cells for cpus, mem, disk and gpus.
pub fn amounts(of: &Quantities) -> [String; 4] {
    ["cpus", "mem", "disk", "gpus"]
        .map(|name| if of.get(name).is_zero() { NOTHING.into() } else { amount(name, of.get(name)) })
}

/// As flags take them, so that a cell can be pasted into a command.
pub fn named<'a>(amounts: impl IntoIterator<Item = (&'a str, Scalar)>) -> String {
    or_nothing(amounts.into_iter().map(|(name, amount)| format!("{name}:{amount}")).collect::<Vec<_>>().join(";"))
}

pub fn object<'a>(amounts: impl IntoIterator<Item = (&'a str, Scalar)>) -> Value {
    amounts.into_iter().map(|(name, amount)| (name, amount.to_f64())).collect()
}

pub fn or_nothing(text: String) -> String {
    if text.is_empty() { NOTHING.to_owned() } else { text }
}

/// The time since a moment that is given in seconds since the Unix epoch.
pub fn age(since: Option<f64>) -> String {
    let age = |since: f64| span_of_time((Clock::System.now().seconds() - since).max(1.0).round());
    since.map_or_else(|| NOTHING.to_owned(), age)
}

/// `running` for TASK_RUNNING.
pub fn state(state: v1::TaskState) -> String {
    state.as_str_name().trim_start_matches("TASK_").to_lowercase()
}

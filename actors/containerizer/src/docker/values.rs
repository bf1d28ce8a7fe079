//! The values of `docker run`'s options, read as that command reads them.

use serde_json::{Value, json};

pub fn flag(text: &str) -> Option<bool> {
    match &*text.to_lowercase() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

#[expect(clippy::cast_possible_truncation, reason = "it is in range")]
pub fn scaled(number: &str, unit: f64) -> Option<i64> {
    Some(number.trim().parse::<f64>().ok()? * unit).filter(|it| (0.0..9e18).contains(it)).map(|it| it.round() as i64)
}

fn split_unit(text: &str) -> (&str, &str) {
    text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()))
}

/// Such as `512m`, `1.5GB` or `2GiB`, all in powers of 1024.
pub fn size(text: &str) -> Option<i64> {
    let text = text.to_lowercase();
    let (number, unit) = split_unit(text.strip_suffix("ib").or(text.strip_suffix('b')).unwrap_or(&text));
    let power = ["", "k", "m", "g", "t", "p"].iter().zip(0..).find(|(name, _)| **name == unit)?.1;
    scaled(number, 1024_f64.powi(power))
}

/// Such as `1m30s`.
pub fn nanoseconds(text: &str) -> Option<Value> {
    let (mut rest, mut total) = (text, 0_i64);
    loop {
        let (number, after) = split_unit(rest);
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let units = [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 6e10), ("h", 3.6e12)];
        total = total.checked_add(scaled(number, units.iter().find(|(name, _)| *name == unit)?.1)?)?;
        if after.is_empty() {
            return Some(total.into());
        }
        rest = after;
    }
}

/// `HOST[:CONTAINER][:PERMISSIONS]`.
pub fn device(text: &str) -> Option<Value> {
    let (outside, inside, permissions) = match text.split(':').collect::<Vec<_>>()[..] {
        [path] => (path, path, "rwm"),
        [outside, inside] if inside.starts_with('/') => (outside, inside, "rwm"),
        [path, permissions] => (path, path, permissions),
        [outside, inside, permissions] => (outside, inside, permissions),
        _ => return None,
    };
    Some(json!({"PathOnHost": outside, "PathInContainer": inside, "CgroupPermissions": permissions}))
}

pub fn throttle(text: &str) -> Option<Value> {
    let (path, rate) = text.split_once(':')?;
    Some(json!({"Path": path, "Rate": size(rate)?}))
}

/// `NAME=SOFT[:HARD]`.
pub fn ulimit(text: &str) -> Option<Value> {
    let (name, limits) = text.split_once('=')?;
    let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
    Some(json!({"Name": name, "Soft": soft.parse::<i64>().ok()?, "Hard": hard.parse::<i64>().ok()?}))
}

/// The `docker` command would read a seccomp profile from a file of the host's.
pub fn security(text: &str) -> Option<Value> {
    let profile = text.strip_prefix("seccomp=").or(text.strip_prefix("seccomp:"));
    profile.is_none_or(|it| it == "unconfined" || it.starts_with('{')).then(|| text.into())
}

/// `PORT[-PORT]`.
pub fn ports(text: &str) -> Option<std::ops::RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}

pub fn split_protocol(text: &str) -> Option<(&str, String)> {
    let (rest, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    Some((rest, protocol.to_lowercase())).filter(|(_, protocol)| ["tcp", "udp", "sctp"].contains(&&**protocol))
}

//! `linux/capabilities`: a task has the capabilities that it lists, or else those that the operator does.

use protocol::v1::capability_info::Capability;
use protocol::v1::{CapabilityInfo, LinuxInfo};

use crate::catalogue::Kind;
use crate::error::refusal;
use crate::setup::Capabilities;
use crate::{Isolation, Result, Settings, rule};

pub const KIND: Kind = Kind::new("linux/capabilities", create).provides("A list of capabilities", |info| {
    info.linux_info.as_ref().is_some_and(|linux| lists(linux).iter().any(Option::is_some))
});

/// The schema numbers capabilities as the kernel does, but from here.
pub(super) const FIRST: i32 = Capability::Chown as i32;

fn create(settings: &Settings) -> Result<Box<dyn Isolation>> {
    super::require_root()?;
    let policy = Policy {
        effective: bits(settings.effective_capabilities.as_ref())?,
        bounding: bits(settings.bounding_capabilities.as_ref())?,
    };
    policy.grant(&LinuxInfo::default())?;
    rule(move |container, setup| {
        setup.capabilities = policy.grant(container.linux().unwrap_or(&LinuxInfo::default()))?;
        Ok(())
    })
}

/// The operator's sets. They are the defaults, and `bounding` is also the most that a task may ask for.
struct Policy {
    effective: Option<u64>,
    bounding: Option<u64>,
}

impl Policy {
    fn grant(&self, linux: &LinuxInfo) -> Result<Option<Capabilities>> {
        let [older, effective, bounding] = lists(linux);
        if older.is_some() && effective.is_some() {
            return Err(refusal("'linux_info'", "it has both 'capability_info' and 'effective_capabilities'"));
        }
        let effective = bits(effective.or(older))?.or(self.effective);
        let Some(bounding) = bits(bounding)?.or(self.bounding).or(effective) else { return Ok(None) };
        within(bounding, self.bounding.unwrap_or(u64::MAX), "the agent's --bounding_capabilities")?;
        within(effective.unwrap_or_default(), bounding, "the bounding capabilities")?;
        Ok(Some(Capabilities { bounding, effective }))
    }
}

#[expect(deprecated, reason = "frameworks still send it")]
fn lists(linux: &LinuxInfo) -> [Option<&CapabilityInfo>; 3] {
    [&linux.capability_info, &linux.effective_capabilities, &linux.bounding_capabilities].map(Option::as_ref)
}

fn bits(list: Option<&CapabilityInfo>) -> Result<Option<u64>> {
    let bit = |number: &i32| match Capability::try_from(*number) {
        Ok(Capability::Unknown) | Err(_) => Err(refusal("a list of capabilities", "one of them is unknown")),
        Ok(_) => Ok(1 << (number - FIRST)),
    };
    list.map(|list| list.capabilities.iter().try_fold(0, |bits, number| Ok(bits | bit(number)?))).transpose()
}

fn within(asked: u64, allowed: u64, limit: &str) -> Result<()> {
    let excess = (0..64).filter(|bit| (asked & !allowed) >> bit & 1 == 1);
    let names: Vec<_> = excess.filter_map(|bit| Some(Capability::try_from(FIRST + bit).ok()?.as_str_name())).collect();
    if names.is_empty() { Ok(()) } else { Err(refusal(names.join(", "), format!("not among {limit}"))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_chooses_within_what_the_operator_allows() {
        let (chown, kill) = (1, 1 << 5);
        let grant = |effective, bounding, field: &str, list: &str| {
            let linux = protocol::wire::parse_json(&format!(r#"{{"{field}": {{"capabilities": [{list}]}}}}"#)).unwrap();
            let sets = Policy { effective, bounding }.grant(&linux).map_err(|error| error.to_string())?;
            Ok::<_, String>(sets.map(|sets| (sets.effective, sets.bounding)))
        };
        assert_eq!(grant(None, None, "nothing", ""), Ok(None));
        assert_eq!(grant(Some(kill), None, "nothing", ""), Ok(Some((Some(kill), kill))));
        assert_eq!(grant(Some(kill), None, "capability_info", ""), Ok(Some((Some(0), 0))));
        assert_eq!(grant(None, Some(chown | kill), "effective_capabilities", r#""KILL""#), Ok(Some((Some(kill), 33))));
        assert_eq!(grant(None, None, "bounding_capabilities", r#""CHOWN""#), Ok(Some((None, chown))));
        for field in ["effective_capabilities", "bounding_capabilities"] {
            let refusal = grant(None, Some(chown), field, r#""CHOWN", "KILL", "BPF""#).unwrap_err();
            assert!(refusal.starts_with("KILL, BPF: not among"), "{refusal}");
        }
    }
}

//! Whether an agent that starts is the one that ran here before.

use protocol::operation::Conversion;
use protocol::resources::Format;
use protocol::{Resources, v1};

use crate::checkpoint::{Saved, TotalRecord};
use crate::{AgentError, Config, Reconfiguration, Recovery};

/// What the agent is now, with its old id if it has one and may keep it.
pub fn describe(config: &Config, saved: &Saved) -> Result<v1::AgentInfo, AgentError> {
    let info = v1::AgentInfo {
        hostname: config.hostname.clone(),
        port: Some(config.address.port().into()),
        resources: config.resources.to_wire(Format::Endpoint, None),
        attributes: config.attributes.clone(),
        id: None,
        domain: config.domain.clone(),
    };
    let Some(former) = &saved.identity else { return Ok(info) };
    let is_cleanup = config.recovery == Recovery::Cleanup;
    match check_change(config, former, &info) {
        Ok(()) if is_cleanup && saved.is_gone => Ok(info),
        Ok(()) => Ok(v1::AgentInfo { id: former.id.clone(), ..info }),
        // No task is left to lose, and a host often comes back from its maintenance with other hardware.
        Err(_) if is_cleanup || has_rebooted(config, saved) => Ok(info),
        Err(error) => Err(error),
    }
}

pub fn has_rebooted(config: &Config, saved: &Saved) -> bool {
    saved.boot_id.as_ref().is_some_and(|boot_id| *boot_id != config.boot_id)
}

fn check_change(config: &Config, saved: &v1::AgentInfo, info: &v1::AgentInfo) -> Result<(), AgentError> {
    let may_grow = config.reconfiguration == Reconfiguration::Additive;
    let check = |what, is_same: bool, has_grown: bool, before: String, now: String| {
        if is_same || (may_grow && has_grown) { Ok(()) } else { Err(AgentError::Reconfigured { what, before, now }) }
    };
    let endpoint = |info: &v1::AgentInfo| format!("{}:{}", info.hostname, info.port());
    check("hostname or port", endpoint(saved) == endpoint(info), false, endpoint(saved), endpoint(info))?;

    let (before, now) = (Resources::from_wire(&saved.resources).unwrap_or_default(), &config.resources);
    check("resources", before == *now, now.contains(&before), format!("{before:?}"), format!("{now:?}"))?;

    let covers =
        |more: &v1::AgentInfo, less: &v1::AgentInfo| less.attributes.iter().all(|each| more.attributes.contains(each));
    let text = |info: &v1::AgentInfo| format!("{:?}", protocol::attributes::format(&info.attributes));
    check("attributes", covers(info, saved) && covers(saved, info), covers(info, saved), text(saved), text(info))?;

    let place = |info: &v1::AgentInfo| {
        let domain = info.domain.as_ref().and_then(|domain| domain.fault_domain.as_ref());
        domain.map_or("none".to_owned(), |at| format!("{}/{}", at.region.name, at.zone.name))
    };
    check("domain", saved.domain == info.domain, saved.domain.is_none(), place(saved), place(info))
}

/// The reservations, volumes and disks that the agent had, with whatever it has gained since.
pub fn total(config: &Config, saved: Option<&TotalRecord>) -> Result<Resources, AgentError> {
    let now = config.declared();
    let Some(TotalRecord { declared: before, total, .. }) = saved else { return Ok(now) };
    let change = Conversion { consumed: before.clone() - &now, converted: now.clone() - before };
    change.apply(total).ok_or_else(|| AgentError::Shrunk(format!("{:?}", change.consumed)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(resources: &str, attributes: &str, reconfiguration: Reconfiguration) -> Config {
        let (resources, attributes) = (resources.parse().unwrap(), protocol::attributes::parse(attributes).unwrap());
        Config { resources, attributes, reconfiguration, ..Config::default() }
    }

    /// The id of an agent that had `cpus:2` and `a:1;b:x`, or why it cannot start.
    fn restart(now: &Config, is_gone: bool) -> String {
        let first = describe(&config("cpus:2", "a:1;b:x", Reconfiguration::Equal), &Saved::default()).unwrap();
        let identity = Some(v1::AgentInfo { id: Some("old".into()), ..first });
        match describe(now, &Saved { identity, boot_id: Some(String::new()), is_gone, ..Saved::default() }) {
            Ok(info) => info.id.map_or("new".to_owned(), |id| id.to_string()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_changed_agent_keeps_its_id_only_as_the_policy_allows() {
        let restart = |resources, attributes, policy| restart(&config(resources, attributes, policy), false);
        assert_eq!(restart("cpus:2", "b:x;a:1", Reconfiguration::Equal), "old");
        assert_eq!(restart("cpus:4", "a:1;b:x;c:y", Reconfiguration::Additive), "old");
        assert!(restart("cpus:4", "a:1;b:x", Reconfiguration::Equal).contains("from {cpus:2} to {cpus:4}"));
        assert!(restart("cpus:2", "a:1", Reconfiguration::Additive).contains(r#"from "a:1;b:x" to "a:1""#));
    }

    #[test]
    fn only_a_reboot_or_a_cleanup_makes_a_new_agent_and_only_if_it_must() {
        let [same, smaller] = ["cpus:2", "cpus:1"].map(|cpus| config(cpus, "a:1;b:x", Reconfiguration::Equal));
        let rebooted = |config: &Config| Config { boot_id: "next".to_owned(), ..config.clone() };
        let cleaning = |config: &Config| Config { recovery: Recovery::Cleanup, ..config.clone() };
        let ids = |is_gone| {
            [rebooted(&same), rebooted(&smaller), cleaning(&same), cleaning(&smaller)].map(|now| restart(&now, is_gone))
        };
        assert_eq!(ids(false), ["old", "new", "old", "new"]);
        assert_eq!(ids(true), ["old", "new", "new", "new"]);
    }
}

//! `namespaces/pid`: a container sees its own processes and those of its nested containers, and no others.

use protocol::v1::LinuxInfo;

use crate::catalogue::Kind;
use crate::error::refusal;
use crate::setup::{Mount, Namespace, Source};
use crate::{Result, Setup, Subject, filesystem, rule};

pub const KIND: Kind = Kind::new("namespaces/pid", |settings| {
    let may_share_agents = !settings.disallow_sharing_agent_pid_namespace;
    rule(move |container, setup| prepare(container, setup, may_share_agents))
})
.brings(&[filesystem::NAME])
.provides("A pid namespace of its own", |info| info.linux_info.iter().any(|it| it.share_pid_namespace == Some(false)));

fn prepare(container: &Subject, setup: &mut Setup, may_share_agents: bool) -> Result<()> {
    let shares = container.linux().is_some_and(LinuxInfo::share_pid_namespace);
    match (container.is_nested(), shares) {
        _ if container.is_debug => return Ok(()),
        (false, true) if may_share_agents => return Ok(()),
        (false, true) => return Err(refusal("'share_pid_namespace'", "the agent does not share its pid namespace")),
        (true, _) => _ = setup.joined.insert(Namespace::Pid),
        (false, false) => {}
    }
    setup.created.extend((!shares).then_some(Namespace::Pid));
    // A root of its own comes with a fresh `/proc` anyway.
    if setup.root.is_none() {
        setup.mount(Mount::writable(Source::filesystem("proc", "nodev,noexec"), "/proc"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn a_nested_container_starts_from_its_parents_namespace() {
        let outcome = |id, shares: bool, disallow_sharing_agent_pid_namespace| {
            let container = Subject::asking(id, &format!(r#""linux_info": {{"share_pid_namespace": {shares}}}"#));
            let setup =
                KIND.try_on(&Settings { disallow_sharing_agent_pid_namespace, ..Settings::default() }, &container);
            setup.ok().map(|setup| [setup.joined, setup.created].map(|set| set.contains(&Namespace::Pid)))
        };
        assert_eq!(outcome("a", false, true), Some([false, true]));
        assert_eq!(outcome("a", true, false), Some([false, false]));
        assert_eq!(outcome("a", true, true), None);
        assert_eq!(outcome("a.b", false, true), Some([true, true]));
        assert_eq!(outcome("a.b", true, true), Some([true, false]));
    }
}

//! The start of an agent: is it the same one as before, and what has become of its tasks?

use containerizer::messages::{Recover, RecoveryError};
use process::encoding::DecodeError;
use process::{Handle, Map, message};
use protocol::operation::Conversion;
use protocol::resources::Format;
use protocol::{ContainerId, Resources, v1};

use crate::checkpoint::{Saved, TotalRecord};
use crate::collector::Sandbox;
use crate::operations::Tracked;
use crate::run::{Driver, Phase, Run};
use crate::{Agent, Config, Reconfiguration};

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(
        "the agent's {what} changed since it last ran, from {before} to {now}; start it as before, or with \
         --reconfiguration_policy=additive if nothing was taken away, or delete meta/agent.redb in its work dir to \
         make it a new agent, which ends its tasks"
    )]
    Reconfigured { what: &'static str, before: String, now: String },
    #[error(
        "the checkpoint of the agent's identity is damaged ({0}); delete meta/agent.redb in its work dir to make it a new agent"
    )]
    DamagedIdentity(DecodeError),
    #[error(transparent)]
    Containers(#[from] RecoveryError),
    #[error("the master refused this agent: {0}")]
    Refused(String),
}

/// What the agent is now, with its old id if it has one and may keep it.
pub fn identity(config: &Config, saved: Option<&v1::AgentInfo>) -> Result<v1::AgentInfo, AgentError> {
    let info = v1::AgentInfo {
        hostname: config.hostname.clone(),
        port: Some(config.address.port().into()),
        resources: config.resources.to_wire(Format::Endpoint, None),
        attributes: config.attributes.clone(),
        id: saved.and_then(|saved| saved.id.clone()),
        domain: config.domain.clone(),
    };
    let Some(saved) = saved else { return Ok(info) };
    let may_grow = config.reconfiguration == Reconfiguration::Additive;
    let check = |what, is_same: bool, has_grown: bool, before: String, now: String| {
        if is_same || (may_grow && has_grown) { Ok(()) } else { Err(AgentError::Reconfigured { what, before, now }) }
    };
    let endpoint = |info: &v1::AgentInfo| format!("{}:{}", info.hostname, info.port());
    check("hostname or port", endpoint(saved) == endpoint(&info), false, endpoint(saved), endpoint(&info))?;

    let (before, now) = (Resources::from_wire(&saved.resources).unwrap_or_default(), &config.resources);
    check("resources", before == *now, now.contains(&before), format!("{before:?}"), format!("{now:?}"))?;

    let covers =
        |more: &v1::AgentInfo, less: &v1::AgentInfo| less.attributes.iter().all(|each| more.attributes.contains(each));
    let text = |info: &v1::AgentInfo| format!("{:?}", protocol::attributes::format(&info.attributes));
    check("attributes", covers(&info, saved) && covers(saved, &info), covers(&info, saved), text(saved), text(&info))?;

    let place = |info: &v1::AgentInfo| {
        let domain = info.domain.as_ref().and_then(|domain| domain.fault_domain.as_ref());
        domain.map_or("none".to_owned(), |at| format!("{}/{}", at.region.name, at.zone.name))
    };
    check("domain", saved.domain == info.domain, saved.domain.is_none(), place(saved), place(&info))?;
    Ok(info)
}

/// The reservations, volumes and disks that the agent had, with whatever it has gained since.
pub fn total(config: &Config, saved: Option<&TotalRecord>) -> Result<Resources, AgentError> {
    let now = config.declared();
    let Some(TotalRecord { declared: before, total }) = saved else { return Ok(now) };
    let change = Conversion { consumed: before.clone() - &now, converted: now.clone() - before };
    change.apply(total).ok_or_else(|| AgentError::Reconfigured {
        what: "storage pools",
        before: format!("{before:?}"),
        now: format!("{now:?}"),
    })
}

struct ContainersRecovered(Result<Vec<(ContainerId, u32)>, RecoveryError>);
message!(ContainersRecovered);

fn has_container(run: &Run) -> bool {
    run.record.is_live() && run.record.driver() != Driver::Custom
}

impl Agent {
    pub(crate) fn recover(&mut self, Saved { runs, executors, leaks, damaged, operations, .. }: Saved) {
        for key in damaged {
            self.counters.count("recovery_errors");
            self.journal.delete(key);
        }
        self.leaks = leaks;
        self.operations = operations
            .into_iter()
            .map(|(serial, operation)| (operation.key, Tracked::new(serial, operation)))
            .collect();
        self.runs = runs.into_iter().map(|record| (record.task.key(), Run::new(record, Phase::Recovered))).collect();
        self.recall_executors(executors);
        self.name_sandboxes();
        let mut wanted: Vec<_> = self.executors.values().map(|executor| self.executor_subject(executor)).collect();
        let tasks = self.runs.values().filter(|run| has_container(run));
        wanted.extend(tasks.map(|run| self.task_subject(&run.record)));
        wanted.extend(
            self.leaks.keys().map(|id| containerizer::messages::Subject { id: id.clone(), ..Default::default() }),
        );
        self.cx.pipe_ok(self.containerizer.ask(Recover(wanted)), ContainersRecovered);
    }

    fn name_sandboxes(&self) {
        let commands = self.runs.values().map(|run| &run.record).filter(|record| record.driver() == Driver::Command);
        let of_executors = self.executors.values().map(|executor| self.executor_sandbox(&executor.record));
        for sandbox in commands.map(|record| self.task_sandbox(record)).chain(of_executors) {
            self.tell_collector(|| Sandbox::InUse(sandbox));
        }
        self.tell_collector(|| Sandbox::AllNamed);
    }
}

impl Handle<ContainersRecovered> for Agent {
    fn handle(&mut self, ContainersRecovered(outcome): ContainersRecovered) {
        let started: Map<_, _> = match outcome {
            Ok(started) => started.into_iter().collect(),
            Err(error) => return self.halt(error.into()),
        };
        self.leaks.clone().into_keys().for_each(|container| self.forget_container(container));
        for key in self.keys_where(has_container) {
            let (container, kill) = (self.runs[&key].record.container.clone(), self.runs[&key].record.kill);
            started.get(&container).into_iter().for_each(|pid| self.announce_start(&key, *pid));
            self.await_termination(key, container.clone());
            kill.into_iter().for_each(|grace| self.terminate(container.clone(), grace));
        }
        for key in self.keys_where(|run| run.record.is_abandoned && run.record.driver() == Driver::Custom) {
            self.insist_on_kill(&key);
        }
        for key in self.executors.keys().cloned().collect::<Vec<_>>() {
            self.resume_executor(&key, started.get(&self.executors[&key].record.container).copied());
        }
        self.resume_operations();
        self.connect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_agent_keeps_its_id_only_as_the_policy_allows() {
        let config = |resources: &str, attributes: &str, reconfiguration| Config {
            resources: resources.parse().unwrap(),
            attributes: protocol::attributes::parse(attributes).unwrap(),
            reconfiguration,
            ..Config::default()
        };
        let first = identity(&config("cpus:2", "a:1;b:x", Reconfiguration::Equal), None).unwrap();
        let saved = v1::AgentInfo { id: Some("old".into()), ..first };
        let restart = |resources, attributes, policy| {
            identity(&config(resources, attributes, policy), Some(&saved)).map_err(|error| error.to_string())
        };

        assert_eq!(restart("cpus:2", "b:x;a:1", Reconfiguration::Equal).unwrap().id, saved.id);
        assert_eq!(restart("cpus:4", "a:1;b:x;c:y", Reconfiguration::Additive).unwrap().id, saved.id);
        assert!(
            restart("cpus:4", "a:1;b:x", Reconfiguration::Equal).unwrap_err().contains("from {cpus:2} to {cpus:4}")
        );
        assert!(
            restart("cpus:2", "a:1", Reconfiguration::Additive).unwrap_err().contains(r#"from "a:1;b:x" to "a:1""#)
        );
    }
}

//! The start of an agent: what has become of its tasks?

use containerizer::messages::{Recover, RecoveryError};
use process::encoding::DecodeError;
use process::{Handle, Map, message};
use protocol::ContainerId;

use crate::checkpoint::Saved;
use crate::collector::Sandbox;
use crate::operations::Tracked;
use crate::run::{Driver, Phase, Run};
use crate::{Agent, Farewell, Recovery, identity};

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(
        "the agent's {what} changed since it last ran, from {before} to {now}; start it as before, or with \
         --reconfiguration_policy=additive if nothing was taken away, or once with --recover=cleanup, which ends \
         its tasks and makes it a new agent"
    )]
    Reconfigured { what: &'static str, before: String, now: String },
    #[error(
        "the agent no longer has {0}, of which it had made reservations, volumes or disks; start it as before and \
         undo those, or delete meta/agent.redb in its work dir, which forgets them and ends its tasks"
    )]
    Shrunk(String),
    #[error(
        "the checkpoint of the agent's identity is damaged ({0}); delete meta/agent.redb in its work dir to make it a new agent"
    )]
    DamagedIdentity(DecodeError),
    #[error(transparent)]
    Containers(#[from] RecoveryError),
    #[error("the master refused this agent: {0}")]
    Refused(String),
}

struct ContainersRecovered(Result<Vec<(ContainerId, u32)>, RecoveryError>);
message!(ContainersRecovered);

fn has_container(run: &Run) -> bool {
    run.record.is_live() && run.record.driver() != Driver::Custom
}

impl Agent {
    pub(crate) fn recover(&mut self, mut saved: Saved) {
        if identity::has_rebooted(&self.config, &saved) {
            tracing::info!("the host has rebooted since the agent last ran");
        }
        if saved.boot_id.as_ref() != Some(&self.config.boot_id) {
            self.save_boot();
        }
        let is_new = saved.identity.is_some() && self.info.id.is_none();
        if is_new {
            self.disinherit(&mut saved);
        }
        if self.config.recovery == Recovery::Cleanup {
            self.leave(Farewell::CleanedUp);
        }
        let Saved { runs, executors, leaks, damaged, operations, .. } = saved;
        for key in damaged {
            self.counters.count("recovery_errors");
            self.journal.delete(key);
        }
        self.leaks = leaks;
        self.operations = operations
            .into_iter()
            .map(|(serial, operation)| (operation.key, Tracked::new(serial, operation)))
            .collect();
        self.operations.keys().filter(|_| is_new).for_each(|key| self.save_operation(*key));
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

    /// A new agent keeps the volumes and disks of the old one, but not its tasks, whose containers become orphans.
    fn disinherit(&self, saved: &mut Saved) {
        tracing::warn!("starting as a new agent, because the one that ran here has changed or is gone");
        self.erase_identity();
        saved.runs.drain(..).for_each(|record| self.erase_run(&record));
        saved.executors.drain(..).for_each(|record| self.erase_executor(&record));
        // No framework would know what an update from another agent is about.
        saved.operations.iter_mut().for_each(|(_, operation)| operation.framework = None);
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
            Err(error) => return self.halt(Err(error.into())),
        };
        self.leaks.clone().into_keys().for_each(|container| self.forget_container(container));
        for key in self.keys_where(has_container) {
            let (container, kill) = (self.runs[&key].record.container.clone(), self.runs[&key].record.kill);
            if let Some(pid) = started.get(&container) {
                self.announce_start(&key, *pid);
            }
            self.await_termination(key, container.clone());
            if let Some(grace) = kill {
                self.terminate(container, grace);
            }
        }
        for key in self.keys_where(|run| run.record.is_abandoned && run.record.driver() == Driver::Custom) {
            self.insist_on_kill(&key);
        }
        for key in self.executors.keys().cloned().collect::<Vec<_>>() {
            self.resume_executor(&key, started.get(&self.executors[&key].record.container).copied());
        }
        self.resume_operations();
        self.recovery_time = Some(self.now().0.saturating_sub(self.started.0));
        if self.leaving.is_some() { self.end_everything() } else { self.connect() }
    }
}
